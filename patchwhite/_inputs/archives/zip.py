"""Zip archives."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from patchwhite._formats.files import SMALL_FILE, File, Store
from patchwhite._formats.open_files import kept_open
from patchwhite._inputs.archives.members import MOST_BYTES, Contents, member_name, note, sample_of

STORED, DEFLATED = 0, 8  # methods of compression
ENCRYPTED = 1  # a flag
LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class _Zip(Store):
    archive: File

    @contextmanager
    def opened(self) -> Iterator[Any]:
        import zipfile

        with self.archive.open() as stream, zipfile.ZipFile(stream) as directory:
            yield directory

    def open(self, file: File) -> IO[bytes]:
        """A large JPEG is inflated only as far as it is read. Other headers need seeks that would inflate it again."""
        if file.address[1] <= SMALL_FILE or not file.name.lower().endswith((".jpg", ".jpeg")):
            return super().open(file)
        with kept_open(self, self.opened) as directory:
            return io.BufferedReader(directory.open(directory.filelist[file.address[0]]), 4096)

    def read(self, file: File) -> bytes:
        with kept_open(self, self.opened) as directory:
            entry = directory.filelist[file.address[0]]
            if entry.compress_type in (STORED, DEFLATED) and not entry.flag_bits & ENCRYPTED:
                return _stored_or_inflated(directory.fp, entry)
            with directory.open(entry) as member:
                # One byte more than it declares reaches its end, where the checksum is tested.
                return member.read(entry.file_size + 1)  # type: ignore[no-any-return]


def _stored_or_inflated(stream: IO[bytes], entry: Any) -> bytes:
    """A member's bytes. `zipfile` would take longer over them than a small picture's decoder does."""
    import imagecodecs

    stream.seek(entry.header_offset)
    name_size, extra_size = LOCAL_HEADER.unpack(stream.read(LOCAL_HEADER.size))
    stream.seek(name_size + extra_size, os.SEEK_CUR)
    data = stream.read(min(entry.compress_size, 2 * MOST_BYTES))
    if entry.compress_type == DEFLATED:
        with suppress(imagecodecs.DeflateError):  # which the checksum then reports
            data = bytes(imagecodecs.deflate_decode(data, raw=True, out=max(entry.file_size, 1)))
    if len(data) != entry.file_size or imagecodecs.deflate_crc32(data) != entry.CRC:
        raise ValueError("it is damaged: its size or its checksum is not what the archive lists")
    return data


def list_zip(archive: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    store = _Zip(archive)
    with kept_open(store, store.opened) as directory:
        for place, entry in enumerate(directory.filelist):
            if entry.is_dir() or not (name := member_name(archive, entry.filename)):
                continue
            if name.endswith(".cls"):
                with directory.open(entry) as member:
                    contents.labels[sample_of(name)] = member.read(1024)
            note(File(name, store, (place, entry.file_size)), is_image, contents)
