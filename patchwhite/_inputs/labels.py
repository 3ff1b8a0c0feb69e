"""Each image's class."""

from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from patchwhite._arrays import Array, from_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ARRAY, Source, Sources

MOST_CLASSES = 10**6
UNLABELLED = array("i", [-1])


def as_label(value: Any) -> int | str | None:
    """A whole number or a name. Anything else, such as a box or a label map, is no class."""
    if type(value) in (int, str):
        return value  # type: ignore[no-any-return]
    value = from_tensor(value)
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    if isinstance(value, int | float) and value % 1 == 0:
        return int(value)
    return str(value) if isinstance(value, str) else None


def labels_of(given: Sequence[Any], count: int) -> list[int | str | None]:
    """The labels that came with a source of so many images."""
    return [as_label(each) for each in _unbatched(given, count)]


def _unbatched(labels: Sequence[Any], count: int) -> Sequence[Any]:
    """One label for each image, where a loader has given each stack of images an array of them."""
    if len(labels) < count and all(isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in labels):
        flat = [label for batch in labels for label in from_tensor(batch)]
        return flat if len(flat) == count else labels
    return labels


class Labels:
    """Gathers the sources' own labels, at four bytes an image."""

    def __init__(self, setting: Any) -> None:
        if isinstance(setting, str) and setting not in ("folder", "off"):
            raise PatchwhiteError(f'labels cannot be {setting!r}: choose "folder" or "off", or give one for each image')
        self.by_folder = isinstance(setting, str) and setting == "folder"
        self.own = setting is None or self.by_folder
        self._given = None if self.own or setting is False or isinstance(setting, str) else setting
        self.names: Sequence[str] = ()
        """What a dataset calls its classes."""
        self._codes = array("i")
        self._values = dict[int | str, int]()
        self._unlabelled = ""

    def add(self, source: Source | Sources, readable: bool = True) -> None:
        count = len(source.files) if isinstance(source, Sources) else source.layout.shape[0]
        labels = labels_of(source.labels, count) if self.own and any(each is not None for each in source.labels) else []
        if labels and None not in labels:
            codes = [self._values.setdefault(label, len(self._values)) for label in labels]  # type: ignore[arg-type]
            self._codes.extend(codes * (count // len(codes)))
            return
        if isinstance(source, Sources):  # each is a source of its own, so the others' labels still count
            for label in labels:
                if label is not None:
                    self._values.setdefault(label, len(self._values))
        if readable and not self._unlabelled:
            place = labels.index(None) if labels else 0
            name = source.name_of(place)
            self._unlabelled = f"{ARRAY}[{len(self._codes) + place}]" if name == ARRAY else name
        self._codes.extend(UNLABELLED * count)

    def numbered(self, known: Sequence[str]) -> tuple[Array | None, list[str] | None]:
        """Each image's label, and the name of each label.

        Whole numbers from 0 up stay as they are. Names that are among the `known` classes keep their places there.
        """
        codes, values = np.array(self._codes), list(self._values)
        if self._given is not None:
            values, codes = self._from_given(len(codes))
        elif self._unlabelled and (self.by_folder or values):
            remedy = "put it in a subfolder for its class" if self.by_folder else "give it one, or pass labels=False"
            raise PatchwhiteError(f"{self._unlabelled} has no label: {remedy}")
        if not values or (values == [-1] and self._given is None):  # as Hugging Face marks a hidden test set
            return None, None
        if all(isinstance(value, int) and 0 <= value < MOST_CLASSES for value in values):
            names = self.names if self._given is None else ()
            classes = [*map(str, names), *map(str, range(len(names), int(max(values)) + 1))]
            return np.array(values, np.int64)[codes], classes
        classes = [*map(str, sorted(values, key=lambda value: (isinstance(value, str), value)))]
        classes = list(dict.fromkeys(classes if set(known).isdisjoint(classes) else [*known, *classes]))
        places = {name: place for place, name in enumerate(classes)}
        return np.array([places[str(value)] for value in values], np.int64)[codes], classes

    def _from_given(self, count: int) -> tuple[list[Any], Array]:
        given = from_tensor(self._given)
        if isinstance(given, Mapping) or not np.iterable(given):
            raise PatchwhiteError(f"labels cannot be a {type(given).__name__}: give a list, or (image, label) pairs")
        labels = [as_label(each) for each in given]
        if len(labels) != count:
            raise PatchwhiteError(
                f"labels has {len(labels):,} entries for {count:,} images: give one for each, in order"
            )
        if None in labels:
            raise PatchwhiteError(
                f"labels[{labels.index(None)}] is neither a whole number nor a name: give each a class"
            )
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return list(places), np.array([places[label] for label in labels])
