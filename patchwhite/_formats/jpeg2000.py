"""JPEG 2000, in a JP2 file or bare, at any depth and with any bands."""

import struct
from dataclasses import dataclass
from typing import IO

import imagecodecs
import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.colors import from_cmyk
from patchwhite._formats.files import File
from patchwhite._formats.metadata import boxes, by_icc
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored

CODESTREAM = b"\xff\x4f\xff\x51"
CMYK, CIELAB, GRAY = b"\0\0\0\x0c", b"\0\0\0\x0e", b"\0\0\0\x11"  # as the colr box names them
BY_PROFILE = (b"\2", b"\3")  # the colr box's methods that give an ICC profile in place of a name
OPACITIES = (1, 2)


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    header, size = _header(stream)
    if len(size) < 43 or not size.startswith(CODESTREAM):
        raise ValueError("it is truncated")
    right, bottom, left, top, channels, depth = struct.unpack_from(">8x4I16xHB", size)
    if b"pclr" in header:
        channels, depth = header[b"pclr"][2:4]
    bits, signed, color_box = (depth & 0x7F) + 1, depth >= 0x80, header.get(b"colr", b"")
    space = color_box[3:7]
    if space == CIELAB:
        raise ValueError("its CIELAB colors are not supported: convert it to RGB")
    encoding = by_icc(color_box[3:] if color_box.startswith(BY_PROFILE) else None)
    roles = [role for _, role, _ in sorted(struct.iter_unpack(">3H", header.get(b"cdef", b"")[2:]))]
    # A bare codestream names no roles. As in an array, a fourth 8-bit channel is then opacity.
    alpha = roles[-1] in OPACITIES if roles else space != CMYK and not header and channels in (2, 4) and bits == 8
    read = Jpeg2000Reader(alpha, 2**bits - 1 if space == CMYK and channels == 4 else 0)
    if read.ink and alpha:
        raise ValueError("its header calls one channel both black ink and opacity")
    colors = 3 if read.ink else channels - alpha
    itemsize = next((size for size in (1, 2) if bits <= 8 * size), 4)
    dtype = np.dtype(f"{'i' if signed else 'u'}{itemsize}")
    full_scale = None if signed or bits > 16 else 2.0**bits - 1
    multiband = colors > 1 and (colors != 3 or space == GRAY)
    shape = (1, bottom - top, right - left, colors + alpha)
    layout = Layout(
        shape,
        dtype,
        read,
        full_scale=full_scale,
        multiband=multiband,
        all_valid=not alpha,
        curve=encoding.curve_for(options),
        profile=encoding.name,
    )
    return [layout]


def _header(stream: IO[bytes]) -> tuple[dict[bytes, bytes], bytes]:
    """The header's boxes, and the start of the codestream."""
    header: dict[bytes, bytes] = {}
    if (start := stream.read(43)).startswith(CODESTREAM):
        return header, start
    for kind, begin, end in boxes(stream, 0, stream.seek(0, 2)):
        if kind == b"jp2c":
            return header, stream.read(43)
        if kind == b"jp2h":
            for inner, first, last in boxes(stream, begin, end):
                header.setdefault(inner, stream.read(min(last - first, 2**20)))
    return header, b""


@dataclass(frozen=True, slots=True)
class Jpeg2000Reader:
    alpha: bool
    ink: int
    """The value of full ink, if it is CMYK."""

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(file.read(), planar=False))[None]
        return Stored(from_cmyk(pixels, self.ink) if self.ink else pixels, self.alpha)
