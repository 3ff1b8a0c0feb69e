"""One module for each family of files. Each has `describe(file, options)`, which decodes nothing."""

import importlib
import os
import re

from patchwhite._io.source import File, Layout, ReadOptions, Source

# Pictures are told by their first bytes, since they are often misnamed.
SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<gif>GIF8)|(?P<bmp>BM)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<avif>....ftyp.{0,24}avi[fs])|(?P<heif>....ftyp)|(?P<pnm>P[1-6]\s)",
    re.DOTALL,
)
FAMILIES = {"tiff": "tiff", "heif": "heif", "pnm": "pnm"}
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf")
BY_SUFFIX = {".iml": "van_hateren", ".imc": "van_hateren"} | dict.fromkeys(ARRAY_SUFFIXES, "array_files")
PICTURE_SUFFIXES = ".png .apng .jpg .jpeg .jpe .jfif .mpo .tif .tiff .webp .avif .heic .heif .hif .bmp .gif"
SUFFIXES = {*PICTURE_SUFFIXES.split(), ".pnm", ".pbm", ".pgm", ".ppm", *BY_SUFFIX}
"""What a search takes."""
PASSED_OVER = {".jp2", ".jxl", ".exr", ".dng"}
"""Pictures and videos that a search counts and leaves."""
VIDEO_SUFFIXES = {".mp4", ".mov", ".mkv", ".webm", ".avi"}
"""What a search takes too, when clips are wanted."""
FORMAT_NAMES = "PNG, JPEG, TIFF, WebP, AVIF, HEIC, BMP, GIF, PNM, .iml, .imc, .npy, .npz, .mat and HDF5"


def describe_file(file: File, options: ReadOptions) -> list[Source]:
    """The images in a file: one source, or one for each size that it holds."""
    layouts, sources, count = _layouts(file, options), [], 0
    alone = len(layouts) == 1 and layouts[0].shape[0] == 1
    for layout in layouts:
        sources.append(Source(file, layout, None if alone else count))
        count += layout.shape[0]
    return sources


def _layouts(file: File, options: ReadOptions) -> list[Layout]:
    family = BY_SUFFIX.get(os.path.splitext(file.name)[1].lower())
    if family is None:
        with file.open() as stream:
            kind = _kind_of(stream.read(64))
            if kind not in FAMILIES:
                from patchwhite._io.formats.pictures import describe_picture

                return [describe_picture(kind, stream, options)]
        family = FAMILIES[kind]
    return list(importlib.import_module(f"{__name__}.{family}").describe(file, options))


def _kind_of(head: bytes) -> str:
    match = SIGNATURES.match(head)
    if not match:
        raise ValueError("it is not in a supported image format" if head else "it is empty")
    return str(match.lastgroup)
