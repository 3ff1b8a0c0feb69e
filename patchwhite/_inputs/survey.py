"""From what the user gave to a catalog of images, by their headers alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.datasets import is_path
from patchwhite._inputs.find import Search
from patchwhite._inputs.headers import Headers
from patchwhite._inputs.label_sources import columns_for, is_by_folder, labels_for
from patchwhite._inputs.labels import OwnLabels
from patchwhite._inputs.masks import masks_for
from patchwhite._inputs.on_error import OnError
from patchwhite._inputs.splits import (
    DividedSet,
    Split,
    refuse_fitted_images,
    refuse_splits_as_classes,
    with_recalled_splits,
)
from patchwhite._inputs.spool import Spool
from patchwhite._inputs.targets import with_targets
from patchwhite._inputs.walk import Inputs, Mapper, Walk
from patchwhite._split_record import SplitRecord


@dataclass(frozen=True)
class Annotations:
    """The settings for what goes with each image, and what an applied model knows of that."""

    labels: Any
    mask: Any
    targets: Any
    split: Split
    seed: int
    has_positions: bool
    """They may bring a split along."""
    fitted_classes: Sequence[str] = ()
    fitted_split: SplitRecord | None = None


def survey(
    inputs: Inputs, options: ReadOptions, annotations: Annotations, on_error: OnError, mapper: Mapper, *, private: bool
) -> Catalog:
    """The catalog of the inputs. `mapper` may read the files' headers elsewhere.

    A `private` catalog is for one job of this process. Its small images are then read only once, and kept.
    """
    labels, mask, targets = annotations.labels, annotations.mask, annotations.targets
    headers = Headers(
        options,
        on_error,
        by_folder=is_by_folder(labels),
        columns=columns_for(labels, options.variable),
        spool=Spool(private),
        with_checksums=bool(annotations.split) or annotations.has_positions,
    )
    walk = Walk(headers, Search(options.clips, (*_paths_in(mask), *_paths_in(targets))), mapper)
    catalog, skipped = walk.catalog(inputs)
    if not len(catalog):
        raise PatchwhiteError("no images given")
    catalog = _with_labels_and_splits(catalog, annotations, walk.labels)
    if mask is not None:
        catalog = replace(catalog, masks=masks_for(catalog, mask, walk))
    if targets is not None:
        catalog = with_targets(catalog, targets, walk)
    if skipped:
        catalog = catalog.without([each._replace(image_id=catalog[entry].first_id) for entry, each in skipped.items()])
    _check(catalog, options)
    return catalog


def _paths_in(given: Any) -> list[str]:
    return [os.fspath(each) for each in (given if isinstance(given, list | tuple) else [given]) if is_path(each)]


def _with_labels_and_splits(catalog: Catalog, annotations: Annotations, own: OwnLabels) -> Catalog:
    split, record, by_folder = annotations.split, annotations.fitted_split, is_by_folder(annotations.labels)
    divided = DividedSet(catalog) if split == "folder" else None
    labels = divided.labels() if divided and by_folder else labels_for(catalog, annotations.labels, own)
    if labels:
        if by_folder and not divided:
            refuse_splits_as_classes(catalog, [each for each in labels.values if isinstance(each, str)])
        numbers, classes = labels.numbered(annotations.fitted_classes)
        catalog = replace(catalog, labels=numbers, classes=classes)
    if divided:
        splits = divided.splits()
        if record:
            refuse_fitted_images(catalog, splits, record)
        return replace(catalog, splits=splits)
    if record and split and split != "folder":
        return with_recalled_splits(catalog, record, split, annotations.seed)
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
