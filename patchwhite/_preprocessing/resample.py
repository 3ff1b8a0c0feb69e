"""Shrinking images, whole or a band of rows at a time."""

import math
from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array, Shape


def shrunk_extents(stored: Array, factor: float) -> Array:
    """For (..., axes) extents. Time and depth are left alone."""
    sizes = np.maximum(1, np.floor(stored[..., -2:] / factor + 1e-9)).astype(np.int64)
    return np.concatenate([stored[..., :-2], sizes], axis=-1)


@dataclass(frozen=True)
class Shrinking:
    """Makes some rows of the small version of an image."""

    method: str
    factor: float
    size: Shape
    """The stored height and width."""
    small: Shape
    rows: slice

    @classmethod
    def of(cls, method: str, factor: float, size: Shape, rows: slice | None) -> "Shrinking":
        small = tuple(shrunk_extents(np.array(size), factor).tolist())
        return cls(method, factor, size, small, rows or slice(0, small[0]))

    def valid(self, valid: Array) -> Array:
        """Which small pixels are data, from (..., stored rows, width) booleans: those made of nothing but data."""
        return np.asarray(self((~valid[..., None]).astype(np.float32))[..., 0] == 0)

    @property
    def whole_boxes(self) -> bool:
        """Then what is left over at the bottom and right is dropped, and not squeezed in."""
        return self.method == "box" and self.factor % 1 == 0 and self.factor <= min(self.size)

    @property
    def stored_rows(self) -> slice:
        """Those that it needs."""
        if self.whole_boxes:
            return slice(self.rows.start * int(self.factor), self.rows.stop * int(self.factor))
        step = self.size[0] / self.small[0]
        return slice(
            max(0, math.floor((self.rows.start - 1) * step)), min(self.size[0], math.ceil((self.rows.stop + 1) * step))
        )

    def __call__(self, images: Array) -> Array:
        """From (..., stored rows, width, channels). No method overshoots, so intensities stay positive."""
        if self.method == "box":
            return self._box(images)
        (down, across), top = np.divide(self.size, self.small), self.stored_rows.start
        if self.method == "nearest":
            rows = ((np.arange(self.rows.start, self.rows.stop) + 0.5) * down).astype(int) - top
            return np.asarray(images.take(rows, -3).take(((np.arange(self.small[1]) + 0.5) * across).astype(int), -2))
        from PIL import Image

        sources, weights = self._triangles()
        small = np.empty((*images.shape[:-3], len(weights), self.small[1], images.shape[-1]), images.dtype)
        for *index, channel in np.ndindex(*images.shape[:-3], images.shape[-1]):
            plane = Image.fromarray(np.ascontiguousarray(images[*index, ..., channel], np.float32))
            narrow = np.asarray(plane.resize((self.small[1], plane.height), Image.Resampling.BILINEAR))
            small[*index, ..., channel] = np.einsum("rt,rtw->rw", weights, narrow[sources])
        return small

    def _triangles(self) -> tuple[Array, Array]:
        """Each row's stored rows and their weights. Pillow would round where a band begins, and bands would show."""
        step, stored = self.size[0] / self.small[0], self.stored_rows
        centers = (np.arange(self.rows.start, self.rows.stop)[:, None] + 0.5) * step
        sources = np.floor(centers - step + 0.5).astype(int) + np.arange(math.ceil(2 * step))
        weights = np.maximum(0, 1 - np.abs(sources - centers + 0.5) / step) * (sources >= 0) * (sources < self.size[0])
        weights /= weights.sum(axis=1, keepdims=True)
        return sources.clip(stored.start, stored.stop - 1) - stored.start, weights.astype(np.float32)

    def _box(self, images: Array) -> Array:
        from skimage.transform import downscale_local_mean, resize_local_mean

        if self.whole_boxes:
            side = int(self.factor)
            small = downscale_local_mean(
                images[..., : self.small[1] * side, :], (1,) * (images.ndim - 3) + (side, side, 1)
            )
        else:
            planes = [
                resize_local_mean(each, self.small, channel_axis=-1) for each in images.reshape(-1, *images.shape[-3:])
            ]
            small = np.reshape(planes, (*images.shape[:-3], *self.small, -1))
        return np.asarray(small, images.dtype)
