"""The charts of a model, and of what it does to normalized rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from patchwhite._arrays import Array, Shape
from patchwhite._moments.factored import Symmetric, variances_along
from patchwhite._report import PREVIEW
from patchwhite._report.canvas import (
    ACCENT,
    BEFORE,
    MUTED,
    Canvas,
    Target,
    house_style,
    legend,
    literal,
    name_ticks,
    next_color,
    panels,
    plain_log,
    png_of,
    whole_ticks,
)
from patchwhite._report.diagnostics import (
    correlation,
    covariances,
    excess_kurtosis,
    radial_power,
    temporal_power,
)
from patchwhite._whiteness import ROUGHLY_WHITE, WHITE, Whiteness, format_error, white_shape
from patchwhite.model import Model
from patchwhite.stages.draw import enlarge

MOST_FEATURES = 256  # each then has at least a pixel
MOST_NAMED = 40
DEVIATIONS = 8
OTHER_DATA = "#b2361f"
# Each verdict's largest error, and its shade. The last is where the scale ends.
ZONES = {"white": (WHITE, "#bfe0c8"), "roughly white": (ROUGHLY_WHITE, "#f7ecc3"), "not white": (1.0, "#f5d3cb")}


def spectrum(model: Model, ax: Target = None, *, label: str | None = None) -> Figure:
    """The eigenvalues and their running share of the variance, with the cut and epsilon. Two axes."""
    figure, (top, bottom) = panels(ax, 2, 1, (5.6, 5.2), bottom=0.1, top=0.94, hspace=0.18)
    color, first = next_color(top)
    alone = first and label is None
    values, kept = model.eigenvalues[: model.rank], model.basis.kept
    numbers = np.arange(1, model.rank + 1)
    marker = "o" if model.rank <= 40 else None
    name = f"kept: {model.n_components}" if label is None else label
    for axes, curve in ((top, values), (bottom, 100 * np.cumsum(values) / values.sum())):
        axes.plot(
            numbers, curve, color=MUTED, marker=marker, label="dropped" * (first and len(values[kept]) < model.rank)
        )
        axes.plot(numbers[kept], curve[kept], color=color, marker=marker, label=name, gid="model")
        for edge in {kept.start, kept.stop} - {0, model.rank}:
            cut = "the cut" * (alone and edge == kept.stop)
            axes.axvline(edge + 0.5, color=ACCENT if alone else color, linewidth=1, label=cut)
        whole_ticks(axes.xaxis)
    if model.epsilon:
        dashed: dict[str, Any] = {"color": BEFORE if alone else color, "linestyle": "--", "linewidth": 1}
        top.axhline(model.epsilon, label=f"epsilon {model.epsilon:.3g}", **dashed)
    top.set(yscale="log", ylabel="eigenvalue")
    held = f"{model.n_components} of {model.rank} components hold {model.variance_retained:.2%}"
    top.set_title(held if first else "Spectra", y=1)
    plain_log(top.yaxis)
    legend(top, "upper right")
    bottom.set(xlabel="component", ylabel="cumulative variance (%)", ylim=(0, 104))
    return figure


def add_variances(figure: Figure, model: Model, products: Symmetric, label: str) -> None:
    """Mark in a spectrum the variance of other data along each eigenvector, and say whose the eigenvalues are."""
    top = figure.axes[0]
    variances = variances_along(products, model.basis.eigenvectors / model.basis.scale)
    size = 3 if model.rank > 40 else 8
    top.plot(np.arange(1, model.rank + 1), variances, ".", color=OTHER_DATA, ms=size, label=label)
    top.set_title(f"Fitted data: {top.get_title()}", y=1, size=11)
    plain_log(top.yaxis)
    legend(top, "upper right")


def covariance(model: Model, ax: Target = None) -> Figure:
    """The fitted data's covariance before and after, or for a table and the -cor methods its correlations. Two axes."""
    return covariance_of(model, None, ax)


def covariance_of(model: Model, before: Symmetric | None, ax: Target = None) -> Figure:
    """The same for the data of this covariance."""
    matrices = covariances(model, MOST_FEATURES, before)
    if not model.patch_shape:
        return correlations(model, matrices, ax)
    figure, axes = panels(ax, 1, 2, (5.6, 3.3), left=0.03, bottom=0.12, top=0.9, wspace=0.08)
    titles = ["before", "after"]
    if model._options.standardize:
        matrices, titles[0] = (correlation(matrices[0]), matrices[1]), "before (correlation)"
    for each, matrix, title in zip(axes, matrices, titles, strict=True):
        peak = float(np.abs(matrix).max())
        _heat_map(each, matrix, peak, title)
        each.set(xticks=[], yticks=[], xlabel=f"blue -{peak:.2g}, red {peak:.2g}")
    return figure


def correlations(model: Model, matrices: tuple[Array, Array], ax: Target = None) -> Figure:
    """From a table's covariances. Columns have units of their own, in which one would outshine all others."""
    named = len(matrices[0]) <= MOST_NAMED
    margins = {"left": 0.2 if named else 0.06, "bottom": 0.33 if named else 0.1, "top": 0.94, "wspace": 0.12}
    figure, axes = panels(ax, 1, 2, (10, 5.8 if named else 5.1), right=0.92, **margins)
    sides = zip(axes, matrices, (column_names(model), output_names(model)), ("before", "after"), strict=True)
    for each, matrix, names, title in sides:
        image = _heat_map(each, correlation(matrix, least=1e-20 * (title == "after")), 1, title, first=1)
        if named:
            size = 9 if len(matrices[0]) <= 20 else 7
            name_ticks(each.xaxis, names, 1, rotation=90, fontsize=size)
            name_ticks(each.yaxis, names, 1, fontsize=size)
            each.tick_params(length=0, labelleft=title == "before" or not model.keeps_layout)
        else:
            each.set_xlabel("column" if title == "before" or model.keeps_layout else "component")
    figure.colorbar(image, axes[1].inset_axes((1.03, 0, 0.04, 1)), ticks=[-1, 0, 1], label="correlation")
    return figure


def column_names(model: Model) -> list[str]:
    return list(model._statistics.feature_names) or [f"x{place + 1}" for place in range(len(model.mean))]


def output_names(model: Model) -> list[str]:
    kept = model.basis.kept
    return column_names(model) if model.keeps_layout else [f"PC{place + 1}" for place in range(kept.start, kept.stop)]


def _heat_map(axes: Axes, matrix: Array, peak: float, title: str, first: int = 0) -> AxesImage:
    low, high = first - 0.5, first + len(matrix) - 0.5
    axes.set_title(title, y=1)
    axes.spines[:].set(visible=True, color=MUTED)
    return axes.imshow(
        matrix, "RdBu_r", vmin=-peak, vmax=peak, interpolation="nearest", origin="upper", extent=(low, high, high, low)
    )


def power_spectrum(before: Array, after: Array, shape: Shape, ax: Target = None, label: str | None = None) -> Figure:
    figure, (axes,) = panels(ax)
    color, first = next_color(axes)
    alone, clips = first and label is None, len(shape) > 3
    for rows, name in ((before, "before"), (after, "after")):
        style: dict[str, Any] = {"color": color, "gid": "model"}
        if name == "before":
            style = {"color": BEFORE} if alone else {"color": color, "alpha": 0.4}
        name = name if label is None else f"{label}, {name}"
        for power_of, line, text in [(radial_power, "o-", name), (temporal_power, "s--", f"{name}, in time")][
            : 1 + clips
        ]:
            frequencies, power = power_of(rows, shape)
            if power.any():
                axes.plot(frequencies, np.maximum(power / power.max(), 1e-8), line, label=text, ms=4, **style)
                style.pop("gid", None)
    unit = "pixel or frame" if clips else "pixel"
    axes.set(yscale="log", xlabel=f"frequency (cycles per {unit})", ylabel="power, relative to its peak")
    axes.set_xlim(0, 0.75)
    axes.set_title("Radial power spectrum", y=1)
    plain_log(axes.yaxis)
    if axes.lines:
        legend(axes, "lower left")
    return figure


def histogram(white: Array, ax: Target = None, label: str | None = None) -> Figure:
    figure, (axes,) = panels(ax)
    color, first = next_color(axes)
    values = (white.ravel() - white.mean()) / (white.std() or 1)
    counts, edges = np.histogram(values, 81, (-DEVIATIONS, DEVIATIONS))
    one_value = 1 / (len(values) * (edges[1] - edges[0]))
    filled = first and label is None
    axes.stairs(counts * one_value, edges, fill=filled, color=color, alpha=0.75, label=label or "whitened", gid="model")
    if first:
        axes.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), color=ACCENT, label="Gaussian")
    axes.set(yscale="log", ylim=(min(one_value, 0.01), 5), xlabel="standard deviations", ylabel="density")
    axes.set_title("Whitened values" + f": excess kurtosis {excess_kurtosis(values):.1f}" * first, y=1)
    plain_log(axes.yaxis)
    legend(axes, "upper right")
    return figure


def whiteness(model: Model, measured: Whiteness, ax: Target = None, label: str | None = None) -> Figure:
    """Each component's variance between the limits, and above them the error on the verdict's scale."""
    figure, (axes,) = panels(ax, size=(5.6, 4.2), bottom=0.12, top=0.92)
    color, first = next_color(axes)
    numbers = np.arange(model.basis.kept.start, model.basis.kept.stop) + 1
    size = 5 if len(numbers) < 40 else 2.5
    axes.plot(numbers, measured.variances, "o", color=color, ms=size, label=label or "variance", gid="model", zorder=3)
    edges = np.append(numbers - 0.5, numbers[-1] + 0.5)
    shape = measured.gain * white_shape(measured.aims)
    steps = np.append(shape, shape[-1])
    axes.plot(edges, steps, drawstyle="steps-post", color=ACCENT, label="white, at this gain" if first else None)
    if first:
        for limit, shade in (ZONES["roughly white"], ZONES["white"]):
            axes.fill_between(edges, steps * (1 - limit), steps * (1 + limit), step="post", color=shade, linewidth=0)
        _draw_error_scale(axes)
    if measured.verdict != "not checked":
        place = min(max(measured.error, 0.015), 0.985)
        axes.plot(place, 0.87, "^", color=color, ms=9, transform=axes.transAxes, scalex=False, scaley=False)
    # The highest variance so far, with room for the scale above it and for the legend below zero.
    highest = max((1 + ROUGHLY_WHITE) * shape.max(), measured.variances.max()) or 1
    highest = highest if first else max(highest, axes.get_ylim()[1] / 1.35)
    axes.set(xlabel="component", ylabel="variance after whitening", ylim=(-0.2 * highest, 1.35 * highest))
    axes.set_yticks([tick for tick in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, highest) if tick <= highest])
    title = measured.verdict.capitalize()
    if measured.verdict != "not checked":
        title += f": the error is {format_error(measured.error)}"
    axes.set_title(title if first else "Whiteness", y=1)
    whole_ticks(axes.xaxis)
    legend(axes, "lower center", ncols=3)
    return figure


def _draw_error_scale(axes: Axes) -> None:
    """The verdicts along the top of the axes, from an error of 0 on the left."""
    start = 0.0
    for name, (stop, shade) in ZONES.items():
        axes.add_artist(Rectangle((start, 0.89), stop - start, 0.11, color=shade, lw=0, transform=axes.transAxes))
        text = f"{name}\nerror above {start:g}" if stop == 1 else f"{name}\nerror up to {stop:g}"
        axes.text((start + stop) / 2, 0.945, text, size=8, ha="center", va="center", transform=axes.transAxes)
        start = stop


DPI, GAP, TITLE = 100, 12, 30


def picture(grid: Array, ax: Target = None) -> Figure:
    if ax is None:
        ax = Canvas((grid.shape[1] / DPI, grid.shape[0] / DPI), dpi=DPI).add_axes((0, 0, 1, 1))
    figure, (axes,) = panels(ax)
    axes.imshow(grid, cmap="gray", vmin=0, vmax=255, interpolation="nearest", origin="upper")
    axes.set_axis_off()
    return figure


def write_before_after(path: Path, pairs: Mapping[str, tuple[Array, Array]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with house_style():
        path.write_bytes(png_of(before_after(pairs)))


def before_after(pairs: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Each named (before, after) pair of images on a row, pixel for pixel."""
    rows = {name: (_shown(before, False), _shown(after, True)) for name, (before, after) in pairs.items()}
    column = max(PREVIEW[1], *(before.shape[1] for before, _ in rows.values())) + GAP
    width, height = 2 * column + GAP, GAP + sum(len(before) + TITLE for before, _ in rows.values())
    figure, top = Canvas((width / DPI, height / DPI), dpi=DPI), height
    for name, pictures in rows.items():
        top -= len(pictures[0]) + TITLE
        for left, picture, title in zip((GAP, GAP + column), pictures, (name, "whitened"), strict=True):
            axes = figure.add_axes((left / width, top / height, picture.shape[1] / width, len(picture) / height))
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest", origin="upper")
            axes.set_axis_off()
            text, as_written = literal(title, 52)
            figure.text(left / width, (top + len(picture) + 7) / height, text, **as_written)
    return figure


def _shown(image: Array, about_zero: bool) -> Array:
    """In 0-1, with the extreme half percent clipped. Of other than three channels, the first."""
    image = np.atleast_3d(image)
    image = image if image.shape[2] == 3 else image[..., 0]
    known = image[np.isfinite(image)]
    low, high = np.percentile(known, [0.5, 99.5]) if known.size else (0, 1)
    if about_zero:
        low, high = -max(-low, high), max(-low, high)
    shades = np.nan_to_num(np.clip((image - low) / ((high - low) or 1), 0, 1), nan=0)
    return enlarge(shades, max(1, min(PREVIEW[0] // image.shape[0], PREVIEW[1] // image.shape[1])))
