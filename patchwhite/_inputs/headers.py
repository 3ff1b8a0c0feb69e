"""From files to their sources, by their headers. This runs for every file, and on one thread, so it is kept lean."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import IO, Any
from urllib.parse import unquote

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._formats import READ_IN_PARTS, family_of, layout_by_header, layouts_of, sources_of
from patchwhite._formats.files import SMALL_FILE, Disk, File
from patchwhite._formats.source import ReadOptions, Source, UnreadableError, decoding
from patchwhite._inputs.archives import list_archive
from patchwhite._inputs.archives.members import MISSING, Member
from patchwhite._inputs.find import is_container, is_image, is_zarr
from patchwhite._inputs.memory import describe_zarr
from patchwhite._inputs.on_error import OnError, Skipped
from patchwhite._inputs.spool import Spool
from patchwhite._inputs.urls import Remote, is_url
from patchwhite._names import unpacked_names
from patchwhite._threads import on_threads

Described = Source | Skipped

REQUESTS_AT_ONCE = 16


@dataclass
class Found:
    """What some names stand for."""

    images: list[Described] = field(default_factory=list)
    classes: Sequence[str] = ()
    others: list[str] = field(default_factory=list)
    """The names of an archive's members that are no images."""


@dataclass(frozen=True)
class Headers:
    """How one job describes files. It pickles, so that a cluster's workers can do that."""

    options: ReadOptions
    on_error: OnError
    by_folder: bool
    own_labels: bool
    spool: Spool
    """It may keep small pictures, so that they need not be opened again."""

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
        if is_small and family not in READ_IN_PARTS:
            file = self.spool.kept(file, data)
        return sources_of(file, layouts, labels, key_start)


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
        named = list(zip(unpacked_names(files["name"]), files["owner"].tolist(), strict=True))
        describe = partial(self._describe, found)
        remote = isinstance(self.store, Remote)
        described = on_threads(describe, named, REQUESTS_AT_ONCE) if remote else map(describe, named)
        for images in described:
            found.images += images
        return found

    def _describe(self, found: Found, named: tuple[str, int]) -> Sequence[Described]:
        name, owner = named
        root, container = self.roots[owner], is_container(name)
        label = self._class_of(name, root, container) if self.headers.by_folder else self.labels[owner]
        key_start = len(os.path.dirname(name.rstrip("/")) if root is None else root)
        if container and not is_zarr(name):
            return self._members(found, name, label, key_start if name.lower().endswith(".parquet") else len(name))
        try:
            with decoding(name):
                if container:
                    return [self._zarr(name)._replace(labels=() if label is None else [label], key_start=key_start)]
                return self.headers.describe(*self.store.first_open(name), label, key_start)
        except UnreadableError as error:
            return [self.headers.on_error.handle(error)]

    def _zarr(self, name: str) -> Source:
        store = self.store
        where = os.path.join(store.folder, name) if isinstance(store, Disk) else store.system.get_mapper(store.root)
        return describe_zarr(name, where, self.headers.options)

    def _members(self, found: Found, name: str, label: Any, key_start: int) -> list[Described]:
        """An archive's images. Those without a label of their own get the archive's."""
        headers = self.headers
        with decoding(name):
            archive = self.store.file(name)
        contents = list_archive(archive, partial(is_image, clips=headers.options.clips), headers.options.variable)
        images: list[Described] = [headers.on_error.handle(contents.fault)] if contents.fault else []
        if not (contents.members or images):
            raise PatchwhiteError(f"no images in {name}")
        labels = [member.label for member in contents.members]
        if headers.by_folder:
            labels = _folders_within([member.file.name.removeprefix(name) for member in contents.members])
        for member, own in zip(contents.members, labels, strict=True):
            images += self._member(member, label if own is None else own, key_start)
        found.classes = contents.classes or found.classes
        found.others += contents.others
        return images

    def _member(self, member: Member, label: Any, key_start: int) -> Sequence[Described]:
        try:
            with decoding(member.file.name):
                if member.fault or (label is MISSING and self.headers.own_labels):
                    raise ValueError(member.fault or "its label is missing")
                return self.headers.describe(member.file, member.file.open(), label, key_start)
        except UnreadableError as error:
            return [self.headers.on_error.handle(error)]

    def _class_of(self, name: str, root: str | None, container: bool) -> str | None:
        if container:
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
