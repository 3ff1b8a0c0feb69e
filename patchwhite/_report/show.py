"""Drawing a file of patches or learned atoms."""

import math
from pathlib import Path

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.folder import written_files
from patchwhite._io.formats.array_files import read_array
from patchwhite._io.rows import import_zarr
from patchwhite.model import Model, load
from patchwhite.stages.draw import Scale, as_tiles, enlarge, grid

VALUES = 2**20  # the most that is drawn unless asked: beyond it a grid cannot be taken in
MOST_TILES = 1024


def read_tiles(
    path: Path, variable: str | None, model: Model | None, patch: tuple[int, ...] | None, count: int | None
) -> tuple[Array, int, bool]:
    """Up to `count` (n, h, w, c) tiles from all over the array, how many it has, and whether they are bands."""
    path = next((path / file for file in written_files(path) if file.startswith("patches.")), path)
    is_zarr = path.suffix == ".zarr" and path.is_dir()
    array = import_zarr().open_array(path, mode="r") if is_zarr else read_array(path, variable)
    if array.ndim < 2 or not array.size:
        raise PatchwhiteError(f"{path} has shape {array.shape}: it must hold one patch or atom in each row")
    total = array.shape[0]
    count = min(total, count or max(4, min(MOST_TILES, VALUES // math.prod(array.shape[1:]))))
    rows = np.asarray(array[np.arange(count) * total // count])
    if model is not None:
        return _in_pixels(model, rows, path), total, model.settings["color"] == "bands"
    if path.name in written_files(path.parent) and path.stem == "patches":
        own = load(path.parent)  # a run's own rows: their shape is known, and PCA's are not pixels
        return as_tiles(own.to_layout(rows), own._statistics.shape), total, own.settings["color"] == "bands"
    return as_tiles(rows, patch), total, False


def draw_tiles(tiles: Array, scale: Scale, columns: int | None, zoom: int | None, bands: bool) -> Array:
    from patchwhite._report.grids import zoomed

    picture = grid(tiles, scale=scale, columns=columns, bands=bands)
    return enlarge(picture, zoom) if zoom else zoomed(picture)


def _in_pixels(model: Model, atoms: Array, path: Path) -> Array:
    """Atoms are directions, not data, so no mean is added."""
    size = len(model.whitening)
    if model._statistics.shape is None:
        raise PatchwhiteError("this model was fitted on a matrix, so its atoms have no pixels")
    if atoms.shape[1:] not in [(size,), model.patch_shape if model.keeps_layout else None]:
        raise PatchwhiteError(
            f"{path} has rows of shape {atoms.shape[1:]}, and this model's whitened rows have {size} values: "
            "save one atom in each row"
        )
    return as_tiles(atoms.reshape(-1, size) @ model.dewhitening.T, model._statistics.shape)
