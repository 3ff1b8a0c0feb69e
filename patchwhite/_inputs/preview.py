"""A look at one image before a job begins, and the limit on what is decoded whole."""

import math
from collections.abc import Callable
from dataclasses import replace

from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.source import Layout, Source, UnreadableError
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.reader import ImageReader
from patchwhite._preprocessing.stack import ReadingStep, Stack

MOST_PIXELS = 10**9
PREVIEW_PIXELS = 2**21


def preview(catalog: Catalog, reader: ImageReader, image: int, steps: tuple[ReadingStep, ...] = ()) -> Stack | None:
    """An image, or the middle of a large one, after just these steps; None if it is unreadable and may be skipped."""
    batch = Batch.of(catalog, [image])
    layout = batch.source.layout
    length, *rest = layout.extent
    shown = length
    is_clip = len(rest) == 2
    if layout.chunks and (is_clip or not steps):  # a step may need whole frames
        shown = min(length, -(-PREVIEW_PIXELS // math.prod(rest)))
    if shown == length and math.prod(layout.extent) > MOST_PIXELS:
        raise _too_large(batch.source)
    region = (slice((length - shown) // 2, (length + shown) // 2), *(slice(0, side) for side in rest))
    try:
        return reader.prepare(batch, batch.read(region), steps, region)
    except UnreadableError as error:
        reader.on_error.handle(error)
        return None


def choose_slabs(catalog: Catalog, in_slabs: Callable[[Layout], bool] = lambda layout: False) -> Catalog:
    """The catalog in which only the layouts that are to be read `in_slabs` keep their chunks.

    The others are decoded whole, which sets a limit to their size.
    """
    table = []
    for store, layout in catalog.table:
        chosen = layout if layout.chunks and in_slabs(layout) else replace(layout, chunks=None)
        if math.prod(chosen.chunks or chosen.extent) > MOST_PIXELS:
            raise _too_large(catalog.first_of(layout))
        table.append((store, chosen))
    return replace(catalog, table=table)


def _too_large(source: Source) -> PatchwhiteError:
    return PatchwhiteError(
        f"{source.name} is {format_shape(source.layout.extent)} pixels, above the limit of a gigapixel "
        "for what must be decoded whole: save it as a tiled TIFF and use no preprocess or filter"
    )
