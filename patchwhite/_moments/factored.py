"""A d x d scatter or covariance of fewer rows than d, which is held as those rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from patchwhite._arrays import Array, transposed
from patchwhite._threads import algebra_threads

STEEP = 1e7  # the ratio of eigenvalues at which eigenvectors are orthogonal to no better than 1e-9


@dataclass(frozen=True, eq=False)
class Factored:
    """The matrix `factor.T @ factor`. Only `np.asarray` makes it whole.

    >>> matrix = Factored(np.array([[3.0, 4.0]]))
    >>> matrix.diagonal(), matrix.eigh(), np.asarray(matrix)[0]
    (array([ 9., 16.]), (array([25.]), array([[0.6, 0.8]])), array([ 9., 12.]))
    """

    factor: Array
    """(m, d) in float64, with m below d."""

    def __len__(self) -> int:
        return int(self.factor.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with algebra_threads(len(self)):
            return np.asarray(self.factor.T @ self.factor, dtype)

    def diagonal(self) -> Array:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self.factor, self.factor))

    def trace(self) -> float:
        return float(self._diagonal.sum())

    def eigh(self) -> tuple[Array, Array]:
        """The eigenvalues above rounding, descending, and their eigenvectors as rows, from the m x m Gram matrix."""
        values, left = np.linalg.eigh(self.factor @ self.factor.T)
        kept = np.flatnonzero(values > len(self) * np.finfo(float).eps * values[-1])[::-1]
        values = values[kept]
        vectors = (left.T[kept] / np.sqrt(values[:, None])) @ self.factor
        if len(values) and values[0] > STEEP * values[-1]:
            # Dividing by a weak direction's size has magnified the traces of strong ones in it.
            vectors = transposed(np.linalg.qr(vectors.T)[0])
        return values, vectors

    def anonymous(self) -> Factored:
        """The same matrix by a factor along its eigenvectors, which tells no more of single rows than the matrix."""
        with algebra_threads(len(self)):
            return Factored(np.linalg.eigh(self.factor @ self.factor.T)[1].T @ self.factor)


Symmetric = Array | Factored
"""A scatter or a covariance."""


def summed(matrices: Sequence[Symmetric], factor: Array) -> Symmetric:
    """The sum of some matrices and of an (m, d) factor's products. It stays factored while that is the smaller form."""
    factors = [each.factor for each in matrices if isinstance(each, Factored)]
    if len(factors) == len(matrices):
        stacked = Factored(np.concatenate([*factors, factor]))
        return stacked if len(stacked.factor) < len(stacked) else np.asarray(stacked)
    total: Array = np.dot(factor.T, factor.copy())  # of an array with itself, NumPy would mirror a triangle, slowly
    for matrix in matrices:
        total += np.asarray(matrix)
    return total


def mapped(matrix: Symmetric, linear_map: Callable[[Array], Array]) -> Symmetric:
    """The covariance after its rows have been through a linear map."""
    if isinstance(matrix, Factored):
        return Factored(linear_map(matrix.factor))
    return linear_map(linear_map(matrix).T)


def scaled(matrix: Symmetric, weights: Array) -> Symmetric:
    """The covariance after each feature has been multiplied by its weight."""
    if isinstance(matrix, Factored):
        return Factored(matrix.factor * weights)
    return np.asarray(matrix * np.outer(weights, weights))


def along(matrix: Symmetric, directions: Array) -> Array:
    """(k, k): the covariance of the projections on these (k, d) directions."""
    if isinstance(matrix, Factored):
        projections = matrix.factor @ directions.T
        return np.asarray(projections.T @ projections)
    return np.asarray(directions @ matrix @ directions.T)


def variances_along(matrix: Symmetric, directions: Array) -> Array:
    """(k,): the diagonal of `along`."""
    if isinstance(matrix, Factored):
        return np.asarray(np.square(matrix.factor @ directions.T).sum(axis=0))
    return np.asarray(np.vecdot(directions @ matrix, directions))


def corner(matrix: Symmetric, size: int) -> Array:
    """The covariance of the first features."""
    if isinstance(matrix, Factored):
        return np.asarray(Factored(matrix.factor[:, :size]))
    return matrix[:size, :size]


def spectrum(matrix: Symmetric) -> tuple[Array, Array]:
    """Eigenvalues, descending, and their eigenvectors as rows. Some that are zero may be left out."""
    if isinstance(matrix, Factored):
        return matrix.eigh()
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], transposed(vectors[:, ::-1])
