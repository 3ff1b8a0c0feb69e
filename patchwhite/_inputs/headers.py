"""From files to their sources, by their headers. This runs on one thread, so it does little for each file."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from pathlib import PurePath
from typing import IO, Any
from urllib.parse import unquote

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._errors import PatchwhiteError
from patchwhite._formats import READ_IN_PARTS, family_of, layout_by_header, layouts_of, sources_of
from patchwhite._formats.decoder import PictureDecoder
from patchwhite._formats.files import SMALL_FILE, Disk, File, Files
from patchwhite._formats.source import Layout, ReadOptions, Source, Sources, UnreadableError, decoding
from patchwhite._inputs.archives import list_archive
from patchwhite._inputs.archives.members import MISSING, Member
from patchwhite._inputs.columns import Columns
from patchwhite._inputs.find import is_container, is_image, is_zarr, name_start
from patchwhite._inputs.labels import ClassNames
from patchwhite._inputs.memory import describe_zarr
from patchwhite._inputs.on_error import OnError, Skipped
from patchwhite._inputs.spool import Spool
from patchwhite._inputs.urls import Remote
from patchwhite._names import is_url, unpacked_names
from patchwhite._threads import on_threads

Described = Source | Sources | Skipped

REQUESTS_AT_ONCE = 16
FILES_AT_ONCE = 256
# An unreadable file holds one image's place until labels and masks that are given in order have found theirs.
UNREADABLE = Layout((1, 0, 0, 0), np.dtype(np.uint8), np.take)  # type: ignore[arg-type]


@dataclass
class Found:
    """What some names stand for."""

    images: list[Described] = field(default_factory=list)
    class_lists: list[ClassNames] = field(default_factory=list)
    """Of the tables that name their classes."""
    others: list[str] = field(default_factory=list)
    """The names of an archive's members that are no images."""


@dataclass(frozen=True)
class Headers:
    """How one job describes files. It pickles, so that a cluster's workers can do that."""

    options: ReadOptions
    on_error: OnError
    by_folder: bool
    columns: Columns
    spool: Spool
    """It may keep small pictures, so that they need not be opened again."""
    with_checksums: bool = False
    """Whether a split will need those of the images that have no file."""

    def describe(self, file: File, stream: IO[bytes], label: Any, key_start: int) -> list[Source]:
        """A file's sources. The stream is closed afterwards."""
        labels = () if label is None else [label]
        data = stream.getvalue() if isinstance(stream, io.BytesIO) else b""
        is_small = 0 < len(data) <= SMALL_FILE
        if is_small and (layout := layout_by_header(data, self.options)):
            return [Source(self.spool.kept(file, data), layout, labels=labels, key_start=key_start)]
        with stream:
            family = family_of(file.name, stream)
            layouts = layouts_of(file, stream, family, self.options)
        if is_small and (family not in READ_IN_PARTS or isinstance(layouts[0].read, PictureDecoder)):
            file = self.spool.kept(file, data)
        return sources_of(file, layouts, labels, key_start)

    def describe_all[Made](
        self,
        files: Files,
        heads: Iterable[bytes],
        labels: Sequence[Any],
        key_starts: Sequence[int],
        alone: Callable[[int, bytes], Iterable[Made]],
    ) -> Iterator[Sources | Made]:
        """The sources of many files. Most are told by their headers, which have come before, and stay in columns.

        A head is all of a small file, more than that of a large one, or else empty. A file whose head does not tell is
        left to `alone`, which gets its place and its head.
        """
        parsed = ((place, head, layout_by_header(head, self.options)) for place, head in enumerate(heads))
        for (is_told, is_small), run in groupby(parsed, _kind_of_run):
            if is_told:
                told = run if is_small else ((place, b"", layout) for place, _, layout in run)  # these may be huge
                places, contents, layouts = zip(*told, strict=True)
                some = slice(places[0], places[-1] + 1)
                stored = self.spool.kept_all(files.some(some), contents) if is_small else files.some(some)
                yield Sources(stored, layouts, labels[some], key_starts[some])
            else:
                for place, head, _ in run:
                    yield from alone(place, head)


def _kind_of_run(parsed: tuple[int, bytes, Layout | None]) -> tuple[bool, bool]:
    """Whether a file's header told its layout, and whether the file is small."""
    _, head, layout = parsed
    return layout is not None, len(head) <= SMALL_FILE


def opened(store: Disk | Remote, file: File, head: bytes) -> tuple[File, IO[bytes]]:
    """A file of a listing and a stream of it, given what has been read of it so far."""
    if not head:  # it is remote, or reading it failed, so its address is not known either
        file = store.file(file.name)
        return file, file.open()
    return file, io.BytesIO(head) if len(head) <= SMALL_FILE else file.open()


@dataclass(frozen=True)
class ListingHeaders:
    """Describes the files that some paths led to."""

    headers: Headers
    store: Disk | Remote
    roots: list[str | None]
    """As in `Listing`."""
    labels: list[Any]
    """The label that each path came with."""
    several: bool
    """Whether there are several inputs, whose own names are then the classes."""
    _classes: dict[tuple[str, str | None], str | None] = field(default_factory=dict)
    """By a file's folder and root."""

    def __call__(self, files: Array) -> Found:
        """What these of a listing's files stand for."""
        found = Found()
        names, owners = unpacked_names(files["name"]), files["owner"].tolist()
        labels, key_starts = self._labels_of(names, owners), self._key_starts(names, owners)

        def alone(place: int, head: bytes = b"") -> Sequence[Described]:
            file = listed.at(place)
            return self._describe(found, file, head, labels[place], key_starts[place])

        if isinstance(self.store, Disk):
            listed, heads = self.store.heads(files["name"])
            found.images += self.headers.describe_all(listed, heads, labels, key_starts, alone)
        else:
            listed = Files(files["name"], self.store, np.zeros((len(files), 2), int))
            found.images += chain.from_iterable(on_threads(alone, range(len(files)), REQUESTS_AT_ONCE))
        return found

    def _labels_of(self, names: list[str], owners: list[int]) -> list[Any]:
        if not self.headers.by_folder:
            return [self.labels[owner] for owner in owners]
        return [self._class_of(name, self.roots[owner]) for name, owner in zip(names, owners, strict=True)]

    def _key_starts(self, names: list[str], owners: list[int]) -> list[int]:
        """A key begins after the folder that was searched, or else after the file's own."""
        roots = [self.roots[owner] for owner in owners]
        return [name_start(name) if root is None else len(root) for name, root in zip(names, roots, strict=True)]

    def _describe(self, found: Found, file: File, head: bytes, label: Any, key_start: int) -> Sequence[Described]:
        name = file.name
        if is_container(name) and not is_zarr(name):
            return self._members(found, name, label, key_start if name.lower().endswith(".parquet") else len(name))
        try:
            with decoding(name):
                if is_zarr(name):
                    return [self._zarr(name)._replace(labels=() if label is None else [label], key_start=key_start)]
                return self.headers.describe(*opened(self.store, file, head), label, key_start)
        except UnreadableError as error:
            return [self.headers.on_error.handle(error)._replace(key_start=key_start, label=label)]

    def _zarr(self, name: str) -> Source:
        store = self.store
        where = os.path.join(store.folder, name) if isinstance(store, Disk) else store.system.get_mapper(store.root)
        return describe_zarr(name, where, self.headers.options)

    def _members(self, found: Found, name: str, label: Any, key_start: int) -> list[Described]:
        """An archive's images. Those without a label of their own get the archive's."""
        headers = self.headers
        with decoding(name):
            archive = self.store.file(name)
        contents = list_archive(archive, partial(is_image, clips=headers.options.clips), headers.columns)
        images: list[Described] = [headers.on_error.handle(contents.fault)] if contents.fault else []
        if not (contents.members or images):
            raise PatchwhiteError(f"no images in {name}")
        labels = [member.label for member in contents.members]
        if headers.by_folder:
            labels = _folders_within([member.file.name.removeprefix(name) for member in contents.members])
        labels = [label if own is None else own for own in labels]
        for some in spans(len(labels), FILES_AT_ONCE):
            images += self._some_members(contents.members[some], labels[some], key_start)
        if contents.classes and not headers.by_folder:
            found.class_lists.append(contents.classes)
        found.others += contents.others
        return images

    def _some_members(self, members: list[Member], labels: list[Any], key_start: int) -> Iterator[Described]:
        headers = self.headers
        faults = [
            member.fault or ("its label is missing" if label is MISSING and headers.columns.with_labels else None)
            for member, label in zip(members, labels, strict=True)
        ]

        def alone(place: int, head: bytes) -> Sequence[Described]:
            file = members[place].file
            try:
                with decoding(file.name):
                    if faults[place]:
                        raise ValueError(faults[place])
                    return headers.describe(file, io.BytesIO(head) if head else file.open(), labels[place], key_start)
            except UnreadableError as error:
                return [headers.on_error.handle(error)._replace(key_start=key_start, label=labels[place])]

        heads = (b"" if fault else member.head() for member, fault in zip(members, faults, strict=True))
        files = Files.of([member.file for member in members])
        return headers.describe_all(files, heads, labels, [key_start] * len(members), alone)

    def _class_of(self, name: str, root: str | None) -> str | None:
        if is_container(name):
            return PurePath(name).name.partition(".")[0] if self.several else None
        folder = os.path.dirname(name), root
        if folder not in self._classes:
            self._classes[folder] = _class_by_folder(name, root, self.several)
        return self._classes[folder]


def _class_by_folder(name: str, root: str | None, several: bool) -> str | None:
    """A file's top subfolder below the folder that was searched or, among several inputs, that input's own name."""
    if root is None:
        folder = os.path.basename(os.path.dirname(os.path.abspath(name)))
    elif several:
        folder = os.path.basename(os.path.abspath(root))
    else:
        folder = next(iter(PurePath(name).relative_to(root).parts[:-1]), "")
    return (unquote(folder) if name.startswith("http") and is_url(name) else folder) or None


def _folders_within(members: list[str]) -> list[str | None]:
    """Each member's top folder, not counting those that wrap a whole archive."""
    folders = [member.split("/")[1:-1] for member in members]
    depth = 0
    while folders and all(len(each) > depth + 1 and each[depth] == folders[0][depth] for each in folders):
        depth += 1
    return [each[depth] if each else None for each in folders]
