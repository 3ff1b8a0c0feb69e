"""HEIC, at its full depth. libheif turns the picture upright itself."""

from functools import partial

import numpy as np
import pi_heif

from patchwhite._arrays import Array
from patchwhite._io.source import Source, Stored
from patchwhite.settings import Settings


def describe(name: str, path: str, settings: Settings) -> list[Source]:
    picture = pi_heif.open_heif(path)
    width, height = picture.size
    channels = (3 if picture.mode.startswith("RGB") else 1) + picture.has_alpha
    return [Source(name, (1, height, width, channels), partial(_read, path), solid=not picture.has_alpha)]


def _read(path: str, _: Array) -> Stored:
    picture = pi_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    pixels = np.atleast_3d(np.array(picture))[None]
    return Stored(pixels, picture.has_alpha, 2.0 ** picture.info["bit_depth"] - 1)
