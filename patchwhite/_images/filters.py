"""Whitening whole images: by a model's own filter, or by Olshausen and Field's."""

from dataclasses import dataclass
from functools import reduce
from numbers import Real

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Fit
from patchwhite._formats.open_files import OpenFiles
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.images import InputOptions, open_images
from patchwhite._inputs.preview import choose_slabs
from patchwhite._inputs.scale_check import check_scale
from patchwhite._inputs.walk import Inputs
from patchwhite._preprocessing.stack import Stack
from patchwhite._resolving import under_model
from patchwhite._threads import on_threads
from patchwhite.stages.sample import over_windows

TILE = 512
CUTOFF = 0.4  # cycles per pixel
ONE_OVER_F_VARIANCE = 0.1


def filter_image(image: Inputs, fit: Fit, weight: Array, bias: Array, max_value: float | None) -> Array:
    """One image, read as the fit read its own, through these filters. It is (h, w), or (h, w, c)."""
    options = InputOptions.of(under_model(fit.settings, {"max_value": max_value}), fit)
    with OpenFiles().in_use():
        catalog, reader = open_images([image], options)
        if catalog.n_images > 1:
            raise PatchwhiteError(f"filter_image takes one image, and this holds {catalog.n_images:,}")
        stack = reader.read(Batch.of(choose_slabs(catalog), [0]))
    if stack.ranges is not None:
        check_scale(catalog, reader, stack.ranges)
    white = correlate(weight, bias, stack, None)
    return white[..., 0] if white.shape[-1] == 1 else white


def correlate(weight: Array, bias: Array, stack: Stack, workers: int | None) -> Array:
    """Each pixel of a stack's one image becomes the output for the patch around it, by FFT of one tile at a time.

    Edges are reflected. A pixel whose patch holds an invalid one becomes NaN.
    """
    from scipy import fft

    image, valid, patch = stack.pixels[0], None if stack.valid is None else stack.valid[0], weight.shape[1:3]
    down, across = (
        np.pad(np.arange(length), (side // 2, (side - 1) // 2), mode="reflect")
        for length, side in zip(image.shape[:2], patch, strict=True)
    )
    size = [_tile_side(length, side) for length, side in zip(image.shape[:2], patch, strict=True)]
    out, sums = np.empty((*image.shape[:2], len(weight)), stack.conversion.dtype), weight.sum(axis=(1, 2))
    responses = fft.rfft2(np.moveaxis(weight, -1, 1).astype(out.dtype), size).conj()

    def filter_tile(tile: tuple[slice, slice]) -> None:
        rows = down[tile[0].start : tile[0].stop + patch[0] - 1]
        columns = across[tile[1].start : tile[1].stop + patch[1] - 1]
        known, target = None if valid is None else _take(valid, rows, columns), out[tile]
        planes = np.zeros((weight.shape[3], *size), out.dtype)
        inside = planes[:, : len(rows), : len(columns)]
        inside[...] = np.moveaxis(stack.conversion(_take(image, rows, columns)), -1, 0)
        offsets = (bias + sums @ _center(inside, known)).astype(out.dtype)
        spectra = fft.rfft2(planes)
        for channel, response in enumerate(responses):
            plane = fft.irfft2(reduce(np.add, response * spectra), size, overwrite_x=True)
            np.add(plane[: target.shape[0], : target.shape[1]], offsets[channel], out=target[..., channel])
        if known is not None:
            target[~over_windows(known, patch, np.logical_and)] = np.nan

    bands, strips = (spans(image.shape[axis], size[axis] - patch[axis] + 1) for axis in (0, 1))
    on_threads(filter_tile, [(band, strip) for band in bands for strip in strips], workers)
    return out


def _tile_side(length: int, side: int) -> int:
    """A length that transforms quickly, and leaves little of the last tile empty."""
    from scipy import fft

    count = -(-length // (max(TILE, 4 * side) - side + 1))
    return int(fft.next_fast_len(-(-length // count) + side - 1, True))


@dataclass(frozen=True)
class OneOverF:
    cutoff: float
    gain: float | None
    """None for the one that suits the images at hand."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise PatchwhiteError(f"{name} cannot be {value!r}: give a positive number")


def one_over_f_filter(cutoff: float, stack: Stack, workers: int | None) -> Array:
    """Each channel through f exp(-(f / cutoff)^4), not yet scaled. Invalid pixels become NaN."""
    from scipy import fft

    image, valid = stack.intensities()[0], None if stack.valid is None else stack.valid[0]
    height, width, channels = image.shape
    down, across = fft.fftfreq(height).astype(image.dtype), fft.rfftfreq(width).astype(image.dtype)
    out: Array = image.copy() if np.may_share_memory(image, stack.pixels) else image
    for channel in range(channels):
        _center(out[None, ..., channel], valid)
        spectrum = fft.rfft2(out[..., channel], workers=workers)
        for rows in spans(height, 64):
            squared = down[rows, None] ** 2 + across**2
            spectrum[rows] *= np.sqrt(squared) * np.exp(-((squared / cutoff**2) ** 2))
        # One axis at a time, in place and in bands: a large photograph's spectrum is never held twice.
        spectrum = fft.ifft(spectrum, axis=0, overwrite_x=True, workers=workers)
        for rows in spans(height, TILE):
            out[rows, :, channel] = fft.irfft(spectrum[rows], width, workers=workers)
        del spectrum
    if valid is not None:
        out[~valid] = np.nan
    return out


def variance_of(image: Array) -> float | None:
    """The variance over the pixels that are not NaN, without a copy of the image; None if all are."""
    count = total = squares = 0.0
    for rows in spans(len(image), 64):
        values = image[rows][~np.isnan(image[rows])].astype(np.float64)
        count, total, squares = count + len(values), total + values.sum(), squares + float(values @ values)
    return squares / count - (total / count) ** 2 if count else None


def common_gain(variances: list[float | None]) -> float:
    """The one factor that brings the images' mean variance to 0.1. Images without data do not count."""
    known = [variance for variance in variances if variance is not None]
    if not known:
        raise PatchwhiteError("no pixel is data: each is NaN, infinite, masked, nodata, transparent or in the border")
    if not any(known):
        raise PatchwhiteError("there is no variance to whiten: every image is constant")
    return float(np.sqrt(ONE_OVER_F_VARIANCE / np.mean(known)))


def _take(image: Array, rows: Array, columns: Array) -> Array:
    """A view, unless the tile is at an edge, where indices are reflected."""
    nearby = image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    if nearby.shape[:2] == (len(rows), len(columns)):
        return nearby
    taken: Array = nearby[rows - rows.min()].take(columns - columns.min(), axis=1)
    return taken


def _center(planes: Array, valid: Array | None) -> Array:
    """In place: remove each plane's rough mean, which would cost digits, and zero invalid pixels."""
    means = np.zeros(len(planes), planes.dtype)
    for index, plane in enumerate(planes):
        known = plane[::7] if valid is None else plane[valid]
        means[index] = known.mean(dtype=np.float64) if known.size else 0
        plane -= means[index]
        if valid is not None:
            plane[~valid] = 0
    return means
