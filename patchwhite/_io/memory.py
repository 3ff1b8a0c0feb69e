"""Arrays that the caller holds, as sources."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import numpy as np

from patchwhite._arrays import Array, as_numbers
from patchwhite._io.axes import arrange, arranged_shape, axes_of
from patchwhite._io.source import InMemory, Source, Stored
from patchwhite.settings import Settings

ARRAY = "array"
SMALL = 2**16  # values: below this, copying like images into a stack costs less than a round of Python


def describe_arrays(arrays: Iterable[Array], settings: Settings, name: str = ARRAY) -> Iterator[Source]:
    """Sources for these arrays, in order. A run of small images of one shape becomes one source."""
    numbers = (each if np.ma.isMaskedArray(each) else as_numbers(each, f"the {name}") for each in arrays)
    for (shape, dtype, kind), run in groupby(numbers, lambda each: (each.shape, each.dtype, type(each))):
        alike = list(run)
        axes = axes_of(f"the {name}", shape, settings)
        size = arranged_shape(shape, axes)
        alpha = has_alpha(size[3], dtype, settings)
        if len(alike) > 1 and "N" not in axes and alike[0].size <= SMALL and kind is np.ndarray:
            yield array_source(name, (len(alike), *size[1:]), dtype, InMemory(alike, alpha, axes), alpha)
        else:
            for array in alike:
                read = InMemory(arrange(array, axes), alpha)
                yield array_source(name, size, dtype, read, alpha or kind is not np.ndarray)


def has_alpha(channels: int, dtype: np.dtype, settings: Settings) -> bool:
    """An array has no tags. Four uint8 channels are taken for RGBA, unless bands are asked for."""
    return channels == 4 and dtype == np.uint8 and settings["color"] != "bands"


def array_source(
    name: str, shape: tuple[int, int, int, int], dtype: np.dtype, read: Callable[[Array], Stored], holes: bool
) -> Source:
    multiband = shape[3] not in (1, 3) and (shape[3], dtype) != (4, np.dtype(np.uint8))
    return Source(name, shape, read, multiband, solid=not holes and dtype.kind != "f")
