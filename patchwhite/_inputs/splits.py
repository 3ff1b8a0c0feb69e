"""Splits that are settled when the images are listed: by their folders, or by a model's record.

Unreadable files still have their places then, so none of them moves another image.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.labels import UNLABELLED, ImageLabels
from patchwhite._names import PathParts
from patchwhite._split_record import BY_INDEX, BY_STEM, NEW, SPLITS, UNKNOWN, SplitRecord
from patchwhite.stages.sample import deal_images

FOLDER_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
LEVELS_ABOVE = 2  # how far up a split's folder is looked for: an input may be train/oak, or train/oak/1.png

Split = Sequence[float] | Literal["folder"] | None


def split_names(shares: Sequence[float]) -> tuple[str, ...]:
    return SPLITS if len(shares) == len(SPLITS) else ("train", "test")


def with_recalled_splits(catalog: Catalog, record: SplitRecord, shares: Sequence[float], seed: int) -> Catalog:
    """The catalog with each known image where it was, the others dealt out, and a record that has those too."""
    images = catalog.as_record()
    splits, known_by = record.recall(images)
    if (splits == NEW).any():
        share_of = dict(zip(split_names(shares), shares, strict=True))
        classes = np.zeros(len(splits), int) if catalog.labels is None else catalog.labels
        splits = deal_images(classes, splits, [share_of.get(name, 0) for name in SPLITS], seed)
    to_record = np.isin(known_by, (BY_STEM, UNKNOWN))  # a stem alone may be another image's
    if to_record.any():
        record += images.with_splits(splits).only(to_record)
    return replace(catalog, splits=splits, split_record=record, is_recognized=bool((known_by < BY_INDEX).any()))


def refuse_fitted_images(catalog: Catalog, splits: Array, record: SplitRecord) -> None:
    """Raise if these splits, which were given, hold an image out that the model of this record was fitted on."""
    leaking = record.fitted_among_held_out(catalog.as_record(splits))
    if len(leaking):
        raise PatchwhiteError(
            f"{catalog.name_of(leaking[0])} would be in the split {SPLITS[splits[leaking[0]]]}, but the model was "
            "fitted on it: give split as shares, which keeps the model's own, or fit again with this split"
        )


def refuse_new_images(catalog: Catalog, record: SplitRecord) -> None:
    """Raise unless this record has a split for every image."""
    is_new = record.recall(catalog.as_record())[0] == NEW
    if is_new.any():
        raise PatchwhiteError(
            f"the model's split does not know {catalog.name_of(int(is_new.argmax()))}: "
            'give split, as shares or "folder", to say where new images go'
        )


class _Place(NamedTuple):
    """Where a file lies in a set that comes divided."""

    split: int
    below: tuple[str, ...]
    """The folders between the split's and the file."""


class DividedSet:
    """Images in folders for train, val and test."""

    def __init__(self, catalog: Catalog) -> None:
        if not catalog.names().are_paths:
            raise PatchwhiteError('split "folder" is for files, and an array or a dataset has no folders: give shares')
        self._catalog = catalog
        self._files = catalog.names().of_sources()
        divided = {_root(file) for file in self._files if any(map(_split_name, file.subfolders))}
        self._places = [_place_of(file, look_above=_root(file) not in divided) for file in self._files]
        for file, place, readable in zip(self._files, self._places, catalog.is_readable.tolist(), strict=True):
            if place.split == NEW and readable:
                raise PatchwhiteError(
                    f'split is "folder", but {file.name} is in no folder called train, val or test: '
                    "move it, or give just those folders"
                )

    def splits(self) -> Array:
        """For each image, its place in SPLITS."""
        return np.array([place.split for place in self._places], np.int8).repeat(self._catalog.counts)

    def labels(self) -> ImageLabels:
        """The folders below the splits'. A whole split may lack them, as a test set does whose labels are withheld."""
        is_readable = self._catalog.is_readable
        with_classes = {place.split for place in self._places if place.below}
        for file, place, readable in zip(self._files, self._places, is_readable.tolist(), strict=True):
            if readable and not place.below and (place.split in with_classes or not with_classes):
                raise PatchwhiteError(f"{file.name} has no label: put it in a subfolder for its class")
        labels = ImageLabels.of([place.below[0] if place.below else UNLABELLED for place in self._places])
        labels = labels.only_of(is_readable)
        return labels._replace(codes=labels.codes.repeat(self._catalog.counts))


def refuse_splits_as_classes(catalog: Catalog, classes: Sequence[str]) -> None:
    """Raise if the folders that were taken for classes are splits, with the real classes below them."""
    splits = [name for name in classes if name.lower() in FOLDER_NAMES]
    if len(splits) < min(2, len(classes)):  # a single "train" among other classes may be a class
        return
    if any(_place_of(file, look_above=True).below for file in catalog.names().of_sources()):
        raise PatchwhiteError(
            f'labels is "folder", but the folders {some_of(splits)} look like splits: set split to "folder", '
            "which takes the classes from the level below, or give just one of those folders"
        )


def _root(file: PathParts) -> tuple[str, ...]:
    """The folder or archive in which a file was found."""
    return file.folders[: len(file.folders) - len(file.subfolders)]


def _place_of(file: PathParts, *, look_above: bool) -> _Place:
    """By the first folder of a split below the input, or else by the nearest at the input or above it."""
    depth = len(_root(file))
    above = range(depth)[::-1][:LEVELS_ABOVE] if look_above else ()
    for level in [*range(depth, len(file.folders)), *above]:
        if name := _split_name(file.folders[level]):
            return _Place(SPLITS.index(name), file.folders[level + 1 :])
    return _Place(NEW, ())


def _split_name(folder: str) -> str | None:
    """The split that a folder or an archive is called after."""
    return FOLDER_NAMES.get(folder.lower().partition(".")[0])
