"""JPEG, PNG, AVIF, WebP, GIF and BMP. Pillow reads the headers; imagecodecs keeps 16 bits and is faster."""

import io
import logging
from dataclasses import dataclass
from functools import partial
from typing import IO

import imagecodecs
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)
from PIL.ExifTags import Base

from patchwhite._arrays import Array
from patchwhite._io.axes import turned_size, upright
from patchwhite._io.source import Source, Stored, marked_by_palette
from patchwhite.settings import Settings

# The classes, not `Image.open`, whose process-wide size limit is below a phone's 200 megapixels.
OPENERS: dict[str, type[ImageFile.ImageFile]] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "png": PngImagePlugin.PngImageFile,
    "avif": AvifImagePlugin.AvifImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
    "gif": GifImagePlugin.GifImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
}
END_OF_JPEG = b"\xff\xd9"

# libpng remarks on harmless things, such as interlacing. They would be printed without a file name.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def describe_picture(name: str, path: str, kind: str, stream: IO[bytes], settings: Settings) -> Source:
    stream.seek(0)
    image = OPENERS[kind](stream)
    orientation = _orientation(image)
    channels = _channels(image)
    read: PictureReader | JpegReader = PictureReader(path, kind, image.mode == "P", orientation)
    if kind == "jpeg" and image.mode != "CMYK":
        luma = channels == 1 or (settings["color"] == "gray" and settings["nodata"] is None)
        read = JpegReader(path, stream.tell(), luma, orientation)
    shape = (1, *turned_size(image.height, image.width, orientation), channels)
    return Source(name, shape, read, solid=not image.has_transparency_data)


def _orientation(image: Image.Image) -> object:
    if image.format != "AVIF" and not {"exif", "xmp", "Raw profile type exif"} & image.info.keys():
        return None
    try:
        # The base method: the PNG plugin's own decodes the whole picture first.
        return Image.Image.getexif(image).get(Base.Orientation)
    except (SyntaxError, ValueError):
        return None  # viewers show a picture with broken metadata as it is stored


def _channels(image: ImageFile.ImageFile) -> int:
    if image.mode in ("P", "CMYK"):
        return 3
    # Pillow reports 16-bit gray with alpha as RGBA.
    return 2 if image.format == "PNG" and image.tile[0].args == "LA;16B" else len(image.getbands())


@dataclass(frozen=True, slots=True)
class JpegReader:
    path: str
    header_bytes: int
    luma: bool
    """Decode only the Y plane, which is BT.601 gray already."""
    orientation: object

    def __call__(self, _: Array) -> Stored:
        data = _contents(self.path)
        # The decoder fills what is missing with gray. A thumbnail in the header has an end mark of its own.
        if data.rfind(END_OF_JPEG, self.header_bytes) < 0:
            raise ValueError("it is truncated")
        pixels = imagecodecs.jpeg8_decode(data, outcolorspace="GRAYSCALE" if self.luma else "RGB")
        pixels = upright(np.atleast_3d(pixels)[None], self.orientation)
        return Stored(pixels, marked=lambda: pixels.max(axis=3) > 127)  # JPEG's ringing leaves few true zeros


@dataclass(frozen=True, slots=True)
class PictureReader:
    path: str
    kind: str
    indexed: bool
    orientation: object

    def __call__(self, _: Array) -> Stored:
        data = _contents(self.path)
        white = None
        if self.kind == "png":
            pixels = imagecodecs.png_decode(data)
        elif self.kind == "avif" and (bits := _avif_bits(data)) > 8:
            pixels, white = imagecodecs.avif_decode(data, index=0), 2.0**bits - 1
        else:
            image = OPENERS[self.kind](io.BytesIO(data))
            colors = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.asarray(image.convert(colors + "A" * image.has_transparency_data))
        pixels = upright(np.atleast_3d(pixels)[None], self.orientation)
        marked = partial(self._marked, data, pixels) if self.indexed else None
        return Stored(pixels, pixels.shape[3] in (2, 4), white, marked=marked)

    def _marked(self, data: bytes, colors: Array) -> Array:
        indices = upright(np.asarray(OPENERS[self.kind](io.BytesIO(data)))[None], self.orientation)
        # Where there is transparency, that tells the background, and no index does.
        return marked_by_palette(colors, np.ones_like(indices) if colors.shape[3] == 4 else indices)


def _contents(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # fewer system calls, each of which hands the GIL over
        return file.readall()


def _avif_bits(data: bytes) -> int:
    """Neither decoder reports the depth. It is two flags in the third byte of the av1C box."""
    flags = data[data.index(b"av1C") + 6]
    return 12 if flags & 0x20 else 10 if flags & 0x40 else 8
