"""Stage 4: from a basis to the whitening matrices, and their action on rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from patchwhite._arrays import BLOCK_VALUES, Array, as_numbers, float_type, refuse_non_finite
from patchwhite._errors import PatchwhiteError
from patchwhite._limits import check_matrix
from patchwhite._moments.rounding import EPS64
from patchwhite._resolving import resolve
from patchwhite._threads import algebra_threads, by_blocks
from patchwhite.stages.pca import Basis

LONG_ROW = 8192  # values: more than NumPy would copy to a buffer
THIN = 0.45  # below this share of components, two thin products beat one square one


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
    product = thin_zca(basis, epsilon) if _keeps_few(basis) else Product((whitening_matrix(basis, "zca", epsilon).T,))
    affine = Affine.of(basis.mean, product, float_type(given))
    return affine.on_threads(np.atleast_2d(given)).reshape(given.shape)


def _zca(basis: Basis, epsilon: float, inverse: bool) -> Array:
    """U (Λ + ε)^-1/2 U', which with an epsilon and no cut is (C + εI)^-1/2 in every direction."""
    # As a matrix times its own transpose, ZCA is exactly symmetric and takes half the work.
    if passes_null_directions(basis, epsilon):
        gains, null_gain = _gains_above_null(basis, epsilon, inverse)
        halves = basis.components * np.sqrt(np.abs(gains))[:, None]
        matrix: Array = halves.T @ halves
        if not inverse:  # whitening gives each component less gain than the null directions
            np.negative(matrix, out=matrix)
        matrix[np.diag_indices_from(matrix)] += null_gain
        return matrix
    roots = (basis.eigenvalues[basis.kept, None] + epsilon) ** 0.25
    halves = basis.components * roots if inverse else basis.components / roots
    return np.asarray(halves.T @ halves)


def _gains_above_null(basis: Basis, epsilon: float, inverse: bool) -> tuple[Array, float]:
    """What each component's gain adds to that of the directions without variance, and that gain; 0 if none pass."""
    power = 0.5 if inverse else -0.5
    null_gain = epsilon**power if passes_null_directions(basis, epsilon) else 0.0
    return (basis.eigenvalues[basis.kept] + epsilon) ** power - null_gain, null_gain


def _pca(basis: Basis, epsilon: float, inverse: bool) -> Array:
    """(Λ + ε)^-1/2 U'"""
    spreads = np.sqrt(basis.eigenvalues[basis.kept] + epsilon)
    matrix: Array = basis.components.T * spreads if inverse else basis.components / spreads[:, None]
    return matrix


def _cholesky(basis: Basis, epsilon: float, inverse: bool) -> Array:
    """inv(L), for C + εI = L L'"""
    vectors = basis.eigenvectors
    covariance = (vectors.T * basis.eigenvalues[: basis.rank]) @ vectors
    lower = np.linalg.cholesky(covariance + epsilon * np.eye(len(covariance)))
    return lower if inverse else np.tril(np.linalg.inv(lower))


class Formula(NamedTuple):
    matrix: Callable[[Basis, float, bool], Array]
    """The (outputs, d) whitening of standardized features, or its (d, outputs) inverse."""

    @property
    def keeps_layout(self) -> bool:
        """Whether each output stands for the input feature at its place."""
        return self.matrix is not _pca

    @property
    def symmetric(self) -> bool:
        """Whether each output's filter is centered on its feature."""
        return self.matrix is _zca


METHODS = {
    "zca": Formula(_zca),
    "pca": Formula(_pca),
    "zca-cor": Formula(_zca),
    "pca-cor": Formula(_pca),
    "cholesky": Formula(_cholesky),
}


def check_method(basis: Basis, method: str, epsilon: float) -> None:
    size = len(basis.mean)
    if method == "cholesky" and basis.rank < size and not passes_null_directions(basis, epsilon):
        raise PatchwhiteError(
            f"method 'cholesky' needs full rank, but the data have rank {basis.rank} of {size} "
            "(removing the patch mean always costs one): set epsilon or relative_epsilon, or use 'zca'"
        )


def whitening_matrix(basis: Basis, method: str, epsilon: float) -> Array:
    """`white = (rows - basis.mean) @ whitening.T`"""
    matrix = _standardized_matrix(basis, method, epsilon, inverse=False)
    matrix /= basis.scale
    return matrix


def dewhitening_matrix(basis: Basis, method: str, epsilon: float) -> Array:
    """What undoes the whitening on the kept subspace."""
    matrix = _standardized_matrix(basis, method, epsilon, inverse=True)
    matrix *= basis.scale[:, None]
    return matrix


def _standardized_matrix(basis: Basis, method: str, epsilon: float, inverse: bool) -> Array:
    size = len(basis.mean)
    if METHODS[method].keeps_layout:
        check_matrix(size)
    with algebra_threads(size):
        return METHODS[method].matrix(basis, epsilon, inverse)


def passes_null_directions(basis: Basis, epsilon: float) -> bool:
    """An epsilon that is lost in the rounding of the eigenvalues counts as none."""
    size = len(basis.mean)
    return basis.uncut and basis.rank < size and bool(epsilon > size * EPS64 * basis.eigenvalues[0])


class Product(NamedTuple):
    """A matrix that rows are multiplied by, as the product of some factors, plus perhaps a diagonal."""

    factors: tuple[Array, ...]
    diagonal: Array | None = None

    def astype(self, dtype: DTypeLike) -> Product:
        # BLAS packs a large factor anew in any case, and transposing it here would be slow.
        factors = tuple(each.astype(dtype, "C" if each.size <= BLOCK_VALUES else "K") for each in self.factors)
        return Product(factors, None if self.diagonal is None else self.diagonal.astype(dtype))

    def with_first(self, change: Callable[[Array], Array]) -> Product:
        """The same with the (k, d) transpose of its first factor changed."""
        return self._replace(factors=(change(self.factors[0].T).T, *self.factors[1:]))

    def __call__(self, rows: Array, out: Array | None = None) -> Array:
        *first, last = self.factors
        thin = rows
        for factor in first:
            thin = thin @ factor
        result: Array = thin @ last if out is None else np.matmul(thin, last, out=out)
        if self.diagonal is not None:
            result += rows * self.diagonal
        return result


def _keeps_few(basis: Basis) -> bool:
    return basis.n_components < THIN * len(basis.mean)


def is_thin(basis: Basis, method: str, epsilon: float) -> bool:
    """Whether `thin_zca` is less arithmetic than the whole matrix, and has no diagonal."""
    return _keeps_few(basis) and METHODS[method].symmetric and not passes_null_directions(basis, epsilon)


def thin_zca(basis: Basis, epsilon: float, inverse: bool = False) -> Product:
    """The transpose of ZCA's whitening or dewhitening, with no d x d matrix."""
    vectors, (gains, null_gain) = basis.components, _gains_above_null(basis, epsilon, inverse)
    weighted, scale = vectors * gains[:, None], basis.scale if inverse else 1 / basis.scale
    weighted *= scale
    factors = (vectors.T, weighted) if inverse else (weighted.T, vectors)
    return Product(factors, null_gain * scale if null_gain else None)


@dataclass(frozen=True)
class Affine:
    """`product(rows - mean)`, in one float type: all that a worker needs of a model."""

    mean: Array
    product: Product

    @classmethod
    def of(cls, mean: Array, product: Product, dtype: DTypeLike) -> Affine:
        return cls(mean.astype(dtype), product.astype(dtype))

    def __call__(self, rows: Array, out: Array | None = None) -> Array:
        """The whitened rows, of floats or bytes. `out` may be `rows` themselves."""
        if rows.size < 4 * LONG_ROW:
            return self.product(np.subtract(rows, self.mean, dtype=self.mean.dtype), out)
        return self.product(self._centered_as_long_rows(rows), out)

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
        white = np.empty((len(rows), self.product.factors[-1].shape[1]), self.mean.dtype)

        def whiten(block: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):
                self(first(rows[block]), white[block])
            # One bad value spoils its whole row, so one column is enough to look at.
            if not np.isfinite(white[block, 0]).all():
                refuse_non_finite(rows[block], block.start)

        by_blocks(whiten, len(rows), rows.shape[1], workers)
        return white
