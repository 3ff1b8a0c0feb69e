"""Stage 5: patches as one picture."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, Shape, as_numbers, is_tensor
from patchwhite._errors import PatchwhiteError

BACKGROUND = 32  # far from mid-gray, so that an empty cell is not taken for a flat patch
HIGHLIGHT = (230, 120, 20)
PANEL_GAP = 4
STRIP_GAP = 3  # wider than the line between a clip's frames, so that each clip reads as one strip

Scale = Literal["tile", "shared"]


def grid(
    patches: ArrayLike,
    patch_shape: int | Sequence[int] | None = None,
    *,
    scale: Scale = "tile",
    columns: int | None = None,
    zoom: int = 1,
    bands: bool = False,
    clips: bool = False,
    highlight: ArrayLike | None = None,
) -> Array:
    """Draw patches side by side, as a uint8 picture in which zero is mid-gray. A clip is a strip of its frames.

    Args:
        patches: (n, d) rows or (n, [frames,] h, w[, c]) tiles. A tensor has its channels first.
        patch_shape: ([frames,] h, w[, c]) of the rows. Square gray and RGB patches need none.
        scale: whether the largest magnitude of each "tile", or the "shared" one, reaches black or white.
        columns: tiles in a row; by default the grid is about square.
        zoom: the side of each pixel.
        bands: three sides are (h, w, c), and even three channels are drawn as a gray panel each.
        clips: three sides are (frames, h, w).
        highlight: (n,) booleans; these tiles get an orange frame.

    >>> grid([[-1, 0, 0, 3]])[1:-1, 1:-1]
    array([[ 85, 128],
           [128, 255]], dtype=uint8)
    """
    if scale not in ("tile", "shared") or zoom < 1 or (columns is not None and columns < 1):
        raise PatchwhiteError('scale must be "tile" or "shared", and zoom and columns at least 1')
    shades = shades_of(as_tiles(patches, patch_shape, bands=bands, clips=clips), scale)
    if highlight is not None and np.shape(highlight) != (len(shades),):
        raise PatchwhiteError(f"highlight needs one boolean for each of the {len(shades)} tiles")
    return enlarge(paint(shades, arrange(shades.shape, columns, bands), highlight), zoom)


def enlarge(picture: Array, zoom: int) -> Array:
    return picture.repeat(zoom, axis=1).repeat(zoom, axis=0)


def as_tiles(
    patches: ArrayLike, patch_shape: int | Sequence[int] | None, *, bands: bool = False, clips: bool = False
) -> Array:
    """(n, [frames,] h, w, c), from rows or tiles."""
    array = as_numbers(patches, "patches")
    axes_with_channels = 5 if clips else 4
    if is_tensor(patches) and array.ndim >= axes_with_channels and _has_channels_first(array.shape[1:], bands):
        array = np.moveaxis(array, 1, -1)
    if not 2 <= array.ndim <= 5 or not array.size:
        raise PatchwhiteError(f"patches must be (n, d) or (n, [frames,] h, w[, c]), with n > 0, not {array.shape}")
    given = (patch_shape, patch_shape) if isinstance(patch_shape, int | np.integer) else patch_shape
    size = array[0].size
    if given is None and not (given := array.shape[1:] if array.ndim > 2 else square_of(size)):
        raise PatchwhiteError(f"rows of {size} values are not square gray or RGB patches: give their shape")
    shape = tuple(map(int, given))
    is_clip = len(shape) == 4 or (len(shape) == 3 and (clips or (not bands and _is_clip(shape))))
    sides = shape[: 2 + is_clip]
    fits = 2 + clips <= len(shape) <= 4 and min(shape) > 0 and size % math.prod(shape) == 0
    if (
        not fits
        or (shape != sides and size != math.prod(shape))
        or array.shape[1:][: len(sides)] not in [(size,), sides]
    ):
        raise PatchwhiteError(
            f"patches of shape {array.shape} are not rows or ([frames,] h, w[, c]) tiles of patch_shape {shape}. "
            "PCA-whitened rows are not pixels: draw model.to_layout(rows)"
        )
    return array.reshape(len(array), *sides, -1)


def _has_channels_first(shape: Shape, bands: bool) -> bool:
    return shape[0] in (1, 3) or (bands and shape[0] < shape[-1])


def _is_clip(shape: Shape) -> bool:
    """Whether three sides are (frames, h, w) rather than (h, w, c). The square pair is taken for h and w."""
    first, second, last = shape
    if last not in (1, 3) and first != second == last:
        return True
    if last <= 4 or first == second != last:
        return False
    raise PatchwhiteError(
        f"the shape {shape} could be (frames, h, w) or (h, w, channels): say which, with clips=True or bands=True"
    )


def square_of(size: int) -> Shape | None:
    """The square gray or RGB patch of so many values."""
    sides = ((math.isqrt(size // channels), channels) for channels in (1, 3))
    return next(((side, side, channels) for side, channels in sides if side * side * channels == size), None)


def shades_of(tiles: Array, scale: Scale = "tile") -> Array:
    values = np.nan_to_num(tiles.astype(np.float64), copy=False, nan=0, posinf=0, neginf=0)
    peaks = np.abs(values).max(axis=tuple(range(scale == "tile", tiles.ndim)), keepdims=True)
    shades: Array = np.rint(127.5 + 127.5 * values / np.where(peaks > 0, peaks, 1))
    return shades.astype(np.uint8)


class Arrangement(NamedTuple):
    """Where the tiles lie in a picture. Sizes and places are (down, across), in pixels."""

    n_tiles: int
    columns: int
    tile: tuple[int, int]
    gap: int
    panel: tuple[int, int]
    corners: list[tuple[int, int]]
    """Of each panel: one for gray or RGB, and else one for each band."""

    def frames(self, tiles: ArrayLike) -> list[tuple[slice, slice]]:
        """In every panel, these tiles with the line around each."""
        (height, width), gap = self.tile, self.gap
        places = [divmod(tile, self.columns) for tile in np.flatnonzero(tiles).tolist()]
        firsts = (
            (top + row * (height + gap) + gap - 1, left + column * (width + gap) + gap - 1)
            for top, left in self.corners
            for row, column in places
        )
        return [(slice(top, top + height + 2), slice(left, left + width + 2)) for top, left in firsts]


def arrange(shape: Shape, columns: int | None, bands: bool, label: Shape = (0, 0)) -> Arrangement:
    """For (n, [frames,] h, w, c) tiles. If there are several panels, each has room above it for a `label`'s size."""
    count, *frames, height, width, channels = shape
    width, gap = (frames[0] * (width + 1) - 1, STRIP_GAP) if frames else (width, 1)
    square = math.sqrt(count * height / width)
    columns = columns or min(count, max(1, round(square)) if frames else math.ceil(square))
    panel = -(-count // columns) * (height + gap) + gap, columns * (width + gap) + gap
    panels = 1 if channels == 3 and not bands else channels
    across, headroom = panels if panels <= 3 else math.ceil(math.sqrt(panels)), label[0] * (panels > 1)
    down_by, across_by = headroom + panel[0] + PANEL_GAP, max(panel[1], label[1]) + PANEL_GAP
    places = (divmod(place, across) for place in range(panels))
    corners = [(headroom + row * down_by, column * across_by) for row, column in places]
    return Arrangement(count, columns, (height, width), gap, panel, corners)


def paint(shades: Array, where: Arrangement, highlight: ArrayLike | None = None) -> Array:
    """The panels on white."""
    if shades.ndim == 5:
        lined = np.pad(shades, ((0, 0), (0, 0), (0, 0), (0, 1), (0, 0)), constant_values=BACKGROUND)
        shades = lined.swapaxes(1, 2).reshape(len(shades), where.tile[0], -1, shades.shape[-1])[:, :, :-1]
    panels = np.split(shades, len(where.corners), axis=3)
    size = np.max(where.corners, axis=0) + where.panel
    picture = np.full((*size, panels[0].shape[3] if highlight is None else 3), 255, np.uint8)
    for top, left in where.corners:
        picture[top : top + where.panel[0], left : left + where.panel[1]] = BACKGROUND
    for frame in [] if highlight is None else where.frames(highlight):
        picture[frame] = HIGHLIGHT
    for frame, tile in zip(where.frames(np.ones(len(shades))), chain(*panels), strict=True):
        picture[frame][1:-1, 1:-1] = tile
    return picture[..., 0] if picture.shape[2] == 1 else picture
