"""Whiteness on new data, estimated from the folds of a fit."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from patchwhite._arrays import Array, peek
from patchwhite._cross_validation import HeldOut
from patchwhite._fitting import Fit
from patchwhite._moments import Moments
from patchwhite._moments.factored import along
from patchwhite._moments.folds import has_costly_folds
from patchwhite._whiteness import Whiteness, squared_miss, white_shape

BLANK = 0.01  # the gain of a fold that tells nothing of the others
NOT_RECORDED = "The folder holds no estimate: measure on other images, with model.whiteness."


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
    error = math.sqrt(from_aims + squared_miss(np.diag(aims), white_shape(aims)))
    # Pooled before they are divided, so that it cancels if some folds have more contrast than others.
    shares = np.average([miss.variances for miss in misses], 0, counts)
    shares /= np.average([miss.eigenvalues for miss in misses], 0, counts)
    if not fit._options.shrinkage:  # the whole fit has more rows than any that was checked, and misses that much less
        shares = shares.clip(0) ** (1 - np.average(counts, weights=counts) / fit.n_samples)
    fold_means = tuple(float(np.mean(aims * miss.variances / miss.eigenvalues)) for miss in misses)
    # No fold can tell which components new data will correlate, so the covariance to expect is diagonal.
    return Whiteness(error, 0.0, np.diag(aims * shares), aims, sum(counts), fold_means)


def estimate_record(whiteness: Whiteness) -> dict[str, Any]:
    """What a summary keeps of an estimate, since no file has the folds to make it again; nothing of a measurement."""
    if not whiteness._fold_means:
        return {}
    figures = {"error": whiteness.error, "count": whiteness.count, "fold_means": list(whiteness._fold_means)}
    return {"whiteness_estimate": figures | {"variances": whiteness.variances.tolist()}}


def recorded_estimate(fit: Fit, summary: Mapping[str, Any]) -> Whiteness:
    """The reverse."""
    aims, record = fit._aims, summary.get("whiteness_estimate")
    if record is None:
        return Whiteness(math.nan, 0.0, np.diag(aims), aims, count=0, _why_no_rows=NOT_RECORDED)
    variances = np.diag(record["variances"])
    return Whiteness(record["error"], 0.0, variances, aims, record["count"], tuple(record["fold_means"]))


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
    squared_error = squared_miss(covariance, aims) * share * (1 - share) * fit.n_components / len(values)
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
