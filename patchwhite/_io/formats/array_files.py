"""Arrays in .npy, .npz, .mat and HDF5 files. Nothing is ever unpickled."""

import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, by
from patchwhite._io.axes import arrange, arranged_shape, axes_of
from patchwhite._io.memory import array_source, has_alpha
from patchwhite._io.source import Source, Stored, run_of
from patchwhite.settings import Settings

Index = tuple[slice | Array, ...]
MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, slots=True)
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], Array]
    """Takes one index for each axis; `()` reads it all."""


def find_variable(name: str, path: str, wanted: str | None) -> Variable:
    """The array called `wanted`, or else the file's only one with two or more real axes."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return _npy(path)
    listed = {".npz": _npz, ".mat": _mat}.get(suffix, _hdf5)(path)
    variables = {key: each for key, each in listed.items() if each.dtype.kind in "buif"}
    candidates = [key for key, each in variables.items() if sum(length > 1 for length in each.shape) >= 2]
    chosen = wanted.lstrip("/") if wanted else candidates[0] if len(candidates) == 1 else None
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
    return Variable(array.shape, array.dtype, partial(_read_npy, path))


def _read_npy(path: str, index: Index) -> Array:
    # Mapped anew for each read, so that the pages it touched leave memory with it.
    mapped: Array = np.lib.format.open_memmap(path, "r")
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
            variables[key] = Variable(shape, dtype, partial(_read_whole, _load_npz, path, key))
    return variables


def _load_npz(path: str, key: str) -> Array:
    with np.load(path, allow_pickle=False) as archive:
        return np.asarray(archive[key])


def _mat(path: str) -> dict[str, Variable]:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:  # version 7.3
        return _hdf5(path, matlab=True)
    return {
        key: Variable(shape, np.dtype(MATLAB_NUMBERS[kind]), partial(_read_whole, _load_mat, path, key))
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
        variables[key] = Variable(shape, item.dtype, partial(_read_hdf5, path, key, matlab))

    with h5py.File(path, "r") as file:
        file.visititems(note)
    return variables


def _read_hdf5(path: str, key: str, matlab: bool, index: Index) -> Array:
    import h5py

    with h5py.File(path, "r") as file:
        # MATLAB writes column by column, so HDF5 shows its axes reversed.
        return np.asarray(file[key][index[::-1]].T if matlab else file[key][index])


_loading = threading.Lock()


def _read_whole(load: Callable[[str, str], Array], path: str, key: str, index: Index) -> Array:
    """These formats can only be read whole, so the latest arrays are kept for the next task."""
    with _loading:
        return _recent(load, path, key, Path(path).stat().st_mtime_ns)[index]


@lru_cache(maxsize=2)
def _recent(load: Callable[[str, str], Array], path: str, key: str, _changed: int) -> Array:
    return load(path, key)


def forget_loaded() -> None:
    _recent.cache_clear()


def describe(name: str, path: str, settings: Settings) -> list[Source]:
    variable = find_variable(name, path, settings["variable"])
    axes = axes_of(name, variable.shape, settings, matlab=path.lower().endswith(".mat"))
    shape = arranged_shape(variable.shape, axes)
    alpha = has_alpha(shape[3], variable.dtype, settings)
    return [array_source(name, shape, variable.dtype, VariableReader(variable, axes, alpha), alpha)]


@dataclass(frozen=True, slots=True)
class VariableReader:
    variable: Variable
    axes: str
    alpha: bool

    def __call__(self, indices: Array) -> Stored:
        index = tuple(run_of(indices) if axis == "N" else slice(None) for axis in self.axes)
        return Stored(arrange(np.asarray(self.variable.read(index)), self.axes), self.alpha)
