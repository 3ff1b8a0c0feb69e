"""From stored pixel values to intensities: the one conversion, for whole images and for cut patches alike."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from patchwhite._arrays import Array, Curve, Values, spans

# BT.601, in thousandths. Whole weights are exact in floating point, so RGB gray equals gray.
LUMA = (299, 587, 114)
PIXELS_AT_ONCE = 2**16


class PixelFormula(Protocol):
    def apply(self, values: Values, out: Values = None) -> Values: ...


@dataclass(frozen=True)
class Conversion:
    """All that needs only a pixel: division by the full scale, a curve, the mix of colors, and then further steps.

    So it can wait until it is known which are fewer, an image's pixels or those of its patches.
    """

    channels: int
    dtype: str
    full_scale: float = 1.0
    """The stored value that becomes 1."""
    curve: Curve | None = None
    steps: tuple[PixelFormula, ...] = ()

    def __call__(self, pixels: Array) -> Array:
        """The (..., channels) intensities of (..., stored channels) pixels; `pixels` themselves if they are that."""
        values, full_scale = pixels, self.full_scale
        if self.curve is not None:
            values, full_scale = self._through_curve(pixels, self.curve), 1.0
        if values.shape[-1] > self.channels:
            values = self._luma(values, full_scale)
        elif full_scale != 1 or values.dtype != self.dtype:
            values = np.divide(values, full_scale, dtype=self.dtype, order="C")
        for step in self.steps:
            with np.errstate(invalid="ignore", divide="ignore"):  # pixels that are not data are never cut
                values = step.apply(values, None if values is pixels else values)
        if values.shape[-1] < self.channels:
            values = values.repeat(self.channels, axis=-1)
        return values

    def of_tensor(self, values: Values) -> Values:
        """The same for a tensor of floats that has the right channels already."""
        values = values / self.full_scale
        if self.curve is not None:
            values = self.curve(values)
        for step in self.steps:
            values = step.apply(values)
        return values

    def _through_curve(self, pixels: Array, curve: Curve) -> Array:
        if pixels.dtype.kind != "u" or pixels.itemsize > 2:
            with np.errstate(invalid="ignore", over="ignore"):
                return curve(np.divide(pixels, self.full_scale, dtype=self.dtype)).astype(self.dtype, copy=False)
        tables = _tables(curve, self.full_scale, 256**pixels.itemsize, pixels.shape[-1], self.dtype)
        if (tables == tables[0]).all():
            return np.asarray(tables[0].take(pixels))
        return np.stack([table.take(pixels[..., channel]) for channel, table in enumerate(tables)], axis=-1)

    def _luma(self, pixels: Array, full_scale: float) -> Array:
        colors = pixels.reshape(-1, 3)
        weights = np.array(LUMA, self.dtype)
        luma = np.empty(len(colors), self.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            for span in spans(len(colors), PIXELS_AT_ONCE):
                some = colors[span].astype(self.dtype, copy=False)
                np.matmul(some, weights, out=luma[span])
        luma /= sum(LUMA) * full_scale
        return luma.reshape(*pixels.shape[:-1], 1)


@lru_cache(maxsize=16)
def _tables(curve: Curve, full_scale: float, levels: int, channels: int, dtype: str) -> Array:
    """(channels, levels): the curve at every stored value."""
    return curve(np.arange(levels)[:, None].repeat(channels, axis=1) / full_scale).astype(dtype).T.copy()
