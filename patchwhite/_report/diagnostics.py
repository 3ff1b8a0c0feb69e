"""The numbers behind the charts."""

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._fitting import Fit
from patchwhite._moments.factored import Symmetric, along, corner


def covariances(model: Fit, most: int, before: Symmetric | None = None) -> tuple[Array, Array]:
    """A covariance, or else the fitted data's, before and after whitening, for the first `most` features."""
    if before is None:
        before = model._statistics.covariance(model._options)
    return corner(before, most), along(before, model.whitening[:most])


def correlation(covariance: Array, least: float = 0) -> Array:
    """A feature with no more than the `least` variance is constant, and correlates with nothing."""
    spreads = np.sqrt(np.where(covariance.diagonal() > least, covariance.diagonal(), 0))
    products = np.outer(spreads, spreads)
    ratios: Array = np.divide(covariance, products, out=np.zeros_like(covariance), where=products > 0)
    return ratios


def temporal_power(rows: Array, shape: Shape) -> tuple[Array, Array]:
    """Frequencies above zero in cycles per frame, and the clips' mean power at each."""
    spectra = np.fft.rfft(rows.reshape(len(rows), shape[0], -1).astype(np.float32), axis=1)[:, 1:]
    return np.fft.rfftfreq(shape[0])[1:], np.mean(spectra.real**2 + spectra.imag**2, axis=(0, 2))


def radial_power(rows: Array, shape: Shape) -> tuple[Array, Array]:
    """Frequencies above zero in cycles per pixel, and the patches' mean power in the ring at each."""
    height, width, channels = shape[-3:]
    planes = (
        np.moveaxis(rows.reshape(-1, height * width, channels), 2, 0).astype(np.float64).reshape(-1, height * width)
    )
    # One transform of the summed autocorrelation is several times faster than one of each patch.
    down, across = (np.subtract.outer(np.arange(side), np.arange(side)) % side for side in (height, width))
    lags = (down * width)[:, None, :, None] + across[:, None, :]
    autocorrelation = np.bincount(lags.ravel(), (planes.T @ planes).ravel()).reshape(height, width)
    power = np.fft.fft2(autocorrelation).real.ravel().clip(0) / planes.size
    radii = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)).ravel()
    side = max(height, width)
    rings = np.rint(radii * (side if side > 4 else 100)).astype(int)
    sizes = np.bincount(rings)
    used = np.flatnonzero(sizes)[1:]
    return np.bincount(rings, radii)[used] / sizes[used], np.bincount(rings, power)[used] / sizes[used]


def excess_kurtosis(values: Array) -> float:
    """0 for a Gaussian."""
    squares = np.square(values - values.mean(), dtype=np.float64)
    return float(np.mean(squares**2) / squares.mean() ** 2 - 3) if squares.any() else 0.0
