"""A fitted whitening, and its action on one block of normalized rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchwhite.arrays import Array, PatchShape
from patchwhite.settings import Settings
from patchwhite.stages.level import Level
from patchwhite.stages.moments import Moments
from patchwhite.stages.normalize import Normalizer
from patchwhite.stages.spectrum import Spectrum, kept_range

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
