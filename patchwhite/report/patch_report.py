"""The figures and the page of a job on patches."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite.arrays import Array
from patchwhite.report import charts, pictures
from patchwhite.report.canvas import house_style, png_of
from patchwhite.report.explorer import explorer
from patchwhite.report.page import write_report
from patchwhite.stages.diagnostics import Probe, excess_kurtosis, whiteness_of
from patchwhite.stages.whitening import Whitening
from patchwhite.threads import algebra_threads


def write_patch_report(
    folder: Path, model: Whitening, probe: Probe, summary: Mapping[str, Any], settings: Mapping[str, Any]
) -> None:
    with algebra_threads(len(model.mean)), house_style():
        normalized = model.normalizer(probe.patches)
        white = model.products(normalized.dtype)(normalized)
        whiteness = whiteness_of(model, normalized)
        shown = model.normalizer(pictures.shown_patches(model, probe.patches))
        figures: dict[str, bytes | Array] = {
            "spectrum": png_of(charts.spectrum(model)),
            "eigenvectors": pictures.eigenvectors(model),
            "filters": pictures.filters(model),
            "patches_raw": pictures.raw(model, shown),
            "patches_reconstructed": pictures.reconstructed(model, shown),
            "patches_whitened": pictures.whitened(model, shown),
            "covariance": png_of(charts.covariance(model)),
            "power_spectrum": png_of(
                charts.power_spectrum(normalized, model.to_layout(white), pictures.shape_of(model))
            ),
            "histogram": png_of(charts.histogram(white)),
            "whiteness": png_of(charts.whiteness(whiteness)),
        }
        numbers = pictures.shown_eigenvectors(model) + 1
        write_report(
            folder,
            "patches.html",
            figures,
            model,
            summary,
            settings,
            probe=probe,
            whiteness=whiteness,
            kurtosis=excess_kurtosis(white),
            eigenvector_runs=np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1),
            most_features=charts.MOST_FEATURES,
            explorer=explorer(model, model.normalizer(probe.patches.astype(np.float64))),
        )
