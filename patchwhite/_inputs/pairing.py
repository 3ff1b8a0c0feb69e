"""The one rule that pairs images by name with their masks, targets, labels and positions. Those are their partners.

Files are matched by key, or else by stem, less any ending that all the names on one side share.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._inputs.stems import choose_endings, differ_in_numbers
from patchwhite._names import PathParts, common_length

UNPAIRED = -1
FEW_NAMESAKES = 8  # that are all compared with an image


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


class _Index:
    """Finds an image's partner."""

    def __init__(self, images: Sequence[PathParts], partners: Sequence[PathParts]) -> None:
        self.images = images
        self.partners = partners
        self._endings = choose_endings(images, partners)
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
            is_next_of_a_series = any(differ_in_numbers(folder, own) for own in image.folders)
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


def _closeness(image: PathParts, partner: PathParts) -> tuple[bool, int, int]:
    """Whether the image lies in all the partner's subfolders; how many last folders they share; how many at all."""
    shared = [folder in image.folders for folder in partner.subfolders]
    return all(shared), common_length(image.folders[::-1], partner.folders[::-1]), sum(shared)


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
