"""Giving each image its target: a label map, a clean image or a larger one, which is cut at the same places."""

import os
from collections.abc import Set
from dataclasses import replace
from typing import Any

import numpy as np

from patchwhite._arrays import Array, places_in_runs
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.source import Layout, ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.datasets import is_path, is_single
from patchwhite._inputs.find import is_one_file
from patchwhite._inputs.partners import Partners
from patchwhite._inputs.walk import Walk
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.image_steps import Downscale
from patchwhite._preprocessing.resample import shrunk_extents
from patchwhite._preprocessing.scale import pixel_type


def with_targets(catalog: Catalog, given: Any, walk: Walk) -> Catalog:
    """The catalog with a target for each image."""
    if isinstance(given, Set):
        raise PatchwhiteError("targets cannot be a set, which has no order: give their folder, a glob or a list")
    if not is_single(given) or getattr(given, "ndim", 0) == 1:  # that is a table's column
        given = list(given)
    reading = walk.headers.options
    options = ReadOptions(
        "bands", reading.axes, clips=reading.clips, as_stored=True, stacked=_are_stacks(given, catalog)
    )
    partners = Partners.of("target", given, walk, options)
    if partners.were_found:
        return _with_files(catalog, partners.catalog, partners.files_by_name(catalog))
    return replace(catalog, targets=partners.in_order(catalog), target_images=np.arange(catalog.n_images))


def _are_stacks(given: Any, catalog: Catalog) -> bool:
    """Whether each array among the targets must be for several images."""
    items = given if isinstance(given, list) else [given]
    is_searched = len(items) > 0 and is_path(items[0]) and not is_one_file(os.fspath(items[0]))
    if is_searched:
        return catalog.names().are_paths and len(catalog) < catalog.n_images
    return len(items) < catalog.n_images


def _with_files(catalog: Catalog, found: Catalog, files: Array) -> Catalog:
    """The catalog with the images of these files as targets. Within a file, they are taken in order."""
    ours = np.diff(catalog.firsts[catalog.file_firsts]) if catalog.names().are_paths else np.ones(len(files), int)
    theirs = np.diff(found.firsts[found.file_firsts])[files]
    is_odd = (ours != theirs).repeat(ours) & catalog.is_readable_image
    if is_odd.any():
        image = int(is_odd.argmax())
        pair = ours.cumsum().searchsorted(image, side="right")
        raise PatchwhiteError(
            f"the target {found[found.file_firsts[files[pair]]].name} has {theirs[pair]:,} image(s), and "
            f"{catalog.image(image)[0].name} has {ours[pair]:,}: give one for each"
        )
    n_sources = np.diff(found.file_firsts)[files]
    targets = found.only(found.file_firsts[files].repeat(n_sources) + places_in_runs(n_sources))
    target_images = (theirs.cumsum() - theirs).repeat(ours) + places_in_runs(ours)
    return replace(catalog, targets=targets, target_images=target_images)


def target_layout(catalog: Catalog) -> Layout:
    """The layout of the first target, with a type that holds them all. It raises unless they are of one kind."""
    layouts, kinds = _layouts_of(catalog)
    distinct, firsts = np.unique(kinds, return_index=True)
    first = layouts[int(kinds[0])]
    for kind, image in zip(distinct.tolist(), firsts.tolist(), strict=True):
        if _pixels_in_words(layouts[kind]) != _pixels_in_words(first):
            raise PatchwhiteError(
                f"targets keep their stored values, so all must be stored alike, but {_called(catalog, 0)} has "
                f"{_pixels_in_words(first)} and {_called(catalog, image)} has {_pixels_in_words(layouts[kind])}"
            )
    return replace(first, dtype=np.result_type(*(layouts[kind].dtype for kind in distinct)).newbyteorder("="))


def target_scale(catalog: Catalog, preprocessing: Preprocessing) -> int:
    """How many times as high and wide the targets are as their images, as those are sampled."""
    layouts, kinds = _layouts_of(catalog)
    stored, extents = catalog.per_image(catalog.extents), np.array([layout.extent for layout in layouts])[kinds]
    sampled = shrunk_extents(stored, preprocessing.downscale)
    scale = max(1, int(extents[0, -1] // sampled[0, -1]))
    expected = sampled.copy()
    expected[:, -2:] *= scale  # a clip's frames stay as they are
    fits = (extents == expected).all(axis=1)
    if preprocessing.find(Downscale) == Downscale(scale, "box"):  # which drops what is left over, and shifts nothing
        fits |= (extents == stored).all(axis=1)
    if fits.all():
        return scale
    image = int(fits.argmin())
    remedy = "give it that size, or a whole multiple"
    if image > 0:  # the first target has settled the scale
        remedy = f"give it {format_shape(expected[image])} pixels"
    if preprocessing.downscale != 1 and (extents[image] == stored[image]).all():
        remedy = 'to let it stay as it is, use a whole downscale with resample "box"'
    raise PatchwhiteError(
        f"{_called(catalog, image)} is {format_shape(extents[image])}, but {catalog.name_of(image)} is sampled at "
        f"{format_shape(sampled[image])}: {remedy}"
    )


def _layouts_of(catalog: Catalog) -> tuple[list[Layout], Array]:
    """The targets' layouts, and for each image the place of its target's."""
    assert catalog.targets
    return catalog.targets.layouts, catalog.targets.kinds[catalog.targets.entries_of(catalog.target_images)]


def _called(catalog: Catalog, image: int) -> str:
    assert catalog.targets
    return f"the target {catalog.targets.name_of(catalog.target_images[image])}"


def _pixels_in_words(layout: Layout) -> str:
    return f"{layout.shape[-1]} channel(s) of {pixel_type(layout.dtype, layout.full_scale)}"
