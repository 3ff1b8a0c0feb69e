"""Each image's class. Classes that have names go by those until all inputs are listed, and are numbered then."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from patchwhite._arrays import Array, from_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ARRAY, Source, Sources

MOST_CLASSES = 10**6  # above this, bare numbers get no list of classes
UNLABELLED = -1
WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,18})(?:[.,]0*)?")

Label = int | str
ClassNames = tuple[str, ...]


def as_label(value: Any) -> Label | None:
    """A whole number or a name. Anything else, such as a box or a label map, is no class."""
    if type(value) in (int, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value, bytes):  # a WebDataset's .cls file that is not decoded, or else no label
        label = label_in_text(value[:32].decode("latin-1"))
        return label if isinstance(label, int) else None
    value = from_tensor(value)
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    if isinstance(value, int | float) and value % 1 == 0:
        return int(value)
    return str(value) if isinstance(value, str) else None


def label_in_text(text: str) -> Label | None:
    """
    >>> label_in_text("3\\n"), label_in_text("-1.0"), label_in_text("cat"), label_in_text(" ")
    (3, -1, 'cat', None)
    """
    number = WHOLE_NUMBER.fullmatch(text.strip())
    if number:
        return int(number[1])
    return text.strip() or None


def labels_of(given: Sequence[Any], count: int) -> list[Label | None]:
    """The labels that came with a source of so many images."""
    return [as_label(each) for each in _unbatched(given, count)]


def _unbatched(labels: Sequence[Any], count: int) -> Sequence[Any]:
    """One label for each image, where a loader has given each stack of images an array of them."""
    if len(labels) < count and all(isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in labels):
        flat = [label for batch in labels for label in from_tensor(batch)]
        return flat if len(flat) == count else labels
    return labels


def distinct_names(names: Iterable[object]) -> ClassNames:
    """An input's classes, no two with one name.

    >>> distinct_names(["crane", "dog", "crane"])
    ('crane', 'dog', 'crane (2)')
    """
    seen, distinct = Counter[str](), []
    for name in map(str, names):
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(distinct)


def named(label: Any, classes: ClassNames) -> Any:
    """The name of a label that is a place among these classes. Any other stays as it is."""
    return classes[label] if isinstance(label, int) and 0 <= label < len(classes) else label


class ImageLabels(NamedTuple):
    """A label for each image."""

    values: list[Label]
    """Each label once."""
    codes: Array
    """For each image, the place of its label there."""
    class_lists: Sequence[ClassNames] = ()
    """The classes of each input that names them."""

    @classmethod
    def of(cls, labels: Sequence[Label]) -> ImageLabels:
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return cls(list(places), np.array([places[label] for label in labels]))

    def only_of(self, images: Array) -> ImageLabels:
        """The same with just the classes of the images that this boolean array marks. Others become unlabelled."""
        used = set(np.unique(self.codes[images]).tolist())
        return self._replace(values=[each if code in used else UNLABELLED for code, each in enumerate(self.values)])

    def numbered(self, known: Sequence[str]) -> tuple[Array, list[str] | None]:
        """Each image's number, and the name of each number. Names among the `known` classes keep their places there."""
        values, class_lists = self._spelled_as(known)
        declared = {name for classes in class_lists for name in classes}
        names = {value for value in values if isinstance(value, str)}
        by_name: set[Label] = {*declared}
        if not names <= declared:  # among plain names, a number is one more name
            by_name |= set(values) - {UNLABELLED}
        classes = _in_order(by_name, class_lists)
        if not set(known).isdisjoint(classes):
            classes = list(dict.fromkeys([*known, *classes]))
        places = {name: place for place, name in enumerate(classes)}
        numbers = [places[str(value)] if value in by_name else int(value) for value in values]
        if max(map(abs, numbers)) >= 2**63:
            raise PatchwhiteError(f"the label {max(numbers, key=abs)} is too large for int64: give the labels as text")
        per_image = np.array(numbers, np.int64)[self.codes]
        if max(numbers) >= max(MOST_CLASSES, len(classes)):
            return per_image, None
        return per_image, [*classes, *map(str, range(len(classes), max(numbers) + 1))]

    def _spelled_as(self, known: Sequence[str]) -> tuple[list[Label], list[ClassNames]]:
        """The values and the class lists. Names that differ only in how their accents are encoded become the first."""
        spellings = {normalize("NFC", name): name for name in known}

        def spelled(name: str) -> str:
            return spellings.setdefault(normalize("NFC", name), name)

        class_lists = [tuple(map(spelled, classes)) for classes in self.class_lists]
        return [spelled(value) if isinstance(value, str) else value for value in self.values], class_lists


def _in_order(labels: set[Label], class_lists: Sequence[ClassNames]) -> list[str]:
    """In the order of the first input that has all these classes, or else sorted."""
    for classes in class_lists:
        if labels.issubset(classes):
            return list(classes)
    return list(dict.fromkeys(map(str, sorted(labels, key=lambda label: (isinstance(label, str), label)))))


class OwnLabels:
    """Gathers the labels that sources bring along, at four bytes an image."""

    def __init__(self) -> None:
        self.class_lists: dict[ClassNames, None] = {}
        self.has_any = False
        """Whether any readable image has a label."""
        self.first_unlabelled = ""
        """The name of the first readable image that has none."""
        self._codes = array("i")
        self._values: dict[Label, int] = {UNLABELLED: 0}

    def add(self, source: Source | Sources, readable: bool = True) -> None:
        count = source.n_images
        labels = labels_of(source.labels, count) if any(each is not None for each in source.labels) else [None]
        if None not in labels:
            codes = [self._values.setdefault(label, len(self._values)) for label in labels]  # type: ignore[arg-type]
            self._codes.extend(codes * (count // len(codes)))
            self.has_any |= readable
            return
        if isinstance(source, Sources):  # each is a source of its own, so the others' labels still count
            self.has_any |= any(label is not None for label in labels)
        if readable and not self.first_unlabelled:
            place = labels.index(None)
            name = source.name_of(place)
            self.first_unlabelled = f"{ARRAY}[{len(self._codes) + place}]" if name == ARRAY else name
        self._codes.extend(array("i", [self._values[UNLABELLED]]) * count)

    def of_images(self) -> ImageLabels:
        return ImageLabels(list(self._values), np.array(self._codes), list(self.class_lists))
