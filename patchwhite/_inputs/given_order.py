"""Lists are paired in order, but only in one that the user gave, and not in one that sorting or a disk did."""

import os
from collections.abc import Sequence
from itertools import pairwise

from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.stems import NUMBER, choose_endings, differ_in_numbers
from patchwhite._names import PathParts, common_length, unpacked_names

FEW_FILES = 4  # that may be in the order of their disk by chance


def require_given_order(catalog: Catalog, what: str, remedy: str) -> None:
    """Raise unless the order of these images is beyond doubt, for `what` is to be paired with them in order."""
    names = unpacked_names(catalog.found_files())
    if (place := first_out_of_number_order(names)) is not None:
        raise PatchwhiteError(
            f"the {what} would be paired in order, but files are sorted as text, so {names[place]} comes before "
            f"{names[place + 1]}: list the images yourself in the order that you mean, or {remedy} to pair them by name"
        )


def first_out_of_number_order(names: Sequence[str]) -> int | None:
    """The place of a name that sorts before the next as text, and after it by its numbers.

    >>> first_out_of_number_order(["1.png", "10.png", "2.png"])
    1
    """
    for place, (name, following) in enumerate(pairwise(names)):
        if len(name) != len(following) and name < following and differ_in_numbers(name, following):
            numbers, following_numbers = (list(map(int, NUMBER.findall(each))) for each in (name, following))
            if numbers > following_numbers:
                return place
    return None


def agree_in_order(images: Sequence[PathParts], partners: Sequence[PathParts]) -> bool:
    """Whether each image's stem goes with that of the partner at its place."""
    endings = choose_endings(images, partners)
    return [endings.partner_stem(each.stem) for each in images] == [each.stem for each in partners]


def require_no_accident(images: Sequence[PathParts], partners: Sequence[PathParts], what: str) -> None:
    """Raise if two lists of files have the same names in other orders, which only sorting or a disk gave them."""
    endings = choose_endings(images, partners)
    expected, stems = [endings.partner_stem(each.stem) for each in images], [each.stem for each in partners]
    if expected == stems or sorted(expected) != sorted(stems):
        return
    names = [[each.name for each in side] for side in (images, partners)]
    if all(each == sorted(each) for each in names) or any(map(_is_in_disk_order, names)):
        place = common_length(expected, stems)
        raise PatchwhiteError(
            f"a list is taken in order, so {images[place].name} would get the {what} {partners[place].name}, and not "
            f"that of its own name: give the folder of the {what}s, or a glob"
        )


def _is_in_disk_order(names: list[str]) -> bool:
    """Whether the files of the first one's folder come as `glob` and `iterdir` give them."""
    folder = os.path.dirname(names[0])
    given = [os.path.basename(name) for name in names if os.path.dirname(name) == folder]
    if len(given) <= FEW_FILES or not os.path.isdir(folder or "."):
        return False
    return given == list(filter(set(given).__contains__, os.listdir(folder or ".")))
