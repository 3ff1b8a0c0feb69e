"""Images that are read into one stack, and then drawn from and cut at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, changes, padded_stack, runs_of, slices_from, spans
from patchwhite._formats.files import Store
from patchwhite._formats.source import Layout, Region, Source, Stored
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.masks import usable_by, usable_by_all
from patchwhite._inputs.memory import Held
from patchwhite._preprocessing.stack import Origin

STACK_PIXELS, STACK_BYTES = 2**21, 2**22
STACKED_PIXELS = 2**18  # of an image: up to here, a copy into the stack costs less than a batch of its own


@dataclass(frozen=True)
class Batch:
    """Some ascending images of a catalog. Only those that `stackable` gives can be read."""

    catalog: Catalog
    entries: Array
    """For each image, its source's place in the catalog."""
    places: Array
    """Its place in that source."""
    images: Array
    """Its index in the job."""

    @classmethod
    def of(cls, catalog: Catalog, images: ArrayLike) -> Batch:
        images = np.asarray(images)
        entries = catalog.entries_of(images)
        return cls(catalog, entries, images - catalog.firsts[entries], images)

    @cached_property
    def source(self) -> Source:
        """The first, which stands for all in everything but its file and its size."""
        return self.catalog[self.entries[0]]

    @property
    def first_id(self) -> int:
        """As in `ImageNames`."""
        return self.source.first_id + int(self.places[0])

    @property
    def is_one_source(self) -> bool:
        return bool(self.entries[0] == self.entries[-1])

    @property
    def in_slabs(self) -> bool:
        """Whether it is one large image, which is read a slab at a time."""
        return self.source.layout.chunks is not None

    @property
    def extents(self) -> Array:
        """(images, axes), as they are stored."""
        return self.catalog.extents[self._kinds]

    # Reading

    def read(self, region: Region | None = None) -> Stored:
        """The stored pixels. Only a batch of one source can be asked for a region."""
        if self.is_one_source:
            return self.source.read(self.places, region)
        pieces = self._by_decoder(self.catalog.decoders[self._kinds])
        return Stored.stacked(
            [
                self.catalog.decode(each.entries) if together else each.source.read(each.places)
                for each, together in pieces
            ]
        )

    def usable(self, region: Region | None = None) -> Array:
        """Where the masks allow pixels to be used."""
        if self.is_one_source:
            return usable_by(self.source, self.places, region)
        masks = self.catalog.masks
        assert masks
        is_one_picture = (self.catalog.counts[self.entries] == 1) & (len(self.source.layout.extent) == 2)
        pieces = self._by_decoder(np.where(is_one_picture, masks.decoders[masks.kinds[self.entries]], -1))
        return padded_stack(
            [usable_by_all(masks, each.entries) if together else each.usable() for each, together in pieces]
        )

    def origin(self, rows: slice | None = None) -> Origin:
        return Origin(self._names, self.source.layout.extent, rows)

    def _by_decoder(self, decoders: Array) -> Iterator[tuple[Batch, bool]]:
        """Pieces, each with whether it is decoded together. If not, it has one source. See `Catalog.decoders`."""
        begins = np.where(decoders >= 0, changes(decoders), changes(self.entries))
        return zip(self._divided_at(begins), (decoders[begins] >= 0).tolist(), strict=True)

    def _names(self) -> list[str]:
        return [
            self.catalog[entry].name_of(place) for entry, place in zip(self.entries, self.places.tolist(), strict=True)
        ]

    # Dividing

    def stackable(self) -> Iterator[Batch]:
        """The same images in batches that each make one stack: of one pixel type, and small unless they are alone."""
        stacks, extents = self.catalog.stacks[self._kinds], self.extents
        large_source_begins = (extents.prod(axis=1) > STACKED_PIXELS) & changes(self.entries)
        starts = np.flatnonzero(changes(stacks) | large_source_begins)
        most_pixels = np.maximum.reduceat(extents, starts).prod(axis=1).tolist()
        for run, pixels in zip(slices_from(starts, len(self.images)), most_pixels, strict=True):
            layout = self.catalog.layouts[self._kinds[run.start]]
            yield from map(self.some, spans(run.stop, _images_in_a_stack(layout, pixels), run.start))

    def by_extent(self) -> list[Batch]:
        """The same images in batches that need no padding."""
        if self.is_one_source:
            return [self]
        return self._divided_at(np.logical_or.reduce(changes(self.extents), axis=1))

    def by_source(self) -> list[Batch]:
        return self._divided_at(changes(self.entries))

    def halves(self) -> list[Batch]:
        """Two batches that hold these images between them. It must have more than one source."""
        starts = np.flatnonzero(changes(self.entries))
        middle = starts[len(starts) // 2]
        return [self.some(slice(middle)), self.some(slice(middle, None))]

    def some(self, which: slice | Array) -> Batch:
        return Batch(self.catalog, self.entries[which], self.places[which], self.images[which])

    def _divided_at(self, begins: Array) -> list[Batch]:
        return list(map(self.some, slices_from(np.flatnonzero(begins), len(self.images))))

    @cached_property
    def _kinds(self) -> Array:
        return self.catalog.kinds[self.entries]

    # Sending

    def narrowed(self) -> Batch:
        """To send to another process: the same batch, with a catalog that holds little more than it reads."""
        used, entries = np.unique(self.entries, return_inverse=True)
        catalog, places = self.catalog.only(used), [self.places[run] for _, run in runs_of(entries)]
        if masks := catalog.masks:
            # A source's masks are cut down with it if each image has its own, and else travel whole.
            has_own = masks.counts == catalog.counts
            of_masks = [
                places[entry] if has_own[entry] else np.arange(count) for entry, count in enumerate(masks.counts)
            ]
            catalog = replace(catalog, masks=_narrowed(masks, of_masks))
        return Batch(_narrowed(catalog, places), entries, self.places, self.images)


def _images_in_a_stack(layout: Layout, pixels: int) -> int:
    """How many images of this kind go into one stack, if each takes so many pixels there."""
    if layout.chunks is not None:  # it is read in slabs
        return 1
    most_pixels = min(STACK_PIXELS, STACK_BYTES // (layout.shape[-1] * layout.dtype.itemsize))
    return max(1, most_pixels // pixels)


def _narrowed(catalog: Catalog, places: list[Array]) -> Catalog:
    """The catalog with no more of any array in memory than these places of each source."""
    parts = defaultdict(list)
    for entry, kind in enumerate(catalog.kinds.tolist()):
        if isinstance(store := catalog.table[kind][0], Held):
            parts[store].append((catalog[entry], places[entry]))
    stores: dict[Store, Store] = {store: store.narrowed(each) for store, each in parts.items()}
    return replace(catalog, table=[(stores.get(store, store), layout) for store, layout in catalog.table])
