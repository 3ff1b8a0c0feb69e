"""From the inputs to a numbered list of images, read from headers alone."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, spans
from patchwhite._errors import PatchwhiteError, by
from patchwhite._io.find import find_images
from patchwhite._io.formats import describe_file
from patchwhite._io.masks import attach_masks, without_masks
from patchwhite._io.memory import ARRAY, describe_arrays
from patchwhite._io.source import Source, UnreadableError
from patchwhite.settings import Settings

Input = str | os.PathLike[str] | ArrayLike
Inputs = Input | Iterable[Input]
Described = list[Source] | UnreadableError
Mapper = Callable[[Callable[[Any], list[Described]], Sequence[Any]], Iterable[list[Described]]]

MOST_PIXELS = 10**9
FILES_AT_ONCE = 512


@dataclass(frozen=True)
class Catalog:
    sources: list[Source]
    unreadable: dict[str, str] = field(default_factory=dict)
    """The reason for each file that was left out."""

    @cached_property
    def shapes(self) -> Array:
        """(sources, 4)"""
        return np.array([source.shape for source in self.sources])

    @cached_property
    def firsts(self) -> Array:
        """The index of each source's first image, and then the number of images."""
        return np.concatenate([[0], np.cumsum(self.shapes[:, 0])])

    def per_image(self, per_source: Array) -> Array:
        return np.repeat(per_source, self.shapes[:, 0])

    def names(self) -> "Names":
        return Names([(source.name, source.shape[0]) for source in self.sources])

    def without(self, unreadable: dict[str, str]) -> "Catalog":
        sources = [source for source in self.sources if source.name not in unreadable]
        return _not_empty(Catalog(sources, self.unreadable | unreadable))


@dataclass(frozen=True)
class Names:
    """The images' names, spelled out only when asked for: a stack may hold a million."""

    counts: list[tuple[str, int]]

    def __iter__(self) -> Iterator[str]:
        index = 0
        for name, run in groupby(self.counts, lambda pair: pair[0]):
            count = sum(pair[1] for pair in run)
            if count == 1 and name != ARRAY:
                yield name
            else:
                first = index if name == ARRAY else 0
                yield from (f"{name}[{number}]" for number in range(first, first + count))
            index += count


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def as_list(inputs: Inputs) -> list[Any]:
    single = is_path(inputs) or hasattr(inputs, "__array__") or not isinstance(inputs, Iterable)
    return [inputs] if single else list(inputs)  # type: ignore[arg-type]


def survey(inputs: Inputs, settings: Settings, mapper: Mapper = map, *, sort: bool = True) -> Catalog:
    """List the images. `mapper` may read the files' headers elsewhere."""
    items = as_list(inputs)
    sources: list[Source] = []
    unreadable: dict[str, str] = {}
    for paths, run in groupby(items, is_path):
        if not paths:
            sources += describe_arrays(run, settings)
            continue
        for described in _describe_paths(list(run), settings, mapper):
            if isinstance(described, UnreadableError):
                unreadable[described.name] = described.reason
            else:
                sources += described
    for source in sources:
        _check(source, settings)
    sources = attach_masks(sources, settings)
    if sort and all(map(is_path, items)):
        sources.sort(key=lambda source: source.name)
    return _not_empty(Catalog(sources, unreadable))


def channel_count(catalog: Catalog, settings: Settings) -> int:
    """How many channels the images have once they are read."""
    if settings["color"] != "bands":
        return 3 if settings["color"] == "rgb" else 1
    first = catalog.sources[0]
    for source in catalog.sources:
        if source.shape[3] != first.shape[3]:
            raise PatchwhiteError(
                f'with color "bands" all images need the same channels, but {first.name} has '
                f"{first.shape[3]} and {source.name} has {source.shape[3]}"
            )
    return first.shape[3]


def _describe_paths(given: list[Any], settings: Settings, mapper: Mapper) -> Iterator[Described]:
    names = chain.from_iterable(without_masks(find_images(os.fspath(each)), each, settings) for each in given)
    here = Path.cwd()
    # A file that two inputs name counts once.
    files = list({os.path.normpath(os.path.join(here, name)): name for name in names}.items())
    reading: Settings = settings | {"mask": None, "scheduler": None}
    batches = [files[span] for span in spans(len(files), FILES_AT_ONCE)]
    return chain.from_iterable(mapper(partial(_describe_files, reading), batches))


def _describe_files(settings: Settings, files: list[tuple[str, str]]) -> list[Described]:
    described: list[Described] = []
    for path, name in files:
        try:
            described.append(describe_file(name, path, settings))
        except UnreadableError as error:
            if settings["on_error"] == "stop":
                raise
            described.append(UnreadableError(error.name, error.reason))
    return described


def _check(source: Source, settings: Settings) -> None:
    _, height, width, channels = source.shape
    if height * width > MOST_PIXELS:
        raise PatchwhiteError(
            f"{source.name} is {by((height, width))} pixels, above the limit of a gigapixel: cut it into tiles"
        )
    if source.multiband and settings["color"] != "bands":
        raise PatchwhiteError(
            f'{source.name} has {channels} bands that are not marked as RGB: set color to "bands" to keep '
            "them all, or set axes if they are separate images"
        )


def _not_empty(catalog: Catalog) -> Catalog:
    if catalog.sources:
        return catalog
    first = next((f"; {name}: {reason}" for name, reason in catalog.unreadable.items()), "")
    raise PatchwhiteError(f"no images among the inputs could be read{first}" if first else "no images given")
