"""Finding image files."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._formats import FORMAT_NAMES, PASSED_OVER, SUFFIXES, VIDEO_SUFFIXES
from patchwhite._formats.source import Disk
from patchwhite._inputs.archives import ARCHIVE
from patchwhite._inputs.urls import Remote, list_url, without_secrets
from patchwhite._outputs.folder import FILTERED, SUMMARY, written_files

# Plain strings, and arrays of bytes for the lists: with a million files, Path objects cost more than the listing.
NameAndLink = tuple[str, bool]
"""A file's name, and whether it may be a link."""


class Listing(NamedTuple):
    """Files in one store. Each array has an entry for each."""

    store: Disk | Remote
    names: Array
    owners: Array
    """Which of the paths led to it."""
    roots: list[str | None]
    """For each path, the folder that was searched; None for a file."""


def is_image(name: str, clips: bool = False) -> bool:
    """Whether a search takes a file of this name."""
    suffix = os.path.splitext(name)[1].lower()
    return suffix in SUFFIXES or (clips and suffix in VIDEO_SUFFIXES)


def is_container(name: str) -> bool:
    return bool(ARCHIVE.search(name)) or is_zarr(name)


def numbered_names(name: str) -> list[str]:
    """The shards that WebDataset's notation stands for, or else just the name.

    >>> numbered_names("train-{08..10}.tar")
    ['train-08.tar', 'train-09.tar', 'train-10.tar']
    """
    found = ".." in name and re.fullmatch(r"(.*)\{([0-9]{1,6})\.\.([0-9]{1,6})\}(.*)", name)
    if not found or os.path.exists(name):
        return [name]
    head, first, last, tail = found.groups()
    return [f"{head}{number:0{len(first)}}{tail}" for number in range(int(first), int(last) + 1)] or [name]


def is_zarr(name: str) -> bool:
    return name.rstrip("/").lower().endswith(".zarr")


@dataclass
class Search:
    """Finds the image files that names, folders, globs and URLs stand for."""

    clips: bool = False
    mask: object = None
    once: bool = True
    """Whether a file that is reached twice, or through a link, counts once."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """By suffix, the other pictures, videos and archives that were met."""

    def on_disk(self, paths: Iterable[str]) -> Listing:
        """The files, in the order of the paths. Each folder's or glob's files are sorted."""
        real_folder, roots = cache(os.path.realpath), list[str | None]()

        def found() -> Iterator[tuple[bytes, int, int]]:
            for owner, given in enumerate(map(os.path.expanduser, paths)):
                named = os.path.isfile(given) or (is_zarr(given) and os.path.isdir(given))
                roots.append(None if named else _root_of(given))
                name = None
                for name, link in [(given, os.path.islink(given))] if named else self._search(given, str(roots[-1])):
                    folder, last = os.path.split(name)
                    real = os.path.realpath(name) if link and self.once else os.path.join(real_folder(folder), last)
                    yield os.fsencode(name), owner, hash(real)
                if name is None:
                    raise PatchwhiteError(self.nothing_in(given))

        parts, files = [], found()
        while some := list(islice(files, 4096)):
            parts.append([np.array(column) for column in zip(*some, strict=True)])
        names, owners, identities = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = np.lexsort((names, owners))
        order = order[np.sort(np.unique(identities[order], return_index=True)[1])]
        return Listing(Disk(os.getcwd()), names[order], owners[order].astype(np.int32), roots)

    def at_url(self, url: str) -> Listing:
        shown = without_secrets(url)
        store, names, searched = list_url(url, is_image(shown, clips=True) or is_container(shown))
        names = [name for name in names if not searched or self.takes(name, shown)]
        if not names:
            raise PatchwhiteError(self.nothing_in(shown))
        listed = np.sort([os.fsencode(name) for name in names])
        return Listing(store, listed, np.zeros(len(names), np.int32), [store.shown if searched else None])

    def takes(self, name: str, pattern: str = "") -> bool:
        """A search opens an archive or a video only if its pattern ends as that file's name does."""
        if is_image(name, self.clips):
            return True
        suffix = os.path.splitext(name)[1].lower()
        other = suffix in VIDEO_SUFFIXES or is_container(name)
        if other and pattern.lower().endswith(suffix):
            return True
        if other or suffix in PASSED_OVER:
            self.passed_over[suffix] += 1
        return False

    def nothing_in(self, given: str) -> str:
        others = some_of([f"{count:,} {suffix}" for suffix, count in self.passed_over.items()])
        met = f"; passed over {others}. An archive or a video must be named, as in {given}/*.tar" if others else ""
        return f"no images in {given}: looked for {FORMAT_NAMES} files{met}"

    def _search(self, given: str, root: str) -> Iterator[NameAndLink]:
        if not (matches := [given] if root == given else sorted(glob.glob(given, recursive=True))):
            raise PatchwhiteError(f"no such file or folder: {given}")
        is_ours, is_mask, seen = _own_outputs(os.path.abspath(root)), _masks_below(root, self.mask), set[str]()
        for match in matches:
            folder = os.path.isdir(match) and not (is_zarr(match) and is_zarr(given))
            for name, link in _walk(match, seen) if folder else [(match, os.path.islink(match))]:
                if not is_ours(name) and self.takes(name, "" if folder else given) and not is_mask(name):
                    yield name, link


def _root_of(pattern: str) -> str:
    """The folder that is searched: the one that is named, or that in which a glob begins, spelled as given."""
    if os.path.isdir(pattern):
        return pattern
    root = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    return root + "/" if root == pattern else root


def _walk(folder: str, seen: set[str]) -> Iterator[NameAndLink]:
    """Every file below a folder that is not hidden. Links are followed, each folder once."""
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    subfolders = []
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    subfolders.append((entry.is_symlink(), entry.path))
                else:
                    yield entry.path, entry.is_symlink()
    except OSError as error:
        raise PatchwhiteError(f"cannot list {folder}: {error.strerror}") from error
    for _, subfolder in sorted(subfolders):
        yield from _walk(subfolder, seen)


def _masks_below(root: str, mask: object) -> Callable[[str], bool]:
    """A test for masks that lie inside an input folder, which are not images."""
    masks = Path(mask).expanduser().resolve() if isinstance(mask, str) else None
    if masks is None or Path(root).resolve().is_relative_to(masks):
        return lambda name: False
    return lambda name: Path(name).resolve().is_relative_to(masks)


def _own_outputs(root: str) -> Callable[[str], bool]:
    """A test for files that patchwhite wrote. Filtered images are inputs if they are all that the folder holds."""

    @cache
    def outputs_over(folder: str) -> frozenset[str]:
        parent = os.path.dirname(folder)
        above = frozenset() if root.startswith(folder) or parent == folder else outputs_over(parent)
        if not os.path.exists(os.path.join(folder, SUMMARY)):
            return above
        files = {os.path.normpath(os.path.join(folder, file)) for file in written_files(Path(folder))}
        filtered = {file for file in files if folder == root and file.startswith(os.path.join(root, FILTERED, ""))}
        others = (name for name, _ in _walk(folder, set()) if name not in files)
        if filtered and not any(map(is_image, others)):
            files -= filtered
        return above | files

    absolute = cache(os.path.abspath)

    def is_ours(file: str) -> bool:
        folder, name = os.path.split(file)
        outputs = outputs_over(absolute(folder))
        return bool(outputs) and os.path.join(absolute(folder), name) in outputs

    return is_ours
