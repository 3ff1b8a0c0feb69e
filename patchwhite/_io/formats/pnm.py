"""PBM, PGM and PPM, at their full depth."""

from functools import partial

from netpbmfile import NetpbmFile

from patchwhite._arrays import Array
from patchwhite._io.source import Source, Stored
from patchwhite.settings import Settings


def describe(name: str, path: str, settings: Settings) -> list[Source]:
    with NetpbmFile(path) as file:
        return [Source(name, (1, file.height, file.width, file.depth), partial(_read, path))]


def _read(path: str, _: Array) -> Stored:
    with NetpbmFile(path) as file:
        pixels = file.asarray().reshape(-1, file.height, file.width, file.depth)[:1]
        ink = file.magicnumber in ("P1", "P4")  # in a bitmap, 1 is black
        return Stored(pixels == 0 if ink else pixels, white=float(file.maxval))
