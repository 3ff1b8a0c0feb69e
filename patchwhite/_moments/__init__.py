"""Moments: all that a fit needs to know of its data, in a form that merges."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array, block_rows, peek, refuse_non_finite
from patchwhite._errors import PatchwhiteError
from patchwhite._moments.factored import Factored, Symmetric, add_products, summed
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
    folds: Iterable[Moments] = field(default=(), repr=False)
    """The moments of each fold of the rows, if they were kept. A sum has none."""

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
            return cls.of_few(matrix).require_finite(matrix)

        def measure(rows: slice) -> Moments:
            blocks = max(1, (rows.stop - rows.start) // block_rows(matrix.shape[1]))  # no short last one
            moments = cls.of(np.array_split(matrix[rows], blocks), dtype)
            if not moments.finite:
                moments = cls.of(np.array_split(matrix[rows], blocks), np.float64)
            return moments.require_finite(matrix[rows], rows.start)

        with in_order(measure, task_rows(*matrix.shape), workers) as parts:
            return merge_tree(parts, operator.add)

    def require_finite(self, rows: Array, first_row: int = 0) -> Moments:
        """These moments of these rows, unless they are not finite."""
        if not self.finite:
            refuse_non_finite(rows, first_row)
            raise PatchwhiteError("the matrix has values too large to square: rescale it")
        return self

    def covariance(self, center: bool, ddof: int) -> Symmetric:
        if self.count <= ddof:
            raise PatchwhiteError(f"ddof is {ddof}, so the fit needs more than {self.count} sample(s)")
        if isinstance(self.scatter, Factored):
            about_mean = self.scatter.parts
            factor = np.concatenate(about_mean if center else [*about_mean, np.sqrt(self.count) * self.mean[None]])
            factor /= np.sqrt(self.count - ddof)
            return Factored(factor)
        about_zero = 0 if center else np.outer(self.mean, self.count * self.mean)
        covariance: Array = (self.scatter + about_zero) / (self.count - ddof)
        return covariance

    @property
    def power(self) -> Array:
        """Each feature's mean square."""
        power: Array = self.scatter.diagonal() / self.count + self.mean**2
        return power

    def about(self, point: Array) -> Symmetric:
        """The mean products of the rows less this point."""
        return replace(self, mean=self.mean - point).covariance(center=False, ddof=0)

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def pooled(cls, parts: Iterable[Moments]) -> Moments:
        """The moments of all these parts' rows."""
        present = [part for part in parts if part.count]
        if len(present) < 2:
            return present[0] if present else cls.none()
        count, mean = present[0].count, present[0].mean
        gaps = []  # their products are the scatter between the parts
        for part in present[1:]:
            gap, share = part.mean - mean, part.count / (count + part.count)
            gaps.append(np.sqrt(count * share) * gap)
            mean = mean + share * gap
            count += part.count
        return cls(count, mean, summed([part.scatter for part in present], np.array(gaps)))

    @classmethod
    def of_folds(cls, folds: Sequence[Moments]) -> Moments:
        """The moments of all these folds' rows, which keep the folds."""
        return replace(cls.pooled(folds), folds=folds)

    def __add__(self, other: Moments) -> Moments:
        return Moments.pooled([self, other])

    def fold_by_fold(self, other: Moments) -> Moments:
        """The sum, which keeps its folds if both have them."""
        if not (self.folds and other.folds):
            return self + other
        return Moments.of_folds(list(map(operator.add, self.folds, other.folds, strict=True)))

    def anonymous(self) -> Moments:
        """The same for a file or a pickle, which may be handed on, and so must not hold the fitted rows."""
        scatter = self.scatter.anonymous() if isinstance(self.scatter, Factored) else self.scatter
        return Moments(self.count, self.mean, scatter, [fold.anonymous() for fold in self.folds])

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
        add_products(self._products, offsets * np.concatenate([-counts, counts]), offsets)
        return Moments(count, mean, self._products)


def _near_zero(block: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """A shift, and the block less that shift. Products lose digits only where a mean is far above its spread."""
    few = peek(block).astype(dtype)
    shift = few.sum(axis=0) / len(few)
    if (len(few) * shift**2 > MEAN_SHARE * np.vecdot(few.T, few.T)).any():
        return shift, np.subtract(block, shift, dtype=dtype)
    return np.zeros_like(shift), np.ascontiguousarray(block, dtype)
