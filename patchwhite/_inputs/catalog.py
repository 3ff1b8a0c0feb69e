"""A job's images as one numbered list. It is kept in columns, so that a million files take little memory."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from patchwhite._arrays import Array, changes
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.decoder import PictureDecoder
from patchwhite._formats.files import File, Files, Store
from patchwhite._formats.source import ARRAY, OTHER_SIZE, Layout, Source, Sources, Stored, decoding
from patchwhite._inputs.on_error import Skipped
from patchwhite._names import IN_MEMORY, NAMES_AT_ONCE, UNNUMBERED, ImageNames, packed_names
from patchwhite._split_record import NEW, SplitRecord

PADDED_SIDE = 160  # up to here, padding an image to its neighbours' size costs less than a stack of its own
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
    masks: Catalog | None = None
    """Its sources are the masks of these, one for each."""
    targets: Catalog | None = None
    target_images: Array = field(default_factory=lambda: np.empty(0, int))
    """For each image, the index of its target there. These ascend."""
    labels: Array | None = None
    """For each image, its place in `classes`."""
    classes: list[str] | None = None
    identities: SplitRecord | None = None
    """If the images may be split, what a record would know each by."""
    splits: Array | None = None
    """For each image, its place in SPLITS, if its folder or a model has settled that."""
    split_record: SplitRecord | None = None
    """If a model has, its record with the new images added."""
    is_recognized: bool = True
    """False if that record knew none of the images by name or by contents."""
    skipped: tuple[Skipped, ...] = ()
    """The files that were left out."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """By suffix, how many files a search met in picture formats that it does not read."""
    named_files: tuple[Array, ...] = ()
    """The names of the files that the user gave one by one. The others were found, and sorted."""

    @classmethod
    def of(cls, sources: Iterable[Source | Sources]) -> Catalog:
        """These sources, with ids in the order in which they come."""
        rows = _Rows()
        for each in sources:
            if isinstance(each, Sources):
                rows.add_all(each)
            else:
                rows.add(each)
        return cls(rows.names(), np.frombuffer(rows.records, SOURCE), list(rows.table))

    def __len__(self) -> int:
        """The number of sources."""
        return len(self.sources)

    def __getitem__(self, entry: int) -> Source:
        first_id, _, kind, number, key_start, address = self.sources.item(entry)
        store, layout = self.table[kind]
        file = File(os.fsdecode(self.files[entry]), store, tuple(address.tolist()))
        mask = self.masks[entry] if self.masks else None
        return Source(file, layout, None if number == UNNUMBERED else number, mask, (), first_id, key_start)

    def __iter__(self) -> Iterator[Source]:
        return map(self.__getitem__, range(len(self)))

    @property
    def kinds(self) -> Array:
        """For each source, its place in `layouts`."""
        return self.sources["kind"]

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each layout once."""
        return [layout for _, layout in self.table]

    @cached_property
    def extents(self) -> Array:
        """(layouts, axes)"""
        return np.array([layout.extent for layout in self.layouts])

    @cached_property
    def decoders(self) -> Array:
        """For each layout, a number that it shares with those whose files can be decoded with its own; else -1."""
        numbers: dict[object, int] = {}
        return np.array(
            [
                numbers.setdefault((store, layout.read, layout.shape[-1], layout.dtype, layout.all_valid), len(numbers))
                if isinstance(layout.read, PictureDecoder)
                else -1
                for store, layout in self.table
            ]
        )

    @cached_property
    def stacks(self) -> Array:
        """For each layout, a number that it shares with those whose images can be in one stack with its own."""
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(_likeness(layout), len(numbers)) for layout in self.layouts])

    def decode(self, entries: Array) -> Stored:
        """The pictures of these sources, which have the same number in `decoders`."""
        records = self.sources[entries]
        store, layout = self.table[records["kind"][0]]
        files = Files(self.files[entries], store, records["address"])
        assert isinstance(layout.read, PictureDecoder)
        with decoding(files.at(0).name):
            # All the bytes come first. With Python between the decodings, two threads fight over the interpreter.
            stored = layout.read.decode(store.read_all(files))
            if not np.array_equal(stored.extents(), self.extents[records["kind"]]):
                raise ValueError(OTHER_SIZE)
            layout.check_depth(stored)
        return stored

    @cached_property
    def counts(self) -> Array:
        """How many images each source has."""
        return np.array([layout.shape[0] for layout in self.layouts], np.int32)[self.kinds]

    @cached_property
    def firsts(self) -> Array:
        """The index of each source's first image, and then the number of images."""
        return np.concatenate([[0], np.cumsum(self.counts, dtype=np.int64)])

    @cached_property
    def file_firsts(self) -> Array:
        """The place of each file's first source, and then the number of sources."""
        return np.append(np.flatnonzero(changes(self.sources["file_id"])), len(self))

    @property
    def n_images(self) -> int:
        return int(self.firsts[-1])

    @property
    def is_readable(self) -> Array:
        """For each source, whether it is more than the stand-in for a file that could not be listed."""
        return np.asarray(np.array([layout.shape[-1] > 0 for layout in self.layouts])[self.kinds])

    @property
    def is_readable_image(self) -> Array:
        """The same for each image."""
        return self.is_readable.repeat(self.counts)

    def per_image(self, per_layout: Iterable[object]) -> Array:
        """A value for each image, from one for each layout."""
        per_source: Array = np.array(list(per_layout))[self.kinds]
        return per_source.repeat(self.counts, axis=0)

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

    def as_record(self, splits: Array | int = NEW) -> SplitRecord:
        assert self.identities
        return self.identities.with_splits(splits)

    def found_files(self) -> Array:
        """The names of the files that a search or an archive gave, in an order that is not the user's own."""
        named = np.isin(self.files, np.concatenate([self.files[:0], *self.named_files]))
        return np.asarray(self.files[~named & (self.sources["key_start"] != IN_MEMORY)])

    def images_outside(self, skipped: Sequence[Skipped]) -> Array:
        """For each image, whether it is in none of these files."""
        return np.repeat(~np.isin(self.sources["file_id"], self._file_ids(skipped)), self.counts)

    def without(self, skipped: Sequence[Skipped]) -> Catalog:
        """The catalog of the other files. With their new indices, they give just what they would without these."""
        file_ids = self._file_ids(skipped)
        once = np.sort(np.unique(file_ids, return_index=True)[1])
        all_skipped = (*self.skipped, *(skipped[place] for place in once.tolist()))
        kept = ~np.isin(self.sources["file_id"], file_ids)
        if not kept.any():
            first = all_skipped[0]
            raise PatchwhiteError(f"no images among the inputs could be read; {first.name}: {first.reason}")
        others, images = self.only(kept), kept.repeat(self.counts)
        return replace(
            self,
            files=others.files,
            sources=others.sources,
            table=others.table,
            masks=others.masks,
            target_images=self.target_images[images] if self.targets else self.target_images,
            labels=None if self.labels is None else self.labels[images],
            identities=self.identities and self.identities.only(images),
            splits=None if self.splits is None else self.splits[images],
            skipped=all_skipped,
        )

    def only(self, entries: Array) -> Catalog:
        """A catalog of just these sources, with their ids and their masks."""
        sources = self.sources[entries]
        used, sources["kind"] = np.unique(sources["kind"], return_inverse=True)
        masks = self.masks.only(entries) if self.masks else None
        return Catalog(self.files[entries], sources, [self.table[kind] for kind in used.tolist()], masks)

    def _file_ids(self, skipped: Sequence[Skipped]) -> Array:
        entries = np.searchsorted(self.sources["first_id"], [each.image_id for each in skipped], side="right") - 1
        return self.sources["file_id"][entries]


def _likeness(layout: Layout) -> object:
    """What the images of a stack have in common."""
    extent = layout.extent if max(layout.extent) > PADDED_SIDE else None
    return extent, layout.shape[-1], layout.dtype, layout.full_scale, layout.curve, layout.chunks


class _Rows:
    """A catalog's columns as they grow."""

    def __init__(self) -> None:
        self.table: dict[tuple[Store, Layout], int] = {}
        self.records = array("q")
        self._packed_names: list[Array] = []
        self._names: list[str] = []
        self._kinds: dict[tuple[int, int], int] = {}
        """By the ids of the stores and layouts in `table`, whose values take long to hash."""
        self._next_id = self._file_id = 0
        self._last_file: File | None = None

    def add(self, source: Source) -> None:
        file, first_id = source.file, self._next_id
        if file is not self._last_file:
            self._file_id = first_id
        # Images in memory are named by their place among all the images.
        number = first_id if file.name == ARRAY else source.first
        kind = self._kind(file.store, source.layout)
        self.records.extend(
            (first_id, self._file_id, kind, UNNUMBERED if number is None else number, source.key_start, *file.address)
        )
        self._names.append(file.name)
        if len(self._names) == NAMES_AT_ONCE:
            self._pack_names()
        self._next_id += source.layout.shape[0]
        self._last_file = file

    def add_all(self, sources: Sources) -> None:
        files, identities = sources.files, list(map(id, sources.layouts))
        distinct = dict(zip(identities, sources.layouts, strict=True))
        kinds = {identity: self._kind(files.store, layout) for identity, layout in distinct.items()}
        records = np.empty(len(files), SOURCE)
        records["first_id"] = records["file_id"] = self._next_id + np.arange(len(files))
        records["kind"] = [kinds[identity] for identity in identities]
        records["number"] = np.where(files.names == ARRAY.encode(), records["first_id"], UNNUMBERED)
        records["key_start"] = sources.key_starts
        records["address"] = files.addresses
        self.records.frombytes(records.tobytes())
        self._pack_names()
        self._packed_names.append(files.names)
        self._next_id += len(files)

    def names(self) -> Array:
        return np.concatenate([*self._packed_names, packed_names(self._names)])

    def _kind(self, store: Store, layout: Layout) -> int:
        identities = id(store), id(layout)
        if identities in self._kinds:
            return self._kinds[identities]
        count = len(self.table)
        kind = self.table.setdefault((store, layout), count)
        if kind == count:  # so the table keeps both alive, and no other object can get their ids
            self._kinds[identities] = kind
        return kind

    def _pack_names(self) -> None:
        if self._names:
            self._packed_names.append(packed_names(self._names))
            self._names.clear()
