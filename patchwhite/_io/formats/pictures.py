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
from patchwhite._io.source import File, Layout, ReadOptions, Region, Stored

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


def describe_picture(kind: str, stream: IO[bytes], options: ReadOptions) -> Layout:
    stream.seek(0)
    image = OPENERS[kind](stream)
    orientation, channels, bits = _orientation(image), _channels(image), 8
    read: PictureReader | JpegReader = PictureReader(kind, image.mode == "P", orientation)
    if kind == "jpeg" and image.mode != "CMYK":
        read = JpegReader(stream.tell(), channels == 1 or options.luma, orientation)
    elif kind == "png" and "16" in str(image.tile[0].args):
        bits = 16
    elif kind == "avif":
        stream.seek(0)
        bits = _avif_bits(stream.read())
    shape, dtype = (1, *turned_size(image.height, image.width, orientation), channels), "u2" if bits > 8 else "u1"
    return Layout(shape, np.dtype(dtype), read, 2.0**bits - 1, all_valid=not image.has_transparency_data)


def marked_by_palette(colors: Array, indices: Array) -> Array:
    """Black is the background, wherever it stands in the palette. Without black, the first color is, unless white."""
    shown = np.asarray(colors[..., :3].any(axis=3))
    if not shown.all():
        return shown
    high_bytes = colors[..., :3] >> 8 * (colors.itemsize - 1)  # a TIFF's palette has 16 bits
    return np.asarray((indices != 0) | (high_bytes == 255).all(axis=3))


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
    header_bytes: int
    luma: bool
    """Decode only the Y plane, which is BT.601 gray already."""
    orientation: object

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        data = file.read()
        # The decoder fills what is missing with gray. A thumbnail in the header has an end mark of its own.
        if data.rfind(END_OF_JPEG, self.header_bytes) < 0:
            raise ValueError("it is truncated")
        pixels = imagecodecs.jpeg8_decode(data, outcolorspace="GRAYSCALE" if self.luma else "RGB")
        pixels = upright(np.atleast_3d(pixels)[None], self.orientation)
        return Stored(pixels, marked=lambda: pixels.max(axis=3) > 127)  # JPEG's ringing leaves few true zeros


@dataclass(frozen=True, slots=True)
class PictureReader:
    kind: str
    indexed: bool
    orientation: object

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        data = file.read()
        if self.kind == "png":
            pixels = imagecodecs.png_decode(data)
        elif self.kind == "avif" and _avif_bits(data) > 8:
            pixels = imagecodecs.avif_decode(data, index=0)
        else:
            image = OPENERS[self.kind](io.BytesIO(data))
            colors = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.asarray(image.convert(colors + "A" * image.has_transparency_data))
        pixels = upright(np.atleast_3d(pixels)[None], self.orientation)
        marked = partial(self._marked, data, pixels) if self.indexed else None
        return Stored(pixels, pixels.shape[3] in (2, 4), marked=marked)

    def _marked(self, data: bytes, colors: Array) -> Array:
        indices = upright(np.asarray(OPENERS[self.kind](io.BytesIO(data)))[None], self.orientation)
        # Where there is transparency, that tells the background, and no index does.
        return marked_by_palette(colors, np.ones_like(indices) if colors.shape[3] == 4 else indices)


def _avif_bits(data: bytes) -> int:
    """Neither decoder reports the depth. It is two flags in the third byte of the av1C box."""
    flags = data[data.index(b"av1C") + 6]
    return 12 if flags & 0x20 else 10 if flags & 0x40 else 8
