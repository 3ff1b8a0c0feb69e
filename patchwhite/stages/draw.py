"""Stage 5: patches as one picture."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, as_numbers
from patchwhite._errors import PatchwhiteError

BACKGROUND = 32  # far from mid-gray, so that an empty cell is not taken for a flat patch
HIGHLIGHT = (230, 120, 20)
PANEL_GAP = 4

Scale = Literal["tile", "shared"]


def grid(
    patches: ArrayLike,
    patch_shape: int | Sequence[int] | None = None,
    *,
    scale: Scale = "tile",
    columns: int | None = None,
    zoom: int = 1,
    bands: bool = False,
    highlight: ArrayLike | None = None,
) -> Array:
    """Draw patches side by side, as a uint8 picture in which zero is mid-gray.

    Args:
        patches: (n, d) rows or (n, h, w[, c]) tiles.
        patch_shape: (h, w[, c]) of the rows. Square gray and RGB patches need none.
        scale: whether the largest magnitude of each "tile", or the "shared" one, reaches black or white.
        columns: tiles in a row; by default the grid is about square.
        zoom: the side of each pixel.
        bands: draw three channels as three gray panels, as other channel counts always are.
        highlight: (n,) booleans; these tiles get an orange frame.

    >>> grid([[-1, 0, 0, 3]])[1:-1, 1:-1]
    array([[ 85, 128],
           [128, 255]], dtype=uint8)
    """
    if scale not in ("tile", "shared") or zoom < 1 or (columns is not None and columns < 1):
        raise PatchwhiteError('scale must be "tile" or "shared", and zoom and columns at least 1')
    shades = _shades(as_tiles(patches, patch_shape), scale)
    count, height, width, channels = shades.shape
    columns = columns or min(count, math.ceil(math.sqrt(count * height / width)))
    framed = None if highlight is None else np.flatnonzero(highlight)
    panels = [shades] if channels == 3 and not bands else np.split(shades, channels, axis=3)
    picture = _mosaic(np.stack([_panel(tiles, columns, framed) for tiles in panels]))
    return enlarge(picture[..., 0] if picture.shape[2] == 1 else picture, zoom)


def enlarge(picture: Array, zoom: int) -> Array:
    return picture.repeat(zoom, axis=1).repeat(zoom, axis=0)


def as_tiles(patches: ArrayLike, patch_shape: int | Sequence[int] | None) -> Array:
    """(n, h, w, c), from rows or tiles."""
    array = as_numbers(patches, "patches")
    if array.ndim not in (2, 3, 4) or not array.size:
        raise PatchwhiteError(f"patches must be (n, d) or (n, h, w[, c]), with n > 0, not {array.shape}")
    shape = (patch_shape, patch_shape) if isinstance(patch_shape, int) else patch_shape
    if shape is None:
        shape = array.shape[1:] if array.ndim > 2 else _square(array.shape[1])
    shape, size = tuple(shape), array[0].size
    fits = len(shape) in (2, 3) and min(shape) > 0 and size % math.prod(shape) == 0
    if not fits or (len(shape) == 3 and size != math.prod(shape)) or array.shape[1:3] not in [(size,), shape[:2]]:
        raise PatchwhiteError(
            f"patches of shape {array.shape} are not rows or (h, w[, c]) tiles of patch_shape {shape}. "
            "PCA-whitened rows are not pixels: draw model.to_layout(rows)"
        )
    return array.reshape(len(array), *shape[:2], -1)


def _square(size: int) -> tuple[int, int, int]:
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if side * side * channels == size:
            return side, side, channels
    raise PatchwhiteError(f"rows of {size} values are not square gray or RGB patches: give their shape")


def _shades(tiles: Array, scale: Scale) -> Array:
    values = np.nan_to_num(tiles.astype(np.float64), nan=0, posinf=0, neginf=0)
    peaks = np.abs(values).max(axis=(1, 2, 3) if scale == "tile" else None, keepdims=True)
    shades: Array = np.rint(127.5 + 127.5 * values / np.where(peaks > 0, peaks, 1))
    return shades.astype(np.uint8)


def _panel(tiles: Array, columns: int, framed: Array | None) -> Array:
    count, height, width, channels = tiles.shape
    shape = (-(-count // columns) * (height + 1) + 1, columns * (width + 1) + 1)
    panel = np.full((*shape, channels if framed is None else 3), BACKGROUND, np.uint8)
    rows, places = np.divmod(np.arange(count), columns)
    tops, lefts = rows * (height + 1), places * (width + 1)
    for index in [] if framed is None else framed:
        panel[tops[index] : tops[index] + height + 2, lefts[index] : lefts[index] + width + 2] = HIGHLIGHT
    for top, left, tile in zip(tops + 1, lefts + 1, tiles, strict=True):
        panel[top : top + height, left : left + width] = tile
    return panel


def _mosaic(panels: Array) -> Array:
    """The panels in reading order, on white."""
    count, height, width, channels = panels.shape
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = -(-count // columns)
    padding = ((0, rows * columns - count), (0, PANEL_GAP), (0, PANEL_GAP), (0, 0))
    cells = np.pad(panels, padding, constant_values=255)
    sheet = cells.reshape(rows, columns, height + PANEL_GAP, width + PANEL_GAP, channels).swapaxes(1, 2)
    return sheet.reshape(rows * (height + PANEL_GAP), -1, channels)[:-PANEL_GAP, :-PANEL_GAP]
