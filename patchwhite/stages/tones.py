"""Stored pixel values to intensities: color, scale, logarithm, standardization."""

from dataclasses import dataclass

import numpy as np

from patchwhite.arrays import Array, spans

# BT.601, in thousandths. Whole weights are exact in floating point, so RGB gray equals gray.
LUMA = (299, 587, 114)
PIXELS_AT_ONCE = 2**16


def white_of(dtype: np.dtype) -> float:
    """The stored value that means 1.0, where nothing else says."""
    return float(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 1.0


@dataclass(frozen=True)
class Tone:
    """A conversion pixel by pixel, so it serves for a whole image or only for the patches cut from it."""

    channels: int
    dtype: str
    white: float = 1.0
    log: bool = False
    """For integers, where zero counts as half a step."""

    def __call__(self, pixels: Array) -> Array:
        """(..., stored channels) to (..., channels). May return `pixels` itself."""
        stored = pixels.shape[-1]
        if (stored, pixels.dtype, self.white, self.log) == (self.channels, np.dtype(self.dtype), 1.0, False):
            return pixels
        if stored > self.channels:
            values = self._luma(pixels)
        else:
            values = np.divide(pixels, self.white, dtype=self.dtype, order="C")
        if self.log:
            np.log(np.maximum(values, 0.5 / self.white, out=values), out=values)
        return values.repeat(self.channels, axis=-1) if stored < self.channels else values

    def _luma(self, pixels: Array) -> Array:
        colors = pixels.reshape(-1, 3)
        weights = np.array(LUMA, self.dtype)
        luma = np.empty(len(colors), self.dtype)
        with np.errstate(invalid="ignore", over="ignore"):  # pixels that are not data are never cut
            for span in spans(len(colors), PIXELS_AT_ONCE):
                np.matmul(colors[span].astype(self.dtype, copy=False), weights, out=luma[span])
        luma /= sum(LUMA) * self.white
        return luma.reshape(*pixels.shape[:-1], 1)


@dataclass(frozen=True)
class Stack:
    """Images of one size, as stored, with the way to their intensities."""

    pixels: Array
    """(images, height, width, stored channels)"""
    valid: Array | None
    """(images, height, width), true where a pixel is data; None if all are."""
    tone: Tone

    def intensities(self) -> Array:
        return self.tone(self.pixels)

    def converted(self) -> "Stack":
        return Stack(self.intensities(), self.valid, Tone(self.tone.channels, self.tone.dtype))


def take_log(images: Array) -> None:
    """In place. Floats have no step, so zero counts as half of its image's smallest positive value."""
    smallest = np.min(images, axis=(1, 2, 3), keepdims=True, where=images > 0, initial=np.inf)
    floor = np.where(np.isfinite(smallest), smallest / 2, 1)
    np.log(np.maximum(images, floor, out=images), out=images)


def standardize(images: Array, valid: Array | None) -> None:
    """In place: mean 0 and variance 1 over the valid pixels of each image and channel. Flat ones become 0."""
    counts = images[0, ..., 0].size if valid is None else np.maximum(valid.sum(axis=(1, 2)), 1)

    def average(planes: Array) -> Array:
        planes = planes if valid is None else planes * valid
        means: Array = planes.sum(axis=2).sum(axis=1, dtype=np.float64) / counts
        return means.astype(images.dtype)[:, None, None]

    for planes in np.moveaxis(images, -1, 0):
        mean = average(planes)
        planes -= mean
        planes -= average(planes)  # what rounding left of a large offset
        deviation = np.sqrt(average(np.square(planes)))
        flat = deviation <= np.finfo(images.dtype).eps * np.abs(mean)
        planes /= np.where(flat, np.inf, deviation)
