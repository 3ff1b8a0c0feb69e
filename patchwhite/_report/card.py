"""What a notebook shows of a model or a result."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._findings import findings_of
from patchwhite._fitting import Fit
from patchwhite._report import grids
from patchwhite._report.page import Picture, render
from patchwhite._report.summary import summarize


def card(fit: Fit, summary: Mapping[str, Any] | None = None, white: Array | None = None) -> str:
    """The HTML of the summary, with the eigenvectors or, if they are given, some whitened patches."""
    picture = None
    if fit.patch_shape and white is None:
        picture = Picture.of(grids.eigenvectors(fit))
    elif fit.patch_shape and white is not None:
        rows = np.asarray(white[grids.shown_rows(fit, white.shape[0])])
        picture = Picture.of(grids.draw(fit, fit.to_layout(rows)))
    summary = summary or summarize(fit, findings_of(fit))
    return render("card.html", fit, summary, picture=picture, whitened=white is not None)
