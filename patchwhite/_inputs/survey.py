"""From what the user gave to a catalog of images, by their headers alone."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from patchwhite._arrays import spans
from patchwhite._errors import PatchwhiteError
from patchwhite._formats import describe_file
from patchwhite._formats.source import ARRAY, Disk, File, Layout, ReadOptions, Source, UnreadableError, decoding
from patchwhite._inputs.archives import ARCHIVE, list_archive
from patchwhite._inputs.archives.members import MISSING
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.clips import as_clips
from patchwhite._inputs.datasets import (
    Items,
    Spool,
    as_items,
    image_and_label,
    in_runs,
    is_dataset,
    is_path,
    is_picture,
    is_single,
)
from patchwhite._inputs.find import Listing, Search, is_container, is_image, is_zarr, numbered_names
from patchwhite._inputs.labels import Labels
from patchwhite._inputs.masks import masks_for
from patchwhite._inputs.memory import NO_FILE, describe_arrays, describe_zarr
from patchwhite._inputs.on_error import OnError, Skipped
from patchwhite._inputs.urls import Remote, is_url
from patchwhite._threads import on_threads

Inputs = Any
"""A path, a URL, an array, a tensor, a PIL image or encoded bytes; or a list, dataset or generator of these."""
Described = Source | Skipped


class FileImages(NamedTuple):
    """What one name stands for."""

    images: list[Described]
    classes: Sequence[str] = ()
    others: Sequence[str] = ()


Mapper = Callable[[Callable[[Any], list[FileImages]], Sequence[Any]], Iterable[list[FileImages]]]

FILES_AT_ONCE = 512
REQUESTS_AT_ONCE = 16
# An unreadable file holds one image's place until labels and masks that are given in order have found theirs.
UNREADABLE = Layout((1, 0, 0, 0), np.dtype(np.uint8), np.take)  # type: ignore[arg-type]


def survey(
    inputs: Inputs,
    options: ReadOptions,
    *,
    labels: Any,
    known_classes: Sequence[str],
    mask: Any,
    on_error: OnError,
    mapper: Mapper,
) -> Catalog:
    """The catalog of the inputs. `mapper` may read the files' headers elsewhere. Known classes keep their numbers."""
    gathered, search = Labels(labels), Search(options.clips, mask)
    walk = _Walk(_Headers(options, on_error, gathered.by_folder, gathered.own), search, gathered, mapper)
    skipped: dict[int, Skipped] = {}

    def sources() -> Iterator[Source]:
        for entry, described in enumerate(_each_image_once(walk.sources(inputs))):
            if isinstance(described, Skipped):
                skipped[entry] = described
                source = Source(NO_FILE._replace(name=described.name), UNREADABLE)
            else:
                source = as_clips(described) if options.clips else described
            gathered.add(source, readable=entry not in skipped)
            yield source

    catalog = Catalog.of(sources())
    if not len(catalog):
        raise PatchwhiteError("no images given")
    numbers, classes = gathered.numbered(known_classes)
    catalog = replace(catalog, labels=numbers, classes=classes, passed_over=search.passed_over)
    if mask is not None:
        catalog = replace(catalog, masks=masks_for(catalog, mask, options))
    if skipped:
        catalog = catalog.without([each._replace(image_id=catalog[entry].first_id) for entry, each in skipped.items()])
    _check(catalog, options)
    return catalog


@dataclass(frozen=True)
class _Headers:
    """Describes files. It pickles, so that a cluster's workers can do that."""

    options: ReadOptions
    on_error: OnError
    by_folder: bool
    own_labels: bool

    def __call__(self, store: Disk | Remote, names: Iterable[bytes]) -> list[FileImages]:
        describe, named = partial(self._named, store), [os.fsdecode(name) for name in names]
        return on_threads(describe, named, REQUESTS_AT_ONCE) if isinstance(store, Remote) else [*map(describe, named)]

    def attempt(self, name: str, describe: Callable[[], list[Source]], label: Any = None) -> list[Described]:
        try:
            with decoding(name):
                if label is MISSING and self.own_labels:
                    raise ValueError("its label is missing")
                sources = describe()
        except UnreadableError as error:
            return [self.on_error.handle(error)]
        if label is None:
            return [*sources]
        return [source._replace(labels=[label]) for source in sources]

    def _named(self, store: Disk | Remote, name: str) -> FileImages:
        if is_zarr(name):
            where = os.path.join(store.folder, name) if isinstance(store, Disk) else store.system.get_mapper(store.root)
            return FileImages(self.attempt(name, lambda: [describe_zarr(name, where, self.options)]))
        if not ARCHIVE.search(name):
            return FileImages(self.attempt(name, lambda: describe_file(store.file(name), self.options)))
        with decoding(name):
            archive = store.file(name)
        contents = list_archive(archive, partial(is_image, clips=self.options.clips), self.options.variable)
        images: list[Described] = [self.on_error.handle(contents.fault)] if contents.fault else []
        if not (contents.members or images):
            raise PatchwhiteError(f"no images in {name}")
        labels = [member.label for member in contents.members]
        if self.by_folder:
            labels = _folders_within([member.file.name.removeprefix(name) for member in contents.members])
        for (file, _, fault), label in zip(contents.members, labels, strict=True):
            if fault:
                images.append(self.on_error.handle(UnreadableError(file.name, fault)))
                continue
            describe = partial(describe_file, file, self.options)
            images += self.attempt(file.name, describe, label)
        return FileImages(images, contents.classes, contents.others)


def _folders_within(members: list[str]) -> list[str | None]:
    """Each member's top folder, not counting those that wrap a whole archive."""
    folders = [member.split("/")[1:-1] for member in members]
    depth = 0
    while folders and all(len(each) > depth + 1 and each[depth] == folders[0][depth] for each in folders):
        depth += 1
    return [each[depth] if each else None for each in folders]


@dataclass
class _Walk:
    """Goes through the inputs in order."""

    headers: _Headers
    search: Search
    labels: Labels
    mapper: Mapper

    def sources(self, inputs: Inputs) -> Iterator[Described]:
        if type(inputs).__name__ == "TensorDataset":
            (stack,) = describe_arrays(
                [(inputs.tensors[0], None)],
                self.headers.options._replace(axes=_stack_axes(inputs.tensors[0], self.headers.options)),
            )
            yield stack._replace(labels=inputs.tensors[1].tolist() if len(inputs.tensors) > 1 else ())
            return
        items, names = as_items(inputs)
        self.labels.names = names or self.labels.names
        listed, store = isinstance(items, list | tuple), None

        def kind_of(entry: tuple[int, Any, Any]) -> str:
            image = entry[1]
            if is_path(image):
                return "path"
            if not is_single(image) and not isinstance(image, list | tuple):
                return "collection"
            plain = not (image is None or isinstance(image, bytes | UnreadableError) or is_picture(image))
            return "array" if listed and plain else "item"

        for kind, run in groupby(self._entries(items), kind_of):
            if kind == "path":
                yield from self._from_paths([(os.fspath(path), label) for _, path, label in run])
            elif kind == "array":
                yield from describe_arrays(((array, label) for _, array, label in run), self.headers.options)
            elif kind == "collection":
                yield from chain.from_iterable(self.sources(each) for _, each, _ in run)
            else:
                store = store or self._store_for(items)
                described = chain.from_iterable(self._from_item(store, *entry) for entry in run)
                yield from described if self.headers.options.clips else in_runs(described)

    def _store_for(self, items: Any) -> Items | Spool:
        if is_dataset(items):
            return Items(items, self.headers.options, self.headers.own_labels)
        return Spool(self.headers.options)

    def _entries(self, items: Any) -> Iterator[tuple[int, Any, Any]]:
        """Each item's index, image and label. A dataset's item that fails to load gives its error for an image."""
        if isinstance(items, list | tuple) or not is_dataset(items):
            yield from ((at, *image_and_label(item, isinstance(items, list | tuple))) for at, item in enumerate(items))
            return
        for index in range(len(items)):
            try:
                with decoding(f"{ARRAY}[{index}]"):
                    entry = image_and_label(items[index])
            except UnreadableError as error:
                entry = error, None
            yield index, *entry

    def _from_item(self, store: Items | Spool, index: int, image: Any, label: Any) -> list[Described]:
        def describe() -> list[Source]:
            if isinstance(image, UnreadableError):
                raise image
            added = store.add(index, image, label)
            return describe_file(added, self.headers.options) if isinstance(added, File) else [added]

        return self.headers.attempt(f"{ARRAY}[{index}]", describe, label)

    def _from_paths(self, given: list[tuple[str, Any]]) -> Iterator[Described]:
        given = [(each, label) for path, label in given for each in numbered_names(path.removeprefix("file://"))]
        for remote, run in groupby(given, lambda each: is_url(each[0])):
            paths = list(run)
            for some in [[each] for each in paths] if remote else [paths]:
                listing = self.search.at_url(some[0][0]) if remote else self.search.on_disk(path for path, _ in some)
                yield from self._from_listing(listing, [label for _, label in some], several=len(given) > 1)

    def _from_listing(self, listing: Listing, labels: list[Any], several: bool) -> Iterator[Described]:
        at_once = 1 if is_container(os.fsdecode(listing.names[0])) else FILES_AT_ONCE
        batches = [listing.names[some] for some in spans(len(listing.names), at_once)]
        results = chain.from_iterable(self.mapper(partial(self.headers, listing.store), batches))
        for name, owner, found in zip(map(os.fsdecode, listing.names), listing.owners, results, strict=True):
            self.labels.names = found.classes or self.labels.names
            for other in found.others:
                self.search.takes(other)
            label = labels[owner]
            if self.labels.by_folder:
                label = _class_of(name, listing.roots[owner], several or (at_once == 1 < len(batches)))
            key_start = _key_start(name, listing.roots[owner])
            for each in found.images:
                if isinstance(each, Skipped):
                    yield each
                elif label is None or each.labels:
                    yield each._replace(key_start=key_start)
                else:
                    yield each._replace(key_start=key_start, labels=[label])


def _key_start(name: str, root: str | None) -> int:
    """Where the keys begin in the names of a file's images: past the archive or folder in which they were found."""
    if ARCHIVE.search(name) and not name.lower().endswith(".parquet"):
        return len(name)
    if root is None:
        return len(os.path.dirname(name.rstrip("/")))
    return len(root)


def _stack_axes(tensor: Any, options: ReadOptions) -> str | None:
    """Three axes of a dataset's tensor are images, even if there are three of them."""
    return options.axes or ({4: "NTHW"} if options.clips else {3: "NHW"}).get(tensor.ndim)


def _class_of(name: str, root: str | None, several: bool) -> str | None:
    """A file's top subfolder below the folder that was searched or, among several inputs, that input's own name."""
    if is_container(name):
        return PurePath(name).name.partition(".")[0] if several else None
    if root is None:
        folder = os.path.basename(os.path.dirname(os.path.abspath(name)))
    elif several:
        folder = os.path.basename(os.path.abspath(root))
    else:
        folder = next(iter(PurePath(name).relative_to(root).parts[:-1]), "")
    return (unquote(folder) if name.startswith("http") and is_url(name) else folder) or None


def _each_image_once(described: Iterable[Described]) -> Iterator[Described]:
    """Any file of an OME set stands for the whole set, so only the first met counts. GDAL's .msk files are masks."""
    met: dict[str, File] = {}
    for each in described:
        if isinstance(each, Source) and (leader := getattr(each.layout.read, "leader", None)):
            if met.setdefault(os.path.realpath(leader), each.file) == each.file:
                yield each
        elif not each.name.endswith(".msk"):
            yield each


def _check(catalog: Catalog, options: ReadOptions) -> None:
    first = catalog.layouts[0]
    for layout in catalog.layouts:
        if layout.multiband and options.color != "bands":
            raise PatchwhiteError(
                f"{catalog.first_of(layout).name} has {layout.shape[-1]} bands that are not marked as RGB: set color "
                'to "bands" to keep them all, or set axes if they are separate images'
            )
        if options.color == "bands" and layout.shape[-1] != first.shape[-1]:
            raise PatchwhiteError(
                f'with color "bands" all images need the same channels, but {catalog.first_of(first).name} has '
                f"{first.shape[-1]} and {catalog.first_of(layout).name} has {layout.shape[-1]}"
            )
