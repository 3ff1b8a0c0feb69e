"""Finding image files."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._io.folder import FILTERED, SUMMARY, written_files
from patchwhite._io.formats import FORMAT_NAMES, PASSED_OVER, SUFFIXES

# Plain strings, and arrays of bytes for the lists: with a million files, Path objects cost more than the listing.
Found = tuple[str, bool]
"""A file's name, and whether it may be a link."""


def find_files(paths: Iterable[str], mask: object = None, *, once: bool = True) -> tuple[Array, Counter[str]]:
    """The image files that these names, folders and globs stand for, and the other pictures met, by suffix.

    Each folder's or glob's files are sorted. A file that is reached twice, or through a link, counts `once`.
    """
    real_folder, others = cache(os.path.realpath), Counter[str]()

    def identified(name: str, link: bool) -> tuple[bytes, int]:
        folder, last = os.path.split(name)
        return os.fsencode(name), hash(
            os.path.realpath(name) if link and once else os.path.join(real_folder(folder), last)
        )

    names, identities = [], []
    for given in map(os.path.expanduser, paths):
        found = iter([(given, os.path.islink(given))]) if os.path.isfile(given) else _search(given, mask, others)
        parts = []
        while some := [identified(*each) for each in islice(found, 4096)]:
            parts.append([np.array(column) for column in zip(*some, strict=True)])
        if not parts:
            met = f"; passed over {some_of([f'{count:,} {suffix}' for suffix, count in others.items()])}" * bool(others)
            raise PatchwhiteError(f"no images in {given}: looked for {FORMAT_NAMES} files{met}")
        listed, identity = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(listed)
        names.append(listed[order])
        identities.append(identity[order])
    return np.concatenate(names)[np.sort(np.unique(np.concatenate(identities), return_index=True)[1])], others


def _search(given: str, mask: object, others: Counter[str]) -> Iterator[Found]:
    root, matches = given, [given]
    if not os.path.isdir(given):
        root = os.path.join("", *takewhile(lambda part: not glob.has_magic(part), Path(given).parts))
        if not (matches := sorted(glob.glob(given, recursive=True))):
            raise PatchwhiteError(f"no such file or folder: {given}")
    is_ours, is_mask, seen = _own_outputs(os.path.abspath(root)), _masks_below(root, mask), set[str]()
    for match in matches:
        for name, link in _walk(match, seen) if os.path.isdir(match) else [(match, os.path.islink(match))]:
            suffix = os.path.splitext(name)[1].lower()
            if suffix in PASSED_OVER:
                others[suffix] += 1
            elif suffix in SUFFIXES and not is_ours(name) and not is_mask(name):
                yield name, link


def _walk(folder: str, seen: set[str]) -> Iterator[Found]:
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
        if filtered and not any(os.path.splitext(name)[1].lower() in SUFFIXES for name in others):
            files -= filtered
        return above | files

    absolute = cache(os.path.abspath)

    def is_ours(file: str) -> bool:
        folder, name = os.path.split(file)
        outputs = outputs_over(absolute(folder))
        return bool(outputs) and os.path.join(absolute(folder), name) in outputs

    return is_ours
