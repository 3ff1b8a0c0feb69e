"""The exact moments of every patch of an image, without cutting them.

Let patches wrap around the image's edges. Then the product sum of two patch pixels over all positions is
the circular autocorrelation at their lag: one FFT. The true patches are all of these, less those that
wrap vertically, less those that wrap horizontally, plus those that wrap both ways. Zero padding to a fast
FFT size only adds more positions that count as wrapping.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchwhite._arrays import Array, Shape, peek, spans
from patchwhite._moments import Moments

TILE = 1024  # positions a side: larger images go tile by tile, which bounds memory


def pays_off(positions: int, patch: Shape) -> bool:
    """Whether this beats cutting an image's patches, given that it cuts the corner ones itself."""
    return len(patch) == 2 and positions > 2000 + 8 * patch[0] * patch[1]


def tiles(image: Array, patch: Shape) -> list[Array]:
    """Overlapping views that between them hold each patch of the image once."""
    rows, columns = (
        [slice(span.start, span.stop + side - 1) for span in spans(length - side + 1, TILE)]
        for length, side in zip(image.shape[:2], patch, strict=True)
    )
    return [image[down, across] for down in rows for across in columns]


def all_patch_moments(image: Array, patch: Shape) -> Moments:
    """The moments of every raw patch of a (height, width, channels) image.

    >>> all_patch_moments(np.arange(6.0).reshape(2, 3, 1), (2, 2)).mean
    array([0.5, 1.5, 3.5, 4.5])
    """
    from scipy.fft import next_fast_len

    height, width, channels = image.shape
    tops, lefts = height - patch[0] + 1, width - patch[1] + 1
    planes = np.zeros((channels, next_fast_len(height, True), next_fast_len(width, True)))
    inner = planes[:, :height, :width]
    offsets = peek(image).mean(axis=(0, 1), dtype=np.float64)  # any value near the mean keeps the digits
    np.subtract(np.moveaxis(image, -1, 0), offsets[:, None, None], out=inner)

    # Each term has the axes (row, column, channel) of one pixel, then those of the other.
    products = _all_wrapped(planes, patch)
    products -= _wrapping_down(planes, patch, tops)
    products -= _wrapping_down(planes.swapaxes(1, 2), patch[::-1], lefts).transpose(1, 0, 2, 4, 3, 5)
    size = patch[0] * patch[1] * channels
    corners = _wrapping_both_ways(planes, patch, tops, lefts).reshape(-1, size)
    scatter = products.reshape(size, size) + corners.T @ corners

    count = tops * lefts
    sums = _window(patch[0], height) @ inner @ _window(patch[1], width).T
    mean = np.moveaxis(sums, 0, -1).ravel() / count
    scatter -= np.outer(mean, count * mean)
    return Moments(count, mean + np.tile(offsets, patch[0] * patch[1]), scatter)


def _all_wrapped(planes: Array, patch: Shape) -> Array:
    from scipy import fft

    channels, height, width = planes.shape
    spectra = fft.rfft2(planes)
    down, across = np.arange(1 - patch[0], patch[0]), np.arange(1 - patch[1], patch[1])
    by_lag = np.empty((channels, channels, len(down), len(across)))
    for one, other in zip(*np.triu_indices(channels), strict=True):
        if one == other:
            # The power is real, so half of the lags give the rest, at half the cost.
            size = np.abs(spectra[one])
            lines = _hermitian_rows(fft.ihfft(np.square(size, out=size), axis=0), down, height)
        else:
            lines = fft.ifft(spectra[one].conj() * spectra[other], axis=0, overwrite_x=True)[down]
        by_lag[one, other] = fft.irfft(lines, width)[:, across]
        by_lag[other, one] = by_lag[one, other, ::-1, ::-1].copy()
    pairs = by_lag[:, :, _lags(patch[0])[:, :, None, None], _lags(patch[1])]
    return np.ascontiguousarray(pairs.transpose(2, 4, 0, 3, 5, 1))


def _hermitian_rows(half: Array, lags: Array, length: int) -> Array:
    """Rows of a transform of which only the first half is stored."""
    lags = lags % length
    mirrored = lags > length // 2
    rows = half[np.where(mirrored, length - lags, lags)]
    return np.where(mirrored[:, None], rows.conj(), rows)


def _wrapping_down(planes: Array, patch: Shape, tops: int) -> Array:
    """The products of the patches whose top row is `tops` or beyond, at every wrapped column."""
    from scipy import fft

    channels, height, width = planes.shape
    rows = (np.arange(tops, height)[:, None] + np.arange(patch[0])) - tops
    strip = planes[:, np.arange(tops, height + patch[0] - 1) % height]
    lines = fft.rfft(strip).transpose(2, 1, 0)[:, rows]
    lines = np.ascontiguousarray(lines).reshape(width // 2 + 1, len(rows), patch[0] * channels)
    size = patch[0] * channels
    ahead = np.zeros((patch[1], size, size))
    waves = _inverse_waves(width, patch[1])
    for some in spans(len(lines), 64):
        cross = lines[some].conj().swapaxes(1, 2) @ lines[some]
        ahead += np.dot(waves[:, some], cross.reshape(len(cross), -1)).real.reshape(ahead.shape)
    # A lag back is a lag ahead, seen from the other pixel.
    by_lag = np.concatenate([ahead[:0:-1].swapaxes(1, 2), ahead])
    pairs = by_lag.reshape(-1, patch[0], channels, patch[0], channels)[_lags(patch[1])]
    return pairs.transpose(2, 0, 3, 4, 1, 5)


@lru_cache(maxsize=16)
def _inverse_waves(length: int, lags: int) -> Array:
    """The rows of the inverse real FFT that give just the first lags."""
    frequencies = np.arange(length // 2 + 1)
    weights = np.where((frequencies == 0) | (2 * frequencies == length), 1, 2) / length
    roots = np.exp(2j * np.pi * np.arange(length) / length)
    waves: Array = weights * roots[np.outer(np.arange(lags), frequencies) % length]
    return waves


def _wrapping_both_ways(planes: Array, patch: Shape, tops: int, lefts: int) -> Array:
    _, height, width = planes.shape
    if tops == height or lefts == width:
        return np.zeros(0)
    rows = np.arange(tops, height + patch[0] - 1) % height
    columns = np.arange(lefts, width + patch[1] - 1) % width
    windows = sliding_window_view(planes[:, rows[:, None], columns], patch, axis=(1, 2))
    return np.moveaxis(windows, 0, -1)


def _lags(side: int) -> Array:
    """For each pair of patch pixels along an axis, the index of their lag."""
    return np.arange(side) - np.arange(side)[:, None] + side - 1


@lru_cache(maxsize=16)
def _window(side: int, length: int) -> Array:
    """Row i marks the image pixels that patch pixel i visits along an axis."""
    steps = np.arange(length) - np.arange(side)[:, None]
    marks: Array = (steps >= 0) & (steps <= length - side)
    return marks.astype(np.float64)
