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
from patchwhite._formats.files import File, Store
from patchwhite._formats.source import ARRAY, Layout, PictureDecoder, Source
from patchwhite._inputs.memory import NO_FILE
from patchwhite._inputs.on_error import Skipped
from patchwhite._names import NAMES_AT_ONCE, UNNUMBERED, ImageNames, packed_names, unpacked_names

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
        packed, names, records = [], [], array("q")
        first_id = file_id = kind = 0
        last_file, last_layout = NO_FILE, None
        for source in sources:
            file, layout = source.file, source.layout
            if file is not last_file:
                file_id = first_id
            if layout is not last_layout or file.store is not last_file.store:
                kind = table.setdefault((file.store, layout), len(table))
            # Images in memory are named by their place among all the images.
            number = first_id if file.name == ARRAY else source.first
            records.extend(
                (first_id, file_id, kind, UNNUMBERED if number is None else number, source.key_start, *file.address)
            )
            names.append(file.name)
            if len(names) == NAMES_AT_ONCE:
                packed.append(packed_names(names))
                names.clear()
            first_id += layout.shape[0]
            last_file = file
            last_layout = layout
        return cls(np.concatenate([*packed, packed_names(names)]), np.frombuffer(records, SOURCE), list(table))

    def __len__(self) -> int:
        """The number of sources."""
        return len(self.sources)

    def __getitem__(self, entry: int) -> Source:
        first_id, _, kind, number, key_start, address = self.sources.item(entry)
        file = File(os.fsdecode(self.files[entry]), self.table[kind][0], tuple(address.tolist()))
        return self._source(entry, file, kind, number, first_id, key_start)

    def __iter__(self) -> Iterator[Source]:
        for some in spans(len(self), NAMES_AT_ONCE):
            yield from self.at(np.arange(some.start, some.stop))

    def at(self, entries: Array) -> list[Source]:
        """The sources at these places."""
        records = self.sources[entries]
        columns = (records[column].tolist() for column in ("kind", "number", "first_id", "key_start"))
        return list(map(self._source, entries.tolist(), self.files_at(entries), *columns))

    def _source(self, entry: int, file: File, kind: int, number: int, first_id: int, key_start: int) -> Source:
        first = None if number == UNNUMBERED else number
        mask = self.masks[entry] if self.masks else None
        return Source(file, self.table[kind][1], first, mask, first_id=first_id, key_start=key_start)

    def files_at(self, entries: Array) -> list[File]:
        """The files of the sources at these places."""
        stores = [self.table[kind][0] for kind in self.kinds[entries].tolist()]
        addresses = zip(*self.sources["address"][entries].T.tolist(), strict=True)
        return list(map(File._make, zip(unpacked_names(self.files[entries]), stores, addresses, strict=True)))

    @property
    def kinds(self) -> Array:
        """For each source, its place in `layouts`."""
        return self.sources["kind"]

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each layout once."""
        return [layout for _, layout in self.table]

    @cached_property
    def pictures(self) -> Array:
        """For each source, the number of its group. A group's files can be decoded together, and so can their masks.

        It is -1 if the source, or its mask, is not read by a `PictureDecoder`.
        """
        is_picture = np.array([isinstance(layout.read, PictureDecoder) for layout in self.layouts])
        numbers = np.where(is_picture[self.kinds], self.kinds, -1).astype(np.int32)
        if self.masks:
            pairs: dict[tuple[int, int], int] = {}
            for entry, (kind, mask) in enumerate(zip(numbers.tolist(), self.masks, strict=True)):
                both = kind >= 0 and isinstance(mask.layout.read, PictureDecoder)
                numbers[entry] = pairs.setdefault((kind, id(mask.layout)), len(pairs)) if both else -1
        return numbers

    def with_files(self, first: Source, entries: Array) -> Source:
        """One source for these entries, which are in one group of `pictures`. `first` is the first one's own."""
        mask = first.mask
        if self.masks and mask:
            mask = mask._replace(files=[self.masks[entry].file for entry in entries.tolist()])
        return first._replace(files=self.files_at(entries), mask=mask)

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
