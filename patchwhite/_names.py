"""The three things that an image is known by.

- Its **id** is its identity within a job: its place among all that were listed. Leaving other images out changes the
  index that `positions` give it, but not its id.
- Its **key** is what pairs it with things outside the job. It is the path below the folder or archive in which the
  image was found, without the suffix. In an array or a dataset, it is the id.
- Its **name** is only for showing. Two images may have the same one.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from operator import eq
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from patchwhite._arrays import Array, places_in_runs

NAMES_AT_ONCE = 4096  # that are held as strings before they are packed
UNNUMBERED = -1
IN_MEMORY = -1
IN_MEMORY_NAME = re.compile(r"array\[([0-9]+)\]")
NUMBERED = re.compile(r"(.*)\[([0-9]+)\]", re.DOTALL)


class PathParts(NamedTuple):
    """The name of a file or of an image, taken apart."""

    name: str
    folders: tuple[str, ...]
    """All that are known to lie above it."""
    subfolders: tuple[str, ...]
    """The last of those, which begin its key."""
    stem: str
    suffix: str
    number: int = UNNUMBERED
    """Its place in a file of several images."""

    @property
    def key(self) -> tuple[tuple[str, ...], str, int]:
        return self.subfolders, self.stem, self.number

    def whole_file(self) -> PathParts:
        """The name of the file that this numbered image is in."""
        return self._replace(name=self.name.rpartition("[")[0], number=UNNUMBERED)


def parse_paths(names: Iterable[str], key_starts: Iterable[int]) -> Iterator[PathParts]:
    """The parts of these names, each of which has so many characters before its key.

    >>> [parts.key for parts in parse_paths(["/pets/cat/a.1.png", "/pets/more.npy[3]"], [5, 5])]
    [(('cat',), 'a.1', -1), ((), 'more', 3)]
    """
    folders_of = cache(_folders_of)
    for name, key_start in zip(names, key_starts, strict=True):
        path, number = normalize("NFC", name), UNNUMBERED  # macOS may store an accent as a letter of its own
        if name.endswith("]") and (numbered := NUMBERED.fullmatch(path)):
            path, number = numbered[1], int(numbered[2])
        folder, slash, last = path.replace(os.sep, "/").rstrip("/").rpartition("/")
        stem, _, suffix = last.rpartition(".")
        if not stem:
            stem, suffix = last, ""
        folders, subfolders = folders_of(folder + slash, key_start)
        yield PathParts(name, folders, subfolders, stem, suffix, number)


def _folders_of(folder: str, key_start: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    whole = folder if "://" in folder else os.path.abspath(folder).replace(os.sep, "/")
    return tuple(whole.split("/")), tuple(part for part in folder[key_start:].split("/") if part not in ("", "."))


@dataclass(frozen=True)
class ImageNames:
    """Each array has an entry for each source. The texts are made only when asked for: a stack may hold a million."""

    files: Array
    """The names of the sources' files, as bytes."""
    numbers: Array
    """The number in the name of the first image; UNNUMBERED if the file's name is enough."""
    counts: Array
    first_ids: Array
    key_starts: Array
    """How many characters of the file's name come before the key; IN_MEMORY for what has no path."""

    @classmethod
    def of_texts(cls, names: Sequence[str]) -> ImageNames:
        """From the names alone. The keys are taken to begin below the folder that all of them share."""
        in_memory = [IN_MEMORY_NAME.fullmatch(name) for name in names]
        paths = [name.replace(os.sep, "/") for name, match in zip(names, in_memory, strict=True) if not match] or [""]
        shared = min(paths)[: common_length(min(paths), max(paths))]
        return cls(
            files=packed_names(names),
            numbers=np.full(len(names), UNNUMBERED),
            counts=np.ones(len(names), np.int64),
            first_ids=np.array([int(match[1]) if match else index for index, match in enumerate(in_memory)]),
            key_starts=np.array([IN_MEMORY if match else shared.rfind("/") + 1 for match in in_memory]),
        )

    def __iter__(self) -> Iterator[str]:
        """Each image's name."""
        for file, number, count in zip(self.files, self.numbers, self.counts, strict=True):
            yield from _numbered(os.fsdecode(file), number, count)

    @property
    def are_paths(self) -> bool:
        """Whether every image is from a file."""
        return bool((self.key_starts != IN_MEMORY).all())

    def of_sources(self, which: Array | slice = slice(None)) -> list[PathParts]:
        """For each of these sources, its file's name."""
        return list(parse_paths(unpacked_names(self.files[which]), self.key_starts[which].tolist()))

    def of_images(self) -> list[PathParts]:
        """For each image, its name. One that is not from a file has its id for a stem."""
        images = list(parse_paths(self, self.key_starts.repeat(self.counts).tolist()))
        for index in np.flatnonzero(self.key_starts.repeat(self.counts) == IN_MEMORY).tolist():
            images[index] = PathParts(images[index].name, (), (), str(self.ids[index]), "")
        return images

    @cached_property
    def ids(self) -> Array:
        return np.asarray(self.first_ids.repeat(self.counts) + places_in_runs(self.counts))


def _numbered(text: str, first: int, count: int) -> list[str]:
    if first == UNNUMBERED:
        return [text]
    return [f"{text}[{number}]" for number in range(first, first + count)]


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """How many letters, or folders, two names begin with alike."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


def is_url(name: str) -> bool:
    return "://" in name and bool(re.match(r"([\w+.-]+::)*[\w+.-]+://", name))


def without_secrets(name: str) -> str:
    """A password or a signed query must not reach a report or a list of sources.

    >>> without_secrets("https://me:secret@example.org/a.png?signature=123")
    'https://example.org/a.png'
    """
    return re.sub(r"(?<=://)[^/]*@", "", re.sub(r"(https?://[^?]*)\?.*", r"\1", name)) if is_url(name) else name


def packed_names(names: Sequence[str]) -> Array:
    """Files' names as an array of bytes. They are encoded all at once, which no name disturbs, since none has a NUL."""
    return np.array(os.fsencode("\0".join(names)).split(b"\0") if names else [], "S")


def unpacked_names(names: Array) -> list[str]:
    """The reverse, for one name or more."""
    return os.fsdecode(b"\0".join(names.tolist())).split("\0")
