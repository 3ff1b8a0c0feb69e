"""The figures and the page of a job on a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments
from patchwhite._outputs.folder import OutputFolder
from patchwhite._report import charts
from patchwhite._report.canvas import ACCENT, AFTER, BEFORE, Target, house_style, literal, name_ticks, panels, pixels_of
from patchwhite._report.page import save_figure, write_page
from patchwhite._report.repeat import Repeat
from patchwhite._report.summary import counted
from patchwhite._report.verdict import Check, in_words
from patchwhite.model import Model
from patchwhite.settings import Method

MOST_BOXES, MOST_LISTED, MOST_ROWS = 40, 500, 5000


def scatter(model: Model, rows: Array, ax: Target = None) -> Figure:
    """Two features, step by step: as given, rotated, reduced, PCA-whitened, ZCA-whitened. Five axes."""
    if len(model.mean) != 2:
        raise PatchwhiteError(f"the scatter plots are for two features, and this model has {len(model.mean)}")
    if ax is None:
        figure, axes = panels(None, 3, 2, (6.0, 8.4), left=0.11, bottom=0.05, top=0.96, hspace=0.3, wspace=0.3)
        axes.pop().remove()
    else:
        figure, axes = panels(ax, 1, 5)
    method: Method = "pca-cor" if model._options.standardize else "pca"
    whole = model.replace(variance=1.0, skip_components=0, method=method)
    rotated, white, scale = whole.rotate(rows, prepared=True), whole.transform(rows, prepared=True), model.basis.scale
    steps = {
        "data and principal axes": rows,
        "rotated": rotated,
        "reduced to one dimension": whole.replace(components=1).reconstruct(rows, prepared=True),
        "PCA-whitened": white,
        "ZCA-whitened": whole.to_layout(white),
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
    for tip in 2 * np.sqrt(model.eigenvalues[: model.rank, None]) * whole.components * scale:
        axes[0].plot(*np.stack([model.mean, model.mean + tip], axis=1), color=ACCENT, linewidth=2)
    for name, axis in zip(model._statistics.feature_names, (axes[0].xaxis, axes[0].yaxis), strict=False):
        text, as_written = literal(name, 30)
        axis.set_label_text(text, **as_written)
    return figure


def box_plots(model: Model, rows: Array, ax: Target = None) -> Figure:
    """Each feature's spread, before and after. Before, each is in its own standard deviations. Two axes."""
    count = min(len(model.mean), MOST_BOXES)
    height = 1.4 + 0.26 * count
    margins = {"left": 0.19, "bottom": 0.6 / height, "top": 1 - 0.4 / height, "wspace": 0.16}
    figure, axes = panels(ax, 1, 2, (10, height), **margins)
    before, spreads = rows[:, :count] - rows[:, :count].mean(axis=0), rows[:, :count].std(axis=0)
    _boxes(axes[0], before / np.where(spreads > 0, spreads, 1), charts.column_names(model), "before", BEFORE)
    _boxes(axes[1], model.transform(rows, prepared=True)[:, :count], charts.output_names(model), "after", AFTER)
    axes[0].set_xlabel("standard deviations from the column's mean")
    axes[1].set_xlabel("whitened value")
    axes[1].tick_params(labelleft=not model.keeps_layout)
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
    name_ticks(axes.yaxis, names[: columns.shape[1]], 1, fontsize=9)
    axes.invert_yaxis()
    axes.set_title(title, y=1)


def columns_of(model: Model, moments: Moments) -> list[dict[str, Any]]:
    """For the page: what each column is like, and what the whitening did to it."""
    names, covariance = charts.column_names(model), np.asarray(moments.covariance(True, model._options.ddof))
    spreads, weights = np.sqrt(covariance.diagonal().clip(0)), model.whitening
    with_outputs = weights @ covariance
    after = np.sqrt(np.vecdot(with_outputs, weights).clip(0))
    lost = np.eye(len(names)) - model.dewhitening @ weights
    lost_variances = np.vecdot(lost[:MOST_LISTED] @ covariance, lost[:MOST_LISTED])
    columns = []
    for at, spread in enumerate(spreads[:MOST_LISTED]):
        column = {"name": names[at], "mean": moments.mean[at], "spread": spread}
        if spread > 1e-12 * abs(moments.mean[at]):
            column["kept"] = max(0, 1 - lost_variances[at] / spread**2)
            likeness = with_outputs[:, at] / np.where(after > 0, after, 1) / spread
            if model.keeps_layout:
                column |= {"after": after[at], "likeness": likeness[at], "main": _main(weights[at] * spreads, names)}
            else:
                column["main"] = _main(likeness, charts.output_names(model))
        columns.append(column)
    return columns


def components_of(model: Model) -> list[dict[str, Any]]:
    shares = model.eigenvalues[model.basis.kept] / model.eigenvalues.sum()
    each = zip(charts.output_names(model)[:MOST_LISTED], shares, model.components, strict=False)
    return [{"name": name, "share": share, "main": _main(row, charts.column_names(model))} for name, share, row in each]


def _main(weights: Array, names: Sequence[str]) -> list[tuple[float, str]]:
    """The few largest weights, with their names."""
    sizes = np.abs(weights)
    return [(weights[at], names[at]) for at in np.argsort(-sizes, kind="stable")[:3] if sizes[at] > 0.1 * sizes.max()]


def write_table_report(
    folder: OutputFolder,
    path: Path,
    model: Model,
    values: Array,
    summary: Mapping[str, Any],
    settings: Mapping[str, Any],
    check: Check,
) -> None:
    """`settings` include how the table was read."""
    rows, words = np.asarray(values[:: -(-len(values) // MOST_ROWS)], np.float64), in_words(check, model, [])
    fitted = f"the {counted(model.n_samples, 'row')} that the model was fitted on"
    data = {"fitted": fitted, "examples": f"{counted(len(rows), 'row')} of this table"}
    if check.applied:
        data["fitted"] += ", not this table's"
    moments, data["covariance"] = model._statistics.moments, data["fitted"]
    # A model that was applied is judged on this table, if that has rows enough for a covariance.
    if check.applied and len(values) > max(1, model._options.ddof):
        moments, data["covariance"] = Moments.of_matrix(values, np.float64), words.data
    with house_style():
        figures = _charts(model, rows, moments, check)
        pictures = {name: save_figure(folder.new, name, pixels_of(figure)) for name, figure in figures.items()}
    write_page(
        folder.new,
        "table.html",
        model,
        summary,
        figures=pictures,
        **Repeat.of("table", [path], folder.path, settings, applied=check.applied).for_page(),
        words=words,
        data=data,
        applied=check.applied,
        columns=columns_of(model, moments),
        components=[] if model.keeps_layout else components_of(model),
        most_features=charts.MOST_FEATURES,
        most_boxes=MOST_BOXES,
    )


def _charts(model: Model, rows: Array, moments: Moments, check: Check) -> dict[str, Figure]:
    spectrum = charts.spectrum(model)
    if check.applied:
        charts.add_variances(spectrum, model, Moments.of_matrix(rows, np.float64).about(model.mean), "this table")
    name, draw = ("scatter", scatter) if len(model.mean) == 2 else ("box_plots", box_plots)
    before = moments.covariance(model._options.center, model._options.ddof)
    return {
        "spectrum": spectrum,
        name: draw(model, rows),
        "covariance": charts.covariance_of(model, before),
    }
