"""What a TIFF holds.

A page is a picture, a mask of the picture before it, or a preview. Pictures stand alone, unless the file's own
description, as ImageJ's or OME's, orders them into series with axes. An OME series may span a set of files.
"""

import html
import json
import math
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from patchwhite._arrays import Array, Shape, run_of
from patchwhite._errors import PatchwhiteError, format_shape, some_of
from patchwhite._formats.array_files import Raw, Whole
from patchwhite._formats.axes import Index, array_layout, axes_of, turned_size, upright
from patchwhite._formats.colors import marked_by_palette
from patchwhite._formats.files import File, on_disk
from patchwhite._formats.metadata import ORIENTATION, UNSTATED, Encoding, by_icc, identity
from patchwhite._formats.open_files import kept_open, remembered
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored
from patchwhite._formats.tiff_pieces import (
    check_whole,
    end_of,
    like_pages,
    lost_description,
    piece_of,
    read_page,
    read_region,
)
from patchwhite._formats.tiff_plain import PlainTiffReader, libtiff_decodes, tags_of_one_page
from patchwhite._formats.tiff_samples import Samples, is_nodata, nodata_of

# The kinds of file, in tifffile's words, that order their pages. In all but the first two, later series are previews.
DESCRIBED = ("shaped", "ome", "imagej", "lsm", "fluoview", "stk", "sis", "scanimage", "nih", "eer", "avs")
SLIDES = ("svs", "scn", "qpi", "ndpi", "bif", "philips")
LETTERS = {"Y": "H", "X": "W", "S": "C", "C": "C"}  # depth, time and the rest all count images
MOST_BANDS = 32
MOST_SHARED_PIXELS = 2**20  # far fewer than an image that is read in slabs has
MOST_PADDING = 16  # bytes that a writer may leave at the end of a file
ICC_PROFILE = 34675


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    tags = tags_of_one_page(file, stream)
    if tags and (layout := _shared_layout(_WithTags(tags, file, stream), options)):
        return [layout]
    stream.seek(0)
    with _parsed(file, stream) as tiff:
        leader = _leader(file, tiff)
        if not leader:
            return _layouts(file, tiff, options, None)
    return list(_set_layouts(on_disk(leader), options))


@dataclass(frozen=True)
class _WithTags:
    """A file that stands for all those with the same tags."""

    tags: tuple[object, ...]
    file: File = field(compare=False)
    stream: IO[bytes] = field(compare=False)


@remembered
def _shared_layout(example: _WithTags, options: ReadOptions) -> Layout | None:
    """The layout of every file with these tags; None unless they hold just one small picture each."""
    example.stream.seek(0)
    with _parsed(example.file, example.stream) as tiff, ExitStack() as closing:
        if tiff.is_ome or tiff.pages.first.subifds:
            return None
        series, *others = _series(example.file, tiff, options, closing)
        if others or series.planes is None or series.planes.size > 1 or math.prod(series.extent) > MOST_SHARED_PIXELS:
            return None
        layout, samples = series.layout(TiffReader(options)), series.samples
        as_stored = samples.are_pixels and series.orientation == 1 and series.nodata is None
        if as_stored and samples.alpha in (None, samples.count - 1) and libtiff_decodes(series.key):
            return replace(layout, read=PlainTiffReader(alpha=samples.alpha is not None), chunks=None)
        return layout


@remembered
def _set_layouts(leader: File, options: ReadOptions) -> tuple[Layout, ...]:
    """Once for all the files of a set, since it takes opening each of them."""
    with leader.open() as stream, _parsed(leader, stream, in_set=True) as tiff:
        return tuple(_layouts(leader, tiff, options, leader.name))


def _layouts(file: File, tiff: Any, options: ReadOptions, leader: str | None) -> list[Layout]:
    """One for each stack that the file describes, and for each run of other pictures that are alike."""
    read, layouts, first = TiffReader(options, leader), [], 0
    with ExitStack() as closing:
        every = [(each, each.layout(read)) for each in _series(file, tiff, options, closing)]
    for _, run in groupby(every, lambda pair: pair[0] if pair[0].count > 1 and pair[0].kind else _essentials(pair[1])):
        alike = list(run)
        layout, count = alike[0][1], sum(series.count for series, _ in alike)
        if isinstance(layout.read, TiffReader) and (first or len(alike) > 1):
            chunks = layout.chunks if all(each.chunks for _, each in alike) else None
            all_valid, shape = all(each.all_valid for _, each in alike), (count, *layout.shape[1:])
            layout = replace(layout, shape=shape, read=replace(read, first=first), all_valid=all_valid, chunks=chunks)
        layouts.append(layout)
        first += count
    return layouts


def _essentials(layout: Layout) -> object:
    if not isinstance(layout.read, TiffReader):
        return object()
    return layout.shape[1:], layout.dtype, layout.full_scale, layout.multiband, layout.curve, layout.profile


# Which files make one set


@contextmanager
def _parsed(file: File, stream: IO[bytes], in_set: bool = False) -> Iterator[Any]:
    master = _master(file.name) if in_set else None
    xml = Path(master).read_text("utf-8") if master and _is_xml(master) else None
    name = None if in_set else os.path.basename(file.name)
    # Micro-Manager's own indexes would join files a second way.
    with tifffile.TiffFile(stream, name=name, omexml=xml, _multifile=in_set, is_mmstack=False, is_ndtiff=False) as tiff:
        # tifffile stops quietly at a broken link between pages, which would drop the rest of a stack.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        link = tiff.filehandle.read(tiff.tiff.offsetsize)
        is_link_broken = (any(link) and not tiff.is_scanimage) or len(link) < tiff.tiff.offsetsize
        if not tiff.pages or is_link_broken or lost_description(tiff):
            raise ValueError("it is truncated")
        yield tiff


def _leader(file: File, tiff: Any) -> str | None:
    """The file through which a set is read, whichever of them is given. None for a file that stands alone."""
    if not tiff.is_ome or not (path := file.path):
        return None
    master = _master(path, tiff.ome_metadata)
    if master and not os.path.exists(master):
        raise ValueError(f"its OME set lacks {os.path.basename(master)}")
    names = list(dict.fromkeys(_attribute("FileName", _ome_xml(master) if master else tiff.ome_metadata)))
    if len(names) < (1 if master else 2):
        return None
    folder = os.path.dirname(path)
    if missing := [name for name in names if not os.path.exists(os.path.join(folder, name))]:
        raise ValueError(f"its OME set lacks {some_of(missing)}")
    first = os.path.join(folder, names[0])
    master = master or _master(first)
    return master if master and not _is_xml(master) else first


def _master(path: str, xml: str | None = None) -> str | None:
    """Where a file's OME metadata are, if not in itself."""
    names = _attribute("MetadataFile", _ome_xml(path) if xml is None else xml)
    return os.path.join(os.path.dirname(path), names[0]) if names else None


def _is_xml(path: str) -> bool:
    return path.lower().endswith((".ome", ".xml"))


def _ome_xml(path: str) -> str:
    return Path(path).read_text("utf-8") if _is_xml(path) else str(tifffile.tiffcomment(path))


def _attribute(name: str, xml: str) -> list[str]:
    return [html.unescape(value) for _, value in re.findall(rf"""\s{name}=(["'])(.*?)\1""", xml)]


# Which pages are pictures


def _series(file: File, tiff: Any, options: ReadOptions, closing: ExitStack) -> list[Series]:
    """`closing` gets the other files that the series need."""
    found = _found(file, tiff, options)
    pictures: list[Series] = []
    for each in found:
        if each.key.parent.filehandle.closed:
            each.key.parent.filehandle.open()  # which the set's first file closes
        if not _is_mask(each.key):
            pictures.append(each)
        elif masked := [picture for picture in pictures if picture.extent == each.extent]:
            masked[-1].masks.append(each.key)
    pictures = pictures or found
    pictures = [each for each in pictures if not each.key.is_reduced] or [max(pictures, key=lambda each: each.key.size)]
    if (path := file.path) and os.path.exists(f"{path}.msk"):
        mask = closing.enter_context(tifffile.TiffFile(f"{path}.msk")).pages.first
        if mask.shaped[2:4] != pictures[0].extent:
            raise ValueError(
                f"its .msk file is {format_shape(mask.shaped[2:4])}, and it is {format_shape(pictures[0].extent)}"
            )
        pictures[0].masks.append(mask)
    for each in pictures:
        each.check_whole()
    return pictures


def _found(file: File, tiff: Any, options: ReadOptions) -> list[Series]:
    """Every page, in the series that the file describes, or else in runs of like ones."""
    # Written one by one, each page has a description of its own, and tifffile takes quadratic time over those.
    by_one = tiff.is_shaped and _describes_itself(tiff.pages.first)
    if not by_one and (described := _described(tiff)):
        return [Series(file, options, each.keyframe, each) for each in described]
    runs = list(like_pages(tiff))
    if by_one and not all(_describes_itself(run[0]) for run in runs) and (described := _described(tiff)):
        return [Series(file, options, each.keyframe, each) for each in described]
    if any(_is_mask(run[0]) for run in runs):  # each page may have its own
        runs = [[page.aspage()] for run in runs for page in run]
    return [Series(file, options, run[0], _stack_of(run)) for run in _with_subifds(tiff, runs)]


def _is_mask(page: Any) -> bool:
    return bool(page.is_mask or page.photometric == PHOTOMETRIC.MASK)


def _stack_of(run: list[Any]) -> Any:
    key = run[0]
    return tifffile.TiffPageSeries(run, (len(run), *key.shape), key.dtype, f"I{key.axes}") if len(run) > 1 else None


def _described(tiff: Any) -> list[Any]:
    """tifffile's series, where the file describes some. Elsewhere it guesses, and takes small pages for previews."""
    if not any(getattr(tiff, f"is_{kind}", False) for kind in DESCRIBED + SLIDES):
        return []
    series = tiff.series
    if series[0].kind in DESCRIBED + SLIDES:
        return list(series if series[0].kind in DESCRIBED[:2] else series[:1])
    # tifffile has set the description aside. Taking the pages as they come would turn channels into images.
    if tiff.is_imagej and _lacks_imagej_planes(tiff):
        raise ValueError("it is truncated")
    if tiff.is_ome and tiff.pages.is_multipage and not _is_part_of_set(tiff.ome_metadata):
        raise ValueError("its OME metadata are damaged")
    return []


def _lacks_imagej_planes(tiff: Any) -> bool:
    """Whether the file is a stack with fewer pages than its description lists.

    A lone plane is no stack, though the program that saved it may have kept its stack's description.
    """
    listed = math.prod(tiff.imagej_metadata.get(axis, 1) for axis in ("frames", "slices", "channels"))
    # ImageJ gives a page to only the first plane of a large stack, and the others follow it.
    is_stack = tiff.pages.is_multipage or tiff.filehandle.size > end_of(tiff.pages.first) + MOST_PADDING
    return bool(is_stack and listed > len(tiff.pages))


def _is_part_of_set(xml: str) -> bool:
    return bool(_attribute("MetadataFile", xml)) or len(set(_attribute("FileName", xml))) > 1


def _describes_itself(page: Any) -> bool:
    """As each page does when tifffile writes them one by one."""
    text = page.shaped_description or ""
    return text.startswith("{") and tuple(json.loads(text)["shape"]) == page.shape


def _with_subifds(tiff: Any, runs: Iterable[list[Any]]) -> Iterator[list[Any]]:
    for run in runs:
        yield run
        for number, offset in enumerate(run[0].subifds or ()):
            if 8 <= offset < tiff.filehandle.size:
                tiff.filehandle.seek(offset)
                child = tifffile.TiffPage(tiff, (run[0].index, number))
                if child.imagewidth >= run[0].imagewidth:  # a smaller one is a preview, marked or not
                    yield [child]


@dataclass(eq=False)
class Series:
    """Pages with the same tags, and how they make images."""

    file: File
    options: ReadOptions
    key: Any
    """The page that has the tags."""
    described: Any = None
    """tifffile's series; None for a page that stands alone."""
    masks: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        whole = self.described or self.key
        self.shape: Shape = whole.shape
        self.tagged: str = whole.axes
        self.kind: str = self.described.kind if self.described else ""
        self.extent: tuple[int, int] = self.key.shaped[2:4]

    def check_whole(self) -> None:
        for page in (self.key, *self.masks):
            check_whole(page)
        if self.described and self.offset is None and any(page is None for page in self.described):
            raise ValueError("some of the planes that its metadata list are missing")
        size = math.prod(self.shape) * self.key.dtype.itemsize if self.offset else 0
        if (self.offset or 0) + size > self.key.parent.filehandle.size:
            raise ValueError("it is truncated")

    @cached_property
    def offset(self) -> int | None:
        """Where all the pixels lie, if they do so uncompressed and in one piece."""
        if not self.key.is_final or self.key.dtype is None or (self.described and self.described.is_multifile):
            return None
        if self.key.parent is not (self.described or self.key).parent:  # in another file of the set
            return None
        return self.described.dataoffset if self.described else self.key.dataoffsets[0]  # type: ignore[no-any-return]

    @cached_property
    def axes(self) -> str:
        """As tagged, unless the setting or the shape of a bare array says otherwise."""
        shape, given, options = self.shape, self.options.axes, self.options
        # Saved as a bare array, bands last, an image becomes many narrow pages that only look like a stack.
        bare = self.tagged in ("QYX", "QQYX") and (
            options.color == "bands"
            or (shape[-1] < min(shape[-3:-1]) and (shape[-1] <= MOST_BANDS or shape[-2] == shape[-3]))
        )
        # `axes` may be meant for other files. It never turns the samples of a pixel into rows or columns.
        fits = given and len(given) == len(shape) > 2 and not (self.tagged.endswith("S") and given[-1] in "WT")
        if bare or fits:
            return axes_of(self.file.name, shape, options)
        axes = "".join(LETTERS.get(axis, "N") for axis in self.tagged)
        counting = [axis for axis, letter, n in zip(self.tagged, axes, shape, strict=True) if letter == "N" and n > 1]
        if options.clips and len(counting) > 1:
            names = " and ".join(counting) if "Q" not in counting else f"{len(counting)} axes"
            raise PatchwhiteError(
                f"{self.file.name} is a stack of {format_shape(shape)} along both {names}, "
                "and a clip has one such axis: "
                "save each volume or movie as its own file, or set axes to NTHW to make clips along the second"
            )
        return axes

    @cached_property
    def planes(self) -> Array | None:
        """(images, channels): the number of each plane. None if the pages are not what `axes` takes for planes."""
        own = [
            (n, LETTERS[axis]) for n, axis in zip(self.key.shape, self.key.axes, strict=True) if axis != "Z" and n > 1
        ]
        long = [(n, letter) for n, letter in zip(self.shape, self.axes, strict=True) if n > 1]
        if self.key.imagedepth > 1 and self.key.axes[0] == "S":
            long[-4], long[-3] = long[-3], long[-4]
        outer = long[: len(long) - len(own)]
        if long[len(outer) :] != own or any(letter not in "NC" for _, letter in outer):
            return None
        numbers = np.arange(math.prod(n for n, _ in outer)).reshape([n for n, _ in outer])
        order = sorted(range(len(outer)), key=lambda axis: outer[axis][1] == "C")
        return numbers.transpose(order).reshape(math.prod(n for n, letter in outer if letter == "N"), -1)

    @property
    def count(self) -> int:
        return 1 if self.planes is None else len(self.planes)

    @cached_property
    def samples(self) -> Samples:
        tiff, channels = (self.described or self.key).parent, 1 if self.planes is None else self.planes.shape[1]
        depths = _attribute("SignificantBits", tiff.ome_metadata) if self.kind == "ome" else []
        depth = depths[tiff.series.index(self.described) if len(depths) == len(tiff.series) else 0] if depths else ""
        measured = self.options.as_stored or tiff.is_imagej or tiff.is_ome or tiff.is_lsm
        bands = self.options.color == "bands"
        return Samples.of(self.key, channels, measured, bands, int(depth) if depth.isdigit() else None)

    @cached_property
    def nodata(self) -> float | None:
        return nodata_of(self.key, self.file.path)

    @cached_property
    def orientation(self) -> int:
        turn = self.key.tags.valueof(ORIENTATION)
        return int(turn) if isinstance(turn, int) and 1 <= turn <= 8 else 1

    def layout(self, read: TiffReader) -> Layout:
        samples, key = self.samples, self.key
        dtype, full_scale = samples.pixel_type
        profile = key.tags.valueof(ICC_PROFILE)
        encoding = Encoding(None, identity) if dtype.kind == "f" else UNSTATED
        if isinstance(profile, bytes):
            encoding = by_icc(profile)
        curve = encoding.curve_for(self.options)
        if self.planes is None:
            take, chunks = BareArray(read, self.key.offset), (1,) * len(self.shape) if self.offset else None
            layout = array_layout(self.shape, key.dtype, self.axes, self.options, take, chunks, self.nodata is not None)
            return replace(
                layout, full_scale=full_scale if dtype == key.dtype else None, curve=curve, profile=encoding.name
            )
        colors = samples.channels - (samples.alpha is not None)
        # Three pages that the user calls channels are RGB, as an array's would be.
        rgb = samples.is_color or "C" in {
            letter for letter, axis in zip(self.axes, self.tagged, strict=True) if axis not in "CS"
        }
        all_valid = samples.alpha is None and self.nodata is None and not self.masks and dtype.kind != "f"
        chunks = None if self.orientation != 1 else (1, 1) if self.offset and not self.masks else piece_of(key)
        shape = (self.count, *turned_size(*self.extent, self.orientation), samples.channels)
        multiband = colors > 1 and not (colors == 3 and rgb)
        counting = sum(letter == "N" and n > 1 for letter, n in zip(self.axes, self.shape, strict=True))
        frames = self.shape[self.axes.rindex("N")] if self.options.clips and counting > 1 else None
        return Layout(
            shape,
            dtype,
            read,
            full_scale=full_scale,
            multiband=multiband,
            all_valid=all_valid,
            chunks=chunks,
            curve=curve,
            profile=encoding.name,
            frames=frames,
        )

    def read(self, indices: Array, region: Region | None) -> Stored:
        region = region or (slice(0, self.extent[0]), slice(0, self.extent[1]))
        samples, stored = self.samples, upright(self._stored(indices, region), self.orientation)
        pixels = samples.pixels(stored)
        tests = [upright(read_region(mask, 0, region)[None] != 0, self.orientation) for mask in self.masks]
        if self.nodata is not None:
            tests.append(~is_nodata(stored, self.nodata))
            if samples.alpha is not None:
                tests[-1][..., samples.alpha] = True
        alpha_last = samples.alpha is not None and samples.kept[-1] == samples.alpha
        if samples.alpha is not None and not alpha_last:
            tests.append(stored[..., samples.alpha, None] != 0)
        valid = np.ones(stored.shape[:3], bool) if tests else None
        for test in tests:
            for plane in np.moveaxis(test, -1, 0):
                valid &= plane
        marked = None
        if samples.space == PHOTOMETRIC.MINISWHITE:  # tifffile tags a mask as inverted, and means the stored numbers
            marked = partial(np.not_equal, stored[..., 0], 0)
        elif samples.palette is not None:
            partly = stored.shape[1:3] != self.extent and self.orientation == 1
            marked = partial(self._marked, pixels, stored[..., 0], indices if partly else None)
        return Stored(pixels, alpha_last, valid, marked)

    def _marked(self, colors: Array, stored: Array, part_of: Array | None) -> Array:
        whole = part_of is not None and _shows_black(self.file, self.options, self.key.offset, int(part_of[0]))
        return marked_by_palette(colors, stored, whole)

    def _stored(self, indices: Array, region: Region) -> Array:
        """(images, height, width, samples)"""
        assert self.planes is not None
        numbers, (separate, depth, *within) = self.planes[indices].ravel(), self.key.shaped
        if self.offset and (depth == 1 or separate == 1):
            raw = Raw(self.offset, (self.planes.size, separate, *within), self.stored_type)
            at = run_of(numbers) if (numbers[1:] > numbers[:-1]).all() else numbers
            planes = np.moveaxis(raw(self.file, (at, slice(None), *region, slice(None))), 1, -1)
            planes = planes[..., 0] if separate == 1 else planes[..., 0, :]
            planes = planes.astype(self.key.dtype, copy=False)
        else:
            pages, fill = self.described or [self.key], self.nodata or 0
            parts = [read_region(pages[number // depth], number % depth, region, fill) for number in numbers.tolist()]
            planes = parts[0][None] if len(parts) == 1 else np.stack(parts)
        channels = np.moveaxis(planes.reshape(len(indices), -1, *planes.shape[1:]), 1, 3)
        return channels.reshape(*channels.shape[:3], -1)

    @property
    def stored_type(self) -> np.dtype:
        return np.dtype(f"{self.key.parent.byteorder}{self.key.dtype.char}")


# Reading


@dataclass(frozen=True, slots=True)
class TiffReader:
    """Nothing here is particular to a file that stands alone, so like files share their layout."""

    options: ReadOptions
    leader: str | None = None
    """The path of the file through which a set is read."""
    first: int = 0
    """The number of the layout's first image among the file's."""

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        with self.opened(file) as (series, firsts):
            if len(series) == 1:
                return series[0].read(indices, region)
            runs = groupby((indices + self.first).tolist(), lambda index: bisect_right(firsts, index) - 1)
            parts = [series[at].read(np.array(list(run)) - firsts[at], region) for at, run in runs]
        return parts[0] if len(parts) == 1 else _joined(parts)

    def opened(self, file: File) -> AbstractContextManager[tuple[list[Series], list[int]]]:
        file.require_unchanged()
        return kept_open((file, self.options), partial(self._open, file))

    @contextmanager
    def _open(self, file: File) -> Iterator[tuple[list[Series], list[int]]]:
        file = on_disk(self.leader) if self.leader else file
        with file.open() as stream, _parsed(file, stream, bool(self.leader)) as tiff, ExitStack() as closing:
            series = _series(file, tiff, self.options, closing)
            yield series, list(accumulate((each.count for each in series), initial=0))


def _joined(parts: list[Stored]) -> Stored:
    def marked() -> Array:
        return np.concatenate([part.marked() if part.marked else part.pixels[..., :3].any(axis=3) for part in parts])

    return Stored.joined(parts)._replace(marked=marked if any(part.marked for part in parts) else None)


@remembered
def _shows_black(file: File, options: ReadOptions, page: int, index: int) -> bool:
    """Whether a palette image has a black pixel anywhere. It is searched band by band."""
    with TiffReader(options).opened(file) as (every, _):
        series = next(each for each in every if each.key.offset == page)
        (height, width), rows = series.extent, max(piece_of(series.key)[0] * (not series.offset), 64)
        bands = ((slice(top, min(top + rows, height)), slice(0, width)) for top in range(0, height, rows))
        return not all(series.read(np.array([index]), band).pixels[..., :3].any(axis=3).all() for band in bands)


@dataclass(frozen=True, slots=True)
class BareArray:
    """A series whose pages are not its images, as the array that it was saved from."""

    reader: TiffReader
    page: int
    """Where its first page is."""

    def __call__(self, file: File, index: Index) -> Array:
        with self.reader.opened(file) as (every, _):
            series = next(each for each in every if each.key.offset == self.page)
            take = Raw(series.offset, series.shape, series.stored_type) if series.offset else Whole(_load, self)
        values = take(series.file, index).astype(series.key.dtype, copy=False)
        return values if series.nodata is None else np.ma.MaskedArray(values, is_nodata(values, series.nodata))


def _load(file: File, array: BareArray) -> Array:
    with array.reader.opened(file) as (every, _):
        series = next(each for each in every if each.key.offset == array.page)
        values = np.empty(series.shape, series.key.dtype)
        for page, place in zip(series.described or [series.key], values.reshape(-1, *series.key.shaped), strict=True):
            place[...] = read_page(page, series.nodata or 0)
        return values
