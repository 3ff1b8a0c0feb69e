"""One module for each family of files. Each has `describe(name, path, settings)`, which decodes nothing."""

import importlib
import re
from pathlib import Path

from patchwhite._io.source import Source, decoding
from patchwhite.settings import Settings

# Pictures are told by their first bytes, since they are often misnamed.
SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<gif>GIF8)|(?P<bmp>BM)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<avif>....ftyp.{0,24}avi[fs])|(?P<heif>....ftyp)|(?P<pnm>P[1-6]\s)",
    re.DOTALL,
)
FAMILIES = {"tiff": "tiff", "heif": "heif", "pnm": "pnm"}
BY_SUFFIX = {".iml": "van_hateren", ".imc": "van_hateren"} | dict.fromkeys(
    [".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"], "array_files"
)
PICTURE_SUFFIXES = ".png .apng .jpg .jpeg .jpe .jfif .mpo .tif .tiff .webp .avif .heic .heif .hif .bmp .gif"
SUFFIXES = {*PICTURE_SUFFIXES.split(), ".pnm", ".pbm", ".pgm", ".ppm", *BY_SUFFIX}


def describe_file(name: str, path: str, settings: Settings) -> list[Source]:
    """The images in a file: one source, or one for each size that it holds."""
    file = Path(path)
    with decoding(name):
        if file.is_symlink() and not file.exists():
            raise ValueError("it is a link to nothing")
        family = BY_SUFFIX.get(file.suffix.lower())
        if family is None:
            with file.open("rb") as stream:
                kind = _kind_of(stream.read(64))
                if kind not in FAMILIES:
                    from patchwhite._io.formats.pictures import describe_picture

                    return [describe_picture(name, path, kind, stream, settings)]
            family = FAMILIES[kind]
        return list(importlib.import_module(f"{__name__}.{family}").describe(name, path, settings))


def _kind_of(head: bytes) -> str:
    match = SIGNATURES.match(head)
    if not match:
        raise ValueError("it is not in a supported image format" if head else "it is empty")
    return str(match.lastgroup)
