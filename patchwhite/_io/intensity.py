"""From stored pixel values to intensities."""

from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array, peek, spans
from patchwhite._errors import PatchwhiteError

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


WILD = 10  # 12 bits in 16 are 16 times too dark; a dim photograph still has bright spots


@dataclass(frozen=True)
class Level:
    """Estimated from a few rows of each block. Add two to merge them."""

    rows: int = 0
    power: float = 0.0
    """The mean square, summed over the rows."""
    peak: float = 0.0

    @classmethod
    def of(cls, block: Array) -> "Level":
        few = peek(block).astype(np.float64).ravel()
        return cls(len(block), float(few @ few) * len(block) / len(few), float(np.abs(few).max()))

    @classmethod
    def of_image(cls, image: Array, valid: Array | None) -> "Level":
        pixels = peek(image, 64) if valid is None else peek(image, 64)[peek(valid, 64)]
        return cls.of(pixels.reshape(1, -1)) if pixels.size else cls()

    def __add__(self, other: "Level") -> "Level":
        return Level(self.rows + other.rows, self.power + other.power, max(self.peak, other.peak))

    @property
    def typical(self) -> float:
        """The root mean square."""
        return float(np.sqrt(self.power / max(self.rows, 1)))

    def dwarfs(self, other: "Level") -> bool:
        return self.typical > WILD * other.typical > 0 and self.peak > WILD * other.peak


def check_same_scale(fitted: Level, met: Level, *, whole_images: bool, deep: bool = False) -> None:
    """Refuse data on a wildly different scale than the model's.

    A few patches may honestly be far darker or brighter than the rest. So they are refused only across
    the divide between 0-1 data and counts, and for being dark only when there are many. `deep` ones are
    16-bit integers, which may hold any depth.
    """
    brighter, darker = met.dwarfs(fitted), fitted.dwarfs(met)
    if not whole_images:
        brighter = brighter and met.typical > max(1, WILD * fitted.peak)
        darker = darker and met.rows >= 100 and (deep or (met.peak <= 1 and fitted.typical > WILD))
    if brighter or darker:
        remedy = "Set max_value to" if whole_images else "Give patches as floats, divided by their max_value:"
        raise PatchwhiteError(
            f"these data are on another intensity scale than the model's: as read, their values reach "
            f"{met.peak:.3g}, and it was fitted on values up to {fitted.peak:.3g}. {remedy} the stored value that "
            "should become 1.0 (255 for floats in 0-255, 4095 for 12 bits in 16, 1 if the model saw unscaled values)"
        )
