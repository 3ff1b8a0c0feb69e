"""What pictures say of themselves: which way is up, and how their values encode light."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from patchwhite._arrays import Array, Curve, Shape
from patchwhite._formats.source import LAYOUTS_KEPT, Layout, Reader, ReadOptions

ORIENTATION = 274
XMP_ORIENTATION = re.compile(rb"""tiff:Orientation(?:=["']|>)([1-8])""")


def orientation_of(exif: bytes | None, xmp: bytes | None = None) -> int:
    """1 to 8. Viewers show a picture with broken metadata as it is stored."""
    if exif:
        exif = exif.removeprefix(b"Exif\0\0")
        order = "<" if exif.startswith(b"II") else ">"
        with suppress(struct.error, KeyError):
            (start,) = struct.unpack_from(f"{order}I", exif, 4)
            for entry in range(struct.unpack_from(f"{order}H", exif, start)[0]):
                tag, kind, _, value = struct.unpack_from(f"{order}HHI4s", exif, start + 2 + 12 * entry)
                if tag == ORIENTATION:
                    (turn,) = struct.unpack_from(order + {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}[kind], value)
                    return int(turn) if 1 <= turn <= 8 else 1
    return int(match[1]) if xmp and (match := XMP_ORIENTATION.search(xmp)) else 1


def boxes(stream: IO[bytes], start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The type of each box of an MP4 or JP2 file, and where its contents start and end."""
    while start + 8 <= end:
        stream.seek(start)
        (size, kind), header = struct.unpack(">I4s", stream.read(8)), 8
        if size == 1:
            size, header = int.from_bytes(stream.read(8)), 16
        stop = start + max(size, header) if size else end
        yield kind, start + header, stop
        start = stop


@dataclass(frozen=True, slots=True)
class Power:
    """ICC's parametric curve: (ax + b)^gamma + e from d on, and cx + f below."""

    gamma: float
    a: float = 1
    b: float = 0
    c: float = 0
    d: float = 0
    e: float = 0
    f: float = 0

    def __call__(self, x: Array) -> Array:
        power = np.maximum(self.a * x + self.b, 0) ** self.gamma + self.e
        light: Array = np.where(x >= self.d, power, self.c * x + self.f)
        return light


@dataclass(frozen=True, slots=True)
class Table:
    """Evenly spaced big-endian 16-bit values."""

    values: bytes

    def __call__(self, x: Array) -> Array:
        values = np.frombuffer(self.values, ">u2") / 65535
        return np.asarray(np.interp(x, np.linspace(0, 1, len(values)), values), x.dtype)


@dataclass(frozen=True, slots=True)
class PerChannel:
    """Red's, green's and blue's. Gray takes green's, and further channels stay as they are."""

    curves: tuple[Curve, ...]

    def __call__(self, x: Array) -> Array:
        if x.shape[-1] < 3:
            return self.curves[1](x)
        return np.concatenate([*(curve(x[..., at, None]) for at, curve in enumerate(self.curves)), x[..., 3:]], -1)


def identity(x: Array) -> Array:
    return x


def _pq(x: Array) -> Array:
    """BT.2100's, where 1 is 10,000 cd/m²."""
    root = np.maximum(x, 0) ** (32 / 2523)
    return np.asarray((np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305))


def _hlg(x: Array) -> Array:
    light: Array = np.where(x <= 0.5, x * x / 3, (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light


class Encoding(NamedTuple):
    """A profile's short name, and its way to linear light. Each is None where it is sRGB's."""

    name: str | None = None
    curve: Curve | None = None

    def curve_for(self, options: ReadOptions) -> Curve | None:
        """The curve, or None if linear light is not wanted. Files that differ only in it then share a layout."""
        return self.curve if options.linear else None


@lru_cache(LAYOUTS_KEPT)
def picture_layout(
    shape: Shape,
    dtype: np.dtype,
    read: Reader,
    encoding: Encoding,
    options: ReadOptions,
    *,
    full_scale: float | None,
    all_valid: bool = True,
) -> Layout:
    """The layout of a picture. Like pictures get the very same object, which is quick to make and to compare."""
    curve = encoding.curve_for(options)
    return Layout(shape, dtype, read, full_scale=full_scale, all_valid=all_valid, curve=curve, profile=encoding.name)


UNSTATED = Encoding()
SRGB = Power(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
SRGB_PRIMARIES = [[0.436, 0.222, 0.014], [0.385, 0.717, 0.097], [0.143, 0.061, 0.714]]  # XYZ under D50
# By their codes in ITU-T H.273.
PRIMARIES = {9: "BT.2020", 11: "DCI-P3", 12: "Display P3"}
TRANSFERS = dict.fromkeys(
    (1, 6, 11, 12, 14, 15), Encoding("BT.709", Power(1 / 0.45, 1 / 1.099, 0.099 / 1.099, 1 / 4.5, 0.081))
) | {
    4: Encoding("gamma 2.2", Power(2.2)),
    5: Encoding("gamma 2.8", Power(2.8)),
    7: Encoding("SMPTE 240M", Power(1 / 0.45, 1 / 1.1115, 0.1115 / 1.1115, 1 / 4, 0.0912)),
    8: Encoding("gamma 1.0", identity),
    16: Encoding("PQ", _pq),
    17: Encoding("SMPTE 428", Power(2.6, (52.37 / 48) ** (1 / 2.6))),
    18: Encoding("HLG", _hlg),
}
LINEAR = TRANSFERS[8]


def by_gamma(gamma: float) -> Encoding:
    return LINEAR if gamma == 1 else Encoding(f"gamma {gamma:.1f}", Power(gamma))


def by_codes(primaries: int, transfer: int) -> Encoding:
    name, curve = TRANSFERS.get(transfer, UNSTATED)
    return Encoding(" ".join(filter(None, [PRIMARIES.get(primaries), name])) or None, curve)


@lru_cache(32)
def by_icc(profile: bytes | None) -> Encoding:
    """sRGB is told by its numbers, since it goes by many names. Viewers ignore a broken profile."""
    if not profile:
        return UNSTATED
    try:
        entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * min(int.from_bytes(profile[128:132]), 200)])
        tags = {tag: profile[start : start + size] for tag, start, size in entries}
        name, space = _description(tags.get(b"desc", b"")), profile[16:20]
        if space not in (b"RGB ", b"GRAY"):
            return Encoding(name) if profile[36:40] == b"acsp" else UNSTATED
        keys = [b"kTRC"] if space == b"GRAY" else [b"rTRC", b"gTRC", b"bTRC"]
        if not all(key in tags for key in keys):
            return UNSTATED if name.startswith("sRGB") else Encoding(name, _gray_response(profile, len(keys)))
        curves, ramp = tuple(_tone_curve(tags[key]) for key in keys), np.linspace(0, 1, 52)
        with np.errstate(all="raise", under="ignore"):
            like_srgb = all(np.abs(curve(ramp) - SRGB(ramp)).max() < 0.001 for curve in curves)
        if not like_srgb:
            return Encoding(name, curves[0] if len(set(curves)) == 1 else PerChannel(curves))
        if space == b"GRAY":
            return UNSTATED
        primaries = np.array([struct.unpack_from(">3i", tags[key], 8) for key in (b"rXYZ", b"gXYZ", b"bXYZ")])
        return UNSTATED if np.abs(primaries / 65536 - SRGB_PRIMARIES).max() < 0.005 else Encoding(name)
    except struct.error, LookupError, ValueError, ArithmeticError, RuntimeError:
        return UNSTATED


def _description(tag: bytes) -> str:
    if tag.startswith(b"mluc"):
        size, start = struct.unpack_from(">II", tag, 20)
        text = tag[start : start + size].decode("utf-16-be", "replace")
    else:
        text = tag[12:].decode("latin-1")
    return text.partition("\0")[0].strip()[:60] or "unnamed profile"


def _tone_curve(tag: bytes) -> Curve:
    if tag.startswith(b"para"):
        kind = int.from_bytes(tag[8:10])
        gamma, *rest = (value / 65536 for value in struct.unpack_from(f">{(1, 3, 4, 5, 7)[kind]}i", tag, 12))
        if kind in (1, 2):
            a, b, floor = (*rest, 0)[:3]
            return Power(gamma, a, b, 0, -b / a, floor, floor)
        return Power(gamma, *rest)
    count = int.from_bytes(tag[8:12])
    if count > 1:
        return Table(tag[12 : 12 + 2 * count])
    return Power(int.from_bytes(tag[12:14]) / 256) if count else identity


def _gray_response(profile: bytes, channels: int) -> Curve:
    """For a profile of lookup tables, which has no tone curves: the luminance that it gives to each gray."""
    import imagecodecs

    ramp = np.linspace(0, 65535, 256).round().astype(np.uint16).repeat(channels).reshape(1, 256, channels)
    linear, space = imagecodecs.cms_profile("gray", gamma=1.0), "rgb" if channels == 3 else "gray"
    light = imagecodecs.cms_transform(
        ramp if channels == 3 else ramp[..., 0], profile, linear, colorspace=space, outcolorspace="gray", intent=1
    )
    return Table(light.astype(">u2").tobytes())
