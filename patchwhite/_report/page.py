"""HTML, from the templates. Whatever goes into them is escaped."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from patchwhite._arrays import Array
from patchwhite._fitting import Fit
from patchwhite._report import PAGE, figure_file
from patchwhite._report import grids as pictures
from patchwhite._report.grids import Sheet, png_bytes
from patchwhite._report.summary import cut_in_words, headline
from patchwhite._version import __version__


@dataclass(frozen=True)
class Picture:
    """A PNG for the page. A grid tells where its tiles are, so that the page can enlarge it and speak of each."""

    src: str
    sheet: dict[str, Any] | None = None
    moving: str | None = None
    """The same as an animation."""

    @classmethod
    def of(cls, sheet: Sheet) -> Picture:
        height, width = sheet.picture.shape[:2]
        facts = sheet.arrangement._asdict() | {"notes": list(sheet.notes), "width": width, "height": height}
        return cls(_address(png_bytes(sheet.picture)), facts)

    @classmethod
    def of_clips(cls, sheet: Sheet) -> Picture:
        frames = sheet.frames()
        still = cls.of(frames[0])
        return cls(still.src, still.sheet, _address(pictures.animation([each.picture for each in frames], "PNG")))


def _address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def save_figure(folder: Path, name: str, figure: Array | Sheet) -> Picture:
    """Write a chart's pixels, or a grid, to its file."""
    path = folder / figure_file(name)
    path.parent.mkdir(exist_ok=True)
    if isinstance(figure, Sheet):
        path.write_bytes(png_bytes(pictures.zoomed(figure.picture)))
        return Picture.of(figure)
    png = png_bytes(figure)
    path.write_bytes(png)
    return Picture(_address(png))


def write_page(folder: Path, template: str, model: Fit, summary: Mapping[str, Any], **facts: Any) -> None:
    (folder / PAGE).write_text(render(template, model, summary, **facts), encoding="utf-8", errors="backslashreplace")


def render(template: str, model: Fit, summary: Mapping[str, Any], **facts: Any) -> str:
    words = {"headline": headline(summary), "cut": cut_in_words(summary), "version": __version__}
    return templates().get_template(template).render(model=model, summary=summary, **words, **facts)


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("patchwhite._report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["with_settings"] = _with_settings
    return environment


def _with_settings(text: str) -> Markup:
    """Each setting in a remedy as code, in one piece."""
    parts = re.split(r"(\w+=\S+(?= \(--)|(?<=\()--[^()]+(?=\)))", text)
    code = Markup('<code class="setting">{}</code>')
    return Markup().join(code.format(part) if at % 2 else part for at, part in enumerate(parts))
