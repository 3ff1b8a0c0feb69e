"""The one rule that pairs images with their masks, targets, labels and positions. Those are called partners here.

What the user has put in order is taken in order. Files are matched by key, or else by stem, less any ending that all
the names on one side share.
"""

import os
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._inputs.catalog import Catalog
from patchwhite._names import PathParts, common_length, unpacked_names

UNPAIRED = -1
PIECE = re.compile(r"[0-9]+|.", re.DOTALL)  # a number is never cut: img1 has nothing to do with img10_mask
NUMBER = re.compile(r"[0-9]+")
FEW_NAMESAKES = 8  # that are all compared with an image
FEW_FILES = 4  # that may be in the order of their disk by chance
NAMES_TRIED = 200  # to choose the endings by


class Endings(NamedTuple):
    """What an image's stem ends in, where its partner's has the other."""

    image: str
    partner: str

    def partner_stem(self, stem: str) -> str:
        return stem.removesuffix(self.image) + self.partner


def pair_by_name(
    images: Sequence[PathParts],
    partners: Sequence[PathParts],
    *,
    what: str,
    where: str,
    optional: Iterable[int] = (),
    may_share: bool = False,
) -> list[int]:
    """For each image, the place of its partner. Only an `optional` image may be left UNPAIRED.

    `what` a partner is, and `where` they are, is for the messages. Unless images `may_share`, each needs its own.
    """
    is_optional, index = set(optional), _Index(images, partners)
    paired = []
    for place, image in enumerate(images):
        best = index.best_for(image)
        if len(best) != 1 and place not in is_optional:
            if not best:
                raise _missing(image, index, what, where)
            names = some_of([partners[each].name for each in best])
            raise PatchwhiteError(f"several {what}s in {where} fit {image.name}: {names}. Keep one")
        paired.append(best[0] if len(best) == 1 else UNPAIRED)
    if not may_share:
        _refuse_sharing(images, partners, paired, is_optional, what)
    return paired


def are_related(images: Sequence[PathParts], partners: Sequence[PathParts]) -> bool:
    """Whether any name on one side goes with one on the other, or is the beginning of one."""
    ours, theirs = ({each.stem for each in side} for side in (images, partners))
    endings = _choose_endings(images, partners)
    if any(endings.partner_stem(stem) in theirs for stem in ours if stem != endings.image):
        return True
    return _any_begins_with(ours, theirs) or _any_begins_with(theirs, ours)


def agree_in_order(images: Sequence[PathParts], partners: Sequence[PathParts]) -> bool:
    """Whether each image's stem goes with that of the partner at its place."""
    endings = _choose_endings(images, partners)
    return [endings.partner_stem(each.stem) for each in images] == [each.stem for each in partners]


def require_no_accident(images: Sequence[PathParts], partners: Sequence[PathParts], what: str) -> None:
    """Raise if two lists of files have the same names in other orders, which only sorting or a disk gave them."""
    endings = _choose_endings(images, partners)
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


def padded_like(names: Sequence[PathParts], others: Sequence[PathParts]) -> list[PathParts]:
    """The names with each bare number as long as the others' are at least, so that 7 goes with 007."""
    digits = min(len(each.stem) - len(each.stem.lstrip(string.digits)) for each in others)
    return [each._replace(stem=each.stem.zfill(digits)) if each.stem.isdigit() else each for each in names]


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
        if len(name) != len(following) and name < following and _differ_in_numbers(name, following):
            numbers, following_numbers = (list(map(int, NUMBER.findall(each))) for each in (name, following))
            if numbers > following_numbers:
                return place
    return None


class _Index:
    """Finds an image's partner."""

    def __init__(self, images: Sequence[PathParts], partners: Sequence[PathParts]) -> None:
        self.images = images
        self.partners = partners
        self._endings = _choose_endings(images, partners)
        self._by_stem = _places((each.stem, each.number) for each in partners)
        self._twin_folders = cache(self._find_twin_folders)

    def best_for(self, image: PathParts) -> list[int]:
        """The places of the partners that fit this image best."""
        stem = self._endings.partner_stem(image.stem), image.number
        best = self._by_stem.get(stem, [])
        if len(best) == 1 and self.partners[best[0]].subfolders in ((), image.subfolders):
            return best
        best = self._by_key.get((image.subfolders, *stem), []) if image.subfolders else []
        if not best:
            fitting = [place for place in self.namesakes(image) if not self.other_folder(image, self.partners[place])]
            ranks = [_closeness(image, self.partners[place]) for place in fitting]
            highest = max(ranks, default=None)
            best = [place for place, rank in zip(fitting, ranks, strict=True) if rank == highest]
        if len(best) > 1 and self._images_by_key[image.key] > 1:  # as for a.jpg beside a.png
            return [place for place in best if self.partners[place].suffix == image.suffix] or best
        return best

    def namesakes(self, image: PathParts) -> list[int]:
        """The partners of this image's stem. Of many, just those in that folder of the image's which has the fewest."""
        stem = self._endings.partner_stem(image.stem), image.number
        places = self._by_stem.get(stem, [])
        if len(places) <= FEW_NAMESAKES:
            return places
        in_folders = [some for folder in image.folders if (some := self._by_stem_and_folder.get((stem, folder)))]
        fewest = min(map(len, in_folders), default=0)
        return list({place for some in in_folders if len(some) == fewest for place in some}) or places

    def other_folder(self, image: PathParts, partner: PathParts) -> str | None:
        """A subfolder that shows this partner to be meant for other images."""
        for folder in partner.subfolders:
            if folder in image.folders:
                continue
            is_next_of_a_series = any(_differ_in_numbers(folder, own) for own in image.folders)
            if is_next_of_a_series or folder in self._image_subfolders or self._has_twin(image, folder):
                return folder
        return None

    def _has_twin(self, image: PathParts, folder: str) -> bool:
        """Whether an image of this one's name is in such a folder, though it is not among the inputs."""
        twins = (f"{each}/{image.stem}.{image.suffix}" for each in self._twin_folders(image.folders, folder))
        return any(map(os.path.exists, twins))

    def _find_twin_folders(self, folders: tuple[str, ...], name: str) -> list[str]:
        """The folders on disk, other than the partners', whose paths have this name in the place of one of these."""
        twins = ((*folders[:level], name, *folders[level + 1 :]) for level in range(1, len(folders)))
        return list(filter(os.path.isdir, ("/".join(twin) for twin in twins if twin not in self._partner_folders)))

    @cached_property
    def _by_key(self) -> dict[object, list[int]]:
        return _places(each.key for each in self.partners)

    @cached_property
    def _by_stem_and_folder(self) -> dict[object, list[int]]:
        places: dict[object, list[int]] = defaultdict(list)
        for place, each in enumerate(self.partners):
            for folder in set(each.folders):
                places[(each.stem, each.number), folder].append(place)
        return places

    @cached_property
    def _images_by_key(self) -> Counter[object]:
        return Counter(each.key for each in self.images)

    @cached_property
    def _image_subfolders(self) -> set[str]:
        return {folder for each in self.images for folder in each.subfolders}

    @cached_property
    def _partner_folders(self) -> set[tuple[str, ...]]:
        return {each.folders for each in self.partners}


def _places(keys: Iterable[object]) -> dict[object, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places


@lru_cache(maxsize=4096)
def _differ_in_numbers(first: str, second: str) -> bool:
    """Whether two names are alike but for their numbers, as those of two years or two frames are."""
    return NUMBER.sub("0", first) == NUMBER.sub("0", second)


def _closeness(image: PathParts, partner: PathParts) -> tuple[bool, int, int]:
    """Whether the image lies in all the partner's subfolders; how many last folders they share; how many at all."""
    shared = [folder in image.folders for folder in partner.subfolders]
    return all(shared), common_length(image.folders[::-1], partner.folders[::-1]), sum(shared)


def _choose_endings(images: Sequence[PathParts], partners: Sequence[PathParts]) -> Endings:
    """The shortest endings with which the most images find a partner."""
    stems = {each.stem for each in partners}
    tried = [each.stem for each in images[:: -(-len(images) // NAMES_TRIED)]]
    if stems.issuperset(tried):
        return Endings("", "")
    are_several = _are_several(images) and _are_several(partners)
    candidates = []
    for ours, theirs in product(_shared_endings(images), _shared_endings(partners)):
        # Any two names are alike but for their endings, and endings that differ just in a number mark two things.
        if not (ours and theirs) or (are_several and not _differ_in_numbers(ours, theirs)):
            candidates.append(Endings(ours, theirs))
    return max(candidates, key=lambda endings: sum(endings.partner_stem(stem) in stems for stem in tried))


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


def _missing(image: PathParts, index: _Index, what: str, where: str) -> PatchwhiteError:
    fault = f"{where} has no {what} for {image.name}"
    if namesakes := index.namesakes(image):
        other = index.partners[namesakes[0]]
        folder = index.other_folder(image, other)
        return PatchwhiteError(f"{fault}: {other.name} is for the images in {folder}. Add one with the image's folders")
    fault += f", only names like {index.partners[-1].name}"
    if any(map(index.namesakes, index.images)):
        return PatchwhiteError(f"{fault}: add one, or give a list of just the images that have one")
    return PatchwhiteError(
        f"{fault}: give both the same stem. All the names on a side may add one ending, such as _mask, "
        "and a glob chooses among several endings"
    )


def _refuse_sharing(
    images: Sequence[PathParts], partners: Sequence[PathParts], paired: list[int], optional: set[int], what: str
) -> None:
    owners: dict[int, PathParts] = {}
    for place, (image, partner) in enumerate(zip(images, paired, strict=True)):
        if place not in optional and (owner := owners.setdefault(partner, image)).name != image.name:
            raise PatchwhiteError(
                f"the {what} {partners[partner].name} fits both {owner.name} and {image.name}: "
                "give each its own, with the same subfolders as the images have"
            )
