"""Giving each image its target: a label map, a clean image or a larger one, which is cut at the same places."""

from dataclasses import replace
from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.source import Layout, ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.datasets import is_single
from patchwhite._inputs.find import is_one_file
from patchwhite._inputs.partners import Partners
from patchwhite._inputs.walk import Walk
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.image_steps import Downscale
from patchwhite._preprocessing.resample import shrunk_extents
from patchwhite._preprocessing.scale import pixel_type


def with_targets(catalog: Catalog, given: Any, walk: Walk) -> Catalog:
    """The catalog with a target for each image."""
    by_name = isinstance(given, str) and not is_one_file(given)
    if by_name:
        stacked = catalog.names().are_paths and len(catalog) < catalog.n_images
    else:
        given = [given] if is_single(given) and not _is_column(given) else list(given)
        stacked = len(given) < catalog.n_images
    images = walk.headers.options
    options = ReadOptions("bands", images.axes, clips=images.clips, as_stored=True, stacked=stacked)
    partners = Partners.of("target", given, walk, options)
    if not by_name:
        return replace(catalog, targets=partners.in_order(catalog), target_images=np.arange(catalog.n_images))
    targets = partners.by_name(catalog, given)
    counts = catalog.counts if len(targets) == len(catalog) else np.ones(len(targets), int)
    places = np.arange(catalog.n_images) - (counts.cumsum() - counts).repeat(counts)
    paired = replace(catalog, targets=targets, target_images=targets.firsts[:-1].repeat(counts) + places)
    odd = (targets.counts != counts).repeat(counts) & catalog.is_readable.repeat(catalog.counts)
    if odd.any():
        source = catalog.image(int(odd.argmax()))[0]
        target = targets.image(int(paired.target_images[odd.argmax()]))[0]
        raise PatchwhiteError(
            f"the target {target.name} has {target.n_images:,} image(s), and {source.name} has {source.n_images:,}: "
            "give one for each"
        )
    return paired


def _is_column(given: Any) -> bool:
    """Whether it is a table's column, of paths or of arrays."""
    return getattr(given, "ndim", 0) == 1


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
    expected = sampled * [*[1] * (sampled.shape[1] - 2), scale, scale]
    fits = (extents == expected).all(axis=1)
    if preprocessing.find(Downscale) == Downscale(scale, "box"):  # which drops what is left over, and shifts nothing
        fits |= (extents == stored).all(axis=1)
    if fits.all():
        return scale
    image = int(fits.argmin())
    remedy = f"give it {format_shape(expected[image])} pixels" if image else "give it that size, or a whole multiple"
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
