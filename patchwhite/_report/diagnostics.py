"""Measurements of what a whitening does to some data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._moments import Moments
from patchwhite.settings import Method, Settings
from patchwhite.stages.pca import Basis, FitOptions

if TYPE_CHECKING:
    from patchwhite.model import Model


@dataclass(frozen=True)
class Whiteness:
    """How far the covariance of some whitened rows is from what the model aims at."""

    count: int
    components: Array
    """Their numbers, from 1."""
    variances: Array
    targets: Array
    """1, or less where epsilon holds a gain back."""
    standard_errors: Array
    error: float
    """The root mean square miss of the variance along any direction, as a share of its target, less `noise`."""
    noise: float
    """What a perfect model would miss by, from the finite number of rows alone."""

    @property
    def span(self) -> tuple[float, float]:
        """Of the middle 90% of the variances."""
        low, high = np.percentile(self.variances, [5, 95])
        return float(low), float(high)


def coefficient_method(model: "Model") -> Method:
    """The method that gives this model's whitened components, and does not rotate them back."""
    return "pca-cor" if FitOptions.of(model.settings).standardize else "pca"


def whiteness_of(model: "Model", patches: Array) -> Whiteness:
    model = model.replace(method=coefficient_method(model)) if model.keeps_layout else model
    white = model.transform(patches, prepared=True)
    count, kept = len(white), model.basis.kept
    targets = model.eigenvalues[kept] * model.gains**2
    white = white if np.abs(white).max() < 1e8 else white.astype(np.float64)  # fourth powers must not overflow
    covariance, squares = (white.T @ white).astype(np.float64) / count, white**2
    # From the rows' own fourth moments: natural images are far too heavy-tailed for a Gaussian formula.
    noise = max(0.0, np.mean(squares.sum(axis=1, dtype=np.float64) ** 2) - np.sum(covariance**2)) / max(1, count - 1)
    miss, whole = np.sum((covariance - np.diag(targets)) ** 2), np.sum(targets**2)
    return Whiteness(
        count,
        np.arange(kept.start + 1, kept.stop + 1),
        covariance.diagonal(),
        targets,
        squares.std(axis=0) / np.sqrt(count),
        float(np.sqrt(max(0, miss - noise) / whole)),
        float(np.sqrt(noise / whole)),
    )


def pooled(folds: Sequence[Whiteness]) -> Whiteness:
    """The mean variances of the components that all folds have.

    Each fold is in the others' fits, so their misses cancel in that mean. The errors are therefore kept apart.
    """
    size, counts = min(len(fold.targets) for fold in folds), np.array([fold.count for fold in folds])
    shares = counts / counts.sum()
    return Whiteness(
        int(counts.sum()),
        folds[0].components[:size],
        shares @ [fold.variances[:size] for fold in folds],
        shares @ [fold.targets[:size] for fold in folds],
        np.sqrt(shares**2 @ [fold.standard_errors[:size] ** 2 for fold in folds]),
        float(np.sqrt(shares @ [fold.error**2 for fold in folds])),
        float(np.sqrt(shares**2 @ [fold.noise**2 for fold in folds])),
    )


def gains_under(model: "Model", basis: Basis, settings: Mapping[str, Any]) -> Array:
    """The gains that `model.replace` would have with this cut and these epsilons, without building its matrices."""
    return replace(model, basis=basis, settings=cast(Settings, {**model.settings, **settings})).gains


def covariances(model: "Model", most: int, moments: Moments | None = None) -> tuple[Array, Array]:
    """The covariance before and after whitening, for the first `most` features: of the fitted data, or of other."""
    statistics = replace(model._statistics, moments=moments) if moments else model._statistics
    before, rows = statistics.covariance(model.settings), model.whitening[:most]
    return before[:most, :most], rows @ before @ rows.T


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


def variances_along(model: "Model", mixes: Array) -> Array:
    """(rank, mixes): the variance that each component gives each mix of channels, a row of `mixes`."""
    vectors = model.basis.eigenvectors * model.basis.scale
    mixed = (vectors.reshape(-1, mixes.shape[1]) @ mixes.T).reshape(model.rank, -1, len(mixes))
    if mixed.shape[1] > 1:
        # A patch's mean is so strong that it is always kept, and would hide the loss of all detail.
        # But a small patch's mean color is about all the detail that color has in a photograph.
        mixed -= mixed.mean(axis=1, keepdims=True) * ((mixes.sum(axis=1) != 0) | (mixed.shape[1] >= 64))
    variances: Array = np.einsum("cpm,cpm->cm", mixed, mixed) * model.eigenvalues[: model.rank, None]
    return variances
