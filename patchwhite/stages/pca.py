"""Stage 3: from the rows' covariance to its eigenvectors, its numerical rank and the cut."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, as_numbers, peek
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments
from patchwhite._resolving import resolve
from patchwhite._threads import algebra_threads

EPS32, EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)
FLOAT32_RANGE = (1e-12, 1e15)  # beyond it, sums of squares underflow or overflow
WORTH_FLOAT32 = 10**8  # products: with fewer, float64 takes milliseconds
TRUSTED = 400  # how many times the rounding of float32 products a kept eigenvalue must be
UNEVEN = 1e4  # the ratio of two features' variances from which the small ones need care


@dataclass(frozen=True, eq=False)
class Basis:
    """The principal components of some rows, and which of them are kept."""

    mean: Array
    """(d,): what is subtracted from each row first."""
    scale: Array
    """(d,): what each feature is then divided by; ones, unless the features were standardized."""
    eigenvalues: Array
    """(d,), descending; exactly zero past the rank."""
    eigenvectors: Array
    """(rank, d)"""
    kept: slice
    uncut: bool = True
    """Whether every direction was asked for, so that with an epsilon even those without variance pass."""

    @property
    def components(self) -> Array:
        """(k, d): the kept eigenvectors."""
        return self.eigenvectors[self.kept]

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def rank(self) -> int:
        return len(self.eigenvectors)

    def cut(self, variance: float | None, components: int | None, skip: int = 0) -> "Basis":
        """The same basis, keeping a share of the variance or a number of components, less the first `skip`."""
        size = len(self.eigenvalues)
        if components and components > size:
            raise PatchwhiteError(f"components is {components}, but the data have only {size} dimensions")
        stop = min(components or components_for(self.eigenvalues, variance or 1), self.rank)
        if skip >= stop:
            raise PatchwhiteError(
                f"skip_components is {skip}, but the cut keeps only {stop} components: "
                "skip fewer, or raise variance or components"
            )
        return replace(self, kept=slice(skip, stop), uncut=not skip and (variance == 1 or components == size))


def pca(
    rows: ArrayLike,
    variance: float | None = None,
    *,
    components: int | None = None,
    skip_components: int = 0,
    center: bool = True,
    ddof: int = 0,
) -> Basis:
    """The principal components of (n, d) rows that hold `variance` of it, 99% unless you say otherwise.

    A direction with no variance beyond rounding is never kept.

    >>> basis = pca([[2, 0], [-2, 0], [0, 1], [0, -1]], variance=0.75)
    >>> basis.eigenvalues, basis.components
    (array([2. , 0.5]), array([[1., 0.]]))
    """
    cut = {"variance": variance, "components": components, "skip_components": skip_components}
    given = resolve(cut | {"center": center, "ddof": ddof})
    matrix = as_matrix(rows)
    for dtype in (product_type(matrix), np.float64):
        moments, rounding = Moments.of_matrix(matrix, dtype), Rounding(precision_of(matrix), float(np.finfo(dtype).eps))
        covariance = moments.covariance(given["center"], given["ddof"])
        whole = decompose(moments, covariance, rounding, center=given["center"])
        basis = whole.cut(given["variance"], given["components"], given["skip_components"])
        wanted = len(covariance) if given["variance"] == 1 else min(len(covariance), given["components"] or 0)
        if dtype is np.float64 or float32_suffices(basis, moments, wanted):
            break
    return basis


def product_type(matrix: Array) -> type[np.floating[Any]]:
    """float32 for a large matrix of that type, whose caller can go over it again if `float32_suffices` says no."""
    large = matrix.dtype == np.float32 and matrix.size * matrix.shape[1] > WORTH_FLOAT32
    return np.float32 if large and FLOAT32_RANGE[0] < np.abs(peek(matrix)).max() < FLOAT32_RANGE[1] else np.float64


def float32_suffices(basis: Basis, moments: Moments, wanted: int, epsilon: float = 0) -> bool:
    """Whether the kept directions, and the first `wanted`, stand well above the rounding of float32 products."""
    weakest = basis.eigenvalues[max(wanted, basis.kept.stop) - 1] + epsilon
    variances = moments.scatter.diagonal() / moments.count / basis.scale**2
    return bool(weakest > TRUSTED * EPS32 * np.linalg.norm(variances))


def as_matrix(rows: ArrayLike) -> Array:
    matrix = as_numbers(rows, "the matrix")
    if matrix.ndim != 2 or not matrix.size:
        raise PatchwhiteError(f"the matrix must be (samples, features), not of shape {matrix.shape}")
    return matrix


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

    def along(self, directions: Array, moments: Moments) -> Array:
        """For each of these rows of weights, the variance that rounding gives the weighted sum."""
        removed = 0 if self.removed is None else self.removed
        noise: Array = np.square(directions) @ (self.values**2 * (moments.power + removed**2))
        if self.removed is not None:
            return noise
        # A mean that someone subtracted leaves one error in all of a row's values, on the scale of that mean.
        spreads = np.sqrt(moments.scatter.diagonal().clip(0) / moments.count)
        noise += np.square(min(16 * self.values, 2e-6) * (np.abs(directions) @ spreads))
        noise += np.square(min(256 * self.values, 4e-3) * (directions @ spreads))
        return noise


def decompose(
    moments: Moments, covariance: Array, rounding: Rounding, *, center: bool, standardize: bool = False
) -> Basis:
    """Every real direction of the covariance or, if the features are to be standardized, of the correlation."""
    size, variances = len(covariance), covariance.diagonal()
    varies = variances > rounding.values**2 * (moments.power + (0 if rounding.removed is None else rounding.removed**2))
    if not varies.any():
        raise NoVarianceError(moments.count)
    # Small features would drown in the rounding of large ones, so what is real is then judged in their own units.
    uneven = variances.max() > UNEVEN * variances[varies].min()
    scale = np.sqrt(np.where(varies, variances, 1)) if standardize or uneven else np.ones(size)
    matrix = covariance * np.outer(varies / scale, varies / scale) if standardize or uneven else covariance
    with algebra_threads(size):
        values, vectors = np.linalg.eigh(matrix)
        values, vectors = values[::-1], vectors.T[::-1]
        # Each entry is off by about epsilon times its size. The solver adds its own error.
        floor = 4 * rounding.products * np.linalg.norm(matrix.diagonal()) + max(size, 16) * EPS64 * values[0]
        real = np.flatnonzero(values > floor + rounding.along(vectors / scale, moments))[: moments.count - center]
        if not len(real):
            raise NoVarianceError(moments.count)
        values, vectors = values[real], vectors[real]
        if uneven and not standardize:
            values, vectors, scale = *_unscaled(values, vectors, scale * varies), np.ones(size)
    mean = moments.mean if center else np.zeros(size)
    vectors = _signed(vectors, tie=max(1e-9, 8 * rounding.products))
    return Basis(mean, scale, np.append(values, np.zeros(size - len(values))), vectors, slice(0, len(values)))


class NoVarianceError(PatchwhiteError):
    def __str__(self) -> str:
        if self.args[0] == 1:
            return "there is no variance in 1 sample: a fit needs at least two"
        return (
            "there is no variance to whiten: every row is the same, or every patch once it is normalized. "
            "Check that the data are not constant, and that any patch_size is above 1"
        )


def _unscaled(values: Array, vectors: Array, scale: Array) -> tuple[Array, Array]:
    """A covariance's spectrum from its correlation's. A square root spans half as many orders of magnitude."""
    order = np.argsort(-scale, kind="stable")  # with the large features first, the small ones keep their digits
    left, singular, _ = np.linalg.svd((vectors.T * np.sqrt(values) * scale[:, None])[order], full_matrices=False)
    return singular**2, np.ascontiguousarray(left[np.argsort(order)].T)


def _signed(vectors: Array, tie: float) -> Array:
    """Make each vector's largest entry positive; among entries that tie to rounding, the first."""
    sizes = np.abs(vectors)
    leaders = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - tie), axis=1)
    vectors *= np.sign(vectors[np.arange(len(vectors)), leaders])[:, None]
    return vectors


def components_for(eigenvalues: Array, variance: float) -> int:
    """The fewest components that hold at least this share of the variance.

    >>> components_for(np.array([4.5, 0.5, 0.0]), 0.9), components_for(np.array([4.5, 0.5, 0.0]), 1.0)
    (1, 2)
    """
    if variance == 1:
        return int(np.count_nonzero(eigenvalues))
    held = np.cumsum(eigenvalues)
    return int(np.searchsorted(held, variance * held[-1] * (1 - 1e-12))) + 1
