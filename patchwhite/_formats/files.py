"""Files, and the stores that hold their bytes."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._names import packed_names, unpacked_names

SMALL_FILE = 2**15  # bytes: to read so many costs no more than to open a file
READ_BINARY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Store:
    """Where files are. It pickles, so that any worker can open them."""

    def read(self, file: File) -> bytes:
        """All its bytes."""
        raise NotImplementedError

    def read_all(self, files: Files) -> list[bytes]:
        """The bytes of each."""
        return list(map(self.read, files))

    def open(self, file: File) -> IO[bytes]:
        """A seekable stream. Unless a store knows better, the file is read whole, so that seeking costs nothing."""
        return io.BytesIO(self.read(file))

    def path(self, file: File) -> str | None:
        """Where the file is on this machine's disk, if it is."""
        return None


class File(NamedTuple):
    """A path, an archive's member, a URL or a Parquet cell: decoders treat them alike."""

    name: str
    store: Store
    address: tuple[int, int] = (0, 0)
    """What the store needs besides the name, such as an offset."""

    def open(self) -> IO[bytes]:
        return self.store.open(self)

    def read(self) -> bytes:
        return self.store.read(self)

    @property
    def path(self) -> str | None:
        """Its path on disk, for memory maps and files that belong together; None if it has none."""
        return self.store.path(self)

    def require_unchanged(self) -> None:
        """Raise if the file has changed on disk since it was listed. A decoder that is kept open would not notice."""
        self.store.path(self)


@dataclass(frozen=True, eq=False)
class Files:
    """Many files of one store, in columns. An object for each would take a tenth of a small picture's time."""

    names: Array
    """As bytes."""
    store: Store
    addresses: Array
    """(n, 2)"""

    @classmethod
    def of(cls, files: list[File]) -> Files:
        names, stores, addresses = zip(*files, strict=True)
        return cls(packed_names(names), stores[0], np.array(addresses))

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[File]:
        for name, (first, second) in zip(unpacked_names(self.names), self.addresses.tolist(), strict=True):
            yield File(name, self.store, (first, second))

    def at(self, place: int) -> File:
        return File(os.fsdecode(self.names[place]), self.store, tuple(self.addresses[place].tolist()))

    def some(self, places: slice) -> Files:
        return Files(self.names[places], self.store, self.addresses[places])


@dataclass(frozen=True, eq=False)
class Bytes(Store):
    """The store of one file in memory."""

    data: bytes

    def read(self, file: File) -> bytes:
        return self.data


@dataclass(frozen=True)
class Disk(Store):
    """Files on disk. Their address is their size and time, so one that changes during a job is noticed."""

    folder: str
    """What relative names start from."""

    def file(self, name: str) -> File:
        path = os.path.join(self.folder, name)
        try:
            return File(name, self, _stamp(os.stat(path)))
        except FileNotFoundError:
            _refuse_broken_link(path)
            raise

    def heads(self, names: Array) -> tuple[Files, list[bytes]]:
        """The files of these names, and the start of each: a byte more than a small file has, or none if that fails."""
        folder = os.fsencode(os.path.join(self.folder, ""))
        stamps, heads = zip(*(_head(_below(folder, name)) for name in names.tolist()), strict=True)
        return Files(names, self, np.array(stamps)), list(heads)

    def open(self, file: File) -> IO[bytes]:
        return open(self.path(file), "rb")

    def read(self, file: File) -> bytes:
        """In four system calls, where `open` makes ten. At each, a thread may have to wait for the interpreter."""
        descriptor = os.open(os.path.join(self.folder, file.name), READ_BINARY)
        try:
            if _stamp(os.fstat(descriptor)) != file.address:
                raise _changed(file)
            return _read_all(descriptor, file.address[0])
        finally:
            os.close(descriptor)

    def path(self, file: File) -> str:
        path = os.path.join(self.folder, file.name)
        if _stamp(os.stat(path)) != file.address:
            raise _changed(file)
        return path


def _below(folder: bytes, name: bytes) -> bytes:
    """As `os.path.join`, which takes a fifth as long as reading a small file."""
    if os.name != "posix":
        return os.path.join(folder, name)
    return name if name.startswith(b"/") else folder + name


def _head(path: bytes) -> tuple[tuple[int, int], bytes]:
    try:
        descriptor = os.open(path, READ_BINARY)
        try:
            stamp = _stamp(os.fstat(descriptor))
            return stamp, _read_all(descriptor, min(stamp[0], SMALL_FILE + 1))
        finally:
            os.close(descriptor)
    except OSError:  # whoever opens it next will tell why
        return (0, 0), b""


def _refuse_broken_link(path: str) -> None:
    if os.path.islink(path):
        raise ValueError("it is a link to nothing") from None


def _read_all(descriptor: int, size: int) -> bytes:
    data = os.read(descriptor, size)
    while len(data) < size and (more := os.read(descriptor, size - len(data))):
        data += more
    return data


def _changed(file: File) -> PatchwhiteError:
    return PatchwhiteError(f"{file.name} has changed since the job began: start it again")


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def on_disk(name: str | os.PathLike[str]) -> File:
    return Disk(os.getcwd()).file(os.fspath(name))
