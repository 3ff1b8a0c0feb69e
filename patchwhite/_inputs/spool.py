"""A temporary file for images that come only once, and for small ones that listing them has read whole anyway."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from itertools import pairwise
from typing import IO, Any

import numpy as np

from patchwhite._errors import PatchwhiteError
from patchwhite._formats.files import SMALL_FILE, File, Files, Store

MOST_KEPT = 2**28  # bytes of what could as well be read again
WINDOW = 2**20  # bytes that are written at once, and that a thread has mapped at a time


class _Window(threading.local):
    """The part of the file that a thread has mapped. Mapping it all would count as that much memory."""

    start = 0
    data: mmap.mmap | bytes = b""


class Spool(Store):
    """It is written while inputs are listed, and then read by any thread. A file's address is its start and size.

    A `private` one has no name, so nothing is left of it however the process ends. No other process can open it.
    """

    def __init__(self, private: bool, name: str | None = None, written: int = 0, tail: bytes = b"") -> None:
        self.private = private
        self._name = name
        self._file: IO[bytes] | None = None
        self._written = written
        self._tail = bytearray(tail)
        """What comes after the bytes in the file."""
        self._failure: OSError | None = None
        self._window = _Window()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        assert not self.private
        self._flush()
        return Spool, (False, self._name, self._written, bytes(self._tail))

    def wants(self, size: int) -> bool:
        """Whether so many bytes are better kept than read again."""
        return size <= SMALL_FILE and self.private and self._written < MOST_KEPT and not self._failure

    def add(self, name: str, data: bytes) -> File:
        return File(name, self, (self.write(data), len(data)))

    def kept(self, file: File, data: bytes) -> File:
        """The file of these bytes in the spool if it wants them, and else where it is."""
        if file.store is self or not self.wants(len(data)):
            return file
        with self._lock:  # the headers of remote files are read on threads
            return self.add(file.name, data)

    def kept_all(self, files: Files, contents: Sequence[bytes]) -> Files:
        """The same for many small files."""
        if not self.wants(0):
            return files
        sizes = np.array(list(map(len, contents)))
        starts = self.write(b"".join(contents)) + sizes.cumsum() - sizes
        return Files(files.names, self, np.column_stack([starts, sizes]))

    def write(self, data: Any) -> int:
        """Append contiguous bytes, and give their start."""
        if self._failure:
            raise PatchwhiteError(
                f"cannot keep the generator's images in a temporary file: {self._failure.strerror}. "
                "Set TMPDIR to a larger disk"
            ) from self._failure
        start = self._written + len(self._tail)
        self._tail.extend(data)
        if len(self._tail) >= WINDOW:
            self._flush()
        return start

    def read(self, file: File) -> bytes:
        return self.bytes_at(*file.address)

    def read_all(self, files: Files) -> list[bytes]:
        starts, sizes = files.addresses.T
        ends = sizes.cumsum()
        if (starts - starts[0] != ends - sizes).any():
            return super().read_all(files)
        data = self.bytes_at(int(starts[0]), int(ends[-1]))  # they follow each other, as they mostly do
        return [data[start:end] for start, end in pairwise([0, *ends.tolist()])]

    def bytes_at(self, start: int, size: int) -> bytes:
        in_file = self._written - start
        if in_file <= 0:
            return bytes(self._tail[-in_file : size - in_file])
        if in_file < size:
            return self.bytes_at(start, in_file) + self._tail[: size - in_file]
        window = self._window
        if not window.start <= start <= window.start + len(window.data) - size:
            window.start = start - start % mmap.ALLOCATIONGRANULARITY
            window.data = self._map(window.start, min(start + max(size, WINDOW), self._written))
        return window.data[start - window.start : start - window.start + size]

    def _map(self, start: int, stop: int) -> mmap.mmap:
        with nullcontext(self._file) if self._file else open(str(self._name), "rb") as file:
            return mmap.mmap(file.fileno(), stop - start, offset=start, access=mmap.ACCESS_READ)

    def _flush(self) -> None:
        """Move the tail to the file. If that fails, it stays in memory, and nothing more is taken."""
        if self._failure or not self._tail:
            return
        try:
            self._file = self._file or self._create()
            self._file.write(self._tail)
            self._file.flush()
        except OSError as error:
            self._failure = error
        else:
            self._written += len(self._tail)
            self._tail = bytearray()

    def _create(self) -> IO[bytes]:
        file: IO[bytes]
        if self.private:
            file = tempfile.TemporaryFile()  # noqa: SIM115
        else:
            file = tempfile.NamedTemporaryFile(prefix="patchwhite-", delete=False)  # noqa: SIM115
            self._name = file.name
        weakref.finalize(self, _remove, file, self._name, self._window, os.getpid())
        return file


def _remove(file: IO[bytes], name: str | None, window: _Window, owner: int) -> None:
    """A forked loader's worker must not take the file with it when it ends."""
    if os.getpid() != owner:
        return
    window.data = b""  # Windows removes no file that is mapped
    with suppress(OSError):  # what could not be written is tried once more
        file.close()
    if name:
        os.unlink(name)
