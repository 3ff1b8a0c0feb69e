"""HTML, from the templates. Whatever goes into them is escaped."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from patchwhite._arrays import Array
from patchwhite._io.records import png_bytes, settings_in_force
from patchwhite._report import PAGE, figure_file
from patchwhite._report import grids as pictures
from patchwhite._report.summary import cut_in_words, headline, summarize
from patchwhite._version import __version__

if TYPE_CHECKING:
    from patchwhite.model import Model


@dataclass(frozen=True)
class Picture:
    """A PNG for the page. A grid has its size, so that the page can enlarge it by whole numbers."""

    png: bytes
    width: int | None = None
    height: int | None = None

    @classmethod
    def of(cls, grid: Array) -> "Picture":
        return cls(png_bytes(grid), grid.shape[1], grid.shape[0])

    @property
    def src(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def write_report(
    folder: Path,
    template: str,
    figures: Mapping[str, bytes | Array],
    model: "Model",
    summary: Mapping[str, Any],
    settings: Mapping[str, Any],
    **facts: Any,
) -> None:
    """Write the page and each figure's file. Charts come as PNGs, grids as arrays."""
    (folder / "figures").mkdir()
    shown = {}
    for name, figure in figures.items():
        if isinstance(figure, bytes):
            shown[name], saved = Picture(figure), figure
        else:
            shown[name], saved = Picture.of(figure), png_bytes(pictures.zoomed(figure))
        (folder / figure_file(name)).write_bytes(saved)
    page = _render(template, model, summary, figures=shown, settings=settings_in_force(settings), **facts)
    (folder / PAGE).write_text(page, encoding="utf-8", errors="backslashreplace")


def card(model: "Model", summary: Mapping[str, Any] | None = None, white: Array | None = None) -> str:
    """For a notebook: the summary with the eigenvectors or, if given, some whitened patches."""
    picture = None
    if model.patch_shape and white is None:
        picture = Picture.of(pictures.eigenvectors(model))
    elif model.patch_shape and white is not None:
        picture = Picture.of(pictures.draw(model, model.to_layout(pictures.shown_patches(model, white))))
    return _render("card.html", model, summary or summarize(model), picture=picture, whitened=white is not None)


def _render(template: str, model: "Model", summary: Mapping[str, Any], **facts: Any) -> str:
    words = {"headline": headline(summary), "cut": cut_in_words(summary), "version": __version__}
    return _templates().get_template(template).render(model=model, summary=summary, **words, **facts)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("patchwhite._report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
