"""Checksums by which a split knows an image that has no file, wherever it is in its array or dataset."""

from collections.abc import Iterable
from itertools import chain, repeat
from zlib import crc32

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._formats.source import Source, Sources
from patchwhite._inputs.memory import Held, SmallImages

LINES = 3
IMAGES_AT_ONCE = 1024


def checksums_of_pixels(images: Array) -> Iterable[int]:
    """Of a few lines of each of these (n, h, ...) images. Those that share one are only kept on the safe side."""
    step = -(-images.shape[1] // LINES)
    lines = np.ascontiguousarray(images[:, step // 2 :: step])
    return map(crc32, np.frombuffer(lines, f"V{lines[0].nbytes}").tolist())


def checksums_of(source: Source | Sources) -> Iterable[int]:
    """One for each image; 0 for those of files, and of arrays that would have to be decoded."""
    if isinstance(source, Source) and len(source.checksums) == source.n_images:
        return source.checksums
    store = source.files.store if isinstance(source, Sources) else source.file.store
    if not (isinstance(store, Held) and store.arrays and store.is_in_memory):
        return repeat(0, source.n_images)
    if isinstance(source, Sources):
        return _of_small_images(source)
    places = np.arange(source.n_images)
    stacks = (source.read(places[some]).pixels for some in spans(len(places), IMAGES_AT_ONCE))
    return chain.from_iterable(map(checksums_of_pixels, stacks))


def _of_small_images(sources: Sources) -> Iterable[int]:
    for array, layout in zip(sources.files.store.read_all(sources.files), sources.layouts, strict=True):
        assert isinstance(layout.read, SmallImages)
        yield from checksums_of_pixels(layout.read.decode([array]).pixels)
