"""Holding a job's images to one intensity scale, which is the model's if one is applied."""

from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.preview import preview
from patchwhite._inputs.reader import ImageReader
from patchwhite._preprocessing.pixel_steps import Log
from patchwhite._preprocessing.scale import (
    FLOAT,
    HOW_TO_SCALE,
    RANGE,
    SCALE_GAP,
    IntensityScale,
    Level,
    compare_scales,
    is_like_light,
    joined_ranges,
    pixel_type,
    stated_full_scale,
)

MOST_PREVIEWS = 16


def pixel_types(catalog: Catalog) -> list[str]:
    """The pixel type of each layout."""
    return [pixel_type(layout.dtype, layout.full_scale) for layout in catalog.layouts]


def check_scale(catalog: Catalog, reader: ImageReader, ranges: Array) -> None:
    """Raise unless the images are on one scale, by the RANGE records of those that were read."""
    if fault := _fault(catalog, reader, ranges):
        raise PatchwhiteError(fault)


def check_scale_early(catalog: Catalog, reader: ImageReader) -> None:
    """Raise for a wrong scale before any long work. One image of each doubtful type is read, and more if need be."""
    doubtful = [kind for kind, full_scale in reader.full_scales.items() if full_scale != stated_full_scale(kind)]
    if not doubtful or reader.preprocessing.ignores_scale:
        return
    if not (reader.fitted or len(reader.full_scales) > 1 or _settings_for_unit_scale(catalog, reader, doubtful[0])):
        return
    types = catalog.per_image(pixel_types(catalog))
    of_each_type = [np.flatnonzero(types == kind) for kind in doubtful]
    chosen = [images[:: -(-len(images) // MOST_PREVIEWS)] for images in of_each_type]
    ranges = joined_ranges([])
    for turn in range(max(map(len, chosen))):
        stacks = (preview(catalog, reader, int(images[turn])) for images in chosen if turn < len(images))
        ranges = joined_ranges([ranges, *(stack.ranges for stack in stacks if stack and stack.ranges is not None)])
        if len(ranges) and not _fault(catalog, reader, ranges):
            return
    check_scale(catalog, reader, ranges)


def record_scale(catalog: Catalog, reader: ImageReader, ranges: Array, level: Level) -> IntensityScale:
    """What a model keeps of these images' scale."""
    every = np.concatenate(list(_ranges_by_type(catalog, reader, ranges).values()))
    floors = {floor for floor in np.unique(every["floor"]).tolist() if floor > 0}
    for layout in catalog.layouts:
        floors |= {step.floor for step in reader.steps_for(layout) if isinstance(step, Log) and step.of_integers}
    return IntensityScale(
        full_scales=reader.full_scales,
        low=float(every["low"].min()),
        high=float(every["high"].max()),
        floor=floors.pop() if len(floors) == 1 else None,
        level=level,
        extent=catalog[0].layout.extent,
        own_curves=any(layout.curve for layout in catalog.layouts),
    )


def _ranges_by_type(catalog: Catalog, reader: ImageReader, ranges: Array) -> dict[str, Array]:
    """The ranges of each pixel type. One that states its full scale has none on record, and counts as reaching that."""
    types = np.array(pixel_types(catalog))
    type_of_range = types[catalog.kinds[catalog.entries_of(ranges["image"])]]
    by_type = {}
    for kind in dict.fromkeys(types.tolist()):
        if reader.full_scales[kind] == stated_full_scale(kind):
            by_type[kind] = np.zeros(1, RANGE)
            by_type[kind]["image"] = catalog.firsts[np.argmax((types == kind)[catalog.kinds])]
            by_type[kind]["high"] = 1
        elif (type_of_range == kind).any():
            by_type[kind] = ranges[type_of_range == kind]
    return by_type


def _types_whose_scale_matters(catalog: Catalog, reader: ImageReader) -> set[str]:
    layouts = zip(pixel_types(catalog), catalog.layouts, strict=True)
    return {kind for kind, layout in layouts if not reader.ignores_scale_of(layout)}


def _fault(catalog: Catalog, reader: ImageReader, ranges: Array) -> str | None:
    """Why these images are not on one scale; None if they are."""
    if reader.preprocessing.ignores_scale or not len(ranges):
        return None
    matter = _types_whose_scale_matters(catalog, reader)
    by_type = {kind: own for kind, own in _ranges_by_type(catalog, reader, ranges).items() if kind in matter}
    rescaled = reader.preprocessing.max_value is not None
    fitted = reader.fitted.reference_scale if reader.fitted else None
    if fitted and fitted.high is not None:
        for kind, own in by_type.items():
            stated = stated_full_scale(kind)
            if stated and reader.full_scales[kind] == fitted.full_scales.get(kind, stated):
                continue
            # Among several types, `_mixed_scales` tells a dark one.
            if fault := _unlike_model(catalog, kind, own, fitted, may_be_dark=rescaled or len(by_type) > 1):
                return fault
            shift = fitted.shift_in("the images", _mean_below_zero(own), own["low"].min())
            if shift and not rescaled:
                return shift
    return _mixed_scales(catalog, by_type, rescaled) or _not_in_unit_range(catalog, reader, by_type)


def _mean_below_zero(ranges: Array) -> float:
    """The mean of `below_zero` over the images that show a value other than zero."""
    telling = ranges[(ranges["low"] != 0) | (ranges["high"] != 0)]
    return float(telling["below_zero"].mean()) if len(telling) else 0.0


def _settings_for_unit_scale(catalog: Catalog, reader: ImageReader, kind: str) -> list[str]:
    """The settings that take pixels of this type to lie in 0-1, unless `max_value` or a model says what they are."""
    if reader.fitted or reader.preprocessing.max_value is not None:
        return []
    layouts = (layout for each, layout in zip(pixel_types(catalog), catalog.layouts, strict=True) if each == kind)
    return list(dict.fromkeys(name for layout in layouts for name in reader.settings_in_intensities(layout)))


def _not_in_unit_range(catalog: Catalog, reader: ImageReader, by_type: dict[str, Array]) -> str | None:
    """The question to ask if the images do not seem to span 0-1, and some settings are in intensities; else None."""
    for kind, own in by_type.items():
        peak = _brightest(own)
        comparison = compare_scales(peak["high"], 1)
        like_counts = comparison == "brighter" and is_like_light(own["low"].min(), peak["high"])
        lacks_bits = comparison == "darker" and kind == "uint16" and not own["whole"].all()
        if (like_counts or lacks_bits) and (names := _settings_for_unit_scale(catalog, reader, kind)):
            return (
                f"{catalog.name_of(peak['image'])} reaches {peak['high']:.3g} as read, but {' and '.join(names)} "
                f"would take 1 for white: set max_value to {HOW_TO_SCALE}"
            )
    return None


def _unlike_model(catalog: Catalog, kind: str, ranges: Array, fitted: IntensityScale, may_be_dark: bool) -> str | None:
    """Why the images of one pixel type are not on the model's scale; None if they are."""
    reach = max(ranges["high"].max(), -ranges["low"].min())
    comparison = compare_scales(reach, fitted.reach)
    widened_bytes = kind == "uint16" and ranges["whole"].all()
    too_dark = comparison == "darker" and not (may_be_dark or widened_bytes)
    too_deep = kind not in fitted.full_scales and fitted.declared_depth_of(kind) and reach > max(1.01 * fitted.reach, 1)
    if not (comparison == "brighter" or too_dark or too_deep):
        return None
    name = catalog.name_of(_brightest(ranges)["image"])
    return (
        f"{name} is on another intensity scale than the model's: as read, it reaches {reach:.3g}, and the model "
        f"was fitted on values up to {fitted.reach:.3g}. Set max_value to {HOW_TO_SCALE}"
    )


def _mixed_scales(catalog: Catalog, by_type: dict[str, Array], rescaled: bool) -> str | None:
    """Why images of these pixel types cannot be fitted together; None if they can."""
    groups = {kind: own for kind, own in _with_counts_apart(by_type).items() if own["high"].max(initial=0) > 0}
    if len(groups) < 2:
        return None
    peaks = {kind: _brightest(own) for kind, own in groups.items()}
    bright = max(peaks, key=lambda kind: peaks[kind]["high"])
    for kind, peak in peaks.items():
        has_known_white = kind == FLOAT or stated_full_scale(kind) or groups[kind]["whole"].all()
        is_dark_photograph = has_known_white and not rescaled and peaks[bright]["high"] <= 4
        if compare_scales(peak["high"], peaks[bright]["high"]) == "darker" and not is_dark_photograph:
            one, other = (
                f"{catalog.name_of(peaks[each]['image'])} ({each}) reaches {peaks[each]['high']:.3g}"
                for each in (bright, kind)
            )
            return (
                f"the images are on different intensity scales, so some would vanish from the fit: as read, {one}, "
                f"and {other}. Save them on one scale, set a max_value that suits both, or turn standardize on"
            )
    return None


def _with_counts_apart(by_type: dict[str, Array]) -> dict[str, Array]:
    """The same ranges, with floats that are large whole numbers among fractions as a type of their own."""
    floats = by_type.get(FLOAT)
    if floats is None or floats["high"][~floats["whole"]].max(initial=0) > 1:
        return by_type
    counts = floats["whole"] & (floats["high"] > SCALE_GAP)
    return by_type | {FLOAT: floats[~counts], "whole float": floats[counts]}


def _brightest(ranges: Array) -> Any:
    """The record that reaches highest."""
    return ranges[ranges["high"].argmax()]
