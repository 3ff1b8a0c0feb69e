"""Small TIFFs of one plain picture, as datasets have by the thousand. libtiff takes a tenth of tifffile's time."""

import operator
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
FORMS = {b"II*\0": TIFF.CLASSIC_LE, b"MM\0*": TIFF.CLASSIC_BE}
STRIPS, TILES = (273, 279), (324, 325)  # the tags of their offsets and their sizes
# A document's name, resolution and date, and GeoTIFF's tags. None changes how the pixels are read.
INCIDENTAL = {269, 282, 283, 306, 33550, 33922, 34264, 34735, 34736, 34737, 42112}
SIDECARS = (".msk", ".aux.xml")
COMPRESSION_TAG = 259


def tags_of_one_page(file: File, stream: IO[bytes]) -> tuple[object, ...] | None:
    """All that tells what a small file of one page holds; None for any other file, or where more than that tells."""
    head, size = stream.read(8), stream.seek(0, os.SEEK_END)
    if size > MOST_BYTES or not (form := FORMS.get(head[:4])):
        return None
    try:
        (first,) = struct.unpack(form.offsetformat, head[4:])
        listed, next_page = raw_tags(form, stream, first, lambda code: code not in INCIDENTAL)
        tags = {code: (length, value) for code, length, value in listed}
        offsets, counts = (
            _numbers(form.byteorder, *tags.pop(code)) for code in (TILES if TILES[0] in tags else STRIPS)
        )
        is_compressed = _numbers(form.byteorder, *tags[COMPRESSION_TAG]) != (COMPRESSION.NONE,)
    except struct.error, ArithmeticError, KeyError:  # tifffile will tell what is wrong
        return None
    lacks_pieces = 0 in offsets or 0 in counts  # as GDAL leaves out empty ones; libtiff would read the header for them
    is_truncated = max(map(operator.add, offsets, counts, strict=False)) > size
    if next_page or lacks_pieces or is_truncated or _has_sidecar(file):
        return None
    return head[:4], len(offsets), len(counts) if is_compressed else counts, *tags.items()


def _numbers(byte_order: str, length: int, data: bytes) -> tuple[int, ...]:
    letter = {2: "H", 4: "I"}[len(data) // length]
    return struct.unpack(f"{byte_order}{length}{letter}", data)


def _has_sidecar(file: File) -> bool:
    path = file.path
    return path is not None and any(os.access(path + suffix, os.F_OK) for suffix in SIDECARS)


def libtiff_decodes(page: Any) -> bool:
    """Whether libtiff gives this page's samples as tifffile would, as (height, width, samples).

    It is not trusted with Deflate or PackBits: it passes a damaged piece that gives too many bytes.
    """
    predictors = (PREDICTOR.NONE, PREDICTOR.FLOATINGPOINT if page.dtype.kind == "f" else PREDICTOR.HORIZONTAL)
    planes, depth, *_ = page.shaped
    return bool(
        (page.is_final or (page.compression == COMPRESSION.LZW and page.predictor in predictors))
        and page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        and page.bitspersample == 8 * page.dtype.itemsize
        and page.fillorder == planes == depth == 1
    )


@dataclass(frozen=True)
class PlainTiffReader(PictureDecoder):
    alpha: bool

    def decode(self, files: list[bytes]) -> Stored:
        return stack_of(map(imagecodecs.tiff_decode, files))._replace(alpha=self.alpha)
