"""Shrinking images, whole or a band of rows at a time."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, Shape


def shrunk_extents(stored: Array, factor: float) -> Array:
    """The (..., axes) extents after shrinking. Time and depth are left alone."""
    sizes = np.maximum(1, np.floor(stored[..., -2:] / factor + 1e-9)).astype(np.int64)
    return np.concatenate([stored[..., :-2], sizes], axis=-1)


class Taps(NamedTuple):
    """Along one axis, the stored pixels that make each small one."""

    sources: Array
    weights: Array
    """(small pixels, taps) each. A row of weights adds up to 1."""

    def average(self, values: Array, axis: int) -> Array:
        """The weighted means along a negative axis. Only differences are summed, so what is flat stays flat."""
        strongest = self.sources[np.arange(len(self.sources)), self.weights.argmax(axis=1)]
        nearest = values.take(strongest, axis)
        offsets = np.zeros_like(nearest)
        for sources, weights in zip(self.sources.T, self.weights.T.astype(values.dtype), strict=True):
            differences = values.take(sources, axis)
            differences -= nearest
            differences *= _along(axis, weights)
            offsets += differences
        return np.asarray(nearest + offsets)

    def all_of(self, valid: Array, axis: int) -> Array:
        """Whether all the pixels that have any weight are valid."""
        every = np.ones_like(valid.take(self.sources[:, 0], axis))
        for sources, weights in zip(self.sources.T, self.weights.T, strict=True):
            every &= valid.take(sources, axis) | _along(axis, weights == 0)
        return every


def _along(axis: int, values: Array) -> Array:
    return values.reshape(-1, *(1,) * (-axis - 1))


def taps_for(method: str, length: int, small: int, wanted: slice) -> Taps:
    """The taps of some of the `small` pixels that span `length` stored ones.

    Places are counted in whole numbers, so a pixel that only touches the edge of a small one gets no weight at all.

    >>> taps_for("box", 3, 2, slice(0, 2)).weights.round(2)
    array([[0.67, 0.33, 0.  ],
           [0.33, 0.67, 0.  ]])
    """
    places = np.arange(wanted.start, wanted.stop)[:, None]
    if method == "nearest":
        return Taps(((places + 0.5) * (length / small)).astype(int), np.ones(places.shape))
    # A stored pixel is 2 * small wide in these units, and a small pixel 2 * length.
    centers = (2 * places + 1) * length
    reach = 2 * length if method == "triangle" else length + small
    sources = (centers - reach - small) // (2 * small) + 1 + np.arange(-(-reach // small))
    weights = np.maximum(0, reach - np.abs((2 * sources + 1) * small - centers))
    if method == "box":
        weights = np.minimum(weights, 2 * small)
    weights[(sources < 0) | (sources >= length)] = 0
    return Taps(sources.clip(0, length - 1), weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Shrinking:
    """Makes some rows of the small version of an image. No method overshoots, so intensities stay positive."""

    method: str
    factor: float
    size: Shape
    """The stored height and width."""
    small: Shape
    rows: slice

    @classmethod
    def of(cls, method: str, factor: float, size: Shape, rows: slice | None) -> Shrinking:
        small = tuple(shrunk_extents(np.array(size), factor).tolist())
        return cls(method, factor, size, small, rows or slice(0, small[0]))

    @property
    def whole_boxes(self) -> bool:
        """Whether whole blocks are averaged. What is left over at the bottom and right is then dropped."""
        return self.method == "box" and self.factor % 1 == 0 and self.factor <= min(self.size)

    @property
    def stored_rows(self) -> slice:
        """The rows of the stored image that it needs."""
        if self.whole_boxes:
            return slice(self.rows.start * int(self.factor), self.rows.stop * int(self.factor))
        step = self.size[0] / self.small[0]
        return slice(
            max(0, math.floor((self.rows.start - 1) * step)), min(self.size[0], math.ceil((self.rows.stop + 1) * step))
        )

    def stored_place(self, top: int, left: int) -> tuple[int, int]:
        """Where a small pixel begins in the stored image."""
        if self.whole_boxes:
            return top * int(self.factor), left * int(self.factor)
        return round(top * self.size[0] / self.small[0]), round(left * self.size[1] / self.small[1])

    def __call__(self, images: Array) -> Array:
        """The small images, from finite (..., stored rows, width, channels) floats."""
        if self.whole_boxes:
            return self._block_means(images)
        down, across = self._taps()
        if self.method == "triangle" and images.dtype == np.float32:
            return down.average(self._narrowed_by_pillow(images), -3)
        return across.average(down.average(images, -3), -2)

    def valid(self, valid: Array) -> Array:
        """Which small pixels are data, from (..., stored rows, width) booleans: those made of nothing but data."""
        if self.whole_boxes:
            return np.asarray(self._block_means(~valid[..., None])[..., 0] == 0)
        down, across = self._taps()
        return across.all_of(down.all_of(valid, -2), -1)

    def _taps(self) -> tuple[Taps, Taps]:
        """The taps down the stored rows, and those across."""
        down, stored = taps_for(self.method, self.size[0], self.small[0], self.rows), self.stored_rows
        down = down._replace(sources=down.sources.clip(stored.start, stored.stop - 1) - stored.start)
        return down, taps_for(self.method, self.size[1], self.small[1], slice(0, self.small[1]))

    def _narrowed_by_pillow(self, images: Array) -> Array:
        """The same as by the taps across, and faster. Down the rows, Pillow would round where a band begins."""
        from PIL import Image

        narrow = np.empty((*images.shape[:-2], self.small[1], images.shape[-1]), images.dtype)
        for *index, channel in np.ndindex(*images.shape[:-3], images.shape[-1]):
            plane = Image.fromarray(np.ascontiguousarray(images[*index, ..., channel]))
            narrow[*index, ..., channel] = plane.resize((self.small[1], plane.height), Image.Resampling.BILINEAR)
        return narrow

    def _block_means(self, images: Array) -> Array:
        from skimage.transform import downscale_local_mean

        side = int(self.factor)
        blocks = (1,) * (images.ndim - 3) + (side, side, 1)
        return np.asarray(downscale_local_mean(images[..., : self.small[1] * side, :], blocks))
