"""scikit-learn transformers over the same core."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import BLOCK_VALUES, Array, Shape
from patchwhite._errors import PatchwhiteError, needs_extra
from patchwhite._fitting import Statistics, fit_pca
from patchwhite._moments import Moments
from patchwhite._preprocessing import Preprocessing
from patchwhite._resolving import checked, resolve
from patchwhite.model import Model, fit_model, fit_whitening
from patchwhite.settings import Method, RemoveMean, Settings
from patchwhite.stages.normalize import normalize_by_blocks
from patchwhite.stages.pca import FitOptions, product_type

with needs_extra("sklearn", "patchwhite.sklearn"):
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

FLOATS = [np.float64, np.float32]


class _Transformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass
class _LazyFit:
    """The model is solved when it is first needed, so that a batch costs only its moments."""

    statistics: Statistics
    settings: Settings
    solved: Model | None = None

    @property
    def model(self) -> Model:
        self.solved = self.solved or fit_model(self.statistics, self.settings)
        return self.solved


class Whitener(_Transformer):
    """Whiten any (samples, features) matrix. The parameters are the settings of `patchwhite.fit_matrix`.

    >>> Whitener(method="pca").fit_transform([[2, 0], [-2, 0], [0, 1], [0, -1]]).round(2)[0]
    array([1.41, 0.  ])
    """

    def __init__(
        self,
        method: Method = "zca",
        *,
        variance: float | None = None,
        components: int | None = None,
        skip_components: int = 0,
        epsilon: float = 0.0,
        relative_epsilon: float = 0.0,
        center: bool = True,
        ddof: int = 0,
        shrinkage: bool = False,
        workers: int | None = None,
    ) -> None:
        self.method = method
        self.variance = variance
        self.components = components
        self.skip_components = skip_components
        self.epsilon = epsilon
        self.relative_epsilon = relative_epsilon
        self.center = center
        self.ddof = ddof
        self.shrinkage = shrinkage
        self.workers = workers

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        rows, names = self._first(X)
        settings = resolve(self.get_params(), matrix=True)
        statistics = replace(Statistics.of_matrix(rows, product_type(rows), settings), feature_names=names)
        in_float64 = partial(Moments.of_matrix, rows, np.float64, self.workers)
        statistics, basis = fit_pca(statistics, FitOptions.of(settings), in_float64, self.workers)
        return self._adopt(_LazyFit(statistics, settings, fit_whitening(statistics, basis, settings)))

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add a batch of any size. The result is that of one fit on all the batches."""
        settings, earlier = resolve(self.get_params(), matrix=True), getattr(self, "_fit", None)
        rows, names = (self._checked(X, reset=False), earlier.statistics.feature_names) if earlier else self._first(X)
        first_row = earlier.statistics.moments.count if earlier else 0
        statistics = replace(Statistics.of_matrix(rows, np.float64, settings, first_row), feature_names=names)
        if earlier:
            statistics = earlier.statistics.merged(statistics)
        return self._adopt(_LazyFit(statistics, settings))

    def transform(self, X: ArrayLike) -> Array:
        return self.model_.transform(self._checked(X, reset=False), workers=self.workers)

    def inverse_transform(self, X: ArrayLike) -> Array:
        return self.model_.inverse_transform(check_array(X, dtype=FLOATS))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The input's names; for the pca methods, whose outputs are new, whitener0, whitener1 and so on."""
        names: Array = super().get_feature_names_out(input_features)
        numbered = [f"whitener{place}" for place in range(self.n_components_)]
        return names if self.model_.keeps_layout else np.array(numbered, object)

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        return self._fit.model

    @property
    def components_(self) -> Array:
        return self.model_.components

    @property
    def explained_variance_(self) -> Array:
        return self.model_.eigenvalues[self.model_.basis.kept]

    @property
    def explained_variance_ratio_(self) -> Array:
        return self.explained_variance_ / float(self.model_.eigenvalues.sum())

    @property
    def mean_(self) -> Array:
        return self.model_.mean

    @property
    def n_components_(self) -> int:
        return self.model_.n_components

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _checked(self, X: ArrayLike, *, reset: bool) -> Array:
        # The core finds NaN as it goes, without a pass of its own.
        rows: Array = validate_data(self, X, reset=reset, dtype=FLOATS, ensure_all_finite=False)
        return rows

    def _first(self, X: ArrayLike) -> tuple[Array, tuple[str, ...]]:
        """The rows of a new fit, and their columns' names."""
        blank = Whitener()
        return blank._checked(X, reset=True), tuple(getattr(blank, "feature_names_in_", ()))

    def _adopt(self, fitted: _LazyFit) -> Self:
        """Nothing changes before this, so a fit that fails leaves the earlier one whole."""
        self._fit = fitted
        self.n_features_in_ = len(fitted.statistics.moments.mean)
        self.__dict__.pop("feature_names_in_", None)
        if fitted.statistics.feature_names:
            self.feature_names_in_ = np.array(fitted.statistics.feature_names, object)
        return self


class PatchNormalizer(_Transformer):
    """Remove each row's own mean and, with `contrast`, its contrast. It learns nothing from the data.

    Rows are patches in (height, width, channel) order; `channels` matters for `remove_mean="channel"`.
    """

    def __init__(
        self, remove_mean: RemoveMean = "patch", *, contrast: float | None = None, channels: int = 1, ddof: int = 0
    ) -> None:
        self.remove_mean = remove_mean
        self.contrast = contrast
        self.channels = channels
        self.ddof = ddof

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self._preprocessing(validate_data(self, X, dtype=FLOATS).shape[1])
        return self

    def transform(self, X: Any) -> Array:
        rows = X if self._is_plain(X) else validate_data(self, X, reset=False, dtype=FLOATS)
        return normalize_by_blocks(self._preprocessing(rows.shape[1]).normalize, rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _is_plain(self, X: Any) -> bool:
        """Whether this is a small array that `validate_data` would pass unchanged, in more time than the work takes."""
        if type(X) is not np.ndarray or X.dtype not in FLOATS or X.ndim != 2 or not 0 < X.size <= BLOCK_VALUES:
            return False
        as_fitted = X.shape[1] == getattr(self, "n_features_in_", X.shape[1]) and not hasattr(self, "feature_names_in_")
        return as_fitted and bool(np.isfinite(np.vdot(X, X)))

    def _preprocessing(self, width: int) -> Preprocessing:
        given = checked({"remove_mean": self.remove_mean, "contrast": self.contrast, "ddof": self.ddof})
        if self.channels < 1 or width % self.channels or width <= given["ddof"]:
            raise PatchwhiteError(f"rows of {width} values do not fit channels={self.channels} and ddof={self.ddof}")
        return _patch_steps((1, width // self.channels, self.channels), **given)


@lru_cache(maxsize=16)
def _patch_steps(shape: Shape, **given: Any) -> Preprocessing:
    return Preprocessing.of(resolve(given), shape)
