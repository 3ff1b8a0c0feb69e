"""PBM, PGM and PPM, at their full depth."""

import re
from typing import IO

from netpbmfile import NetpbmFile

from patchwhite._arrays import Array
from patchwhite._formats.decoder import Uncompressed
from patchwhite._formats.files import File
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored

BINARY = ("P5", "P6")
HEADER = re.compile(rb"P[56](?:\s+(?:#[^\r\n]*\n)*\d+){3}\s")


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    with NetpbmFile(stream) as pnm:  # type: ignore[arg-type]
        if not pnm.maxval:
            raise ValueError("its header gives a white of zero")
        shape = (pnm.height, pnm.width, pnm.depth)
        read = Uncompressed(pnm.dataoffset, shape, pnm.dtype) if pnm.magicnumber in BINARY else _read
        return [Layout((1, *shape), pnm.dtype, read, full_scale=float(pnm.maxval))]


def header_of(data: bytes) -> bytes:
    """A file up to its pixels, if those are binary. Otherwise no bytes."""
    match = HEADER.match(data)
    return match[0] if match else b""


def _read(file: File, indices: Array, region: Region | None) -> Stored:
    with file.open() as stream, NetpbmFile(stream) as pnm:  # type: ignore[arg-type]
        pixels = pnm.asarray().reshape(-1, pnm.height, pnm.width, pnm.depth)[:1]
        return Stored(pixels == 0 if pnm.magicnumber in ("P1", "P4") else pixels)  # in a bitmap, 1 is black
