"""A job's images, and how they are read: on one intensity scale, which is the model's if one is applied."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.catalog import Catalog
from patchwhite._io.inputs import Inputs, Mapper, survey
from patchwhite._io.prepare import Reading
from patchwhite._io.scale import (
    FLOAT,
    RANGE,
    IntensityScale,
    Level,
    default_white,
    is_scale_free,
    mixed_scales,
    pixel_type,
    stated_white,
)
from patchwhite._io.source import ReadOptions, UnreadableError
from patchwhite.settings import Settings

MOST_LOOKS = 16


@dataclass(frozen=True)
class Fitted:
    """What a model that is applied knows of the images that it was fitted on."""

    settings: Settings
    scale: IntensityScale
    channels: int


@dataclass(frozen=True)
class Images:
    catalog: Catalog
    reading: Reading
    fitted: Fitted | None

    @classmethod
    def open(cls, inputs: Inputs, settings: Settings, fitted: Fitted | None = None, mapper: Mapper = map) -> "Images":
        """Read the headers."""
        nodata = settings["nodata"]
        luma = settings["color"] == "gray" and nodata is None
        options = ReadOptions(settings["color"], settings["axes"], settings["variable"], luma)
        if fitted:
            own = fitted.settings
            options = replace(
                options, fitted_axes=own["axes"], fitted_variable=own["variable"], fitted_extent=fitted.scale.extent
            )
        catalog = survey(inputs, settings, options, mapper)
        if nodata is not None and not (fitted and nodata == fitted.settings["nodata"]):
            _check_nodata(catalog, nodata)
        channels = {"gray": 1, "rgb": 3, "bands": catalog.layouts[0].shape[-1]}[settings["color"]]
        if fitted and channels != fitted.channels:
            raise PatchwhiteError(
                f"the images have {channels} channel(s), and the model was fitted on {fitted.channels}: "
                "fit a model on images like these, or set axes"
            )
        whites = _whites(catalog, settings, fitted)
        floors = {kind: _log_floor(kind, white, fitted) for kind, white in whites.items() if FLOAT not in kind}
        reading = Reading(settings | {"mask": None, "scheduler": None}, channels, whites, floors)
        return cls(catalog, reading, fitted)

    def check_scales(self, ranges: Array) -> None:
        """Refuse images that are not on one scale, or not on the model's, by the ranges of those that were read."""
        if fault := self._fault(ranges):
            raise PatchwhiteError(fault)

    def scale(self, ranges: Array, level: Level) -> IntensityScale:
        """The record of a fit on these images."""
        settings, every = self.reading.settings, np.concatenate(list(self._by_type(ranges).values()))
        floors = set(self.reading.floors.values()) if settings["downscale"] == 1 else set()
        floors |= set(np.unique(every["floor"][every["floor"] > 0]).tolist())
        floor = floors.pop() if settings["log"] and len(floors) == 1 else None
        low, high = float(every["low"].min()), float(every["high"].max())
        return IntensityScale(self.reading.whites, low, high, floor, level, self.catalog[0].layout.extent)

    def looked_at(self) -> "Images":
        """Refuse a wrong scale before any long work: one image of each doubtful type is read, and more if need be."""
        whites = self.reading.whites
        doubtful = [kind for kind, white in whites.items() if white != stated_white(kind)]
        if not doubtful or is_scale_free(self.reading.settings) or not (self.fitted or len(whites) > 1):
            return self
        kinds = self.catalog.per_image(kind if kind in doubtful else "" for kind in _types(self.catalog))
        members = [np.flatnonzero(kinds == kind) for kind in doubtful]
        chosen = [each[:: -(-len(each) // MOST_LOOKS)] for each in members]
        ranges = np.zeros(0, RANGE)
        for look in range(max(map(len, chosen))):
            ranges = np.concatenate([ranges, *(self._range(each[look]) for each in chosen if look < len(each))])
            if len(ranges) and not self._fault(ranges):
                return self
        self.check_scales(ranges)
        return self

    def _range(self, image: int) -> Array:
        source, place = self.catalog.image(image)
        try:
            ranges = self.reading(source, np.array([place])).ranges
        except UnreadableError:
            return np.zeros(0, RANGE)  # the pass that needs it will say so, or skip it
        assert ranges is not None
        ranges["image"] = image
        return ranges

    def _fault(self, ranges: Array) -> str | None:
        settings = self.reading.settings
        if is_scale_free(settings) or not len(ranges):
            return None
        by_type, insisted = self._by_type(ranges), settings["max_value"] is not None
        for kind, each in by_type.items():
            known, name = stated_white(kind), self.catalog.name_of(each["image"][each["high"].argmax()])
            if not self.fitted or (known and self.reading.whites[kind] == self.fitted.scale.whites.get(kind, known)):
                continue
            if fault := self.fitted.scale.fault_in(kind, each, name, insisted or len(by_type) > 1):
                return fault
        return mixed_scales(by_type, insisted, self.catalog.name_of)

    def _by_type(self, ranges: Array) -> Mapping[str, Array]:
        """A type that states its white has no ranges on record, and counts as reaching that."""
        kinds = np.array(_types(self.catalog))
        met = kinds[self.catalog.kinds[self.catalog.entries_of(ranges["image"])]]
        by_type = {kind: ranges[met == kind] for kind in self.reading.whites if (met == kind).any()}
        for kind in set(kinds.tolist()):
            if self.reading.whites[kind] == stated_white(kind):
                first = self.catalog.firsts[np.argmax((kinds == kind)[self.catalog.kinds])]
                by_type[kind] = np.array([(first, 0, 1, False, 0)], RANGE)
        return by_type


def _types(catalog: Catalog) -> list[str]:
    return [pixel_type(layout.dtype, layout.white) for layout in catalog.layouts]


def _whites(catalog: Catalog, settings: Settings, fitted: Fitted | None) -> dict[str, float]:
    whites, given = {}, settings["max_value"]
    for kind, layout in dict(zip(_types(catalog), catalog.layouts, strict=True)).items():
        white = given or default_white(kind)
        if fitted and not given:
            white = fitted.scale.white_for(kind, fitted.settings) or white
            if stated_white(kind) and not fitted.scale.white_for(kind, fitted.settings):
                raise PatchwhiteError(fitted.scale.other_type(f"{catalog.first_of(layout).name} ({kind})"))
        whites[kind] = white
    return whites


def _log_floor(kind: str, white: float, fitted: Fitted | None) -> float:
    """Half a step: of the model's own pixels, if these are of another type."""
    return (fitted.scale.floor if fitted and kind not in fitted.scale.whites else None) or 0.5 / white


def _check_nodata(catalog: Catalog, nodata: float) -> None:
    def holds(dtype: np.dtype) -> bool:
        if dtype.kind == "f" or np.isnan(nodata):
            return not np.isfinite(nodata) or abs(nodata) <= 1.0001 * float(np.finfo(dtype).max)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return low <= nodata <= high and nodata % 1 == 0

    if not any(holds(layout.dtype) for layout in catalog.layouts):
        raise PatchwhiteError(
            f"nodata is {nodata:g}, but no pixel can have that value: {catalog[0].name} holds "
            f"{catalog[0].layout.dtype.name}. Give the value as it is stored, or leave nodata out"
        )
