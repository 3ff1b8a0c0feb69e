"""The model: all that lies between a stored pixel and a whitened row."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from patchwhite._arrays import Array, Shape, as_numbers, float_type, refuse_non_finite
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._fitting import Remeasure, Statistics, fit_pca, normalizer_for
from patchwhite._formats.open_files import OpenFiles
from patchwhite._images.filters import correlate
from patchwhite._inputs.images import Fitted, Images
from patchwhite._outputs.folder import replacing
from patchwhite._outputs.model_fields import exported_fields, from_fields, saved_fields
from patchwhite._outputs.model_file import read_model, write_mat, write_npz
from patchwhite._preprocessing.scale import FEW
from patchwhite._resolving import refuse_others, resolve, under_model
from patchwhite._threads import by_blocks
from patchwhite.results import Sample
from patchwhite.settings import (
    MATRIX_NAMES,
    FitSettings,
    Settings,
    model_settings,
    name_of,
    nonlinear_steps,
    only_of_model,
    patch_size,
)
from patchwhite.stages.normalize import Normalizer
from patchwhite.stages.pca import Basis, FitOptions
from patchwhite.stages.whiten import METHODS, Affine, factors_of, whitening_matrices


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted whitening, from `run`, `fit`, `fit_matrix` or `load`.

    `white = (normalized - mean) @ whitening.T`, and `dewhitening` undoes that on the kept subspace.

    Whatever takes patches takes (n, d) rows or (n, h, w[, c]) tiles, and gives one row for a single one.
    Integers are stored pixels, and are scaled as the fit scaled them. A `Sample` and plain floats are prepared:
    they have been through the reading steps. Where floats could be either, `prepared=` must say.
    """

    settings: Settings
    basis: Basis
    whitening: Array
    """(outputs, d)"""
    dewhitening: Array
    """(d, outputs)"""
    _statistics: Statistics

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
        shape = self._statistics.shape
        return shape[:-1] if shape and shape[-1] == 1 else shape

    @property
    def epsilon(self) -> float:
        """What is added to each eigenvalue, by either epsilon setting."""
        return FitOptions.of(self.settings).added_variance(self.basis)

    @property
    def gains(self) -> Array:
        """(k,): the factor for each kept component."""
        return (self.eigenvalues[self.basis.kept] + self.epsilon) ** -0.5

    @property
    def keeps_layout(self) -> bool:
        """Whether each output stands for the input feature at its place."""
        return METHODS[self.settings["method"]].keeps_layout

    @property
    def log_det(self) -> float:
        """The sum of the log gains: the log-Jacobian of the whitening on the kept subspace."""
        standardizing = 0.0
        if FitOptions.of(self.settings).standardize:
            standardizing = np.log(np.linalg.svdvals(self.components / self.basis.scale)).sum()
        return float(np.log(self.gains).sum() + standardizing)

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
        if type(patches) is np.ndarray and prepared is None and not max_value and self._need_no_care(rows):
            white = self._affine(rows.dtype)(self._normalizer(rows))
            return white[0] if single else white
        prepare, dtype = self._preparing(patches, rows, prepared, max_value)
        white = self._affine(dtype).on_threads(rows, lambda block: self._normalizer(prepare(block)), workers)
        return white[0] if single else white

    def inverse_transform(
        self, white: ArrayLike, like: ArrayLike | None = None, *, prepared: bool | None = None
    ) -> Array:
        """Whitened rows back to (n, d). `like`, their raw patches, restores each one's mean and contrast."""
        given = as_numbers(white, "white")
        rows = np.atleast_2d(given)
        if rows.ndim != 2 or rows.shape[1] != len(self.whitening):
            raise PatchwhiteError(f"expected whitened rows of shape (n, {len(self.whitening)}), not {given.shape}")
        raw = None if like is None else self._rows(like)[0]
        if raw is not None and len(raw) != len(rows):
            raise PatchwhiteError(f"like has {len(raw):,} patches for {len(rows):,} whitened rows")
        prepare = np.asarray if raw is None else self._preparing(like, raw, prepared)[0]
        back, mean = self.dewhitening.T.astype(float_type(rows)), self.mean.astype(float_type(rows))
        out = np.empty((len(rows), len(mean)), mean.dtype)

        def restore(block: slice) -> None:
            np.matmul(rows[block], back, out=out[block])
            out[block] += mean
            if raw is not None:
                out[block] = self._normalizer.restore(out[block], prepare(raw[block]))

        by_blocks(restore, *out.shape)
        return out[0] if given.ndim == 1 else out

    def normalize(self, patches: ArrayLike, *, prepared: bool | None = None) -> Array:
        """(n, d): patches with their mean and contrast removed, as PCA sees them."""
        rows, single = self._rows(patches)
        normalized = self._normalizer(self._preparing(patches, rows, prepared)[0](rows))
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
        prepare, scores = self._preparing(patches, rows, prepared)[0], np.empty(len(rows))
        coordinates = Affine.of(self.mean, [(self.components * self.gains[:, None] / self.basis.scale).T], np.float64)

        def score(block: slice) -> None:
            refuse_non_finite(rows[block], block.start)
            white = coordinates(self._normalizer(prepare(rows[block])))
            scores[block] = -np.vecdot(white, white) / 2

        by_blocks(score, *rows.shape)
        scores += self.log_det - self.n_components / 2 * math.log(2 * math.pi)
        return scores[0] if single else scores

    def to_layout(self, white: Array) -> Array:
        """Whitened rows with each value at its feature's place: PCA's coefficients are rotated back."""
        return white if self.keeps_layout else white @ self.components

    def replace(self, **settings: Unpack[FitSettings]) -> "Model":
        """A new model with other PCA or whitening settings, without reading the data again."""
        refuse_others(settings, MATRIX_NAMES, "shapes the data that the fit saw, so changing it needs a new fit")
        old, new = self.settings, resolve(model_settings(self.settings), settings, matrix=not self._statistics.scale)
        if new["ddof"] != old["ddof"] and new["contrast"] is not None:
            raise PatchwhiteError("with contrast, ddof shapes the patches, so changing it needs a new fit")
        seen = [(each["center"], each["ddof"], FitOptions.of(each).standardize) for each in (old, new)]
        _, basis = fit_pca(self._statistics, new, known=self.basis if seen[0] == seen[1] else None)
        return fit_whitening(self._statistics, basis, new)

    def conv_weights(self, *, prepared: bool = False) -> tuple[Array, Array]:
        """The (outputs, c, [t,] h, w) weight and the bias of a convolution that equals `transform` on intensities.

        No convolution takes a log. With `prepared=True`, these are for images that have been through such steps.
        """
        self._require_linear("no convolution equals it", *([] if prepared else ["read"]))
        weight, bias = self._filters()
        dtype = self.settings["dtype"]
        return np.ascontiguousarray(np.moveaxis(weight, -1, 1), dtype), bias.astype(dtype)

    def filter_image(self, image: ArrayLike | str | os.PathLike[str], *, max_value: float | None = None) -> Array:
        """Whiten a whole image, from an array or a file: each pixel is the center of its whitened patch.

        The model's reading steps apply. Edges are reflected. The result is (h, w), or (h, w, c).
        """
        weight, bias = self._center_filters()
        with OpenFiles().in_use():
            images = Images.open([image], under_model(self.settings, {"max_value": max_value}), self._fitted()).whole()
            if images.catalog.n_images > 1:
                raise PatchwhiteError(f"filter_image takes one image, and this holds {images.catalog.n_images:,}")
            stack = images.reading(images.catalog[0], np.zeros(1, int))
        if stack.ranges is not None:
            images.check_scales(stack.ranges)
        white = correlate(weight, bias, stack, None)
        return white[..., 0] if white.shape[-1] == 1 else white

    def save(self, path: str | os.PathLike[str], *, prepared: bool = False) -> None:
        """Write a .npz file, which `load` reads, or a .mat file for MATLAB and Octave.

        A .mat file holds one matrix. With `prepared=True`, it is for patches that have been through the model's
        other steps, such as `log` and `contrast`.
        """
        target = Path(path).expanduser()
        if target.suffix.lower() not in (".npz", ".mat"):
            raise PatchwhiteError(f"cannot save a model as {target}: the name must end in .npz or .mat")
        export = exported_fields(self, prepared) if target.suffix.lower() == ".mat" else None
        with replacing(target) as file:
            if export:
                write_mat(export, self._statistics.shape or self.mean.shape, self.keeps_layout, file)
            else:
                write_npz(saved_fields(self), file)

    def __repr__(self) -> str:
        data = f"{format_shape(self.patch_shape)} patches" if self.patch_shape else f"{len(self.mean)} features"
        return (
            f"<Model: {self.settings['method']} of {data}, {self.n_components} of {self.rank} components, "
            f"{self.variance_retained:.2%} of the variance>"
        )

    def _repr_html_(self) -> str:
        from patchwhite._report.page import card

        return card(self)

    # From pixels to rows. The rest of the package goes through these too.

    def _rows(self, patches: ArrayLike | None) -> tuple[Array, bool]:
        """The input as (n, d), and whether it was a single patch."""
        array = as_numbers(patches, "the input")  # type: ignore[arg-type]
        size = len(self.mean)
        if array.shape[1:] == (size,):
            return array, False
        shape = self.patch_shape
        layouts = [(size,), shape, self._statistics.shape]
        if array.ndim > 1 and array.shape[1:] in layouts:
            return array.reshape(len(array), size), False
        if array.shape in layouts:
            return array.reshape(1, size), True
        tiles = f" or (n, {', '.join(map(str, shape))}), with channels last" if shape else ""
        raise PatchwhiteError(f"expected one sample in each row, as (n, {size}){tiles}, not {array.shape}")

    def _need_no_care(self, rows: Array) -> bool:
        """Whether these are a few prepared floats that no check could refuse. Checking would take the longest."""
        return (
            len(rows) < FEW and rows.dtype == self._plain[0] and float(np.vdot(rows, rows)) < self._plain[1] * rows.size
        )

    @cached_property
    def _plain(self) -> tuple[np.dtype, float]:
        """The type of such floats, and the mean square that they stay below."""
        scale = self._statistics.scale
        return np.dtype(self.settings["dtype"] if scale else float), scale.plain_power(
            self.settings
        ) if scale else math.inf

    def _preparing(
        self, given: object, rows: Array, prepared: bool | None, max_value: float | None = None
    ) -> tuple[Callable[[Array], Array], np.dtype]:
        """What brings blocks of these rows through the reading steps, and the type that it gives."""
        scale, settings = self._statistics.scale, self.settings
        if scale is None:
            if max_value:
                raise PatchwhiteError("this model was fitted on a matrix, whose values are not scaled: drop max_value")
            return lambda block: block.astype(float_type(rows), copy=False), float_type(rows)
        if isinstance(given, Sample) and prepared is None:
            prepared = given._is_prepared_for(nonlinear_steps(settings, "read"), self._statistics.shape)
        dtype = np.result_type(settings["dtype"], float_type(rows) if rows.dtype.kind == "f" else np.float32)
        scaling = scale.scaling_for(settings, rows.dtype, dtype, rows, prepared, max_value)
        if scaling is None:
            return lambda block: block.astype(dtype, copy=False), dtype

        def prepare(block: Array) -> Array:
            if settings["nodata"] is not None and (block == settings["nodata"]).any():
                raise PatchwhiteError(f"some patches hold the model's nodata, {settings['nodata']:g}: leave them out")
            return scaling(block[..., None])[..., 0]

        return prepare, dtype

    @cached_property
    def _normalizer(self) -> Normalizer:
        return normalizer_for(self.settings, self._statistics.shape if self._statistics.scale else None)

    def _affine(self, dtype: DTypeLike) -> Affine:
        """From normalized rows to whitened ones."""
        if dtype not in self._affines:
            factors = factors_of(self.whitening, self.basis, self.settings["method"], self.epsilon)
            # Rounding leaves a trace of each patch's mean, which a small epsilon would amplify.
            factors[0] = self._normalizer.cleared(factors[0].T).T
            self._affines[dtype] = Affine.of(self.mean, factors, dtype)
        return self._affines[dtype]

    def _affine_of_bytes(self, dtype: DTypeLike, white: float) -> Affine:
        """From stored bytes to whitened rows, for a model whose steps are all linear."""
        first, *rest = factors_of(self.whitening, self.basis, self.settings["method"], self.epsilon)
        return Affine.of(
            white * self._normalizer.raw_mean(self.mean), [self._normalizer.fold(first.T).T / white, *rest], dtype
        )

    @cached_property
    def _affines(self) -> dict[DTypeLike, Affine]:
        return {}

    def _fitted(self) -> Fitted:
        """What it takes to read other images as the fit read its own."""
        if not (self._statistics.scale and self._statistics.shape):
            raise PatchwhiteError("this model was fitted on a matrix: apply it with `table` or model.transform")
        return Fitted(self.settings, self._statistics.scale, self._statistics.shape[-1], self._statistics.classes)

    def _require_linear(self, otherwise: str, *stages: str) -> None:
        """Refuse if a step of normalizing, or of these other stages, is not linear."""
        patch_steps = nonlinear_steps(self.settings, "normalize")
        if steps := nonlinear_steps(self.settings, *stages) + patch_steps:
            remedy = "fit one without" if patch_steps else "to take that step yourself, pass prepared=True"
            raise PatchwhiteError(f"this model's {' and '.join(steps)} is not linear, so {otherwise}: {remedy}")

    def _filters(self, outputs: slice = slice(None)) -> tuple[Array, Array]:
        """The (outputs, *patch, channels) weight and the bias that act on prepared patches."""
        if self._statistics.shape is None:
            raise PatchwhiteError("this model was fitted on a matrix, not on patches, so it has no filters")
        rows = self.whitening[outputs]
        return self._normalizer.fold(rows).reshape(-1, *self._statistics.shape), -rows @ self.mean

    def _center_filters(self) -> tuple[Array, Array]:
        """Those of the outputs for the pixel in the middle of the patch."""
        self._fitted()
        if len(patch_size(self.settings)) == 3:
            raise PatchwhiteError("this model is for clips, and filters no image: use conv_weights or WhiteningConv2d")
        self._require_linear("no filter equals it")
        if not METHODS[self.settings["method"]].symmetric:
            raise PatchwhiteError(
                f"method '{self.settings['method']}' has no filter centered on a pixel: "
                'fit with method "zca", or use model.replace(method="zca")'
            )
        *patch, channels = self._statistics.shape or ()
        first = int(np.ravel_multi_index([side // 2 for side in patch], patch)) * channels
        return self._filters(slice(first, first + channels))


ModelOrFile = Model | str | os.PathLike[str]


def fit_whitening(statistics: Statistics, basis: Basis, settings: Settings) -> Model:
    matrices = whitening_matrices(basis, settings["method"], FitOptions.of(settings).added_variance(basis))
    return Model(only_of_model(settings), basis, *matrices, statistics)


def fit_model(statistics: Statistics, settings: Settings, again: Remeasure | None = None) -> Model:
    """The one way from moments to a model. Every kind of fit differs only in how it gets them."""
    return fit_whitening(*fit_pca(statistics, settings, again), settings)


def as_model(model: ModelOrFile, preprocess: Callable[[Array], Array] | None = None) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise PatchwhiteError(f"a {type(model).__name__} is no model: give result.model, a model file or a folder")
    return load(model, preprocess=preprocess)


def load(path: str | os.PathLike[str], *, preprocess: Callable[[Array], Array] | None = None) -> Model:
    """Read a model from its .npz file, or from the output folder that holds it.

    A file holds only the name of its `preprocess` function, so that must be given again.
    """
    model = load_without_functions(path)
    wanted, given = model.settings["preprocess"], name_of(preprocess) if preprocess else None
    if given != wanted:
        remedy = (
            f"in Python, pass that function again, as in load(path, preprocess={wanted})" if wanted else "leave it out"
        )
        raise PatchwhiteError(f"{path} was fitted with preprocess = {wanted}, not {given}: {remedy}")
    model.settings["preprocess"] = preprocess
    return model


def load_without_functions(path: str | os.PathLike[str]) -> Model:
    """For drawing and merging, which read no image."""
    file = Path(os.path.expanduser(path))
    return read_model(file / "model.npz" if os.path.isdir(file) else file, partial(from_fields, Model))
