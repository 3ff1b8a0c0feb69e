"""Telling lists, datasets and streams from images, and an item's image from its label."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from patchwhite._arrays import is_tensor
from patchwhite._inputs.columns import Columns, image_column, label_column
from patchwhite._inputs.labels import as_label
from patchwhite._inputs.memory import is_array


def is_path(item: object) -> bool:
    return isinstance(item, (str, os.PathLike))


def is_picture(item: object) -> bool:
    """Whether it is a PIL image, without importing PIL."""
    return hasattr(item, "getbands")


def is_single(item: object) -> bool:
    """Whether an input is images itself, and not a collection of inputs."""
    if is_array(item) or is_picture(item) or isinstance(item, (str, bytes, os.PathLike, Mapping)):
        return True
    return not (isinstance(item, Iterable) or is_dataset(item))


def is_dataset(item: object) -> bool:
    streams = any(kind.__name__ == "IterableDataset" for kind in type(item).__mro__)
    return hasattr(item, "__len__") and hasattr(item, "__getitem__") and not streams


def image_and_label(item: Any, columns: Columns, listed: bool = False) -> tuple[Any, Any]:
    """An item's image, and a copy of its label. In a plain list, two arrays that are `listed` together are images."""
    if isinstance(item, (np.ndarray, str)):  # the usual items, which the tests below would take long over
        return item, None
    label = None
    pair = isinstance(item, (tuple, list)) and item and _may_be_image(item[0])
    if pair and (not listed or (len(item) == 2 and as_label(item[1]) is not None)):
        item, label = item[0], item[1] if len(item) > 1 and columns.takes_bare_labels else None
    if is_picture(item) or isinstance(item, (np.ndarray, str)):
        return item, own_copy(label)
    if isinstance(item, Mapping) and "bytes" not in item:
        names = tuple(item)
        item, label = item[image_column(names, columns)], item.get(label_column(names, columns))
    if isinstance(item, Mapping):  # as Hugging Face keeps an image that it has not decoded
        item = item["bytes"] or item.get("path")
    return (bytes(item) if isinstance(item, (bytearray, memoryview)) else item), own_copy(label)


def _may_be_image(value: object) -> bool:
    return is_picture(value) or (is_single(value) and not isinstance(value, numbers.Number))


def own_copy(value: Any) -> Any:
    """A copy of an array, a tensor or a loaded PIL image. One that is only opened stays so, to be decoded later."""
    if value is None or type(value) is int:
        return value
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
