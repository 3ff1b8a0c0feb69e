"""HEIC, at its full depth. libheif turns the picture upright itself."""

import numpy as np
import pi_heif

from patchwhite._arrays import Array
from patchwhite._io.source import File, Layout, ReadOptions, Region, Stored


def describe(file: File, options: ReadOptions) -> list[Layout]:
    picture = pi_heif.open_heif(file.read())
    (width, height), bits = picture.size, picture.info["bit_depth"]
    shape = (1, height, width, (3 if picture.mode.startswith("RGB") else 1) + picture.has_alpha)
    return [Layout(shape, np.dtype("u2" if bits > 8 else "u1"), _read, 2.0**bits - 1, all_valid=not picture.has_alpha)]


def _read(file: File, indices: Array, region: Region | None) -> Stored:
    picture = pi_heif.open_heif(file.read(), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    return Stored(np.atleast_3d(np.array(picture))[None], picture.has_alpha)
