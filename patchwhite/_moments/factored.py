"""A d x d scatter or covariance of fewer rows than d, which is held as those rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from patchwhite._arrays import Array, transposed
from patchwhite._threads import algebra_threads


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
        """The positive eigenvalues, descending, and their eigenvectors as rows. The m x m Gram matrix has the same."""
        values, left = np.linalg.eigh(self.factor @ self.factor.T)
        positive = np.flatnonzero(values > 0)[::-1]
        return values[positive], (left.T[positive] / np.sqrt(values[positive, None])) @ self.factor

    def anonymous(self) -> "Factored":
        """The same matrix by a factor along its eigenvectors, which tells no more of single rows than the matrix."""
        with algebra_threads(len(self)):
            return Factored(np.linalg.eigh(self.factor @ self.factor.T)[1].T @ self.factor)

    def less(self, *parts: Array) -> "Factored":
        """Without the products of these (k, d) factors, whose rows must lie in the span of its own."""
        with algebra_threads(len(self)):
            span, own = np.linalg.qr(self.factor.T)
            removed = np.concatenate(parts) @ span
            values, vectors = np.linalg.eigh(own @ own.T - removed.T @ removed)
            return Factored((vectors * np.sqrt(values.clip(0))).T @ span.T)


Symmetric = Array | Factored
"""A scatter or a covariance."""


def from_factors(*factors: Array) -> Symmetric:
    """The sum of the products of these (m, d) factors. It stays factored while that is the smaller form."""
    matrix = Factored(np.concatenate(factors))
    return matrix if len(matrix.factor) < len(matrix) else np.asarray(matrix)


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
