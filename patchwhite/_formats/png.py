"""PNG, at its full depth. The chunks are walked here, since Pillow limits their size and stops at the pixels."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO

import imagecodecs
import numpy as np

from patchwhite._arrays import Array, padded_stack
from patchwhite._formats.axes import turned_size
from patchwhite._formats.decoder import PictureDecoder, stack_of
from patchwhite._formats.files import File
from patchwhite._formats.metadata import UNSTATED, Encoding, by_codes, by_gamma, by_icc, orientation_of, picture_layout
from patchwhite._formats.source import NO_STORED_FRAMES, Layout, ReadOptions, Stored

CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by color type
GRAY, INDEXED = 0, 3
CHUNK_FRAME = 12  # bytes of a chunk's size, type and checksum
END = b"\0\0\0\0IEND\xaeB`\x82"
TEXTS = (b"tEXt", b"zTXt", b"iTXt")
WANTED = {b"IHDR", b"tRNS", b"acTL", b"eXIf", b"cICP", b"iCCP", b"sRGB", b"gAMA", *TEXTS}
EXIF_TEXT, XMP_TEXT = b"Raw profile type exif", b"XML:com.adobe.xmp"
MOST_BYTES = 2**24  # of one piece of metadata


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    chunks = dict(_chunks(stream))
    width, height, bits, color_type = struct.unpack_from(">IIBB", chunks.get(b"IHDR", b"").ljust(10, b"\xff"))
    if color_type not in CHANNELS:
        raise ValueError("its header is damaged")
    orientation, channels = _orientation(chunks), CHANNELS[color_type]
    opaque, dtype = channels in (1, 3) and b"tRNS" not in chunks, np.dtype("u2" if bits > 8 else "u1")
    shape, read = (1, *turned_size(height, width, orientation), channels), PngReader(color_type == INDEXED, orientation)
    full_scale = 65535.0 if bits > 8 else 255.0
    if options.as_stored and (color_type == INDEXED or bits < 8):
        if options.clips and b"acTL" in chunks:
            raise ValueError(NO_STORED_FRAMES)
        full_scale = full_scale if color_type == INDEXED else 2.0**bits - 1
        return [Layout((*shape[:-1], 1), dtype, StoredNumbersReader(bits, orientation), full_scale=full_scale)]
    layout = picture_layout(shape, dtype, read, _encoding(chunks), options, full_scale=full_scale, all_valid=opaque)
    if options.clips and b"acTL" in chunks:
        from patchwhite._formats.pictures import animated

        return [animated(layout, "png", int.from_bytes(chunks[b"acTL"][:4]), orientation)]
    return [layout]


def header_of(data: bytes) -> bytes:
    """A file up to its pixels, if they are in one chunk and only the end follows. Otherwise no bytes."""
    start = data.find(b"IDAT") - 4
    size = int.from_bytes(data[start : start + 4])
    return data[:start] if data[start + CHUNK_FRAME + size :] == END else b""


def _chunks(stream: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The metadata of use by its type, or a text by its keyword."""
    place, jumped = 8, False
    while True:
        stream.seek(place)
        head = stream.read(8)
        size, kind = int.from_bytes(head[:4]), head[4:]
        if kind in (b"", b"IEND") or not kind.isalpha():
            return
        if kind in WANTED:
            body = stream.read(min(size, MOST_BYTES))
            keyword = body[:80].partition(b"\0")[0]
            yield (keyword, kind + body[len(keyword) + 1 :]) if kind in TEXTS else (kind, body)
        elif kind == b"IDAT" and not jumped:
            # Writers cut the pixels into chunks of one size, so the last of them is where that size puts it.
            last, jumped = place + (stream.seek(0, 2) - place - 24) // (size + 12) * (size + 12), True
            if last > place and stream.seek(last + 4) and stream.read(4) == b"IDAT":
                place = last
                continue
        place += size + 12


def _inflated(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, MOST_BYTES)


def _text(chunk: bytes) -> bytes:
    kind, body = chunk[:4], chunk[4:]
    if kind == b"iTXt":
        text = body[2:].split(b"\0", 2)[-1]  # after the language and the translated keyword
        return _inflated(text) if body.startswith(b"\1") else text
    return _inflated(body[1:]) if kind == b"zTXt" else body


def _orientation(chunks: dict[bytes, bytes]) -> int:
    exif, xmp = chunks.get(b"eXIf"), None
    if EXIF_TEXT in chunks or XMP_TEXT in chunks:
        with suppress(ValueError, zlib.error):
            xmp = _text(chunks.get(XMP_TEXT, b""))
            exif = exif or bytes.fromhex(_text(chunks.get(EXIF_TEXT, b"")).split(b"\n", 3)[-1].decode())
    return orientation_of(exif, xmp)


def _encoding(chunks: dict[bytes, bytes]) -> Encoding:
    """In the standard's order of precedence."""
    if len(chunks.get(b"cICP", b"")) == 4:
        return by_codes(*chunks[b"cICP"][:2])
    if b"iCCP" in chunks:
        return _by_iccp(chunks[b"iCCP"])
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")[:4])
    return by_gamma(100_000 / gamma) if gamma and b"sRGB" not in chunks else UNSTATED


@lru_cache(32)
def _by_iccp(chunk: bytes) -> Encoding:
    try:
        return by_icc(_inflated(chunk.partition(b"\0")[2][1:]))
    except zlib.error:
        return UNSTATED


@dataclass(frozen=True)
class PngReader(PictureDecoder):
    indexed: bool
    orientation: int

    def decode(self, files: list[bytes]) -> Stored:
        stored = stack_of(map(imagecodecs.png_decode, files), self.orientation)
        marked = partial(self._marked, files) if self.indexed else None
        return stored._replace(alpha=stored.pixels.shape[3] in (2, 4), marked=marked)

    def _marked(self, files: list[bytes]) -> Array:
        """libpng gives colors, and Pillow the indices too."""
        from patchwhite._formats.pictures import open_picture, stored_of

        masks = []
        for data in files:
            marked = stored_of(open_picture("png", data), self.orientation).marked
            assert marked
            masks.append(marked())
        return padded_stack(masks)


@dataclass(frozen=True)
class StoredNumbersReader(PictureDecoder):
    """Reads a palette's indices, or gray of under 8 bits, as the numbers that they are."""

    bits: int
    orientation: int

    def decode(self, files: list[bytes]) -> Stored:
        as_gray = list(map(_as_plain_gray, files))  # first, since Python between the decodings slows other threads
        stored = stack_of(map(imagecodecs.png_decode, as_gray), self.orientation)
        if self.bits == 8:
            return stored
        return stored._replace(pixels=stored.pixels >> (8 - self.bits))  # libpng has repeated them to fill a byte


def _as_plain_gray(data: bytes) -> bytes:
    """The file with a header that says gray, and without its palette. Indices are stored just as gray is."""
    header = data[12:25] + bytes([GRAY]) + data[26:29]
    start = 8
    while data[start + 4 : start + 8] not in (b"IDAT", b""):
        start += CHUNK_FRAME + int.from_bytes(data[start : start + 4])
    return b"".join([data[:12], header, zlib.crc32(header).to_bytes(4), data[start:]])
