"""Images that are neither files nor plain arrays: a dataset's items, PIL images, encoded bytes and generators."""

import io
import numbers
import os
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from typing import IO, Any, NamedTuple

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers, is_tensor
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._formats import describe_image
from patchwhite._formats.axes import array_layout, axes_of
from patchwhite._formats.source import ARRAY, File, Layout, ReadOptions, Region, Source, Stored, run_of
from patchwhite._inputs.labels import as_label, labels_of
from patchwhite._inputs.memory import NO_FILE, is_array
from patchwhite._preprocessing.scale import pixel_type

ONCE_ONLY = "To read each item just once, give a generator, as in (dataset[i] for i in range(len(dataset)))"


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def is_picture(item: object) -> bool:
    """Whether it is a PIL image, without importing PIL."""
    return hasattr(item, "getbands")


def is_single(item: object) -> bool:
    """Whether an input is images itself, and not a collection of inputs."""
    plain = isinstance(item, str | os.PathLike | bytes | Mapping) or is_picture(item) or is_array(item)
    return plain or not (isinstance(item, Iterable) or is_dataset(item))


def is_dataset(item: object) -> bool:
    streams = any(kind.__name__ == "IterableDataset" for kind in type(item).__mro__)
    return hasattr(item, "__len__") and hasattr(item, "__getitem__") and not streams


def as_items(inputs: Any) -> tuple[Any, Sequence[str]]:
    """A list, a dataset or a stream, and the names of its classes. Known datasets are read at their files."""
    if getattr(inputs, "ndim", 0) == 1 and not is_tensor(inputs) and len(inputs) and is_path(next(iter(inputs))):
        return list(inputs), ()  # a table's column of file names
    if is_single(inputs):
        return [inputs], ()
    features, kind = getattr(inputs, "features", None), type(inputs).__name__
    classes = getattr(inputs, "classes", None) or getattr(getattr(inputs, "dataset", None), "classes", ())
    if isinstance(features, Mapping) and hasattr(inputs, "cast_column"):  # Hugging Face
        column, classes = next((key for key in ("image", "img") if key in features), None), ()
        if getattr(features.get(column), "mode", "") is None and getattr(inputs, "format", {}).get("type") is None:
            inputs = inputs.cast_column(column, type(features[column])(decode=False))
        return inputs, getattr(features.get("label"), "names", ())
    if kind == "ImageFolder" and not (inputs.transform or inputs.target_transform):
        return (inputs.samples if getattr(inputs.loader, "__name__", "") == "default_loader" else inputs), classes
    if isinstance(inputs, Collection) and not hasattr(inputs, "__getitem__"):
        return list(inputs), ()
    return inputs, classes if isinstance(classes, list | tuple) else ()


def image_and_label(item: Any, listed: bool = False) -> tuple[Any, Any]:
    """An item's image, and a copy of its label. In a plain list, two arrays that are `listed` together are images."""
    label = None
    pair = isinstance(item, tuple | list) and item and is_single(item[0]) and not isinstance(item[0], numbers.Number)
    if pair and (not listed or (len(item) == 2 and as_label(item[1]) is not None)):
        item, label = item[0], item[1] if len(item) > 1 else None
    if isinstance(item, Mapping) and "bytes" not in item:
        if not (key := next((key for key in ("image", "img") if key in item), None)):
            raise PatchwhiteError(
                f'a mapping needs "image" or "img", and this has {some_of([*map(str, item)], 8)}: '
                "give one split of a dataset, or rename its column"
            )
        item, label = item[key], item.get("label")
    if isinstance(item, Mapping):  # as Hugging Face keeps an image that it has not decoded
        item = item["bytes"] or item.get("path")
    return (bytes(item) if isinstance(item, bytearray | memoryview) else item), _own_copy(label)


def _loaded(image: Any, options: ReadOptions) -> tuple[Layout, Stored]:
    if image is None:
        raise ValueError("it is null")
    if is_picture(image):
        return describe_image(image, options)
    masked = hasattr(image, "recordmask")
    array = image if masked else as_numbers(image, "the image")
    layout = _array_layout(array.shape, array.dtype, is_tensor(image), masked, options)
    read: Any = layout.read
    return layout, read.stored(array)


@lru_cache(maxsize=256)
def _array_layout(shape: Shape, dtype: np.dtype, tensor: bool, masked: bool, options: ReadOptions) -> Layout:
    axes = axes_of("the image", shape, options, tensor=tensor)
    return array_layout(shape, dtype, axes, options, NotImplemented, masked=masked)


class _Listed(NamedTuple):
    """What an item was like when it was listed, and must stay like."""

    pixels: tuple[Shape, str] | None
    """Their shape and type; None for an encoded image, whose header tells."""
    labels: tuple[int | str | None, ...]


@dataclass(frozen=True, eq=False)
class Items:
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

    def add(self, index: int, image: Any, label: Any) -> File | Source:
        """The file of an encoded image, or else its source."""
        layout = None if isinstance(image, bytes) else _loaded(image, self.options)[0]
        listed = self._describe(layout, label)
        self._listed.extend([None] * (index - len(self._listed)))
        self._listed.append(self._kinds.setdefault(listed, listed))
        if layout is None:
            return File(f"{ARRAY}[{index}]", self, (index, 0))
        return Source(NO_FILE._replace(address=(index, layout.shape[0])), replace(layout, read=self, chunks=None))

    def open(self, file: File) -> IO[bytes]:
        image, label = self._item(file.address[0])
        self._require_as_listed(file.address[0], None, label)
        return io.BytesIO(image)

    def path(self, file: File) -> None:
        return None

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
            return _own_copy(image), label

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


def _own_copy(value: Any) -> Any:
    """A copy of an array, a tensor or a loaded PIL image. One that is only opened stays so, to be decoded later."""
    if is_tensor(value):
        return value.detach().clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    if is_picture(value) and value._im is not None:
        picture = value.copy()
        picture.format = value.format
        picture._exif = value._exif
        return picture
    return value


class Spool:
    """A generator's images, in a temporary file. No image's share is known before the last has come."""

    def __init__(self, options: ReadOptions) -> None:
        descriptor, self.name = tempfile.mkstemp(prefix="patchwhite-")
        os.close(descriptor)
        self.options = options
        self.size = 0
        weakref.finalize(self, _remove, self.name, os.getpid())

    def add(self, index: int, image: Any, label: Any) -> File | Source:
        if isinstance(image, bytes):
            return File(f"{ARRAY}[{index}]", self, (self._write(image), len(image)))
        layout, stored = _loaded(image, self.options)
        fields: list[Any] = [("pixels", stored.pixels.dtype, stored.pixels.shape[1:])]
        if stored.valid is not None:
            fields.append(("valid", bool, layout.extent))
        records = np.empty(len(stored.pixels), fields)
        for name in records.dtype.names or ():
            records[name] = getattr(stored, name)
        file = NO_FILE._replace(address=(self._write(records.view(np.uint8).data), records.nbytes))
        return Source(file, replace(layout, read=_Spooled(self, records.dtype, stored.alpha), chunks=None))

    def open(self, file: File) -> IO[bytes]:
        return io.BytesIO(np.fromfile(self.name, np.uint8, file.address[1], offset=file.address[0]).data)

    def path(self, file: File) -> None:
        return None

    def _write(self, data: bytes | memoryview) -> int:
        try:
            with open(self.name, "ab") as file:
                self.size, start = self.size + file.write(data), self.size
        except OSError as error:
            raise PatchwhiteError(
                f"cannot keep the generator's images in {self.name}: {error.strerror}. Set TMPDIR to a larger disk"
            ) from error
        return start


def _remove(name: str, owner: int) -> None:
    """A forked loader's worker must not take the file with it when it ends."""
    if os.getpid() == owner:
        os.unlink(name)


@dataclass(frozen=True)
class _Spooled:
    spool: Spool
    record: np.dtype
    alpha: bool

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        records = np.asarray(
            np.memmap(self.spool.name, self.record, "r", file.address[0], (indices[-1] + 1,))[run_of(indices)]
        )
        return Stored(records["pixels"], self.alpha, records["valid"] if "valid" in (self.record.names or ()) else None)


def in_runs(sources: Iterable[Any]) -> Iterator[Any]:
    """Items of one layout that follow each other become one source, so that they are worked on together."""

    def likeness(each: Any) -> object:
        alike = (
            isinstance(each, Source) and isinstance(each.layout.read, Items | _Spooled) and each.layout.shape[0] == 1
        )
        return (each.layout, bool(each.labels)) if alike else object()

    for _, run in groupby(sources, likeness):
        first, count, labels = None, 0, list[Any]()
        for each in run:
            first, count = first or each, count + 1
            labels += getattr(each, "labels", ())
        assert first
        if count > 1:
            first = first._replace(layout=replace(first.layout, shape=(count, *first.layout.shape[1:])), labels=labels)
        yield first
