"""The whiteness check, in figures for summary.json and in plain words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._findings import Finding, keyword_and_flag
from patchwhite._report.summary import counted
from patchwhite._whiteness import WHITE, Whiteness, describe_range, epsilon_dominates
from patchwhite.model import Model

MeasuredOn = Literal["applied", "test split", "other images", "other region", "other rows", "fitted"]
NOTABLE_GAIN = 1.25  # or its inverse


@dataclass(frozen=True)
class Check:
    """A job's whiteness, and what it rests on."""

    whiteness: Whiteness
    measured_on: MeasuredOn
    error_from_count: float
    n_images: int | None = None
    """None for a table."""
    has_more_patches: bool = False
    """Whether a fit on all positions would have many more."""

    @property
    def applied(self) -> bool:
        """Whether the model was given, and not fitted by this job."""
        return self.measured_on == "applied"


def error_from_count(model: Model, whiteness: Whiteness, rows: Array) -> float:
    """How much of the error the number of fitted samples explains, judged by some prepared rows.

    A fit misses the truth as any sample of its size does. Gaussian rows miss it least.
    """
    noise = model.whiteness(rows, prepared=True).noise * math.sqrt(len(rows))
    from_count = max(noise, math.sqrt(model.n_components)) / math.sqrt(model.n_samples)
    return float(np.fmin(whiteness.error, from_count))


def summarize_check(check: Check, model: Model, findings: Sequence[Finding]) -> dict[str, Any]:
    """`whiteness`, as summary.json has it."""
    whiteness, variances = check.whiteness, check.whiteness.variances
    low, high = np.percentile(variances, [5, 95]).tolist()
    fold_means = list(whiteness._fold_means) or [float(variances.mean())]
    counts = {"n_rows": whiteness.count}
    if check.n_images is not None:
        counts = {"n_images": check.n_images, "n_patches": whiteness.count}
    return {
        "verdict": whiteness.verdict,
        "reason": whiteness.reason,
        "error": None if math.isnan(whiteness.error) else whiteness.error,
        "gain": whiteness.gain,
        "noise": whiteness.noise,
        "error_from_count": check.error_from_count,
        "would_help": list(_remedies(check, model, findings)),
        "measured_on": check.measured_on,
        **counts,
        "n_folds": len(fold_means),
        "fold_means": fold_means,
        "variance_low": low,
        "variance_high": high,
        "variance_min": float(variances.min()),
        "variance_max": float(variances.max()),
        "variance_mean": float(variances.mean()),
        "target_min": float(whiteness.aims.min()),
    }


class Words(NamedTuple):
    """What the page says of a check."""

    these: str
    others: str
    """The answers to its two questions: are these data white, and what will happen to others?"""
    advice: str
    verdict: str
    """With its reason."""
    data: str
    """What the verdict rests on."""
    variances: str


def in_words(check: Check, model: Model, findings: Sequence[Finding]) -> Words:
    whiteness, data = check.whiteness, _checked_data(check, model)
    verdict = f"{whiteness.verdict.capitalize()}. {whiteness.reason}"
    if check.applied:
        these = f"{verdict} {_gain_in_words(whiteness)}"
        others = "If these were new to the model, others of their kind will come out alike. Try any other kind itself."
    else:
        these = _fitted_in_words(check, model)
        others = f"{verdict} {_gain_in_words(whiteness)}"
        if check.measured_on == "test split":
            others += f" This verdict is measured on {data}."
        elif check.measured_on != "fitted":
            others += f" This verdict is estimated from {data}."
        if check.measured_on == "other region":
            others += f" Other {image_noun(model)}s may differ far more than the parts of one do."
    advice = list(_remedies(check, model, findings).values())
    if _has_image_fault(findings):
        advice.append("Start with the finding below: that fault shapes the whole fit.")
    return Words(these, others, " ".join(advice), verdict, data, _variances_in_words(whiteness))


def _fitted_in_words(check: Check, model: Model) -> str:
    """Whether the data that the model was fitted on are white."""
    aims, options = check.whiteness.aims, model._options
    if epsilon_dominates(aims):
        return f"No. Epsilon is so large that their variances run from {describe_range(aims)}, in place of 1."
    if options.shrinkage:
        return "Not exactly, by design. Shrinkage sets the gains for new data, which leaves the fitted data uneven."
    answer, size = "Yes", "1"
    if model.epsilon:
        answer, size = "As far as epsilon allows", describe_range(aims)
    fitted, images = "them", "the images"
    if check.measured_on == "test split":
        fitted = images = "the train split"
    if model.settings["fit_on"] == "all":
        answer += ", but for sampling noise"
        fitted = f"all patches of {images}"
    measure = "variance" if options.center else "mean square"
    return (
        f"{answer}. The model was fitted on {fitted}, "
        f"which gives those data a {measure} of {size} along every kept direction."
    )


def _gain_in_words(whiteness: Whiteness) -> str:
    if whiteness.verdict == "not checked" or 1 / NOTABLE_GAIN < whiteness.gain < NOTABLE_GAIN:
        return ""
    return f"Apart from that, the variances average {whiteness.gain:.2g} times their aim: that is the gain."


def _variances_in_words(whiteness: Whiteness) -> str:
    """A sentence on the range and the mean of the variances that the chart draws."""
    if not whiteness.count:
        return ""
    variances, aims = whiteness.variances, whiteness.aims
    aim = "1" if aims.min() == 1 else describe_range(aims)
    return (
        f"The components' variances run from {variances.min():#.3g} to {variances.max():#.3g}, and their mean is "
        f"{variances.mean():#.3g}. They aim at {aim}, so the gain is {whiteness.gain:#.3g}."
    )


def _checked_data(check: Check, model: Model) -> str:
    count, n_folds = check.whiteness.count, len(check.whiteness._fold_means)
    turns = "one part, which was whitened by a fit on the rest"
    if n_folds > 1:
        turns = f"{n_folds} parts, each whitened by a fit on the others"
    if check.measured_on == "fitted":
        return "only what the model was fitted on"
    if check.n_images is None:
        return f"this table's {counted(count, 'row')}" if check.applied else f"{counted(count, 'row')} in {turns}"
    patches, noun = counted(count, "patch", "patches"), image_noun(model)
    return {
        "applied": f"{patches} that were written, from {counted(check.n_images, noun)}",
        "test split": f"{patches} of the test split's {counted(check.n_images, noun)}",
        "other images": f"{patches} of the fit's {counted(check.n_images, noun)}, in {turns}",
        "other region": f"{patches} in strips of the fit's {counted(check.n_images, noun)}: {turns}",
    }[check.measured_on]


def image_noun(model: Model) -> str:
    return "clip" if len(model._preprocessing.shape or ()) > 3 else "image"


def _has_image_fault(findings: Sequence[Finding]) -> bool:
    """Whether the images have a fault that no more of them would cure."""
    return any(finding.code in ("undeclared_fill", "dominant_image") for finding in findings)


def _remedies(check: Check, model: Model, findings: Sequence[Finding]) -> dict[str, str]:
    """What would make new data whiter, by its name in `would_help`."""
    whiteness = check.whiteness
    if epsilon_dominates(whiteness.aims):
        return {"epsilon": f"Lower epsilon, or use {keyword_and_flag('relative_epsilon', 0.01)} instead."}
    if whiteness.verdict in ("white", "not checked") or _has_image_fault(findings):
        return {}
    few = model._has_few_samples
    count_matters = few or check.error_from_count > max(WHITE / 2, whiteness.error / 3)
    data_differ = check.error_from_count**2 < whiteness.error**2 / 2 and not few
    can_sample = count_matters and check.has_more_patches
    remedies = {}
    if data_differ or not can_sample:
        remedies["rows" if check.n_images is None else "images"] = _more_data(check, model, differ=data_differ)
    if can_sample:
        new_fit = "A new fit on its images" if check.applied else "A fit"
        remedies["patches"] = (
            f"The fit had only {model.n_samples:,} patches. {new_fit} "
            f"with {keyword_and_flag('fit_on', 'all')} uses every position, and writes no more."
        )
    if count_matters and not model._options.shrinkage and (few or not check.has_more_patches):
        remedies["shrinkage"] = (
            f"With no more data, a new fit with {keyword_and_flag('shrinkage', True)} brings the variances to about 1, "
            "though correlations remain."
        )
    return remedies


def _more_data(check: Check, model: Model, *, differ: bool) -> str:
    things = "rows" if check.n_images is None else f"{image_noun(model)}s"
    if not differ:
        return f"The fit had few samples: more {things} would help."
    if check.applied:
        return f"These {things} differ from the model's: a fit on {things} like these would help."
    subject = f"The parts of the {image_noun(model)}" if check.measured_on == "other region" else f"The {things}"
    return f"{subject} differ from each other: a fit on more {things} would help."
