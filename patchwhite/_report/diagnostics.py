"""Measurements of what a whitening does to some data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from patchwhite._arrays import Array, Shape

if TYPE_CHECKING:
    from patchwhite.model import Model

MOST_COMPONENTS = 512


@dataclass(frozen=True)
class Whiteness:
    """How far the covariance of some whitened rows is from what the model aims at."""

    components: Array
    """Which were measured, counting from 1."""
    variances: Array
    targets: Array
    """1, or less where epsilon holds a gain back."""
    standard_errors: Array
    error: float
    """The root mean square, over the entries of the covariance."""
    noise: float
    """What `error` would be for a perfect model, from the finite number of rows alone."""


def whiteness_of(model: "Model", patches: Array) -> Whiteness:
    some = slice(None, None, -(-model.n_components // MOST_COMPONENTS))
    white = (model.rotate(patches, prepared=True) * model.gains)[:, some]
    count, size = white.shape
    targets = (model.eigenvalues[model.basis.kept] * model.gains**2)[some]
    covariance, squares = white.T @ white / count, white**2
    # From the rows' own fourth moments: natural images are far too heavy-tailed for a Gaussian formula.
    spread = max(0.0, np.mean(squares.sum(axis=1) ** 2) - np.sum(covariance**2))
    return Whiteness(
        np.arange(model.basis.kept.start + 1, model.basis.kept.stop + 1)[some],
        covariance.diagonal(),
        targets,
        squares.std(axis=0) / np.sqrt(count),
        float(np.linalg.norm(covariance - np.diag(targets))) / size,
        float(np.sqrt(spread / count)) / size,
    )


def covariances(model: "Model", most: int) -> tuple[Array, Array]:
    """The fitted data's covariance before and after whitening, for the first `most` features."""
    before, rows = model._statistics.covariance(model.settings), model.whitening[:most]
    return before[:most, :most], rows @ before @ rows.T


def radial_power(rows: Array, shape: Shape) -> tuple[Array, Array]:
    """Frequencies above zero in cycles per pixel, and the patches' mean power in the ring at each."""
    height, width, _ = shape
    spectra = np.fft.fft2(rows.reshape(-1, *shape).astype(np.float32), axes=(1, 2))
    power = np.mean(spectra.real**2 + spectra.imag**2, axis=(0, 3)).ravel() / (height * width)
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


def shares_kept(model: "Model", mixes: Array) -> Array:
    """For each mix of channels, a row of `mixes`, the share of its variance that the cut keeps."""
    vectors = model.basis.eigenvectors * model.basis.scale
    mixed = vectors.reshape(model.rank, -1, mixes.shape[1]) @ mixes.T
    if model._normalizer.remove_mean == "patch" and mixed.shape[1] > 1:
        # The patch's mean, once subtracted, is in every channel, and would hide the loss of a faint one.
        mixed -= mixed.mean(axis=1, keepdims=True) * (mixes.sum(axis=1) != 0)
    variances = np.square(mixed).sum(axis=1) * model.eigenvalues[: model.rank, None]
    total = variances.sum(axis=0)
    absent = total <= 1e-9 * total.max()
    return np.where(absent, 1, variances[model.basis.kept].sum(axis=0) / np.where(absent, 1, total))
