"""What a fit keeps of its data, and how a job's settings drive the stages."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._io.scale import IntensityScale
from patchwhite._limits import check_fit
from patchwhite._moments import Moments
from patchwhite.settings import Settings
from patchwhite.stages.normalize import Normalizer
from patchwhite.stages.pca import EPS64, UNEVEN, Basis, Rounding, as_matrix, decompose, precision_of
from patchwhite.stages.whiten import METHODS


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of a fit: any PCA or whitening setting can be tried on them."""

    moments: Moments
    """Of the normalized rows."""
    precision: float
    product_precision: float
    """The machine epsilons of the rows, and of the products behind the moments."""
    shape: Shape | None = None
    """A patch's sides and channels; None unless the rows are patches."""
    scale: IntensityScale | None = None
    """None for a matrix, whose rows go through no reading or normalizing."""
    feature_names: tuple[str, ...] = ()

    @classmethod
    def of_matrix(cls, rows: ArrayLike, workers: int | None) -> "Statistics":
        matrix = as_matrix(rows)
        check_fit(matrix.shape[1], "use fewer features, and check that the samples are in rows")
        return cls(Moments.of_matrix(matrix, np.float64, workers), precision_of(matrix), EPS64)

    def covariance(self, settings: Settings) -> Array:
        covariance = self.moments.covariance(settings["center"], settings["ddof"])
        return normalizer_for(settings, self.shape if self.scale else None).cleared(covariance)


def normalizer_for(settings: Settings, shape: Shape | None) -> Normalizer:
    if shape is None:
        return Normalizer()
    return Normalizer(shape[-1], settings["remove_mean"], settings["contrast"], settings["ddof"])


def added_variance(basis: Basis, settings: Settings) -> float:
    return settings["epsilon"] + settings["relative_epsilon"] * float(basis.eigenvalues.mean())


def fit_pca(statistics: Statistics, settings: Settings, known: Basis | None = None) -> Basis:
    """The basis with its cut. If the eigenvectors are `known`, only the cut is new."""
    covariance, standardize = statistics.covariance(settings), METHODS[settings["method"]].standardizes
    removed = None
    if statistics.scale:
        # Without contrast, the values were rounded while they still had their patch's mean in them.
        removed = statistics.scale.level.typical * (settings["remove_mean"] != "none" and settings["contrast"] is None)
    rounding = Rounding(statistics.precision, statistics.product_precision, removed)
    whole = known or decompose(
        statistics.moments, covariance, rounding, center=settings["center"], standardize=standardize
    )
    basis = whole.cut(settings["variance"], settings["components"], settings["skip_components"])
    if not (statistics.scale or standardize):
        _check_accuracy(covariance, basis, settings)
    return basis


def _check_accuracy(covariance: Array, basis: Basis, settings: Settings) -> None:
    """Refuse a matrix whose small columns drown in the rounding of its large ones."""
    variances = covariance.diagonal()[covariance.diagonal() > 0]
    if variances.max() < UNEVEN * variances.min():
        return
    values = basis.eigenvalues[basis.kept]
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = (values + added_variance(basis, settings)) ** -0.5
        errors = (basis.components @ covariance @ basis.components.T - np.diag(values)) * np.outer(gains, gains)
    # The matrices mix every column into every other, which costs digits of its own.
    if not np.abs(errors).max() + EPS64 * gains[-1] / gains[0] < 1e-6:
        raise PatchwhiteError(
            f"the columns' scales differ by a factor of {np.sqrt(variances.max() / variances.min()):.1g}, too much "
            f"for method '{settings['method']}' to whiten accurately: lower variance, set relative_epsilon or, if "
            "their units mean nothing, use 'zca-cor' or 'pca-cor', which standardize each column first"
        )
