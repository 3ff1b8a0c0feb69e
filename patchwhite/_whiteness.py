"""How white a model makes some patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from patchwhite._arrays import Array
from patchwhite.model import Model
from patchwhite.settings import Method

MeasuredOn = Literal["applied", "test split", "val split", "other images", "other region", "fitted"]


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
        """The range of the middle 90% of the variances."""
        low, high = np.percentile(self.variances, [5, 95])
        return float(low), float(high)


def coefficient_method(model: Model) -> Method:
    """The method that gives this model's whitened components, and does not rotate them back."""
    return "pca-cor" if model._options.standardize else "pca"


def whiteness_of(model: Model, patches: Array) -> Whiteness:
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


@dataclass(frozen=True)
class Check:
    """The whiteness of a job's model on patches that a fit did not see, if there were any."""

    measured_on: MeasuredOn
    n_images: int
    folds: list[Whiteness]

    @property
    def whiteness(self) -> Whiteness:
        return pooled(self.folds)
