"""One module for each family of files. Each has `describe(file, stream, options)`, which reads headers only."""

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import IO, Any

from patchwhite._formats.decoder import PictureDecoder
from patchwhite._formats.files import Bytes, File
from patchwhite._formats.source import LAYOUTS_KEPT, Layout, ReadOptions, Source
from patchwhite._names import IN_MEMORY


def _suffixes(names: str) -> list[str]:
    return [f".{name}" for name in names.split()]


# Files are told by their first bytes, since they are often misnamed. A group is a module, or a module and a function.
SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<pictures__gif>GIF8)"
    rb"|(?P<bmp>BM)|(?P<webp>RIFF....WEBP)|(?P<pictures__avif>....ftyp.{0,24}avi[fs])"
    rb"|(?P<heif>....ftyp(?:hei[cxms]|hev[cxms]|m[is]f1))|(?P<pnm>P[1-6]\s)"
    rb"|(?P<jpeg2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)|(?P<array_files>\x93NUMPY|\x89HDF|MATLAB )"
    rb"|(?P<video>....(?:ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI )",
    re.DOTALL,
)
PLAIN_HEADER = 2048  # bytes: a longer one has metadata, which differ from file to file
WITH_HEADERS = {b"\xff\xd8": "jpeg", b"\x89P": "png", b"RI": "webp", b"BM": "bmp", b"P5": "pnm", b"P6": "pnm"}
"""The families that have `header_of`, by their first bytes."""
READ_IN_PARTS = ("tiff", "video", "array_files")
"""The families that may need a file's path, to map it or to find those that go with it. Others need just its bytes."""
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
    with file.open() as stream:
        return sources_of(file, layouts_of(file, stream, family_of(file.name, stream), options))


def sources_of(
    file: File, layouts: list[Layout], labels: Sequence[Any] = (), key_start: int = IN_MEMORY
) -> list[Source]:
    if len(layouts) == 1 and layouts[0].shape[0] == 1:
        return [Source(file, layouts[0], labels=labels, key_start=key_start)]
    firsts = accumulate((layout.shape[0] for layout in layouts), initial=0)
    return [
        Source(file, layout, first, labels=labels, key_start=key_start)
        for layout, first in zip(layouts, firsts, strict=False)
    ]


def layouts_of(file: File, stream: IO[bytes], family: str, options: ReadOptions) -> list[Layout]:
    layouts = _describer(family)(file, stream, options)
    for layout in layouts:
        if 0 in layout.shape:
            raise ValueError("its header gives it no pixels")
    return layouts


def layout_by_header(data: bytes, options: ReadOptions) -> Layout | None:
    """The layout of the file that begins with these bytes; None unless its header alone tells that.

    The pictures of a dataset mostly have the same header, byte for byte, so each header is parsed only once.
    """
    family = WITH_HEADERS.get(data[:2])
    if family is None or options.clips:
        return None
    header = format_module(family).header_of(data)
    return _parsed_header(header, options) if len(header) <= PLAIN_HEADER else None


@lru_cache(LAYOUTS_KEPT)
def _parsed_header(header: bytes, options: ReadOptions) -> Layout | None:
    try:
        layout = describe_file(File("a header", Bytes(header)), options)[0].layout
    except Exception:  # the whole file will tell what is wrong
        return None
    return layout if isinstance(layout.read, PictureDecoder) else None


def family_of(name: str, stream: IO[bytes]) -> str:
    """Which module describes the file of this name and these bytes."""
    name = name.lower().removesuffix(".gz")
    suffix = name[name.rfind(".") :]
    if suffix in BY_SUFFIX:
        return BY_SUFFIX[suffix]
    head = stream.read(64)
    stream.seek(0)
    match = SIGNATURES.match(head)
    if not head:
        raise ValueError("it is empty")
    # A raw file begins as a TIFF or a video does, and would give its preview.
    if suffix in FOREIGN and (not match or match.lastgroup in READ_IN_PARTS):
        raise ValueError(FOREIGN[suffix])
    if not match and suffix not in VIDEO_SUFFIXES:
        table = ". For a table of numbers, use `patchwhite table`" if suffix in (".csv", ".tsv", ".txt") else ""
        raise ValueError(f"it is not in a supported image format{table}")
    return str(match.lastgroup) if match else "video"


@cache
def _describer(family: str) -> Callable[[File, IO[bytes], ReadOptions], list[Layout]]:
    module, _, function = family.partition("__")
    return getattr(format_module(module), function or "describe")  # type: ignore[no-any-return]


@cache
def format_module(name: str) -> Any:
    """A module of this package. Each is imported late, and an import statement for every image would show."""
    return importlib.import_module(f"{__name__}.{name}")
