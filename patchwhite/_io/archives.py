"""Files that hold image files: zip and tar archives, and Parquet tables. Nothing is unpacked to disk."""

import bisect
import io
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from patchwhite._errors import PatchwhiteError, needs_extra, some_of
from patchwhite._io.source import File, UnreadableError, decoding, kept_open

ARCHIVE = re.compile(r"\.(zip|parquet|tar|tar\.(gz|bz2|xz)|t(gz|bz2|xz))$", re.IGNORECASE)
MOST_BYTES = 10**9  # of a member, which is held in memory while it is decoded
LABELS = ("label", "labels", "cls")
MISSING = object()  # the label of a member that should have one
TOO_LARGE = "it inflates to {:,} bytes, above the limit of a gigabyte for a member: unpack it"


class Member(NamedTuple):
    file: File
    label: Any = None
    fault: str | None = None
    """Why it cannot be read."""


@dataclass
class Contents:
    members: list[Member] = field(default_factory=list)
    classes: Sequence[str] = ()
    labels: dict[str, bytes] = field(default_factory=dict)
    """The .cls file of each WebDataset sample."""
    others: list[str] = field(default_factory=list)
    """The names of what is no image."""
    fault: UnreadableError | None = None
    """What ended the listing early."""


def list_archive(archive: File, is_image: Callable[[str], bool], variable: str | None) -> Contents:
    """An archive's images, sorted by name, or a table's in the order of its rows."""
    contents, name = Contents(), archive.name.lower()
    try:
        with decoding(archive.name):
            if name.endswith(".parquet"):
                _list_parquet(archive, variable, contents)
            else:
                (_list_zip if name.endswith(".zip") else _list_tar)(archive, is_image, contents)
    except UnreadableError as error:
        contents.fault = UnreadableError(error.name, error.reason)
    if not name.endswith(".parquet"):
        contents.members.sort(key=lambda member: os.fsencode(member.file.name))
    if contents.labels:
        contents.members = _with_webdataset_labels(archive, contents.members, contents.labels, variable)
    return contents


class _InMemory:
    """A store whose files are read whole, so that decoders may seek in them at no cost."""

    def open(self, file: File) -> IO[bytes]:
        return io.BytesIO(self.read(file))

    def path(self, file: File) -> None:
        return None

    def read(self, file: File) -> bytes:
        raise NotImplementedError


def _member(archive: File, name: str) -> str | None:
    """Its full name, unless it is hidden, as are the copies that macOS adds."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return None if any(part.startswith((".", "__MACOSX")) for part in parts) else "/".join([archive.name, *parts])


def _sample_of(name: str) -> str:
    """WebDataset's files belong together if their names agree up to the first dot."""
    folder, _, last = name.rpartition("/")
    return f"{folder}/{last.partition('.')[0]}"


def _with_webdataset_labels(
    archive: File, members: list[Member], labels: dict[str, bytes], variable: str | None
) -> list[Member]:
    endings = {member.file.name.removeprefix(_sample_of(member.file.name) + "."): None for member in members}
    if variable in endings:
        members = [each for each in members if each.file.name == f"{_sample_of(each.file.name)}.{variable}"]
    if max(Counter(_sample_of(member.file.name) for member in members).values(), default=1) > 1:
        raise PatchwhiteError(
            f"{archive.name} has several images in a sample: set variable to one of {some_of([*endings], 8)}"
        )

    def labelled(member: Member) -> Member:
        text = labels.get(_sample_of(member.file.name), b"").decode(errors="replace").strip()
        return member._replace(label=int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text or MISSING)

    return [labelled(member) for member in members]


# Zip


@dataclass(frozen=True)
class _Zip(_InMemory):
    archive: File

    @contextmanager
    def opened(self) -> Iterator[Any]:
        import zipfile

        with self.archive.open() as stream, zipfile.ZipFile(stream) as directory:
            yield directory

    def read(self, file: File) -> bytes:
        with kept_open(self, self.opened) as directory, directory.open(directory.filelist[file.key[0]]) as member:
            # One byte more than it declares reaches its end, where the checksum is tested.
            return member.read(file.key[1] + 1)  # type: ignore[no-any-return]


def _list_zip(archive: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    store = _Zip(archive)
    with kept_open(store, store.opened) as directory:
        for place, entry in enumerate(directory.filelist):
            if entry.is_dir() or not (name := _member(archive, entry.filename)):
                continue
            if name.endswith(".cls"):
                with directory.open(entry) as member:
                    contents.labels[_sample_of(name)] = member.read(1024)
            _note(File(name, store, (place, entry.file_size)), is_image, contents)


def _note(file: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    if is_image(file.name):
        contents.members.append(Member(file, fault=TOO_LARGE.format(file.key[1]) if file.key[1] > MOST_BYTES else None))
    else:
        contents.others.append(file.name)


# Tar


@dataclass(frozen=True)
class _Tar(_InMemory):
    """A member's key is its offset and size, from one pass over the archive."""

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
            stream.seek(file.key[0])
            return stream.read(file.key[1])  # type: ignore[no-any-return]


def _list_tar(archive: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    import tarfile

    store = _Tar(archive)
    with kept_open(store, store.opened) as stream:
        stream.seek(0)
        tar: Any = tarfile.TarFile(fileobj=stream)
        try:
            while entry := tar.next():
                tar.members.clear()
                if not entry.isreg() or not (name := _member(archive, entry.name)):
                    continue
                if name.endswith(".cls"):
                    contents.labels[_sample_of(name)] = stream.read(min(entry.size, 1024))
                _note(File(name, store, (entry.offset_data, entry.size)), is_image, contents)
                if is_image(name) and entry.size > MOST_BYTES and isinstance(stream, _SeekableGzip):
                    raise UnreadableError(name, TOO_LARGE.format(entry.size))  # passing it would take as long
        except tarfile.ReadError:
            contents.members = [each for each in contents.members if each.file.key[0] != entry.offset_data]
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
        self.stream, self.spacing = stream, spacing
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
        self.decoder, self.data, self.pending, self.wanted = decoder.copy(), b"", b"", self.start

    def _inflate(self) -> bool:
        self.start, self.data = self.start + len(self.data), b""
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


# Parquet


@dataclass(frozen=True)
class _Parquet(_InMemory):
    """A member's key is its row group and its row within that."""

    archive: File
    column: str

    @contextmanager
    def opened(self) -> Iterator["_Cursor"]:
        with _table(self.archive) as table:
            yield _Cursor(table, self.column)

    def read(self, file: File) -> bytes:
        with kept_open(self, self.opened) as cursor:
            cell = cursor.cell(*file.key)
        if data := cell.get("bytes") if isinstance(cell, dict) else cell:
            return data  # type: ignore[no-any-return]
        raise ValueError(f"its cell in the column '{self.column}' is null")


class _Cursor:
    """Moves forward through a row group, which may be far larger than memory should hold."""

    def __init__(self, table: Any, column: str) -> None:
        self.table, self.column, self.group, self.first = table, column, -1, 0
        self.cells: Any = []

    def cell(self, group: int, row: int) -> Any:
        if group != self.group or row < self.first:
            self.batches = self.table.iter_batches(32, [group], [self.column], use_threads=False)
            self.group, self.first, self.cells = group, 0, []
        while row >= self.first + len(self.cells):
            self.first, self.cells = self.first + len(self.cells), next(self.batches).column(0)
        return self.cells[row - self.first].as_py()


@contextmanager
def _table(archive: File) -> Iterator[Any]:
    with needs_extra("parquet", f"reading {archive.name}"):
        from pyarrow.parquet import ParquetFile

    with archive.open() as stream, ParquetFile(archive.path or stream, buffer_size=2**20, pre_buffer=False) as table:
        yield table


def _list_parquet(archive: File, variable: str | None, contents: Contents) -> None:
    with _table(archive) as table:
        schema = table.schema_arrow
        binary = [each.name for each in schema if re.match(r"(struct<.*bytes: )?(large_)?binary", str(each.type))]
        named = [name for name in binary if name == variable] or [name for name in binary if name in ("image", "img")]
        if len(named or binary) != 1 or (variable and variable not in binary):
            choice = f"set variable to one of {some_of(binary, 8)}" if binary else "give a table of encoded images"
            raise PatchwhiteError(f"{archive.name} has {len(binary)} columns that could hold images: {choice}")
        store, column = _Parquet(archive, (named or binary)[0]), next(filter(schema.names.__contains__, LABELS), None)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        contents.classes = features[column].get("names", ()) if isinstance(features.get(column), dict) else ()
        for group in range(table.num_row_groups):
            rows = table.metadata.row_group(group).num_rows
            labels = table.read_row_group(group, [column]).column(0).to_pylist() if column else [None] * rows
            for row, label in enumerate(labels):
                file = File(f"{archive.name}[{len(contents.members)}]", store, (group, row))
                contents.members.append(Member(file, MISSING if column and label is None else label))
