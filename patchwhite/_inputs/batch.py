"""Images that are read into one stack, and then drawn from and cut at once."""

import math
import threading
from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, padded_stack, spans
from patchwhite._formats.open_files import shared
from patchwhite._formats.source import Layout, PictureDecoder, Region, Source, Stored
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.masks import usable_by
from patchwhite._inputs.urls import is_url
from patchwhite._preprocessing.stack import Origin

STACK_PIXELS = 2**21
STACKED_PIXELS = 2**18  # of an image: up to here, a copy into the stack costs less than a batch of its own
PADDED_SIDE = 160  # the same, for padding it to the size of its neighbours
TINY_PIXELS = 2**14  # up to here, parsing a file takes longer than decoding it

Part = tuple[Source, Array]
"""A source, and some ascending places in it."""


class Batch(NamedTuple):
    """Some images of one source, or small images of several. They have one pixel type, and may differ in size."""

    parts: list[Part]
    images: Array
    """Their indices in the job."""
    ids: Array
    """Their ids, as in `ImageNames`."""

    @classmethod
    def of_one(cls, source: Source, place: int, image: int) -> "Batch":
        return cls([(source, np.array([place]))], np.array([image]), np.array([source.first_id + place]))

    @property
    def source(self) -> Source:
        """The first, which stands for all in everything but its file and its size."""
        return self.parts[0][0]

    @property
    def first_id(self) -> int:
        return int(self.ids[0])

    @property
    def is_one_file(self) -> bool:
        return len(self.parts) == 1 and (len(self.images) == 1 or not self.source.files)

    @property
    def in_slabs(self) -> bool:
        """Whether it is one large image, which is read a slab at a time."""
        return self.source.layout.chunks is not None

    def read(self, region: Region | None = None) -> Stored:
        """The stored pixels. Images that are smaller than others are padded."""
        with shared("reading in turns", threading.Lock()) if self._is_mostly_python() else nullcontext():
            parts = [source.read(places, region) for source, places in self.parts]
        return Stored.stacked(parts)

    def usable(self, region: Region | None = None) -> Array:
        """Where the masks allow pixels to be used."""
        return padded_stack([usable_by(source, places, region) for source, places in self.parts])

    def origin(self, rows: slice | None = None) -> Origin:
        return Origin(self._names, self.source.layout.extent, rows)

    def halves(self) -> "list[Batch]":
        """Two batches that hold these images between them. It must have more than one file."""
        if len(self.parts) > 1:
            return self._divided_at([len(self.parts) // 2])
        (source, places), middle = self.parts[0], len(self.images) // 2
        return [self._some([(source, places[half])], half) for half in (slice(middle), slice(middle, None))]

    def by_extent(self) -> "list[Batch]":
        """The same images in batches that need no padding."""
        extents = [source.layout.extent for source, _ in self.parts]
        return self._divided_at([part for part in range(1, len(extents)) if extents[part] != extents[part - 1]])

    def by_file(self) -> "list[Batch]":
        return [self] if self.is_one_file else [batch for half in self.halves() for batch in half.by_file()]

    def _is_mostly_python(self) -> bool:
        """Whether reading it is so little but Python that two threads would lose more by fighting than they gain."""
        source = self.source
        tiny = len(self.parts) > 1 and math.prod(source.layout.extent) <= TINY_PIXELS
        return tiny and not isinstance(source.layout.read, PictureDecoder) and not is_url(source.name)

    def _divided_at(self, parts: list[int]) -> "list[Batch]":
        """The same images, with a new batch beginning at each of these parts."""
        if not parts:
            return [self]
        firsts = np.cumsum([0, *(len(places) for _, places in self.parts)])
        bounds = pairwise([0, *parts, len(self.parts)])
        return [self._some(self.parts[start:stop], slice(firsts[start], firsts[stop])) for start, stop in bounds]

    def narrowed(self) -> "Batch":
        """To send to another process: the same batch, holding no more of any array in memory than it reads."""
        return self._replace(parts=[(source.narrowed(places), places) for source, places in self.parts])

    def _some(self, parts: list[Part], images: slice) -> "Batch":
        return Batch(parts, self.images[images], self.ids[images])

    def _names(self) -> list[str]:
        return [source.name_of(place) for source, places in self.parts for place in places.tolist()]


def batches_of(catalog: Catalog, images: Array) -> Iterator[Batch]:
    """These ascending images, in batches."""
    entries = catalog.entries_of(images)
    places = images - catalog.firsts[entries]
    ids = places + catalog.sources["first_id"][entries]
    for run, most_pixels in _stackable_runs(catalog, entries):
        for some in spans(run.stop, max(1, STACK_PIXELS // most_pixels), run.start):
            yield Batch(_parts(catalog, entries[some], places[some]), images[some], ids[some])


def _stackable_runs(catalog: Catalog, entries: Array) -> Iterator[tuple[slice, int]]:
    """The runs of these entries that may share a stack, each with the pixels that one image would take in it."""
    kinds, kind_of_entry = np.unique(catalog.kinds[entries], return_inverse=True)
    layouts = [catalog.layouts[kind] for kind in kinds.tolist()]
    numbers: dict[Hashable, int] = {}
    groups = np.array([numbers.setdefault(_likeness(layout), len(numbers)) for layout in layouts])[kind_of_entry]
    extents = np.array([layout.extent for layout in layouts])[kind_of_entry]
    in_slabs = np.array([layout.chunks is not None for layout in layouts])[kind_of_entry]
    large_source_begins = (extents.prod(axis=1) > STACKED_PIXELS) & _changes(entries)
    starts = np.flatnonzero(_changes(groups) | large_source_begins | in_slabs)
    pixels = np.maximum.reduceat(extents, starts).prod(axis=1)
    return zip(_slices(starts, len(entries)), pixels.tolist(), strict=True)


def _likeness(layout: Layout) -> Hashable:
    """What the images of a stack have in common."""
    extent = layout.extent if max(layout.extent) > PADDED_SIDE else None
    return extent, layout.shape[-1], layout.dtype, layout.full_scale, layout.curve, layout.chunks


def _parts(catalog: Catalog, entries: Array, places: Array) -> list[Part]:
    """From each image's entry in the catalog, and its place in that source. Like pictures become one source."""
    if entries[0] == entries[-1]:
        return [(catalog[entries[0]], places)]
    pictures = catalog.pictures[entries]
    starts = np.flatnonzero(np.where(pictures >= 0, _changes(pictures), _changes(entries)))
    parts = []
    for source, some in zip(catalog.at(entries[starts]), _slices(starts, len(entries)), strict=True):
        count = some.stop - some.start
        if count > 1 and pictures[some.start] >= 0:
            parts.append((catalog.with_files(source, entries[some]), np.arange(count)))
        else:
            parts.append((source, places[some]))
    return parts


def _changes(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.concatenate([[True], values[1:] != values[:-1]])


def _slices(starts: Array, stop: int) -> Iterator[slice]:
    return map(slice, starts.tolist(), [*starts[1:].tolist(), stop])
