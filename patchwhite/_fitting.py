"""What a fit keeps of its data, and how a job's settings drive the stages."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._limits import check_fit
from patchwhite._moments import Moments
from patchwhite._moments.rounding import EPS64, Rounding
from patchwhite._preprocessing.scale import IntensityScale
from patchwhite._resolving import refuse_other_function
from patchwhite.settings import MATRIX_NAMES, MODEL_NAMES, OF_THE_FILES, Settings, recorded
from patchwhite.stages.normalize import Normalizer, window_of
from patchwhite.stages.pca import UNEVEN, Basis, FitOptions, as_matrix, fit_basis, measure_matrix, product_type

OF_THE_DATA = OF_THE_FILES | {"nodata", "dtype", "fit_on"}  # fits may differ in these and still be merged


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of a fit: any PCA or whitening setting can be tried on them."""

    moments: Moments
    """Of the normalized rows."""
    rounding: Rounding
    shape: Shape | None = None
    """A patch's sides and channels; None unless the rows are patches."""
    scale: IntensityScale | None = None
    """None for a matrix, whose rows go through no reading or normalizing."""
    feature_names: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """Those of the images, so that a test set that lacks one is numbered alike."""

    @classmethod
    def of_matrix(cls, rows: ArrayLike, workers: int | None, *, rough: bool = False) -> "Statistics":
        """If the caller can measure again, a large float32 matrix may be multiplied in its own `rough` type."""
        matrix = as_matrix(rows)
        check_fit(matrix.shape[1], "use fewer features, and check that the samples are in rows")
        dtype = product_type(matrix) if rough else np.float64
        return cls(*measure_matrix(matrix, dtype, workers))

    def covariance(self, settings: Settings) -> Array:
        covariance = self.moments.covariance(settings["center"], settings["ddof"])
        cleared = normalizer_for(settings, self.shape if self.scale else None).cleared
        return cleared(cleared(covariance).T)


def merged(one: tuple[Statistics, Settings], other: tuple[Statistics, Settings]) -> tuple[Statistics, Settings]:
    """The statistics and settings of two fits together."""
    (first, settings), (second, theirs) = one, other
    ours_as_saved, theirs_as_saved = recorded(settings), recorded(theirs)
    facts = {name: (ours_as_saved[name], theirs_as_saved[name]) for name in MODEL_NAMES if name not in OF_THE_DATA}
    sizes = {"kind of data": ["images" if each.scale else "matrix" for each in (first, second)]}
    shapes = {"patch shape": (first.shape, second.shape), "width": (len(first.moments.mean), len(second.moments.mean))}
    names = (
        {"columns": (first.feature_names, second.feature_names)} if first.feature_names and second.feature_names else {}
    )
    for name, (mine, yours) in {**sizes, **facts, **shapes, **names}.items():
        if mine != yours:
            remedy = f"give merge the {name} that you want" if name in MATRIX_NAMES else "fit them alike"
            raise PatchwhiteError(
                f"the models differ in {name}, {reprlib.repr(mine)} and {reprlib.repr(yours)}: {remedy}"
            )
    refuse_other_function(settings["preprocess"], theirs["preprocess"])
    scale = first.scale.merged(second.scale, settings) if first.scale and second.scale else None
    rounding = first.rounding.merged(second.rounding)
    columns = first.feature_names or second.feature_names
    classes = first.classes if first.classes == second.classes else tuple(sorted({*first.classes, *second.classes}))
    statistics = Statistics(first.moments + second.moments, rounding, first.shape, scale, columns, classes)
    # What describes the files of just one fit is not the merged model's. A function is better than its name.
    own: Any = {name: None for name in OF_THE_FILES | {"nodata"} if ours_as_saved[name] != theirs_as_saved[name]}
    return statistics, settings | own | ({"preprocess": theirs["preprocess"]} if callable(theirs["preprocess"]) else {})


def normalizer_for(settings: Settings, shape: Shape | None) -> Normalizer:
    if shape is None:
        return Normalizer()
    return Normalizer(
        shape[-1], settings["remove_mean"], settings["contrast"], settings["ddof"], window_of(settings["window"], shape)
    )


Remeasure = Callable[[], Moments]
"""Goes over the same data again, with float64 products."""


def fit_pca(
    statistics: Statistics, settings: Settings, in_float64: Remeasure | None = None, known: Basis | None = None
) -> tuple[Statistics, Basis]:
    """The statistics in the end, and their basis. If the eigenvectors are `known`, only the cut is new."""
    options, removed, null = FitOptions.of(settings), None, 0
    normalizer = normalizer_for(settings, statistics.shape if statistics.scale else None)
    if statistics.scale and statistics.shape:
        # Without contrast, the values were rounded while they still had their patch's mean in them.
        removed = statistics.scale.level.typical * (settings["remove_mean"] != "none" and settings["contrast"] is None)
        if normalizer.window is not None:
            removed = removed * normalizer.window  # type: ignore[assignment]
        null = {"none": 0, "patch": 1, "channel": statistics.shape[-1]}[settings["remove_mean"]]
    if known:
        basis = options.cut(known)
    else:
        rounding = statistics.rounding._replace(removed=removed)
        basis, moments, rounding = fit_basis(
            statistics.moments, rounding, options, in_float64, null_directions=null, clear=normalizer.cleared
        )
        statistics = replace(statistics, moments=moments, rounding=rounding)
    if not (statistics.scale or options.standardize) and statistics.rounding.products == EPS64:
        _check_accuracy(statistics.covariance(settings), basis, settings)
    return statistics, basis


def _check_accuracy(covariance: Array, basis: Basis, settings: Settings) -> None:
    """Refuse a matrix whose small columns drown in the rounding of its large ones."""
    variances = covariance.diagonal()[covariance.diagonal() > 0]
    if not len(variances) or variances.max() < UNEVEN * variances.min():
        return
    values = basis.eigenvalues[basis.kept]
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = (values + FitOptions.of(settings).added_variance(basis)) ** -0.5
        errors = (basis.components @ covariance @ basis.components.T - np.diag(values)) * np.outer(gains, gains)
    # The matrices mix every column into every other, which costs digits of its own.
    if not np.abs(errors).max() + EPS64 * gains[-1] / gains[0] < 1e-6:
        raise PatchwhiteError(
            f"the columns' scales differ by a factor of {np.sqrt(variances.max() / variances.min()):.1g}, too much "
            f"for method '{settings['method']}' to whiten accurately: lower variance, set relative_epsilon or, if "
            "their units mean nothing, use 'zca-cor' or 'pca-cor', which standardize each column first"
        )
