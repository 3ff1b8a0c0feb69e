"""A result in numbers, for summary.json, and in words, for the terminal and the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from patchwhite._errors import by, some_of
from patchwhite._io.folder import FILTERED
from patchwhite._report import BEFORE_AFTER, PAGE
from patchwhite._report.diagnostics import shares_kept

if TYPE_CHECKING:
    from patchwhite._engine.job import Job
    from patchwhite.model import Model

SAMPLES_PER_DIMENSION = 10
MOST_SKIPPED = 5
OPPONENTS = {"red-green color": (1, -1, 0), "blue-yellow color": (0.5, 0.5, -1)}


def findings(model: "Model") -> list[str]:
    checks = (_too_few, _fewer_than_asked, _large_epsilon, _lost_channel, _already_white)
    return [finding for check in checks if (finding := check(model))]


def _too_few(model: "Model") -> str | None:
    count, size = model.n_samples, len(model.mean)
    if count >= SAMPLES_PER_DIMENSION * size:
        return None
    things, remedy = ("patches", "Raise count to") if model.patch_shape else ("rows", "Use")
    limit = f"the rank is at most {count - model.settings['center']:,}, and " if count <= size else ""
    return (
        f"Too few {things}: with {count:,} for {size:,} dimensions, {limit}new data will not come out white. "
        f"{remedy} {SAMPLES_PER_DIMENSION * size:,} or more."
    )


def _fewer_than_asked(model: "Model") -> str | None:
    asked = model.settings["components"]
    if not asked or asked <= model.rank:
        return None
    return f"components is {asked:,}, but only {model.rank:,} directions have any variance, so no more are kept."


def _large_epsilon(model: "Model") -> str | None:
    values = model.eigenvalues[model.basis.kept]
    whitened = np.count_nonzero(values > model.epsilon)
    if 10 * whitened >= len(values):
        return None
    return (
        f"Little is whitened: epsilon ({model.epsilon:.3g}) is above {len(values) - whitened:,} of the "
        f"{len(values):,} kept eigenvalues. Lower it, or try relative_epsilon = 0.01, which suits any scale."
    )


def _lost_channel(model: "Model") -> str | None:
    count = model._normalizer.channels
    if count == 1 or model.n_components == model.rank:
        return None
    mixes = {f"band {place + 1}": row for place, row in enumerate(np.eye(count))}
    remedy = "Raise variance, or use method zca-cor if the bands' scales differ."
    if model.settings["color"] == "rgb":
        names = ("the red channel", "the green channel", "the blue channel")
        mixes = dict(zip(names, mixes.values(), strict=True)) | {k: np.array(v) for k, v in OPPONENTS.items()}
        remedy = "Raise variance to keep it."
    shares = shares_kept(model, np.array(list(mixes.values())))
    lost = [f"{name} ({share:.0%} kept)" for name, share in zip(mixes, shares, strict=True) if share < 0.5]
    return f"The cut loses most of the variance of {some_of(lost, 5)}. {remedy}" if lost else None


def _already_white(model: "Model") -> str | None:
    # Sampling alone spreads equal eigenvalues between the Marchenko-Pastur edges, (1 +- root)^2.
    root = np.sqrt(model.rank / model.n_samples)
    spread = model.eigenvalues[0] / model.eigenvalues[model.rank - 1]
    if model.rank < 2 or root > 0.5 or spread > 1.25 * ((1 + root) / (1 - root)) ** 2:
        return None
    return (
        f"The input is already close to white: its largest eigenvalue is only {spread:.2f} times its smallest. "
        "Whitening will do little more than rescale it."
    )


def summarize(model: "Model") -> dict[str, Any]:
    shape = {"patch_shape": list(model.patch_shape)} if model.patch_shape else {}
    return shape | {
        "method": model.settings["method"],
        "n_features": len(model.mean),
        "n_fitted": model.n_samples,
        "n_components": model.n_components,
        "rank": model.rank,
        "variance_retained": model.variance_retained,
        "findings": findings(model),
    }


def summarize_job(job: "Job", model: "Model") -> dict[str, Any]:
    return job.counts(model) | summarize(model) | job.left_out()


def headline(summary: Mapping[str, Any]) -> str:
    if "filter" in summary:
        return f"{counted(summary['n_images'], 'image')} through the {summary['filter']} filter"
    if "patch_shape" not in summary:
        rows = counted(summary.get("n_rows", summary["n_fitted"]), "row")
        return f"{rows} of {counted(summary['n_features'], 'feature')}"
    patches = counted(summary.get("n_patches", summary["n_fitted"]), "patch", "patches")
    images = f" from {counted(summary['n_images'], 'image')}" if "n_images" in summary else ""
    return f"{patches} of {by(summary['patch_shape'])}{images}"


def cut_in_words(summary: Mapping[str, Any]) -> str:
    return (
        f"{summary['method'].upper()} keeps {summary['n_components']:,} of "
        f"{counted(summary['n_features'], 'dimension')} (rank {summary['rank']:,}), "
        f"with {summary['variance_retained']:.2%} of the variance"
    )


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def told(summary: Mapping[str, Any], out: Path) -> str:
    """What a command prints."""
    lines = [headline(summary)] + ([cut_in_words(summary)] if "method" in summary else [])
    if texts := summary.get("text_columns"):
        lines.append(f"Carried along as text: {', '.join(name or '(unnamed)' for name in texts)}")
    lines += [f"Note: {finding}" for finding in summary.get("findings", [])]
    lines += [f"Skipped {entry['source']}: {entry['reason']}" for entry in summary["skipped"][:MOST_SKIPPED]]
    if len(summary["skipped"]) > MOST_SKIPPED:
        lines.append(f"Skipped {len(summary['skipped']):,} in all: summary.json lists them")
    if others := summary.get("passed_over"):
        lines.append(
            f"Passed over, as a search does not read them: {', '.join(f'{n:,} {kind}' for kind, n in others.items())}"
        )
    written = out / FILTERED if "filter" in summary else out
    look = [f"; open {out / file}" for file in (PAGE, BEFORE_AFTER) if file in summary["files"]]
    return "\n".join([*lines, f"Wrote {written}{''.join(look)}"])
