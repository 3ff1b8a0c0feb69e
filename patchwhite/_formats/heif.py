"""HEIC, at its full depth. libheif turns the picture upright itself."""

from typing import IO, Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.colors import unpremultiplied
from patchwhite._formats.files import File
from patchwhite._formats.metadata import by_codes, by_icc
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored


def _open(data: bytes) -> Any:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise ValueError(
            "it is a HEIC picture, and pillow-heif is not installed, as where it has no wheel: "
            "build that with pip install pillow-heif, or convert the picture to PNG"
        ) from None
    return pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    picture = _open(stream.read())
    (width, height), info, alpha = picture.size, picture.info, picture.has_alpha
    shape, bits = (1, height, width, (3 if picture.mode.startswith("RGB") else 1) + alpha), info["bit_depth"]
    encoding, codes = by_icc(info.get("icc_profile")), info.get("nclx_profile")
    if codes and not info.get("icc_profile"):
        encoding = by_codes(codes["color_primaries"], codes["transfer_characteristics"])
    dtype = np.dtype("u2" if bits > 8 else "u1")
    return [
        Layout(
            shape,
            dtype,
            _read,
            full_scale=2.0**bits - 1,
            all_valid=not alpha,
            curve=encoding.curve_for(options),
            profile=encoding.name,
        )
    ]


def _read(file: File, indices: Array, region: Region | None) -> Stored:
    picture = _open(file.read())
    pixels = np.atleast_3d(np.array(picture))[None]
    if picture.premultiplied_alpha:
        pixels[..., :-1] = unpremultiplied(pixels[..., :-1], pixels[..., -1:], 2 ** picture.info["bit_depth"] - 1)
    return Stored(pixels, picture.has_alpha)
