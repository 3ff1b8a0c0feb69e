"""Going through what the user gave, and describing each image by its header."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import numpy as np

from patchwhite._arrays import spans
from patchwhite._formats.source import ReadOptions
from patchwhite._inputs.datasets import (
    as_items,
    image_and_label,
    is_dataset,
    is_path,
    is_picture,
    is_single,
)
from patchwhite._inputs.find import Listing, Search, is_container, numbered_names
from patchwhite._inputs.headers import FILES_AT_ONCE, Described, Found, Headers, ListingHeaders
from patchwhite._inputs.items import Entry, Items, describe_items
from patchwhite._inputs.labels import Labels
from patchwhite._inputs.memory import describe_arrays
from patchwhite._inputs.urls import is_url

Inputs = Any
"""A path, a URL, an array, a tensor, a PIL image or encoded bytes; or a list, dataset or generator of these."""
Mapper = Callable[[Callable[[Any], Found], Sequence[Any]], Iterable[Found]]


@dataclass
class Walk:
    """Goes through the inputs in order."""

    headers: Headers
    search: Search
    labels: Labels
    mapper: Mapper

    def sources(self, inputs: Inputs) -> Iterator[Described]:
        if type(inputs).__name__ == "TensorDataset":
            (stack,) = describe_arrays(
                [inputs.tensors[0]],
                [None],
                self.headers.options._replace(axes=_stack_axes(inputs.tensors[0], self.headers.options)),
            )
            yield stack._replace(labels=inputs.tensors[1].tolist() if len(inputs.tensors) > 1 else ())
            return
        items, names = as_items(inputs)
        self.labels.names = names or self.labels.names
        listed = isinstance(items, list | tuple)
        dataset = Items(items, self.headers.options, self.headers.own_labels) if is_dataset(items) else None

        for kind, run in groupby(self._entries(items), lambda entry: _kind_of(entry[1], listed)):
            if kind == "path":
                yield from self._from_paths([(os.fspath(path), label) for _, path, label in run])
            elif kind == "array":
                _, arrays, labels = zip(*run, strict=True)
                yield from describe_arrays(arrays, labels, self.headers.options)
            elif kind == "collection":
                yield from chain.from_iterable(self.sources(each) for _, each, _ in run)
            else:
                yield from describe_items(run, dataset, self.headers)

    def _entries(self, items: Any) -> Iterator[Entry]:
        """Each item's index, image and label. A dataset's item that fails to load gives its error for an image."""
        if isinstance(items, list | tuple) or not is_dataset(items):
            listed = isinstance(items, list | tuple)
            for index, item in enumerate(items):
                image, label = image_and_label(item, listed)
                yield index, image, label
            return
        for index in range(len(items)):
            try:
                image, label = image_and_label(items[index])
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
        at_once = 1 if is_container(os.fsdecode(listing.files["name"][0])) else FILES_AT_ONCE
        batches = [listing.files[some] for some in spans(len(listing.files), at_once)]
        several = several or (at_once == 1 and len(batches) > 1)
        for found in self.mapper(ListingHeaders(self.headers, listing.store, listing.roots, labels, several), batches):
            self.labels.names = found.classes or self.labels.names
            for other in found.others:
                self.search.takes(other)
            yield from found.images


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
