"""How much of a variance can come from rounding alone."""

from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, peek
from patchwhite._moments import Moments

EPS32, EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)


def precision_of(matrix: Array) -> float:
    """The machine epsilon of the values. Widening float32 fractions to float64 does not undo their rounding."""
    if matrix.dtype != np.float64:
        return float(np.finfo(matrix.dtype).eps) if matrix.dtype.kind == "f" else EPS64
    few = peek(matrix)
    with np.errstate(over="ignore", invalid="ignore"):
        return EPS32 if (few.astype(np.float32) == few).all() and (few % 0.25).any() else EPS64


class Rounding(NamedTuple):
    """How much variance can come from rounding alone."""

    values: float
    """The machine epsilon of the rows."""
    products: float
    """The machine epsilon of the products behind their covariance."""
    removed: Array | float | None = None
    """The size of each feature's part in any mean that the rows were rounded with and then lost; None if unknown."""

    def merged(self, other: "Rounding") -> "Rounding":
        """The coarser of the two, for the rows of both."""
        return Rounding(max(self.values, other.values), max(self.products, other.products))

    def in_features(self, moments: Moments) -> Array:
        """For each feature, the variance that rounding gives it."""
        removed = 0 if self.removed is None else self.removed
        return self.values**2 * (moments.power + removed**2)

    def along(self, directions: Array, moments: Moments) -> Array:
        """For each of these rows of weights, the variance that rounding gives the weighted sum."""
        noise: Array = np.square(directions) @ self.in_features(moments)
        if self.removed is not None:
            return noise
        # A mean that someone subtracted leaves one error in all of a row's values, on the scale of that mean.
        spreads = np.sqrt(moments.scatter.diagonal().clip(0) / moments.count)
        noise += np.square(min(16 * self.values, 2e-6) * (np.abs(directions) @ spreads))
        noise += np.square(min(256 * self.values, 4e-3) * (directions @ spreads))
        return noise
