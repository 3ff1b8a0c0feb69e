"""A job's images as one numbered list. It is kept in columns, so that a million files take little memory."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ARRAY, File, Layout, Source, Store

NAMES_AT_ONCE = 4096
UNNUMBERED = -1


@dataclass(frozen=True)
class Names:
    """The images' names, spelled out only when asked for: a stack may hold a million."""

    files: Array
    numbers: Array
    counts: Array

    def __iter__(self) -> Iterator[str]:
        for name, number, count in zip(map(os.fsdecode, self.files), self.numbers, self.counts, strict=True):
            yield from [name] if number == UNNUMBERED else (f"{name}[{at}]" for at in range(number, number + count))


@dataclass(frozen=True)
class Catalog:
    """Each array has an entry for each source."""

    files: Array
    """Their names, as bytes."""
    addresses: Array
    kinds: Array
    """Where in `table` their store and layout are."""
    numbers: Array
    table: list[tuple[Store, Layout]]
    masks: list[Source] | None = None
    labels: Array | None = None
    """For each image, its place in `classes`."""
    classes: list[str] | None = None
    unreadable: dict[str, str] = field(default_factory=dict)
    """The reason for each file that was left out."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """By suffix, how many files a search met in picture formats that it does not read."""

    @classmethod
    def of(cls, sources: Iterable[Source]) -> "Catalog":
        table: dict[tuple[Store, Layout], int] = {}
        names, addresses, kinds, numbers = [np.zeros(0, "S")], array("q"), array("i"), array("i")
        numbered = _numbered(sources)
        while some := list(islice(numbered, NAMES_AT_ONCE)):
            names.append(np.array([os.fsencode(source.name) for source in some]))
            for source in some:
                addresses.extend(source.file.address)
                kinds.append(table.setdefault((source.file.store, source.layout), len(table)))
                numbers.append(UNNUMBERED if source.first is None else source.first)
        return cls(
            np.concatenate(names), np.reshape(addresses, (-1, 2)), np.array(kinds), np.array(numbers), list(table)
        )

    def __len__(self) -> int:
        """The number of sources."""
        return len(self.kinds)

    def __getitem__(self, entry: int) -> Source:
        (store, layout), number = self.table[self.kinds[entry]], int(self.numbers[entry])
        file = File(os.fsdecode(self.files[entry]), store, tuple(self.addresses[entry].tolist()))
        return Source(file, layout, None if number == UNNUMBERED else number, self.masks[entry] if self.masks else None)

    def __iter__(self) -> Iterator[Source]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each layout once, as `kinds` numbers them."""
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
        return np.repeat(np.array(list(per_layout))[self.kinds], self.counts, axis=0)

    def entries_of(self, images: Array) -> Array:
        return np.searchsorted(self.firsts, images, side="right") - 1

    def image(self, index: int) -> tuple[Source, int]:
        """An image's source, and its place within that."""
        entry = int(self.entries_of(np.array(index)))
        return self[entry], int(index - self.firsts[entry])

    def name_of(self, index: int) -> str:
        source, place = self.image(index)
        return source.name_of(place)

    def first_of(self, layout: Layout) -> Source:
        return self[int(np.argmax(self.kinds == self.layouts.index(layout)))]

    def names(self) -> Names:
        return Names(self.files, self.numbers, self.counts)

    def readable(self, unreadable: dict[str, str]) -> Array:
        """For each source, whether it is none of these."""
        return ~np.isin(self.files, [os.fsencode(name) for name in unreadable])

    def without(self, unreadable: dict[str, str]) -> "Catalog":
        """Numbered afresh, the rest give just what they would without those files."""
        kept, unreadable = self.readable(unreadable), self.unreadable | unreadable
        if not kept.any():
            name, reason = next(iter(unreadable.items()))
            raise PatchwhiteError(f"no images among the inputs could be read; {name}: {reason}")
        used, kinds = np.unique(self.kinds[kept], return_inverse=True)
        return replace(
            self,
            files=self.files[kept],
            addresses=self.addresses[kept],
            kinds=kinds.astype(np.int32),
            numbers=self.numbers[kept],
            table=[self.table[kind] for kind in used],
            masks=self.masks and [self.masks[entry] for entry in np.flatnonzero(kept)],
            labels=None if self.labels is None else self.labels[kept.repeat(self.counts)],
            unreadable=unreadable,
        )


def _numbered(sources: Iterable[Source]) -> Iterator[Source]:
    """Images in memory are named by their place among all the images."""
    count = 0
    for source in sources:
        yield replace(source, first=count) if source.name == ARRAY else source
        count += source.layout.shape[0]
