"""Decoding a source and applying the reading steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from patchwhite._arrays import Array, from_tensor, joined
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import Layout, Region, Source, Stored
from patchwhite._inputs.masks import usable_by
from patchwhite._inputs.on_error import OnError
from patchwhite._preprocessing.conversion import Scaling, half_step, log_floors, srgb_to_linear, standardize, take_log
from patchwhite._preprocessing.resample import Shrinking, shrunk_extents
from patchwhite._preprocessing.scale import pixel_type, ranges_of, stated_white
from patchwhite.settings import Settings


@dataclass(frozen=True)
class Stack:
    """Images of one extent, with the way to their intensities. They keep their stored type as long as they can."""

    pixels: Array
    """(images, *extent, stored channels)"""
    valid: Array | None
    """(images, *extent), true where a pixel is data; None if all are."""
    scaling: Scaling
    ranges: Array | None = None
    """What each image's intensities were like; None where their type tells."""
    own: bool = False
    """Whether the pixels are a copy that nobody else holds."""

    def intensities(self) -> Array:
        return self.scaling(self.pixels)

    def without_border(self, border: int) -> "Stack":
        if not border:
            return self
        inside = np.zeros(self.pixels.shape[:-1], bool)
        inside[..., border:-border, border:-border] = True
        return replace(self, valid=inside if self.valid is None else inside & self.valid)

    def with_values(self, values: Array) -> "Stack":
        return replace(self, pixels=values, scaling=Scaling(values.shape[-1], self.scaling.dtype))


class WholeImage(NamedTuple):
    """What the steps that need a whole image would find, for reading it in parts. They pass over what is None."""

    floor: float | None = None
    mean: Array | None = None
    deviation: Array | None = None


@dataclass(frozen=True)
class Reading:
    """How one job reads its images."""

    settings: Settings
    colors: int
    channels: int
    """How many `color` gives, and how many are left after `preprocess`; 0 until that is known."""
    whites: dict[str, float]
    """For each pixel type, the stored value that becomes 1.0."""
    floors: dict[str, float]
    """For each type of integer, what zero counts as under the log."""

    @property
    def on_error(self) -> OnError:
        return OnError(self.settings["on_error"] == "skip")

    def extents(self, stored: Array) -> Array:
        return shrunk_extents(stored, self.settings["downscale"])

    def __call__(self, source: Source, indices: Array) -> Stack:
        """These whole images."""
        return self.prepared(source, indices, source.read(indices), None, self.shrinking(source.layout, None), None)

    def shrinking(self, layout: Layout, rows: slice | None) -> Shrinking | None:
        if (factor := self.settings["downscale"]) == 1:
            return None
        small = tuple(self.extents(np.array(layout.extent[-2:])).tolist())
        return Shrinking(self.settings["resample"], factor, layout.extent[-2:], small, rows or slice(0, small[0]))

    def integer_floor(self, layout: Layout) -> float | None:
        """What zero counts as under the log, if that needs no look at the rest of the image."""
        kind = pixel_type(layout.dtype, layout.full_scale)
        if (
            not self.settings["log"]
            or self.settings["downscale"] > 1
            or self.settings["preprocess"]
            or kind not in self.floors
        ):
            return None
        return (
            half_step(self.whites[kind], layout.curve)
            if self.settings["linear"] and layout.curve
            else self.floors[kind]
        )

    def prepared(
        self,
        source: Source,
        indices: Array,
        stored: Stored,
        region: Region | None,
        shrinking: Shrinking | None,
        whole: WholeImage | None,
    ) -> Stack:
        """The reading steps, in order, on whole images or on a `region` of one."""
        settings, stack = self.settings, self._scaled(source, indices, stored, region)
        if settings["preprocess"]:
            stack = self._preprocessed(stack, source, indices)
        if settings["log"]:
            _refuse_negative(stack, source.name)
        if shrinking:
            stack = _shrunk(_converted(stack), shrinking)
        if settings["log"] and stack.scaling.log_floor is None:
            stack = _logged(_converted(stack), whole)
        if settings["standardize"]:
            stack = _standardized(_converted(stack), whole)
        return stack

    def _scaled(self, source: Source, indices: Array, stored: Stored, region: Region | None) -> Stack:
        settings, layout = self.settings, source.layout
        bands = layout.shape[-1] if settings["color"] == "bands" else stored.pixels.shape[-1] - stored.alpha
        pixels = stored.pixels[..., :bands]
        valid = _valid(stored, pixels, settings["nodata"])
        if source.mask:
            usable = usable_by(source, indices, region)
            valid = usable if valid is None else valid & usable
        kind = pixel_type(layout.dtype, layout.full_scale)
        white, curve = self.whites[kind], (layout.curve or srgb_to_linear) if settings["linear"] else None
        ranges = None if white == stated_white(kind) else ranges_of(pixels, valid, white)
        return Stack(
            pixels, valid, Scaling(self.colors, settings["dtype"], white, self.integer_floor(layout), curve), ranges
        )

    def _preprocessed(self, stack: Stack, source: Source, indices: Array) -> Stack:
        """Pixels that are not data go in as NaN, so that whatever the function makes of them is no data either."""
        values, made = _converted(stack, np.nan).pixels, list[Array]()
        for index, images in zip(indices.tolist(), values, strict=True):
            for image in images.reshape(-1, *images.shape[-3:]):
                wanted = made[0].shape[-1] if made else self.channels
                made.append(_user_step(self.settings["preprocess"], image, source.name_of(index), wanted))
        result = joined([each[None] for each in made]).astype(values.dtype, copy=False).reshape(*values.shape[:-1], -1)
        return replace(
            stack.with_values(result), valid=_valid(Stored(result, valid=stack.valid), result, None), own=False
        )


def _user_step(function: Callable[[Array], Any], image: Array, name: str, channels: int) -> Array:
    try:
        made = np.asarray(from_tensor(function(image)))
    except MemoryError:
        raise
    except Exception as error:
        raise PatchwhiteError(f"preprocess failed on {name}: {type(error).__name__}: {error}") from error
    shaped = made[..., None] if made.ndim == 2 else made
    if (
        shaped.shape[:-1] != image.shape[:-1]
        or made.dtype.kind not in "buif"
        or shaped.shape[-1] != (channels or shaped.shape[-1] or 1)
    ):
        raise PatchwhiteError(
            f"preprocess made {made.dtype} of shape {made.shape} from {name}: it must give numbers of the shape "
            f"({image.shape[0]}, {image.shape[1]}, {channels or 'channels'}), with the same channels for every image"
        )
    return shaped


def _valid(stored: Stored, pixels: Array, nodata: float | None) -> Array | None:
    """Where every channel is data; None if that is everywhere."""
    tests = [] if stored.valid is None else [stored.valid[..., None]]
    if stored.alpha:
        tests.append(stored.pixels[..., -1:] != 0)
    if pixels.dtype.kind == "f":
        tests.append(np.isfinite(pixels))
    if nodata is not None:
        with np.errstate(over="ignore"):
            tests.append(pixels != nodata)
    planes = [plane for test in tests if not test.all() for plane in np.moveaxis(test, -1, 0)]
    return np.asarray(np.logical_and.reduce(planes)) if planes else None


def _refuse_negative(stack: Stack, name: str) -> None:
    where = True if stack.valid is None else stack.valid[..., None]
    if stack.pixels.dtype.kind in "if" and np.any(stack.pixels < 0, where=where):
        raise PatchwhiteError(f"{name} has negative values, which have no log: turn log off, or set nodata")


def _converted(stack: Stack, fill: float = 0) -> Stack:
    """Intensities that may be changed in place, with `fill` where there is no data."""
    values = stack.intensities()
    if values is stack.pixels and not stack.own:
        values = values.copy()
    if stack.valid is not None:
        values[~stack.valid] = fill
    return replace(stack.with_values(values), own=True)


def _shrunk(stack: Stack, shrinking: Shrinking) -> Stack:
    rows = (..., slice(shrinking.stored_rows.stop - shrinking.stored_rows.start), slice(None), slice(None))
    # A small pixel is data only if all that went into it was.
    holes = None if stack.valid is None else shrinking((~stack.valid[..., None])[rows].astype(np.float32))
    return replace(stack, pixels=shrinking(stack.pixels[rows]), valid=None if holes is None else holes[..., 0] == 0)


def _logged(stack: Stack, whole: WholeImage | None) -> Stack:
    floors = log_floors(stack.pixels) if whole is None else whole.floor
    if floors is not None:
        take_log(stack.pixels, floors)
        if stack.ranges is not None:
            stack.ranges["floor"] = np.nan_to_num(floors, posinf=0).ravel()
    return stack


def _standardized(stack: Stack, whole: WholeImage | None) -> Stack:
    if whole is None:
        standardize(stack.pixels, stack.valid)
    elif whole.mean is not None and whole.deviation is not None:
        np.divide(stack.pixels - whole.mean, whole.deviation, out=stack.pixels, casting="same_kind")
    return stack
