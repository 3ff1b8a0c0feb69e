"""Files, and the stores that hold their bytes."""

import io
import os
from dataclasses import dataclass
from typing import IO, NamedTuple, Protocol

from patchwhite._errors import PatchwhiteError

SMALL_FILE = 2**15  # bytes: to read so many costs no more than to open a file
READ_BINARY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Store(Protocol):
    """Where files are. It pickles, so that any worker can open them."""

    def open(self, file: "File") -> IO[bytes]:
        """A seekable stream."""

    def read(self, file: "File") -> bytes:
        """All its bytes."""

    def path(self, file: "File") -> str | None:
        """Where the file is on this machine's disk, if it is."""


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


class ReadWhole:
    """A store whose files are read whole, so that decoders may seek in them at no cost."""

    def open(self, file: File) -> IO[bytes]:
        return io.BytesIO(self.read(file))

    def read(self, file: File) -> bytes:
        raise NotImplementedError

    def path(self, file: File) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Bytes(ReadWhole):
    """The store of one file in memory."""

    data: bytes

    def read(self, file: File) -> bytes:
        return self.data


@dataclass(frozen=True)
class Disk:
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

    def first_open(self, name: str) -> tuple[File, IO[bytes]]:
        """The file of this name, and a stream of it. A small one is read whole, in the fewest system calls."""
        path = os.path.join(self.folder, name)
        try:
            descriptor = os.open(path, READ_BINARY)
        except FileNotFoundError:
            _refuse_broken_link(path)
            raise
        try:
            file = File(name, self, _stamp(os.fstat(descriptor)))
            if file.address[0] <= SMALL_FILE:
                return file, io.BytesIO(_read_all(descriptor, file.address[0]))
            return file, open(path, "rb", opener=lambda *_: os.dup(descriptor))
        finally:
            os.close(descriptor)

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
