"""Arrays that the caller holds, as sources."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import IO, Any

import numpy as np

from patchwhite._arrays import Array, as_numbers, is_tensor
from patchwhite._errors import PatchwhiteError, import_zarr, some_of
from patchwhite._formats.axes import Index, array_layout, axes_of
from patchwhite._formats.source import ARRAY, File, Layout, Reader, ReadOptions, Region, Source, Stored

SMALL = 2**16  # values: below this, copying like images into a stack costs less than a round of Python


class _Nowhere:
    """The store of what is no file."""

    def open(self, file: File) -> IO[bytes]:
        raise TypeError("an array has no bytes to open")

    def path(self, file: File) -> None:
        return None


NO_FILE = File(ARRAY, _Nowhere())


def is_array(item: object) -> bool:
    return hasattr(item, "__array__")


def describe_arrays(arrays: Iterable[tuple[Any, Any]], options: ReadOptions) -> Iterator[Source]:
    """Sources for these arrays, each with its label or None. A run of small images of one shape becomes one source."""
    converted = ((_as_array(array), label, is_tensor(array)) for array, label in arrays)
    for (shape, dtype, kind, tensor), run in groupby(
        converted, lambda each: (each[0].shape, each[0].dtype, type(each[0]), each[2])
    ):
        (alike, labels, _), axes = zip(*run, strict=True), axes_of("the array", shape, options, tensor=tensor)
        if len(alike) > 1 and "N" not in axes and alike[0].size <= SMALL and kind is np.ndarray:
            layout = _layout(list(alike), (len(alike), *shape), dtype, f"N{axes}", options)
            yield Source(NO_FILE, layout, labels=labels if any(each is not None for each in labels) else ())
            continue
        for array, label in zip(alike, labels, strict=True):
            yield Source(NO_FILE, _layout(array, shape, dtype, axes, options), labels=() if label is None else [label])


def describe_zarr(name: str, location: Any, options: ReadOptions) -> Source:
    """An array, or a group's only one with two or more axes, or that which `variable` names."""
    found = import_zarr().open(location, mode="r")
    if not is_array(found):
        arrays = {key: each for key, each in found.members(max_depth=None) if getattr(each, "ndim", 0) > 1}
        key = options.variable or (next(iter(arrays)) if len(arrays) == 1 else options.fitted_variable)
        if (found := arrays.get((key or "").strip("/"))) is None:
            raise PatchwhiteError(f"{name} is a group of arrays: set variable to one of {some_of(sorted(arrays), 20)}")
    layout = _layout(_as_array(found), found.shape, found.dtype, axes_of(name, found.shape, options), options)
    return Source(NO_FILE._replace(name=name), layout, 0 if layout.shape[0] > 1 else None)


def _as_array(given: Any) -> Any:
    if hasattr(given, "patches") and hasattr(given, "positions"):
        raise PatchwhiteError("these are patches already, not images: whiten them with fit_matrix or model.transform")
    lazy = hasattr(given, "recordmask") or (_is_stored(given) and given.dtype.kind in "buif")
    return given if lazy else as_numbers(given, "the array")


def _is_stored(array: Any) -> bool:
    """Whether it is a Zarr or HDF5 array, which is read as it is needed."""
    return type(array).__module__.partition(".")[0] in ("zarr", "h5py")


def _layout(array: Any, shape: tuple[int, ...], dtype: np.dtype, axes: str, options: ReadOptions) -> Layout:
    divisible = axes.count("N") == 1 and not hasattr(array, "store")  # a Zarr array travels as its address
    take = _Held(array, axes.find("N") if divisible else -1)
    chunks = (array.chunks if _is_stored(array) else None) or (1,) * len(shape)
    layout = array_layout(shape, dtype, axes, options, take, chunks, hasattr(array, "recordmask"))
    return replace(layout, read=_Narrowable(layout.read))


def mask_source(stack: Array) -> Source:
    """(n, height, width) masks."""
    return Source(NO_FILE, _layout(stack, stack.shape, stack.dtype, "NHW", ReadOptions()))


@dataclass(frozen=True, eq=False)
class _Held:
    """An array, or a list of like ones, whose images lie along `axis`; -1 if it is not to be divided."""

    array: Any
    axis: int

    def __call__(self, _: File, index: Index) -> Array:
        if isinstance(self.array, list):
            chosen = self.array[index[0]] if isinstance(index[0], slice) else [self.array[at] for at in index[0]]
            return np.array(chosen)[(slice(None), *index[1:])]
        taken: Array = self.array[index]
        return taken

    def between(self, start: int, stop: int) -> "_Held":
        index = (*[slice(None)] * self.axis, slice(start, stop))
        return _Held(self.array[index if self.axis else index[0]], self.axis)


@dataclass(frozen=True, eq=False)
class _Narrowable:
    """A reader of held images, from image `first` on."""

    read: Any
    first: int = 0

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        stored: Stored = self.read(file, indices - self.first, region)
        return stored

    def narrowed(self, indices: Array) -> Reader:
        if self.read.take.axis < 0:
            return self
        first, stop = int(indices[0]), int(indices[-1]) + 1
        return _Narrowable(
            replace(self.read, take=self.read.take.between(first - self.first, stop - self.first)), first
        )
