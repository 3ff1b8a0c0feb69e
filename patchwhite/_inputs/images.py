"""A job's images, and how they are read: on one intensity scale, which is the model's if one is applied."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.source import Layout, ReadOptions, Source, UnreadableError
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.on_error import OnError
from patchwhite._inputs.reader import Reading, Stack, WholeImage
from patchwhite._inputs.survey import Inputs, Mapper, survey
from patchwhite._preprocessing.conversion import half_step, srgb_to_linear
from patchwhite._preprocessing.scale import (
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
from patchwhite.settings import Settings, patch_size, steps_of

MOST_PIXELS = 10**9
MOST_LOOKS = 16
GLIMPSE_PIXELS = 2**21


@dataclass(frozen=True)
class Fitted:
    """What a model that is applied knows of the images that it was fitted on."""

    settings: Settings
    scale: IntensityScale
    channels: int
    classes: tuple[str, ...]


@dataclass(frozen=True)
class Images:
    catalog: Catalog
    reading: Reading
    fitted: Fitted | None

    @classmethod
    def open(cls, inputs: Inputs, settings: Settings, fitted: Fitted | None = None, mapper: Mapper = map) -> "Images":
        """Read the headers."""
        nodata = settings["nodata"]
        luma = settings["color"] == "gray" and nodata is None and not settings["linear"]
        if isinstance(name := settings["preprocess"], str):
            raise PatchwhiteError(
                f"preprocess is a function, and no file can bring it: in Python, pass preprocess={name}"
            )
        options = ReadOptions(
            settings["color"],
            settings["axes"],
            settings["variable"],
            luma,
            len(patch_size(settings)) == 3,
            settings["linear"],
        )
        if fitted:
            own = fitted.settings
            options = replace(
                options, fitted_axes=own["axes"], fitted_variable=own["variable"], fitted_extent=fitted.scale.extent
            )
        catalog = survey(
            inputs,
            options,
            labels=settings["labels"],
            known_classes=fitted.classes if fitted else (),
            mask=settings["mask"],
            on_error=OnError(settings["on_error"] == "skip"),
            mapper=mapper,
        )
        if nodata is not None and not (fitted and nodata == fitted.settings["nodata"]):
            _check_nodata(catalog, nodata)
        colors = {"gray": 1, "rgb": 3, "bands": catalog.layouts[0].shape[-1]}[settings["color"]]
        whites, curve = _whites(catalog, settings, fitted), srgb_to_linear if settings["linear"] else None
        # Zero counts as half a step: of the model's own pixels, if these are of another type.
        foreign = {kind: fitted.scale.floor for kind in whites if fitted and kind not in fitted.scale.whites}
        floors = {
            kind: foreign.get(kind) or half_step(white, curve) for kind, white in whites.items() if FLOAT not in kind
        }
        shared = settings | {"mask": None, "scheduler": None, "labels": None, "positions": None}
        images = cls(catalog, Reading(shared, colors, 0 if settings["preprocess"] else colors, whites, floors), fitted)
        if settings["preprocess"]:
            tried = (stack for image in range(catalog.n_images) if (stack := images._glimpse(image)))
            channels = next((stack.pixels.shape[-1] for stack in tried), colors)
            images = replace(images, reading=replace(images.reading, channels=channels))
        if fitted and images.reading.channels != fitted.channels:
            raise PatchwhiteError(
                f"the images have {images.reading.channels} channel(s), and the model was fitted on {fitted.channels}: "
                "fit a model on images like these, or set axes"
            )
        return images

    def white_of_bytes(self) -> float | None:
        """If every image's intensities are just its stored bytes over one number, that number."""
        settings, whites = self.reading.settings, set(self.reading.whites.values())
        mixed = settings["color"] == "gray" and any(layout.shape[-1] > 2 for layout in self.catalog.layouts)
        plain = all(layout.dtype == np.uint8 for layout in self.catalog.layouts) and len(whites) == 1
        return whites.pop() if plain and not mixed and not steps_of(settings, "read") else None

    def whole(self) -> "Images":
        """For a job that decodes each image whole."""
        return self.in_pieces(lambda layout: False)

    def in_pieces(self, chosen: Callable[[Layout], bool]) -> "Images":
        """Only the chosen layouts keep their chunks. The others are decoded whole, which sets a limit to their size."""
        table = [
            (store, each if each.chunks and chosen(each) else replace(each, chunks=None))
            for store, each in self.catalog.table
        ]
        catalog = replace(self.catalog, table=table)
        for layout in catalog.layouts:
            if math.prod(layout.chunks or layout.extent) > MOST_PIXELS:
                raise _too_large(catalog.first_of(layout))
        return replace(self, catalog=catalog)

    def check_scales(self, ranges: Array) -> None:
        """Refuse images that are not on one scale, or not on the model's, by the ranges of those that were read."""
        if fault := self._fault(ranges):
            raise PatchwhiteError(fault)

    def scale(self, ranges: Array, level: Level) -> IntensityScale:
        """The record of a fit on these images."""
        settings, every = self.reading.settings, np.concatenate(list(self._by_type(ranges).values()))
        floors = (
            set(self.reading.floors.values()) if settings["downscale"] == 1 and not settings["preprocess"] else set()
        )
        floors |= set(np.unique(every["floor"][every["floor"] > 0]).tolist())
        floor = floors.pop() if settings["log"] and len(floors) == 1 else None
        low, high = float(every["low"].min()), float(every["high"].max())
        curves = settings["linear"] and any(layout.curve for layout in self.catalog.layouts)
        return IntensityScale(self.reading.whites, low, high, floor, level, self.catalog[0].layout.extent, curves)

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
        stack = self._glimpse(image)
        ranges = np.zeros(0, RANGE) if stack is None or stack.ranges is None else stack.ranges
        ranges["image"] = image
        return ranges

    def _glimpse(self, image: int) -> Stack | None:
        """An image, or the middle of a large one."""
        source, place = self.catalog.image(image)
        (length, *rest), indices = source.layout.extent, np.array([place])
        some = min(length, -(-GLIMPSE_PIXELS // math.prod(rest))) if source.layout.chunks else length
        if len(rest) == 1 and self.reading.settings["preprocess"]:
            some = length
        if some == length and math.prod(source.layout.extent) > MOST_PIXELS:
            raise _too_large(source)
        region = (slice((length - some) // 2, (length + some) // 2), *(slice(0, side) for side in rest))
        try:
            return self.reading.prepared(source, indices, source.read(indices, region), region, None, WholeImage())
        except UnreadableError as error:
            self.reading.on_error.handle(error)
            return None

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
    return [pixel_type(layout.dtype, layout.full_scale) for layout in catalog.layouts]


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


def _too_large(source: Source) -> PatchwhiteError:
    return PatchwhiteError(
        f"{source.name} is {format_shape(source.layout.extent)} pixels, above the limit of a gigapixel "
        "for what must be decoded whole: save it as a tiled TIFF and use no preprocess or filter"
    )
