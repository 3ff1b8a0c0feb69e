"""Tar archives, plain or compressed, read at each member's offset."""

import bisect
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from patchwhite._formats.files import File, Store
from patchwhite._formats.open_files import kept_open
from patchwhite._formats.source import UnreadableError
from patchwhite._inputs.archives.members import (
    MOST_BYTES,
    TOO_LARGE,
    Contents,
    member_name,
    note,
    sample_of,
)


@dataclass(frozen=True)
class _Tar(Store):
    """A member's address is its offset and size, from one pass over the archive."""

    archive: File

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with self.archive.open() as stream:
            head, size = stream.read(6), stream.seek(0, os.SEEK_END)
            stream.seek(0)
            if head.startswith(b"\x1f\x8b"):
                yield _SeekableGzip(stream, max(2**18, size // 2048))
            elif re.match(rb"BZh[1-9]1A|\xfd7zXZ\0", head):
                yield _decompressed(stream, head)
            else:
                yield stream

    def read(self, file: File) -> bytes:
        with kept_open(self, self.opened) as stream:
            stream.seek(file.address[0])
            return stream.read(file.address[1])  # type: ignore[no-any-return]


def list_tar(archive: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    import tarfile

    store = _Tar(archive)
    with kept_open(store, store.opened) as stream:
        stream.seek(0)
        tar: Any = tarfile.TarFile(fileobj=stream)
        try:
            while entry := tar.next():
                tar.members.clear()
                if not entry.isreg() or not (name := member_name(archive, entry.name)):
                    continue
                if name.endswith(".cls"):
                    contents.labels[sample_of(name)] = stream.read(min(entry.size, 1024))
                note(File(name, store, (entry.offset_data, entry.size)), is_image, contents)
                if is_image(name) and entry.size > MOST_BYTES and isinstance(stream, _SeekableGzip):
                    raise UnreadableError(name, TOO_LARGE.format(entry.size))  # passing it would take as long
        except tarfile.ReadError:
            contents.members = [each for each in contents.members if each.file.address[0] != entry.offset_data]
            raise ValueError("it is truncated") from None
        # tarfile stops quietly at a broken header. A whole archive ends in a block of zeros.
        stream.seek(tar.offset)
        if stream.read(512) != bytes(512):
            raise ValueError("it is truncated, or damaged partway")
        if isinstance(stream, _SeekableGzip):
            stream.verify()


def _decompressed(stream: IO[bytes], head: bytes) -> IO[bytes]:
    """These formats can be read only from their start."""
    import bz2
    import lzma

    with (bz2.BZ2File if head.startswith(b"BZ") else lzma.LZMAFile)(stream) as packed:
        if len(data := packed.read(MOST_BYTES + 1)) > MOST_BYTES:
            raise ValueError("it inflates to over a gigabyte, the limit for bzip2 and xz: decompress it to a .tar")
    return io.BytesIO(data)


class _SeekableGzip:
    """Members are wanted by name, and are stored in any order. So the decoder's state is kept at points on the way."""

    def __init__(self, stream: IO[bytes], spacing: int) -> None:
        self.stream = stream
        self.spacing = spacing
        self.points: list[tuple[int, int, Any]] = [(0, 0, zlib.decompressobj(31))]
        """The place in the output and in the input, and the decoder there."""
        self._resume(0)

    def tell(self) -> int:
        return self.wanted

    def seek(self, place: int) -> None:
        nearest = bisect.bisect_right(self.points, place, key=lambda point: point[0]) - 1
        if not self.points[nearest][0] <= self.start + len(self.data) or place < self.start:
            self._resume(nearest)
        self.wanted = place

    def read(self, size: int) -> bytes:
        parts, stop = [], self.wanted + size
        while self.wanted < stop and (self.wanted < self.start + len(self.data) or self._inflate()):
            parts.append(self.data[self.wanted - self.start : stop - self.start])
            self.wanted += len(parts[-1])
        return b"".join(parts)

    def verify(self) -> None:
        """The checksum is at the very end."""
        while self._inflate():
            pass
        if not self.decoder.eof:
            raise ValueError("it is truncated")

    def _resume(self, point: int) -> None:
        self.start, consumed, decoder = self.points[point]
        self.stream.seek(consumed)
        self.decoder = decoder.copy()
        self.data = b""
        self.pending = b""
        self.wanted = self.start

    def _inflate(self) -> bool:
        self.start = self.start + len(self.data)
        self.data = b""
        consumed = self.stream.tell() - len(self.pending)
        if consumed >= self.points[-1][1] + self.spacing or self.start >= self.points[-1][0] + 16 * self.spacing:
            self.points.append((self.start, consumed, self.decoder.copy()))
        self.pending = self.pending or self.stream.read(2**16)
        if self.decoder.eof:  # another gzip stream may follow, or padding
            if not self.pending.strip(b"\0"):
                return False
            self.decoder = zlib.decompressobj(31)
        more, self.data = bool(self.pending), self.decoder.decompress(self.pending, 2**20)
        self.pending = self.decoder.unused_data if self.decoder.eof else self.decoder.unconsumed_tail
        return more or bool(self.data)
