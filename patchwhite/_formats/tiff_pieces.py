"""TIFF pages: which are alike, and the samples in a region of one, from just the tiles or strips under it."""

import os
import struct
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, product
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, TIFF, TiffFrame, TiffPage

from patchwhite._arrays import Array, Shape
from patchwhite._formats.source import Region

MOST_JOINED = 2**26  # bytes of pixels that libtiff decodes in one call
TOO_SHORT = "one of its tiles or strips is too short"

# The tags that decide how a page is decoded and what its samples mean.
DECISIVE = {254, 255, 256, 257, 258, 259, 262, 266, 274, 277, 278, 284, 292, 317, 320, 322, 323, 330, 338, 339}
DECISIVE |= {529, 530, 532, 32997, 32998, 34675, 42113}
DESCRIPTION = 270
MOST_TAG_BYTES = 2**24
RawTag = tuple[int, int, bytes]
"""A code, how many values it has, and their bytes."""


def like_pages(tiff: Any) -> Iterator[list[Any]]:
    """Runs of pages with the same decisive tags. Only the first of each is parsed in full, which is slow."""
    run, before, offset = [tiff.pages.first], None, tiff.pages.first.offset
    codes = DECISIVE | {DESCRIPTION} if tiff.is_shaped else DECISIVE
    for index in range(len(tiff.pages) if tiff.pages.is_multipage else 0):
        tags, following = raw_tags(tiff.tiff, tiff.filehandle, offset, codes.__contains__)
        tiff.filehandle.seek(offset)
        if tags == before:
            run.append(TiffFrame(tiff, index, keyframe=run[0]))
        elif index:
            page = TiffPage(tiff, index)
            yield run
            run = [page]
        before, offset = tags, following
    yield run


def raw_tags(form: Any, stream: Any, offset: int, wanted: Callable[[int], bool]) -> tuple[list[RawTag], int]:
    """The wanted tags of a page's directory, and where the next directory is. `form` is tifffile's `TiffFormat`."""
    stream.seek(offset)
    count = struct.unpack(form.tagnoformat, stream.read(form.tagnosize))[0]
    entries = stream.read(min(count * form.tagsize, MOST_TAG_BYTES))
    (following,) = struct.unpack(form.offsetformat, stream.read(form.offsetsize))
    tags = []
    for code, kind, length, value in struct.iter_unpack(form.tagheaderformat, entries):
        if wanted(code):
            if (size := length * _size_of(kind)) > form.offsetsize:
                stream.seek(struct.unpack(form.offsetformat, value)[0])
                value = stream.read(min(size, MOST_TAG_BYTES))
            tags.append((code, length, value[:size]))
    return tags, following


@cache
def _size_of(kind: int) -> int:
    return struct.calcsize(f"<{TIFF.DATA_FORMATS.get(kind, '0B')}")


def lost_description(tiff: Any) -> bool:
    """Whether the first page lists a description that the file does not hold. OME's is often last in the file."""
    first = tiff.pages.first
    if DESCRIPTION in first.tags:
        return False
    listed, _ = raw_tags(tiff.tiff, tiff.filehandle, first.offset, lambda code: code == DESCRIPTION)
    return any(len(text) < min(length, MOST_TAG_BYTES) for _, length, text in listed)


def end_of(page: Any) -> int:
    """Where the last of a page's pixels, tags and tags' values ends."""
    form = page.parent.tiff
    directory = page.offset + form.tagnosize + len(page.tags) * form.tagsize + form.offsetsize
    pieces = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False))
    values = (tag.valueoffset + tag.valuebytecount for tag in page.tags)
    return int(max(directory, *pieces, *values))


def piece_of(page: Any) -> Shape:
    """The extent of a page's tiles or strips."""
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)


def check_whole(page: Any) -> None:
    """Of a page with its own tags. A job that reads a few tiles would otherwise not notice."""
    planes, depth, height, width, _ = page.shaped
    rows, columns = piece_of(page)
    if 0 in (*page.shaped, rows, columns):
        raise ValueError("its header gives it no pixels")
    count = planes * -(-depth // page.tiledepth) * -(-height // rows) * -(-width // columns)
    if page.is_final:
        end = page.dataoffsets[0] + page.nbytes
    elif min(len(page.dataoffsets), len(page.databytecounts)) < count:
        raise ValueError("its header lists too few tiles or strips")
    else:
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if end > page.parent.filehandle.size:
        raise ValueError("it is truncated")


def read_region(page: Any, level: int, region: Region, fill: float = 0) -> Array:
    """(height, width, samples) at one level of a page, which is 0 unless it is a volume. Absent tiles have `fill`."""
    handle = page.parent.filehandle
    if not handle.closed:
        return _read_region(page, level, region, fill)
    handle.open()  # another file of a set
    try:
        return _read_region(page, level, region, fill)
    finally:
        handle.close()


def read_page(page: Any, fill: float) -> Array:
    """(planes, depth, height, width, samples), as tifffile shapes a page."""
    planes, depth, height, width, samples = page.keyframe.shaped
    levels = np.stack([read_region(page, level, (slice(0, height), slice(0, width)), fill) for level in range(depth)])
    return levels.reshape(depth, height, width, planes, samples).transpose(3, 0, 1, 2, 4)


def _read_region(page: Any, level: int, region: Region, fill: float) -> Array:
    key = page.keyframe
    if key.is_final and page.parent.filehandle.size >= page.dataoffsets[0] + key.nbytes:
        return _uncompressed(page, level, region)
    (planes, depth, height, width, samples), (rows, columns) = key.shaped, piece_of(key)
    down, across, deep = -(-height // rows), -(-width // columns), -(-depth // key.tiledepth)
    ys, xs = region
    tops, lefts = range(ys.start // rows, -(-ys.stop // rows)), range(xs.start // columns, -(-xs.stop // columns))
    # Each block is decoded at once: all its pieces by libtiff, or else just one.
    joined = _suits_libtiff(key)
    step = max(1, MOST_JOINED // (rows * columns * len(lefts) * samples * key.dtype.itemsize)) if joined else 1
    bands = [tops[at : at + step] for at in range(0, len(tops), step)]
    blocks = list(
        product(range(planes), bands, [lefts] if joined else [lefts[at : at + 1] for at in range(len(lefts))])
    )
    out = np.empty((ys.stop - ys.start, xs.stop - xs.start, planes * samples), key.dtype) if len(blocks) > 1 else None
    for plane, band, some in blocks:
        first = (plane * deep + level // key.tiledepth) * down
        numbers = [(first + row) * across + column for row in band for column in some]
        top, left = band[0] * rows, some[0] * columns
        extent = min(len(band) * rows, height - top), min(len(some) * columns, width - left)
        data = [_bytes(page, number) for number in numbers]
        if joined and all(data):
            block = _by_libtiff(key, data, extent)
        else:
            block = _by_pieces(page, dict(zip(numbers, data, strict=True)), len(some), level, extent, fill)
        block = block[max(ys.start - top, 0) : ys.stop - top, max(xs.start - left, 0) : xs.stop - left]
        if out is None:
            return block
        out[max(top - ys.start, 0) :, max(left - xs.start, 0) :, plane * samples :][tuple(map(slice, block.shape))] = (
            block
        )
    assert out is not None
    return out


def _uncompressed(page: Any, level: int, region: Region) -> Array:
    """Just the region's rows, however the page is cut into strips."""
    key, handle, (rows, columns) = page.keyframe, page.parent.filehandle, region
    (planes, depth, height, width, samples), dtype = key.shaped, np.dtype(page.parent.byteorder + key.dtype.char)
    row, parts = width * samples * dtype.itemsize, []
    for plane in range(planes):
        handle.seek(page.dataoffsets[0] + ((plane * depth + level) * height + rows.start) * row)
        band = np.frombuffer(handle.read((rows.stop - rows.start) * row), dtype).reshape(-1, width, samples)
        parts.append(band[:, columns].astype(key.dtype, copy=False))
    return parts[0] if planes == 1 else np.concatenate(parts, axis=-1)


def _bytes(page: Any, number: int) -> bytes:
    offset, count, handle = page.dataoffsets[number], page.databytecounts[number], page.parent.filehandle
    if not (offset and count):
        return b""
    if offset + count > handle.size:
        raise ValueError("it is truncated")
    if handle.is_file and hasattr(os, "pread"):  # each system call hands the GIL over, and this is just one
        return os.pread(handle.fileno(), count, offset)
    handle.seek(offset)
    return bytes(handle.read(count))


def _by_pieces(page: Any, pieces: dict[int, bytes], across: int, level: int, extent: Shape, fill: float) -> Array:
    key = page.keyframe
    shape, decoded = (*piece_of(key), key.shaped[4]), []
    for number, data in pieces.items():
        if not data:
            decoded.append(np.full(shape, fill, key.dtype))
        elif key.compression == COMPRESSION.LERC:
            decoded.append(_lerc(data, shape[2]))
        else:
            tables = {"jpegtables": page.jpegtables, "jpegheader": key.jpegheader}
            decoded.append(key.decode(data, number, **tables, _fillvalue=_NoPadding())[0][level % key.tiledepth])
    if len(decoded) > 1:
        decoded = [np.vstack([np.hstack(decoded[at : at + across]) for at in range(0, len(decoded), across)])]
    block: Array = decoded[0][: extent[0], : extent[1]]
    if block.shape != (*extent, shape[2]):
        raise ValueError(TOO_SHORT)
    return block


class _NoPadding:
    """A fill value that cannot be used. tifffile pads a short piece, and says so only to a log that may be off."""

    def __bool__(self) -> bool:
        raise ValueError(TOO_SHORT)


def _lerc(data: bytes, samples: int) -> Array:
    """LERC keeps NaN, and an alpha that is all or nothing, in a mask that tifffile drops."""
    values, mask = imagecodecs.lerc_decode(data, masks=True)
    if mask is not None and mask.ndim == 3:  # one for each band
        values, mask = np.moveaxis(values, 0, -1), np.moveaxis(mask, 0, -1)
    values = np.atleast_3d(values)
    valid = np.atleast_3d(np.ones(values.shape[:2], bool) if mask is None else mask)
    if values.dtype.kind == "f":
        return np.where(valid, values, np.nan)
    return np.dstack([values, valid * np.uint8(255)]) if values.shape[2] == samples - 1 else values


def _suits_libtiff(key: Any) -> bool:
    """Its LZW decoder takes 0.6 of the time of tifffile's."""
    plain = key.fillorder == 1 and key.tiledepth == 1 and key.predictor <= 3 and not key.is_subsampled
    return bool(key.compression == COMPRESSION.LZW and key.bitspersample == 8 * key.dtype.itemsize and plain)


def _by_libtiff(key: Any, pieces: list[bytes], extent: Shape) -> Array:
    """It decodes only whole files, so the pieces are wrapped in one."""
    order, samples, count = key.parent.byteorder, key.shaped[4], len(pieces)
    sizes = [len(piece) for piece in pieces]
    offsets = list(accumulate(sizes[:-1], initial=8 + 8 * count))
    tags = {256: extent[1], 257: extent[0], 258: key.bitspersample, 259: key.compression, 262: 1, 277: samples}
    tags |= {317: key.predictor, 339: key.sampleformat}
    tags |= {322: key.tilewidth, 323: key.tilelength} if key.is_tiled else {278: key.rowsperstrip}
    lists = (324, 325) if key.is_tiled else (273, 279)
    tags |= zip(lists, (offsets[0], sizes[0]) if count == 1 else (8, 8 + 4 * count), strict=True)
    entries = [field for tag in sorted(tags) for field in (tag, 4, count if tag in lists else 1, tags[tag])]
    magic = b"II*\0" if order == "<" else b"MM\0*"
    head = struct.pack(f"{order}4s{1 + 2 * count}I", magic, offsets[-1] + sizes[-1], *offsets, *sizes)
    directory = struct.pack(f"{order}H{'HHII' * len(tags)}I", len(tags), *entries, 0)
    return np.asarray(imagecodecs.tiff_decode(b"".join([head, *pieces, directory]))).reshape(*extent, samples)
