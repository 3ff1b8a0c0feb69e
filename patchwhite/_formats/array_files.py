"""Arrays in .npy, .npz, .mat and HDF5 files. Nothing is ever unpickled."""

import math
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.axes import Index, array_layout, axes_of
from patchwhite._formats.files import File, on_disk
from patchwhite._formats.open_files import OpenFiles, kept_open, shared
from patchwhite._formats.source import Layout, ReadOptions, UnreadableError, decoding

MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
MOST_CACHED = 2**26  # bytes of one HDF5 dataset's chunks


@dataclass(frozen=True, slots=True)
class Variable:
    shape: Shape
    dtype: np.dtype
    read: Callable[[File, Index], Array]
    """Takes one index for each axis."""
    chunks: Shape | None = None
    masked: bool = False


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    each = _find_variable(file, stream, options.variable, options.fitted_variable)
    axes = axes_of(file.name, each.shape, options, matlab=file.name.lower().endswith(".mat"))
    return [array_layout(each.shape, each.dtype, axes, options, each.read, each.chunks, each.masked)]


def read_array(path: Path, variable: str | None) -> Array:
    """The array of a .npy file, memory-mapped, or one of a .npz, .mat or HDF5 file. Fill values become NaN."""
    if not path.is_file():
        raise PatchwhiteError(f"no such file: {path}")
    try:
        with OpenFiles().in_use(), decoding(str(path)), (file := on_disk(path)).open() as stream:
            found = _find_variable(file, stream, variable)
            array = found.read(file, (slice(None),) * len(found.shape))
            return np.ma.filled(array.astype(float), np.nan) if found.masked else np.asarray(array)
    except UnreadableError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.reason}") from error


def _find_variable(file: File, stream: IO[bytes], wanted: str | None, fitted: str | None = None) -> Variable:
    """The array called `wanted`, or else the file's only one with two or more real axes."""
    head, name, named = stream.read(6), file.name.lower(), (wanted or fitted or "").lstrip("/")
    stream.seek(0)
    if head == b"\x93NUMPY" or name.endswith(".npy"):
        return _npy(stream)
    if head.startswith(b"\x0e\x03\x13\x01"):
        raise ValueError("it is HDF4, which patchwhite does not read: convert it with h4toh5")
    if name.endswith(".npz"):
        listed = _npz(stream)
    elif head == b"MATLAB" or (name.endswith(".mat") and not head.startswith(b"\x89HDF")):
        listed = _mat(file, stream, named)
    else:
        listed = _hdf5(file, named, matlab=False)
    variables = {key: each for key, each in listed.items() if each.dtype.kind in "buif"}
    candidates = [key for key, each in variables.items() if sum(length > 1 for length in each.shape) >= 2]
    chosen = candidates[0] if len(candidates) == 1 and not wanted else named
    if chosen in variables:
        return variables[chosen]
    if not candidates and not wanted:
        raise ValueError("it holds no array of numbers with two or more axes")
    options = ", ".join(f"{key} ({format_shape(variables[key].shape)})" for key in candidates[:20])
    fault = f"has no array of numbers called '{wanted}'" if wanted else "holds several arrays"
    raise PatchwhiteError(f"{file.name} {fault}: set variable to one of {options}")


@dataclass(frozen=True, slots=True)
class Raw:
    """An array that lies uncompressed in its file."""

    offset: int
    shape: Shape
    dtype: np.dtype
    transposed: bool = False
    """Whether it lies there with its axes reversed, as Fortran has it."""

    def __call__(self, file: File, index: Index) -> Array:
        if self.transposed:
            return Raw(self.offset, self.shape[::-1], self.dtype)(file, index[::-1]).T
        if path := file.path:
            # Mapped anew for each read, so that the pages it touched leave memory with it.
            return np.asarray(np.memmap(path, self.dtype, "r", self.offset, self.shape))[index]
        with kept_open((file, "stream"), file.open) as stream:
            return _by_runs(partial(self._span, stream), index, (1,) * len(index))

    def _span(self, stream: IO[bytes], index: Any) -> Array:
        """Read from the first of the wanted values to the last."""
        ranges = [range(length)[at] for length, at in zip(self.shape, index, strict=True)]
        strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(ranges))]
        first, last = (sum(at[end] * step for at, step in zip(ranges, strides, strict=True)) for end in (0, -1))
        stream.seek(self.offset + first)
        data = stream.read(last - first + self.dtype.itemsize)
        return np.ndarray([len(at) for at in ranges], self.dtype, data, strides=strides)


def _by_runs(read: Callable[[Index], Array], index: Index, chunks: Shape) -> Array:
    """With slices alone: the indices that are in one chunk, or follow each other, are read together."""
    axis = next((axis for axis, at in enumerate(index) if not isinstance(at, slice)), None)
    if axis is None:
        return read(index)
    wanted, parts = np.asarray(index[axis]), []
    steps = np.diff(wanted)
    for run in np.split(wanted, np.flatnonzero((steps < 0) | (steps > 1) & (np.diff(wanted // chunks[axis]) > 0)) + 1):
        span = read((*index[:axis], slice(int(run[0]), int(run[-1]) + 1), *index[axis + 1 :]))
        parts.append(span.take(run - run[0], axis))
    return np.concatenate(parts, axis)


@dataclass
class _Shared:
    lock: threading.Lock = field(default_factory=threading.Lock)
    array: Array | None = None


@dataclass(frozen=True, slots=True)
class Whole:
    """An array that can only be loaded whole. One copy serves all threads, while any of them keeps it open."""

    load: Callable[[File, Any], Array]
    key: object

    def __call__(self, file: File, index: Index) -> Array:
        file.require_unchanged()
        with kept_open((file, self), lambda: nullcontext(shared((file, self), _Shared()))) as loaded, loaded.lock:
            if loaded.array is None:
                loaded.array = self.load(file, self.key)
            array = loaded.array
        return array[index]


def _npy_header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    short = np.lib.format.read_magic(stream) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0)(stream)


def _npy(stream: IO[bytes]) -> Variable:
    (shape, fortran, dtype), offset = _npy_header(stream), stream.tell()
    if dtype.kind not in "buif":
        raise ValueError(f"it holds {dtype} values")
    if offset + math.prod(shape) * dtype.itemsize > stream.seek(0, 2):
        raise ValueError("it is truncated")
    return Variable(shape, dtype, Raw(offset, shape, dtype, fortran), (1,) * len(shape))


def _npz(stream: IO[bytes]) -> dict[str, Variable]:
    variables = {}
    with zipfile.ZipFile(stream) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as inner:
                    shape, _, dtype = _npy_header(inner)
                variables[member[:-4]] = Variable(shape, dtype, Whole(_load_npz, member[:-4]))
    return variables


def _load_npz(file: File, key: str) -> Array:
    with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
        return np.asarray(archive[key])


def _mat(file: File, stream: IO[bytes], named: str) -> dict[str, Variable]:
    from scipy.io import matlab

    if matlab.matfile_version(stream)[0] == 2:  # version 7.3
        return _hdf5(file, named, matlab=True)
    return {
        key: Variable(shape, np.dtype(MATLAB_NUMBERS[kind]), Whole(_load_mat, (key, kind)))
        for key, shape, kind in matlab.whosmat(stream)
        if kind in MATLAB_NUMBERS
    }


def _load_mat(file: File, variable: tuple[str, str]) -> Array:
    from scipy.io import loadmat

    key, kind = variable
    with file.open() as stream:
        array = np.asarray(loadmat(stream, variable_names=[key])[key])
    if array.dtype.kind == "c":
        raise ValueError(f"{key} holds complex values")
    # MATLAB saves a double array of small whole numbers as uint8, which here would be scaled by 255.
    return array.astype(MATLAB_NUMBERS[kind], copy=False)


@contextmanager
def _open_hdf5(file: File, **cache: float) -> Iterator[Any]:
    import h5py

    # By its path where it has one, so that links to other files lead somewhere.
    with nullcontext(file.path) if file.path else file.open() as source, h5py.File(source, "r", **cache) as root:
        yield root


def _hdf5(file: File, named: str, matlab: bool) -> dict[str, Variable]:
    import h5py

    variables = {}

    def note(key: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or not item.shape or item.dtype.kind not in "buif":
            return
        kind = item.attrs.get("MATLAB_class") if matlab else None
        if matlab and (key.startswith("#") or kind in (b"char", "char")):
            return
        fills = [np.ravel(item.attrs[name]) for name in ("_FillValue", "missing_value") if name in item.attrs]
        fill = tuple(value for each in fills if each.dtype.kind in "buif" for value in each.tolist() if value == value)
        chunks, order = item.chunks or (1,) * item.ndim, slice(None, None, -1 if matlab else 1)
        # Where a chunk holds parts of several images, the next read needs the same chunks again.
        shared = item.chunks and item.ndim > 2 and chunks[0] > 1
        cache = min(MOST_CACHED, 2 * chunks[0] * item.nbytes // max(1, len(item))) if shared else 0
        read = Hdf5Reader(key, matlab, kind in (b"logical", "logical"), fill, max(cache, 2**20))
        dtype = np.dtype(bool) if read.logical else item.dtype
        variables[key] = Variable(item.shape[order], dtype, read, chunks[order], bool(fill))

    with _open_hdf5(file) as root:
        root.visititems(note)  # which meets each dataset under one name, and follows no link
        root.visititems_links(lambda key, link: note(key, root.get(key)) if type(link) is h5py.ExternalLink else None)
        if named and named not in variables:
            note(named, root.get(named))
    return variables


@dataclass(frozen=True, slots=True)
class Hdf5Reader:
    key: str
    matlab: bool
    """MATLAB writes column by column, so HDF5 shows its axes reversed."""
    logical: bool
    fill: tuple[float, ...]
    cache: int

    def __call__(self, file: File, index: Index) -> Array:
        file.require_unchanged()
        with kept_open((file, self), partial(self._open, file)) as (dataset, chunks):
            index = index[::-1] if self.matlab else index
            # h5py takes a list of indices slowly from chunks, and fast from a contiguous dataset.
            values = _by_runs(dataset.__getitem__, index, chunks) if chunks else np.asarray(dataset[index])
        values = values.T if self.matlab else values
        if self.fill:
            with np.errstate(over="ignore"):
                fill = np.array(self.fill, values.dtype if values.dtype.kind == "f" else None)
            return np.ma.MaskedArray(values, np.logical_or.reduce([values == each for each in fill]))
        return values != 0 if self.logical else values

    @contextmanager
    def _open(self, file: File) -> Iterator[tuple[Any, Shape | None]]:
        with _open_hdf5(file, rdcc_nbytes=self.cache, rdcc_nslots=10_007, rdcc_w0=0) as root:
            dataset = root[self.key]
            yield dataset, dataset.chunks
