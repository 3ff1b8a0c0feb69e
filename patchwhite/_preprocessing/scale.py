"""Which stored value means 1.0: what a fit records of that, and the rules that hold other pixels to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, peek
from patchwhite._errors import PatchwhiteError
from patchwhite._preprocessing.conversion import Scaling, half_step, srgb_to_linear, white_of
from patchwhite.settings import steps_of

WILD = 10  # 12 bits in 16 are 16 times too dark; a dim photograph still has bright spots
FEW = 100  # patches: fewer may all be dark by chance
FLOAT = "float"
DISGUISING = ("preprocess", "log", "standardize")  # after these steps, floats may be pixels or patches
# What is seen of each image's intensities, before any other step. `whole` tells whole numbers among floats, and
# widened 8-bit values among 16-bit ones. `floor` is what a zero became under the log.
RANGE = np.dtype([("image", "i8"), ("low", "f8"), ("high", "f8"), ("whole", "?"), ("floor", "f8")])
HOW_TO_SCALE = (
    "the stored value that should become 1.0 (255 for floats in 0-255, 4095 for 12 bits in 16, 1 to leave them)"
)


@cache
def pixel_type(dtype: np.dtype, declared: float | None = None) -> str:
    """
    >>> pixel_type(np.dtype(">u2"), 4095), pixel_type(np.dtype("u1"), 255), pixel_type(np.dtype("f4"))
    ('uint16/4095', 'uint8', 'float')
    """
    name = FLOAT if dtype.kind == "f" else dtype.name
    return name if declared in (None, white_of(dtype)) else f"{name}/{declared:.0f}"


def stated_white(kind: str) -> float | None:
    """The white of a pixel type that leaves no doubt. 16 bits may hold any depth, and floats any range."""
    return float(kind.partition("/")[2] or {"uint8": 255, "bool": 1}.get(kind, 0)) or None


def default_white(kind: str) -> float:
    return stated_white(kind) or (65535.0 if kind == "uint16" else 1.0)


def is_scale_free(settings: Mapping[str, Any]) -> bool:
    """Whether the steps do away with any factor on an image."""
    factor_goes = settings["remove_mean"] != "none" if settings["log"] else settings["contrast"] == 0
    return bool(settings["standardize"] or factor_goes) and not (settings["linear"] or settings["preprocess"])


def ranges_of(pixels: Array, valid: Array | None, white: float) -> Array:
    """From a lattice of about a thousand pixels in each of some (n, ..., channels) images."""
    some = (slice(None), *(slice(length // 64, None, max(length // 32, 7)) for length in pixels.shape[1:-1]))
    few = pixels[some].astype(np.float64)
    if valid is not None:
        few[~valid[some]] = 0
    few = few.reshape(len(few), -1)
    ranges = np.zeros(len(few), RANGE)
    ranges["low"], ranges["high"] = few.min(axis=1) / white, few.max(axis=1) / white
    steps = few if pixels.dtype.kind == "f" else few / 257
    ranges["whole"] = (steps == np.rint(steps)).all(axis=1)
    return ranges


@dataclass(frozen=True)
class Level:
    """The size of prepared patches' values, from a few rows of each block. Add two to merge them."""

    rows: int = 0
    power: float = 0.0
    """The mean square, summed over the rows."""
    peak: float = 0.0

    @classmethod
    def of(cls, few: Array, rows: int) -> "Level":
        values = few.astype(np.float64).ravel()
        return cls(rows, float(values @ values) * rows / len(values), float(np.abs(values).max()))

    def __add__(self, other: "Level") -> "Level":
        return Level(self.rows + other.rows, self.power + other.power, max(self.peak, other.peak))

    @property
    def typical(self) -> float:
        """The root mean square."""
        return float((self.power / max(self.rows, 1)) ** 0.5)

    def dwarfs(self, other: "Level") -> bool:
        return self.typical > WILD * other.typical > 0 and self.peak > WILD * other.peak


@dataclass(frozen=True)
class IntensityScale:
    """How a fit turned stored pixels into intensities, and what it saw of them."""

    whites: dict[str, float]
    """For each pixel type among the images, the value that became 1.0."""
    low: float | None
    high: float | None
    """The range of the intensities, before any other step; None if it is not known."""
    floor: float | None
    """What zero became before the log, if that was the same in every image."""
    level: Level
    extent: Shape = ()
    """Of the first image."""
    own_curves: bool = False
    """Whether `linear` went by curves that the files stated, which bare pixels do not bring along."""

    def white_for(self, kind: str, settings: Mapping[str, Any]) -> float | None:
        """What puts a pixel type on this scale, if the type alone tells."""
        own = {white for each, white in self.whites.items() if each.partition("/")[0] == kind}
        if kind in self.whites and len(own) < 2:
            return self.whites[kind]
        if own:
            return own.pop() if len(own) == 1 else None
        if stated_white(kind) or is_scale_free(settings):
            return default_white(kind) if self.spans_unit_range(settings) else None
        return settings["max_value"] or (1.0 if kind == FLOAT else None)

    def spans_unit_range(self, settings: Mapping[str, Any]) -> bool:
        """Whether 1.0 was the images' white, so that any picture of a known depth can join them."""
        if self.high is None or is_scale_free(settings):
            return True
        return self.high <= 2 and (self.low or 0) > -0.1 and (self.high > 0.25 or settings["max_value"] is not None)

    def scaling_for(
        self,
        settings: Mapping[str, Any],
        stored: np.dtype,
        dtype: np.dtype,
        rows: Array | None,
        prepared: bool | None = None,
        max_value: float | None = None,
    ) -> Scaling | None:
        """How patches of the type `stored` become the model's input, or None if they are that already.

        `rows` are the patches, or enough of them to judge by; None if they cannot be looked at.
        """
        few, kind = None if rows is None else peek(rows, 256), pixel_type(stored)
        scaling = None
        if kind != FLOAT or max_value or not self._are_prepared(settings, few, prepared):
            self._refuse_bare_pixels(settings)
            curve = srgb_to_linear if settings["linear"] else None
            white = max_value or (self.whites.get(FLOAT, 1.0) if kind == FLOAT else self._white(kind, settings, few))
            floor = self._log_floor(kind, half_step(white, curve), rows) if settings["log"] else None
            scaling = Scaling(1, dtype.name, white, floor, curve)
        if rows is not None and few is not None and few.size and settings["contrast"] != 0:
            deep = kind == "uint16" and not (max_value or settings["log"]) and self.whites.get(kind, 65535) == 65535
            self._check_level(Level.of(scaling(few[..., None]) if scaling else few, len(rows)), deep)
        return scaling

    def plain_power(self, settings: Mapping[str, Any]) -> float:
        """The mean square below which a few floats are taken as they are."""
        return 0 if any(settings[name] for name in DISGUISING) else min(1e30, max(1, WILD * self.level.peak) ** 2)

    def _refuse_bare_pixels(self, settings: Mapping[str, Any]) -> None:
        for name, step in steps_of(settings, "read").items():
            if (step.needs == "image" and not step.linear) or (name == "linear" and self.own_curves):
                needs = "each file's own curve" if name == "linear" else "each whole image"
                raise PatchwhiteError(
                    f"this model's step {name} needs {needs}, and cannot be done to cut patches: "
                    "use run(images, model=model), or patches from sample(images, model=model)"
                )

    def _are_prepared(self, settings: Mapping[str, Any], few: Array | None, prepared: bool | None) -> bool:
        doubtful = [name for name in DISGUISING if settings[name]]
        if prepared is not None or not doubtful:
            return prepared is not False
        # Pixels like the model's are never negative, so values that are have been through the steps.
        if few is not None and (not few.size or ((self.low or 0) >= 0 and (few < 0).any())):
            return True
        raise PatchwhiteError(
            f"this model has {' and '.join(doubtful)}, and these floats could be pixels or patches that have been "
            "through that already, as sample gives them: say which, with prepared=False or prepared=True"
        )

    def _white(self, kind: str, settings: Mapping[str, Any], few: Array | None) -> float:
        white = self.white_for(kind, settings)
        if white and (few is None or not few.size or kind in self.whites or few.max() <= 2 * white):
            return white
        # Only their values can tell that 16 bits are all in use.
        full = kind == "uint16" and few is not None and (few.max(initial=0) >= 2**14 or not (few % 257).any())
        if is_scale_free(settings) or (full and not self._declared(kind) and self.spans_unit_range(settings)):
            return default_white(kind)
        raise PatchwhiteError(self.other_type(f"these {kind} pixels"))

    def _declared(self, kind: str) -> bool:
        """Whether files of this type declared a smaller depth, which no pixel of theirs exceeds."""
        return any(each.startswith(f"{kind}/") for each in self.whites)

    def merged(self, other: "IntensityScale", settings: Mapping[str, Any]) -> "IntensityScale":
        """That of both fits' images together."""
        highs = sorted(each.high for each in (self, other) if each.high is not None)
        clash = any(white != other.whites.get(kind, white) for kind, white in self.whites.items())
        if clash or (len(highs) == 2 and 0 < 8 * highs[0] < highs[1] and not is_scale_free(settings)):
            raise PatchwhiteError(
                f"the models are on different intensity scales ({self._described()}; {other._described()}): "
                "fit them with a max_value that brings both to one"
            )
        lows = [each.low for each in (self, other) if each.low is not None]
        return replace(
            self,
            whites=self.whites | other.whites,
            low=min(lows, default=None),
            high=max(highs, default=None),
            floor=self.floor if self.floor == other.floor else None,
            level=self.level + other.level,
            own_curves=self.own_curves or other.own_curves,
        )

    def _described(self) -> str:
        types = ", ".join(f"{kind} / {white:g}" for kind, white in self.whites.items())
        return types + ("" if self.high is None else f", which reach {self.high:.3g}")

    def other_type(self, what: str) -> str:
        reach = "" if self.high is None else f" that reach {self.high:.3g} as read"
        return (
            f"{what} may be on another intensity scale than the model's, which was fitted on "
            f"{' and '.join(self.whites)} pixels{reach}: set max_value to {HOW_TO_SCALE}"
        )

    def _log_floor(self, kind: str, half: float, rows: Array | None) -> float:
        if rows is not None and rows.dtype.kind in "if" and rows.min(initial=0) < 0:
            raise PatchwhiteError("these pixels have negative values, which have no log")
        if kind != FLOAT:
            return half if kind in self.whites else self.floor or half
        if self.floor is None and (rows is None or not rows.all()):
            raise PatchwhiteError(
                "the log of a zero among floats depends on the rest of its image: use run(images, model=model)"
            )
        return self.floor or 1.0

    def _check_level(self, met: Level, deep: bool) -> None:
        """A few patches may honestly be far darker or brighter than the rest. So they are refused only across the
        divide between 0-1 data and counts, and for being dark only when there are many."""
        fitted = self.level
        brighter = met.dwarfs(fitted) and met.typical > max(1, WILD * fitted.peak)
        darker = fitted.dwarfs(met) and met.rows >= FEW and (deep or (met.peak <= 1 and fitted.typical > WILD))
        if brighter or darker:
            raise PatchwhiteError(
                f"these patches are on another intensity scale than the model's: as read, they reach {met.peak:.3g}, "
                f"and it was fitted on values up to {fitted.peak:.3g}. Set max_value to {HOW_TO_SCALE}"
            )

    def fault_in(self, kind: str, ranges: Array, name: str, may_be_dark: bool) -> str | None:
        """Why images of one pixel type are not on this scale, if they are not."""
        if self.high is None:
            return None
        met, fitted = max(ranges["high"].max(), -ranges["low"].min()), max(self.high, -(self.low or 0))
        limit = 1.01 if kind not in self.whites and self._declared(kind) else WILD
        dark_photograph = may_be_dark or (kind == "uint16" and ranges["whole"].all())
        if met > max(limit * fitted, limit < WILD) > 0 or (0 < met < fitted / WILD and not dark_photograph):
            return (
                f"{name} is on another intensity scale than the model's: as read, it reaches {met:.3g}, and the model "
                f"was fitted on values up to {fitted:.3g}. Set max_value to {HOW_TO_SCALE}"
            )
        return None


def mixed_scales(by_type: Mapping[str, Array], rescaled: bool, name_of: Callable[[int], str]) -> str | None:
    """Why these images, whose ranges are given by pixel type, cannot be fitted together; None if they can."""
    groups = dict(by_type)
    if FLOAT in groups:  # whole numbers among fractions are counts
        floats = groups.pop(FLOAT)
        counts = floats["whole"] & (floats["high"] > WILD) & (floats["high"][~floats["whole"]].max(initial=0) <= 1)
        groups |= {FLOAT: floats[~counts], "whole float": floats[counts]}
    peaks = {kind: each[each["high"].argmax()] for kind, each in groups.items() if each["high"].max(initial=0) > 0}
    bright = max(peaks, key=lambda kind: peaks[kind]["high"], default="")
    for kind, peak in peaks.items():
        known = kind == FLOAT or stated_white(kind) or groups[kind]["whole"].all()
        dark_photograph = known and not rescaled and peaks[bright]["high"] <= 4
        if 8 * peak["high"] < peaks[bright]["high"] and not dark_photograph:
            one, other = (
                f"{name_of(peaks[each]['image'])} ({each}) reaches {peaks[each]['high']:.3g}" for each in (bright, kind)
            )
            return (
                f"the images are on different intensity scales, so some would vanish from the fit: as read, {one}, "
                f"and {other}. Save them on one scale, set a max_value that suits both, or turn standardize on"
            )
    return None
