"""PCA: from a covariance to its eigenvectors, its numerical rank and the cut."""

from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite.settings import FitSettings

EPS64 = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Rounding:
    """How much variance can come from rounding alone."""

    products: float
    """The machine epsilon of the products behind the covariance."""
    values: Array
    """For each feature, the variance that storing its values adds."""


@dataclass(frozen=True)
class Spectrum:
    eigenvalues: Array
    """(d,), descending; exactly zero past the rank."""
    eigenvectors: Array
    """(rank, d)"""
    scale: Array
    """(d,): what each feature was divided by first."""

    @property
    def rank(self) -> int:
        return len(self.eigenvectors)


def decompose(covariance: Array, rounding: Rounding, most: int, *, standardize: bool) -> Spectrum:
    """The spectrum of the covariance, or of the correlation, with at most `most` real directions."""
    scale, noise = np.ones(len(covariance)), rounding.values
    if standardize:
        varies = covariance.diagonal() > noise
        scale = np.sqrt(np.where(varies, covariance.diagonal(), 1))
        covariance = covariance * np.outer(varies / scale, varies / scale)
        noise = varies * noise / scale**2
    values, vectors = np.linalg.eigh(covariance)
    values, vectors = values[::-1], vectors.T[::-1]

    # Each entry of the covariance is off by about epsilon times its size. The solver adds its own error.
    floor = 4 * rounding.products * np.linalg.norm(covariance.diagonal())
    floor += max(len(values), 16) * EPS64 * values[0]
    real = np.flatnonzero(values > floor + np.einsum("ij,ij,j->i", vectors, vectors, noise))[:most]
    eigenvalues = np.concatenate([values[real], np.zeros(len(values) - len(real))])
    return Spectrum(eigenvalues, _signed(vectors[real], tie=max(1e-9, 8 * rounding.products)), scale)


def _signed(vectors: Array, tie: float) -> Array:
    """Make each vector's largest entry positive; among entries that tie to rounding, the first."""
    sizes = np.abs(vectors)
    leaders = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - tie), axis=1)
    vectors *= np.sign(vectors[np.arange(len(vectors)), leaders])[:, None]
    return vectors


def components_for(eigenvalues: Array, variance: float) -> int:
    """The fewest components that hold at least this share of the variance.

    >>> components_for(np.array([4.5, 0.5, 0.0]), 0.9), components_for(np.array([4.5, 0.5, 0.0]), 1.0)
    (1, 2)
    """
    if variance == 1:
        return int(np.count_nonzero(eigenvalues))
    held = np.cumsum(eigenvalues)
    return int(np.searchsorted(held, variance * held[-1] * (1 - 1e-12))) + 1


def kept_range(spectrum: Spectrum, settings: FitSettings) -> slice:
    """Which eigenvectors the settings keep."""
    size, asked, skipped = len(spectrum.eigenvalues), settings["components"], settings["skip_components"]
    if asked and asked > size:
        raise PatchwhiteError(f"components is {asked}, but the data have only {size} dimensions")
    stop = min(asked or components_for(spectrum.eigenvalues, settings["variance"] or 1), spectrum.rank)
    if skipped >= stop:
        raise PatchwhiteError(
            f"skip_components is {skipped}, but the cut keeps only {stop} components: "
            "skip fewer, or raise variance or components"
        )
    return slice(skipped, stop)
