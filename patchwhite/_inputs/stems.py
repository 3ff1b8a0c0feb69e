"""How the stems of images and of their partners differ: by an ending that a whole side shares, or by zeros."""

import re
import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import NamedTuple

from patchwhite._names import PathParts, common_length

PIECE = re.compile(r"[0-9]+|.", re.DOTALL)  # a number is never cut: img1 has nothing to do with img10_mask
NUMBER = re.compile(r"[0-9]+")
NAMES_TRIED = 200  # to choose the endings by


class Endings(NamedTuple):
    """What an image's stem ends in, where its partner's has the other."""

    image: str
    partner: str

    def partner_stem(self, stem: str) -> str:
        return stem.removesuffix(self.image) + self.partner


def choose_endings(images: Sequence[PathParts], partners: Sequence[PathParts]) -> Endings:
    """The shortest endings with which the most images find a partner."""
    stems = {each.stem for each in partners}
    tried = [each.stem for each in images[:: -(-len(images) // NAMES_TRIED)]]
    if stems.issuperset(tried):
        return Endings("", "")
    are_several = _are_several(images) and _are_several(partners)
    candidates = []
    for ours, theirs in product(_shared_endings(images), _shared_endings(partners)):
        # Any two names are alike but for their endings, and endings that differ just in a number mark two things.
        if not (ours and theirs) or (are_several and not differ_in_numbers(ours, theirs)):
            candidates.append(Endings(ours, theirs))
    return max(candidates, key=lambda endings: sum(endings.partner_stem(stem) in stems for stem in tried))


def are_related(images: Sequence[PathParts], partners: Sequence[PathParts]) -> bool:
    """Whether any name on one side goes with one on the other, or is the beginning of one."""
    ours, theirs = ({each.stem for each in side} for side in (images, partners))
    endings = choose_endings(images, partners)
    if any(endings.partner_stem(stem) in theirs for stem in ours if stem != endings.image):
        return True
    return _any_begins_with(ours, theirs) or _any_begins_with(theirs, ours)


def padded_like(names: Sequence[PathParts], others: Sequence[PathParts]) -> list[PathParts]:
    """The names with each bare number as long as the others' are at least, so that 7 goes with 007."""
    digits = min(len(each.stem) - len(each.stem.lstrip(string.digits)) for each in others)
    return [each._replace(stem=each.stem.zfill(digits)) if each.stem.isdigit() else each for each in names]


@lru_cache(maxsize=4096)
def differ_in_numbers(first: str, second: str) -> bool:
    """Whether two names are alike but for their numbers, as those of two years or two frames are."""
    return NUMBER.sub("0", first) == NUMBER.sub("0", second)


def _are_several(names: Sequence[PathParts]) -> bool:
    return any((each.subfolders, each.stem) != (names[0].subfolders, names[0].stem) for each in names)


def _shared_endings(names: Sequence[PathParts]) -> list[str]:
    """What all the stems end in, from nothing to the longest."""
    stems = {each.stem for each in names}
    backwards = [stem[::-1] for stem in stems]
    longest = min(backwards)[: common_length(min(backwards), max(backwards))][::-1]
    endings = ["", *accumulate(reversed(PIECE.findall(longest)), lambda ending, piece: piece + ending)]
    if longest[:1].isdigit() and any(stem.removesuffix(longest)[-1:].isdigit() for stem in stems):
        endings.pop()  # it begins within a number
    if len(stems) == 1:  # nothing shows where one name's ending begins, so it must not be within a word
        return [each for each in endings if not (each[:1].islower() and longest.removesuffix(each)[-1:].isalpha())]
    return endings


def _any_begins_with(stems: set[str], others: set[str]) -> bool:
    return any(not others.isdisjoint(_beginnings(stem)) for stem in stems)


def _beginnings(stem: str) -> Iterator[str]:
    return accumulate(re.findall(r"[0-9]+|[^\W\d_]+|.", stem))
