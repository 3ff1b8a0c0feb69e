"""Moments: all that a fit needs to know of its data, in a form that merges."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array, block_rows, peek, refuse_non_finite
from patchwhite._errors import PatchwhiteError
from patchwhite._moments.factored import Factored, Symmetric, from_factors
from patchwhite._threads import in_order, merge_tree, task_rows

MEAN_SHARE = 0.8  # of a feature's mean square: up to here, its mean costs the products two bits


def is_wide(count: int, width: int) -> bool:
    """Whether so many rows are fitted on the n x n side, in float64."""
    return count < width


@dataclass(frozen=True)
class Moments:
    """A count, a mean and a centered scatter matrix, in float64. Add two to merge them."""

    count: int
    mean: Array
    scatter: Symmetric
    """Of fewer rows than features, it is `Factored`."""

    @classmethod
    def none(cls) -> Moments:
        return cls(0, np.zeros(0), np.zeros((0, 0)))

    @classmethod
    def of(cls, blocks: Iterable[Array], dtype: DTypeLike) -> Moments:
        """The moments of all the blocks' rows: multiplied in `dtype`, accumulated in float64.

        >>> Moments.of([np.array([[1.0], [3.0]]), np.array([[5.0]])], "float64")
        Moments(count=3, mean=array([3.]), scatter=array([[8.]]))
        """
        running = RunningMoments(dtype)
        for block in blocks:
            running.add(block)
        return running.total()

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of_few(cls, rows: Array) -> Moments:
        """The moments of fewer rows than features, with the centered rows as their scatter's factor."""
        centered = np.subtract(rows, rows[0], dtype=np.float64, order="C")  # so that a constant feature is exactly zero
        rest = centered.mean(axis=0)
        centered -= rest
        return cls(len(rows), rows[0] + rest, Factored(centered))

    @classmethod
    def of_matrix(cls, matrix: Array, dtype: DTypeLike, workers: int | None = None) -> Moments:
        """Block by block and on threads, so the matrix may be a memory map larger than memory."""
        if is_wide(*matrix.shape):
            return cls.of_few(matrix)._require_finite(matrix, 0)

        def measure(rows: slice) -> Moments:
            blocks = max(1, (rows.stop - rows.start) // block_rows(matrix.shape[1]))  # no short last one
            moments = cls.of(np.array_split(matrix[rows], blocks), dtype)
            if not moments.finite:
                moments = cls.of(np.array_split(matrix[rows], blocks), np.float64)
            return moments._require_finite(matrix[rows], rows.start)

        with in_order(measure, task_rows(*matrix.shape), workers) as parts:
            return merge_tree(parts, operator.add)

    def _require_finite(self, rows: Array, first_row: int) -> Moments:
        """These moments of these rows, unless they are not finite."""
        if not self.finite:
            refuse_non_finite(rows, first_row)
            raise PatchwhiteError("the matrix has values too large to square: rescale it")
        return self

    def covariance(self, center: bool, ddof: int) -> Symmetric:
        if self.count <= ddof:
            raise PatchwhiteError(f"ddof is {ddof}, so the fit needs more than {self.count} sample(s)")
        if isinstance(self.scatter, Factored):
            factor = self.scatter.factor
            if not center:
                factor = np.concatenate([factor, np.sqrt(self.count) * self.mean[None]])
            return Factored(factor / np.sqrt(self.count - ddof))
        about_zero = 0 if center else np.outer(self.mean, self.count * self.mean)
        covariance: Array = (self.scatter + about_zero) / (self.count - ddof)
        return covariance

    @property
    def power(self) -> Array:
        """Each feature's mean square."""
        power: Array = self.scatter.diagonal() / self.count + self.mean**2
        return power

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        with np.errstate(invalid="ignore", over="ignore"):
            gap, weight = other.mean - self.mean, self.count * other.count / count
            mean = self.mean + gap * (other.count / count)
            if isinstance(self.scatter, Factored) and isinstance(other.scatter, Factored):
                between = np.sqrt(weight) * gap[None]
                return Moments(count, mean, from_factors(self.scatter.factor, other.scatter.factor, between))
            scatter = np.outer(gap, gap * weight)
            scatter += np.asarray(self.scatter)
            scatter += np.asarray(other.scatter)
            return Moments(count, mean, scatter)

    def __sub__(self, part: Moments) -> Moments:
        """The moments of the rows that are left without a part of them."""
        if not part.count:
            return self
        if part.count >= self.count:
            return Moments.none()
        count = self.count - part.count
        gap, weight = part.mean - self.mean, self.count * part.count / count
        mean = self.mean - gap * (part.count / count)
        if isinstance(self.scatter, Factored) and isinstance(part.scatter, Factored):
            removed = np.concatenate([part.scatter.factor, np.sqrt(weight) * gap[None]])
            return Moments(count, mean, self.scatter.less(removed, rank=count - 1))
        return Moments(count, mean, np.asarray(self.scatter) - np.asarray(part.scatter) - np.outer(gap, gap * weight))

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.scatter.diagonal()).all())


class RunningMoments:
    """The moments of rows that come block by block: multiplied in `dtype`, and accumulated in float64.

    NaN and overflow show in the result, where the caller can name their cause.
    """

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._products: Array | None = None
        self._counts: list[int] = []
        self._shifts: list[Array] = []
        self._sums: list[Array] = []

    @np.errstate(invalid="ignore", over="ignore")
    def add(self, block: Array) -> None:
        shift, shifted = _near_zero(block, self._dtype)
        product = np.dot(shifted.T, shifted)  # `@` keeps the GIL when its result is small
        if self._products is None:
            self._products = product.astype(float)
        else:
            self._products += product
        self._counts.append(len(block))
        self._shifts.append(shift)
        self._sums.append(np.dot(np.ones(len(block), self._dtype), shifted))

    @np.errstate(invalid="ignore", over="ignore")
    def total(self) -> Moments:
        """The moments of all the rows. Nothing may be added afterwards."""
        if self._products is None:
            return Moments.none()
        counts, count = np.array(self._counts)[:, None], sum(self._counts)
        residues = np.array(self._sums, float) / counts
        means = np.array(self._shifts, float) + residues
        mean = means[0] + np.sum(counts * (means - means[0]), axis=0) / count
        # Take each block's products about its own mean, then move them to the common one.
        offsets = np.concatenate([residues, means - mean])
        self._products += (offsets * np.concatenate([-counts, counts])).T @ offsets
        return Moments(count, mean, self._products)


def _near_zero(block: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """A shift, and the block less that shift. Products lose digits only where a mean is far above its spread."""
    few = peek(block).astype(dtype)
    shift = few.sum(axis=0) / len(few)
    if (len(few) * shift**2 > MEAN_SHARE * np.vecdot(few.T, few.T)).any():
        return shift, np.subtract(block, shift, dtype=dtype)
    return np.zeros_like(shift), np.ascontiguousarray(block, dtype)
