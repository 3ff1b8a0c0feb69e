"""How much of a variance can come from rounding alone."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array, peek
from patchwhite._moments import Moments

EPS32, EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)
EPS16, EPS_BFLOAT16 = 2.0**-10, 2.0**-7
FINE_STEPS = 10  # so many decimal steps must fit into a feature's spread for them to count as rounding


def precision_of(matrix: Array) -> float:
    """The machine epsilon of the narrowest float type that the values seem to have been in.

    Widening fractions does not undo their rounding. Whole numbers and short fractions are exact in any type.
    """
    if matrix.dtype.kind != "f":
        return EPS64
    own, few = float(np.finfo(matrix.dtype).eps), peek(matrix)
    with np.errstate(over="ignore", invalid="ignore"):
        singles = few.astype(np.float32)
        if not (singles == few).all() or not (few % 0.25).any():
            return own
        if not (singles.view(np.uint32) & 0x1FFF).any():
            if not (singles.view(np.uint32) & 0xFFFF).any() and _has_floating_point(singles, EPS_BFLOAT16):
                return EPS_BFLOAT16 / 3  # it is so coarse that the usual margin would take real directions
            if _has_floating_point(singles, EPS16):
                return max(own, EPS16)
    return max(own, EPS32)


def _has_floating_point(few: Array, epsilon: float) -> bool:
    """Whether most columns have finer steps in their small values than in their largest, unlike multiples of 1/256."""
    if len(few) < 8 and len(np.unique(few)) >= 16:  # so few rows tell only when all columns are taken together
        few = few.reshape(-1, 1)
    largest = np.abs(few).max(axis=0)
    coarsest = np.ldexp(epsilon, np.frexp(largest)[1] - 1)
    return bool(2 * np.count_nonzero((few % (coarsest / 2)).any(axis=0)) > np.count_nonzero(largest))


def decimal_steps_of(matrix: Array) -> Array | None:
    """For each column, the step of the last decimal digit that it was written with; None if none seems to have one.

    It is 0 for a column with more digits than its type can be trusted with, and 1 for whole numbers.

    >>> decimal_steps_of(np.array([[1.25, 3, 1 / 3], [1.5, 4, 0.5]]))
    array([0.01, 1.  , 0.  ])
    """
    if matrix.dtype.kind != "f" or matrix.itemsize < 4:
        return None
    most_digits, few = (7 if matrix.itemsize == 4 else 12), peek(matrix)
    # Most matrices have no short decimals at all, and a few values tell that.
    if not any(_is_short(few[at % len(few), at * few.shape[1] // 4], most_digits - 1) for at in range(4)):
        return None
    sizes = np.abs(few, dtype=np.float64)
    present = (sizes > 1e-200) & (sizes < 1e200)
    sizes[~present] = 1
    first_digit = 10 ** np.floor(np.log10(sizes))
    digits = sizes / first_digit * 10 ** (most_digits - 1)
    whole_digits = np.rint(digits).astype(np.int64)
    is_short = (np.abs(digits - whole_digits) <= 4 * np.finfo(matrix.dtype).eps * digits).all(axis=0)
    trailing_zeros = np.sum([whole_digits % 10**zeros == 0 for zeros in range(1, most_digits)], axis=0)
    relative_step = 10.0 ** (trailing_zeros + 1 - most_digits)  # of each value's last digit, as a share of its first
    # A column has a fixed number of decimals, or else of significant digits.
    steps = np.maximum((relative_step * first_digit).min(axis=0), relative_step.min(axis=0) * first_digit * present)
    typical = np.sqrt(np.mean(steps**2, axis=0))
    by_column: Array = np.where(is_short, np.minimum(typical, 1), 0)
    return by_column


def _is_short(value: np.floating[Any], digits: int) -> bool:
    return bool(type(value)(f"{value:.{digits}g}") == value)


class Rounding(NamedTuple):
    """How much variance can come from rounding alone."""

    values: float
    """The machine epsilon of the rows."""
    products: float
    """The machine epsilon of the products behind their covariance."""
    removed: Array | float | None = None
    """The size of each feature's part in any mean that the rows were rounded with and then lost; None if unknown."""
    decimal_steps: Array | None = None
    """As `decimal_steps_of` gives them."""

    def merged(self, other: Rounding) -> Rounding:
        """The rounding in the rows of both. A few rows may end in zeros by chance, so the finer decimal steps count."""
        steps = None
        if self.decimal_steps is not None and other.decimal_steps is not None:
            steps = np.minimum(self.decimal_steps, other.decimal_steps)
        return Rounding(max(self.values, other.values), max(self.products, other.products), decimal_steps=steps)

    def in_features(self, moments: Moments) -> Array:
        """For each feature, the variance that rounding gives it."""
        removed = 0 if self.removed is None else self.removed
        return self.values**2 * (moments.power + removed**2)

    def varying(self, variances: Array, moments: Moments) -> Array:
        """Whether each feature has more variance than rounding gives it."""
        return variances > self.in_features(moments)

    def most_along(self, scale: Array, moments: Moments) -> float:
        """No less than what `along` gives for any unit vector divided by `scale`, at a fraction of its cost."""
        # The two terms for a subtracted mean have the factors 16 and 256, and 16² + 256² is below 257².
        variances = self.in_features(moments) + (257 * self.values) ** 2 * moments.power
        if self.decimal_steps is not None:
            variances += self.decimal_steps**2
        return float(np.sum(variances / scale**2))

    def along(self, directions: Array, moments: Moments) -> Array:
        """For each of these rows of weights, the variance that rounding gives the weighted sum."""
        noise: Array = np.square(directions) @ self.in_features(moments)
        if self.decimal_steps is not None:
            noise += _decimal_noise(directions, self.decimal_steps, moments)
        if self.removed is not None:
            return noise
        # A mean that someone subtracted leaves one error in all of a row's values, on the scale of that mean.
        spreads = np.sqrt(moments.scatter.diagonal().clip(0) / moments.count)
        noise += np.square(min(16 * self.values, 2e-6) * (np.abs(directions) @ spreads))
        largest_share = 4e-3 if self.values <= EPS16 else 3e-2
        noise += np.square(min(256 * self.values, largest_share) * (directions @ spreads))
        return noise


def rounding_of(matrix: Array, product_type: DTypeLike) -> Rounding:
    """The rounding in a matrix's moments, by products in this type."""
    return Rounding(precision_of(matrix), float(np.finfo(product_type).eps), decimal_steps=decimal_steps_of(matrix))


def _decimal_noise(directions: Array, steps: Array, moments: Moments) -> Array:
    """For each row of weights, the variance that rounding to these decimal steps may give the weighted sum."""
    # Whole numbers are exact, and so are values that take only a few steps, such as 0.1 and 0.2.
    variances = moments.scatter.diagonal() / moments.count
    weighted = directions * np.where((steps < 1) & (variances > (FINE_STEPS * steps) ** 2), steps, 0)
    squares = np.square(weighted)
    independent = squares.sum(axis=1) / 4  # three times what it is on average
    common = np.square(weighted.sum(axis=1)) / 12  # equal values are rounded alike, and a smooth patch has many
    # Two columns that differ by a step or two, as a bid and an ask do, are not made so by rounding.
    mixes_many = np.square(squares.sum(axis=1)) > 2.5 * np.vecdot(squares, squares)
    noise: Array = np.where(mixes_many, independent + common, 0)
    return noise
