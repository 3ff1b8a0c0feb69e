"""What a TIFF page's samples mean: which are colors, bands or opacity, and which values are no data."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from patchwhite._arrays import Array
from patchwhite._formats.colors import from_cmyk, unpremultiplied

COLOR_SAMPLES: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
OPACITIES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
JPEGS = (6, 7, 33007, 34892)  # compressions
PHOTOMETRIC_TAG, YCBCR_WEIGHTS, YCBCR_RANGES, GDAL_NODATA = 262, 529, 532, 42113
NEAR_FLOAT32_LIMIT = 3.4028e38


@dataclass(frozen=True, slots=True)
class Samples:
    """A pixel's samples are its color, and then extra ones: at most one is its opacity, and the rest are bands."""

    space: int
    count: int
    dtype: np.dtype
    top: int
    """The stored value of white, full ink or full opacity."""
    alpha: int | None
    premultiplied: bool
    extras: bool
    """Whether the bands beyond the color and the opacity are kept."""
    palette: Array | None
    ranges: Array | None
    """Of Y, Cb and Cr."""

    @classmethod
    def of(cls, page: Any, channels: int, measured: bool, bands: bool, bits: int | None) -> Samples:
        """`channels` pages make one image. In `measured` data a color map, or an inverted one, is only for display."""
        space, count = _space(page, measured or channels > 1), page.samplesperpixel * channels
        extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        opacities = [(at, kind) for at, kind in extras if kind in OPACITIES and at >= COLOR_SAMPLES[space]]
        alpha, kind = opacities[0] if opacities and channels == 1 else (None, None)
        stored = page.bitspersample if isinstance(page.bitspersample, int) else 8 * page.dtype.itemsize
        top = 2 ** min(bits or stored, stored) - 1 if page.dtype.kind == "u" else 1
        palette = _palette(page) if space == PHOTOMETRIC.PALETTE else None
        ranges = _ycbcr_ranges(page) if space == PHOTOMETRIC.YCBCR else None
        keep = bands or channels > 1 or space in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        return cls(space, count, page.dtype, top, alpha, kind == EXTRASAMPLE.ASSOCALPHA, keep, palette, ranges)

    @property
    def is_color(self) -> bool:
        return self.space not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)

    @property
    def kept(self) -> list[int]:
        """The samples that follow the color."""
        return [at for at in range(COLOR_SAMPLES[self.space], self.count) if self.extras or at == self.alpha]

    @property
    def channels(self) -> int:
        return (3 if self.is_color else 1) + len(self.kept)

    @property
    def pixel_type(self) -> tuple[np.dtype, float | None]:
        if self.palette is not None:
            return self.palette.dtype, float(np.iinfo(self.palette.dtype).max)
        return self.dtype, float(self.top) if self.dtype.kind in "bu" and self.dtype.itemsize <= 2 else None

    @property
    def are_pixels(self) -> bool:
        """Whether they need no change, and all are kept."""
        plain = self.space in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and not self.premultiplied
        return plain and self.channels == self.count

    def pixels(self, stored: Array) -> Array:
        if self.are_pixels:
            return stored
        colors, extras = self._colors(stored[..., : COLOR_SAMPLES[self.space]]), stored[..., self.kept]
        if self.premultiplied and self.palette is None:
            colors = unpremultiplied(colors, stored[..., self.alpha, None], self.top)
        if self.palette is not None:
            extras = np.rint(extras * (np.iinfo(colors.dtype).max / self.top)).astype(colors.dtype)
        return np.concatenate([colors, extras], axis=-1) if self.kept else colors

    def _colors(self, stored: Array) -> Array:
        if self.palette is not None:
            return self.palette.take(stored[..., 0], axis=0, mode="clip")
        if self.ranges is not None:
            return _from_ycbcr(stored, self.ranges)
        if self.space == PHOTOMETRIC.SEPARATED:
            return from_cmyk(stored, self.top)
        if self.space == PHOTOMETRIC.MINISWHITE:
            return self.top - stored if stored.dtype.kind in "uf" else ~stored
        return stored


def _space(page: Any, measured: bool) -> int:
    space = page.photometric if PHOTOMETRIC_TAG in page.tags or page.photometric else PHOTOMETRIC.MINISBLACK
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ValueError(f"it holds {page.dtype or f'{page.bitspersample}-bit'} values")
    if space == PHOTOMETRIC.MASK or (measured and space in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)):
        return PHOTOMETRIC.MINISBLACK
    if space not in COLOR_SAMPLES:
        raise ValueError(f"its color space, {getattr(space, 'name', space)}, is not supported: convert it to RGB")
    if page.samplesperpixel < COLOR_SAMPLES[space]:
        return PHOTOMETRIC.MINISBLACK
    # JPEG's own decoder, and JPEG 2000's in a slide, gives RGB.
    decoded = page.compression in JPEGS and page.planarconfig == 1 and not page.extrasamples
    return PHOTOMETRIC.RGB if space == PHOTOMETRIC.YCBCR and (decoded or page.compression == 33003) else int(space)


def _palette(page: Any) -> Array:
    if page.colormap is None or page.dtype.kind not in "bu":
        raise ValueError("its palette is missing")
    colors = np.reshape(page.colormap, (3, -1)).T.astype(np.uint16)
    # 8-bit colors are put into the 16-bit table as they are, or times 256 or 257.
    if colors.max() <= 255:
        return colors.astype(np.uint8)
    return (colors >> 8).astype(np.uint8) if not (colors % 256).any() or not (colors % 257).any() else colors


def _ycbcr_ranges(page: Any) -> Array:
    def fractions(tag: int, default: list[float]) -> Array:
        stated = page.tags.valueof(tag, [(value, 1) for value in default])
        numerators, denominators = np.reshape(stated, (-1, 2)).T
        quotients: Array = numerators / np.maximum(denominators, 1)
        return quotients

    bt601 = [0.299, 0.587, 0.114]
    ranges = fractions(YCBCR_RANGES, [0, 255, 128, 255, 128, 255]).reshape(3, 2).T
    usual = np.allclose(fractions(YCBCR_WEIGHTS, bt601), bt601, atol=0.001) and (ranges[1] > ranges[0]).all()
    if page.is_subsampled or page.bitspersample != 8 or not usual:
        raise ValueError("its kind of YCbCr is not supported: convert it to RGB, as tiff2rgba does")
    return ranges


def _from_ycbcr(stored: Array, ranges: Array) -> Array:
    from PIL import Image

    full = (stored - ranges[0].astype("f4")) * ([255, 127, 127] / (ranges[1] - ranges[0])).astype("f4") + [0, 128, 128]
    data = np.rint(full.clip(0, 255)).astype(np.uint8).tobytes()
    image = Image.frombytes("YCbCr", (stored.shape[-2], len(data) // (3 * stored.shape[-2])), data)
    return np.asarray(image.convert("RGB")).reshape(stored.shape)


def nodata_of(page: Any, path: str | None) -> float | None:
    """GDAL's value, unless no pixel can have it. tifffile's own reading of the tag falls back to 0."""
    stated = page.tags.valueof(GDAL_NODATA, "")
    if path and os.path.exists(beside := f"{path}.aux.xml"):  # where GIS programs note it, to leave the file as it is
        noted = re.search(rb"<NoDataValue[^>]*>([^<]+)", Path(beside).read_bytes())
        stated = noted[1].decode("ascii", "replace") if noted else stated
    try:
        text = str(stated).replace(",", ".").strip()
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None
    if page.dtype.kind == "f":
        limit = float(np.finfo(page.dtype).max)
        return value if not abs(value) > limit else None if abs(value) > 1.0001 * limit else np.sign(value) * limit
    low, high = (0, 1) if page.dtype.kind == "b" else (np.iinfo(page.dtype).min, np.iinfo(page.dtype).max)
    return int(value) if low <= value <= high and value % 1 == 0 else None


def is_nodata(values: Array, nodata: float) -> Array:
    if values.dtype.kind == "f" and values.itemsize == 4 and abs(nodata) > NEAR_FLOAT32_LIMIT:
        return values > NEAR_FLOAT32_LIMIT if nodata > 0 else values < -NEAR_FLOAT32_LIMIT  # often printed too short
    return np.asarray(values == (values.dtype.type(nodata) if values.dtype.kind == "f" else nodata))
