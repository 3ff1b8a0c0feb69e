"""A result in numbers, for summary.json, and in words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from patchwhite._errors import format_shape
from patchwhite._findings import Finding
from patchwhite._fitting import Fit
from patchwhite._outputs.folder import FILTERED
from patchwhite._report import BEFORE_AFTER, PAGE

MOST_SKIPPED = 5


def summarize(model: Fit, findings: Sequence[Finding]) -> dict[str, Any]:
    shape = {"patch_shape": list(model.patch_shape)} if model.patch_shape else {}
    return shape | {
        "method": model._options.method,
        "n_features": len(model.mean),
        "n_fitted": model.n_samples,
        "n_components": model.n_components,
        "rank": model.rank,
        "variance_retained": model.variance_retained,
        "findings": [finding.text for finding in findings],
    }


def headline(summary: Mapping[str, Any]) -> str:
    if "filter" in summary:
        return f"{counted(summary['n_images'], 'image')} through the {summary['filter']} filter"
    if "patch_shape" not in summary:
        rows = counted(summary.get("n_rows", summary["n_fitted"]), "row")
        return f"{rows} of {counted(summary['n_features'], 'feature')}"
    patches = counted(summary.get("n_patches") or summary["n_fitted"], "patch", "patches")
    noun = "clip" if "n_clips" in summary else "image"
    images = f" from {counted(summary['n_images'], noun)}" if "n_images" in summary else ""
    return f"{patches} of {format_shape(summary['patch_shape'])}{images}"


def cut_in_words(summary: Mapping[str, Any]) -> str:
    return (
        f"{summary['method'].upper()} keeps {summary['n_components']:,} of "
        f"{counted(summary['n_features'], 'dimension')} (rank {summary['rank']:,}), "
        f"with {summary['variance_retained']:.2%} of the variance"
    )


def counted(count: int, one: str, many: str | None = None) -> str:
    """
    >>> counted(1, "image"), counted(2000, "patch", "patches")
    ('1 image', '2,000 patches')
    """
    if count == 1:
        return f"1 {one}"
    return f"{count:,} {many or one + 's'}"


def terminal_summary(summary: Mapping[str, Any], out: Path) -> str:
    """What a command prints."""
    lines = [headline(summary)] + ([cut_in_words(summary)] if "method" in summary else [])
    if texts := summary.get("text_columns"):
        lines.append(f"Carried along as text: {', '.join(name or '(unnamed)' for name in texts)}")
    if whiteness := summary.get("whiteness"):
        which = "these" if whiteness["measured_on"] == "applied" else "new"
        things = "patches" if "n_patches" in whiteness else "rows"
        lines.append(f"On {which} {things}: {whiteness['verdict']}. {whiteness['reason']}")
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
