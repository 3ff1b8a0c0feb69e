"""A job's images as one numbered list. It is kept in columns, so that a million files take little memory."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ARRAY, File, Layout, Source, Store
from patchwhite._inputs.memory import NO_FILE
from patchwhite._inputs.on_error import Skipped
from patchwhite._names import UNNUMBERED, ImageNames

NAMES_AT_ONCE = 4096
SOURCE = np.dtype(
    [
        ("first_id", np.int64),  # the id of its first image
        ("file_id", np.int64),  # the same for the sources of one file
        ("kind", np.int64),  # where in the catalog's `table` its store and layout are
        ("number", np.int64),  # as in `ImageNames`
        ("key_start", np.int64),
        ("address", np.int64, 2),  # as in `File`
    ]
)


@dataclass(frozen=True)
class Catalog:
    """Sources, each of one image or a stack of like ones.

    An image's index is its place among those that can be read, and is what `positions` hold. Leaving a file out
    changes the later indices, but no id.
    """

    files: Array
    """The name of each source's file, as bytes."""
    sources: Array
    """A SOURCE record for each."""
    table: list[tuple[Store, Layout]]
    masks: list[Source] | None = None
    labels: Array | None = None
    """For each image, its place in `classes`."""
    classes: list[str] | None = None
    skipped: tuple[Skipped, ...] = ()
    """The files that were left out."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """By suffix, how many files a search met in picture formats that it does not read."""

    @classmethod
    def of(cls, sources: Iterable[Source]) -> "Catalog":
        """These sources, with ids in the order in which they come."""
        table: dict[tuple[Store, Layout], int] = {}
        packed_names, names, records = [], [], array("q")
        first_id, file_id, last_file = 0, 0, NO_FILE
        for source in sources:
            if source.file is not last_file or source.file is NO_FILE:
                file_id = first_id
            # Images in memory are named by their place among all the images.
            number = first_id if source.name == ARRAY else source.first
            kind = table.setdefault((source.file.store, source.layout), len(table))
            records.extend((first_id, file_id, kind, UNNUMBERED if number is None else number, source.key_start))
            records.extend(source.file.address)
            names.append(os.fsencode(source.name))
            if len(names) == NAMES_AT_ONCE:
                packed_names.append(np.array(names))
                names.clear()
            first_id += source.layout.shape[0]
            last_file = source.file
        return cls(np.concatenate([*packed_names, np.array(names, "S")]), np.frombuffer(records, SOURCE), list(table))

    def __len__(self) -> int:
        """The number of sources."""
        return len(self.sources)

    def __getitem__(self, entry: int) -> Source:
        return self.at(np.array([entry]))[0]

    def __iter__(self) -> Iterator[Source]:
        for some in spans(len(self), NAMES_AT_ONCE):
            yield from self.at(np.arange(some.start, some.stop))

    def at(self, entries: Array) -> list[Source]:
        """The sources at these places."""
        records = self.sources[entries]
        names = os.fsdecode(b"\0".join(self.files[entries].tolist())).split("\0")
        addresses = zip(*records["address"].T.tolist(), strict=True)
        masks = [self.masks[entry] for entry in entries.tolist()] if self.masks else [None] * len(entries)
        columns = (records[column].tolist() for column in ("kind", "number", "first_id", "key_start"))
        sources = []
        for name, address, mask, kind, number, first_id, key_start in zip(
            names, addresses, masks, *columns, strict=True
        ):
            store, layout = self.table[kind]
            first = None if number == UNNUMBERED else number
            sources.append(Source(File(name, store, address), layout, first, mask, (), first_id, key_start))
        return sources

    @property
    def kinds(self) -> Array:
        """For each source, its place in `layouts`."""
        return self.sources["kind"]

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each layout once."""
        return [layout for _, layout in self.table]

    @cached_property
    def counts(self) -> Array:
        """How many images each source has."""
        return np.array([layout.shape[0] for layout in self.layouts], np.int32)[self.kinds]

    @cached_property
    def firsts(self) -> Array:
        """The index of each source's first image, and then the number of images."""
        return np.concatenate([[0], np.cumsum(self.counts, dtype=np.int64)])

    @property
    def n_images(self) -> int:
        return int(self.firsts[-1])

    def per_image(self, per_layout: Iterable[object]) -> Array:
        """A value for each image, from one for each layout."""
        return np.repeat(np.array(list(per_layout))[self.kinds], self.counts, axis=0)

    def entries_of(self, images: Array) -> Array:
        """For each of these image indices, its source's place in the catalog."""
        return np.searchsorted(self.firsts, images, side="right") - 1

    def image(self, index: int) -> tuple[Source, int]:
        """An image's source, and its place within that."""
        entry = int(self.entries_of(np.array(index)))
        return self[entry], int(index - self.firsts[entry])

    def name_of(self, index: int) -> str:
        source, place = self.image(index)
        return source.name_of(place)

    def first_of(self, layout: Layout) -> Source:
        """The first source that has this layout."""
        return self[int(np.argmax(self.kinds == self.layouts.index(layout)))]

    def names(self) -> ImageNames:
        sources = self.sources
        return ImageNames(self.files, sources["number"], self.counts, sources["first_id"], sources["key_start"])

    def images_outside(self, skipped: Sequence[Skipped]) -> Array:
        """For each image, whether it is in none of these files."""
        return np.repeat(~np.isin(self.sources["file_id"], self._file_ids(skipped)), self.counts)

    def without(self, skipped: Sequence[Skipped]) -> "Catalog":
        """The catalog of the other files. With their new indices, they give just what they would without these."""
        file_ids = self._file_ids(skipped)
        once = np.sort(np.unique(file_ids, return_index=True)[1])
        all_skipped = (*self.skipped, *(skipped[place] for place in once))
        kept = ~np.isin(self.sources["file_id"], file_ids)
        if not kept.any():
            first = all_skipped[0]
            raise PatchwhiteError(f"no images among the inputs could be read; {first.name}: {first.reason}")
        sources = self.sources[kept]
        used, sources["kind"] = np.unique(sources["kind"], return_inverse=True)
        return replace(
            self,
            files=self.files[kept],
            sources=sources,
            table=[self.table[kind] for kind in used],
            masks=self.masks and [self.masks[entry] for entry in np.flatnonzero(kept)],
            labels=None if self.labels is None else self.labels[kept.repeat(self.counts)],
            skipped=all_skipped,
        )

    def _file_ids(self, skipped: Sequence[Skipped]) -> Array:
        entries = np.searchsorted(self.sources["first_id"], [each.image_id for each in skipped], side="right") - 1
        return self.sources["file_id"][entries]
