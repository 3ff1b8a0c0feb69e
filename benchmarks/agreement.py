"""Whether the contenders of a race did the same job."""

from typing import NamedTuple

import numpy as np

import patchwhite as pw

SIZES_DIFFER = 1.15
SAMPLES_DIFFER = 1.15  # the factor between one eigenvalue of two samples
ROUNDING_DIFFERS = 1.002  # the same, of two float32 fits of one matrix


class Fitted(NamedTuple):
    """What a peer returns if it has fitted something."""

    rows: np.ndarray | None
    shares: np.ndarray
    """Its leading eigenvalues, as shares of the total variance. Peers work on 0-255, and patchwhite on 0-1."""


class Traits(NamedTuple):
    size: float | None
    """The sum of the squares of the rows."""
    shares: np.ndarray | None


def fitted(rows, eigenvalues):
    """From all the eigenvalues, descending."""
    return Fitted(rows, eigenvalues / eigenvalues.sum())


def traits_of(result):
    if isinstance(result, pw.Result):
        result = fitted(result.patches, result.model.eigenvalues)
    if isinstance(result, pw.Model):
        result = fitted(None, result.eigenvalues)
    rows, shares = result if isinstance(result, Fitted) else (result, None)
    if not isinstance(rows, np.ndarray):
        return Traits(None, shares)
    return Traits(float(np.mean(np.square(rows[:: 1 + len(rows) // 20_000], dtype=float))) * rows.size, shares)


def check_agreement(job, traits, same_rows):
    """Raise unless the rows agree in size, and the fits in the eigenvalues that hold 99% of the variance."""
    sizes = {name: each.size for name, each in traits.items() if each.size}
    if sizes and max(sizes.values()) > SIZES_DIFFER * min(sizes.values()):
        raise RuntimeError(f"{job}: the results differ, with sums of squares {sizes}")
    ours = traits["patchwhite"].shares
    for name, (_, theirs) in traits.items():
        if theirs is None:
            continue
        count = min(np.searchsorted(ours.cumsum(), 0.99) + 1, len(theirs))
        factor = np.exp(np.abs(np.log(theirs[:count] / ours[:count])).max())
        if not factor <= (ROUNDING_DIFFERS if same_rows else SAMPLES_DIFFER):
            raise RuntimeError(f"{job}: an eigenvalue of {name} is off by a factor of {factor:.4g}")
