"""The figures and the page of a job on a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._report import charts
from patchwhite._report.canvas import ACCENT, AFTER, BEFORE, Target, house_style, literal, panels, png_of
from patchwhite._report.page import write_report
from patchwhite._tables.read import Table

if TYPE_CHECKING:
    from patchwhite.model import Model

MOST_BOXES = 24


def scatter(model: "Model", rows: Array, ax: Target = None) -> Figure:
    """Two features, step by step: as given, rotated, reduced, PCA-whitened, ZCA-whitened. Five axes."""
    if len(model.mean) != 2:
        raise PatchwhiteError(f"the scatter plots are for two features, and this model has {len(model.mean)}")
    if ax is None:
        figure, axes = panels(None, 3, 2, (6.0, 8.4), left=0.11, bottom=0.05, top=0.96, hspace=0.3, wspace=0.3)
        axes.pop().remove()
    else:
        figure, axes = panels(ax, 1, 5)
    basis, scale = model.basis.eigenvectors, model.basis.scale
    values = model.eigenvalues[: model.rank]
    rotated = (rows - model.mean) / scale @ basis.T
    white = rotated / np.sqrt(values + model.epsilon)
    steps = {
        "data and principal axes": rows,
        "rotated": rotated,
        "reduced to one dimension": rotated[:, :1] @ basis[:1] * scale + model.mean,
        "PCA-whitened": white,
        "ZCA-whitened": white @ basis,
    }
    for each, (title, points) in zip(axes, steps.items(), strict=True):
        points = np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
        # One color for each point throughout shows where it goes.
        each.scatter(
            points[:, 0], points[:, 1], c=rotated[:, 0], cmap="viridis", s=18 if len(rows) < 500 else 4, linewidths=0
        )
        each.set_title(title, fontsize=11)
        if "whitened" in title or title == "rotated" or (scale == 1).all():
            each.set_aspect("equal", "datalim")
    for tip in 2 * np.sqrt(values)[:, None] * basis * scale:
        axes[0].plot(*np.stack([model.mean, model.mean + tip], axis=1), color=ACCENT, linewidth=2)
    for name, axis in zip(model._statistics.feature_names, (axes[0].xaxis, axes[0].yaxis), strict=False):
        text, as_written = literal(name, 30)
        axis.set_label_text(text, **as_written)
    return figure


def box_plots(model: "Model", rows: Array, ax: Target = None) -> Figure:
    """Each feature's spread, before and after. Two axes."""
    count = min(len(model.mean), MOST_BOXES)
    height = 1.2 + 0.3 * count
    figure, axes = panels(ax, 1, 2, (6.4, height), left=0.2, bottom=0.45 / height, top=1 - 0.4 / height, wspace=0.25)
    white = model.transform(rows, prepared=True)[:, :MOST_BOXES]
    names = model._statistics.feature_names or [f"x{place + 1}" for place in range(count)]
    outputs = (
        [""] * count
        if model.keeps_layout
        else [f"PC{place + 1}" for place in range(model.basis.kept.start, model.basis.kept.stop)]
    )
    _boxes(axes[0], rows[:, :count], names, "before", BEFORE)
    _boxes(axes[1], white, outputs, "after", AFTER)
    return figure


def _boxes(axes: Axes, columns: Array, names: Sequence[str], title: str, color: str) -> None:
    line = {"color": color}
    outliers = {"marker": ".", "markersize": 3, "markeredgecolor": color}
    axes.boxplot(
        columns,
        orientation="horizontal",
        widths=0.6,
        showcaps=False,
        boxprops=line,
        whiskerprops=line,
        medianprops={"color": ACCENT},
        flierprops=outliers,
    )
    labels = [literal(name, 16) for name in names[: columns.shape[1]]]
    axes.set_yticklabels([text for text, _ in labels], fontsize=9)
    for label, (_, as_written) in zip(axes.get_yticklabels(), labels, strict=True):
        label.set(**as_written)
    axes.invert_yaxis()
    axes.locator_params(axis="x", nbins=4)
    axes.set_title(title)


MOST_ROWS = 5000


def write_table_report(
    folder: Path, model: "Model", table: Table, summary: Mapping[str, Any], settings: Mapping[str, Any]
) -> None:
    rows = np.asarray(table.values[:: -(-len(table.values) // MOST_ROWS)], np.float64)
    with house_style():
        figures = {"spectrum": charts.spectrum(model)}
        if len(model.mean) == 2:
            figures["scatter"] = scatter(model, rows)
        else:
            figures["box_plots"] = box_plots(model, rows)
            figures["covariance"] = charts.covariance(model)
        pngs = {name: png_of(figure) for name, figure in figures.items()}
    limits = {"most_features": charts.MOST_FEATURES, "most_boxes": MOST_BOXES}
    write_report(folder, "table.html", pngs, model, summary, settings, **limits)
