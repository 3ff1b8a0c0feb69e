"""Arrays that the caller holds, as sources."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import IO, Any

import numpy as np

from patchwhite._arrays import Array, as_numbers
from patchwhite._errors import PatchwhiteError
from patchwhite._io.axes import Index, array_layout, axes_of
from patchwhite._io.source import ARRAY, File, Layout, Reader, ReadOptions, Region, Source, Stored

SMALL = 2**16  # values: below this, copying like images into a stack costs less than a round of Python


class _Nowhere:
    """The store of what is no file."""

    def open(self, file: File) -> IO[bytes]:
        raise TypeError("an array has no bytes to open")

    def path(self, file: File) -> None:
        return None


NO_FILE = File(ARRAY, _Nowhere())


def describe_arrays(arrays: Iterable[Any], options: ReadOptions) -> Iterator[Source]:
    """Sources for these arrays, in order. A run of small images of one shape becomes one source."""
    for (shape, dtype, kind), run in groupby(map(_as_array, arrays), lambda each: (each.shape, each.dtype, type(each))):
        alike, axes = list(run), axes_of("the array", shape, options)
        if len(alike) > 1 and "N" not in axes and alike[0].size <= SMALL and kind is np.ndarray:
            yield Source(NO_FILE, _layout(alike, (len(alike), *shape), dtype, f"N{axes}", options))
        else:
            yield from (Source(NO_FILE, _layout(array, shape, dtype, axes, options)) for array in alike)


def _as_array(given: Any) -> Array:
    if hasattr(given, "patches") and hasattr(given, "positions"):
        raise PatchwhiteError("these are patches already, not images: whiten them with fit_matrix or model.transform")
    return given if hasattr(given, "recordmask") else as_numbers(given, "the array")


def _layout(array: Any, shape: tuple[int, ...], dtype: np.dtype, axes: str, options: ReadOptions) -> Layout:
    take = _Held(array, axes.find("N"))
    layout = array_layout(shape, dtype, axes, options, take, (1,) * len(shape), hasattr(array, "recordmask"))
    return replace(layout, read=_Narrowable(layout.read))


def mask_source(stack: Array) -> Source:
    """(n, height, width) masks."""
    return Source(NO_FILE, _layout(stack, stack.shape, stack.dtype, "NHW", ReadOptions()))


@dataclass(frozen=True, eq=False)
class _Held:
    """An array, or a list of like ones, whose images lie along `axis`; -1 if it is one image."""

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
