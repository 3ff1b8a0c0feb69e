"""Decoding a source and applying the reading steps."""

from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.intensity import Scaling, log_floors, standardize, take_log
from patchwhite._io.masks import usable_by
from patchwhite._io.scale import pixel_type, ranges_of, stated_white
from patchwhite._io.source import Source, Stored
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


@dataclass(frozen=True)
class Reading:
    """How one job reads its images."""

    settings: Settings
    channels: int
    whites: dict[str, float]
    """For each pixel type, the stored value that becomes 1.0."""
    floors: dict[str, float]
    """For each type of integer, what zero counts as under the log."""

    def extents(self, stored: Array) -> Array:
        """These (..., axes) extents after `downscale`, which leaves time and depth alone."""
        sizes = np.maximum(1, np.floor(stored[..., -2:] / self.settings["downscale"] + 1e-9)).astype(np.int64)
        return np.concatenate([stored[..., :-2], sizes], axis=-1)

    def __call__(self, source: Source, indices: Array) -> Stack:
        settings, stack = self.settings, self._decoded(source, indices)
        if settings["log"]:
            _refuse_negative(stack, source.name)
        floor = self.floors.get(pixel_type(source.layout.dtype, source.layout.white))
        log_by_pixel = settings["log"] and floor and settings["downscale"] == 1
        if log_by_pixel:
            stack = replace(stack, scaling=replace(stack.scaling, log_floor=floor))
        if not (settings["downscale"] > 1 or settings["standardize"] or (settings["log"] and not log_by_pixel)):
            return stack

        stack = _converted(stack)
        if settings["downscale"] > 1:
            stack = _shrunk(stack, self.extents(np.array(source.layout.extent)))
        if settings["log"] and not log_by_pixel:
            take_log(stack.pixels, floors := log_floors(stack.pixels))
            if stack.ranges is not None:
                stack.ranges["floor"] = floors.ravel()
        if settings["standardize"]:
            standardize(stack.pixels, stack.valid)
        return stack

    def _decoded(self, source: Source, indices: Array) -> Stack:
        stored, layout = source.read(indices), source.layout
        bands = layout.shape[-1] if self.settings["color"] == "bands" else stored.pixels.shape[-1] - stored.alpha
        pixels = stored.pixels[..., :bands]
        valid = _valid(stored, pixels, self.settings["nodata"])
        if source.mask:
            usable = np.broadcast_to(usable_by(source.mask, indices), pixels.shape[:-1])
            valid = usable if valid is None else valid & usable
        kind = pixel_type(layout.dtype, layout.white)
        white = self.whites[kind]
        ranges = None if white == stated_white(kind) else ranges_of(pixels, valid, white)
        return Stack(pixels, valid, Scaling(self.channels, self.settings["dtype"], white), ranges)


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


def _converted(stack: Stack) -> Stack:
    """Intensities that may be changed in place, with zeros where there is no data."""
    values = stack.intensities()
    if values is stack.pixels:
        values = values.copy()
    if stack.valid is not None:
        values[~stack.valid] = 0
    return stack.with_values(values)


def _shrunk(stack: Stack, extent: Array) -> Stack:
    # A small pixel is data only if all that went into it was.
    holes = None if stack.valid is None else _resized((~stack.valid[..., None]).astype(np.float32), extent)
    return replace(stack, pixels=_resized(stack.pixels, extent), valid=None if holes is None else holes[..., 0] == 0)


def _resized(images: Array, extent: Array) -> Array:
    """By a triangle filter as wide as the factor needs. It never overshoots, so intensities stay positive."""
    from PIL import Image

    small = np.empty((len(images), *extent, images.shape[-1]), images.dtype)
    for *index, channel in np.ndindex(*images.shape[:-3], images.shape[-1]):
        plane = Image.fromarray(np.ascontiguousarray(images[*index, ..., channel], np.float32))
        small[*index, ..., channel] = plane.resize((extent[-1], extent[-2]), Image.Resampling.BILINEAR)
    return small
