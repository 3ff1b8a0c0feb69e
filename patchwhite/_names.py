"""The three things that an image is known by.

- Its **id** is its identity within a job: its place among all that were listed. Leaving other images out changes the
  index that `positions` give it, but not its id.
- Its **key** is what pairs it with things outside the job. It is the path below the folder or archive in which the
  image was found, without the suffix. In an array or a dataset, it is the id.
- Its **name** is only for showing. Two images may have the same one.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array

NAMES_AT_ONCE = 4096  # that are held as strings before they are packed
UNNUMBERED = -1
IN_MEMORY = -1
SUFFIX = re.compile(r"(?<=[^/])\.[^./]*?(?=(\[\d+\])?$)")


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

    def __iter__(self) -> Iterator[str]:
        """Each image's name."""
        for file, number, count in zip(self.files, self.numbers, self.counts, strict=True):
            yield from _numbered(os.fsdecode(file), number, count)

    def keys(self) -> Iterator[str]:
        """Each image's key. Those within one file are numbered, as their names are."""
        columns = (self.files, self.numbers, self.counts, self.first_ids, self.key_starts)
        for file, number, count, first_id, key_start in zip(*columns, strict=True):
            if key_start == IN_MEMORY:
                yield from map(str, range(first_id, first_id + count))
            else:
                path = os.fsdecode(file)[key_start:].replace(os.sep, "/").lstrip("/")
                yield from _numbered(SUFFIX.sub("", path), number, count)


def _numbered(text: str, first: int, count: int) -> list[str]:
    if first == UNNUMBERED:
        return [text]
    return [f"{text}[{number}]" for number in range(first, first + count)]


def packed_names(names: Sequence[str]) -> Array:
    """Files' names as an array of bytes. They are encoded all at once, which no name disturbs, since none has a NUL."""
    return np.array(os.fsencode("\0".join(names)).split(b"\0") if names else [], "S")


def unpacked_names(names: Array) -> list[str]:
    """The reverse, for one name or more."""
    return os.fsdecode(b"\0".join(names.tolist())).split("\0")
