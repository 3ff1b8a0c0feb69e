"""How white some data are, and the verdict on that."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from patchwhite._arrays import Array

WHITE, ROUGHLY_WHITE = 0.25, 0.5  # the largest error of each verdict
MOST_NOISE = 1.0  # beyond it, an error that is smaller than the noise cannot be told from none
LEAST_MEAN_AIM = 0.25
LARGE_EPSILON = 0.2  # of the mean kept eigenvalue

Verdict = Literal["white", "roughly white", "not white", "not checked"]


@dataclass(frozen=True, eq=False, repr=False)
class Whiteness:
    """How far some whitened data are from white. Their size, `gain`, and their shape, `error`, are told apart."""

    error: float
    """With the gain divided out, the root mean square miss of the variance along any direction, less `noise`.

    It is NaN if there was nothing to measure.
    """
    noise: float
    """What a perfect model would miss by on so many rows. An estimate from folds has none."""
    covariance: Array
    """(k, k), of the whitened components, about zero."""
    aims: Array
    """(k,): the variance that each is meant to have. It is 1, or less under an epsilon."""
    count: int
    """How many rows it rests on; 0 if a fit had none to set aside."""
    _fold_means: tuple[float, ...] = ()
    """For an estimate, the mean variance in each fold."""
    _why_no_rows: str = "The fit had too little data to set a part aside."

    @property
    def variances(self) -> Array:
        """(k,), of the whitened components."""
        return self.covariance.diagonal()

    @property
    def gain(self) -> float:
        """The mean variance, as a share of its aim. Images of half the contrast have a gain of 0.25."""
        return float(self.variances.sum() / self.aims.sum())

    @property
    def _is_estimate(self) -> bool:
        return bool(self._fold_means) or not self.count

    @property
    def verdict(self) -> Verdict:
        if self._why_unchecked():
            return "not checked"
        if self.error <= WHITE:
            return "white"
        return "roughly white" if self.error <= ROUGHLY_WHITE else "not white"

    @property
    def reason(self) -> str:
        """One sentence with the number that decided the verdict."""
        if why := self._why_unchecked():
            return why
        comparison = {
            "white": f"within the limit of {WHITE} for white",
            "roughly white": f"above the limit of {WHITE} for white, but within {ROUGHLY_WHITE}",
            "not white": f"above the limit of {ROUGHLY_WHITE} for roughly white",
        }[self.verdict]
        if epsilon_dominates(self.aims) and self.verdict != "white":
            comparison += f", because epsilon whitens little: it holds the variances at {describe_range(self.aims)}"
        return f"The error is {format_error(self.error)}, {comparison}."

    def _why_unchecked(self) -> str | None:
        if not self.count:
            return self._why_no_rows
        if self.count == 1:
            return "A covariance cannot be told from 1 sample."
        if not self.gain:
            return "The gain is 0: these data have no variance."
        if self.noise > max(MOST_NOISE, self.error):
            return (
                f"On only {self.count:,} samples the noise is {self.noise:.2f}, "
                f"above the limit of {MOST_NOISE:g}, and hides the error."
            )
        return None

    def __repr__(self) -> str:
        if self.verdict == "not checked":
            return "<Whiteness: not checked>"
        return f"<Whiteness: {self.verdict}, error {format_error(self.error)}, gain {self.gain:.3g}>"


def format_error(error: float) -> str:
    """With two decimals, or as many as it takes to show on which side of a limit it is.

    >>> format_error(0.123), format_error(0.2504)
    ('0.12', '0.2504')
    """
    decimals = 2
    while round(error, decimals) in (WHITE, ROUGHLY_WHITE) and error > round(error, decimals):
        decimals += 1
    return f"{error:.{decimals}f}"


def describe_range(values: Array) -> str:
    return f"{values.min():.2g} to {values.max():.2g}"


def epsilon_dominates(aims: Array) -> bool:
    """Whether an epsilon holds down most components, and is too large to be meant for the weak ones alone."""
    with np.errstate(divide="ignore"):
        over_epsilon = aims / (1 - aims)  # the eigenvalues, in units of epsilon
    return bool(aims.mean() < LEAST_MEAN_AIM and LARGE_EPSILON * over_epsilon.mean() < 1)


def white_shape(aims: Array) -> Array:
    """The variances that count as white: the aims, or equal ones if epsilon leaves those too low to deserve it."""
    return np.full(len(aims), aims.mean()) if epsilon_dominates(aims) else aims


def squared_miss(covariance: Array, shape: Array) -> float:
    """How far a covariance is from diag(shape) once both have one trace, as a share of that matrix."""
    miss = covariance * (shape.sum() / covariance.trace())
    miss[np.diag_indices_from(miss)] -= shape
    return float(np.vdot(miss, miss) / np.vdot(shape, shape))
