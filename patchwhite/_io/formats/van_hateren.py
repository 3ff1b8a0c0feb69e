"""Van Hateren's .iml and .imc files: no header, 1024 rows of 1536 big-endian 16-bit values."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from patchwhite._arrays import Array
from patchwhite._io.source import Source, Stored
from patchwhite.settings import Settings

SHAPE = (1, 1024, 1536, 1)
BYTES = 2 * math.prod(SHAPE)


def describe(name: str, path: str, settings: Settings) -> list[Source]:
    if (size := Path(path).stat().st_size) != BYTES:
        raise ValueError(f"it has {size:,} bytes, and a van Hateren image has {BYTES:,}")
    return [Source(name, SHAPE, partial(_read, path))]


def _read(path: str, _: Array) -> Stored:
    return Stored(np.fromfile(path, ">u2").reshape(SHAPE))
