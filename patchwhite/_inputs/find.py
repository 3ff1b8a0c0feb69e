"""Finding image files."""

import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._formats import FORMAT_NAMES, PASSED_OVER, SUFFIXES, VIDEO_SUFFIXES
from patchwhite._formats.files import Disk
from patchwhite._inputs.archives import ARCHIVE_SUFFIXES
from patchwhite._inputs.urls import Remote, list_url
from patchwhite._names import NAMES_AT_ONCE, is_url, packed_names, without_secrets
from patchwhite._outputs.folder import FILTERED, SUMMARY, written_files

SEPARATORS = "/" + os.sep
ZARR_SUFFIXES = (".zarr", ".zarr/", ".zarr" + os.sep)
CONTAINER_SUFFIXES = (*ARCHIVE_SUFFIXES, *ZARR_SUFFIXES)


class _Files(NamedTuple):
    """Some files of one folder. With a million files, Path objects would cost more than the listing."""

    folder: str
    """As their names begin: empty, or with a separator at its end."""
    names: list[str]
    """Within that folder."""
    links: Collection[str]
    """The names of those that are links."""

    @classmethod
    def one(cls, path: str, link: bool) -> _Files:
        start = name_start(path)
        folder, name = path[:start], path[start:]
        return cls(folder, [name], [name] if link else [])


class Listing(NamedTuple):
    """Files in one store."""

    store: Disk | Remote
    files: Array
    """A record for each: its `name` as bytes, and its `owner`, which is the place of the path that led to it."""
    roots: list[str | None]
    """For each path, the folder that was searched; None for a file."""


def name_start(path: str) -> int:
    """Where the last name in a path begins."""
    bare = path.rstrip(SEPARATORS)  # as a Zarr folder may be named
    return len(bare) - len(os.path.basename(bare))


def is_image(name: str, clips: bool = False) -> bool:
    """Whether a search takes a file of this name."""
    suffix = name[name.rfind(".") :].lower()
    return suffix in SUFFIXES or (clips and suffix in VIDEO_SUFFIXES)


def is_container(name: str) -> bool:
    return name.lower().endswith(CONTAINER_SUFFIXES)


def is_one_file(given: str) -> bool:
    """Whether this names a picture, an array or a video, and not a folder, a glob or an archive of them."""
    if is_url(given):
        shown = without_secrets(given)
        return is_zarr(shown) or (is_image(shown, clips=True) and not glob.has_magic(shown))
    return _named(os.path.expanduser(given)) is not None and (is_zarr(given) or not is_container(given))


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
    return name.lower().endswith(ZARR_SUFFIXES)


@dataclass
class Search:
    """Finds the image files that names, folders, globs and URLs stand for."""

    clips: bool = False
    partners: tuple[str, ...] = ()
    """Where the masks and targets are. A search does not take those for images, unless it finds no others."""
    once: bool = True
    """Whether a file that is reached twice, or through a link, counts once."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """By suffix, the other pictures, videos and archives that were met."""

    def on_disk(self, paths: Iterable[str]) -> Listing:
        """The files, in the order of the paths. Each folder's or glob's files are sorted."""
        roots: list[str | None] = []
        files, parts = self._identified(paths, roots), []
        for some in batched(files, NAMES_AT_ONCE, strict=False):
            names, owners, identities = zip(*some, strict=True)
            parts.append((packed_names(names), np.array(owners), np.array(identities)))
        all_names, all_owners, all_identities = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = np.lexsort((all_names, all_owners))
        if self.once:
            order = order[np.sort(np.unique(all_identities[order], return_index=True)[1])]
        return Listing(Disk(os.getcwd()), _records(all_names[order], all_owners[order]), roots)

    def _identified(self, paths: Iterable[str], roots: list[str | None]) -> Iterator[tuple[str, int, int]]:
        """Each file's name, its owner, and a number for its real path. Each path's root is added to `roots`."""
        real_folder = cache(lambda folder: os.path.join(os.path.realpath(folder), ""))
        for owner, given in enumerate(map(os.path.expanduser, paths)):
            named = _named(given)
            roots.append(None if named else _root_of(given))
            name = None
            for folder, names, links in [named] if named else self._search(given, str(roots[-1])):
                real = real_folder(folder)
                for name in names:
                    yield folder + name, owner, hash(os.path.realpath(folder + name) if name in links else real + name)
            if name is None:
                raise PatchwhiteError(self.nothing_in(given))

    def at_url(self, url: str) -> Listing:
        shown = without_secrets(url)
        store, names, searched = list_url(url, is_image(shown, clips=True) or is_container(shown))
        names = [name for name in names if not searched or self.takes(name, shown)]
        if not names:
            raise PatchwhiteError(self.nothing_in(shown))
        listed = np.sort([os.fsencode(name) for name in names])
        return Listing(store, _records(listed, np.zeros(len(names), int)), [store.shown if searched else None])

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

    def _search(self, given: str, root: str) -> Iterable[_Files]:
        if not self.partners:
            return self._matches(given, root)
        found = list(self._matches(given, root))
        others = [_outside(self._partner_paths, files) for files in found]
        return others if any(files.names for files in others) else found

    @cached_property
    def _partner_paths(self) -> set[str]:
        """The real paths of the files and folders that `partners` name or match."""
        named = map(os.path.expanduser, self.partners)
        matches = ([each] if os.path.exists(each) else glob.glob(each, recursive=True) for each in named)
        return set(map(os.path.realpath, chain.from_iterable(matches)))

    def _matches(self, given: str, root: str) -> Iterator[_Files]:
        if not (matches := [given] if root == given else sorted(glob.glob(given, recursive=True))):
            raise PatchwhiteError(f"no such file or folder: {given}")
        ours_in, seen = _own_outputs(os.path.abspath(root)), set[str]()
        for match in matches:
            walked = os.path.isdir(match) and not (is_zarr(match) and is_zarr(given))
            for folder, names, links in _walk(match, seen) if walked else [_Files.one(match, os.path.islink(match))]:
                ours = ours_in(folder)
                taken = [name for name in names if name not in ours and self.takes(name, "" if walked else given)]
                yield _Files(folder, taken, links)


def _records(names: Array, owners: Array) -> Array:
    records = np.empty(len(names), [("name", names.dtype), ("owner", np.int32)])
    records["name"] = names
    records["owner"] = owners
    return records


def _named(path: str) -> _Files | None:
    """The file or Zarr folder at this path; None if there is neither. A plain file takes one system call."""
    try:
        mode = os.lstat(path).st_mode
    except OSError, ValueError:
        return None
    if stat.S_ISREG(mode) or os.path.isfile(path) or (is_zarr(path) and os.path.isdir(path)):
        return _Files.one(path, stat.S_ISLNK(mode))
    return None


def _root_of(pattern: str) -> str:
    """The folder that is searched: the one that is named, or that in which a glob begins, spelled as given."""
    if os.path.isdir(pattern):
        return pattern
    root = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    return root + "/" if root == pattern else root


def _walk(folder: str, seen: set[str]) -> Iterator[_Files]:
    """Every file below a folder that is not hidden. Links are followed, each folder once."""
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    subfolders = []
    try:
        with os.scandir(folder) as listing:
            for some in batched(listing, NAMES_AT_ONCE, strict=False):
                shown = [entry for entry in some if entry.name[0] != "."]
                subfolders += [(entry.is_symlink(), entry.path) for entry in shown if entry.is_dir()]
                links = {entry.name for entry in shown if entry.is_symlink()}
                yield _Files(os.path.join(folder, ""), [entry.name for entry in shown if not entry.is_dir()], links)
    except OSError as error:
        raise PatchwhiteError(f"cannot list {folder}: {error.strerror}") from error
    for _, subfolder in sorted(subfolders):
        yield from _walk(subfolder, seen)


def _outside(paths: set[str], files: _Files) -> _Files:
    """The files that are neither at one of these real paths nor below one."""

    def is_among(real: Path) -> bool:
        return not paths.isdisjoint(map(str, (real, *real.parents)))

    folder = Path(files.folder).resolve()
    if is_among(folder):
        return files._replace(names=[])
    prefix = os.path.join(folder, "")
    linked = {name for name in files.links if is_among((folder / name).resolve())}
    return files._replace(names=[name for name in files.names if name not in linked and prefix + name not in paths])


def _own_outputs(root: str) -> Callable[[str], set[str]]:
    """Gives the names of a folder's files that patchwhite wrote. Filtered images are inputs if there are no others."""

    @cache
    def outputs_over(folder: str) -> frozenset[str]:
        parent = os.path.dirname(folder)
        above = frozenset() if root.startswith(folder) or parent == folder else outputs_over(parent)
        if not os.path.exists(os.path.join(folder, SUMMARY)):
            return above
        files = {os.path.normpath(os.path.join(folder, file)) for file in written_files(Path(folder))}
        filtered = {file for file in files if folder == root and file.startswith(os.path.join(root, FILTERED, ""))}
        others = (name for each in _walk(folder, set()) for name in each.names if each.folder + name not in files)
        if filtered and not any(map(is_image, others)):
            files -= filtered
        return above | files

    @cache
    def outputs_in(folder: str) -> set[str]:
        folder = os.path.abspath(folder)
        return {name for parent, name in map(os.path.split, outputs_over(folder)) if parent == folder}

    return outputs_in
