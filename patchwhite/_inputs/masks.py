"""Pairing each source with its mask."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any

import numpy as np

from patchwhite._arrays import Array, as_numbers, padded_stack, runs_of
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.open_files import kept_open
from patchwhite._formats.source import ARRAY, ReadOptions, Region, Source, Sources, Stored, UnreadableError, decoding
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.clips import frames_of
from patchwhite._inputs.datasets import is_path
from patchwhite._inputs.given_order import require_given_order
from patchwhite._inputs.memory import describe_arrays
from patchwhite._inputs.partners import Partners
from patchwhite._inputs.walk import Walk


def masks_for(catalog: Catalog, mask: Any, walk: Walk) -> Catalog:
    """A mask for each source."""
    are_files = isinstance(mask, str) or (isinstance(mask, list | tuple) and any(map(is_path, mask)))
    masks = _from_files(catalog, mask, walk) if are_files else Catalog.of(_from_arrays(catalog, mask))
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
    require_given_order(catalog, "masks", "save them in a folder")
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


def _from_files(catalog: Catalog, given: Any, walk: Walk) -> Catalog:
    """One file for all the images, a folder or glob with one for each, or a list."""
    axes = walk.headers.options.axes
    options = ReadOptions("rgb", axes if axes in ("NHW", "HWN", "THW", "HWT") else None)
    masks = Partners.of("mask", given, walk, options)
    if isinstance(given, str) and not masks.were_found:
        masks.require_readable(np.zeros(1, int))
        return masks.catalog.only(np.zeros(1, int))
    if not masks.were_found:
        paired = masks.in_order(catalog)
    else:
        entries = masks.catalog.file_firsts[masks.files_by_name(catalog, may_share=True)]
        sources_per_file = np.diff(catalog.file_firsts) if catalog.names().are_paths else 1
        paired = masks.catalog.only(entries.repeat(sources_per_file))
    if len(paired) != len(catalog):
        raise PatchwhiteError("a stack of images takes its masks from one array or file: stack them too")
    return paired
