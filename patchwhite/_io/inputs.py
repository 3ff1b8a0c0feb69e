"""From what the user gave to a catalog of images, by their headers alone."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from numpy.typing import ArrayLike

from patchwhite._arrays import spans
from patchwhite._errors import PatchwhiteError, by
from patchwhite._io.catalog import Catalog
from patchwhite._io.find import find_files
from patchwhite._io.formats import describe_file
from patchwhite._io.masks import masks_for
from patchwhite._io.memory import describe_arrays
from patchwhite._io.source import Disk, ReadOptions, Source, UnreadableError, decoding
from patchwhite.settings import Settings

Input = str | os.PathLike[str] | ArrayLike
Inputs = Input | Iterable[Input]
Described = Source | UnreadableError
Mapper = Callable[[Callable[[Any], list[Described]], Sequence[Any]], Iterable[list[Described]]]

MOST_PIXELS = 10**9
FILES_AT_ONCE = 512


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def survey(inputs: Inputs, settings: Settings, options: ReadOptions, mapper: Mapper = map) -> Catalog:
    """List the images. `mapper` may read the files' headers elsewhere."""
    single = is_path(inputs) or hasattr(inputs, "__array__") or not isinstance(inputs, Iterable)
    items: Iterable[Any] = [inputs] if single else inputs  # type: ignore[assignment]
    unreadable: dict[str, str] = {}
    passed_over: Counter[str] = Counter()

    def sources() -> Iterator[Source]:
        for paths, run in groupby(items, is_path):
            if not paths:
                yield from describe_arrays(run, options)
                continue
            names, others = find_files([os.fspath(each) for each in run], settings["mask"])
            passed_over.update(others)
            describe = partial(_describe, Disk(os.getcwd()), options, settings["on_error"] == "skip")
            for each in chain.from_iterable(mapper(describe, [names[at] for at in spans(len(names), FILES_AT_ONCE)])):
                if isinstance(each, Source):
                    yield each
                else:
                    unreadable[each.name] = each.reason

    catalog = replace(Catalog.of(sources()), passed_over=passed_over)
    if not len(catalog) and not unreadable:
        raise PatchwhiteError("no images given")
    catalog = catalog.without(unreadable) if unreadable else catalog
    _check(catalog, options)
    return (
        catalog if settings["mask"] is None else replace(catalog, masks=masks_for(catalog, settings["mask"], options))
    )


def _describe(disk: Disk, options: ReadOptions, skip: bool, names: Iterable[bytes]) -> list[Described]:
    described: list[Described] = []
    for name in map(os.fsdecode, names):
        try:
            with decoding(name):
                described += describe_file(disk.file(name), options)
        except UnreadableError as error:
            if not skip:
                raise
            described.append(UnreadableError(error.name, error.reason))  # without the frames that it came through
    return described


def _check(catalog: Catalog, options: ReadOptions) -> None:
    first = catalog.layouts[0]
    for layout in catalog.layouts:
        if layout.extent[-2] * layout.extent[-1] > MOST_PIXELS:
            raise PatchwhiteError(
                f"{catalog.first_of(layout).name} is {by(layout.extent)} pixels, above the limit of a gigapixel: "
                "cut it into tiles"
            )
        if layout.multiband and options.color != "bands":
            raise PatchwhiteError(
                f"{catalog.first_of(layout).name} has {layout.shape[-1]} bands that are not marked as RGB: set color "
                'to "bands" to keep them all, or set axes if they are separate images'
            )
        if options.color == "bands" and layout.shape[-1] != first.shape[-1]:
            raise PatchwhiteError(
                f'with color "bands" all images need the same channels, but {catalog.first_of(first).name} has '
                f"{first.shape[-1]} and {catalog.first_of(layout).name} has {layout.shape[-1]}"
            )
