"""Opening a job's images: their catalog, and the reader that brings them all to one intensity scale."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchwhite._arrays import Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Fit
from patchwhite._formats.source import ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.on_error import OnError
from patchwhite._inputs.preview import preview
from patchwhite._inputs.reader import ImageReader
from patchwhite._inputs.scale_check import check_scale_early, pixel_types
from patchwhite._inputs.survey import Annotations, survey
from patchwhite._inputs.walk import Inputs, Mapper
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.scale import default_full_scale, stated_full_scale
from patchwhite._preprocessing.user_function import TEST_SIDES, UserFunction
from patchwhite.settings import patch_size
from patchwhite.stages.pca import FitOptions


@dataclass(frozen=True)
class InputOptions:
    """All that decides which images some inputs stand for, and how they are read."""

    decoding: ReadOptions
    preprocessing: Preprocessing
    annotations: Annotations
    on_error: OnError
    has_min_contrast: bool
    has_epsilon: bool
    """As in `ImageReader`."""
    fitted: Preprocessing | None = None
    """The model's preprocessing, if one is applied."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], applied: Fit | None = None) -> InputOptions:
        decoding = ReadOptions(
            color=settings["color"],
            axes=settings["axes"],
            variable=settings["variable"],
            luma=settings["color"] == "gray" and settings["nodata"] is None and not settings["linear"],
            clips=len(patch_size(settings)) == 3,
            linear=settings["linear"],
        )
        options = cls(
            decoding=decoding,
            preprocessing=Preprocessing.of(settings),
            annotations=Annotations(
                labels=settings["labels"],
                mask=settings["mask"],
                targets=settings["targets"],
                split=settings["split"],
                seed=settings["seed"],
                has_positions=settings["positions"] is not None,
            ),
            on_error=OnError(skips=settings["on_error"] == "skip"),
            has_min_contrast=settings["min_contrast"] > 0,
            has_epsilon=settings["epsilon"] > 0 and not FitOptions.of(settings).standardize,
        )
        if applied is None:
            return options
        fitted = applied._preprocessing
        assert fitted.scale
        decoding = decoding._replace(
            fitted_axes=applied.settings["axes"],
            fitted_variable=applied.settings["variable"],
            fitted_extent=fitted.scale.extent,
        )
        known = applied._statistics
        annotations = replace(options.annotations, fitted_classes=known.classes, fitted_split=known.split_record)
        return replace(options, decoding=decoding, annotations=annotations, fitted=fitted)


def open_images(
    inputs: Inputs, options: InputOptions, mapper: Mapper = map, *, private: bool = False
) -> tuple[Catalog, ImageReader]:
    """The catalog of the inputs, from their headers, and their reader. It raises what can be told before any work.

    `mapper` and `private` are as in `survey`.
    """
    preprocessing, fitted = options.preprocessing, options.fitted
    function = preprocessing.find(UserFunction)
    if function and not callable(function.preprocess):
        raise PatchwhiteError(
            f"preprocess is a function, and no file can bring it: in Python, pass preprocess={function}"
        )
    catalog = survey(inputs, options.decoding, options.annotations, options.on_error, mapper, private=private)
    if preprocessing.nodata is not None and not (fitted and preprocessing.nodata == fitted.nodata):
        _check_nodata(catalog, preprocessing.nodata)

    colors = {"gray": 1, "rgb": 3, "bands": catalog.layouts[0].shape[-1]}[preprocessing.color]
    reader = ImageReader(
        preprocessing,
        colors,
        _full_scales(catalog, preprocessing, fitted),
        options.on_error,
        fitted,
        options.has_min_contrast,
        options.has_epsilon,
    )
    channels = colors
    if function:
        channels = _channels_after(function, catalog, reader)
        function = function.tried(_test_shapes(catalog, colors, fitted))
        preprocessing = preprocessing.with_function(replace(function, channels=channels))
    assert preprocessing.shape
    reader = replace(reader, preprocessing=preprocessing.with_shape((*preprocessing.shape[:-1], channels)))
    if fitted:
        _check_like_model(reader.preprocessing, fitted)
    check_scale_early(catalog, reader)
    return catalog, reader


def _channels_after(function: UserFunction, catalog: Catalog, reader: ImageReader) -> int:
    """How many channels the function makes of the first image that can be read."""
    place = reader.preprocessing.reading.index(function)
    for image in range(catalog.n_images):
        steps = reader.steps_for(catalog.image(image)[0].layout)[: place + 1]
        if stack := preview(catalog, reader, image, steps):
            return int(stack.pixels.shape[-1])
    return reader.colors


def _test_shapes(catalog: Catalog, colors: int, fitted: Preprocessing | None) -> list[Shape]:
    """The shapes to try `preprocess` on: that of the model's own, or a small one and then that of the first image."""
    fitted_function = fitted.find(UserFunction) if fitted else None
    if fitted_function and fitted_function.response:
        return [fitted_function.response.shape]
    return [(*TEST_SIDES, colors), (*catalog[0].layout.extent[-2:], colors)]


def _check_like_model(preprocessing: Preprocessing, fitted: Preprocessing) -> None:
    assert preprocessing.shape
    assert fitted.shape
    function, fitted_function = preprocessing.find(UserFunction), fitted.find(UserFunction)
    if function and fitted_function:
        fitted_function.require_same(function)
    if preprocessing.shape[-1] != fitted.shape[-1]:
        raise PatchwhiteError(
            f"the images have {preprocessing.shape[-1]} channel(s), and the model was fitted on {fitted.shape[-1]}: "
            "fit a model on images like these, or set axes"
        )


def _full_scales(catalog: Catalog, preprocessing: Preprocessing, fitted: Preprocessing | None) -> dict[str, float]:
    """For each pixel type among the images, the stored value that becomes 1."""
    full_scales = {}
    for kind, layout in zip(pixel_types(catalog), catalog.layouts, strict=True):
        full_scale = preprocessing.max_value
        if full_scale is None and fitted and fitted.scale:
            full_scale = fitted.full_scale_for(kind)
            # For any other type, the pixels' values will tell whether the default is right.
            if full_scale is None and stated_full_scale(kind):
                raise PatchwhiteError(fitted.scale.doubt_about(f"{catalog.first_of(layout).name} ({kind})"))
        full_scales[kind] = full_scale or default_full_scale(kind)
    return full_scales


def _check_nodata(catalog: Catalog, nodata: float) -> None:
    if not any(_can_hold(layout.dtype, nodata) for layout in catalog.layouts):
        raise PatchwhiteError(
            f"nodata is {nodata:g}, but no pixel can have that value: {catalog[0].name} holds "
            f"{catalog[0].layout.dtype.name}. Give the value as it is stored, or leave nodata out"
        )


def _can_hold(dtype: np.dtype, nodata: float) -> bool:
    if np.isnan(nodata):  # the way to say "none"
        return True
    if dtype.kind == "f":
        return bool(np.isinf(nodata)) or abs(nodata) <= 1.0001 * float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= nodata <= high and nodata % 1 == 0
