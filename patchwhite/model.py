"""The model: all that lies between a stored pixel and a whitened row."""

import math
import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from patchwhite._arrays import Array, as_numbers, float_type, refuse_non_finite
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._fitting import Fit, Remeasure, Statistics, check_accuracy, fit_pca
from patchwhite._preprocessing.cut_patches import (
    ENOUGH_PATCHES,
    check_sample,
    conversion_for,
    counts_as_prepared,
    forbidden_values,
    refuse_forbidden,
    unchecked_range,
)
from patchwhite._preprocessing.patch_steps import Contrast
from patchwhite._preprocessing.step import nonlinear, step_names
from patchwhite._resolving import refuse_others, resolve
from patchwhite._sample import Sample
from patchwhite._threads import by_blocks
from patchwhite._whiteness import Whiteness
from patchwhite._whiteness.measure import measure_whiteness
from patchwhite.settings import MATRIX_NAMES, FitSettings, Settings, model_settings, only_of_model
from patchwhite.stages.pca import Basis, FitOptions
from patchwhite.stages.whiten import METHODS, Affine, Product, check_method, is_thin, thin_zca


class Model(Fit):
    """A fitted whitening, from `run`, `fit`, `fit_matrix` or `load`.

    `white = (normalized - mean) @ whitening.T`, and `dewhitening` undoes that on the kept subspace.

    Whatever takes patches takes (n, d) rows or (n, h, w[, c]) tiles, and gives one row for a single one.
    Integers are stored pixels, and are scaled as the fit scaled them. A `Sample` and plain floats are prepared:
    they have been through the reading steps. Where floats could be either, `prepared=` must say.
    """

    def transform(
        self,
        patches: ArrayLike,
        *,
        prepared: bool | None = None,
        max_value: float | None = None,
        workers: int | None = None,
    ) -> Array:
        """Whiten patches, or a matrix's rows. `max_value` gives the scale of pixels that are not like the model's."""
        rows, single = self._rows(patches)
        if type(patches) is np.ndarray and prepared is None and not max_value and self._pass_unchecked(rows):
            white = self._affine(rows.dtype)(self._preprocessing.normalize(rows))
            return white[0] if single else white
        prepare, dtype = self._preparing(patches, rows, prepared, max_value)
        white = self._affine(dtype).on_threads(
            rows, lambda block: self._preprocessing.normalize(prepare(block)), workers
        )
        return white[0] if single else white

    def inverse_transform(
        self, white: ArrayLike, like: ArrayLike | None = None, *, prepared: bool | None = None
    ) -> Array:
        """Whitened rows back to (n, d). `like`, their raw patches, restores each one's mean and contrast."""
        given = as_numbers(white, "white")
        rows = np.atleast_2d(given)
        if rows.ndim != 2 or rows.shape[1] != self._n_outputs:
            raise PatchwhiteError(f"expected whitened rows of shape (n, {self._n_outputs}), not {given.shape}")
        if like is not None:
            raw, _ = self._rows(like)
            if len(raw) != len(rows):
                raise PatchwhiteError(f"like has {len(raw):,} patches for {len(rows):,} whitened rows")
            prepare, _ = self._preparing(like, raw, prepared)
        back, mean = self._product(inverse=True).astype(float_type(rows)), self.mean.astype(float_type(rows))
        out = np.empty((len(rows), len(mean)), mean.dtype)

        def restore(block: slice) -> None:
            back(rows[block], out[block])
            out[block] += mean
            if like is not None:
                out[block] = self._preprocessing.restore(out[block], prepare(raw[block]))

        by_blocks(restore, *out.shape)
        return out[0] if given.ndim == 1 else out

    def normalize(self, patches: ArrayLike, *, prepared: bool | None = None) -> Array:
        """(n, d): patches with their mean and contrast removed, as PCA sees them."""
        rows, single = self._rows(patches)
        prepare, _ = self._preparing(patches, rows, prepared)
        normalized: Array = self._preprocessing.normalize(prepare(rows))
        return normalized[0] if single else normalized

    def rotate(self, patches: ArrayLike, *, prepared: bool | None = None) -> Array:
        """(n, k): the plain rotation onto the kept eigenvectors, without whitening."""
        centered = self.normalize(patches, prepared=prepared) - self.mean
        coordinates: Array = (centered / self.basis.scale) @ self.components.T
        return coordinates

    def reconstruct(self, patches: ArrayLike, *, prepared: bool | None = None) -> Array:
        """(n, d): what is left of each patch after the cut, with its own mean and contrast."""
        return self.inverse_transform(self.transform(patches, prepared=prepared), patches, prepared=prepared)

    def score_samples(self, patches: ArrayLike, *, prepared: bool | None = None) -> Array:
        """(n,): each normalized patch's log-density in nats, under the Gaussian on the kept subspace."""
        rows, single = self._rows(patches)
        prepare, _ = self._preparing(patches, rows, prepared)
        scores: Array = np.empty(len(rows))
        coordinates = self._to_components(np.float64)

        def score(block: slice) -> None:
            refuse_non_finite(rows[block], block.start)
            white = coordinates(self._preprocessing.normalize(prepare(rows[block])))
            scores[block] = -np.vecdot(white, white) / 2

        by_blocks(score, *rows.shape)
        scores += self.log_det - self.n_components / 2 * math.log(2 * math.pi)
        return scores[0] if single else scores

    def whiteness(self, patches: ArrayLike, *, prepared: bool | None = None) -> Whiteness:
        """How white the model makes these raw patches, or rows. A few thousand are enough to tell.

        >>> from patchwhite import fit_matrix
        >>> rows = np.random.default_rng(0).standard_normal((4000, 5)) @ np.tri(5)
        >>> dimmer = fit_matrix(rows[:2000]).whiteness(rows[2000:] / 2)
        >>> dimmer.verdict, round(dimmer.gain, 2)
        ('white', 0.25)
        """
        rows, _ = self._rows(patches)
        if not len(rows):
            raise PatchwhiteError("there are no rows to measure the whiteness of: give a few thousand")
        prepare, dtype = self._preparing(patches, rows, prepared)
        to_components = self._to_components(dtype)
        return measure_whiteness(self, rows, lambda block: to_components(self._preprocessing.normalize(prepare(block))))

    def replace(self, **settings: Unpack[FitSettings]) -> Model:
        """A new model with other PCA or whitening settings, without reading the data again."""
        refuse_others(settings, MATRIX_NAMES, "shapes the data that the fit saw, so changing it needs a new fit")
        chosen = resolve(model_settings(self.settings), settings, matrix=not self._statistics.of_images)
        old, new = self._options, FitOptions.of(chosen)
        if new.ddof != old.ddof and self._preprocessing.find(Contrast):
            raise PatchwhiteError("with contrast, ddof shapes the patches, so changing it needs a new fit")
        if new.basis_options != old.basis_options:
            return fit_model(self._statistics, chosen)
        return fit_whitening(self._statistics, new.cut(self.basis), chosen)

    def conv_weights(self, *, prepared: bool = False) -> tuple[Array, Array]:
        """The (outputs, c, [t,] h, w) weight and the bias of a convolution that equals `transform` on intensities.

        No convolution takes a log. With `prepared=True`, these are for images that have been through such steps.
        """
        self._require_linear("no convolution equals it", prepared=prepared)
        weight, bias = self._filters()
        dtype = self._preprocessing.dtype
        return np.ascontiguousarray(np.moveaxis(weight, -1, 1), dtype), bias.astype(dtype)

    def filter_image(self, image: ArrayLike | str | os.PathLike[str], *, max_value: float | None = None) -> Array:
        """Whiten a whole image, from an array or a file: each pixel is the center of its whitened patch.

        The model's reading steps apply. Edges are reflected. The result is (h, w), or (h, w, c).
        """
        from patchwhite._images.filters import filter_image

        return filter_image(image, self, *self._center_filters(), max_value)

    def save(self, path: str | os.PathLike[str], *, prepared: bool = False) -> None:
        """Write a .npz file, which `load` reads, or a .mat file for MATLAB and Octave.

        A .mat file holds one matrix. With `prepared=True`, it is for patches that have been through the model's
        other steps, such as `log` and `contrast`.
        """
        from patchwhite._outputs.model_file import save_model

        save_model(self, path, prepared)

    def __repr__(self) -> str:
        data = f"{format_shape(self.patch_shape)} patches" if self.patch_shape else f"{len(self.mean)} features"
        return (
            f"<Model: {self._options.method} of {data}, {self.n_components} of {self.rank} components, "
            f"{self.variance_retained:.2%} of the variance>"
        )

    def _repr_html_(self) -> str:
        from patchwhite._report.card import card

        return card(self)

    # From pixels to rows. The rest of the package goes through these too.

    def _rows(self, patches: ArrayLike) -> tuple[Array, bool]:
        """The input as (n, d), and whether it was a single patch."""
        array = as_numbers(patches, "the input")
        size = len(self.mean)
        if array.shape[1:] == (size,):
            return array, False
        shape = self.patch_shape
        layouts = [(size,), shape, self._preprocessing.shape]
        if array.ndim > 1 and array.shape[1:] in layouts:
            return array.reshape(len(array), size), False
        if array.shape in layouts:
            return array.reshape(1, size), True
        tiles = f" or (n, {', '.join(map(str, shape))}), with channels last" if shape else ""
        raise PatchwhiteError(f"expected one sample in each row, as (n, {size}){tiles}, not {array.shape}")

    def _pass_unchecked(self, rows: Array) -> bool:
        """Whether these are a few prepared floats that no check could refuse. Checking would take the longest."""
        if len(rows) >= ENOUGH_PATCHES or rows.dtype != self._plain_type:
            return False
        lowest, most_power = self._unchecked_range
        return float(np.vdot(rows, rows)) < most_power * rows.size and rows.item(rows.argmin()) >= lowest

    @cached_property
    def _plain_type(self) -> np.dtype:
        return np.dtype(self._preprocessing.dtype)

    @cached_property
    def _unchecked_range(self) -> tuple[float, float]:
        return unchecked_range(self._preprocessing)

    def _preparing(
        self, given: object, rows: Array, prepared: bool | None, max_value: float | None = None
    ) -> tuple[Callable[[Array], Array], np.dtype]:
        """What brings blocks of these rows through the reading steps, and the type that it gives."""
        preprocessing = self._preprocessing
        if not self._statistics.of_images:
            if max_value:
                raise PatchwhiteError("this model was fitted on a matrix, whose values are not scaled: drop max_value")
            return partial(np.asarray, dtype=float_type(rows)), float_type(rows)
        if isinstance(given, Sample) and prepared is None:
            given._require_unwhitened()
            check_sample(preprocessing, given._preprocessing)
            prepared = True if counts_as_prepared(given._preprocessing) else None
        dtype = np.result_type(preprocessing.dtype, float_type(rows) if rows.dtype.kind == "f" else np.float32)
        conversion = conversion_for(preprocessing, rows.dtype, dtype, rows, prepared, max_value)

        def prepare(block: Array) -> Array:
            if conversion or not prepared:
                with np.errstate(over="ignore", invalid="ignore"):
                    forbidden = forbidden_values(preprocessing, block, conversion, signed=block.dtype.kind in "if")
                refuse_forbidden(preprocessing, forbidden)
            return np.asarray(block, dtype) if conversion is None else conversion(block[..., None])[..., 0]

        return prepare, dtype

    def _product(self, inverse: bool = False) -> Product:
        """What centered rows are multiplied by, or whitened ones, in the form that is the least work."""
        method = self._options.method
        if is_thin(self.basis, method, self.epsilon) or (self._is_wide and METHODS[method].symmetric):
            return thin_zca(self.basis, self.epsilon, inverse)
        return Product(((self.dewhitening if inverse else self.whitening).T,))

    def _affine(self, dtype: DTypeLike) -> Affine:
        """The map from normalized rows to whitened ones."""
        affine = self._affines.get(dtype)
        if affine is None:
            # Rounding leaves a trace of each patch's mean, which a small epsilon would amplify.
            product = self._product().with_first(self._preprocessing.clear_null_directions)
            affine = self._affines[dtype] = Affine.of(self.mean, product, dtype)
        return affine

    def _to_components(self, dtype: DTypeLike) -> Affine:
        """The map from normalized rows to whitened components, which no method rotates back."""
        return Affine.of(self.mean, Product((self._component_whitening.T,)), dtype)

    def _affine_of_bytes(self, dtype: DTypeLike, full_scale: float) -> Affine:
        """The map from stored bytes to whitened rows, with the steps folded in. They must all be linear."""
        assert not self._is_wide  # whose product may have a diagonal, which no step can be folded into
        product = self._product().with_first(lambda factor: self._preprocessing.fold(factor) / full_scale)
        return Affine.of(full_scale * self._preprocessing.preimage(self.mean), product, dtype)

    @cached_property
    def _affines(self) -> dict[DTypeLike, Affine]:
        return {}

    def _require_linear(self, otherwise: str, *, prepared: bool) -> None:
        """Raise if a step is not linear. The reading steps do not count if the input is `prepared`."""
        on_patches = nonlinear(self._preprocessing.normalizing)
        steps = on_patches if prepared else nonlinear(self._preprocessing.reading) + on_patches
        if steps:
            remedy = "fit one without" if on_patches else "to take that step yourself, pass prepared=True"
            raise PatchwhiteError(f"this model's {step_names(steps)} is not linear, so {otherwise}: {remedy}")

    def _filters(self, outputs: slice = slice(None)) -> tuple[Array, Array]:
        """The (outputs, *patch, channels) weight and the bias that act on prepared patches."""
        shape = self._preprocessing.shape
        if shape is None:
            raise PatchwhiteError("this model was fitted on a matrix, not on patches, so it has no filters")
        rows = self.whitening[outputs]
        return self._preprocessing.fold(rows).reshape(-1, *shape), -rows @ self.mean

    def _center_filters(self) -> tuple[Array, Array]:
        """The weight and the bias of the outputs for the pixel in the middle of the patch."""
        self._require_images()
        *patch, channels = self._preprocessing.shape or ()
        if len(patch) == 3:
            raise PatchwhiteError("this model is for clips, and filters no image: use conv_weights or WhiteningConv2d")
        self._require_linear("no filter equals it", prepared=True)
        if not METHODS[self._options.method].symmetric:
            raise PatchwhiteError(
                f"method '{self._options.method}' has no filter centered on a pixel: "
                'fit with method "zca", or use model.replace(method="zca")'
            )
        first = int(np.ravel_multi_index([side // 2 for side in patch], patch)) * channels
        return self._filters(slice(first, first + channels))


def fit_whitening(statistics: Statistics, basis: Basis, settings: Settings) -> Model:
    """The model that whitens along this basis."""
    options = FitOptions.of(settings)
    check_accuracy(statistics, basis, options)
    check_method(basis, options.method, options.added_variance(basis))
    return Model(only_of_model(settings), basis, statistics.without_folds())


def fit_model(statistics: Statistics, settings: Settings, in_float64: Remeasure | None = None) -> Model:
    """From moments to a model: PCA, then whitening. Every kind of fit differs only in how it gets the moments."""
    return fit_whitening(*fit_pca(statistics, FitOptions.of(settings), in_float64, settings["workers"]), settings)
