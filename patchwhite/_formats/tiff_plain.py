"""Small TIFFs of one plain picture, as datasets have by the thousand. libtiff takes a tenth of tifffile's time."""

import os
import struct
from dataclasses import dataclass
from typing import IO, Any

import imagecodecs
from tifffile import COMPRESSION, PHOTOMETRIC, PREDICTOR, TIFF

from patchwhite._formats.decoder import PictureDecoder, stack_of
from patchwhite._formats.files import File
from patchwhite._formats.source import Stored
from patchwhite._formats.tiff_pieces import raw_tags

MOST_BYTES = 2**20  # of the file
MOST_PIXELS = 2**20
FORMS = {b"II*\0": TIFF.CLASSIC_LE, b"MM\0*": TIFF.CLASSIC_BE}
OFFSETS, BYTE_COUNTS = (273, 324), (279, 325)  # of strips or tiles
# A document's name, resolution and date, and GeoTIFF's tags. None changes how the pixels are read.
INCIDENTAL = {269, 282, 283, 306, 33550, 33922, 34264, 34735, 34736, 34737, 42112}
SIDECARS = (".msk", ".aux.xml")
WITHOUT_PREDICTOR = (COMPRESSION.NONE, COMPRESSION.PACKBITS)
WITH_PREDICTOR = (COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE)


def tags_of_one_page(file: File, stream: IO[bytes]) -> tuple[object, ...] | None:
    """All that tells what a small file of one page holds; None for any other file, or where more than that tells."""
    head, size = stream.read(8), stream.seek(0, os.SEEK_END)
    if size > MOST_BYTES or not (form := FORMS.get(head[:4])):
        return None
    try:
        (first,) = struct.unpack(form.offsetformat, head[4:])
        tags, following = raw_tags(form, stream, first, lambda code: code not in INCIDENTAL)
        pieces = [
            _numbers(form.byteorder, length, value) for code, length, value in tags if code in OFFSETS + BYTE_COUNTS
        ]
        offsets, counts = pieces
    except (struct.error, ValueError, ArithmeticError, KeyError):  # tifffile will tell what is wrong
        return None
    # libtiff would take a piece that is left out, as GDAL does with empty ones, from the start of the file.
    if following or 0 in offsets or 0 in counts or max(map(sum, zip(offsets, counts, strict=False))) > size:
        return None
    if (path := file.path) and any(os.access(path + suffix, os.F_OK) for suffix in SIDECARS):
        return None
    return head[:4], len(offsets), len(counts), *[tag for tag in tags if tag[0] not in OFFSETS + BYTE_COUNTS]


def _numbers(byte_order: str, length: int, data: bytes) -> tuple[int, ...]:
    letter = {2: "H", 4: "I"}[len(data) // length]
    return struct.unpack(f"{byte_order}{length}{letter}", data)


def libtiff_decodes(page: Any) -> bool:
    """Whether libtiff gives this page's samples as tifffile would, as (height, width, samples)."""
    predictors = (PREDICTOR.NONE, PREDICTOR.FLOATINGPOINT if page.dtype.kind == "f" else PREDICTOR.HORIZONTAL)
    known_compression = (page.compression in WITH_PREDICTOR and page.predictor in predictors) or (
        page.compression in WITHOUT_PREDICTOR and page.predictor == PREDICTOR.NONE
    )
    planes, depth, height, width, _ = page.shaped
    return bool(
        known_compression
        and page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        and page.bitspersample == 8 * page.dtype.itemsize
        and page.fillorder == planes == depth == 1
        and height * width <= MOST_PIXELS
    )


@dataclass(frozen=True)
class PlainTiffReader(PictureDecoder):
    alpha: bool

    def decode(self, files: list[bytes]) -> Stored:
        return stack_of(map(imagecodecs.tiff_decode, files))._replace(alpha=self.alpha)
