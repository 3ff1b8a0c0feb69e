"""Stage 3: from the rows' covariance to its eigenvectors, its numerical rank and the cut."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import IN_CACHE, Array, as_numbers, peek, run_of, spans
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments, is_wide
from patchwhite._moments.factored import Symmetric, mapped, scaled, spectrum
from patchwhite._moments.rounding import EPS32, EPS64, Rounding, rounding_of
from patchwhite._resolving import resolve
from patchwhite._threads import algebra_threads
from patchwhite.settings import Method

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

    def cut(self, variance: float | None, components: int | None, skip: int = 0) -> Basis:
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


@dataclass(frozen=True)
class FitOptions:
    """The settings that turn moments into a whitening."""

    center: bool
    ddof: int
    shrinkage: bool
    variance: float | None
    components: int | None
    skip_components: int
    method: Method
    epsilon: float
    relative_epsilon: float

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> FitOptions:
        return cls(**{name: settings[name] for name in cls.__dataclass_fields__})

    @property
    def standardize(self) -> bool:
        """Whether PCA is of the correlation matrix."""
        return self.method.endswith("-cor")

    @property
    def basis_options(self) -> tuple[object, ...]:
        """The options that decide the eigenvalues and eigenvectors."""
        return self.center, self.ddof, self.standardize, self.shrinkage

    def cut(self, basis: Basis) -> Basis:
        return basis.cut(self.variance, self.components, self.skip_components)

    def added_variance(self, basis: Basis) -> float:
        """What is added to each eigenvalue, by either epsilon."""
        if not self.relative_epsilon:
            return self.epsilon
        return self.epsilon + self.relative_epsilon * float(basis.eigenvalues.mean())

    def gains(self, basis: Basis) -> Array:
        """The factor by which each kept component is whitened."""
        variances: Array = basis.eigenvalues[basis.kept] + self.added_variance(basis)
        return variances**-0.5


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
    options = FitOptions.of(resolve(cut | {"center": center, "ddof": ddof}))
    matrix = as_matrix(rows)
    dtype = product_type(matrix)
    moments, rounding = Moments.of_matrix(matrix, dtype), rounding_of(matrix, dtype)
    return fit_basis(moments, rounding, options, partial(Moments.of_matrix, matrix, np.float64)).basis


class Solution(NamedTuple):
    """A basis, with the moments that it came from in the end."""

    basis: Basis
    moments: Moments
    rounding: Rounding


def fit_basis(
    moments: Moments,
    rounding: Rounding,
    options: FitOptions,
    in_float64: Callable[[], Moments] | None = None,
    *,
    null_directions: int = 0,
    clear: Callable[[Array], Array] = np.asarray,
) -> Solution:
    """The principal components of these moments, with the cut.

    Args:
        in_float64: goes over the same rows again. It is called only if the moments came from float32 products, and
            a direction that is to be kept may be too weak for those.
        null_directions: how many directions are known to have no variance, such as a patch's mean.
        clear: takes such directions out of a matrix's rows.
    """
    covariance = mapped(moments.covariance(options.center, options.ddof), clear)
    basis = options.cut(decompose(moments, covariance, rounding, options))
    if in_float64 is None or rounding.products == EPS64 or _float32_suffices(basis, moments, options, null_directions):
        return Solution(basis, moments, rounding)
    return fit_basis(in_float64(), rounding._replace(products=EPS64), options, clear=clear)


def _float32_suffices(basis: Basis, moments: Moments, options: FitOptions, null_directions: int) -> bool:
    """Whether every direction that is kept, or was asked for, stands well above the rounding of float32 products."""
    possible = min(len(basis.mean) - null_directions, degrees_of_freedom(moments.count, options.center))
    asked = possible if options.variance == 1 else min(possible, options.components or 0)
    weakest = basis.eigenvalues[max(asked, basis.kept.stop) - 1] + options.added_variance(basis)
    variances = moments.scatter.diagonal() / moments.count / basis.scale**2
    return bool(weakest > TRUSTED * EPS32 * np.linalg.norm(variances))


def degrees_of_freedom(count: int, center: bool) -> int:
    """The highest rank that so many rows can have."""
    return count - 1 if center else count


def product_type(matrix: Array) -> type[np.floating[Any]]:
    """The type to multiply a matrix in first: float32 for a large, tall one of that type, and else float64."""
    if matrix.dtype != np.float32 or matrix.size * matrix.shape[1] <= WORTH_FLOAT32 or is_wide(*matrix.shape):
        return np.float64
    return np.float32 if FLOAT32_RANGE[0] < np.abs(peek(matrix)).max() < FLOAT32_RANGE[1] else np.float64


def as_matrix(rows: ArrayLike) -> Array:
    matrix = as_numbers(rows, "the matrix")
    if matrix.ndim != 2 or not matrix.size:
        raise PatchwhiteError(f"the matrix must be (samples, features), not of shape {matrix.shape}")
    return matrix


def decompose(moments: Moments, covariance: Symmetric, rounding: Rounding, options: FitOptions) -> Basis:
    """Every real direction of the covariance or, if the features are to be standardized, of the correlation."""
    size, variances = len(covariance), covariance.diagonal()
    varies = rounding.varying(variances, moments)
    if not varies.any():
        raise NoVarianceError(moments.count)
    # Small features would drown in the rounding of large ones, so what is real is then judged in their own units.
    uneven = variances.max() > UNEVEN * variances[varies].min()
    scale, matrix = np.ones(size), covariance
    if options.standardize or uneven:
        scale = np.sqrt(np.where(varies, variances, 1))
        matrix = scaled(covariance, varies / scale)
    with algebra_threads(size):
        values, vectors = spectrum(matrix)
        # Each entry is off by about epsilon times its size. The solver adds its own error.
        solver_error = max(size, 16) * EPS64 * values.max(initial=0)
        floor = 4 * rounding.products * np.linalg.norm(matrix.diagonal()) + solver_error
        is_real = values > floor + rounding.most_along(scale, moments)
        weak = slice(np.count_nonzero(is_real), None)  # only these, at the end, need a closer look
        is_real[weak] = values[weak] > floor + rounding.along(vectors[weak] / scale, moments)
        real = np.flatnonzero(is_real)[: degrees_of_freedom(moments.count, options.center)]
        if not len(real):
            raise NoVarianceError(moments.count)
        values, vectors = values[real], vectors[run_of(real)]
        if uneven and not options.standardize:
            values, vectors = _unscaled(values, vectors, scale * varies)
            scale = np.ones(size)
    return Basis(
        mean=moments.mean if options.center else np.zeros(size),
        scale=scale,
        eigenvalues=np.append(values, np.zeros(size - len(values))),
        eigenvectors=signed(vectors, tie=max(1e-9, 8 * rounding.products)),
        kept=slice(0, len(values)),
    )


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


def signed(vectors: Array, tie: float) -> Array:
    """Make each vector's largest entry positive; among entries that tie to rounding, the first."""
    for some in spans(len(vectors), max(1, IN_CACHE // vectors.shape[1])):
        block = vectors[some]
        sizes = np.abs(block)
        leaders = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - tie), axis=1)
        block *= np.sign(block[np.arange(len(block)), leaders])[:, None]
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
