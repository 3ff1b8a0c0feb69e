"""What a model remembers of its split: checksums of each image's name or pixels, and the split that it was in."""

import os
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from patchwhite._arrays import Array, places_in_runs
from patchwhite._names import IN_MEMORY, ImageNames

SPLITS = ("train", "val", "test")
TRAIN, NEW = 0, -1
ENTRY = np.dtype([("stem", "<u4"), ("key", "<u4"), ("parent", "<u4"), ("grandparent", "<u2"), ("split", "i1")])
# An image's key changes when its files are given in another way, as a list and not as their folder, and then several
# may have the same key. So it is known by the first of these that it shares with an entry that is still left.
# An image without a file of its own has its contents for a stem, and its index for a key.
AGREEMENTS: tuple[list[tuple[str, ...]], ...] = (
    [("stem", "key", "parent", "grandparent")],
    [("stem", "key", "parent"), ("stem", "parent", "grandparent")],
    [("stem", "key"), ("stem", "parent")],
    [("stem",)],
    [("key",)],
)
BY_STEM = AGREEMENTS.index([("stem",)])
BY_INDEX = AGREEMENTS.index([("key",)])
UNKNOWN = len(AGREEMENTS)
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class SplitRecord:
    entries: Array
    """An ENTRY for each image. Its split is a place in SPLITS, or NEW."""

    @classmethod
    def of(cls, names: ImageNames, contents: Array | None = None) -> SplitRecord:
        """The record of these images, which are in no split yet. `contents` has a checksum, or else 0, for each."""
        stems, subfolders, parents, grandparents = _checksums(names).repeat(names.counts, axis=0).T
        # The images within one file differ in their numbers, and those that have no file in their ids.
        numbers = names.numbers.clip(0).repeat(names.counts) + places_in_runs(names.counts)
        stems += np.where(names.key_starts.repeat(names.counts) == IN_MEMORY, names.ids, numbers)
        entries = np.empty(len(stems), ENTRY)
        entries["stem"] = stems if contents is None else np.where(contents != 0, contents, stems)
        entries["key"] = stems + subfolders
        entries["parent"] = parents
        entries["grandparent"] = grandparents
        entries["split"] = NEW
        return cls(entries)

    @property
    def splits(self) -> Array:
        return self.entries["split"]

    def with_splits(self, splits: Array | int) -> SplitRecord:
        entries = self.entries.copy()
        entries["split"] = splits
        return SplitRecord(entries)

    def only(self, images: Array) -> SplitRecord:
        return SplitRecord(self.entries[images])

    def __add__(self, other: SplitRecord) -> SplitRecord:
        return SplitRecord(np.concatenate([self.entries, other.entries]))

    def recall(self, images: SplitRecord) -> tuple[Array, Array]:
        """For each image, the split that it was in, or NEW; and which of the AGREEMENTS told that, or UNKNOWN.

        Where several entries fit, the first of their splits counts. So what may have been fitted stays in train.
        """
        splits, known_by = np.full(len(images.entries), NEW, np.int8), np.full(len(images.entries), UNKNOWN, np.int8)
        left = self.entries
        for agreement, alternatives in enumerate(AGREEMENTS):
            places = np.flatnonzero(splits == NEW)
            if not (len(places) and len(left)):
                break
            splits[places], left = _match(images.entries[places], left, alternatives)
            known_by[places[splits[places] != NEW]] = agreement
        return splits, known_by

    def fitted_among_held_out(self, images: SplitRecord) -> Array:
        """The places of the images that are now outside train, though this record has them there and nowhere else.

        Splits often repeat each other's stems, so one counts in another folder only if train is here and lacks it.
        """
        in_train = images.splits == TRAIN
        is_leaking = np.zeros(len(in_train), bool)
        alternatives: list[tuple[str, ...]] = [("stem", "parent", "grandparent")]
        if in_train.any():
            alternatives += [("stem", "parent"), ("stem",)]
        for fields in alternatives:
            before, now = _mixed(self.entries, fields), _mixed(images.entries, fields)
            namesakes = np.concatenate([before[self.splits > TRAIN], now[in_train]])
            is_leaking |= np.isin(now, before) & ~np.isin(now, namesakes)
        return np.flatnonzero(is_leaking & (images.splits > TRAIN))


def _checksums(names: ImageNames) -> Array:
    """(sources, 4): of each file's stem, of the subfolders in its key, and of the two folders above it."""
    checksums = np.zeros((len(names.files), 4), np.int64)
    are_paths = names.key_starts != IN_MEMORY

    @cache
    def of_folders(subfolders: tuple[str, ...], folders: tuple[str, ...]) -> tuple[int, ...]:
        *_, grandparent, parent = "", "", *folders
        return tuple(map(_checksum, ("/".join(subfolders), parent, grandparent)))

    if are_paths.any():
        checksums[are_paths] = [
            (_checksum(each.stem) + max(each.number, 0), *of_folders(each.subfolders, each.folders))
            for each in names.of_sources(are_paths)
        ]
    return checksums


def _checksum(text: str) -> int:
    return crc32(os.fsencode(text))


def _mixed(entries: Array, fields: tuple[str, ...]) -> Array:
    """For each entry, one number that stands for these fields."""
    mixed: Array = np.zeros(len(entries), np.uint64)
    for field in fields:
        mixed = mixed * MIXER + entries[field]
    return mixed


def _match(images: Array, entries: Array, alternatives: list[tuple[str, ...]]) -> tuple[Array, Array]:
    """For each image, the first split of the entries that agree with it in any of these ways; and the other entries."""
    splits, is_taken = np.full(len(images), len(SPLITS), np.int8), np.zeros(len(entries), bool)
    for fields in alternatives:
        distinct, groups = np.unique(_mixed(np.concatenate([images, entries]), fields), return_inverse=True)
        of_images, of_entries = groups[: len(images)], groups[len(images) :]
        first_splits = np.full(len(distinct), len(SPLITS), np.int8)
        np.minimum.at(first_splits, of_entries, entries["split"])
        splits = np.minimum(splits, first_splits[of_images])
        is_taken |= np.bincount(of_images, minlength=len(distinct))[of_entries] > 0
    return np.where(splits < len(SPLITS), splits, NEW), entries[~is_taken]
