"""A model's grids, as uint8 pictures at one pixel per value."""

import math
from typing import TYPE_CHECKING

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError
from patchwhite.stages.draw import enlarge, grid

if TYPE_CHECKING:
    from patchwhite.model import Model

# Whitened values hardly compress, so these budgets are what bounds the size of the report.
BASIS_VALUES = 300_000
PATCH_VALUES = 80_000
FILE_WIDTH = 800


def shape_of(model: "Model") -> Shape:
    if model._statistics.shape is None:
        raise PatchwhiteError("this model was fitted on a matrix, so it has no patches to draw")
    return model._statistics.shape


def draw(model: "Model", rows: Array, highlight: Array | None = None) -> Array:
    return grid(rows, shape_of(model), bands=model.settings["color"] == "bands", highlight=highlight)


def tiles_within(values: int, model: "Model", most: int) -> int:
    """A square number of tiles, which fills its grid."""
    if model.settings["color"] == "bands" and shape_of(model)[2] > 3:
        most //= 4  # with a panel for each band, more would be too small to see
    return max(2, math.isqrt(min(most, values // len(model.mean)))) ** 2


def shown_eigenvectors(model: "Model") -> Array:
    """All of them or, if they are too many, the first ones and those on both sides of the cut."""
    room = tiles_within(BASIS_VALUES, model, most=1024 if model.settings["color"] != "bands" else 256)
    if model.rank <= room or model.basis.kept.stop <= 0.9 * room:
        return np.arange(min(model.rank, room))
    stop = min(model.rank, model.basis.kept.stop + room // 8 + 1)
    around_cut = room // 4 + 1
    return np.append(np.arange(room - around_cut), np.arange(stop - around_cut, stop))


def eigenvectors(model: "Model") -> Array:
    shown = shown_eigenvectors(model)
    dropped = (shown < model.basis.kept.start) | (shown >= model.basis.kept.stop)
    return draw(model, model.basis.eigenvectors[shown], dropped if dropped.any() else None)


def filters(model: "Model") -> Array:
    """Rows of the whitening matrix: for ZCA those of pixels all over the patch, for PCA the first ones."""
    height, width, channels = shape_of(model)
    room = tiles_within(PATCH_VALUES, model, most=64)
    outputs = np.arange(len(model.whitening))[:room]
    if model.keeps_layout:
        side = max(1, math.isqrt(room // channels))
        down, across = (np.unique((np.arange(side) * 2 + 1) * length // (2 * side)) for length in (height, width))
        every = np.arange(height * width * channels).reshape(height, width, channels)
        outputs = every[np.ix_(down, across)].transpose(2, 0, 1).ravel()[:room]
    return draw(model, model.whitening[outputs])


def shown_patches(model: "Model", patches: Array, values: int = PATCH_VALUES, most: int = 64) -> Array:
    """Some rows from all over `patches`."""
    count = min(len(patches), tiles_within(values, model, most))
    return np.asarray(patches[(np.arange(count) * 2 + 1) * len(patches) // (2 * count)], np.float64)


def raw(model: "Model", patches: Array) -> Array:
    return draw(model, _about_own_mean(model.normalize(patches, prepared=True)))


def reconstructed(model: "Model", patches: Array) -> Array:
    return draw(model, _about_own_mean(model.inverse_transform(model.transform(patches, prepared=True))))


def whitened(model: "Model", patches: Array) -> Array:
    return draw(model, model.to_layout(model.transform(patches, prepared=True)))


def zoomed(picture: Array) -> Array:
    """Enlarged by a whole number, to a size that is comfortable in an image viewer."""
    return enlarge(picture, max(1, FILE_WIDTH // max(picture.shape[:2])))


def _about_own_mean(rows: Array) -> Array:
    """Where means were not removed, every tile would be brighter than mid-gray."""
    centered: Array = rows - rows.mean(axis=1, keepdims=True)
    return centered
