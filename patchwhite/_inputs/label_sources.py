"""What the `labels` setting stands for: the inputs' own labels, their folders, a list, or labels by name."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import from_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._formats import SUFFIXES, VIDEO_SUFFIXES
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.columns import Columns
from patchwhite._inputs.given_order import require_given_order
from patchwhite._inputs.label_file import read_label_file
from patchwhite._inputs.labels import UNLABELLED, ImageLabels, Label, OwnLabels, as_label
from patchwhite._inputs.pairing import UNPAIRED, pair_by_name
from patchwhite._inputs.stems import are_related, padded_like
from patchwhite._names import UNNUMBERED, PathParts, parse_paths
from patchwhite.settings import is_label_file


def is_by_folder(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "folder"


def columns_for(setting: Any, variable: str | None) -> Columns:
    column = None if is_by_folder(setting) else setting
    return Columns(variable, column) if _come_with_inputs(setting) else Columns(variable, with_labels=False)


def _come_with_inputs(setting: Any) -> bool:
    """Any text that is not "off" or the name of a table is "folder", or names a column."""
    return setting is None or (isinstance(setting, str) and setting != "off" and not is_label_file(setting))


def labels_for(catalog: Catalog, setting: Any, own: OwnLabels) -> ImageLabels | None:
    """The labels of these images; None if they have none."""
    if _come_with_inputs(setting):
        return _own(catalog, setting, own)
    if isinstance(setting, str):
        if setting == "off":
            return None
        return _by_name(catalog, read_label_file(Path(setting).expanduser(), catalog.names().of_images()), setting)
    if setting is False:
        return None
    if isinstance(setting, Mapping) or _is_indexed_by_name(setting, catalog):
        return _by_name(catalog, [(str(name), label) for name, label in setting.items()], "labels")
    return _in_order(catalog, from_tensor(setting))


def _own(catalog: Catalog, setting: str | None, own: OwnLabels) -> ImageLabels | None:
    if own.first_unlabelled and is_by_folder(setting):
        raise PatchwhiteError(f"{own.first_unlabelled} has no label: put it in a subfolder for its class")
    if own.first_unlabelled and own.has_any:
        raise PatchwhiteError(f"{own.first_unlabelled} has no label: give it one, or pass labels=False")
    if own.first_unlabelled and setting is not None:
        raise PatchwhiteError(
            f"labels cannot be {setting!r}, since {own.first_unlabelled} has no class in such a column: "
            'choose "folder" or "off", or give a .csv file'
        )
    return own.of_images().only_of(catalog.is_readable_image) if own.has_any else None


def _is_indexed_by_name(labels: Any, catalog: Catalog) -> bool:
    """Whether it is a pandas Series whose index names the files, and not just the rows of some table."""
    is_series = hasattr(labels, "index") and hasattr(labels, "items") and labels.ndim == 1
    if not (is_series and catalog.names().are_paths):
        return False
    index, are_listed = labels.index, len(catalog.found_files()) == 0
    if index.dtype.kind not in "iu":
        return not are_listed or are_related(catalog.names().of_images(), _parsed(index, catalog))
    # Numbers without a title are a table's rows. Those go with a column of that table, or else are all in order.
    if index.name is None and (are_listed or np.array_equal(index, range(len(index)))):
        return False
    stems = {each.stem for each in catalog.names().of_images()}
    return any(each.stem in stems for each in _parsed(index, catalog))


def _in_order(catalog: Catalog, given: Any) -> ImageLabels:
    if not np.iterable(given) or hasattr(given, "columns"):
        raise PatchwhiteError(
            f"labels cannot be a {type(given).__name__}: give a list, a mapping or Series by file name, or a .csv file"
        )
    labels = [as_label(each) for each in given]
    if len(labels) != catalog.n_images:
        raise PatchwhiteError(
            f"labels has {len(labels):,} entries for {catalog.n_images:,} images, of which the last is "
            f"{catalog.name_of(catalog.n_images - 1)}: give one for each, in order"
        )
    if None in labels:
        raise PatchwhiteError(f"labels[{labels.index(None)}] is neither a whole number nor a name: give each a class")
    require_given_order(catalog, "labels", "give a mapping or a .csv file")
    return ImageLabels.of(labels)  # type: ignore[arg-type]


def _by_name(catalog: Catalog, rows: Sequence[tuple[str, Any]], where: str) -> ImageLabels:
    """A name stands for all the images of its file, unless the names are numbered as those images are."""
    if not rows:
        raise PatchwhiteError(f"{where} is empty: give a label for each image")
    rows = list(dict.fromkeys((name, as_label(label)) for name, label in rows))  # a repeated row is harmless
    names, is_readable = _parsed([name for name, _ in rows], catalog), catalog.is_readable_image
    images = catalog.names().of_images()
    if all(each.number == UNNUMBERED for each in names):
        images = [each if each.number == UNNUMBERED else each.whole_file() for each in images]
    optional = np.flatnonzero(~is_readable).tolist()
    paired = pair_by_name(images, names, what="label", where=where, optional=optional)
    labels: list[Label] = []
    for image, place, readable in zip(images, paired, is_readable.tolist(), strict=True):
        label = None if place == UNPAIRED else rows[place][1]
        if label is None and readable:
            raise PatchwhiteError(
                f"in {where}, the label of {image.name} is neither a whole number nor a name: give it a class, or -1"
            )
        labels.append(UNLABELLED if label is None else label)
    return ImageLabels.of(labels).only_of(is_readable)


def _parsed(given: Iterable[object], catalog: Catalog) -> list[PathParts]:
    """Names that the user wrote, on any system, and with or without their suffixes."""
    names = [str(name).replace("\\", "/") for name in given]
    files = catalog.names().of_sources()
    suffixes = {*SUFFIXES, *VIDEO_SUFFIXES, *(f".{each.suffix.lower()}" for each in files)}
    parsed = []
    for parts in parse_paths(names, [0] * len(names)):
        if parts.suffix and f".{parts.suffix.lower()}" not in suffixes:
            parts = parts._replace(stem=f"{parts.stem}.{parts.suffix}", suffix="")
        parsed.append(parts._replace(folders=parts.subfolders))
    return padded_like(parsed, files)
