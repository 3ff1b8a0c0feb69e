"""From stored pixel values to intensities: the one conversion, for whole images and for cut patches alike."""

from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array, spans

# BT.601, in thousandths. Whole weights are exact in floating point, so RGB gray equals gray.
LUMA = (299, 587, 114)
PIXELS_AT_ONCE = 2**16


def white_of(dtype: np.dtype) -> float:
    """The stored value that means 1.0, where nothing else says."""
    return 256.0**dtype.itemsize - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else 1.0


@dataclass(frozen=True)
class Scaling:
    """The steps that need only a pixel."""

    channels: int
    dtype: str
    white: float = 1.0
    log_floor: float | None = None
    """If the log is taken, the intensity that stands in for zero."""

    def __call__(self, pixels: Array) -> Array:
        """(..., stored channels) to (..., channels). May return `pixels` itself."""
        stored = pixels.shape[-1]
        if (stored, pixels.dtype, self.white, self.log_floor) == (self.channels, np.dtype(self.dtype), 1.0, None):
            return pixels
        if stored > self.channels:
            values = self._luma(pixels)
        else:
            values = np.divide(pixels, self.white, dtype=self.dtype, order="C")
        if self.log_floor is not None:
            take_log(values, self.log_floor)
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


def take_log(values: Array, floor: Array | float) -> None:
    """In place."""
    np.copyto(values, floor, where=values <= 0)
    np.log(values, out=values)


def log_floors(images: Array) -> Array:
    """Floats have no step, so zero counts as half of its image's smallest positive value."""
    smallest = np.min(images, axis=tuple(range(1, images.ndim)), keepdims=True, where=images > 0, initial=np.inf)
    return np.where(np.isfinite(smallest), smallest / 2, 1)


def standardize(images: Array, valid: Array | None) -> None:
    """In place: mean 0 and variance 1 over the valid pixels of each image and channel. Flat ones become 0."""
    extent = tuple(range(1, images.ndim - 1))
    counts = images[0, ..., 0].size if valid is None else np.maximum(valid.sum(axis=extent), 1)

    def average(planes: Array) -> Array:
        planes = planes if valid is None else planes * valid
        means: Array = planes.sum(axis=-1).sum(axis=extent[:-1], dtype=np.float64) / counts
        return np.expand_dims(means.astype(images.dtype), extent)

    for planes in np.moveaxis(images, -1, 0):
        mean = average(planes)
        planes -= mean
        planes -= average(planes)  # what rounding left of a large offset
        deviation = np.sqrt(average(np.square(planes)))
        flat = deviation <= np.finfo(images.dtype).eps * np.abs(mean)
        planes /= np.where(flat, np.inf, deviation)
