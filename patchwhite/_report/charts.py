"""The charts of a model, and of what it does to normalized rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from patchwhite._arrays import Array, Shape
from patchwhite._report import PREVIEW
from patchwhite._report.canvas import (
    ACCENT,
    AFTER,
    BEFORE,
    MUTED,
    Canvas,
    Target,
    house_style,
    literal,
    panels,
    plain_log,
    png_of,
    whole_ticks,
)
from patchwhite._report.diagnostics import Whiteness, covariances, excess_kurtosis, radial_power
from patchwhite.stages.draw import enlarge

if TYPE_CHECKING:
    from patchwhite.model import Model

MOST_FEATURES = 256  # each then has at least a pixel
DEVIATIONS = 8


def spectrum(model: "Model", ax: Target = None) -> Figure:
    """The eigenvalues and their running share of the variance, with the cut and epsilon. Two axes."""
    figure, (top, bottom) = panels(ax, 2, 1, (5.6, 5.2), bottom=0.1, top=0.94, hspace=0.18)
    values, kept = model.eigenvalues[: model.rank], model.basis.kept
    numbers = np.arange(1, model.rank + 1)
    marker = "o" if model.rank <= 40 else None
    for axes, curve in ((top, values), (bottom, 100 * np.cumsum(values) / values.sum())):
        axes.plot(numbers, curve, color=MUTED, marker=marker, label="dropped" * (len(values[kept]) < model.rank))
        axes.plot(numbers[kept], curve[kept], color=AFTER, marker=marker, label=f"kept: {model.n_components}")
        for edge in {kept.start, kept.stop} - {0, model.rank}:
            axes.axvline(edge + 0.5, color=ACCENT, linewidth=1, label="the cut" * (edge == kept.stop))
        whole_ticks(axes.xaxis)
    if model.epsilon:
        top.axhline(model.epsilon, color=BEFORE, linestyle="--", linewidth=1, label=f"epsilon {model.epsilon:.3g}")
    top.set(yscale="log", ylabel="eigenvalue")
    top.set_title(f"{model.n_components} of {model.rank} components hold {model.variance_retained:.2%}", y=1)
    plain_log(top.yaxis)
    top.legend(loc="upper right", edgecolor="none")
    bottom.set(xlabel="component", ylabel="cumulative variance (%)", ylim=(0, 104))
    return figure


def covariance(model: "Model", ax: Target = None) -> Figure:
    """The covariance of the fitted data, before and after. Two axes."""
    figure, axes = panels(ax, 1, 2, (5.6, 3.3), left=0.03, bottom=0.12, top=0.9, wspace=0.08)
    for each, matrix, title in zip(axes, covariances(model, MOST_FEATURES), ("before", "after"), strict=True):
        peak = float(np.abs(matrix).max())
        each.imshow(matrix, cmap="RdBu_r", vmin=-peak, vmax=peak, interpolation="nearest")
        each.set(xticks=[], yticks=[], xlabel=f"blue -{peak:.2g}, white 0, red {peak:.2g}")
        each.set_title(title, y=1)
        each.spines[:].set(visible=True, color=MUTED)
    return figure


def power_spectrum(before: Array, after: Array, shape: Shape, ax: Target = None) -> Figure:
    figure, (axes,) = panels(ax)
    for rows, color, label in ((before, BEFORE, "before"), (after, AFTER, "after")):
        frequencies, power = radial_power(rows, shape)
        if power.any():
            axes.plot(frequencies, np.maximum(power / power.max(), 1e-8), "o-", color=color, label=label, ms=4)
    axes.set(yscale="log", xlabel="frequency (cycles per pixel)", ylabel="power, relative to its peak")
    axes.set_xlim(0, 0.75)
    axes.set_title("Radial power spectrum", y=1)
    plain_log(axes.yaxis)
    if axes.lines:
        axes.legend(loc="lower left", frameon=False)
    return figure


def histogram(white: Array, ax: Target = None) -> Figure:
    figure, (axes,) = panels(ax)
    values = (white.ravel() - white.mean()) / (white.std() or 1)
    counts, edges = np.histogram(values, 81, (-DEVIATIONS, DEVIATIONS))
    one_value = 1 / (len(values) * (edges[1] - edges[0]))
    axes.stairs(counts * one_value, edges, fill=True, color=AFTER, alpha=0.75, label="whitened")
    axes.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), color=ACCENT, label="Gaussian")
    axes.set(yscale="log", ylim=(min(one_value, 0.01), 5), xlabel="standard deviations", ylabel="density")
    axes.set_title(f"Whitened values: excess kurtosis {excess_kurtosis(values):.1f}", y=1)
    plain_log(axes.yaxis)
    axes.legend(loc="upper right", frameon=False)
    return figure


def whiteness(measured: Whiteness, ax: Target = None) -> Figure:
    figure, (axes,) = panels(ax)
    numbers, targets, margin = measured.components, measured.targets, 2 * measured.standard_errors
    half = np.diff(numbers, append=numbers[-1] + 1)[0] / 2
    edges = np.append(numbers - half, numbers[-1] + half)
    axes.stairs(targets + margin, edges, baseline=targets - margin, fill=True, color=MUTED, label="sampling noise")
    axes.stairs(targets, edges, baseline=None, color=ACCENT, label="target")
    axes.plot(numbers, measured.variances, "o", color=AFTER, ms=5 if len(numbers) < 40 else 2.5, label="measured")
    top = 1.15 * max((targets + margin).max(), measured.variances.max())
    axes.set(xlabel="component", ylabel="variance after whitening", ylim=(-0.15 * top, top))
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= top])
    axes.set_title(f"Error {measured.error:.2g}; noise alone gives {measured.noise:.2g}", y=1)
    whole_ticks(axes.xaxis)
    axes.legend(loc="lower center", ncols=3, frameon=False)
    return figure


DPI, GAP, TITLE = 100, 12, 30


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
