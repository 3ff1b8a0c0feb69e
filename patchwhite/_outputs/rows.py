"""Large arrays on disk that many tasks fill at once, each its own rows.

Plain writes, not memory maps: a full disk is then an error instead of a crash, and memory stays flat.
Writing the same rows twice does no harm.
"""

import math
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from patchwhite._arrays import Array, Shape


class RowTarget(Protocol):
    """Somewhere to put rows. A NumPy array is one."""

    def __setitem__(self, rows: slice, values: Array, /) -> None: ...


class Cache(RowTarget, Protocol):
    """Rows that are kept between the fit and the whitening, so that no image is decoded twice."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class _Stored:
    shape: Shape
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> Array:
        return self.take(np.arange(rows.start, rows.stop))

    def take(self, places: Array) -> Array:
        """The rows at these ascending places, with one read for each run of them."""
        raise NotImplementedError

    def _read(self, file: IO[bytes], offset: int, into: Array) -> None:
        file.seek(offset)
        if file.readinto(into.data) != into.nbytes:  # type: ignore[attr-defined]
            raise OSError(f"rows are missing from {file.name}")


@dataclass(frozen=True)
class NpyRows(_Stored):
    """A .npy file."""

    path: Path
    shape: Shape
    dtype: np.dtype
    header_bytes: int

    @classmethod
    def create(cls, path: Path, shape: Shape, dtype: np.dtype) -> NpyRows:
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            return cls(path, shape, dtype, file.tell())

    @classmethod
    def open(cls, path: Path) -> NpyRows:
        mapped = np.lib.format.open_memmap(path, "r")
        return cls(path, mapped.shape, mapped.dtype, mapped.offset)

    def __setitem__(self, rows: slice, values: Array) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.header_bytes + rows.start * self.row_bytes)
            file.write(np.ascontiguousarray(values).data)

    def take(self, places: Array) -> Array:
        values, size = np.empty((len(places), *self.shape[1:]), self.dtype), self.row_bytes
        with self.path.open("rb") as file:
            for start, stop, first in _runs(places, np.diff(places, prepend=-2) != 1):
                self._read(file, self.header_bytes + first * size, values[start:stop])
        return values


@dataclass(frozen=True)
class RowParts(_Stored):
    """A file for each block of rows. No two writers share a file, so any host may write."""

    folder: Path
    shape: Shape
    dtype: np.dtype
    starts: Array
    """Each block's first row."""

    def __setitem__(self, rows: slice, values: Array) -> None:
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        draft.write_bytes(np.ascontiguousarray(values).data)
        draft.replace(self.folder / str(rows.start))

    def take(self, places: Array) -> Array:
        values = np.empty((len(places), *self.shape[1:]), self.dtype)
        blocks = self.starts[np.searchsorted(self.starts, places, side="right") - 1]
        for start, stop, first in _runs(places, (np.diff(places, prepend=-2) != 1) | (places == blocks)):
            with open(f"{self.folder}/{blocks[start]}", "rb") as file:
                self._read(file, (first - int(blocks[start])) * self.row_bytes, values[start:stop])
        return values


def _runs(places: Array, begins: Array) -> zip[tuple[int, int, int]]:
    starts = np.flatnonzero(begins).tolist()
    return zip(starts, [*starts[1:], len(places)], places[starts].tolist(), strict=True)


@dataclass(frozen=True)
class _Scattered:
    """An array whose rows are addressed by where they were before they were reordered."""

    array: Array
    order: Array

    @property
    def shape(self) -> Shape:
        return self.array.shape

    def __getitem__(self, rows: slice) -> Array:
        taken: Array = self.array[self.order[rows]]
        return taken

    def __setitem__(self, rows: slice, values: Array) -> None:
        self.array[self.order[rows]] = values


@dataclass(frozen=True)
class InPlaceOf:
    """Blocks of a narrower type, each kept in one piece at the start of the rows that it will become."""

    array: Array
    dtype: np.dtype

    @property
    def shape(self) -> Shape:
        return self.array.shape

    def __getitem__(self, rows: slice) -> Array:
        wide = self.array[rows]
        return np.ndarray(wide.shape, self.dtype, wide)

    def __setitem__(self, rows: slice, values: Array) -> None:
        self[rows][...] = values


def in_order_of(order: Array | None, array: Array) -> Cache:
    return array if order is None else _Scattered(array, order)


@dataclass(frozen=True)
class SortedWithinBlocks:
    """The first half of reordering on disk. Any stretch of the result then lies in one run of each block."""

    rows: RowTarget
    order: Array

    def __setitem__(self, rows: slice, values: Array) -> None:
        self.rows[rows] = values.take(np.argsort(self.order[rows]), axis=0)


def stored_places(order: Array, blocks: list[slice]) -> Array:
    """For each row of the result, where `SortedWithinBlocks` has put it."""
    places = np.empty_like(order)
    for rows in blocks:
        places[np.sort(order[rows])] = np.arange(rows.start, rows.stop)
    return places


def copy_rows(stored: NpyRows | RowParts, target: RowTarget, task: tuple[slice, Array | None]) -> None:
    """Fill some rows of `target` from these places, or else from the same rows."""
    rows, places = task
    if places is None:
        target[rows] = stored[rows]
        return
    ascending = np.argsort(places)
    ranks = np.empty_like(ascending)
    ranks[ascending] = np.arange(len(places))
    target[rows] = stored.take(places[ascending].astype(np.int64)).take(ranks, axis=0)
