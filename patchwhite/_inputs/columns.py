"""Which column of a dataset or a table holds the images, and which the labels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._formats import SUFFIXES

IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "labels", "cls")


class Columns(NamedTuple):
    """What the user has said about them."""

    image: str | None = None
    label: str | None = None
    with_labels: bool = True
    """Whether the inputs' own labels are used."""

    @property
    def takes_bare_labels(self) -> bool:
        """Whether a label counts that is in no column, like that of an (image, label) pair."""
        return self.with_labels and self.label is None


@lru_cache(maxsize=16)
def image_column(names: tuple[str, ...], columns: Columns) -> str:
    """The one that was named, or that is called so. WebDataset calls it by the suffix of its files."""
    for name in (columns.image, *IMAGE_COLUMNS):
        if name in names:
            return name
    suffixed = [name for name in names if f".{str(name).rpartition('.')[2].lower()}" in SUFFIXES]
    if len(suffixed) == 1:
        return suffixed[0]
    raise PatchwhiteError(
        f'a mapping needs "image" or "img", and this has {some_of([*map(str, names)], 8)}: '
        "give one split of a dataset, or set variable to the column of its images"
    )


@lru_cache(maxsize=16)
def label_column(names: tuple[str, ...], columns: Columns, where: str = "the dataset") -> str | None:
    """The one that was named, or that is called so; None if there is none, or none is wanted."""
    if not columns.with_labels:
        return None
    if columns.label is not None:
        if columns.label not in names:
            listed = some_of([*map(str, names)], 8)
            raise PatchwhiteError(f"labels cannot be {columns.label!r}: {where} has the columns {listed}")
        return columns.label
    likely = likely_label_columns(names)
    if len(likely) > 1:
        raise PatchwhiteError(
            f"{where} has several columns of labels: set labels to one of {some_of(likely, 8)}, or to off"
        )
    return likely[0] if likely else None


def likely_label_columns(names: Sequence[str]) -> list[str]:
    """
    >>> likely_label_columns(["img", "fine_label", "coarse_label"]), likely_label_columns(["label", "fine_label"])
    (['fine_label', 'coarse_label'], ['label'])
    """
    for name in LABEL_COLUMNS:
        if name in names:
            return [name]
    return [name for name in names if str(name).lower().endswith(("label", "labels"))]
