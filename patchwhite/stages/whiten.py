"""Stage 4: from a basis to the whitening matrices, and their action on rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from patchwhite._arrays import Array, as_numbers, float_type, refuse_non_finite
from patchwhite._errors import PatchwhiteError
from patchwhite._moments.rounding import EPS64
from patchwhite._resolving import resolve
from patchwhite._threads import algebra_threads, by_blocks
from patchwhite.stages.pca import Basis

LONG_ROW = 8192  # values: more than NumPy would copy to a buffer
THIN = 0.45  # below this share of components, two thin products beat one square one
Matrices = tuple[Array, Array]
"""The (outputs, d) whitening and the (d, outputs) dewhitening, for standardized features."""


def zca(rows: ArrayLike, basis: Basis, epsilon: float = 0.0) -> Array:
    """Whiten (n, d) rows, or one, and keep each value at its feature's place. Gains are 1/sqrt(eigenvalue + epsilon).

    >>> from patchwhite import pca
    >>> rows = [[2, 0], [-2, 0], [0, 1], [0, -1]]
    >>> zca(rows, pca(rows)).round(2)[::2]
    array([[1.41, 0.  ],
           [0.  , 1.41]])
    """
    given, epsilon = as_numbers(rows, "rows"), resolve({"epsilon": epsilon})["epsilon"]
    if given.ndim not in (1, 2) or given.shape[-1] != len(basis.mean):
        raise PatchwhiteError(f"expected rows of shape (n, {len(basis.mean)}), not {given.shape}")
    whitening, _ = whitening_matrices(basis, "zca", epsilon)
    affine = Affine.of(basis.mean, factors_of(whitening, basis, "zca", epsilon), float_type(given))
    return affine.on_threads(np.atleast_2d(given)).reshape(given.shape)


def _zca(basis: Basis, epsilon: float) -> Matrices:
    """U (Λ + ε)^-1/2 U', which with an epsilon and no cut is (C + εI)^-1/2 in every direction."""
    vectors, roots = basis.components, (basis.eigenvalues[basis.kept, None] + epsilon) ** 0.25
    # As a matrix times its own transpose, ZCA is exactly symmetric and takes half the work.
    shrunk, grown = vectors / roots, vectors * roots
    forward, back = shrunk.T @ shrunk, grown.T @ grown
    if passes_null_directions(basis, epsilon):
        null = np.eye(len(forward)) - vectors.T @ vectors
        return forward + null / np.sqrt(epsilon), back + null * np.sqrt(epsilon)
    return forward, back


def _pca(basis: Basis, epsilon: float) -> Matrices:
    """(Λ + ε)^-1/2 U'"""
    spreads = np.sqrt(basis.eigenvalues[basis.kept] + epsilon)
    return basis.components / spreads[:, None], basis.components.T * spreads


def _cholesky(basis: Basis, epsilon: float) -> Matrices:
    """inv(L), for C + εI = L L'"""
    size, vectors = len(basis.mean), basis.eigenvectors
    if basis.rank < size and not passes_null_directions(basis, epsilon):
        raise PatchwhiteError(
            f"method 'cholesky' needs full rank, but the data have rank {basis.rank} of {size} "
            "(removing the patch mean always costs one): set epsilon or relative_epsilon, or use 'zca'"
        )
    lower = np.linalg.cholesky((vectors.T * basis.eigenvalues[: basis.rank]) @ vectors + epsilon * np.eye(size))
    return np.tril(np.linalg.inv(lower)), lower


class Formula(NamedTuple):
    matrices: Callable[[Basis, float], Matrices]

    @property
    def keeps_layout(self) -> bool:
        """Whether each output stands for the input feature at its place."""
        return self.matrices is not _pca

    @property
    def symmetric(self) -> bool:
        """Whether each output's filter is centered on its feature."""
        return self.matrices is _zca


METHODS = {
    "zca": Formula(_zca),
    "pca": Formula(_pca),
    "zca-cor": Formula(_zca),
    "pca-cor": Formula(_pca),
    "cholesky": Formula(_cholesky),
}


def whitening_matrices(basis: Basis, method: str, epsilon: float) -> tuple[Array, Array]:
    """`white = (rows - basis.mean) @ whitening.T`, and `dewhitening` undoes that on the kept subspace."""
    with algebra_threads(len(basis.mean)):
        forward, back = METHODS[method].matrices(basis, epsilon)
    return forward / basis.scale, back * basis.scale[:, None]


def passes_null_directions(basis: Basis, epsilon: float) -> bool:
    """An epsilon that is lost in the rounding of the eigenvalues counts as none."""
    size = len(basis.mean)
    return basis.uncut and basis.rank < size and bool(epsilon > size * EPS64 * basis.eigenvalues[0])


def factors_of(whitening: Array, basis: Basis, method: str, epsilon: float) -> list[Array]:
    """Matrices whose product is `whitening.T`, chosen for the least arithmetic."""
    thin = basis.n_components < THIN * len(basis.mean) and not passes_null_directions(basis, epsilon)
    if not (thin and METHODS[method].symmetric):
        return [whitening.T]
    return [_pca(basis, epsilon)[0].T / basis.scale[:, None], basis.components]


@dataclass(frozen=True)
class Affine:
    """`(rows - mean) @ factors`, in one float type: all that a worker needs of a model."""

    mean: Array
    factors: tuple[Array, ...]

    @classmethod
    def of(cls, mean: Array, factors: list[Array], dtype: DTypeLike) -> "Affine":
        return cls(mean.astype(dtype), tuple(np.ascontiguousarray(factor, dtype) for factor in factors))

    def __call__(self, rows: Array, out: Array | None = None) -> Array:
        """The whitened rows, of floats or bytes. `out` may be `rows` themselves."""
        if rows.size < 4 * LONG_ROW:
            rows = np.subtract(rows, self.mean, dtype=self.mean.dtype)
        else:
            rows = self._centered_as_long_rows(rows)
        *first, last = self.factors
        for factor in first:
            rows = rows @ factor
        white: Array = rows @ last if out is None else np.matmul(rows, last, out=out)
        return white

    def _centered_as_long_rows(self, rows: Array) -> Array:
        """The rows less the mean. NumPy starts a loop for each row, which costs more than a short row's arithmetic."""
        means, values = self._means, np.ravel(rows).astype(self.mean.dtype, copy=False)
        centered = np.empty_like(values) if np.may_share_memory(values, rows) else values
        whole = len(values) - len(values) % len(means)
        np.subtract(values[:whole].reshape(-1, len(means)), means, out=centered[:whole].reshape(-1, len(means)))
        np.subtract(values[whole:], means[: len(values) - whole], out=centered[whole:])
        return centered.reshape(rows.shape)

    @cached_property
    def _means(self) -> Array:
        return np.tile(self.mean, -(-LONG_ROW // len(self.mean)))

    def on_threads(
        self, rows: Array, first: Callable[[Array], Array] = np.asarray, workers: int | None = None
    ) -> Array:
        """Block by block, each after the steps that come `first`. NaN and infinite values are refused."""
        white = np.empty((len(rows), self.factors[-1].shape[1]), self.mean.dtype)

        def whiten(block: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):
                self(first(rows[block]), white[block])
            # One bad value spoils its whole row, so one column is enough to look at.
            if not np.isfinite(white[block, 0]).all():
                refuse_non_finite(rows[block], block.start)

        by_blocks(whiten, len(rows), rows.shape[1], workers)
        return white
