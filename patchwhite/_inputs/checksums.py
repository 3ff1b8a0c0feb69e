"""Checksums by which a split knows an image that has no file of its own, wherever it is among the others."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, repeat
from zlib import crc32

import numpy as np

from patchwhite._arrays import Array, runs_of, spans
from patchwhite._formats.source import Source, Sources, UnreadableError, decoding
from patchwhite._inputs.memory import Held, SmallImages
from patchwhite._inputs.spool import Spool
from patchwhite._names import IN_MEMORY

LINES = 4
VALUES_AT_ONCE = 2**22


def checksums_of_pixels(images: Array) -> Iterable[int]:
    """Of where the values rise along a few lines of each of these (n, ..., w, c) images.

    That does not change with their type or their scale. Images that share a checksum only stay on the safe side.
    """
    step = -(-images.shape[1] // LINES)
    lines = np.ascontiguousarray(images[:, step // 2 :: step]).reshape(len(images), -1)
    channels = images.shape[-1]
    rises = np.packbits(lines[:, channels:] > lines[:, :-channels], axis=1)
    return map(crc32, rises.view(f"V{rises.shape[1]}").ravel().tolist()) if rises.size else repeat(0, len(images))


def checksums_of(source: Source | Sources) -> Iterable[int]:
    """One for each image; 0 where it has a file's name, or would have to be decoded."""
    with suppress(UnreadableError):  # reading it for its patches will tell
        if isinstance(source, Sources):
            return _of_columns(source)
        if len(source.checksums) == source.n_images:
            return source.checksums
        if _is_row_of_table(source.name):
            with decoding(source.name):
                return [crc32(source.file.read())] * source.n_images
        if _is_at_hand(source):
            places, at_once = np.arange(source.n_images), 1 + VALUES_AT_ONCE // math.prod(source.layout.shape[1:])
            stacks = (source.read(places[some]).pixels for some in spans(len(places), at_once))
            return list(chain.from_iterable(map(checksums_of_pixels, stacks)))
    return repeat(0, source.n_images)


def _of_columns(sources: Sources) -> Iterable[int]:
    files = sources.files
    if _is_row_of_table(files.at(0).name):
        with decoding(files.at(0).name):
            return list(map(crc32, files.store.read_all(files)))
    if not isinstance(files.store, Held):
        return repeat(0, len(files))
    checksums: list[int] = []
    for _, run in runs_of(list(map(id, sources.layouts))):  # like arrays share their layout
        layout = sources.layouts[run.start]
        assert isinstance(layout.read, SmallImages)
        for some in spans(run.stop, 1 + VALUES_AT_ONCE // math.prod(layout.shape), run.start):
            checksums += checksums_of_pixels(layout.read.decode(files.store.read_all(files.some(some))).pixels)
    return checksums


def _is_row_of_table(name: str) -> bool:
    return name.endswith("]") and name.rpartition("[")[0].lower().endswith(".parquet")


def _is_at_hand(source: Source) -> bool:
    """Whether it is an array in memory or in the spool, or a stack in a file that is mapped."""
    if isinstance(source.file.store, Spool) and source.key_start == IN_MEMORY:
        return True
    if isinstance(source.file.store, Held):
        return bool(source.file.store.arrays) and source.file.store.is_in_memory
    return source.n_images > 1 and source.layout.chunks == (1, 1)
