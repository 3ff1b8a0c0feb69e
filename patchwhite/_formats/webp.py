"""WebP. The chunks are walked here, since Pillow would read the whole file, and refuse the largest."""

import struct
from typing import IO

import numpy as np

from patchwhite._formats.axes import turned_size
from patchwhite._formats.files import File
from patchwhite._formats.metadata import by_icc, orientation_of, picture_layout
from patchwhite._formats.pictures import StillReader, animated
from patchwhite._formats.source import Layout, ReadOptions


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    chunks, frames, place = dict[bytes, bytes](), 0, 12
    while stream.seek(place) and len(head := stream.read(8)) == 8:
        kind, size = struct.unpack("<4sI", head)
        chunks.setdefault(kind, stream.read(min(size, 2**24 if kind in (b"ICCP", b"EXIF", b"XMP ") else 10)))
        frames, place = frames + (kind == b"ANMF"), place + 8 + size + size % 2
    stream.seek(4)
    if int.from_bytes(stream.read(4), "little") + 7 > stream.seek(0, 2):
        raise ValueError("it is truncated")
    lossless = int.from_bytes(chunks.get(b"VP8L", b"")[1:5], "little")
    if canvas := chunks.get(b"VP8X"):
        width, height = (int.from_bytes(canvas[at : at + 3], "little") + 1 for at in (4, 7))
    elif b"VP8L" in chunks:
        width, height = (lossless & 0x3FFF) + 1, (lossless >> 14 & 0x3FFF) + 1
    else:
        width, height = (int.from_bytes(chunks.get(b"VP8 ", b"")[at : at + 2], "little") & 0x3FFF for at in (6, 8))
    alpha = bool((canvas and canvas[0] & 0x10) or lossless >> 28 & 1 or b"ALPH" in chunks)
    orientation, encoding = orientation_of(chunks.get(b"EXIF"), chunks.get(b"XMP ")), by_icc(chunks.get(b"ICCP"))
    shape, read = (1, *turned_size(height, width, orientation), 3 + alpha), StillReader("webp", alpha, orientation)
    layout = picture_layout(shape, np.dtype("u1"), read, encoding, options, full_scale=255.0, all_valid=not alpha)
    return [animated(layout, "webp", frames if options.clips else 1, orientation) if frames else layout]


def header_of(data: bytes) -> bytes:
    """A whole file that is just one picture, cut down to the size of that. No bytes for any other."""
    kind, size = data[12:16], int.from_bytes(data[16:20], "little")
    is_one_chunk = 8 + int.from_bytes(data[4:8], "little") == 20 + size + size % 2 == len(data)
    if data[8:12] != b"WEBP" or kind not in (b"VP8 ", b"VP8L") or not is_one_chunk:
        return b""
    # Of a picture's first ten bytes, the others differ from file to file.
    start = bytes(6) + data[26:30] if kind == b"VP8 " else data[20:25] + bytes(5)
    return struct.pack("<4sI4s4sI", b"RIFF", 22, b"WEBP", kind, len(start)) + start
