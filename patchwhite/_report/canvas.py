"""Figures that need no display and leave pyplot alone."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from matplotlib import font_manager, style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._report.grids import png_bytes

BEFORE, AFTER, ACCENT, MUTED = "#555f6b", "#1f6fb2", "#e67814", "#c3cad2"
MODEL_COLORS = (AFTER, "#b2361f", "#1f8a4c", "#7b3fb2", "#8a6d1f", "#c2408f")
NAME_LENGTH = 24
Target = Axes | Sequence[Axes] | np.ndarray | None


class Canvas(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def pixels_of(figure: Figure) -> Array:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def png_of(figure: Figure) -> bytes:
    return png_bytes(pixels_of(figure))


def panels(
    ax: Target, rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.6, 3.6), **margins: float
) -> tuple[Figure, list[Axes]]:
    """The caller's axes, or new ones. Margins are fixed, because a layout engine draws everything twice."""
    if ax is None:
        figure = Canvas(size, dpi=120)
        spacing = {"left": 0.16, "right": 0.97, "bottom": 0.14, "top": 0.9} | margins
        axes = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing).flat)
        for each in axes:
            each.spines[["top", "right"]].set_visible(False)
        return figure, axes
    axes = list(np.ravel(np.asarray(ax, object)))
    if len(axes) != rows * columns:
        raise PatchwhiteError(f"this figure draws on {rows * columns} axes, and {len(axes)} were given")
    root = axes[0].get_figure(root=True)
    assert root is not None
    return root, axes


def next_color(axes: Axes) -> tuple[str, bool]:
    """The color of the next model on these axes, and whether it is the first. Its main artist has the gid "model"."""
    drawn = sum(artist.get_gid() == "model" for artist in (*axes.lines, *axes.patches))
    return MODEL_COLORS[drawn % len(MODEL_COLORS)], not drawn


def legend(axes: Axes, place: Any, **options: Any) -> None:
    """Its labels may be a user's text."""
    for text in axes.legend(loc=place, frameon=False, **options).get_texts():
        shown, as_written = literal(text.get_text())
        text.set(text=shown, **as_written)


def name_ticks(axis: Axis, names: Sequence[str], first: int = 0, **options: Any) -> None:
    """Users' names along an axis, from this tick on."""
    labels = [literal(name) for name in _told_apart(names)]
    axis.set_ticks(range(first, first + len(labels)), [text for text, _ in labels], **options)
    for label, (_, as_written) in zip(axis.get_ticklabels(), labels, strict=True):
        label.set(**as_written)


def _told_apart(names: Sequence[str]) -> list[str]:
    """Long names lose the words that all share, then their middle. If two are still alike, all are numbered."""
    short = list(names)
    if len(names) > 1 and max(map(len, names)) > NAME_LENGTH:
        words = [re.split(r"([\W_]+)", name) for name in names]
        head = _shared(words)
        tail = _shared([each[head:][::-1] for each in words])
        short = ["…" * bool(head) + "".join(each[head : len(each) - tail]) + "…" * bool(tail) for each in words]
    short = [literal(name, NAME_LENGTH)[0] for name in short]
    return short if len(set(short)) == len(set(names)) else [f"{at}: {name}" for at, name in enumerate(short, 1)]


def _shared(lists: Sequence[Sequence[str]]) -> int:
    """How many items all begin with."""
    return next((at for at, items in enumerate(zip(*lists, strict=False)) if len(set(items)) > 1), 0)


def house_style() -> AbstractContextManager[Any]:
    """For saved files, so that they do not depend on the user's matplotlibrc."""
    return style.context("default")


def plain_log(axis: Axis) -> None:
    """Label a log axis without mathtext, whose parser takes longer to start than a figure to draw."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=7))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def literal(text: str, most: int = 60) -> tuple[str, dict[str, Any]]:
    """A user's text, and the keywords that draw it as it is.

    Other scripts use any installed font that has them. Where none has, they are spelled as escapes.
    """
    families = ["DejaVu Sans"]
    missing = _lacking(font_manager.findfont(families[0]), set(text))
    for font in font_manager.fontManager.ttflist if missing else []:
        usable = font.weight == 400 and font.style == "normal" and not font.name.startswith("Last Resort")
        if missing and usable and (rest := _lacking(font.fname, missing)) != missing:
            families, missing = [*families, font.name], rest
    shown = "".join(ascii(char)[1:-1] if char in missing or not char.isprintable() else char for char in text)
    shown = shown if len(shown) <= most else f"{shown[: most // 3]}…{shown[-2 * most // 3 :]}"
    return shown, {"parse_math": False, "usetex": False, "fontfamily": families}


def _lacking(font_file: str, chars: set[str]) -> set[str]:
    font = font_manager.get_font(font_file)
    return {char for char in chars if char.isprintable() and not font.get_char_index(ord(char))}
