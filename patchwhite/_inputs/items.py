"""The images of datasets and generators, as sources: arrays, tensors, PIL images and encoded bytes."""

import io
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers, from_tensor, is_tensor, run_of
from patchwhite._errors import PatchwhiteError
from patchwhite._formats import format_module
from patchwhite._formats.axes import arrange, array_layout, axes_of
from patchwhite._formats.files import File, Store
from patchwhite._formats.source import (
    ARRAY,
    LAYOUTS_KEPT,
    Layout,
    ReadOptions,
    Region,
    Source,
    Stored,
    UnreadableError,
    decoding,
)
from patchwhite._inputs.checksums import checksums_of_pixels
from patchwhite._inputs.columns import Columns
from patchwhite._inputs.datasets import image_and_label, is_picture, own_copy
from patchwhite._inputs.headers import Described, Headers
from patchwhite._inputs.labels import labels_of
from patchwhite._inputs.spool import Spool
from patchwhite._names import IN_MEMORY
from patchwhite._preprocessing.scale import pixel_type

Entry = tuple[int, Any, Any]
"""An item's index, its image and its label."""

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
class Items(Store):
    """Reads a dataset's items anew each time, so that one that augments gives new images.

    A file's address is its item's index.
    """

    dataset: Any
    options: ReadOptions
    columns: Columns
    _listed: list[_Listed | None] = field(default_factory=list)
    """By index. Equal ones are shared."""
    _kinds: dict[_Listed, _Listed] = field(default_factory=dict)
    # Datasets are written for a loader's processes, not for threads: many seek in one open file.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (self.dataset, self.options, self.columns, self._listed)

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
        except PatchwhiteError, MemoryError:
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
            image, label = image_and_label(self.dataset[index], self.columns)
            return own_copy(image), label

    def _describe(self, layout: Layout | None, label: Any) -> _Listed:
        pixels = None if layout is None else (layout.shape, pixel_type(layout.dtype, layout.full_scale))
        count = 1 if layout is None else layout.shape[0]
        return _Listed(pixels, tuple(labels_of([label], count)) if self.columns.with_labels else ())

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


def describe_items(entries: Iterable[Entry], items: Items | None, headers: Headers) -> Iterator[Described]:
    """The sources of a dataset's `items`, or of a generator's. Like images that follow each other become one."""
    run: _Run | None = None
    for index, image, label in entries:
        if run and run.takes(index, image, label):
            continue
        if run:
            yield run.source()
        run, name = None, f"{ARRAY}[{index}]"
        try:
            with decoding(name):
                if isinstance(image, Exception):
                    raise image
                if not isinstance(image, bytes):
                    run = _Run(index, image, label, items, headers)
                    continue
                file = items.encoded(index, label) if items else headers.spool.add(name, image)
                sources = headers.describe(file, io.BytesIO(image), label, IN_MEMORY)
                described: Sequence[Described] = sources
                if headers.with_checksums:
                    described = [each._replace(checksums=[crc32(image)]) for each in sources]
        except UnreadableError as error:
            described = [headers.on_error.handle(error)._replace(label=label)]
        yield from described
    if run:
        yield run.source()


class _Run:
    """An item that is not encoded, and those after it that are like it.

    They go into the spool, unless they are better asked for again from their dataset.
    """

    def __init__(self, index: int, image: Any, label: Any, items: Items | None, headers: Headers) -> None:
        self._layout, stored = _loaded(image, headers.options)
        self._kind = None if headers.options.clips or len(stored.pixels) > 1 else _likeness(image)
        self._axes: str | None = getattr(self._layout.read, "axes", None)
        """None for PIL images."""
        self._labels = [label]
        self._items = items
        self._spool = headers.spool
        self._size = stored.pixels.nbytes
        self._spooled = items is None or self._spool.wants(self._size)
        # What is in the spool gets its checksums later, many at a time.
        self._checksums = [*checksums_of_pixels(stored.pixels)] if headers.with_checksums and not self._spooled else []
        if self._spooled:
            self._read: Any = Spooled(
                stored.pixels.dtype, stored.pixels.shape[1:], stored.alpha, stored.valid is not None
            )
            self._file = File(ARRAY, self._spool, (self._spool.write(self._read.records_of(stored)), 0))
        elif items:
            items.note(index, self._layout, label)
            self._read = items
            self._file = File(ARRAY, items, (index, len(stored.pixels)))

    def takes(self, index: int, image: Any, label: Any) -> bool:
        """Add the next item if it is like the first, which spares it all but the writing of its bytes."""
        if self._kind is None or _likeness(image) != self._kind or (label is None) != (self._labels[0] is None):
            return False
        if self._items and self._spooled != self._spool.wants(self._size):
            return False
        if self._checksums:
            pixels = np.frombuffer(self._bytes_of(image), self._layout.dtype).reshape(self._layout.shape)
            self._checksums += checksums_of_pixels(pixels)
        if self._spooled:
            self._spool.write(self._bytes_of(image))
        elif self._items:
            self._items.note(index, self._layout, label)
        self._labels.append(label)
        return True

    def source(self) -> Source:
        shape = (len(self._labels) * self._layout.shape[0], *self._layout.shape[1:])
        layout = replace(self._layout, shape=shape, read=self._read, chunks=None)
        labels = () if self._labels[0] is None else self._labels
        return Source(self._file, layout, labels=labels, checksums=self._checksums)

    def _bytes_of(self, image: Any) -> Any:
        """The bytes of an image's pixels, in the order (h, w, c)."""
        if self._axes is None:
            return image.tobytes()
        array = image if type(image) is np.ndarray else from_tensor(image)
        return np.ascontiguousarray(array if self._axes in ("HW", "HWC") else arrange(array, self._axes))


def _likeness(image: Any) -> object:
    """What settles an image's layout; None if only loading it would tell."""
    if type(image) is np.ndarray:
        return (image.shape, image.dtype) if image.dtype.kind in "buif" else None
    if is_picture(image):
        return format_module("pictures").plain_kind(image)
    return (type(image), image.shape, image.dtype) if is_tensor(image) else None


class Spooled(NamedTuple):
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

    def records_of(self, stored: Stored) -> Array:
        """What to write of these images."""
        if not self.has_holes:
            return np.ascontiguousarray(stored.pixels)
        records = np.empty(len(stored.pixels), self.record)
        records["pixels"] = stored.pixels
        records["valid"] = stored.valid
        return records

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        assert isinstance(file.store, Spool)
        record = self.record
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1) if len(indices) > 1 else [indices]
        size, first = record.itemsize, file.address[0]
        data = b"".join([file.store.bytes_at(first + int(run[0]) * size, len(run) * size) for run in runs])
        records = np.frombuffer(data, record)
        return Stored(records["pixels"], self.alpha, records["valid"] if self.has_holes else None)
