"""Arrays that the caller holds, as sources."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers, is_tensor, runs_of
from patchwhite._errors import PatchwhiteError, import_zarr, some_of
from patchwhite._formats.axes import ArrayReader, Index, arrange, array_layout, axes_of
from patchwhite._formats.decoder import PictureDecoder, stack_of
from patchwhite._formats.files import File, Files, Store
from patchwhite._formats.source import ARRAY, LAYOUTS_KEPT, Layout, ReadOptions, Source, Sources, Stored
from patchwhite._names import IN_MEMORY

SMALL = 2**16  # values: below this, copying images into a stack costs less than a round of Python


class Held(Store):
    """The store of arrays. A file's address is the number of its array, which stands in for its bytes."""

    def __init__(self, arrays: dict[int, Any]) -> None:
        self.arrays = arrays

    @cached_property
    def is_in_memory(self) -> bool:
        """Whether its arrays need no decoding, as Zarr's and HDF5's do."""
        return all(isinstance(array, np.ndarray) for array in self.arrays.values())

    def read(self, file: File) -> Any:
        return self.arrays[file.address[0]]

    def read_all(self, files: Files) -> list[Any]:
        return [self.arrays[number] for number in files.addresses[:, 0].tolist()]

    def narrowed(self, parts: Iterable[tuple[Source, Array]]) -> Held:
        """A store that holds little more than the images at these places of these sources."""
        arrays = {}
        for source, places in parts:
            array = self.read(source.file)
            axes = source.layout.read.axes if isinstance(source.layout.read, ArrayReader) else ""  # clips travel whole
            if axes.count("N") == 1 and not hasattr(array, "store"):  # Zarr travels as its address
                array = _Part.of(array, axes.index("N"), int(places[0]), int(places[-1]) + 1)
            arrays[source.file.address[0]] = array
        return Held(arrays)


@dataclass(frozen=True, eq=False)
class _Part:
    """Some of an array's images, which are indexed as they are in the whole."""

    array: Any
    axis: int
    start: int

    @classmethod
    def of(cls, array: Any, axis: int, start: int, stop: int) -> _Part:
        return cls(array[(*[slice(None)] * axis, slice(start, stop))], axis, start)

    def __getitem__(self, index: Any) -> Any:
        images = index[self.axis]
        if isinstance(images, slice):
            images = slice(images.start - self.start, images.stop - self.start)
        else:
            images = images - self.start
        return self.array[(*index[: self.axis], images, *index[self.axis + 1 :])]


NO_FILE = File(ARRAY, Held({}))


def _take(file: File, index: Index) -> Array:
    array: Any = file.read()
    return array[index]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class SmallImages(PictureDecoder):
    """Reads arrays that are one small image each."""

    axes: str
    alpha: bool

    def decode(self, files: list[Any]) -> Stored:
        pictures = files if self.axes in ("HW", "HWC") else [arrange(array, self.axes)[0] for array in files]
        return stack_of(pictures)._replace(alpha=self.alpha)


def is_array(item: object) -> bool:
    return hasattr(item, "__array__")


def describe_arrays(given: Sequence[Any], labels: Sequence[Any], options: ReadOptions) -> Iterator[Source | Sources]:
    """Sources for these arrays, each with its label or None."""
    arrays = list(map(_as_array, given))
    numbers = np.arange(len(arrays))
    files = Files(
        np.full(len(arrays), ARRAY.encode()), Held(dict(enumerate(arrays))), np.column_stack([numbers, 0 * numbers])
    )
    layouts = [
        _layout(array, array is not original and is_tensor(original), options)
        for array, original in zip(arrays, given, strict=True)
    ]
    for are_small, run in runs_of([isinstance(layout.read, SmallImages) for layout in layouts]):
        if are_small:
            yield Sources(files.some(run), layouts[run], labels[run], [IN_MEMORY] * len(numbers[run]))
            continue
        for place in range(run.start, run.stop):
            yield Source(files.at(place), layouts[place], labels=() if labels[place] is None else [labels[place]])


def describe_zarr(name: str, location: Any, options: ReadOptions) -> Source:
    """An array, or a group's only one with two or more axes, or that which `variable` names."""
    found = import_zarr().open(location, mode="r")
    if not is_array(found):
        arrays = {key: each for key, each in found.members(max_depth=None) if getattr(each, "ndim", 0) > 1}
        key = options.variable or (next(iter(arrays)) if len(arrays) == 1 else options.fitted_variable)
        if (found := arrays.get((key or "").strip("/"))) is None:
            raise PatchwhiteError(f"{name} is a group of arrays: set variable to one of {some_of(sorted(arrays), 20)}")
    layout = _layout(_as_array(found), False, options, name)
    return Source(File(name, Held({0: found})), layout, 0 if layout.shape[0] > 1 else None)


def _as_array(given: Any) -> Any:
    if type(given) is np.ndarray and given.dtype.kind in "buif":
        return given
    if hasattr(given, "patches") and hasattr(given, "positions"):
        raise PatchwhiteError("these are patches already, not images: whiten them with fit_matrix or model.transform")
    lazy = hasattr(given, "recordmask") or (_is_stored(given) and given.dtype.kind in "buif")
    return given if lazy else as_numbers(given, "the array")


def _is_stored(array: Any) -> bool:
    """Whether it is a Zarr or HDF5 array, which is read as it is needed."""
    return type(array).__module__.partition(".")[0] in ("zarr", "h5py")


def _layout(array: Any, tensor: bool, options: ReadOptions, name: str = "the array") -> Layout:
    if type(array) is np.ndarray:
        return _plain_layout(array.shape, array.dtype, tensor, options)
    chunks = (array.chunks if _is_stored(array) else None) or (1,) * len(array.shape)
    axes = axes_of(name, array.shape, options)
    return array_layout(array.shape, array.dtype, axes, options, _take, chunks, hasattr(array, "recordmask"))


@lru_cache(LAYOUTS_KEPT)
def _plain_layout(shape: Shape, dtype: np.dtype, tensor: bool, options: ReadOptions) -> Layout:
    axes = axes_of("the array", shape, options, tensor=tensor)
    layout = array_layout(shape, dtype, axes, options, _take, (1,) * len(shape))
    if "N" in axes or math.prod(shape) > SMALL:
        return layout
    assert isinstance(layout.read, ArrayReader)
    return replace(layout, read=SmallImages(axes, layout.read.alpha), chunks=None)
