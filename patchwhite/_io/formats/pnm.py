"""PBM, PGM and PPM, at their full depth."""

from netpbmfile import NetpbmFile

from patchwhite._arrays import Array
from patchwhite._io.source import File, Layout, ReadOptions, Region, Stored


def describe(file: File, options: ReadOptions) -> list[Layout]:
    with file.open() as stream, NetpbmFile(stream) as pnm:  # type: ignore[arg-type]
        return [Layout((1, pnm.height, pnm.width, pnm.depth), pnm.dtype, _read, float(pnm.maxval))]


def _read(file: File, indices: Array, region: Region | None) -> Stored:
    with file.open() as stream, NetpbmFile(stream) as pnm:  # type: ignore[arg-type]
        pixels = pnm.asarray().reshape(-1, pnm.height, pnm.width, pnm.depth)[:1]
        return Stored(pixels == 0 if pnm.magicnumber in ("P1", "P4") else pixels)  # in a bitmap, 1 is black
