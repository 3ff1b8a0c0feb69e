"""Pairing each source with its mask."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from operator import eq, or_
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from patchwhite._arrays import Array, as_numbers
from patchwhite._errors import PatchwhiteError, by, some_of
from patchwhite._io.find import find_images
from patchwhite._io.formats import describe_file
from patchwhite._io.memory import ARRAY
from patchwhite._io.source import InMemory, Source, UnreadableError, decoding
from patchwhite.settings import Settings, resolve


def without_masks(files: list[str], given: Any, settings: Settings) -> list[str]:
    """Masks that lie inside an input folder are not images."""
    if not isinstance(settings["mask"], str) or Path(given).is_file():
        return files
    mask = Path(settings["mask"]).expanduser().resolve()
    if Path(given).resolve().is_relative_to(mask):
        return files
    return [file for file in files if not Path(file).resolve().is_relative_to(mask)]


def attach_masks(sources: list[Source], settings: Settings) -> list[Source]:
    mask = settings["mask"]
    if mask is None:
        return sources
    masks = _from_files(sources, mask, settings) if isinstance(mask, str) else _from_arrays(sources, mask)
    for source, each in zip(sources, masks, strict=True):
        if each.shape[1:3] != source.shape[1:3] or each.shape[0] not in (1, source.shape[0]):
            raise PatchwhiteError(f"{each.name} is {_size(each)}, but {source.name} is {_size(source)}")
    return [replace(source, mask=each, solid=False) for source, each in zip(sources, masks, strict=True)]


def usable_by(mask: Source, indices: Array) -> Array:
    """(n or 1, height, width): true where the mask is nonzero and not transparent."""
    try:
        with decoding(mask.name):
            stored = mask.read(indices if mask.shape[0] > 1 else np.zeros(1, int))
            planes = list(np.moveaxis(stored.pixels, -1, 0))
            opaque = planes.pop() != 0 if stored.alpha else None
            usable = stored.marked() if stored.marked else reduce(or_, map(_nonzero, planes))
    except UnreadableError as error:
        raise PatchwhiteError(f"cannot read {mask.name}: {error.reason}") from error
    return usable if opaque is None else usable & opaque


def _nonzero(plane: Array) -> Array:
    """NaN is not."""
    return (plane > 0) | (plane < 0) if plane.dtype.kind == "f" else plane.astype(bool)


def _size(source: Source) -> str:
    count = source.shape[0]
    return by(source.shape[1:3]) + (f" ({count} images)" if count > 1 else "")


def _from_arrays(sources: list[Source], given: Any) -> list[Source]:
    """One 2-D array for all the images, or one for each in the order given."""
    masks = given if isinstance(given, list | tuple) else as_numbers(given, "mask")
    if not len(np.shape(masks[0] if len(masks) else 0)):
        raise PatchwhiteError("mask must be a folder, a file, a 2-D array, or one 2-D array for each image")
    if np.ndim(masks[0]) == 1:
        return [_array_mask([masks])] * len(sources)
    ends = np.cumsum([source.shape[0] for source in sources])
    if len(masks) != ends[-1]:
        raise PatchwhiteError(f"mask has {len(masks)} arrays for {ends[-1]} images: give one for each")
    return [_array_mask(masks[end - source.shape[0] : end]) for source, end in zip(sources, ends, strict=True)]


def _array_mask(masks: Any) -> Source:
    stack = as_numbers(masks, "mask")
    if stack.ndim != 3:
        raise PatchwhiteError(f"each mask must be a 2-D array, not of shape {stack.shape[1:]}")
    count, height, width = stack.shape
    return Source("the mask", (count, height, width, 1), InMemory(stack[..., None], alpha=False))


def _from_files(sources: list[Source], given: str, settings: Settings) -> list[Source]:
    if not Path(given).expanduser().exists():
        raise PatchwhiteError(f"mask: no such file or folder: {given}")
    files = find_images(given)
    if Path(given).expanduser().is_file():
        return [_file_mask(files[0], settings)] * len(sources)
    by_stem = defaultdict(list)
    for file in files:
        by_stem[PurePath(file).stem].append(file)
    return [_file_mask(_match(each, by_stem[PurePath(each.name).stem], given), settings) for each in sources]


def _match(source: Source, files: list[str], folder: str) -> str:
    """The mask with the image's stem. Among several, the one whose subfolders agree with the image's."""
    if source.name == ARRAY:
        raise PatchwhiteError("an array has no file stem to find its mask by: give mask as arrays")
    if not files:
        raise PatchwhiteError(f"{folder} has no mask for {source.name}: add one with the same file stem")
    if len(files) == 1:
        return files[0]
    parents = Path(source.name).absolute().parent.parts[::-1]
    depths = [len(list(takewhile(bool, map(eq, parents, PurePath(file).parent.parts[::-1])))) for file in files]
    if depths.count(max(depths)) > 1:
        raise PatchwhiteError(f"several masks fit {source.name}: {some_of(files)}. Keep one")
    return files[depths.index(max(depths))]


def _file_mask(file: str, settings: Settings) -> Source:
    stacked = settings["axes"] if settings["axes"] in ("NHW", "HWN") else None
    reading = resolve({"color": "rgb", "axes": stacked})
    try:
        return describe_file(f"the mask {file}", str(Path(file).absolute()), reading)[0]
    except UnreadableError as error:
        raise PatchwhiteError(f"cannot read {error.name}: {error.reason}") from error
