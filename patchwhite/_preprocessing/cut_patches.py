"""How patches that a caller has cut become a model's input. `Model` and the torch layers both go by this."""

import math

import numpy as np

from patchwhite._arrays import Array, Values, peek
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._moments.rounding import EPS32
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.image_steps import Downscale
from patchwhite._preprocessing.patch_steps import Contrast
from patchwhite._preprocessing.pixel_steps import LinearLight, Log, PixelStep, integer_floor
from patchwhite._preprocessing.scale import (
    FLOAT,
    HOW_TO_SCALE,
    SCALE_GAP,
    IntensityScale,
    Level,
    compare_scales,
    default_full_scale,
    pixel_type,
    power_below_zero,
)
from patchwhite._preprocessing.step import Step, nonlinear, step_names

ENOUGH_PATCHES = 100  # fewer may all be dark by chance
ROWS_LOOKED_AT = 256
HOLDS_NODATA = "some patches hold the model's nodata, {nodata:g}: leave them out"
HAS_NO_LOG = "these pixels have negative values, which have no log"


def conversion_for(
    fitted: Preprocessing,
    stored: np.dtype,
    dtype: np.dtype,
    rows: Array | None,
    prepared: bool | None,
    max_value: float | None,
) -> Conversion | None:
    """What brings patches of the type `stored` through the reading steps; None if they are prepared already.

    `rows` are the patches, or enough of them to judge by; None if they cannot be looked at. It raises if they are
    not on the fitted scale, or if what they are cannot be told.
    """
    kind = pixel_type(stored)
    rows = None if rows is None else _rows_to_judge_by(rows)
    few = None if rows is None else finite_values(peek(rows, ROWS_LOOKED_AT))
    conversion = None
    if kind != FLOAT or max_value or not _are_prepared(fitted, few, prepared):
        conversion = _conversion_of_pixels(fitted, kind, dtype, rows, few, max_value)
    if rows is None or few is None or not few.size:
        return conversion
    if not _ignores_patch_level(fitted):
        values = conversion(few[..., None]) if conversion else few
        may_lack_bits = kind == "uint16" and not max_value and not fitted.find(Log)
        _check_level(_scale(fitted), Level.of(values, len(rows)), may_lack_bits)
    if not (prepared or max_value or fitted.ignores_scale):
        _check_shift(fitted, few, conversion)
    return conversion


def forbidden_values(
    fitted: Preprocessing, patches: Values, conversion: Conversion | None, signed: bool
) -> list[tuple[Values, str]]:
    """For each kind of value that the fit would not have taken, where the patches have it, and the message for that.

    They are stored pixels if there is a `conversion`, and else prepared. Only `signed` ones can be negative.
    """
    found = []
    if fitted.nodata is not None:
        if conversion:
            found.append((patches == fitted.nodata, HOLDS_NODATA))
        elif not nonlinear(fitted.reading):
            for full_scale in _scale(fitted).full_scales.values():
                value = fitted.nodata / full_scale
                ends = value * (1 - EPS32), value * (1 + EPS32)  # not a distance, since `value` may be infinite
                found.append(((patches >= min(ends)) & (patches <= max(ends)), HOLDS_NODATA))
    if conversion and signed and fitted.find(Log):
        found.append((patches < 0, HAS_NO_LOG))
    return found


def refuse_forbidden(fitted: Preprocessing, found: list[tuple[Values, str]]) -> None:
    for where, message in found:
        if where.any():
            raise PatchwhiteError(message.format(nodata=fitted.nodata))


def check_sample(fitted: Preprocessing, sampled: Preprocessing) -> None:
    """Raise unless a sample was read as the model's images were."""
    if fitted.shape and sampled.shape and sampled.shape != fitted.shape:
        raise PatchwhiteError(
            f"this sample has {format_shape(sampled.shape)} patches, and the model is for {format_shape(fitted.shape)}"
        )
    ours, theirs = nonlinear(fitted.reading), nonlinear(sampled.reading)
    if ours == theirs:
        return
    if step_names(ours) != step_names(theirs):
        fault = f"{step_names(theirs)}, and the model's images with {step_names(ours)}"
    else:
        one, other = next((one, other) for one, other in zip(theirs, ours, strict=True) if one != other)
        namesake = "another function of that name" if str(one) == str(other) else other
        fault = f"{one.setting} = {one}, and the model's images with {namesake}"
    raise PatchwhiteError(f"this sample was read with {fault}: use sample(images, model=model)")


def counts_as_prepared(sampled: Preprocessing) -> bool:
    """Whether a sample counts as `prepared=True`, which spares it the checks for `nodata` and for negative values.

    One that was read with none of these settings holds the same as plain floats, and is checked as they are.
    """
    return bool(nonlinear(sampled.reading)) or sampled.nodata is not None or sampled.max_value is not None


def unchecked_range(fitted: Preprocessing) -> tuple[float, float]:
    """The lowest value and the highest mean square with which a few floats are sure to pass every check here."""
    if fitted.scale is None:
        return -math.inf, math.inf
    if fitted.nodata is not None or nonlinear(fitted.reading):
        return 0, 0
    return -fitted.scale.most_below_zero, min(1e30, max(1, SCALE_GAP * fitted.scale.level.peak) ** 2)


def _scale(fitted: Preprocessing) -> IntensityScale:
    assert fitted.scale is not None
    return fitted.scale


def _rows_to_judge_by(rows: Array) -> Array:
    """The rows that hold a finite value. If a few evenly spaced ones are wholly finite, all are taken unseen."""
    if np.isfinite(peek(rows, ROWS_LOOKED_AT)).all():
        return rows
    with_data: Array = rows[np.isfinite(rows).any(axis=1)]
    return with_data


def finite_values(values: Array) -> Array:
    """The finite ones, in one dimension. A single NaN would make every test of the scale pass."""
    finite = np.isfinite(values)
    return values.ravel() if finite.all() else values[finite]


def _ignores_patch_level(fitted: Preprocessing) -> bool:
    """Whether each patch is divided by its own deviation, with nothing added to that."""
    step = fitted.find(Contrast)
    return step is not None and step.contrast == 0


def _steps_that_need_asking(fitted: Preprocessing) -> list[Step]:
    """The steps under which any floats could be pixels or prepared. That is all but `linear` and `downscale`."""
    return [step for step in nonlinear(fitted.reading) if not isinstance(step, LinearLight)]


def _are_prepared(fitted: Preprocessing, few: Array | None, prepared: bool | None) -> bool:
    """Whether these floats have been through the reading steps."""
    if prepared is not None:
        return prepared
    steps = _steps_that_need_asking(fitted)
    if not steps and few is not None and _are_bytes_for_srgb(fitted, few):
        steps = nonlinear(fitted.reading)
    if not steps or (few is not None and not few.size):
        return True
    # Pixels like the model's are never negative, so values that are have been through the steps.
    if few is not None and (_scale(fitted).low or 0) >= 0 and (few < 0).any():
        return True
    raise PatchwhiteError(
        f"this model has {step_names(steps)}, and these floats could be pixels or patches that have been "
        "through that already, as sample gives them: say which, with prepared=False or prepared=True"
    )


def _are_bytes_for_srgb(fitted: Preprocessing, few: Array) -> bool:
    """Whether floats for a `linear` model are 8-bit values over 255, as `ToTensor` gives them. Linear light is not."""
    if not fitted.find(LinearLight) or _scale(fitted).own_curves:
        return False
    levels = 255 * few[(few > 0) & (few < 1)].astype(np.float64)
    return bool(len(levels) and np.abs(levels - np.rint(levels)).max() < 1e-4)


def _full_scale(fitted: Preprocessing, kind: str, few: Array | None) -> float:
    """The stored value that becomes 1 in pixels of this type."""
    scale = _scale(fitted)
    if kind == FLOAT:
        return scale.full_scales.get(FLOAT, 1.0)
    full_scale = fitted.full_scale_for(kind)
    if full_scale and (few is None or kind in scale.full_scales or few.max(initial=0) <= 2 * full_scale):
        return full_scale
    if fitted.ignores_scale:
        return default_full_scale(kind)
    if kind == "uint16" and _use_all_16_bits(few) and fitted.has_unit_scale and not scale.declared_depth_of(kind):
        return default_full_scale(kind)
    raise PatchwhiteError(scale.doubt_about(f"these {kind} pixels"))


def _use_all_16_bits(few: Array | None) -> bool:
    """Whether the values are too large for 14 bits, or are 8-bit values that were widened."""
    return few is not None and bool(few.max(initial=0) >= 2**14 or not (few % 257).any())


def _conversion_of_pixels(
    fitted: Preprocessing, kind: str, dtype: np.dtype, rows: Array | None, few: Array | None, max_value: float | None
) -> Conversion:
    steps = _steps_on_pixels(fitted)
    full_scale = max_value or _full_scale(fitted, kind, few)
    conversion = Conversion(1, dtype.name, full_scale)
    for step in steps:
        if isinstance(step, Log):  # after another step, its input is no longer integers
            step = _log(fitted, FLOAT if conversion.steps else kind, full_scale, rows)
        conversion = step.added_to(conversion)
    return conversion


def _steps_on_pixels(fitted: Preprocessing) -> list[PixelStep]:
    """The reading steps that change values. It raises if one of them cannot be done to bare pixels."""
    steps = []
    for step in fitted.reading:
        if isinstance(step, Downscale):
            continue
        if not isinstance(step, PixelStep):
            raise _not_on_patches(step, "each whole image")
        if isinstance(step, LinearLight) and _scale(fitted).own_curves:
            raise _not_on_patches(step, "each file's own curve")
        steps.append(step)
    return steps


def _not_on_patches(step: Step, needs: str) -> PatchwhiteError:
    return PatchwhiteError(
        f"this model's step {step.setting} needs {needs}, and cannot be done to cut patches: "
        "use run(images, model=model), or patches from sample(images, model=model)"
    )


def _log(fitted: Preprocessing, kind: str, full_scale: float, rows: Array | None) -> Log:
    scale = _scale(fitted)
    if kind != FLOAT:
        return Log(integer_floor(full_scale, fitted.curve_for(None), scale.floor_for(kind), rows), of_integers=True)
    if scale.floor is None and (rows is None or not rows.all()):
        raise PatchwhiteError(
            "the log of a zero among floats depends on the rest of its image: use run(images, model=model)"
        )
    return Log(scale.floor or math.nan)


def _check_shift(fitted: Preprocessing, few: Array, conversion: Conversion | None) -> None:
    """Raise if the patches lie far below zero. After a step such as `log`, that is only to be expected."""
    if few.dtype.kind == "u" or _steps_that_need_asking(fitted):
        return
    intensities = few / (conversion.full_scale if conversion else 1)
    if fault := _scale(fitted).shift_in("these patches", float(power_below_zero(intensities)), intensities.min()):
        raise PatchwhiteError(fault)


def _check_level(scale: IntensityScale, seen: Level, may_lack_bits: bool) -> None:
    """Raise if prepared patches are on another scale than the fitted ones.

    Patches may honestly be far darker or brighter than the rest. So they are refused only if they look like counts
    where the fit saw 0-1 data, or the other way around, or like 12 bits in 16.
    """
    fitted = scale.level
    too_bright = seen.typical > 1 and compare_scales(seen.typical, fitted.peak) == "brighter"
    dark = compare_scales(seen.peak, fitted.peak) == compare_scales(seen.typical, fitted.typical) == "darker"
    lack_bits = may_lack_bits and scale.full_scales.get("uint16", 65535) == 65535
    fractions_among_counts = seen.peak <= 1 and compare_scales(fitted.typical, 1) == "brighter"
    too_dark = dark and seen.rows >= ENOUGH_PATCHES and (lack_bits or fractions_among_counts)
    if too_bright or too_dark:
        raise PatchwhiteError(
            f"these patches are on another intensity scale than the model's: as read, they reach {seen.peak:.3g}, "
            f"and it was fitted on values up to {fitted.peak:.3g}. Set max_value to {HOW_TO_SCALE}, "
            "or divide them by that"
        )
