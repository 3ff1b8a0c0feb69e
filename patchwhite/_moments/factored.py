"""A d x d scatter or covariance of fewer rows than d, which is held as those rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from patchwhite._arrays import IN_CACHE, Array, joined, spans, transposed
from patchwhite._threads import algebra_threads

STEEP = 1e7  # the ratio of eigenvalues at which eigenvectors are orthogonal to no better than 1e-9


class Factored:
    """The matrix `factor.T @ factor`. Only `np.asarray` makes it whole.

    >>> matrix = Factored(np.array([[3.0, 4.0]]))
    >>> matrix.diagonal(), matrix.eigh(), np.asarray(matrix)[0]
    (array([ 9., 16.]), (array([25.]), array([[0.6, 0.8]])), array([ 9., 12.]))
    """

    def __init__(self, *parts: Array) -> None:
        self.parts = parts
        """The factor's rows, in pieces that are joined only when that is needed, so that a sum copies nothing."""

    @cached_property
    def factor(self) -> Array:
        """(m, d) in float64, with m below d."""
        return joined(list(self.parts))

    def __len__(self) -> int:
        return int(self.parts[0].shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with algebra_threads(len(self)):
            return np.asarray(self.factor.T @ self.factor, dtype)

    def diagonal(self) -> Array:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Array:
        return np.asarray(sum(np.einsum("ij,ij->j", part, part) for part in self.parts))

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
    """The sum of two or more matrices and of a factor's products. It stays factored while that is the smaller form."""
    factored = [each for each in matrices if isinstance(each, Factored)]
    if len(factored) == len(matrices):
        stacked = Factored(*(part for each in factored for part in each.parts), factor)
        return stacked if sum(map(len, stacked.parts)) < len(stacked) else np.asarray(stacked)
    first, second, *others = map(np.asarray, matrices)
    total: Array = first + second
    for matrix in others:
        total += matrix
    add_products(total, factor, factor)
    return total


def add_products(matrix: Array, left: Array, right: Array) -> None:
    """Add `left.T @ right`, of a few rows, to a d x d matrix. Band by band, it takes no second one."""
    for rows in spans(len(matrix), max(16, IN_CACHE // len(matrix))):
        matrix[rows] += np.dot(left[:, rows].T.copy(), right)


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
