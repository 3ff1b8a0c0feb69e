"""Pairing each source with its mask."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial, reduce
from itertools import pairwise, takewhile
from operator import eq, or_
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from patchwhite._arrays import Array, as_numbers, padded_stack, runs_of, spans
from patchwhite._errors import PatchwhiteError, format_shape, some_of
from patchwhite._formats.files import Disk, Files
from patchwhite._formats.open_files import kept_open
from patchwhite._formats.source import ARRAY, ReadOptions, Region, Source, Sources, Stored, UnreadableError, decoding
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.clips import frames_of
from patchwhite._inputs.find import Search, name_start
from patchwhite._inputs.headers import FILES_AT_ONCE, UNREADABLE, Headers, opened
from patchwhite._inputs.memory import NO_FILE, describe_arrays
from patchwhite._names import IN_MEMORY, packed_names, unpacked_names


def masks_for(catalog: Catalog, mask: Any, headers: Headers) -> Catalog:
    """A mask for each source."""
    masks = Catalog.of(_from_files(catalog, mask, headers) if isinstance(mask, str) else _from_arrays(catalog, mask))
    if len(masks) == 1:
        masks = masks.only(np.zeros(len(catalog), int))
    pairs_of_layouts = catalog.kinds * len(masks.table) + masks.kinds
    for entry in np.sort(np.unique(pairs_of_layouts, return_index=True)[1]).tolist():
        source, each = catalog[entry], masks[entry]
        count, shape = each.layout.shape[0], source.layout.shape
        if shape[-1] and (each.layout.extent != shape[-3:-1] or count not in (1, shape[0], math.prod(shape[:-3]))):
            raise PatchwhiteError(f"{_called(each.name)} is {_size(each)}, but {source.name} is {_size(source)}")
    return masks


def usable_by(source: Source, indices: Array, region: Region | None = None) -> Array:
    """Where a source's mask is nonzero and not transparent. One picture may serve all images, or all of a clip."""
    assert source.mask
    mask, (count, *extent, _) = source.mask, source.layout.shape
    masks = mask.layout.shape[0]
    if masks == count:
        chosen = indices
    elif masks > 1:
        chosen = frames_of(indices, extent[0], region)
    else:
        chosen = np.zeros(1, int)
    usable = _marked(mask, chosen, region and region[-2:])
    if len(extent) == 3:
        usable = usable.reshape(len(indices) if masks > 1 else 1, -1, *usable.shape[1:])
    return np.broadcast_to(usable, (len(indices), *([axis.stop - axis.start for axis in region] if region else extent)))


def usable_by_all(masks: Catalog, entries: Array) -> Array:
    """The same for many masks of one picture each, which can be decoded together."""
    with suppress(PatchwhiteError):  # then they are read one by one, which names the one at fault
        return _set_in(masks.decode(entries))
    return padded_stack([_marked(masks[entry], np.zeros(1, int), None) for entry in entries])


def _marked(mask: Source, indices: Array, region: Region | None) -> Array:
    with _never_skipped(mask.name):
        if region and mask.layout.chunks is None and mask.layout.shape[0] == 1:
            # It can only be decoded whole, so it is kept for the next region.
            with kept_open(mask.file, lambda: nullcontext(_marked(mask, indices, None))) as whole:
                return whole[:, *region]
        return _set_in(mask.read(indices, region))


def _set_in(stored: Stored) -> Array:
    planes = list(np.moveaxis(stored.pixels, -1, 0))
    opaque = planes.pop() != 0 if stored.alpha else None
    usable = stored.marked() if stored.marked else reduce(or_, map(_nonzero, planes))
    return usable if opaque is None else usable & opaque


@contextmanager
def _never_skipped(name: str) -> Iterator[None]:
    try:
        with decoding(name):
            yield
    except UnreadableError as error:
        raise PatchwhiteError(f"cannot read {_called(name)}: {error.reason}") from error


def _called(name: str) -> str:
    return "the mask" if name == ARRAY else f"the mask {name}"


def _nonzero(plane: Array) -> Array:
    """Where the plane is neither zero nor NaN."""
    return (plane > 0) | (plane < 0) if plane.dtype.kind == "f" else plane.astype(bool, copy=False)


def _size(source: Source) -> str:
    count = source.layout.shape[0]
    return format_shape(source.layout.extent) + (f" ({count} images)" if count > 1 else "")


def _from_arrays(catalog: Catalog, given: Any) -> Iterator[Source | Sources]:
    """One 2-D array for all the images, or one for each in the order given."""
    masks = given if isinstance(given, list | tuple) else as_numbers(given, "mask")
    if not np.iterable(masks) or not len(masks) or not np.ndim(masks[0]):
        raise PatchwhiteError("mask must be a folder, a file, a 2-D array, or one 2-D array for each image")
    if np.ndim(masks[0]) == 1:
        return _described([_array_mask(as_numbers(masks, "mask")[None])])
    if catalog.n_images == 1 < len(masks) and len(catalog.layouts[0].extent) == 3:
        masks = [masks]  # one for each frame
    if len(masks) != catalog.n_images:
        raise PatchwhiteError(f"mask has {len(masks)} arrays for {catalog.n_images} images: give one for each")
    bounds = pairwise(catalog.firsts.tolist())
    return _described([_array_mask(masks[a:b] if b - a > 1 else as_numbers(masks[a], "mask")[None]) for a, b in bounds])


def _array_mask(masks: Any) -> Array:
    """A source's masks, as (h, w) if there is one, and else as (n, h, w)."""
    stack = as_numbers(masks, "mask")
    if stack.ndim not in (3, 4):
        raise PatchwhiteError(f"each mask must be a 2-D array, not of shape {stack.shape[1:]}")
    stack = stack.reshape(-1, *stack.shape[-2:])
    return stack[0] if len(stack) == 1 else stack


def _described(masks: list[Array]) -> Iterator[Source | Sources]:
    for ndim, run in runs_of([mask.ndim for mask in masks]):
        yield from describe_arrays(masks[run], [None] * (run.stop - run.start), ReadOptions(axes="NHW"[-ndim:]))


def _from_files(catalog: Catalog, given: str, headers: Headers) -> Iterator[Source | Sources]:
    root = Path(given).expanduser()
    if not root.exists():
        raise PatchwhiteError(f"mask: no such file or folder: {given}")
    axes = headers.options.axes
    headers = replace(headers, options=ReadOptions("rgb", axes if axes in ("NHW", "HWN", "THW", "HWT") else None))
    if root.is_file():
        return _file_masks([str(root)], headers)
    listing, by_stem = Search(once=False).on_disk([str(root)]), defaultdict(list)
    below_root = cache(lambda folder: PurePath(folder).relative_to(root).parts)
    for name in unpacked_names(listing.files["name"]):
        folder, stem = _folder_and_stem(name)
        by_stem[stem].append(_MaskFile(name, below_root(folder)))
    names, working_folder = unpacked_names(catalog.files), os.getcwd()
    is_readable = np.array([layout.shape[-1] > 0 for layout in catalog.layouts])[catalog.kinds].tolist()
    return _file_masks(
        [
            _match(name, working_folder, by_stem, given) if readable else ""
            for name, readable in zip(names, is_readable, strict=True)
        ],
        headers,
    )


class _MaskFile(NamedTuple):
    name: str
    folders: tuple[str, ...]
    """Those between the folder of masks and it."""


def _folder_and_stem(name: str) -> tuple[str, str]:
    start = name_start(name)
    last = name[start:].rstrip("/")
    return name[:start], last.rpartition(".")[0] or last


def _match(name: str, working_folder: str, by_stem: dict[str, list[_MaskFile]], given: str) -> str:
    """The mask with the image's stem, in no subfolder that the image is not in. Of several, the closest."""
    if name == ARRAY:
        raise PatchwhiteError("an array has no file stem to find its mask by: give mask as arrays")
    folder, stem = _folder_and_stem(name)
    files, parents = by_stem.get(stem, []), _parents(folder, working_folder)
    fitting = [file for file in files if set(file.folders).issubset(parents)]
    if not fitting:
        elsewhere = f", in the image's subfolders and not in {PurePath(*files[0].folders)}" if files else ""
        raise PatchwhiteError(f"{given} has no mask for {name}: add one with the same file stem{elsewhere}")
    if len(fitting) == 1:
        return fitting[0].name
    depths = [(_common_length(parents, file.folders[::-1]), len(file.folders)) for file in fitting]
    if depths.count(max(depths)) > 1:
        names = some_of([os.path.join(*file.folders, os.path.basename(file.name)) for file in fitting])
        raise PatchwhiteError(f"several masks in {given} fit {name}: {names}. Keep one")
    return fitting[depths.index(max(depths))].name


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """How many folders two paths begin with alike."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


@lru_cache(maxsize=16)
def _parents(folder: str, working_folder: str) -> tuple[str, ...]:
    """The names of a folder and of those above it."""
    return PurePath(working_folder, folder).parts[::-1]


def _file_masks(names: list[str], headers: Headers) -> Iterator[Source | Sources]:
    """Each file's first source. An image that is unreadable needs no mask, and has an empty name here."""
    disk = Disk(os.getcwd())

    def alone(files: Files, place: int, head: bytes) -> list[Source]:
        file = files.at(place)
        if not file.name:
            return [Source(NO_FILE, UNREADABLE)]
        with _never_skipped(file.name):
            return headers.describe(*opened(disk, file, head), None, IN_MEMORY)[:1]

    for some in spans(len(names), FILES_AT_ONCE):
        files, heads = disk.heads(packed_names(names[some]))
        yield from headers.describe_all(
            files, heads, [None] * len(files), [IN_MEMORY] * len(files), partial(alone, files)
        )
