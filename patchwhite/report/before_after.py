"""Whole images beside their filtered selves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from patchwhite.arrays import Array
from patchwhite.report.canvas import Canvas, house_style, literal, png_of
from patchwhite.report.contents import PREVIEW
from patchwhite.stages.grid import enlarge

DPI, GAP, TITLE = 100, 12, 30


def write_before_after(path: Path, pairs: Mapping[str, tuple[Array, Array]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with house_style():
        path.write_bytes(png_of(before_after(pairs)))


def before_after(pairs: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Each named (before, after) pair of images on a row, pixel for pixel."""
    rows = {name: (_shown(before, False), _shown(after, True)) for name, (before, after) in pairs.items()}
    column = max(PREVIEW[1], *(before.shape[1] for before, _ in rows.values())) + GAP
    width, height = 2 * column + GAP, GAP + sum(len(before) + TITLE for before, _ in rows.values())
    figure, top = Canvas((width / DPI, height / DPI), dpi=DPI), height
    for name, pictures in rows.items():
        top -= len(pictures[0]) + TITLE
        for left, picture, title in zip((GAP, GAP + column), pictures, (name, "whitened"), strict=True):
            axes = figure.add_axes((left / width, top / height, picture.shape[1] / width, len(picture) / height))
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest", origin="upper")
            axes.set_axis_off()
            text, as_written = literal(title, 52)
            figure.text(left / width, (top + len(picture) + 7) / height, text, **as_written)
    return figure


def _shown(image: Array, about_zero: bool) -> Array:
    """In 0-1, with the extreme half percent clipped. Of other than three channels, the first."""
    image = np.atleast_3d(image)
    image = image if image.shape[2] == 3 else image[..., 0]
    known = image[np.isfinite(image)]
    low, high = np.percentile(known, [0.5, 99.5]) if known.size else (0, 1)
    if about_zero:
        low, high = -max(-low, high), max(-low, high)
    shades = np.nan_to_num(np.clip((image - low) / ((high - low) or 1), 0, 1), nan=0)
    return enlarge(shades, max(1, min(PREVIEW[0] // image.shape[0], PREVIEW[1] // image.shape[1])))
