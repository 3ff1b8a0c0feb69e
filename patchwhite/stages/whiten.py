"""Stage 4: from a spectrum to the whitening matrices, and their action on rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchwhite._arrays import Array, PatchShape
from patchwhite._errors import PatchwhiteError
from patchwhite._io.intensity import Level
from patchwhite._moments import Moments
from patchwhite._threads import algebra_threads
from patchwhite.settings import Settings
from patchwhite.stages.normalize import Normalizer
from patchwhite.stages.pca import EPS64, Rounding, Spectrum, decompose, kept_range

THIN = 0.45  # below this share of components, two thin products beat one square one


@dataclass(frozen=True)
class Evidence:
    """What a fit saw of its data."""

    moments: Moments
    precision: float
    """The machine epsilon of the values."""
    shape: PatchShape | None = None
    """None for a plain matrix."""
    level: Level = field(default_factory=Level)
    feature_names: tuple[str, ...] = ()


def normalizer_for(settings: Settings, shape: PatchShape | None) -> Normalizer:
    if shape is None:
        return Normalizer()
    return Normalizer(shape[2], settings["remove_mean"], settings["contrast"], settings["ddof"])


def added_variance(spectrum: Spectrum, settings: Settings) -> float:
    return settings["epsilon"] + settings["relative_epsilon"] * float(spectrum.eigenvalues.mean())


@dataclass(frozen=True)
class Products:
    """Whitening as the least arithmetic, in one float type: all that a worker needs of a model."""

    mean: Array
    factors: tuple[Array, ...]

    def __call__(self, normalized: Array, out: Array | None = None) -> Array:
        """The whitened rows. `out` may be `normalized` itself."""
        rows: Array = normalized - self.mean
        for factor in self.factors[:-1]:
            rows = rows @ factor
        whitened: Array = np.matmul(rows, self.factors[-1], out=out)
        return whitened


@dataclass(frozen=True, eq=False, repr=False)
class Whitening:
    """`white = (normalized - mean) @ whitening.T`, and `dewhitening` undoes it on the kept subspace."""

    settings: Settings
    evidence: Evidence
    spectrum: Spectrum
    whitening: Array
    """(outputs, d)"""
    dewhitening: Array
    """(d, outputs)"""

    @cached_property
    def kept(self) -> slice:
        """Which of the eigenvalues are kept."""
        return kept_range(self.spectrum, self.settings)

    @property
    def eigenvalues(self) -> Array:
        """(d,), descending. For the -cor methods, those of the correlation matrix."""
        return self.spectrum.eigenvalues

    @property
    def components(self) -> Array:
        """(k, d): the kept eigenvectors."""
        return self.spectrum.eigenvectors[self.kept]

    @property
    def mean(self) -> Array:
        """(d,): what is subtracted from each normalized row."""
        mean = self.evidence.moments.mean
        return mean if self.settings["center"] else np.zeros_like(mean)

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def rank(self) -> int:
        return self.spectrum.rank

    @property
    def n_samples(self) -> int:
        """How many patches or rows the fit saw."""
        return self.evidence.moments.count

    @property
    def variance_retained(self) -> float:
        return min(1.0, float(self.eigenvalues[self.kept].sum() / self.eigenvalues[: self.rank].sum()))

    @property
    def patch_shape(self) -> tuple[int, ...] | None:
        """(height, width), with channels if there are several; None for a matrix's model."""
        shape = self.evidence.shape
        return shape[:2] if shape and shape[2] == 1 else shape

    @property
    def epsilon(self) -> float:
        """What is added to each eigenvalue, by either epsilon setting."""
        return added_variance(self.spectrum, self.settings)

    @property
    def gains(self) -> Array:
        """(k,): the factor for each kept component."""
        return (self.eigenvalues[self.kept] + self.epsilon) ** -0.5

    @property
    def keeps_layout(self) -> bool:
        """Whether each output stands for the input feature at its place."""
        return not self.settings["method"].startswith("pca")

    @cached_property
    def normalizer(self) -> Normalizer:
        return normalizer_for(self.settings, self.evidence.shape)

    def products(self, dtype: np.dtype) -> Products:
        if dtype not in self._products:
            factors = [self.whitening.T]
            if self.settings["method"].startswith("zca") and self.n_components < THIN * len(self.mean):
                factors = [self.components.T * self.gains / self.spectrum.scale[:, None], self.components]
            cast = tuple(np.ascontiguousarray(factor, dtype) for factor in factors)
            self._products[dtype] = Products(self.mean.astype(dtype), cast)
        return self._products[dtype]

    @cached_property
    def _products(self) -> dict[np.dtype, Products]:
        return {}

    def to_layout(self, white: Array) -> Array:
        """Whitened rows with each value at its feature's place: PCA's coefficients are rotated back."""
        return white if self.keeps_layout else white @ self.components

    def rotated(self, normalized: Array) -> Array:
        """(n, k): coordinates in the kept eigenbasis, unscaled."""
        coordinates: Array = ((normalized - self.mean) / self.spectrum.scale) @ self.components.T
        return coordinates

    def reconstructed(self, normalized: Array) -> Array:
        """(n, d): what the kept components hold of these rows."""
        rows: Array = self.rotated(normalized) @ self.components * self.spectrum.scale + self.mean
        return rows


UNEVEN = 1e4  # the ratio of two columns' variances from which precision is checked


def fit_whitening(evidence: Evidence, settings: Settings, spectrum: Spectrum | None = None) -> Whitening:
    """Run PCA, unless its `spectrum` is known, then make the cut and build the two matrices."""
    with algebra_threads(len(evidence.moments.mean)):
        spectrum = spectrum or _spectrum(evidence, settings, settings["method"].endswith("-cor"))
        if not spectrum.rank:
            raise PatchwhiteError(_no_variance(evidence))
        if evidence.shape is None:
            _check_scales(evidence, settings, spectrum)
        build = _cholesky if settings["method"] == "cholesky" else _from_eigenvectors
        return Whitening(settings, evidence, spectrum, *build(spectrum, settings))


def covariance_of(evidence: Evidence, settings: Settings) -> Array:
    moments, ddof = evidence.moments, settings["ddof"]
    if moments.count <= ddof:
        raise PatchwhiteError(f"ddof is {ddof}, so the fit needs more than {moments.count} sample(s)")
    about_zero = 0 if settings["center"] else np.outer(moments.mean, moments.count * moments.mean)
    covariance = (moments.scatter + about_zero) / (moments.count - ddof)
    # Mean removal makes exact null directions. Projecting clears the rounding out of them.
    return normalizer_for(settings, evidence.shape).fold_both_sides(covariance)


def _spectrum(evidence: Evidence, settings: Settings, standardize: bool) -> Spectrum:
    moments = evidence.moments
    power = moments.scatter.diagonal() / moments.count + moments.mean**2
    if evidence.shape and settings["contrast"] is None:
        # The values were rounded while they still had their patch's mean in them.
        power = power + evidence.level.typical**2 * (settings["remove_mean"] != "none")
    products = float(np.finfo(settings["dtype"]).eps) if evidence.shape else EPS64
    rounding = Rounding(products, evidence.precision**2 * power)
    most = moments.count - settings["center"]
    return decompose(covariance_of(evidence, settings), rounding, most, standardize=standardize)


def _from_eigenvectors(spectrum: Spectrum, settings: Settings) -> tuple[Array, Array]:
    kept = kept_range(spectrum, settings)
    basis = spectrum.eigenvectors[kept]
    spread = np.sqrt(spectrum.eigenvalues[kept] + added_variance(spectrum, settings))
    if settings["method"].startswith("pca"):
        forward, back = basis / spread[:, None], basis.T * spread
    else:
        # As a matrix times its own transpose, ZCA is exactly symmetric and takes half the work.
        shrunk, grown = basis / np.sqrt(spread)[:, None], basis * np.sqrt(spread)[:, None]
        forward, back = shrunk.T @ shrunk, grown.T @ grown
    return forward / spectrum.scale, back * spectrum.scale[:, None]


def _cholesky(spectrum: Spectrum, settings: Settings) -> tuple[Array, Array]:
    size, basis = len(spectrum.eigenvalues), spectrum.eigenvectors
    epsilon = added_variance(spectrum, settings)
    if spectrum.rank < size and epsilon <= size * EPS64 * spectrum.eigenvalues[0]:
        raise PatchwhiteError(
            f"method 'cholesky' needs full rank, but the data have rank {spectrum.rank} of {size} "
            "(removing the patch mean always costs one): set epsilon or relative_epsilon, or use 'zca'"
        )
    covariance = (basis.T * spectrum.eigenvalues[: spectrum.rank]) @ basis
    lower = np.linalg.cholesky(covariance + epsilon * np.eye(size))
    inverse = np.tril(np.linalg.inv(lower))
    if spectrum.rank == size:
        return inverse, lower
    varying = basis.T @ basis
    return inverse @ varying, varying @ lower


def _check_scales(evidence: Evidence, settings: Settings, spectrum: Spectrum) -> None:
    """Refuse a matrix whose small columns drown in the rounding of its large ones."""
    variances = evidence.moments.scatter.diagonal()
    variances = variances[variances > 0]
    if settings["method"].endswith("-cor") or not len(variances):
        return
    if variances.max() < UNEVEN * variances.min():
        return
    kept, epsilon = kept_range(spectrum, settings), added_variance(spectrum, settings)
    wanted = settings["components"] or (len(spectrum.eigenvalues) if settings["variance"] == 1 else 0)
    lost = not epsilon and spectrum.rank < min(wanted, _spectrum(evidence, settings, True).rank)

    values, basis = spectrum.eigenvalues[kept], spectrum.eigenvectors[kept]
    gains = (values + epsilon) ** -0.5
    errors = (basis @ covariance_of(evidence, settings) @ basis.T - np.diag(values)) * np.outer(gains, gains)
    if lost or np.abs(errors).max() > 1e-6:
        raise PatchwhiteError(
            f"the columns' scales differ by a factor of {np.sqrt(variances.max() / variances.min()):.1g}, "
            f"too much for method '{settings['method']}' to whiten accurately: use 'zca-cor' or 'pca-cor', "
            "which standardize each column first"
        )


def _no_variance(evidence: Evidence) -> str:
    if evidence.moments.count == 1:
        return "there is no variance in 1 sample: a fit needs at least two"
    if evidence.shape:
        return (
            "there is no variance to whiten: after normalizing, every patch is the same. "
            "Check that the images are not constant, and that patch_size is above 1"
        )
    return "there is no variance to whiten: every row is the same"
