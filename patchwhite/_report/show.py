"""Drawing a file of patches or learned atoms, however the tool that made it laid them out."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, block_rows, spans
from patchwhite._errors import PatchwhiteError, format_shape, import_zarr
from patchwhite._formats.array_files import read_array
from patchwhite._loading import load
from patchwhite._outputs.folder import written_files
from patchwhite._report import grids as pictures
from patchwhite._report.grids import Sheet, png_bytes
from patchwhite.model import Model
from patchwhite.stages.draw import square_of

VALUES = 2**20  # the most that is drawn unless asked: beyond it a grid cannot be taken in
MOST_TILES = 1024
LARGEST_SIDE = 64  # of an atom that a column could be: 10,000 rows are no 100x100 atoms


@dataclass(frozen=True)
class Request:
    """What the user says of the array, and which of its atoms are wanted."""

    patch: Shape | None
    atoms: str | None
    order: str | None
    planar: bool
    filters: bool
    sort: bool
    count: int | None


def read_tiles(path: Path, variable: str | None, model: Model | None, request: Request) -> tuple[Array, int, bool]:
    """Some (n, [frames,] h, w, c) tiles from all over the array, how many it has, and whether they are bands."""
    path = next((path / file for file in written_files(path) if file.startswith("patches.")), path)
    is_zarr = path.suffix == ".zarr" and path.is_dir()
    array: Any = import_zarr().open_array(path, mode="r") if is_zarr else read_array(path, variable)
    if array.ndim < 2 or not array.size:
        raise PatchwhiteError(f"{path} has shape {array.shape}: it must hold one patch or atom in each row")
    if request.filters and model is None:
        raise PatchwhiteError("--filters maps whitened filters to pixels, so it needs --model")
    # A run's own rows: their shape is known, and PCA's are not pixels.
    own = load(path.parent) if path.stem == "patches" and path.name in written_files(path.parent) else None
    known = model or own
    if known and (request.planar or request.patch not in (None, pictures.shape_of(known)[:-1])):
        raise PatchwhiteError(
            f"the model tells that the patches are {format_shape(pictures.shape_of(known))}: "
            "leave out --patch-size and --planar"
        )
    first = (request.atoms or ("rows" if own else _atoms_of(array.shape, model, request, path))) == "rows"
    atoms = array if first else np.moveaxis(np.asarray(array), -1, 0)

    def tiles_of(chosen: Array | slice) -> Array:
        some = np.asarray(atoms[chosen], np.float64)
        if model:
            return _through(model, some, request, path)
        return own.to_layout(some).reshape(-1, *pictures.shape_of(own)) if own else _unpacked(some, request, path)

    total, size = atoms.shape[0], tiles_of(slice(1)).size
    count = min(total, request.count or max(4, min(MOST_TILES, VALUES // size)))
    chosen = np.arange(count) * total // count
    if request.sort:
        blocks = (np.nan_to_num(tiles_of(some)).reshape(-1, size) for some in spans(total, block_rows(size)))
        chosen = np.argsort(-np.concatenate([np.vecdot(block, block) for block in blocks]), kind="stable")[:count]
    return tiles_of(chosen), total, bool(known and pictures.has_bands(known))


def _atoms_of(shape: Shape, model: Model | None, request: Request, path: Path) -> str:
    """Whether the first axis counts the atoms or the last, if one reading fits the shape better."""
    other = "columns" if len(shape) == 2 else "last"
    as_rows, as_last = (_fit(each, model, request) for each in (shape[1:], shape[:-1]))
    if len(shape) == 2 and not model and (in_columns := _shape_of(shape[:1], request)):
        # Many a count of rows happens to be a square, or a multiple of the patch.
        as_last *= in_columns[-1] <= 3 if request.patch else 3 <= in_columns[0] <= LARGEST_SIDE
    if as_rows == as_last > 0:
        raise PatchwhiteError(
            f"{path} has shape {shape}, which could be {shape[0]:,} atoms of {format_shape(shape[1:])} values or "
            f"{shape[-1]:,} "
            f"of {format_shape(shape[:-1])}: say where the atoms are, with --atoms rows or --atoms {other}"
        )
    return "rows" if as_rows >= as_last else other


def _fit(atom: Shape, model: Model | None, request: Request) -> int:
    """How well an atom could have this shape: 0 for not at all, 1 for possibly, 2 for plainly."""
    if model:
        return 2 * (atom in _shapes_in(model))
    if (shape := _shape_of(atom, request)) is None:
        return 0
    height, width, channels = shape[-3:]
    if request.patch or height == width:
        return 1 + (channels in (1, 3))
    oblong = channels in (1, 3) and max(height, width) <= 4 * min(height, width)
    return int(oblong or (_may_be_planar(atom) and atom[0] <= LARGEST_SIDE))


def _may_be_planar(atom: Shape) -> bool:
    return len(atom) == 3 and atom[0] != atom[1] == atom[2] not in (1, 3)


def _shapes_in(model: Model) -> list[Shape | None]:
    return [(model._n_outputs,), *([model.patch_shape, model._preprocessing.shape] if model.keeps_layout else [])]


def _stored_axes(sides: int, request: Request) -> list[int]:
    """The order in which the file has an atom's axes, which are numbered as in ([frames,] h, w, c)."""
    axes = list(range(sides + 1))
    if request.planar:
        return [sides, *axes[:-1]]
    return [*axes[1:], 0] if request.order == "F" and sides == 3 else axes  # MATLAB's movies have their frames last


def _shape_of(atom: Shape, request: Request) -> Shape | None:
    """The ([frames,] h, w, c) of a stored atom; None if it cannot be one."""
    if len(atom) == 1:
        if not request.patch:
            return square_of(atom[0])
        channels, rest = divmod(atom[0], math.prod(request.patch))
        return None if rest else (*request.patch, channels)
    sides = len(request.patch) if request.patch else 2 + (len(atom) > 3)
    axes = _stored_axes(sides, request)
    if len(atom) == sides:
        axes.remove(sides)
    if len(axes) != len(atom):
        return None
    shape = tuple(dict(zip(axes, atom, strict=True)).get(axis, 1) for axis in range(sides + 1))
    return shape if request.patch in (None, shape[:-1]) else None


def _unpacked(atoms: Array, request: Request, path: Path) -> Array:
    atom = atoms.shape[1:]
    if (shape := _shape_of(atom, request)) is None:
        what = f"patches of {format_shape(request.patch)}" if request.patch else "square gray or RGB patches"
        raise PatchwhiteError(
            f"{path} has atoms of {format_shape(atom)} values, which are not {what}: give their --patch-size, "
            "or --model if they are whitened"
        )
    if _may_be_planar(atom) and not (request.patch or request.planar):
        raise PatchwhiteError(
            f"{path} has atoms of {format_shape(atom)}, whose first axis could be channels or frames: "
            f"say which, with --planar or --patch-size {format_shape(atom)}"
        )
    if (
        len(atom) == 1
        and path.suffix.lower() == ".mat"
        and not (request.order or request.planar)
        and (len(shape) > 3 or shape[-1] > 1 or shape[0] != shape[1])
    ):
        raise PatchwhiteError(f"{path} may be in MATLAB's order or in NumPy's: say which, with --order F or --order C")
    axes = _stored_axes(len(shape) - 1, request)
    if len(atom) == 1 and request.order == "F":
        axes.reverse()
    stored = atoms.reshape(-1, *(shape[axis] for axis in axes))
    return stored.transpose(0, *(1 + np.argsort(axes)))


def _through(model: Model, atoms: Array, request: Request, path: Path) -> Array:
    """Whitened atoms or filters in pixels. They are directions, not data, so no mean is added."""
    shape, size = pictures.shape_of(model), model._n_outputs
    if atoms.shape[1:] not in _shapes_in(model):
        raise PatchwhiteError(
            f"{path} has atoms of {format_shape(atoms.shape[1:])} values, and this model's whitened rows have {size}: "
            "use the model that whitened the data, and check --atoms"
        )
    if atoms.ndim == 2 and request.order == "F" and model.keeps_layout:  # as the model's .mat export orders them
        atoms = atoms.reshape(-1, *shape, order="F")
    to_pixels = model._filters()[0].reshape(size, -1) if request.filters else model.dewhitening.T
    tiles: Array = (atoms.reshape(-1, size) @ to_pixels).reshape(-1, *shape)
    return tiles


def encoded(sheet: Sheet, suffix: str, zoom: int | None) -> bytes:
    """The file of a grid."""
    if suffix == ".gif":
        if sheet.shades.ndim < 5:
            raise PatchwhiteError("a .gif is for movie atoms: give three sides to --patch-size, or write a .png")
        return pictures.animation([pictures.zoomed(frame.picture, zoom) for frame in sheet.frames()], "GIF")
    picture = pictures.zoomed(sheet.picture, zoom)
    if suffix == ".png":
        return png_bytes(picture)
    from patchwhite._report import canvas, charts

    with canvas.house_style():
        charts.picture(picture).savefig(file := io.BytesIO(), format=suffix[1:])
    return file.getvalue()
