"""TIFF: single pictures, stacks of pages, and bands."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from patchwhite._arrays import Array
from patchwhite._io.axes import arrange, arranged_shape, axes_of, turned_size, upright
from patchwhite._io.formats.pictures import marked_by_palette
from patchwhite._io.source import File, Layout, ReadOptions, Region, Stored, run_of

LETTERS = {"Y": "H", "X": "W", "S": "C", "C": "C"}  # depth, time and the rest all count images
GRAYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
# In other kinds of file, such as slide scans, the later series are labels and previews.
ALL_SERIES = ("generic", "shaped", "uniform", "ome")
MOST_BANDS = 32
ORIENTATION, GDAL_NODATA = 274, 42113


def describe(source: File, options: ReadOptions) -> list[Layout]:
    with tifffile.TiffFile(str(source.path)) as file:
        _check_whole(file)
        every = file.series if file.series[0].kind in ALL_SERIES else file.series[:1]
        chosen = [(index, each) for index, each in enumerate(every) if not (index and each.keyframe.is_reduced)]
        return [_layout(source.name, index, series, options) for index, series in chosen]


def _check_whole(file: tifffile.TiffFile) -> None:
    """tifffile stops quietly at a broken link between pages, which would drop the rest of a stack."""
    link = file.pages.next_page_offset
    file.filehandle.seek(link or 0)
    if not file.pages or struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))[0]:
        raise ValueError("it is truncated")


def _layout(name: str, index: int, series: Any, options: ReadOptions) -> Layout:
    page = series.keyframe
    axes = _axes(name, series, options)
    count, height, width, channels = arranged_shape(series.shape, axes)
    as_tagged = axes == _tagged_axes(series)
    alpha = as_tagged and page.extrasamples[-1:] in [(EXTRASAMPLE.UNASSALPHA,), (EXTRASAMPLE.ASSOCALPHA,)]
    photometric = page.photometric if as_tagged else PHOTOMETRIC.MINISBLACK
    if photometric == PHOTOMETRIC.PALETTE or (photometric == PHOTOMETRIC.SEPARATED and channels == 4):
        channels = 3
    elif photometric not in (*GRAYS, PHOTOMETRIC.RGB) and not page.is_jfif and page.compression != 7:
        raise ValueError(f"its color space, {PHOTOMETRIC(photometric).name}, is not supported")
    if page.dtype.kind not in "buif":
        raise ValueError(f"it holds {page.dtype} values")

    colors = channels - alpha
    multiband = colors > 1 and (colors != 3 or (as_tagged and photometric in GRAYS))
    orientation = page.tags.valueof(ORIENTATION)
    all_valid = not (alpha or page.dtype.kind == "f" or GDAL_NODATA in page.tags)
    read = TiffReader(index, axes, photometric, alpha, orientation)
    pixel, white = read.colors(np.zeros((1, 1, 1, page.samplesperpixel), page.dtype), page)
    shape = (count, *turned_size(height, width, orientation), channels)
    return Layout(shape, pixel.dtype, read, white, multiband, all_valid)


def _tagged_axes(series: Any) -> str:
    return "".join(LETTERS.get(axis, "N") for axis in series.axes)


def _axes(name: str, series: Any, options: ReadOptions) -> str:
    shape, given = series.shape, options.axes
    # Saved as a bare array, bands last, an image becomes many narrow pages that only look like a stack.
    bare = series.axes in ("QYX", "QQYX") and shape[-1] <= MOST_BANDS and shape[-1] < min(shape[-3:-1])
    # `axes` may be meant for other files. It never turns the samples of a pixel into rows or columns.
    fits = given and len(given) == len(shape) and not (series.axes.endswith("S") and given.endswith("W"))
    if bare or fits:
        return axes_of(name, shape, options)
    return _tagged_axes(series)


@dataclass(frozen=True, slots=True)
class TiffReader:
    series: int
    axes: str
    photometric: int
    alpha: bool
    orientation: object

    def __call__(self, source: File, indices: Array, region: Region | None) -> Stored:
        with tifffile.TiffFile(str(source.path)) as file:
            series = file.series[self.series]
            page = series.keyframe
            stored = upright(self._pixels(file, series, indices), self.orientation)
            valid = (stored != page.nodata).all(axis=3) if GDAL_NODATA in page.tags else None
            pixels, _ = self.colors(stored, page)
            # tifffile and ImageJ tag their masks as inverted, and still mean the stored numbers.
            marks = {
                PHOTOMETRIC.MINISWHITE.value: lambda: stored[..., 0] != 0,
                PHOTOMETRIC.PALETTE.value: lambda: marked_by_palette(pixels, stored[..., 0]),
            }
            return Stored(pixels, self.alpha, valid, marks.get(self.photometric))

    def _pixels(self, file: Any, series: Any, indices: Array) -> Array:
        """Only the images asked for are read, wherever the file's layout allows."""
        count, within = arranged_shape(series.shape, self.axes)[0], self.axes.lstrip("N")
        if count > 1 and series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(file.byteorder)
            whole = np.memmap(file.filehandle.path, dtype, "r", series.dataoffset, series.shape)
            return np.asarray(arrange(whole, self.axes)[run_of(indices)])
        if count == 1 or "N" in within or len(series) % count:
            return arrange(series.asarray(), self.axes)[run_of(indices)]
        shape = series.shape[-len(within) :]
        each = math.prod(shape) // series.keyframe.size
        pages = (indices[:, None] * each + np.arange(each)).ravel().tolist()
        return arrange(file.asarray(pages, series=self.series).reshape(-1, *shape), "N" + within)

    def colors(self, stored: Array, page: Any) -> tuple[Array, float | None]:
        if self.photometric == PHOTOMETRIC.PALETTE:
            # Some writers put 8-bit colors into the 16-bit table.
            colors = page.colormap.T if page.colormap.max() > 255 else page.colormap.T.astype(np.uint8)
            return colors.take(stored[..., 0], axis=0), None
        counted = stored.dtype.kind == "u" and stored.itemsize <= 2 and isinstance(page.bitspersample, int)
        top = 2**page.bitspersample - 1 if counted else 1
        if self.photometric == PHOTOMETRIC.SEPARATED:
            light = 1 - stored / np.float32(top)
            return light[..., :3] * light[..., 3:] * top, float(top)
        if self.photometric == PHOTOMETRIC.MINISWHITE:
            stored = stored.astype(np.uint8 if stored.dtype == bool else stored.dtype)
            stored[..., 0] = top - stored[..., 0]
        return stored, float(top) if counted or page.bitspersample == 1 else None
