"""Arrays that the caller holds, as sources."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers, is_tensor
from patchwhite._errors import PatchwhiteError, import_zarr, some_of
from patchwhite._formats.axes import Index, array_layout, axes_of
from patchwhite._formats.files import File, ReadWhole
from patchwhite._formats.source import ARRAY, LAYOUTS_KEPT, Layout, ReadOptions, Source

SMALL = 2**16  # values: below this, copying like images into a stack costs less than a round of Python


class _Held(ReadWhole):
    """The store of arrays. A file's address is the number of its first array, and how many it has."""

    def __init__(self, arrays: dict[int, Any]) -> None:
        self.arrays = arrays

    def read(self, file: File) -> bytes:
        raise TypeError("an array has no bytes to read")

    def add(self, arrays: list[Any], name: str = ARRAY) -> File:
        first = len(self.arrays)
        self.arrays.update(enumerate(arrays, first))
        return File(name, self, (first, len(arrays)))

    def narrowed(self, source: Source, indices: Array) -> File:
        """The source's file, in a store that holds little more than these of its images."""
        first, count = source.file.address
        axes = getattr(source.layout.read, "axes", "")  # clips have none, and travel whole
        wanted = indices.tolist() if count > 1 and axes else range(count)
        arrays = {first + place: self.arrays[first + place] for place in wanted}
        if count == 1 and axes.count("N") == 1 and not hasattr(arrays[first], "store"):  # Zarr travels as its address
            arrays[first] = _Part.of(arrays[first], axes.index("N"), int(indices[0]), int(indices[-1]) + 1)
        return source.file._replace(store=_Held(arrays))


@dataclass(frozen=True, eq=False)
class _Part:
    """Some of an array's images, which are indexed as they are in the whole."""

    array: Any
    axis: int
    start: int

    @classmethod
    def of(cls, array: Any, axis: int, start: int, stop: int) -> "_Part":
        return cls(array[(*[slice(None)] * axis, slice(start, stop))], axis, start)

    def __getitem__(self, index: Any) -> Any:
        images = index[self.axis]
        if isinstance(images, slice):
            images = slice(images.start - self.start, images.stop - self.start)
        else:
            images = images - self.start
        return self.array[(*index[: self.axis], images, *index[self.axis + 1 :])]


NO_FILE = File(ARRAY, _Held({}))


def _take(file: File, index: Index) -> Array:
    """Index a file's array, or its like arrays as if they were stacked."""
    assert isinstance(file.store, _Held)
    (first, count), arrays = file.address, file.store.arrays
    if count == 1:
        taken: Array = arrays[first][index]
        return taken
    places = range(count)[index[0]] if isinstance(index[0], slice) else index[0].tolist()
    return np.array([arrays[first + place] for place in places])[(slice(None), *index[1:])]


def is_array(item: object) -> bool:
    return hasattr(item, "__array__")


def describe_arrays(arrays: Iterable[tuple[Any, Any]], options: ReadOptions) -> Iterator[Source]:
    """Sources for these arrays, each with its label or None. A run of small images of one shape becomes one source."""
    store = _Held({})
    converted = ((_as_array(array), label, is_tensor(array)) for array, label in arrays)
    for (shape, dtype, kind, tensor), run in groupby(
        converted, lambda each: (each[0].shape, each[0].dtype, type(each[0]), each[2])
    ):
        (alike, labels, _), axes = zip(*run, strict=True), axes_of("the array", shape, options, tensor=tensor)
        if len(alike) > 1 and "N" not in axes and alike[0].size <= SMALL and kind is np.ndarray:
            layout = _layout(alike[0], (len(alike), *shape), dtype, f"N{axes}", options)
            yield Source(
                store.add(list(alike)), layout, labels=labels if any(each is not None for each in labels) else ()
            )
            continue
        for array, label in zip(alike, labels, strict=True):
            layout = _layout(array, shape, dtype, axes, options)
            yield Source(store.add([array]), layout, labels=() if label is None else [label])


def describe_zarr(name: str, location: Any, options: ReadOptions) -> Source:
    """An array, or a group's only one with two or more axes, or that which `variable` names."""
    found = import_zarr().open(location, mode="r")
    if not is_array(found):
        arrays = {key: each for key, each in found.members(max_depth=None) if getattr(each, "ndim", 0) > 1}
        key = options.variable or (next(iter(arrays)) if len(arrays) == 1 else options.fitted_variable)
        if (found := arrays.get((key or "").strip("/"))) is None:
            raise PatchwhiteError(f"{name} is a group of arrays: set variable to one of {some_of(sorted(arrays), 20)}")
    layout = _layout(_as_array(found), found.shape, found.dtype, axes_of(name, found.shape, options), options)
    return Source(_Held({}).add([found], name), layout, 0 if layout.shape[0] > 1 else None)


def _as_array(given: Any) -> Any:
    if type(given) is np.ndarray:
        return as_numbers(given, "the array")
    if hasattr(given, "patches") and hasattr(given, "positions"):
        raise PatchwhiteError("these are patches already, not images: whiten them with fit_matrix or model.transform")
    lazy = hasattr(given, "recordmask") or (_is_stored(given) and given.dtype.kind in "buif")
    return given if lazy else as_numbers(given, "the array")


def _is_stored(array: Any) -> bool:
    """Whether it is a Zarr or HDF5 array, which is read as it is needed."""
    return type(array).__module__.partition(".")[0] in ("zarr", "h5py")


_shared_layout = lru_cache(LAYOUTS_KEPT)(array_layout)


def _layout(array: Any, shape: Shape, dtype: np.dtype, axes: str, options: ReadOptions) -> Layout:
    chunks = (array.chunks if _is_stored(array) else None) or (1,) * len(shape)
    return _shared_layout(shape, dtype, axes, options, _take, chunks, hasattr(array, "recordmask"))


def mask_source(stack: Array) -> Source:
    """(n, height, width) masks."""
    return Source(_Held({}).add([stack]), _layout(stack, stack.shape, stack.dtype, "NHW", ReadOptions()))
