"""Stage 2: what is done to each patch on its own, such as removing its mean."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import BLOCK_VALUES, Array, Shape, as_numbers, float_type
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._moments import Moments
from patchwhite._threads import by_blocks
from patchwhite.settings import RemoveMean


def remove_mean(patches: ArrayLike, channels: int = 1) -> Array:
    """Subtract each patch's own mean, or with `channels` one mean for each of that many interleaved channels.

    Takes (n, d) rows or (n, h, w[, c]) tiles, and gives (n, d) rows. A single row stays single.

    >>> remove_mean([[1, 2, 3, 6]]), remove_mean([[1, 2, 3, 6]], channels=2)
    (array([[-2., -1.,  0.,  3.]]), array([[-1., -2.,  1.,  2.]]))
    """
    given = as_numbers(patches, "patches")
    rows = given.reshape(1, -1) if given.ndim < 2 else given.reshape(len(given), math.prod(given.shape[1:]))
    if channels < 1 or not rows.shape[1] or rows.shape[1] % channels:
        raise PatchwhiteError(f"patches of shape {given.shape} do not have {channels} channel(s)")
    centered = Normalizer(channels, "channel").on_threads(rows)
    return centered[0] if given.ndim < 2 else centered


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Normalizes (n, d) rows of floats whose channels vary fastest."""

    channels: int = 1
    remove_mean: RemoveMean = "none"
    contrast: float | None = None
    ddof: int = 0
    window: Array | None = None
    """(d,)"""

    def __call__(self, rows: Array, out: Array | None = None) -> Array:
        """The normalized rows, in `out` if given. With nothing to do and no `out`, `rows` themselves."""
        if self.remove_mean == "none" and self.contrast is None and self.window is None and out is None:
            return rows
        means = self.means(rows)
        centered: Array = np.subtract(rows, means, out=out)
        if self.contrast is not None:
            divisors = self._divisors(centered, means)
            centered *= np.divide(1, divisors, out=np.zeros_like(divisors), where=divisors != 0)
        if self.window is not None:
            centered *= self.window.astype(centered.dtype)
        return centered

    @property
    def linear(self) -> bool:
        return self.contrast is None

    def on_threads(self, rows: Array) -> Array:
        out = np.empty(rows.shape, float_type(rows))
        if rows.size <= BLOCK_VALUES:  # done before a thread would have started
            return self(rows.astype(out.dtype, copy=False), out)
        by_blocks(lambda block: self(rows[block].astype(out.dtype, copy=False), out[block]), *rows.shape)
        return out

    def restore(self, normalized: Array, like: Array) -> Array:
        """Give each row the mean and contrast of its raw counterpart, and its pixels where the window is zero."""
        if self.window is not None:
            outside = replace(self, window=None)(like)
            normalized = np.divide(
                normalized,
                self.window,
                out=outside.astype(normalized.dtype),
                where=self.window != 0,
                casting="same_kind",
            )
        means = self.means(like)
        if self.contrast is not None:
            normalized = normalized * self._divisors(like - means, means)
        restored: Array = normalized + means
        return restored

    def means(self, rows: Array) -> Array:
        """What mean removal subtracts, shaped to broadcast against the rows."""
        if self.remove_mean == "none":
            return np.zeros((1, 1), rows.dtype)
        if self.remove_mean == "patch" or self.channels == 1:
            return _row_means(rows)
        pixels = rows.shape[1] // self.channels
        members = np.tile(np.eye(self.channels, dtype=rows.dtype), pixels)
        means: Array = (rows @ members.T / pixels) @ members
        return means

    def fold(self, matrix: Array) -> Array:
        """A matrix for normalized rows, as one for raw rows. It holds the linear steps, and passes over contrast."""
        return self._projected(matrix if self.window is None else matrix * self.window)

    def raw_mean(self, mean: Array) -> Array:
        """A raw row that the linear steps turn into this mean of normalized rows."""
        if self.window is None:
            return mean
        inside = self.window != 0
        raw = np.divide(mean, self.window, out=np.zeros_like(mean), where=inside)
        # Where the window is zero, any values will do that leave the row without a mean of its own.
        outside = self.means((~inside).astype(float)[None])
        spread: Array = np.divide(self.means(raw[None]), outside, out=np.zeros_like(outside), where=outside > 0)
        return np.where(inside, raw, -spread[0])

    def of_moments(self, raw: Moments) -> Moments:
        """The moments of the normalized rows from those of the raw ones, where every step is linear."""
        return Moments(raw.count, self(raw.mean[None])[0], self(np.ascontiguousarray(self(raw.scatter).T)))

    def cleared(self, matrix: Array) -> Array:
        """Mean removal makes exact null directions, unless a window follows. This clears them out of each row."""
        return self._projected(matrix) if self.window is None else matrix

    def _projected(self, matrix: Array) -> Array:
        return matrix if self.remove_mean == "none" else matrix - self.means(matrix)

    def _divisors(self, centered: Array, means: Array) -> Array:
        """sqrt(variance + contrast) as a column; 0 where a patch is flat and dividing would only magnify rounding."""
        assert self.contrast is not None
        size = centered.shape[1]
        residue = self.means(centered) if means.shape[1] > 1 else _row_means(centered)
        deviations = centered - residue
        variances = np.vecdot(deviations, deviations)[:, None] / (size - self.ddof)
        levels = np.abs(means[:, : self.channels] + residue[:, : self.channels]).max(axis=1, keepdims=True)
        flat = variances <= np.square(2 * np.finfo(centered.dtype).eps * levels)
        return np.sqrt(np.where(flat, 0, variances) + self.contrast)


def window_of(window: object, shape: Shape) -> Array | None:
    """The (d,) weights of a window's name or array, for patches of these sides and channels."""
    if window is None:
        return None
    weights = _named_window(window, shape[-3:-1]) if isinstance(window, str) else np.array(window)
    if weights.shape not in (shape[-3:-1], shape[:-1], shape):
        raise PatchwhiteError(
            f"window is {format_shape(weights.shape)}, and a patch is {format_shape(shape[:-1])}: "
            "give one of that shape"
        )
    return np.broadcast_to(weights if weights.ndim == len(shape) else weights[..., None], shape).ravel()


@lru_cache(maxsize=16)
def _named_window(name: str, sides: Shape) -> Array:
    """Round, or elliptic where the sides differ."""
    from skimage.filters import window

    if name == "disk":
        down, across = (np.square((np.arange(side) - (side - 1) / 2) / (side / 2)) for side in sides)
        return np.asarray(down[:, None] + across <= 1, float)
    return np.asarray(window(("gaussian", max(sides) / 4) if name == "gaussian" else name, sides), float)


def _row_means(rows: Array) -> Array:
    # A matrix-vector product is several times faster than `mean(axis=1)`.
    means: Array = rows.dot(_ones(rows.shape[1], rows.dtype)) / rows.shape[1]
    return means[:, None]


_ones = lru_cache(maxsize=16)(np.ones)
