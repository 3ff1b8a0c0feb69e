"""The whiteness check, in figures for summary.json and in plain words."""

from dataclasses import replace
from typing import Any

import numpy as np

from patchwhite._findings import enough_patches, keyword_and_flag
from patchwhite._report.run_record import RunRecord
from patchwhite._report.summary import counted
from patchwhite._whiteness import Check, Whiteness
from patchwhite.model import Model

CLOSE, ROUGH = 1.25, 2  # the factor within which 90% of the variances lie
SMALL_ERROR, LARGE_ERROR = 0.25, 0.5
TRIAL_EPSILON = 0.1


def judge(check: Check, record: RunRecord, model: Model) -> dict[str, Any]:
    """`whiteness`, as summary.json has it."""
    whiteness = check.whiteness
    # The fit misses the truth as any sample of its size does, and that can be told from the new patches' noise.
    from_count = whiteness.noise * (whiteness.count / model.n_samples) ** 0.5
    spoiling = {finding.code for finding in record.findings if finding.spoils_fit}
    if spoiling:
        verdict = "not white"
    elif check.measured_on == "fitted":
        verdict = "not checked"
    else:
        verdict = _grade(whiteness, from_count)
    too_few = "too_few_samples" in spoiling
    helps: dict[str, bool] = {}
    if verdict not in ("white", "not checked") and spoiling <= {"too_few_samples"}:
        sampled = too_few or from_count > max(SMALL_ERROR / 2, whiteness.error / 3)
        has_more = record.applied or record.n_fitted_positions >= 2 * model.n_samples
        can_sample = model.settings["fit_on"] != "all" and has_more
        differ = not too_few and from_count**2 < whiteness.error**2 / 2
        helps = {
            "patches": sampled and can_sample,
            "images": differ or not (sampled and can_sample),
            "epsilon": sampled and _high_with_epsilon(whiteness, model) < 0.8 * whiteness.span[1] > 1.2,
        }
    means = [float(fold.variances.mean()) for fold in check.folds]
    return {
        "verdict": verdict,
        "measured_on": check.measured_on,
        "n_images": check.n_images,
        "n_patches": whiteness.count,
        "n_folds": len(check.folds),
        "variance_low": whiteness.span[0],
        "variance_high": whiteness.span[1],
        "variance_min": float(whiteness.variances.min()),
        "variance_max": float(whiteness.variances.max()),
        "variance_mean": float(whiteness.variances.mean()),
        "fold_means": means,
        "target_min": float(whiteness.targets.min()),
        "error": whiteness.error,
        "error_from_count": from_count,
        "noise": whiteness.noise,
        "would_help": [name for name, would in helps.items() if would],
    }


def _grade(whiteness: Whiteness, from_count: float) -> str:
    # Under an epsilon, a weak direction that misses its small target by any factor still does no harm.
    misses = whiteness.variances - whiteness.targets
    low, high = 1 + np.percentile(np.sign(misses) * (np.abs(misses) - whiteness.standard_errors).clip(0), [5, 95])
    if low >= 1 / CLOSE and high <= CLOSE and max(whiteness.error, from_count) <= SMALL_ERROR:
        return "white"
    return "roughly white" if low >= 1 / ROUGH and high <= ROUGH and from_count <= LARGE_ERROR else "not white"


def _high_with_epsilon(whiteness: Whiteness, model: Model) -> float:
    """The high end of the variances' span, if the model had the trial epsilon."""
    trial = replace(model._options, epsilon=0.0, relative_epsilon=TRIAL_EPSILON)
    damping = (trial.gains(model.basis) / model.gains) ** 2
    size = min(len(damping), len(whiteness.variances))
    return float(np.percentile(whiteness.variances[:size] * damping[:size], 95))


def in_words(check: Check, record: RunRecord, model: Model, summary: dict[str, Any]) -> list[str]:
    """What was measured, and then what would help."""
    figures = summary["whiteness"]
    aim = (
        f"epsilon lowers the aim from 1 to as little as {figures['target_min']:.2g}"
        if model.epsilon
        else "the aim is 1"
    )
    measured = (
        f"On {counted(figures['n_patches'], 'patch', 'patches')} {_where(check)}, nine in ten components have a "
        f"variance between {figures['variance_low']:#.3g} and {figures['variance_high']:#.3g}, where {aim}. "
        f"The extremes are {figures['variance_min']:#.3g} and {figures['variance_max']:#.3g}."
    )
    means = figures["fold_means"]
    if max(means) > CLOSE**2 * min(means):
        measured += f" Their mean is {min(means):.2g} to {max(means):.2g}, depending on the part that was set aside."
    return [measured, " ".join(_advice(check, record, model, summary))]


def _where(check: Check) -> str:
    images, turns = counted(check.n_images, "image"), len(check.folds) > 1
    unseen = "that were set aside in turn" if turns else "that the checked fit did not see"
    return {
        "applied": f"of {images} that the model was applied to",
        "test split": f"of {images} of the test split",
        "val split": f"of {images} of the val split",
        "other images": f"of {images} {unseen}",
        "other region": f"of {'strips' if turns else 'a strip'} of the image {unseen}",
        "fitted": "that the fit itself used",
    }[check.measured_on]


def _advice(check: Check, record: RunRecord, model: Model, summary: dict[str, Any]) -> list[str]:
    helps, applied, advice = summary["whiteness"]["would_help"], check.measured_on == "applied", []
    if check.measured_on == "fitted":
        advice.append("That says nothing of new data: there is too little here to set a part aside. Add images.")
    if "patches" in helps:
        count = enough_patches(model)
        count = count if applied else min(count, record.n_positions)
        advice.append(
            f"The fit had only {model.n_samples:,} patches, and more would help: {keyword_and_flag('count', count)}."
        )
    if "images" in helps:
        differ = "These images differ from the model's" if applied else "The images differ from each other"
        differ = "The parts of the image differ" if check.measured_on == "other region" else differ
        cause = "" if "patches" in helps else ", and more patches of the same ones would not"
        if summary["whiteness"]["error_from_count"] ** 2 > summary["whiteness"]["error"] ** 2 / 2:
            differ = "The fit had few patches, and its images have few more"
        advice.append(f"{differ}: a fit on {'images like these' if applied else 'more images'} would help{cause}.")
    if "epsilon" in helps:
        advice.append(
            f"{keyword_and_flag('relative_epsilon', TRIAL_EPSILON)} would hold the weak components back, and bring "
            f"the upper figure down to about {_high_with_epsilon(check.whiteness, model):.2g}."
        )
    if summary["findings"] and not helps:
        spoiled = summary["whiteness"]["verdict"] == "not white"
        advice.append("Start with the finding above." if spoiled else "This does not lift the finding above.")
    if check.measured_on == "other region":
        advice.append("Other images may differ far more than the parts of this one.")
    return advice
