"""What a fit keeps of its data, and what it finds in them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array, Shape
from patchwhite._cross_validation import CrossValidation
from patchwhite._errors import PatchwhiteError
from patchwhite._limits import check_fit
from patchwhite._moments import Moments
from patchwhite._moments.factored import Factored, Symmetric, along, mapped
from patchwhite._moments.folds import SHRINKAGE_FOLDS, folds_of_matrix
from patchwhite._moments.rounding import EPS64, Rounding, rounding_of
from patchwhite._preprocessing import Preprocessing, require_same
from patchwhite._shrinkage import shrunk
from patchwhite._split_record import SplitRecord
from patchwhite.settings import Settings
from patchwhite.stages.pca import UNEVEN, Basis, FitOptions, decompose, fit_basis
from patchwhite.stages.whiten import METHODS, dewhitening_matrix, whitening_matrix

SAMPLES_PER_DIMENSION = 10

Remeasure = Callable[[], Moments]
"""Goes over the same data again, with float64 products."""


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of a fit: any PCA or whitening setting can be tried on them."""

    moments: Moments
    """The moments of the normalized rows."""
    rounding: Rounding
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    """What made those rows."""
    feature_names: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """The images' classes, so that a test set that lacks one is numbered alike."""
    split_record: SplitRecord | None = None
    """Which split each image was in, so that none that was fitted is ever held out."""

    @classmethod
    def of_matrix(cls, matrix: Array, dtype: DTypeLike, settings: Settings, first_row: int = 0) -> Statistics:
        """The statistics of a matrix's rows, by products in `dtype`. `first_row` is how many rows came before it.

        For shrinkage they are kept by fold, and in float64.
        """
        remedy = "use fewer features, and check that the samples are in rows"
        check_fit(len(matrix), matrix.shape[1], remedy, SHRINKAGE_FOLDS if settings["shrinkage"] else 0)
        if not settings["shrinkage"]:
            return cls(Moments.of_matrix(matrix, dtype, settings["workers"]), rounding_of(matrix, dtype))
        moments = folds_of_matrix(matrix, settings["workers"], first_row)
        return cls(moments, rounding_of(matrix, np.float64))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"moments": self.moments.anonymous()}

    def without_folds(self) -> Statistics:
        if not self.moments.folds:
            return self
        return replace(self, moments=replace(self.moments, folds=()))

    def cross_validation(self, folds: Iterable[Moments], basis: Basis, options: FitOptions) -> CrossValidation:
        """For these folds of the rows, and the fit that found this basis."""
        filled = [fold for fold in folds if fold.count]
        return CrossValidation(filled, basis, self.row_rounding, options, self.preprocessing.clear_null_directions)

    @property
    def row_rounding(self) -> Rounding:
        """The rounding, with that of any mean that the rows have lost."""
        return self.rounding._replace(removed=self.preprocessing.removed_level())

    @property
    def of_images(self) -> bool:
        """Whether the rows were read from images, and not given as a matrix."""
        return self.preprocessing.scale is not None

    def covariance(self, options: FitOptions) -> Symmetric:
        """The covariance that PCA sees."""
        return mapped(self.moments.covariance(options.center, options.ddof), self.preprocessing.clear_null_directions)

    def merged(self, other: Statistics) -> Statistics:
        """The statistics of both fits' rows together. It raises unless those were made alike."""
        preprocessing = self.preprocessing.merged(other.preprocessing)
        require_same("width", len(self.moments.mean), len(other.moments.mean))
        if self.feature_names and other.feature_names:
            require_same("columns", self.feature_names, other.feature_names)
        classes = self.classes if self.classes == other.classes else tuple(sorted({*self.classes, *other.classes}))
        records = [each.split_record for each in (self, other) if each.split_record]
        return Statistics(
            moments=self.moments.fold_by_fold(other.moments),
            rounding=self.rounding.merged(other.rounding),
            preprocessing=preprocessing,
            feature_names=self.feature_names or other.feature_names,
            classes=classes,
            split_record=reduce(add, records) if records else None,
        )


def fit_pca(
    statistics: Statistics, options: FitOptions, in_float64: Remeasure | None = None, workers: int | None = None
) -> tuple[Statistics, Basis]:
    """The statistics, measured again if float32 products were too coarse, and their basis."""
    if options.shrinkage:
        return statistics, options.cut(_shrunk_basis(statistics, options, workers))
    basis, moments, rounding = fit_basis(
        statistics.moments,
        statistics.row_rounding,
        options,
        in_float64,
        null_directions=statistics.preprocessing.null_directions,
        clear=statistics.preprocessing.clear_null_directions,
    )
    if moments is not statistics.moments:
        statistics = replace(statistics, moments=moments, rounding=rounding)
    return statistics, basis


def _shrunk_basis(statistics: Statistics, options: FitOptions, workers: int | None) -> Basis:
    moments, rounding = statistics.moments, statistics.row_rounding
    if not moments.folds:
        raise PatchwhiteError(
            "shrinkage needs the data in folds, which a model does not keep: "
            "fit on all the data with shrinkage from the start, or give shrinkage=False (--no-shrinkage) here"
        )
    covariance = statistics.covariance(options)
    basis = decompose(moments, covariance, rounding, options)
    varies = rounding.varying(covariance.diagonal(), moments)
    mean_weights = statistics.preprocessing.mean_weights(len(varies))
    return shrunk(statistics.cross_validation(moments.folds, basis, options), varies, mean_weights, workers)


def check_accuracy(statistics: Statistics, basis: Basis, options: FitOptions) -> None:
    """Raise for a matrix whose small columns drown in the rounding of its large ones."""
    if statistics.of_images or options.standardize or statistics.rounding.products != EPS64:
        return
    moments = statistics.moments
    variances = moments.scatter.diagonal() / moments.count if options.center else moments.power
    variances = variances[variances > 0]
    if not len(variances) or variances.max() < UNEVEN * variances.min():
        return
    values, covariance = basis.eigenvalues[basis.kept], statistics.covariance(options)
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = options.gains(basis)
        errors = (along(covariance, basis.components) - np.diag(values)) * np.outer(gains, gains)
    if options.shrinkage:  # whose eigenvalues are not meant to be the sample's
        np.fill_diagonal(errors, 0)
    # The matrices mix every column into every other, which costs digits of its own.
    if not np.abs(errors).max() + EPS64 * gains[-1] / gains[0] < 1e-6:
        raise PatchwhiteError(
            f"the columns' scales differ by a factor of {np.sqrt(variances.max() / variances.min()):.1g}, too much "
            f"for method '{options.method}' to whiten accurately: lower variance, set relative_epsilon or, if "
            "their units mean nothing, use 'zca-cor' or 'pca-cor', which standardize each column first"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What a fit found: all that a model's file and its summary need. `Model` adds the ways to use it."""

    settings: Settings
    """The record of what it was fitted with."""
    basis: Basis
    _statistics: Statistics
    _saved_matrices: tuple[Array, Array] | None = None
    """The whitening and the dewhitening, if the fit comes from a file. Otherwise each is made when it is asked for."""

    @cached_property
    def whitening(self) -> Array:
        """(outputs, d)"""
        if self._saved_matrices:
            return self._saved_matrices[0]
        return whitening_matrix(self.basis, self._options.method, self.epsilon)

    @cached_property
    def dewhitening(self) -> Array:
        """(d, outputs)"""
        if self._saved_matrices:
            return self._saved_matrices[1]
        return dewhitening_matrix(self.basis, self._options.method, self.epsilon)

    @property
    def _n_outputs(self) -> int:
        """How many values a whitened row has."""
        return len(self.mean) if self.keeps_layout else self.n_components

    @property
    def _is_wide(self) -> bool:
        """Whether it saw fewer rows than they have features, and so makes no d x d matrix unasked."""
        return isinstance(self._statistics.moments.scatter, Factored)

    @property
    def eigenvalues(self) -> Array:
        """(d,), descending. For the -cor methods, those of the correlation matrix."""
        return self.basis.eigenvalues

    @property
    def components(self) -> Array:
        """(k, d): the kept eigenvectors."""
        return self.basis.components

    @property
    def mean(self) -> Array:
        """(d,): what is subtracted from each normalized row."""
        return self.basis.mean

    @property
    def n_components(self) -> int:
        return self.basis.n_components

    @property
    def rank(self) -> int:
        return self.basis.rank

    @property
    def n_samples(self) -> int:
        """How many patches or rows the fit saw."""
        return self._statistics.moments.count

    @property
    def variance_retained(self) -> float:
        return min(1.0, float(self.eigenvalues[self.basis.kept].sum() / self.eigenvalues[: self.rank].sum()))

    @property
    def patch_shape(self) -> Shape | None:
        """A patch's sides, with its channels if there are several; None for a plain matrix's model."""
        return self._preprocessing.patch_shape

    @property
    def epsilon(self) -> float:
        """What is added to each eigenvalue, by either epsilon setting."""
        return self._options.added_variance(self.basis)

    @property
    def gains(self) -> Array:
        """(k,): the factor for each kept component."""
        return self._options.gains(self.basis)

    @property
    def keeps_layout(self) -> bool:
        """Whether each output stands for the input feature at its place."""
        return METHODS[self._options.method].keeps_layout

    @property
    def log_det(self) -> float:
        """The sum of the log gains: the log-Jacobian of the whitening on the kept subspace."""
        standardizing = 0.0
        if self._options.standardize:
            standardizing = np.log(np.linalg.svdvals(self.components / self.basis.scale)).sum()
        return float(np.log(self.gains).sum() + standardizing)

    def to_layout(self, white: Array) -> Array:
        """Whitened rows with each value at its feature's place: PCA's coefficients are rotated back."""
        return white if self.keeps_layout else white @ self.components

    @property
    def _has_few_samples(self) -> bool:
        return self.n_samples < SAMPLES_PER_DIMENSION * len(self.mean)

    @property
    def _aims(self) -> Array:
        """(k,): the variance that each whitened component is meant to have."""
        values = self.eigenvalues[self.basis.kept]
        return np.asarray(values / (values + self.epsilon))

    @property
    def _component_whitening(self) -> Array:
        """(k, d): from centered rows to whitened components, whatever the method."""
        return whitening_matrix(self.basis, "pca", self.epsilon)

    def _components_of(self, white: Array) -> Array:
        """(n, k): the whitened components of whitened rows."""
        if not self.keeps_layout:
            return white
        if METHODS[self._options.method].symmetric:
            return np.asarray(white @ self.components.T.astype(white.dtype))
        return np.asarray(white @ self.dewhitening.T @ self._component_whitening.T)

    @cached_property
    def _options(self) -> FitOptions:
        return FitOptions.of(self.settings)

    @cached_property
    def _preprocessing(self) -> Preprocessing:
        return self._statistics.preprocessing

    def _require_images(self) -> None:
        if not self._statistics.of_images:
            raise PatchwhiteError("this model was fitted on a matrix: apply it with `table` or model.transform")
