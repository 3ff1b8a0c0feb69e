"""The figures and the page of a job on a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite.readers.text_table import Table
from patchwhite.report import charts, table_charts
from patchwhite.report.canvas import house_style, png_of
from patchwhite.report.page import write_report
from patchwhite.stages.whitening import Whitening

MOST_ROWS = 5000


def write_table_report(
    folder: Path, model: Whitening, table: Table, summary: Mapping[str, Any], settings: Mapping[str, Any]
) -> None:
    rows = np.asarray(table.values[:: -(-len(table.values) // MOST_ROWS)], np.float64)
    with house_style():
        figures = {"spectrum": charts.spectrum(model)}
        if len(model.mean) == 2:
            figures["scatter"] = table_charts.scatter(model, rows)
        else:
            figures["box_plots"] = table_charts.box_plots(model, rows)
            figures["covariance"] = charts.covariance(model)
        pngs = {name: png_of(figure) for name, figure in figures.items()}
    limits = {"most_features": charts.MOST_FEATURES, "most_boxes": table_charts.MOST_BOXES}
    write_report(folder, "table.html", pngs, model, summary, settings, **limits)
