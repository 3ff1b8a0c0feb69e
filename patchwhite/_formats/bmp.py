"""BMP. Pillow reads the header, and the pixels too unless they are plain gray or color."""

from typing import IO

import numpy as np

from patchwhite._formats.decoder import Uncompressed
from patchwhite._formats.files import File
from patchwhite._formats.pictures import OPENERS, PictureReader, layout_of
from patchwhite._formats.source import Layout, Reader, ReadOptions

CHANNELS = {("L", "L"): 1, ("RGB", "BGR"): 3}  # by what Pillow calls the pixels, and how they are stored


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    image = OPENERS["bmp"](stream)
    ((codec, _, offset, storage),) = image.tile
    read: Reader = PictureReader("bmp", options.as_stored)
    if codec == "raw" and isinstance(storage, tuple) and (image.mode, storage[0]) in CHANNELS:
        mode, row_bytes, direction = storage
        channels = CHANNELS[image.mode, mode]
        shape = (image.height, image.width, channels)
        if row_bytes >= image.width * channels:  # Pillow also says L of fewer bits with a gray palette
            read = Uncompressed(
                offset, shape, np.dtype("u1"), row_bytes=row_bytes, bottom_up=direction < 0, bgr=mode == "BGR"
            )
    return [layout_of(image, read, 1, options)]


def header_of(data: bytes) -> bytes:
    """A file up to its pixels, which includes its palette."""
    return data[: int.from_bytes(data[10:14], "little")]
