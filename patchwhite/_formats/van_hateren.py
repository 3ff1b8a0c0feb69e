"""Van Hateren's .iml and .imc files: no header, 1024 rows of 1536 big-endian 16-bit values, linear in light."""

import math
import os
from typing import IO

import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.files import File
from patchwhite._formats.metadata import LINEAR
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored

SHAPE = (1, 1024, 1536, 1)
BYTES = 2 * math.prod(SHAPE)


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    if (size := stream.seek(0, os.SEEK_END)) != BYTES:
        raise ValueError(f"it has {size:,} bytes, and a van Hateren image has {BYTES:,}")
    return [Layout(SHAPE, np.dtype(">u2"), _read, curve=LINEAR.curve_for(options), profile=LINEAR.name)]


def _read(file: File, indices: Array, region: Region | None) -> Stored:
    return Stored(np.frombuffer(file.read(), ">u2").reshape(SHAPE))
