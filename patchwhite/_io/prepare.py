"""Decoding a source and applying the reading settings."""

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.intensity import Stack, Tone, standardize, take_log, white_of
from patchwhite._io.masks import usable_by
from patchwhite._io.source import Source, Stored, decoding
from patchwhite.settings import Settings


def sampled_size(length: Array | int, settings: Settings) -> Array:
    """An image's height or width after `downscale`."""
    size: Array = np.maximum(1, np.floor(np.divide(length, settings["downscale"]) + 1e-9)).astype(np.int64)
    return size


def prepare(source: Source, indices: Array, settings: Settings) -> Stack:
    """These images of a source. They keep their stored type unless a setting needs them converted whole."""
    with decoding(source.name):
        stored = source.read(indices)
        if stored.pixels.shape[:3] != (len(indices), *source.shape[1:3]):
            raise ValueError("its pixels do not have the size that its header gives")
    pixels = _wanted_channels(stored, source, settings)
    valid = _valid(stored, pixels, settings["nodata"])
    if source.mask:
        usable = np.broadcast_to(usable_by(source.mask, indices), pixels.shape[:3])
        valid = usable if valid is None else valid & usable

    channels = {"gray": 1, "rgb": 3, "bands": source.shape[3]}[settings["color"]]
    white = settings["max_value"] or stored.white or white_of(pixels.dtype)
    if settings["log"]:
        _refuse_negative(pixels, valid, source.name)
    log_by_pixel = settings["log"] and pixels.dtype.kind != "f" and settings["downscale"] == 1
    stack = Stack(pixels, valid, Tone(channels, settings["dtype"], white, log_by_pixel))
    if settings["downscale"] > 1 or settings["standardize"] or settings["log"] != log_by_pixel:
        return _converted_whole(stack, settings)
    return stack


def _wanted_channels(stored: Stored, source: Source, settings: Settings) -> Array:
    if settings["color"] == "bands":
        return stored.pixels[..., : source.shape[3]]
    return stored.pixels[..., :-1] if stored.alpha else stored.pixels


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


def _refuse_negative(pixels: Array, valid: Array | None, name: str) -> None:
    if pixels.dtype.kind in "if" and np.any(pixels < 0, where=True if valid is None else valid[..., None]):
        raise PatchwhiteError(f"{name} has negative values, which have no log: turn log off, or set nodata")


def _converted_whole(stack: Stack, settings: Settings) -> Stack:
    values, valid = stack.intensities(), stack.valid
    if values is stack.pixels:
        values = values.copy()
    if valid is not None:
        values[~valid] = 0
    if settings["downscale"] > 1:
        size = int(sampled_size(values.shape[2], settings)), int(sampled_size(values.shape[1], settings))
        values = _shrunk(values, size)
        # A small pixel is data only if all that went into it was.
        valid = None if valid is None else _shrunk((~valid[..., None]).astype(np.float32), size)[..., 0] == 0
    if settings["log"] and not stack.tone.log:
        take_log(values)
    if settings["standardize"]:
        standardize(values, valid)
    return Stack(values, valid, Tone(stack.tone.channels, stack.tone.dtype))


def _shrunk(images: Array, size: tuple[int, int]) -> Array:
    """By a triangle filter as wide as the factor needs. It never overshoots, so intensities stay positive."""
    from PIL import Image

    small = np.empty((len(images), size[1], size[0], images.shape[3]), images.dtype)
    for index, channel in np.ndindex(len(images), images.shape[3]):
        plane = Image.fromarray(np.ascontiguousarray(images[index, ..., channel], np.float32))
        small[index, ..., channel] = plane.resize(size, Image.Resampling.BILINEAR)
    return small
