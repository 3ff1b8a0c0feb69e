"""PBM, PGM and PPM, at their full depth."""

from typing import IO

from netpbmfile import NetpbmFile

from patchwhite._arrays import Array
from patchwhite._formats.files import File
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    with NetpbmFile(stream) as pnm:  # type: ignore[arg-type]
        if not pnm.maxval:
            raise ValueError("its header gives a white of zero")
        return [Layout((1, pnm.height, pnm.width, pnm.depth), pnm.dtype, _read, full_scale=float(pnm.maxval))]


def _read(file: File, indices: Array, region: Region | None) -> Stored:
    with file.open() as stream, NetpbmFile(stream) as pnm:  # type: ignore[arg-type]
        pixels = pnm.asarray().reshape(-1, pnm.height, pnm.width, pnm.depth)[:1]
        return Stored(pixels == 0 if pnm.magicnumber in ("P1", "P4") else pixels)  # in a bitmap, 1 is black
