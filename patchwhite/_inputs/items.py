"""The images of datasets and generators, as sources: arrays, tensors, PIL images and encoded bytes."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers, is_tensor, run_of
from patchwhite._errors import PatchwhiteError
from patchwhite._formats import format_module
from patchwhite._formats.axes import array_layout, axes_of
from patchwhite._formats.source import (
    ARRAY,
    LAYOUTS_KEPT,
    File,
    Layout,
    ReadOptions,
    ReadWhole,
    Region,
    Source,
    Stored,
)
from patchwhite._inputs.datasets import image_and_label, is_picture, own_copy
from patchwhite._inputs.labels import labels_of
from patchwhite._inputs.spool import Spool
from patchwhite._preprocessing.scale import pixel_type

Other = TypeVar("Other")

ONCE_ONLY = "To read each item just once, give a generator, as in (dataset[i] for i in range(len(dataset)))"


def _loaded(image: Any, options: ReadOptions) -> tuple[Layout, Stored]:
    if image is None:
        raise ValueError("it is null")
    if is_picture(image):
        return format_module("pictures").describe_image(image, options)  # type: ignore[no-any-return]
    masked = hasattr(image, "recordmask")
    array = image if masked else as_numbers(image, "the image")
    layout = _array_layout(array.shape, array.dtype, is_tensor(image), masked, options)
    read: Any = layout.read
    return layout, read.stored(array)


@lru_cache(LAYOUTS_KEPT)
def _array_layout(shape: Shape, dtype: np.dtype, tensor: bool, masked: bool, options: ReadOptions) -> Layout:
    axes = axes_of("the image", shape, options, tensor=tensor)
    return array_layout(shape, dtype, axes, options, NotImplemented, masked=masked)


class _Listed(NamedTuple):
    """What an item was like when it was listed, and must stay like."""

    pixels: tuple[Shape, str] | None
    """Their shape and type; None for an encoded image, whose header tells."""
    labels: tuple[int | str | None, ...]


@dataclass(frozen=True, eq=False)
class Items(ReadWhole):
    """Reads a dataset's items anew each time, so that one that augments gives new images.

    A file's address is its item's index.
    """

    dataset: Any
    options: ReadOptions
    with_labels: bool
    """Whether the items' own labels are used."""
    _listed: list[_Listed | None] = field(default_factory=list)
    """By index. Equal ones are shared."""
    _kinds: dict[_Listed, _Listed] = field(default_factory=dict)
    # Datasets are written for a loader's processes, not for threads: many seek in one open file.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (self.dataset, self.options, self.with_labels, self._listed)

    def note(self, index: int, layout: Layout | None, label: Any) -> None:
        """Record what an item is like. An encoded image has no layout."""
        listed = self._describe(layout, label)
        self._listed.extend([None] * (index - len(self._listed)))
        self._listed.append(self._kinds.setdefault(listed, listed))

    def encoded(self, index: int, label: Any) -> File:
        """The file of an item that is an encoded image."""
        self.note(index, None, label)
        return File(f"{ARRAY}[{index}]", self, (index, 0))

    def read(self, file: File) -> bytes:
        image, label = self._item(file.address[0])
        self._require_as_listed(file.address[0], None, label)
        return bytes(image)

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        first, each = file.address
        try:
            if each > 1:
                return self._stored(first).changed(lambda array: array[run_of(indices)])
            return Stored.joined([self._stored(first + item) for item in indices.tolist()])
        except (PatchwhiteError, MemoryError):
            raise
        except Exception as error:  # never skipped, since they were read before
            raise PatchwhiteError(
                f"the dataset's items from {first + indices[0] // each} to {first + indices[-1] // each} "
                f"cannot be read as they were before: {error}"
            ) from error

    def _stored(self, index: int) -> Stored:
        image, label = self._item(index)
        layout, stored = _loaded(image, self.options)
        self._require_as_listed(index, layout, label)
        return stored

    def _item(self, index: int) -> tuple[Any, Any]:
        """Copies of an item's image and label, since the dataset may put its next item into the same memory."""
        with self._lock:
            image, label = image_and_label(self.dataset[index])
            return own_copy(image), label

    def _describe(self, layout: Layout | None, label: Any) -> _Listed:
        pixels = None if layout is None else (layout.shape, pixel_type(layout.dtype, layout.full_scale))
        count = 1 if layout is None else layout.shape[0]
        return _Listed(pixels, tuple(labels_of([label], count)) if self.with_labels else ())

    def _require_as_listed(self, index: int, layout: Layout | None, label: Any) -> None:
        before, now = self._listed[index], self._describe(layout, label)
        assert before
        if now.pixels != before.pixels:
            raise PatchwhiteError(
                f"the dataset's item {index} cannot be read as it was before: its shape and type were {before.pixels}, "
                f"and now are {now.pixels}. {ONCE_ONLY}"
            )
        if now.labels != before.labels:
            raise PatchwhiteError(
                f"the dataset's item {index} had the label {before.labels[0]!r}, and now has {now.labels[0]!r}, so "
                f"labels would go with other images. {ONCE_ONLY}; or set labels to off"
            )


class Item(NamedTuple):
    """An image that is not encoded, on its way to become part of a source."""

    layout: Layout
    read: Any
    """Where it can be had again."""
    file: File
    label: Any


def load_item(image: Any, label: Any, index: int, items: Items | None, spool: Spool, options: ReadOptions) -> Item:
    """Load an image. It goes into the spool, unless it is better asked for again from its `items`."""
    layout, (pixels, alpha, valid, _) = _loaded(image, options)
    if items and not spool.wants(pixels.nbytes):
        items.note(index, layout, label)
        return Item(layout, items, File(ARRAY, items, (index, layout.shape[0])), label)
    read = _Spooled(pixels.dtype, pixels.shape[1:], alpha, valid is not None)
    records = pixels
    if valid is not None:
        records = np.empty(len(pixels), read.record)
        records["pixels"] = pixels
        records["valid"] = valid
    return Item(layout, read, File(ARRAY, spool, (spool.write(np.ascontiguousarray(records)), 0)), label)


class _Spooled(NamedTuple):
    """Reads like images that follow each other in the spool, from their file's address on."""

    dtype: np.dtype
    shape: Shape
    alpha: bool
    has_holes: bool

    @property
    def record(self) -> np.dtype:
        """Of one image."""
        return np.dtype(
            [("pixels", self.dtype, self.shape), ("valid", bool, self.shape[:-1] if self.has_holes else (0,))]
        )

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        assert isinstance(file.store, Spool)
        record = self.record
        starts = (file.address[0] + indices * record.itemsize).tolist()
        records = np.frombuffer(b"".join([file.store.bytes_at(start, record.itemsize) for start in starts]), record)
        return Stored(records["pixels"], self.alpha, records["valid"] if self.has_holes else None)


def as_sources(listed: Iterable[Item | Other], join: bool) -> Iterator[Source | Other]:
    """The items as sources. If they are to `join`, like images that follow each other become one source."""

    def likeness(each: Item | Other) -> object:
        if join and isinstance(each, Item) and each.layout.shape[0] == 1:
            return each.layout, each.read, each.label is None
        return object()

    for _, group in groupby(listed, likeness):
        run: Iterator[Any] = iter(group)
        first = next(run)
        if not isinstance(first, Item):
            yield first
            continue
        labels = [first.label, *(each.label for each in run)]
        shape = (len(labels) * first.layout.shape[0], *first.layout.shape[1:])
        layout = replace(first.layout, shape=shape, read=first.read, chunks=None)
        yield Source(first.file, layout, labels=() if first.label is None else labels)
