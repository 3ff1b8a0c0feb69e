"""Arrays in .npy, .npz, .mat and HDF5 files. Nothing is ever unpickled."""

import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, by
from patchwhite._io.axes import Index, array_layout, axes_of
from patchwhite._io.source import File, Layout, ReadOptions, UnreadableError, decoding, kept_open, on_disk

MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, slots=True)
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[File, Index], Array]
    """Takes one index for each axis; `()` reads it all."""


def find_variable(file: File, wanted: str | None, fitted: str | None = None) -> Variable:
    """The array called `wanted`, or else the file's only one with two or more real axes."""
    name, path = file.name, str(file.path)
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return _npy(path)
    listed = {".npz": _npz, ".mat": _mat}.get(suffix, _hdf5)(path)
    variables = {key: each for key, each in listed.items() if each.dtype.kind in "buif"}
    candidates = [key for key, each in variables.items() if sum(length > 1 for length in each.shape) >= 2]
    chosen = wanted.lstrip("/") if wanted else candidates[0] if len(candidates) == 1 else (fitted or "").lstrip("/")
    if chosen in variables:
        return variables[chosen]
    if not candidates and not wanted:
        raise ValueError("it holds no array of numbers with two or more axes")
    options = ", ".join(f"{key} ({by(variables[key].shape)})" for key in candidates[:20])
    fault = f"has no array of numbers called '{wanted}'" if wanted else "holds several arrays"
    raise PatchwhiteError(f"{name} {fault}: set variable to one of {options}")


def _npy(path: str) -> Variable:
    array = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "buif":
        raise ValueError(f"it holds {array.dtype} values")
    return Variable(array.shape, array.dtype, _read_npy)


def _read_npy(file: File, index: Index) -> Array:
    # Mapped anew for each read, so that the pages it touched leave memory with it.
    mapped: Array = np.lib.format.open_memmap(str(file.path), "r")
    return mapped[index]


def _npz(path: str) -> dict[str, Variable]:
    variables = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                short = np.lib.format.read_magic(stream) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
                shape, _, dtype = header(stream)
            key = member.removesuffix(".npy")
            variables[key] = Variable(shape, dtype, partial(_read_whole, _load_npz, key))
    return variables


def _load_npz(path: str, key: str) -> Array:
    with np.load(path, allow_pickle=False) as archive:
        return np.asarray(archive[key])


def _mat(path: str) -> dict[str, Variable]:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:  # version 7.3
        return _hdf5(path, matlab=True)
    return {
        key: Variable(shape, np.dtype(MATLAB_NUMBERS[kind]), partial(_read_whole, _load_mat, key))
        for key, shape, kind in matlab.whosmat(path)
        if kind in MATLAB_NUMBERS
    }


def _load_mat(path: str, key: str) -> Array:
    from scipy.io import loadmat, whosmat

    array = np.asarray(loadmat(path, variable_names=[key])[key])
    if array.dtype.kind == "c":
        raise ValueError(f"{key} holds complex values")
    # MATLAB saves a double array of small whole numbers as uint8, which here would be scaled by 255.
    kind = next(kind for name, _, kind in whosmat(path) if name == key)
    return array.astype(MATLAB_NUMBERS[kind], copy=False)


def _hdf5(path: str, matlab: bool = False) -> dict[str, Variable]:
    import h5py

    variables = {}

    def note(key: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or not item.shape:
            return
        if matlab and (key.startswith("#") or item.attrs.get("MATLAB_class") == b"char"):
            return
        shape = item.shape[::-1] if matlab else item.shape
        variables[key] = Variable(shape, item.dtype, partial(_read_hdf5, key, matlab))

    with h5py.File(path, "r") as file:
        file.visititems(note)
    return variables


def _read_hdf5(key: str, matlab: bool, source: File, index: Index) -> Array:
    import h5py

    with h5py.File(source.path, "r") as file:
        # MATLAB writes column by column, so HDF5 shows its axes reversed.
        return np.asarray(file[key][index[::-1]].T if matlab else file[key][index])


def _read_whole(load: Callable[[str, str], Array], key: str, file: File, index: Index) -> Array:
    """These formats can only be read whole, so the array is kept for the next task."""
    with kept_open((file, key), lambda: nullcontext(load(str(file.path), key))) as array:
        return array[index]


def describe(file: File, options: ReadOptions) -> list[Layout]:
    variable = find_variable(file, options.variable, options.fitted_variable)
    axes = axes_of(file.name, variable.shape, options, matlab=file.name.lower().endswith(".mat"))
    return [array_layout(variable.shape, variable.dtype, axes, options, variable.read)]


def read_array(path: Path, variable: str | None) -> Array:
    """The array of a .npy file, memory-mapped, or one of a .npz, .mat or HDF5 file."""
    if not path.is_file():
        raise PatchwhiteError(f"no such file: {path}")
    try:
        with decoding(str(path)):
            file = on_disk(path)
            return np.asarray(find_variable(file, variable).read(file, ()))
    except UnreadableError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.reason}") from error
    finally:
        kept_open.close()
