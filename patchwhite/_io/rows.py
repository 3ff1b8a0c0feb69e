"""Large arrays on disk that many tasks fill at once, each its own rows.

Plain writes, not memory maps: a full disk is then an error instead of a crash, and memory stays flat.
Writing the same rows twice does no harm.
"""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._errors import needs_extra

CHUNK_BYTES = 2**24


class Rows(Protocol):
    """Somewhere to put rows. A NumPy array is one."""

    def __setitem__(self, rows: slice, values: Array, /) -> None: ...


@dataclass(frozen=True)
class NpyRows:
    """A .npy file."""

    path: Path
    header_bytes: int

    @classmethod
    def create(cls, path: Path, shape: tuple[int, int], dtype: np.dtype) -> "NpyRows":
        with path.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            return cls(path, file.tell())

    def __setitem__(self, rows: slice, values: Array) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.header_bytes + rows.start * values[0].nbytes)
            file.write(np.ascontiguousarray(values).data)


@dataclass(frozen=True)
class PartRows:
    """Rows in a file for each write, filed by chunk. No two writers share a file, so any host may write."""

    folder: Path
    shape: tuple[int, int]
    dtype: np.dtype

    @classmethod
    def create(cls, folder: Path, shape: tuple[int, int], dtype: np.dtype) -> "PartRows":
        """In a folder of their own, so that parts from an earlier plan are never read."""
        parts = cls(folder / uuid.uuid4().hex, shape, dtype)
        for chunk in range(len(parts.chunks())):
            (parts.folder / str(chunk)).mkdir(parents=True)
        return parts

    @property
    def chunk_rows(self) -> int:
        return min(self.shape[0], max(1, CHUNK_BYTES // (self.shape[1] * self.dtype.itemsize)))

    def chunks(self) -> list[slice]:
        return spans(self.shape[0], self.chunk_rows)

    def __setitem__(self, rows: slice, values: Array) -> None:
        for chunk in self._chunks_under(rows):
            start = max(rows.start, chunk * self.chunk_rows)
            stop = min(rows.stop, (chunk + 1) * self.chunk_rows)
            draft = self.folder / f"{uuid.uuid4().hex}.draft"
            draft.write_bytes(np.ascontiguousarray(values[start - rows.start : stop - rows.start]).data)
            draft.replace(self.folder / str(chunk) / str(start))

    def __getitem__(self, rows: slice) -> Array:
        """`rows` must begin and end where writes or chunks do."""
        files = {int(file.name): file for chunk in self._chunks_under(rows) for file in self._files(chunk)}
        values = np.empty((rows.stop - rows.start, self.shape[1]), self.dtype)
        filled = 0
        while filled < len(values):
            if rows.start + filled not in files:
                raise OSError(f"row {rows.start + filled} is missing from {self.folder}")
            with files[rows.start + filled].open("rb") as file:
                filled += file.readinto(values[filled:].data) // values[0].nbytes
        return values

    def _files(self, chunk: int) -> list[Path]:
        return list((self.folder / str(chunk)).iterdir())

    def _chunks_under(self, rows: slice) -> range:
        return range(rows.start // self.chunk_rows, (rows.stop - 1) // self.chunk_rows + 1)


Cache = Array | PartRows
"""Patches that are kept between the fit and the whitening, so that no image is decoded twice."""


def copy_rows(parts: PartRows, target: Rows, rows: slice) -> None:
    target[rows] = parts[rows]


def import_zarr() -> Any:
    with needs_extra("dask", 'format "zarr"'):
        import zarr
    return zarr
