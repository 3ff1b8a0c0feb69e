"""How white a model makes data: measured on some rows, or estimated from the folds of its fit."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from patchwhite._arrays import Array, peek, refuse_non_finite, spans
from patchwhite._cross_validation import HeldOut
from patchwhite._fitting import Fit
from patchwhite._moments import Moments
from patchwhite._moments.factored import along
from patchwhite._moments.folds import has_costly_folds
from patchwhite._sample import view_of
from patchwhite._threads import in_order, merge_tree, task_rows

WHITE, ROUGHLY_WHITE = 0.25, 0.5  # the largest error of each verdict
MOST_NOISE = 1.0  # beyond it, an error that is smaller than the noise cannot be told from none
LEAST_MEAN_AIM = 0.25
LARGE_EPSILON = 0.2  # of the mean kept eigenvalue
BLANK = 0.01  # the gain of a fold that tells nothing of the others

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
            return "The fit had too little data to set a part aside."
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


def _squared_miss(covariance: Array, shape: Array) -> float:
    """How far a covariance is from diag(shape) once both have one trace, as a share of that matrix."""
    miss = covariance * (shape.sum() / covariance.trace())
    miss[np.diag_indices_from(miss)] -= shape
    return float(np.vdot(miss, miss) / np.vdot(shape, shape))


# Measured on rows


@dataclass(frozen=True)
class _Powers:
    """Sums over some whitened components. Add two to merge them."""

    products: Array
    fourth: float
    """Of the rows' lengths."""

    def __add__(self, other: _Powers) -> _Powers:
        return _Powers(self.products + other.products, self.fourth + other.fourth)


def measure_whiteness(fit: Fit, rows: Array, to_components: Callable[[Array], Array]) -> Whiteness:
    """The whiteness of these rows, which `to_components` whitens block by block."""
    count, aims = len(rows), fit._aims

    def powers(some: slice) -> _Powers:
        refuse_non_finite(rows[some], some.start)
        white = to_components(rows[some]).astype(np.float64)
        return _Powers(np.dot(white.T, white), float(np.sum(np.vecdot(white, white) ** 2)))

    with in_order(powers, task_rows(*rows.shape)) as parts:
        total = merge_tree(parts, operator.add)
    covariance, shape = total.products / count, white_shape(aims)
    if count == 1 or not covariance.any():
        return Whiteness(math.nan, 0.0, covariance, aims, count)
    # From the rows' own fourth moments: natural images are far too heavy-tailed for a Gaussian formula.
    scatter = max(0.0, total.fourth / count - np.vdot(covariance, covariance)) / (count - 1)
    squared_noise = scatter * (shape.sum() / covariance.trace()) ** 2 / np.vdot(shape, shape)
    error = math.sqrt(max(0.0, _squared_miss(covariance, shape) - squared_noise))
    return Whiteness(error, math.sqrt(squared_noise), covariance, aims, count)


MEASURED_VALUES, FEWEST_MEASURED, MOST_MEASURED = 2**22, 4096, 16_384
WINDOW_VALUES, MOST_WINDOWS = 2**22, 64


def rows_to_measure(width: int) -> int:
    """How many of a job's rows are enough."""
    return min(max(MEASURED_VALUES // width, FEWEST_MEASURED), MOST_MEASURED)


def measure_written(fit: Fit, white: Any) -> Whiteness:
    """The whiteness of a job's whitened rows, by some from all over. Of a huge file, only some windows are read."""
    count, width = white.shape
    windows = spans(count, max(1, WINDOW_VALUES // width))
    windows = windows[:: math.ceil(len(windows) / MOST_WINDOWS)]
    step = math.ceil(sum(each.stop - each.start for each in windows) / rows_to_measure(width))
    rows = np.concatenate([white[each.start : each.stop : step] for each in windows])
    return measure_whiteness(fit, rows, fit._components_of)


def whiteness_of_run(
    fit: Fit, folds: Iterable[Moments] | None, white: Any, splits: dict[str, slice], workers: int | None
) -> Whiteness:
    """By rows that the fit did not see, or else by its folds. There are none if it saw none of the rows `white`."""
    if folds is None:
        return measure_written(fit, white)
    if "test" in splits:
        return measure_written(fit, view_of(white, splits["test"]))
    return estimate_whiteness(fit, folds, workers)


# Estimated from folds


@dataclass(frozen=True)
class _FoldMiss:
    count: int
    variances: Array
    eigenvalues: Array
    """(k,) each: along each component, the fold's variance, and what the fit without it took that to be."""
    gain: float
    squared_error: float
    """What the fold tells of the error of the whole fit."""


def estimate_whiteness(fit: Fit, folds: Iterable[Moments], workers: int | None = None) -> Whiteness:
    """What to expect of a fit on many new data like its own. Each fold is whitened by a fit on the others."""
    validation, aims = fit._statistics.cross_validation(folds, fit.basis, fit._options), fit._aims
    only_last = has_costly_folds(fit.n_samples, len(fit.mean))
    misses = [miss for miss in validation.each(partial(_fold_miss, fit), workers, only_last=only_last) if miss]
    if not misses:
        return Whiteness(math.nan, 0.0, np.diag(aims), aims, count=0)
    counts = [miss.count for miss in misses]
    # A faint fold has little part in the variance of many images, however odd its shape is.
    weights = [miss.count * min(1.0, miss.gain) ** 2 for miss in misses]
    from_aims = np.average([miss.squared_error for miss in misses], weights=weights)
    error = math.sqrt(from_aims + _squared_miss(np.diag(aims), white_shape(aims)))
    # Pooled before they are divided, so that it cancels if some folds have more contrast than others.
    shares = np.average([miss.variances for miss in misses], 0, counts)
    shares /= np.average([miss.eigenvalues for miss in misses], 0, counts)
    if not fit._options.shrinkage:  # the whole fit has more rows than any that was checked, and misses that much less
        shares = shares.clip(0) ** (1 - np.average(counts, weights=counts) / fit.n_samples)
    fold_means = tuple(float(np.mean(aims * miss.variances / miss.eigenvalues)) for miss in misses)
    # No fold can tell which components new data will correlate, so the covariance to expect is diagonal.
    return Whiteness(error, 0.0, np.diag(aims * shares), aims, sum(counts), fold_means)


def _fold_miss(fit: Fit, fold: HeldOut) -> _FoldMiss | None:
    """None for a fold that is blank, or that leaves too few directions."""
    kept = slice(fit.basis.kept.start, _fold_cut(fit, fold))
    own_values = fold.basis.eigenvalues[kept]
    if len(own_values) < min(2, fit.n_components):  # one variance has no shape to miss
        return None
    final_values = fit.eigenvalues[kept] if fit._options.shrinkage else own_values
    # Shrinkage mends the error of few samples. Where images have many, theirs is that of a plain fit.
    values = final_values if fit._has_few_samples or not fit._statistics.of_images else own_values
    gains, aims = (values + fit.epsilon) ** -0.5, values / (values + fit.epsilon)
    covariance = along(fold.products, fold.basis.eigenvectors[kept] * gains[:, None] / fold.basis.scale)
    gain = float(covariance.trace() / aims.sum())
    if gain < BLANK:
        return None
    # The fold and the rest are both samples. With a share p of the rows in the fold, they differ 1 / (p (1 - p))
    # times as much, in squares, as all rows do from the truth. That grows with the number of components.
    share = fold.count / fit.n_samples
    squared_error = _squared_miss(covariance, aims) * share * (1 - share) * fit.n_components / len(values)
    squared_error *= _narrowing(own_values, values)
    ranks = np.arange(fit.n_components) * len(values) // fit.n_components
    return _FoldMiss(fold.count, (covariance.diagonal() / gains**2)[ranks], final_values[ranks], gain, squared_error)


def _narrowing(eigenvalues: Array, shrunk: Array) -> float:
    """The share of the squared error that shrinkage leaves. Where gains are close, a mistaken direction costs less."""
    before, after = _mean_gap(eigenvalues), _mean_gap(shrunk)
    if after >= before:
        return 1.0
    return float(max(after / before, len(shrunk) ** -0.5))  # a few eigenvalues may be alike by chance


def _fold_cut(fit: Fit, fold: HeldOut) -> int:
    """Where the fit without this fold is cut: where the whole fit is or, with a lower rank, that much earlier."""
    stop: int = fit.basis.kept.stop
    if fit._options.shrinkage or fold.basis.rank >= fit.rank:
        return min(stop, fold.basis.rank)
    return math.ceil(stop * fold.basis.rank / fit.rank)


def _mean_gap(eigenvalues: Array) -> float:
    """By how much two of these differ, as a share of their sum."""
    some = peek(eigenvalues, 256)
    return float(np.mean(np.abs(some - some[:, None]) / (some + some[:, None])))
