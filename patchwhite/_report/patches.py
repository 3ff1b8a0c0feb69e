"""The figures and the page of a job on patches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._report import charts
from patchwhite._report import grids as pictures
from patchwhite._report.canvas import house_style, png_of
from patchwhite._report.diagnostics import excess_kurtosis, whiteness_of
from patchwhite._report.page import Picture, write_report
from patchwhite._threads import algebra_threads
from patchwhite.stages.pca import components_for
from patchwhite.stages.whiten import zca

if TYPE_CHECKING:
    from patchwhite._engine.job import Job
    from patchwhite.model import Model

VARIANCES = (0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
RELATIVE_EPSILONS = (0.0, 0.001, 0.01, 0.1, 1.0)
VALUES = 26_000  # in each of up to 42 views


def explorer(model: "Model", examples: Array) -> dict[str, Any]:
    """A view for each cut and epsilon. The model's own are among them, and are where the sliders start."""
    patches = pictures.shown_patches(model, examples, VALUES, most=36)
    patches = patches[: max(1, 2 * VALUES // len(model.mean))]
    settings, values, basis = model.settings, model.eigenvalues, model.basis.eigenvectors
    mean = float(values.mean())

    own_cut = (
        f"--variance {settings['variance']:g}" if settings["variance"] else f"--components {model.basis.kept.stop}"
    )
    cuts = {f"--variance {share:g}": components_for(values, share) for share in VARIANCES} | {
        own_cut: model.basis.kept.stop
    }
    own_epsilon = (
        f"--epsilon {model.epsilon:g}" if settings["epsilon"] else _relative_flag(settings["relative_epsilon"])
    )
    epsilons = {_relative_flag(share): share * mean for share in RELATIVE_EPSILONS} | {own_epsilon: model.epsilon}
    cut_flags, epsilon_flags = sorted(cuts, key=cuts.__getitem__), sorted(epsilons, key=epsilons.__getitem__)
    method = "--method zca " * (settings["method"] == "cholesky")

    standardized = replace(model.basis, mean=model.mean / model.basis.scale, scale=np.ones(len(values)))

    def view(cut: str, epsilon: str) -> dict[str, Any]:
        kept = slice(model.basis.kept.start, cuts[cut])
        white = zca(
            model.normalize(patches, prepared=True) / model.basis.scale,
            replace(standardized, kept=kept, uncut=False),
            epsilons[epsilon],
        )
        return {
            "src": Picture.of(pictures.draw(model, white)).src,
            "k": len(basis[kept]),
            "share": f"{values[kept].sum() / values.sum():.2%}",
            "epsilon": f"{epsilons[epsilon]:.3g}",
            "flags": f"{method}{cut} {epsilon}",
        }

    return {
        "raw": Picture.of(pictures.raw(model, patches)),
        "views": [[view(cut, epsilon) for epsilon in epsilon_flags] for cut in cut_flags],
        "cut": cut_flags.index(own_cut),
        "epsilon": epsilon_flags.index(own_epsilon),
    }


def _relative_flag(share: float) -> str:
    return f"--relative-epsilon {share:g}"


def write_patch_report(job: "Job", model: "Model", summary: Mapping[str, Any]) -> None:
    assert job.folder
    assert job.examples
    patches = job.examples.patches
    with algebra_threads(len(model.mean)), house_style():
        normalized, white = model.normalize(patches, prepared=True), model.transform(patches, prepared=True)
        whiteness, shown = whiteness_of(model, patches), pictures.shown_patches(model, patches)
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
            job.folder.new,
            "patches.html",
            figures,
            model,
            summary,
            job.settings,
            checked=len(patches),
            origin="applied" if job.collection.images.fitted else "fitted",
            whiteness=whiteness,
            kurtosis=excess_kurtosis(white),
            eigenvector_runs=np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1),
            most_features=charts.MOST_FEATURES,
            explorer=explorer(model, patches),
        )
