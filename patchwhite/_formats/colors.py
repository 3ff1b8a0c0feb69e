"""From the ways in which files store color to plain RGB."""

import numpy as np

from patchwhite._arrays import Array


def from_cmyk(inks: Array, top: float) -> Array:
    """Without a profile, as Pillow does it."""
    light = top - inks.astype(np.result_type(inks, np.float32))
    colors = light[..., :3] * (light[..., 3:4] / top)
    return np.asarray(colors if inks.dtype.kind == "f" else np.rint(colors), inks.dtype)


def unpremultiplied(colors: Array, alpha: Array, top: float) -> Array:
    """Where `alpha`, of one channel, is zero, the colors stay."""
    straight = np.divide(colors * np.float64(top), alpha, out=colors.astype(np.float64), where=alpha != 0)
    return np.asarray(straight if colors.dtype.kind == "f" else np.minimum(straight, top), colors.dtype)


def marked_by_palette(colors: Array, indices: Array, shows_black: bool | None = None) -> Array:
    """Black is the background, wherever it stands in the palette. Without black, the first color is, unless white.

    `shows_black` is about the whole image, for when these pixels are only a part of it.
    """
    shown = np.asarray(colors[..., :3].any(axis=3))
    if shows_black or not shown.all():
        return shown
    high_bytes = colors[..., :3] >> 8 * (colors.itemsize - 1)  # a TIFF's palette has 16 bits
    return np.asarray((indices != 0) | (high_bytes == 255).all(axis=3))
