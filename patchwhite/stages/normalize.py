"""What is done to each patch on its own: removing its mean and its contrast."""

from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array
from patchwhite.settings import RemoveMean


@dataclass(frozen=True)
class Normalizer:
    """Normalizes (n, d) rows of floats whose channels vary fastest."""

    channels: int = 1
    remove_mean: RemoveMean = "none"
    contrast: float | None = None
    ddof: int = 0

    def __call__(self, rows: Array, out: Array | None = None) -> Array:
        """The normalized rows, in `out` if given. With nothing to do and no `out`, `rows` themselves."""
        if self.remove_mean == "none" and self.contrast is None and out is None:
            return rows
        means = self.means(rows)
        centered: Array = np.subtract(rows, means, out=out)
        if self.contrast is not None:
            divisors = self._divisors(centered, means)
            centered *= np.divide(1, divisors, out=np.zeros_like(divisors), where=divisors != 0)
        return centered

    def restore(self, normalized: Array, like: Array) -> Array:
        """Give each row the mean and contrast of its raw counterpart."""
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
        """`matrix` times the projection that mean removal is."""
        return matrix - self.means(matrix)

    def fold_both_sides(self, symmetric: Array) -> Array:
        return self.fold(self.fold(symmetric).T)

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


def _row_means(rows: Array) -> Array:
    # A matrix-vector product is several times faster than `mean(axis=1)`.
    sums: Array = rows @ np.ones(rows.shape[1], rows.dtype)
    return np.expand_dims(sums / rows.shape[1], 1)
