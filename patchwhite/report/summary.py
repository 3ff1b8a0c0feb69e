"""A result in numbers, for summary.json, and in words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from patchwhite.errors import by
from patchwhite.report.findings import findings
from patchwhite.stages.whitening import Whitening


def summarize(model: Whitening) -> dict[str, Any]:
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
