"""PIL images, GIF and AVIF, and the frames of any animated picture."""

import io
import os
import re
import struct
from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import AvifImagePlugin, BmpImagePlugin, GifImagePlugin, Image, ImageFile, PngImagePlugin, WebPImagePlugin

from patchwhite._arrays import Array
from patchwhite._formats import SIGNATURES, describe_file
from patchwhite._formats.axes import turned_size, upright
from patchwhite._formats.colors import marked_by_palette
from patchwhite._formats.decoder import PictureDecoder, stack_of
from patchwhite._formats.files import Bytes, File
from patchwhite._formats.metadata import (
    ORIENTATION,
    UNSTATED,
    Encoding,
    by_codes,
    by_gamma,
    by_icc,
    identity,
    orientation_of,
    picture_layout,
)
from patchwhite._formats.open_files import kept_open
from patchwhite._formats.playback import Playback
from patchwhite._formats.source import (
    NO_STORED_FRAMES,
    Layout,
    Reader,
    ReadOptions,
    Region,
    Stored,
    decoding,
)

# The classes, not `Image.open`, whose process-wide size limit is below a phone's 200 megapixels.
OPENERS: dict[str, type[ImageFile.ImageFile]] = {
    "png": PngImagePlugin.PngImageFile,
    "avif": AvifImagePlugin.AvifImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
    "gif": GifImagePlugin.GifImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
}
DEEP_MODES = {"I": "i4", "F": "f4"} | dict.fromkeys(("I;16", "I;16L", "I;16B", "I;16N"), "u2")
GRAY_MODES = ("1", "L", "LA", "La", *DEEP_MODES)
METADATA_KEYS = frozenset(["exif", "xmp", "icc_profile", "gamma", "transparency"])  # those of `info` that are read
NUMBERED_MODES = {"P": 255.0, "1": 1.0}  # whose stored numbers are not what they show, with the largest of those
ALPHA_MODES = ("LA", "La", "PA", "RGBA", "RGBa")


def open_picture(kind: str, data: bytes) -> Any:
    return OPENERS[kind](io.BytesIO(b"".join(_without_texts(data)) if kind == "png" else data))


def _without_texts(png: bytes) -> Iterator[bytes]:
    """Pillow refuses long ones."""
    yield png[: (start := 8)]
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4])
        if png[start + 4 : start + 8] not in (b"tEXt", b"zTXt", b"iTXt", b"iCCP"):
            yield png[start:end]
        start = end


def describe_image(image: Image.Image, options: ReadOptions) -> tuple[Layout, Stored]:
    """A PIL image, as its file would be read. The layout has the pixels' description, and no way to read them again."""
    with decoding(str(getattr(image, "filename", None) or "a PIL image")):
        data = _unread_bytes(image)
        if not data or not SIGNATURES.match(data):
            image.load()  # which turns a TIFF upright
            orientation = _orientation(image)
            return layout_of(image, _no_file, orientation, options), stored_of(image, orientation, options.as_stored)
        source = describe_file(File("a PIL image", Bytes(data)), options._replace(axes=None))[0]
        shape = (source.layout.shape[0] if options.clips else 1, *source.layout.shape[1:])
        stored = source.layout.read(source.file, np.arange(shape[0]), None)
        return replace(source.layout, shape=shape, read=_no_file, chunks=None), stored


def plain_kind(image: Any) -> Hashable:
    """The mode and size of a loaded image whose `tobytes` are its pixels, with no more to know of it; else None."""
    plain = image._im is not None and image._exif is None and METADATA_KEYS.isdisjoint(image.info)
    return (image.mode, image.size) if plain and image.mode in ("L", "RGB") else None


def _unread_bytes(image: Any) -> bytes | None:
    """The file of an image that is just opened: not loaded, drafted or moved to another frame."""
    if not isinstance(image, ImageFile.ImageFile) or image._im is not None or image.decoderconfig or image.tell():
        return None
    if image.fp is None or getattr(image.fp, "closed", False):
        return Path(os.fsdecode(image.filename)).read_bytes() if image.filename else None
    place = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read()
    image.fp.seek(place)
    return data


def _no_file(file: File, indices: Array, region: Region | None) -> Stored:
    raise TypeError("a PIL image has no file to read")


def _orientation(image: Image.Image) -> int:
    if image._exif is not None and ORIENTATION in image._exif:  # the caller may have set it there
        return int(turn) if (turn := image._exif[ORIENTATION]) in range(1, 9) else 1
    xmp = image.info.get("xmp")
    return orientation_of(image.info.get("exif"), xmp.encode() if isinstance(xmp, str) else xmp)


def _encoding(image: Image.Image) -> Encoding:
    info = image.info
    if profile := info.get("icc_profile"):
        return by_icc(bytes(profile))
    if info.get("gamma") and "srgb" not in info:
        return by_gamma(1 / info["gamma"])
    return Encoding(None, identity) if image.mode == "F" else UNSTATED


def _dtype(image: Image.Image) -> np.dtype:
    # Pillow opens a 16-bit PGM as 32-bit integers.
    return np.dtype("u2" if (image.mode, image.format) == ("I", "PPM") else DEEP_MODES.get(image.mode, "u1"))


def layout_of(image: Image.Image, read: Reader, orientation: int, options: ReadOptions) -> Layout:
    channels, dtype = (1 if image.mode in GRAY_MODES else 3) + (image.mode in ALPHA_MODES), _dtype(image)
    width, height = image.size
    shape = (1, *turned_size(height, width, orientation), channels)
    if options.as_stored and image.mode in NUMBERED_MODES:
        return Layout((*shape[:-1], 1), dtype, read, full_scale=NUMBERED_MODES[image.mode])
    full_scale = float(np.iinfo(dtype).max) if dtype.kind == "u" else None
    all_valid = not (_is_transparent(image) or dtype.kind == "f")
    return picture_layout(shape, dtype, read, _encoding(image), options, full_scale=full_scale, all_valid=all_valid)


def _is_transparent(image: Image.Image) -> bool:
    return image.mode in ALPHA_MODES or image.has_transparency_data


def stored_of(image: Image.Image, orientation: int, as_stored: bool = False) -> Stored:
    def turned(pixels: Any) -> Array:
        return upright(np.atleast_3d(np.asarray(pixels))[None], orientation)

    if as_stored and image.mode in NUMBERED_MODES:
        return Stored(turned(image).astype(np.uint8))
    if image.mode in DEEP_MODES:
        pixels, key = turned(image).astype(_dtype(image), copy=False), image.info.get("transparency")
        return Stored(pixels, valid=None if key is None else pixels[..., 0] != key)
    alpha = _is_transparent(image)
    mode = ("L" if image.mode in GRAY_MODES else "RGB") + "A" * alpha
    pixels = turned(image if image.mode == mode else image.convert(mode))
    if image.mode != "P":
        return Stored(pixels, alpha)
    # Where there is transparency, that tells the background, and no index does.
    return Stored(
        pixels, alpha, marked=lambda: marked_by_palette(pixels, np.ones(1) if alpha else turned(image)[..., 0])
    )


def gif(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    image: Any = OPENERS["gif"](stream if options.clips else io.BytesIO(_undisposed(stream.read())))
    layout = layout_of(image, PictureReader("gif", options.as_stored), 1, options)
    if options.clips and image.n_frames > 1:  # later frames may bring colors
        if options.as_stored:
            raise ValueError(NO_STORED_FRAMES)
        return [animated(replace(layout, shape=(*layout.shape[:3], 3)), "gif", image.n_frames, 1)]
    return [layout]


def _undisposed(data: bytes) -> bytes:
    """A GIF whose first frame is not cleared away afterwards: Pillow applies its size limit to that."""
    flags = int.from_bytes(data[10:11])
    extensions = re.compile(rb"(?:!\xff\x0bNETSCAPE2\.0.{5})?!\xf9\x04(.)", re.DOTALL)
    control = extensions.match(data, 13 + (6 << (flags & 7) if flags & 0x80 else 0))
    return data[: control.start(1)] + bytes([control[1][0] & ~0x1C]) + data[control.end() :] if control else data


@dataclass(frozen=True)
class StillReader(PictureDecoder):
    """For a WebP or AVIF of one frame, where Pillow would apply its size limit."""

    kind: str
    alpha: bool
    orientation: int

    def decode(self, files: list[bytes]) -> Stored:
        decode = (
            imagecodecs.avif_decode if self.kind == "avif" else partial(imagecodecs.webp_decode, hasalpha=self.alpha)
        )
        return stack_of(map(decode, files), self.orientation)._replace(alpha=self.alpha)


def avif(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    data = stream.read()
    image = open_picture("avif", data)
    orientation = _orientation(image)
    layout = layout_of(image, StillReader("avif", image.mode in ALPHA_MODES, orientation), orientation, options)
    # Neither decoder reports the depth, which is two flags in the av1C box, or the color codes.
    flags, codes = data[data.index(b"av1C") + 6], data.find(b"colrnclx", 0, data.find(b"mdat"))
    if codes > 0 and "icc_profile" not in image.info:
        encoding = by_codes(*struct.unpack_from(">HH", data, codes + 8))
        layout = replace(layout, curve=encoding.curve_for(options), profile=encoding.name)
    if flags & 0x40:
        layout = replace(layout, dtype=np.dtype("u2"), full_scale=4095.0 if flags & 0x20 else 1023.0)
    count = image.n_frames
    return [animated(layout, "avif", count if options.clips else 1, orientation) if count > 1 else layout]


@dataclass(frozen=True, slots=True)
class PictureReader:
    kind: str
    as_stored: bool

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        data = _undisposed(file.read()) if self.kind == "gif" else file.read()
        return stored_of(open_picture(self.kind, data), 1, self.as_stored)


def animated(first: Layout, kind: str, count: int, orientation: int) -> Layout:
    """The layout of so many frames like the first."""
    mode = ("L" if first.shape[3] < 3 else "RGB") + "A" * (not first.all_valid)
    read = AnimationReader(kind, mode, first.dtype.itemsize > 1, first.shape[1:3], orientation, count > 1)
    return replace(first, shape=(count, *first.shape[1:]), read=read)


@dataclass(frozen=True, slots=True)
class AnimationReader:
    """Frames as a viewer shows them, each drawn over those before it."""

    kind: str
    mode: str
    deep: bool
    extent: tuple[int, ...]
    orientation: int
    several: bool

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        def playback() -> nullcontext[Playback]:
            return nullcontext(Playback(partial(self._play, file.read()), self._convert))

        file.require_unchanged()
        with kept_open((file, self), playback) if self.several else playback() as frames:
            pixels = frames.take(indices)
        return Stored(upright(pixels, self.orientation), pixels.shape[3] in (2, 4))

    def _play(self, data: bytes, key: int) -> Iterator[Any]:
        if self.deep:
            # Pillow has only 8 bits. All the frames are decoded, since asking for one of an AVIF overruns a buffer.
            frames = imagecodecs.avif_decode(data) if self.kind == "avif" else imagecodecs.apng_decode(data)
            height, width = turned_size(self.extent[0], self.extent[1], self.orientation)
            one = frames.shape[:2] == (height, width) and frames.size <= 4 * height * width and frames.ndim < 4
            yield from [frames] if one else frames
            return
        image = open_picture(self.kind, data)
        for index in range(getattr(image, "default_image", 0), image.n_frames):  # an APNG's stand-in is no frame
            image.seek(index)
            yield image

    def _convert(self, frame: Any) -> Array:
        return np.atleast_3d(frame if self.deep else np.asarray(frame.convert(self.mode)))
