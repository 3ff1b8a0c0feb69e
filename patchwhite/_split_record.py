"""What a model remembers of its split: checksums of each image's name or pixels, and the split that it was in."""

import os
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from patchwhite._arrays import Array
from patchwhite._names import IN_MEMORY, ImageNames

SPLITS = ("train", "val", "test")
TRAIN, NEW = 0, -1
ENTRY = np.dtype([("stem", "<u4"), ("key", "<u4"), ("parent", "<u4"), ("grandparent", "<u2"), ("split", "i1")])
# An image's key changes when its files are given in another way, as a list and not as their folder, and then several
# may have the same key. So it is known by the most fields that agree, among the entries that are left.
# An image without a file has its contents for a stem, so it is known even if it has moved to another index.
EVERY_FIELD = ("stem", "key", "parent", "grandparent")
AGREEMENTS = (
    [EVERY_FIELD],
    [("stem", "key", "parent"), ("stem", "parent", "grandparent")],
    [("key",), ("stem", "parent")],
    [("stem",)],
)
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class SplitRecord:
    entries: Array
    """An ENTRY for each image. Its split is a place in SPLITS."""

    @classmethod
    def of(cls, names: ImageNames, contents: Array | None, splits: Array | int = NEW) -> SplitRecord:
        """The record of these images. `contents` has a checksum, or else 0, for each that has no file."""
        stems, subfolders, parents, grandparents = _checksums(names).repeat(names.counts, axis=0).T
        # The images within one file differ in their numbers, and those that have no file in their ids.
        in_memory = names.key_starts.repeat(names.counts) == IN_MEMORY
        stems += np.where(in_memory, names.ids, names.numbers.clip(0).repeat(names.counts) + names.places)
        entries = np.empty(len(stems), ENTRY)
        entries["stem"] = stems if contents is None else np.where(contents != 0, contents, stems)
        entries["key"] = stems + subfolders
        entries["parent"] = parents
        entries["grandparent"] = grandparents
        entries["split"] = splits
        return cls(entries)

    @property
    def splits(self) -> Array:
        return self.entries["split"]

    def __add__(self, other: SplitRecord) -> SplitRecord:
        return SplitRecord(np.concatenate([self.entries, other.entries]))

    def recall(self, images: SplitRecord) -> tuple[Array, Array]:
        """For each image, the split that it was in, or NEW; and whether more than its stem told that.

        Where several entries fit, the first of their splits counts. So what may have been fitted stays in train.
        """
        splits = np.full(len(images.entries), NEW, np.int8)
        left = self.entries[np.argsort(self.splits, kind="stable")]
        for alternatives in AGREEMENTS:
            is_sure = splits != NEW  # in the end, before the stems alone are compared
            wanted = images.entries[~is_sure]
            found, is_taken = np.full(len(wanted), len(SPLITS)), np.zeros(len(left), bool)
            for fields in alternatives:
                ours, theirs = _mixed(left, fields), _mixed(wanted, fields)
                found = np.minimum(found, _look_up(theirs, ours, left["split"], default=len(SPLITS)))
                is_taken |= np.isin(ours, theirs)
            splits[~is_sure] = np.where(found < len(SPLITS), found, NEW)
            left = left[~is_taken]
        return splits, is_sure

    def fitted_among_held_out(self, images: SplitRecord) -> Array:
        """The places of the images that are now outside train, though this record has them there and nowhere else."""
        before, now = _mixed(self.entries, EVERY_FIELD), _mixed(images.entries, EVERY_FIELD)
        explained = np.concatenate([before[self.splits > TRAIN], now[images.splits <= TRAIN]])
        return np.flatnonzero(np.isin(now, before) & ~np.isin(now, explained))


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


def _look_up(wanted: Array, keys: Array, values: Array, default: int) -> Array:
    """For each wanted key, the value where it first stands."""
    distinct, firsts = np.unique(keys, return_index=True)
    places = np.where(np.isin(wanted, distinct), np.searchsorted(distinct, wanted), len(distinct))
    return np.asarray(np.concatenate([values[firsts], [default]])[places])
