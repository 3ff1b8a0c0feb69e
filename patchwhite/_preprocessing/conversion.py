"""From stored pixel values to intensities: the one conversion, for whole images and for cut patches alike."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from patchwhite._arrays import Array, Curve, spans

# BT.601, in thousandths. Whole weights are exact in floating point, so RGB gray equals gray.
LUMA = (299, 587, 114)
PIXELS_AT_ONCE = 2**16


def white_of(dtype: np.dtype) -> float:
    """The stored value that means 1.0, where nothing else says."""
    return 256.0**dtype.itemsize - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else 1.0


def srgb_to_linear(values: Array) -> Array:
    """
    >>> srgb_to_linear(np.array([0.02, 0.5, 1])).round(4)
    array([0.0015, 0.214 , 1.    ])
    """
    return np.where(values <= 0.04045, values / 12.92, ((np.maximum(values, 0) + 0.055) / 1.055) ** 2.4)


def half_step(white: float, curve: Curve | None) -> float:
    """What an integer zero counts as under the log."""
    return 0.5 / white if curve is None else float(curve(np.full((1, 3), 0.5 / white)).mean()) or 0.5 / white**2


@lru_cache(maxsize=16)
def _table(curve: Curve, white: float, levels: int, channels: int, dtype: str) -> Array:
    return curve(np.arange(levels)[:, None].repeat(channels, axis=1) / white).astype(dtype).T.copy()


@dataclass(frozen=True)
class Scaling:
    """The steps that need only a pixel."""

    channels: int
    dtype: str
    white: float = 1.0
    log_floor: float | None = None
    """If the log is taken, the intensity that stands in for zero."""
    curve: Curve | None = None
    """The way to linear light, if that is wanted."""

    def __call__(self, pixels: Array) -> Array:
        """(..., stored channels) to (..., channels). May return `pixels` itself."""
        stored, whole = pixels.shape[-1], pixels.dtype.kind != "f"
        values, white = (pixels, self.white) if self.curve is None else (self._linear(pixels, self.curve), 1.0)
        if stored > self.channels:
            values = self._luma(values, white)
        elif white != 1 or values.dtype != self.dtype or (values is pixels and self.log_floor is not None):
            values = np.divide(values, white, dtype=self.dtype, order="C")
        if self.log_floor is not None and whole:
            np.log(np.maximum(values, self.log_floor, out=values), out=values)
        elif self.log_floor is not None:
            take_log(values, self.log_floor)
        return values.repeat(self.channels, axis=-1) if stored < self.channels else values

    def _linear(self, pixels: Array, curve: Curve) -> Array:
        if pixels.dtype.kind != "u" or pixels.itemsize > 2:
            with np.errstate(invalid="ignore", over="ignore"):
                return curve(np.divide(pixels, self.white, dtype=self.dtype)).astype(self.dtype, copy=False)
        tables = _table(curve, self.white, 256**pixels.itemsize, pixels.shape[-1], self.dtype)
        if (tables == tables[0]).all():
            return np.asarray(tables[0].take(pixels))
        return np.stack([table.take(pixels[..., channel]) for channel, table in enumerate(tables)], axis=-1)

    def _luma(self, pixels: Array, white: float) -> Array:
        colors = pixels.reshape(-1, 3)
        weights = np.array(LUMA, self.dtype)
        luma = np.empty(len(colors), self.dtype)
        with np.errstate(invalid="ignore", over="ignore"):  # pixels that are not data are never cut
            for span in spans(len(colors), PIXELS_AT_ONCE):
                np.matmul(colors[span].astype(self.dtype, copy=False), weights, out=luma[span])
        luma /= sum(LUMA) * white
        return luma.reshape(*pixels.shape[:-1], 1)


def take_log(values: Array, floor: Array | float) -> None:
    """In place."""
    np.copyto(values, np.where(np.isfinite(floor), floor, 1), casting="same_kind", where=values <= 0)
    np.log(values, out=values)


def log_floors(images: Array) -> Array:
    """Floats have no step, so zero counts as half of its image's smallest positive value: infinite if it has none."""
    smallest: Array = np.min(images, axis=tuple(range(1, images.ndim)), keepdims=True, where=images > 0, initial=np.inf)
    return smallest / 2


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
