"""Van Hateren's .iml and .imc files: no header, 1024 rows of 1536 big-endian 16-bit values, linear in light."""

import math
import os
from typing import IO

import numpy as np

from patchwhite._formats.decoder import Uncompressed
from patchwhite._formats.files import File
from patchwhite._formats.metadata import LINEAR
from patchwhite._formats.source import Layout, ReadOptions

SHAPE = (1, 1024, 1536, 1)
PIXEL = np.dtype(">u2")
BYTES = PIXEL.itemsize * math.prod(SHAPE)


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    if (size := stream.seek(0, os.SEEK_END)) != BYTES:
        raise ValueError(f"it has {size:,} bytes, and a van Hateren image has {BYTES:,}")
    return [
        Layout(SHAPE, PIXEL, Uncompressed(0, SHAPE[1:], PIXEL), curve=LINEAR.curve_for(options), profile=LINEAR.name)
    ]
