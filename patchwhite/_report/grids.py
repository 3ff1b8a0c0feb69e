"""A model's grids, as uint8 pictures at one pixel per value."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Fit
from patchwhite.stages.draw import BACKGROUND, Arrangement, arrange, enlarge, paint, shades_of

# Whitened values hardly compress, so these budgets are what bounds the size of the report.
BASIS_VALUES = 200_000
PATCH_VALUES = 80_000
FILE_WIDTH = 800
LABEL_HEIGHT, LETTER_WIDTH = 11, 6  # of Pillow's built-in bitmap font
FRAME_MS = 150


@dataclass(frozen=True)
class Sheet:
    """Tiles to be drawn, and what there is to tell of each."""

    shades: Array
    """(n, [frames,] h, w, c)"""
    bands: bool
    notes: Sequence[str] = field(default_factory=list)
    cut: Array | None = None
    columns: int | None = None

    @cached_property
    def arrangement(self) -> Arrangement:
        return arrange(self.shades.shape, self.columns, self.bands, (LABEL_HEIGHT, _label_width(self.shades.shape[-1])))

    @cached_property
    def picture(self) -> Array:
        picture = paint(self.shades, self.arrangement, self.cut)
        # Neighbours share the line between them, and no kept tile may look cut.
        for frame in [] if self.cut is None else self.arrangement.frames(~self.cut):
            picture[frame][[0, -1]] = picture[frame][:, [0, -1]] = BACKGROUND
        return _with_band_labels(picture, self.arrangement) if len(self.arrangement.corners) > 1 else picture

    def frames(self) -> list[Sheet]:
        """Of clips: a sheet for each moment."""
        return [Sheet(each, self.bands, self.notes, self.cut, self.columns) for each in self.shades.swapaxes(0, 1)]


def _label_width(n_bands: int) -> int:
    return LETTER_WIDTH * len(f"band {n_bands}")


def _with_band_labels(picture: Array, where: Arrangement) -> Array:
    from PIL import Image, ImageDraw, ImageFont, ImageOps

    overhang = max(0, _label_width(len(where.corners)) - where.panel[1])
    image = ImageOps.expand(Image.fromarray(picture), (0, 0, overhang, 0), "white")
    font = ImageFont.load_default_imagefont()
    for number, (top, left) in enumerate(where.corners, 1):
        ImageDraw.Draw(image).text((left, top - LABEL_HEIGHT), f"band {number}", "black", font)
    return np.asarray(image)


def png_bytes(picture: Array) -> bytes:
    from PIL import Image

    Image.fromarray(picture).save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def animation(pictures: Sequence[Array], kind: str) -> bytes:
    """An endless "GIF" or "PNG". It rests on the last frame, so that the jump back is not taken for motion."""
    from PIL import Image

    first, *rest = map(Image.fromarray, pictures)
    durations = [FRAME_MS] * len(rest) + [3 * FRAME_MS]
    first.save(file := io.BytesIO(), kind, save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()


def shape_of(model: Fit) -> Shape:
    if model._preprocessing.shape is None:
        raise PatchwhiteError(
            "this model was fitted on a matrix, so it has no patches to draw: give fit_matrix their patch_shape"
        )
    return model._preprocessing.shape


def has_bands(model: Fit) -> bool:
    return model._preprocessing.color == "bands"


def draw(model: Fit, rows: Array, notes: Sequence[str] = (), cut: Array | None = None) -> Sheet:
    return Sheet(shades_of(rows.reshape(-1, *shape_of(model))), has_bands(model), notes, cut)


def tiles_within(values: int, model: Fit, most: int) -> int:
    """A square number of tiles, which fills its grid. With more frames or panels, they would be too small to see."""
    *frames, _, _, channels = shape_of(model)
    most //= 4 if frames or channels > 3 else 1
    return max(2, math.isqrt(min(most, values // (3 if frames else 1) // len(model.mean)))) ** 2


def shown_eigenvectors(model: Fit) -> Array:
    """All of them or, if they are too many, the first ones and those on both sides of the cut."""
    room = tiles_within(BASIS_VALUES, model, most=256 if has_bands(model) or len(shape_of(model)) > 3 else 1024)
    if model.rank <= room or model.basis.kept.stop <= 0.9 * room:
        return np.arange(min(model.rank, room))
    stop = min(model.rank, model.basis.kept.stop + room // 8 + 1)
    around_cut = room // 4 + 1
    return np.append(np.arange(room - around_cut), np.arange(stop - around_cut, stop))


def eigenvectors(model: Fit) -> Sheet:
    shown, values = shown_eigenvectors(model), model.eigenvalues
    cut = (shown < model.basis.kept.start) | (shown >= model.basis.kept.stop)
    notes = [
        f"Eigenvector {place + 1}: eigenvalue {values[place]:.3g}, {share:.3g}% of the variance, {fate}"
        for place, share, fate in zip(
            shown, 100 * values[shown] / values.sum(), np.where(cut, "cut", "kept"), strict=True
        )
    ]
    return draw(model, model.basis.eigenvectors[shown], notes, cut if cut.any() else None)


def filters(model: Fit) -> Sheet:
    """Rows of the whitening matrix: for ZCA those of pixels all over the middle frame, for PCA the first ones."""
    *frames, height, width, channels = shape = shape_of(model)
    room = tiles_within(PATCH_VALUES, model, most=64)
    if not model.keeps_layout:
        rows, first = model.whitening[:room], model.basis.kept.start + 1
        return draw(model, rows, [f"The filter of component {first + place}" for place in range(len(rows))])
    side = max(1, math.isqrt(room // channels))
    down, across = (np.unique((np.arange(side) * 2 + 1) * length // (2 * side)) for length in (height, width))
    every = np.arange(len(model.mean)).reshape(-1, height, width, channels)
    outputs = every[len(every) // 2][np.ix_(down, across)].transpose(2, 0, 1).ravel()[:room]
    names = [*["frame"] * len(frames), "row", "column", *["channel"] * (channels > 1)]
    places = np.transpose(np.unravel_index(outputs, shape)) + 1
    notes = ["The filter of " + ", ".join(map("{} {}".format, names, place, strict=False)) for place in places]
    return draw(model, model.whitening[outputs], notes)


def shown_rows(model: Fit, total: int, values: int = PATCH_VALUES, most: int = 64) -> Array:
    """Which of so many patches are drawn: some from all over."""
    count = min(total, tiles_within(values, model, most))
    return (np.arange(count) * 2 + 1) * total // (2 * count)


def zoomed(picture: Array, zoom: int | None = None) -> Array:
    """Enlarged by a whole number: by default, to a size that is comfortable in an image viewer."""
    return enlarge(picture, zoom or max(1, FILE_WIDTH // max(picture.shape[:2])))
