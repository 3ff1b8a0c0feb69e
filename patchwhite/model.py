"""The model as users hold it: a fitted whitening that checks its inputs, uses all cores and saves itself."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, as_numbers, float_type, peek, refuse_non_finite
from patchwhite._errors import PatchwhiteError, by
from patchwhite._images.filters import center_weights, correlate, linear_weights
from patchwhite._io.catalog import channel_count, survey
from patchwhite._io.formats.array_files import forget_loaded
from patchwhite._io.intensity import Level, Tone, check_same_scale, white_of
from patchwhite._io.model_file import model_settings, read_model, write_model
from patchwhite._io.prepare import prepare
from patchwhite._threads import by_blocks
from patchwhite.settings import MATRIX_NAMES, FitSettings, Settings, checked, resolve
from patchwhite.stages.pca import Spectrum
from patchwhite.stages.whiten import Evidence, Whitening, fit_whitening


class Model(Whitening):
    """A fitted whitening, from `run`, `fit`, `fit_matrix` or `load`."""

    def transform(self, patches: ArrayLike, *, workers: int | None = None) -> Array:
        """Whiten raw (n, d) or (n, h, w[, c]) patches, or a matrix's rows. A single one gives a single row.

        Integer patches are stored pixels and are scaled as images are. Floats are taken as `sample` gives
        them: already read.
        """
        rows, single = self._rows(patches)
        read, dtype = self._reader(rows)
        products = self.products(dtype)
        white = np.empty((len(rows), len(self.whitening)), dtype)

        def whiten(block: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):
                products(self.normalizer(read(rows[block])), white[block])
            # One bad value spoils its whole row, so one column is enough to look at.
            if not np.isfinite(white[block, 0]).all():
                refuse_non_finite(rows[block], block.start)

        by_blocks(whiten, len(rows), len(self.mean), workers)
        return white[0] if single else white

    def inverse_transform(self, white: ArrayLike, like: ArrayLike | None = None) -> Array:
        """Whitened rows back to (n, d). `like`, the raw patches, restores each one's mean and contrast."""
        given = as_numbers(white, "white")
        rows = np.atleast_2d(given)
        if rows.ndim != 2 or rows.shape[1] != len(self.whitening):
            raise PatchwhiteError(f"expected whitened rows of shape (n, {len(self.whitening)}), not {given.shape}")
        raw = None if like is None else self._rows(like)[0]
        if raw is not None and len(raw) != len(rows):
            raise PatchwhiteError(f"like has {len(raw):,} patches for {len(rows):,} whitened rows")
        read = None if raw is None else self._reader(raw)[0]
        dtype = float_type(rows)
        back, mean = self.dewhitening.T.astype(dtype), self.mean.astype(dtype)
        out = np.empty((len(rows), len(mean)), dtype)

        def restore(block: slice) -> None:
            np.matmul(rows[block], back, out=out[block])
            out[block] += mean
            if raw is not None and read:
                out[block] = self.normalizer.restore(out[block], read(raw[block]))

        by_blocks(restore, len(rows), len(mean))
        return out[0] if given.ndim == 1 else out

    def normalize(self, patches: ArrayLike) -> Array:
        """(n, d): raw patches with their mean and contrast removed, as the whitening sees them."""
        rows = self._rows(patches)[0]
        return self.normalizer(self._reader(rows)[0](rows))

    def rotate(self, patches: ArrayLike) -> Array:
        """(n, k): the plain rotation onto the kept eigenvectors, without whitening."""
        return self.rotated(self.normalize(patches))

    def reconstruct(self, patches: ArrayLike) -> Array:
        """(n, d): the rank-k reconstruction, with each patch's own mean and contrast."""
        rows = self._rows(patches)[0]
        raw = self._reader(rows)[0](rows)
        return self.normalizer.restore(self.reconstructed(self.normalizer(raw)), raw)

    def replace(self, **settings: Unpack[FitSettings]) -> "Model":
        """A new model with other PCA or whitening settings, without reading the data again."""
        for name in checked(settings):
            if name not in MATRIX_NAMES:
                raise PatchwhiteError(f"{name} shapes the data that the fit saw, so changing it needs a new fit")
        new = resolve(model_settings(self.settings), settings, matrix=self.patch_shape is None)
        if new["ddof"] != self.settings["ddof"] and new["contrast"] is not None:
            raise PatchwhiteError("with contrast, ddof shapes the patches, so changing it needs a new fit")
        same = _what_pca_sees(new) == _what_pca_sees(self.settings)
        return fit_model(self.evidence, new, self.spectrum if same else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .npz file, which `load` reads, or a .mat file for MATLAB and Octave."""
        write_model(self, Path(path).expanduser())

    def conv_weights(self) -> tuple[Array, Array]:
        """The (outputs, c, h, w) weight and the bias of a convolution that equals `transform`."""
        weight, bias = linear_weights(self)
        dtype = self.settings["dtype"]
        return np.ascontiguousarray(np.moveaxis(weight, -1, 1), dtype), bias.astype(dtype)

    def filter_image(self, image: ArrayLike | str | os.PathLike[str], *, max_value: float | None = None) -> Array:
        """Whiten a whole image, from an array or a file: each pixel is the center of its whitened patch.

        The model's reading settings apply. Edges are reflected. The result is (h, w), or (h, w, c).
        """
        weight, bias = center_weights(self)
        axes = (self.settings["axes"] or "").replace("N", "")
        own = {"axes": axes if len(axes) == 3 else None, "max_value": max_value or self.settings["max_value"]}
        settings = resolve(model_settings(self.settings), own)
        catalog = survey([image], settings)
        if catalog.firsts[-1] > 1:
            raise PatchwhiteError(f"filter_image takes one image, and this input holds {catalog.firsts[-1]:,}")
        self.check_channels(channel_count(catalog, settings))
        stack = prepare(catalog.sources[0], np.zeros(1, int), settings)
        forget_loaded()
        values, valid = stack.intensities()[0], None if stack.valid is None else stack.valid[0]
        self.check_scale(Level.of_image(values, valid))
        white = correlate(values, valid, weight, bias, None)
        return white[..., 0] if white.shape[2] == 1 else white

    def check_scale(self, met: Level) -> None:
        """Refuse whole images on another scale. Logarithms and full contrast normalization do away with it."""
        if not self.settings["log"] and self.settings["contrast"] != 0:
            check_same_scale(self.evidence.level, met, whole_images=True)

    def check_patch_scale(self, few: Array, count: int, *, deep: bool) -> None:
        """Refuse `count` patches on another scale, judging by a few of their intensities."""
        if self.settings["contrast"] != 0:
            level = Level.of(few.reshape(1, -1))
            met = Level(count, level.power * count, level.peak)
            check_same_scale(self.evidence.level, met, whole_images=False, deep=deep and not self.settings["log"])

    def check_channels(self, channels: int) -> None:
        if channels != self.normalizer.channels:
            axes = f", or set axes, since the model's is {self.settings['axes']}" if self.settings["axes"] else ""
            raise PatchwhiteError(
                f"the images have {channels} channel(s), and the model was fitted on "
                f"{self.normalizer.channels}: fit a model on images like these{axes}"
            )

    def __repr__(self) -> str:
        data = f"{by(self.patch_shape)} patches" if self.patch_shape else f"{len(self.mean)} features"
        return (
            f"<Model: {self.settings['method']} of {data}, {self.n_components} of {self.rank} components, "
            f"{self.variance_retained:.2%} of the variance>"
        )

    def _repr_html_(self) -> str:
        from patchwhite._report.page import card
        from patchwhite._report.summary import summarize

        return card(self, summarize(self))

    def _rows(self, patches: ArrayLike) -> tuple[Array, bool]:
        """The input as (n, d), and whether it was a single patch."""
        array = as_numbers(patches, "the input")
        size, shape = len(self.mean), self.patch_shape
        layouts = [(size,), shape, self.evidence.shape]
        if array.ndim > 1 and array.shape[1:] in layouts:
            return array.reshape(len(array), size), False
        if array.shape in layouts:
            return array.reshape(1, size), True
        tiles = f" or (n, {', '.join(map(str, shape))}), with channels last" if shape else ""
        raise PatchwhiteError(f"expected one sample in each row, as (n, {size}){tiles}, not {array.shape}")

    def _reader(self, rows: Array) -> tuple[Callable[[Array], Array], np.dtype]:
        """How to bring blocks of these rows to the floats that the model was fitted on, and their type."""
        if self.patch_shape is None:
            dtype = float_type(rows)
            return lambda block: block.astype(dtype, copy=False), dtype
        stored, settings = rows.dtype.kind != "f", self.settings
        if stored and settings["standardize"]:
            raise PatchwhiteError(
                "this model standardizes each whole image, which cannot be done to cut patches: "
                "use run(images, model=model), or patches from sample(images, model=model)"
            )
        dtype = np.result_type(settings["dtype"], np.float32 if stored else float_type(rows))
        white = (settings["max_value"] or white_of(rows.dtype)) if stored else 1.0
        tone = Tone(rows.shape[1], dtype.name, white, stored and settings["log"])
        if len(rows):
            self.check_patch_scale(tone(peek(rows, 256)), len(rows), deep=rows.dtype == np.uint16)
        return tone, dtype


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model from its .npz file, or from the output folder that holds it."""
    file = Path(path).expanduser()
    return _as_model(read_model(file / "model.npz" if file.is_dir() else file))


def fit_model(evidence: Evidence, settings: Settings, spectrum: Spectrum | None = None) -> Model:
    return _as_model(fit_whitening(evidence, resolve(model_settings(settings)), spectrum))


def _as_model(fitted: Whitening) -> Model:
    return Model(fitted.settings, fitted.evidence, fitted.spectrum, fitted.whitening, fitted.dewhitening)


def _what_pca_sees(settings: Settings) -> tuple[Any, ...]:
    return settings["center"], settings["ddof"], settings["method"].endswith("-cor")
