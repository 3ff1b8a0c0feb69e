"""One module for each family of files. Each has `describe(file, stream, options)`, which reads headers only."""

import importlib
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import IO, TYPE_CHECKING

import numpy as np

from patchwhite._formats.source import File, Layout, ReadOptions, Source, Stored, decoding

if TYPE_CHECKING:
    from PIL.Image import Image


def _suffixes(names: str) -> list[str]:
    return [f".{name}" for name in names.split()]


# Files are told by their first bytes, since they are often misnamed. A group is a module, or a module and a function.
SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<pictures__gif>GIF8)"
    rb"|(?P<pictures__bmp>BM)|(?P<pictures__webp>RIFF....WEBP)|(?P<pictures__avif>....ftyp.{0,24}avi[fs])"
    rb"|(?P<heif>....ftyp(?:hei[cxms]|hev[cxms]|m[is]f1))|(?P<pnm>P[1-6]\s)"
    rb"|(?P<jpeg2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)|(?P<array_files>\x93NUMPY|\x89HDF|MATLAB )"
    rb"|(?P<video>....(?:ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI )",
    re.DOTALL,
)
ARRAY_SUFFIXES = tuple(_suffixes("npy npz mat h5 hdf5 hdf"))
VIDEO_SUFFIXES = set(_suffixes("mp4 m4v mov mkv webm avi mpg mpeg mts m2ts wmv flv ogv 3gp y4m"))
"""What a search takes too, when clips are wanted."""
BY_SUFFIX = {".iml": "van_hateren", ".imc": "van_hateren"} | dict.fromkeys(ARRAY_SUFFIXES, "array_files")
SUFFIXES = {
    *_suffixes("png apng jpg jpeg jpe jfif mpo tif tiff webp avif heic heif hif bmp gif pnm pbm pgm ppm"),
    *_suffixes("jp2 j2k j2c jpc jpf jpx"),
    *BY_SUFFIX,
}
"""What a search takes."""
FOREIGN = {
    suffix: f"it is {what}, which patchwhite does not read: {remedy}"
    for names, what, remedy in [
        ("nii mgz nrrd mha mrc", "a NIfTI or like volume", "load it with nibabel or SimpleITK, and give the array"),
        ("dcm", "a DICOM file", "load it with pydicom, and give the array"),
        ("fits fit fts", "a FITS file", "load it with astropy, and give the array"),
        ("czi nd2 lif oib ims", "a microscope's own file", "convert it to OME-TIFF with Bio-Formats"),
        ("dng cr2 cr3 nef arw orf rw2 raf pef srw", "a camera's raw file", "develop it to a 16-bit TIFF"),
        ("jxl", "a JPEG XL picture", "convert it to PNG"),
        ("exr hdr pfm", "a high-dynamic-range picture", "convert it to a float TIFF"),
        ("psd xcf tga pcx dds qoi jxr sgi ras pam", "in a rare picture format", "convert it to PNG"),
        ("rda rds rdata", "an R data file", "save its array from R as HDF5"),
    ]
    for suffix in _suffixes(names)
}
PASSED_OVER = {*FOREIGN, *VIDEO_SUFFIXES, *_suffixes("svs ndpi scn qptiff lsm stk btf")} - {".rda", ".rds", ".rdata"}
"""Pictures and videos that a search counts and leaves."""
FORMAT_NAMES = "PNG, JPEG, JPEG 2000, TIFF, WebP, AVIF, HEIC, BMP, GIF, PNM, .iml, .imc, .npy, .npz, .mat and HDF5"


def describe_file(file: File, options: ReadOptions) -> list[Source]:
    """The images in a file: one source, or one for each size that it holds."""
    layouts, sources, count = _layouts(file, options), [], 0
    alone = len(layouts) == 1 and layouts[0].shape[0] == 1
    for layout in layouts:
        sources.append(Source(file, layout, None if alone else count))
        count += layout.shape[0]
    return sources


def _layouts(file: File, options: ReadOptions) -> list[Layout]:
    name = file.name.lower().removesuffix(".gz")
    suffix = name[name.rfind(".") :]
    with file.open() as stream:
        family = BY_SUFFIX.get(suffix) or _family(stream, suffix)
        layouts = _describer(family)(file, stream, options)
    if any(0 in layout.shape for layout in layouts):
        raise ValueError("its header gives it no pixels")
    return layouts


def _family(stream: IO[bytes], suffix: str) -> str:
    head = stream.read(64)
    stream.seek(0)
    match = SIGNATURES.match(head)
    if not head:
        raise ValueError("it is empty")
    # A raw file begins as a TIFF or a video does, and would give its preview.
    if suffix in FOREIGN and (not match or match.lastgroup in ("tiff", "video", "array_files")):
        raise ValueError(FOREIGN[suffix])
    if not match and suffix not in VIDEO_SUFFIXES:
        table = ". For a table of numbers, use `patchwhite table`" if suffix in (".csv", ".tsv", ".txt") else ""
        raise ValueError(f"it is not in a supported image format{table}")
    return str(match.lastgroup) if match else "video"


@cache
def _describer(family: str) -> Callable[[File, IO[bytes], ReadOptions], list[Layout]]:
    module, _, function = family.partition("__")
    return getattr(importlib.import_module(f"{__name__}.{module}"), function or "describe")  # type: ignore[no-any-return]


def describe_image(image: "Image", options: ReadOptions) -> tuple[Layout, Stored]:
    """A PIL image, as its file would be read. The layout has the pixels' description, and no way to read them again."""
    from patchwhite._formats import pictures

    name = str(getattr(image, "filename", None) or "a PIL image")
    with decoding(name):
        data = pictures.unread_bytes(image)
        if not data or not SIGNATURES.match(data):
            return pictures.describe_loaded(image, options)
        file = File("a PIL image", _Bytes(data))
        layout = _layouts(file, options._replace(axes=None))[0]
        count = layout.shape[0] if options.clips else 1
        stored = layout.read(file, np.arange(count), None)
        return replace(layout, shape=(count, *layout.shape[1:]), read=pictures.no_file, chunks=None), stored


@dataclass(frozen=True, eq=False)
class _Bytes:
    """The store of one file in memory."""

    data: bytes

    def open(self, file: File) -> IO[bytes]:
        return io.BytesIO(self.data)

    def path(self, file: File) -> None:
        return None
