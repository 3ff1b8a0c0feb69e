"""Going through what the user gave, and describing each image by its header."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from typing import Any

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._formats.files import File
from patchwhite._formats.source import ReadOptions, Source, Sources
from patchwhite._inputs.adapters import Stacked, classes_of, files_of, items_of
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.checksums import checksums_of
from patchwhite._inputs.clips import as_clips
from patchwhite._inputs.datasets import image_and_label, is_dataset, is_path, is_picture, is_single
from patchwhite._inputs.find import Listing, Search, is_container, numbered_names
from patchwhite._inputs.headers import FILES_AT_ONCE, UNREADABLE, Described, Found, Headers, ListingHeaders
from patchwhite._inputs.items import Entry, Items, describe_items
from patchwhite._inputs.labels import ClassNames, OwnLabels, as_label, labels_of, named
from patchwhite._inputs.memory import NO_FILE, describe_arrays
from patchwhite._inputs.on_error import Skipped
from patchwhite._names import ImageNames, is_url
from patchwhite._split_record import SplitRecord

Inputs = Any
"""A path, a URL, an array, a tensor, a PIL image or encoded bytes; or a list, dataset or generator of these."""
Mapper = Callable[[Callable[[Any], Found], Sequence[Any]], Iterable[Found]]


@dataclass
class Walk:
    """Goes through the inputs in order."""

    headers: Headers
    search: Search
    mapper: Mapper
    labels: OwnLabels = field(init=False, default_factory=OwnLabels)
    _named_files: list[Array] = field(init=False, default_factory=list)
    _checksums: array[int] = field(init=False, default_factory=lambda: array("I"))
    _files_of_items: dict[int, list[Any]] = field(init=False, default_factory=dict)
    """By the index of a dataset's first image."""

    def catalog(self, inputs: Inputs) -> tuple[Catalog, dict[int, Skipped]]:
        """All the sources and, by their places, the unreadable files. Each of those stands there as one image."""
        skipped: dict[int, Skipped] = {}
        described = self._sources(inputs)
        catalog = Catalog.of(self._noting(_each_image_once(described) if self.search.once else described, skipped))
        catalog = replace(catalog, named_files=tuple(self._named_files), passed_over=self.search.passed_over)
        if self.headers.with_checksums and len(catalog):
            catalog = replace(catalog, identities=self._identities(catalog))
        return catalog, skipped

    def _identities(self, catalog: Catalog) -> SplitRecord:
        """An image that a dataset loads from a file is known by that file, however it is transformed."""
        record = SplitRecord.of(catalog.names(), np.array(self._checksums))
        for first, files in self._files_of_items.items():
            names = ImageNames.of_texts(list(map(os.fspath, files)))
            record.entries[first : first + len(files)] = SplitRecord.of(names).entries
        return record

    def _noting(self, described: Iterable[Described], skipped: dict[int, Skipped]) -> Iterator[Source | Sources]:
        """The sources. Their labels and checksums are gathered on the way, and unreadable files go into `skipped`."""
        entry = 0
        for each in described:
            if isinstance(each, Skipped):
                skipped[entry] = each
                labels = () if each.label is None else [each.label]
                each = Source(NO_FILE._replace(name=each.name), UNREADABLE, labels=labels, key_start=each.key_start)
            elif self.headers.options.clips:
                assert isinstance(each, Source)
                each = as_clips(each)
            self.labels.add(each, readable=entry not in skipped)
            if self.headers.with_checksums:
                self._checksums.extend(checksums_of(each))
            yield each
            entry += len(each.files) if isinstance(each, Sources) else 1

    def _sources(self, inputs: Inputs) -> Iterator[Described]:
        """With the names of their classes for labels, if the inputs tell those."""
        columns, first = self.headers.columns, len(self._checksums)
        items, classes = items_of(inputs, columns), classes_of(inputs, columns)
        if classes:
            self.labels.class_lists[classes] = None
        for described in self._from_items(items):
            yield _with_class_names(described, classes) if classes else described
        files = files_of(inputs) if self.headers.with_checksums and items is inputs else []
        if files and len(files) == len(self._checksums) - first:
            self._files_of_items[first] = files

    def _from_items(self, items: Any) -> Iterator[Described]:
        if isinstance(items, Stacked):
            options = self.headers.options._replace(axes=_stack_axes(items.images, self.headers.options))
            (stack,) = describe_arrays([items.images], [None], options)
            yield stack._replace(labels=items.labels)
            return
        listed = isinstance(items, list | tuple)
        dataset = Items(items, self.headers.options, self.headers.columns) if is_dataset(items) else None
        for kind, run in groupby(self._entries(items), lambda entry: _kind_of(entry[1], listed)):
            if kind == "path":
                yield from self._from_paths([(os.fspath(path), label) for _, path, label in run])
            elif kind == "array":
                _, arrays, labels = zip(*run, strict=True)
                yield from describe_arrays(arrays, labels, self.headers.options)
            elif kind == "collection":
                yield from chain.from_iterable(self._sources(each) for _, each, _ in run)
            else:
                yield from describe_items(run, dataset, self.headers)

    def _entries(self, items: Any) -> Iterator[Entry]:
        """Each item's index, image and label. A dataset's item that fails to load gives its error for an image."""
        if isinstance(items, list | tuple) or not is_dataset(items):
            listed = isinstance(items, list | tuple)
            for index, item in enumerate(items):
                image, label = image_and_label(item, self.headers.columns, listed)
                yield index, image, label
            return
        for index in range(len(items)):
            try:
                image, label = image_and_label(items[index], self.headers.columns)
            except Exception as error:  # `describe_items` raises it again, under the item's name
                image, label = error, None
            yield index, image, label

    def _from_paths(self, given: list[tuple[str, Any]]) -> Iterator[Described]:
        given = [(each, label) for path, label in given for each in numbered_names(path.removeprefix("file://"))]
        for remote, run in groupby(given, lambda each: is_url(each[0])):
            paths = list(run)
            for some in [[each] for each in paths] if remote else [paths]:
                listing = self.search.at_url(some[0][0]) if remote else self.search.on_disk(path for path, _ in some)
                yield from self._from_listing(listing, [label for _, label in some], several=len(given) > 1)

    def _from_listing(self, listing: Listing, labels: list[Any], several: bool) -> Iterator[Described]:
        is_named = np.array([root is None for root in listing.roots])[listing.files["owner"]]
        self._named_files.append(listing.files["name"][is_named])
        at_once = 1 if is_container(os.fsdecode(listing.files["name"][0])) else FILES_AT_ONCE
        batches = [listing.files[some] for some in spans(len(listing.files), at_once)]
        several = several or (at_once == 1 and len(batches) > 1)
        for found in self.mapper(ListingHeaders(self.headers, listing.store, listing.roots, labels, several), batches):
            self.labels.class_lists |= dict.fromkeys(found.class_lists)
            for other in found.others:
                self.search.takes(other)
            yield from found.images


def _with_class_names(described: Described, classes: ClassNames) -> Described:
    if isinstance(described, Skipped):
        return described._replace(label=named(as_label(described.label), classes))
    labels = labels_of(described.labels, described.n_images)
    return described._replace(labels=[named(label, classes) for label in labels])


def _kind_of(image: Any, listed: bool) -> str:
    """How an entry is read. An array in a plain list stays where it is; one that a dataset gives is an item."""
    if isinstance(image, np.ndarray):
        return "array" if listed else "item"
    if isinstance(image, str):  # which the tests below would take long over
        return "path"
    if image is None or is_picture(image) or isinstance(image, (bytes, Exception)):
        return "item"
    if is_path(image):
        return "path"
    if not is_single(image) and not isinstance(image, list | tuple):
        return "collection"
    return "array" if listed else "item"


def _stack_axes(tensor: Any, options: ReadOptions) -> str | None:
    """Three axes of a dataset's tensor are images, even if there are three of them."""
    return options.axes or ({4: "NTHW"} if options.clips else {3: "NHW"}).get(tensor.ndim)


def _each_image_once(described: Iterable[Described]) -> Iterator[Described]:
    """Any file of an OME set stands for the whole set, so only the first met counts. GDAL's .msk files are masks."""
    met: dict[str, File] = {}
    for each in described:
        if isinstance(each, Source) and (leader := getattr(each.layout.read, "leader", None)):
            if met.setdefault(os.path.realpath(leader), each.file) == each.file:
                yield each
        elif isinstance(each, Sources) or not each.name.endswith(".msk"):
            yield each
