"""JPEG, at any depth. The header is walked here, in a tenth of the time that Pillow takes."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.axes import turned_size
from patchwhite._formats.colors import from_cmyk
from patchwhite._formats.decoder import PictureDecoder, stack_of
from patchwhite._formats.files import File
from patchwhite._formats.metadata import by_icc, orientation_of, picture_layout
from patchwhite._formats.source import Layout, ReadOptions, Stored

try:
    import simplejpeg
except ModuleNotFoundError:  # it has no wheel for some platforms
    simplejpeg = None

FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
PROGRESSIVE, LOSSLESS = (0xC2, 0xCA), (0xC3, 0xCB)
APP1, APP2, SCAN = 0xE1, 0xE2, 0xDA
WANTED = FRAMES | {APP1, APP2}
END = b"\xff\xd9"
DAMAGE = re.compile("premature end|bad (Huffman|arithmetic) code|instead of RST|Inconsistent progression", re.I)
DAMAGED = "it is truncated or damaged"


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    frame, exif, xmp, icc = None, None, None, []
    for marker, body in _segments(stream):
        if marker in FRAMES:
            frame = marker, *struct.unpack_from(">BHHB", body)
        elif body.startswith(b"Exif\0"):
            exif = exif or body[6:]
        elif body.startswith(b"http://ns.adobe.com/xap/"):
            xmp = body
        elif body.startswith(b"ICC_PROFILE\0"):
            icc.append(body[12:])  # each part begins with its number
    if not frame or frame[4] not in (1, 3, 4) or not 2 <= frame[1] <= 16:
        raise ValueError("its header describes no gray, color or CMYK picture")
    process, bits, height, width, components = frame
    gray = components == 1 or (options.luma and not options.linear and process not in LOSSLESS)
    orientation = orientation_of(exif, xmp)
    colors = "GRAY" if gray else "RGB"
    read = JpegReader(process, bits, "CMYK" if components == 4 else colors, orientation)
    shape = (1, *turned_size(height, width, orientation), 1 if gray and components < 4 else 3)
    encoding = by_icc(b"".join(part[2:] for part in sorted(icc)) if icc else None)
    dtype = np.dtype("u2" if bits > 8 else "u1")
    return [picture_layout(shape, dtype, read, encoding, options, full_scale=2.0**bits - 1)]


def header_of(data: bytes) -> bytes:
    """A file up to its first scan. If that is a thumbnail's, `describe` refuses the result as truncated."""
    return data[: data.find(b"\xff\xda") + 4]


def _segments(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The segments that are of use, up to the first scan."""
    stream.seek(2)
    while len(head := stream.read(4)) == 4:
        marker, size = head[1], (head[2] << 8 | head[3]) - 2
        if head[0] != 0xFF or marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD8 or size < 0:
            stream.seek(-3, 1)  # padding or junk, which decoders pass over
        elif marker == SCAN:
            return
        elif marker in WANTED:
            yield marker, stream.read(size)
        else:
            stream.seek(size, 1)
    raise ValueError("it is truncated")


@dataclass(frozen=True)
class JpegReader(PictureDecoder):
    process: int
    bits: int
    colors: str
    """GRAY decodes only the Y plane, which is BT.601 gray already."""
    orientation: int

    def decode(self, files: list[bytes]) -> Stored:
        decode = self._strictly if simplejpeg and self.bits == 8 else self._leniently
        stored = stack_of(map(decode, files), self.orientation)
        pixels, top = stored.pixels, 2**self.bits - 1
        if self.colors == "CMYK":
            pixels = from_cmyk(top - pixels, top)  # Adobe stores the inks inverted, and the others followed
        # JPEG's ringing leaves few true zeros.
        return stored._replace(pixels=pixels, marked=lambda: pixels.max(axis=3) > top // 2)

    def _strictly(self, data: bytes) -> Array:
        """simplejpeg stops at libjpeg's first warning, even one about something harmless, such as padding."""
        try:
            return simplejpeg.decode_jpeg(data, self.colors)  # type: ignore[no-any-return]
        except ValueError as error:
            # In a progressive file, much spare data is the rest of a scan whose start is lost.
            spare = self.process in PROGRESSIVE and re.search(r"\d{3} extraneous", str(error))
            if spare or DAMAGE.search(str(error)):
                raise ValueError(DAMAGED) from error
        return self._leniently(data)

    def _leniently(self, data: bytes) -> Array:
        import imagecodecs

        def decode(data: bytes) -> Array:
            colors = None if self.process in LOSSLESS else self.colors.replace("GRAY", "GRAYSCALE")
            return np.atleast_3d(imagecodecs.jpeg_decode(data, outcolorspace=colors))

        list(_segments(stream := io.BytesIO(data)))  # a thumbnail in the header has an end mark of its own
        if (end := data.find(END, stream.tell())) < 0:
            raise ValueError(DAMAGED)
        pixels = decode(data)
        # This decoder paints mid-gray where the data ran out. If they did, more data change the picture.
        gray_end = np.abs(pixels[-1, -1].astype(int) - 2 ** (self.bits - 1)).max() <= 1
        if gray_end and not np.array_equal(pixels, decode(data[:end] + bytes(range(255)) * 16 + END)):
            raise ValueError(DAMAGED)
        return pixels
