"""From what the user gave to a catalog of images, by their headers alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.find import Search
from patchwhite._inputs.headers import Headers
from patchwhite._inputs.label_sources import columns_for, is_by_folder, labels_for
from patchwhite._inputs.masks import masks_for
from patchwhite._inputs.on_error import OnError
from patchwhite._inputs.spool import Spool
from patchwhite._inputs.walk import Inputs, Mapper, Walk


def survey(
    inputs: Inputs,
    options: ReadOptions,
    *,
    labels: Any,
    known_classes: Sequence[str],
    mask: Any,
    on_error: OnError,
    mapper: Mapper,
    private: bool,
) -> Catalog:
    """The catalog of the inputs. `mapper` may read the files' headers elsewhere. Known classes keep their numbers.

    A `private` catalog is for one job of this process. Its small images are then read only once, and kept.
    """
    headers = Headers(options, on_error, is_by_folder(labels), columns_for(labels, options.variable), Spool(private))
    walk = Walk(headers, Search(options.clips, (mask,) if isinstance(mask, str) else ()), mapper)
    catalog, skipped = walk.catalog(inputs)
    if not len(catalog):
        raise PatchwhiteError("no images given")
    if found := labels_for(catalog, labels, walk.labels):
        numbers, classes = found.numbered(known_classes)
        catalog = replace(catalog, labels=numbers, classes=classes)
    if mask is not None:
        catalog = replace(catalog, masks=masks_for(catalog, mask, walk))
    if skipped:
        catalog = catalog.without([each._replace(image_id=catalog[entry].first_id) for entry, each in skipped.items()])
    _check(catalog, options)
    return catalog


def _check(catalog: Catalog, options: ReadOptions) -> None:
    first = catalog.layouts[0]
    for layout in catalog.layouts:
        if layout.multiband and options.color != "bands":
            raise PatchwhiteError(
                f"{catalog.first_of(layout).name} has {layout.shape[-1]} bands that are not marked as RGB: set color "
                'to "bands" to keep them all, or set axes if they are separate images'
            )
        if options.color == "bands" and layout.shape[-1] != first.shape[-1]:
            raise PatchwhiteError(
                f'with color "bands" all images need the same channels, but {catalog.first_of(first).name} has '
                f"{first.shape[-1]} and {catalog.first_of(layout).name} has {layout.shape[-1]}"
            )
