"""The figures and the page of a job on patches."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from patchwhite._arrays import Array
from patchwhite._moments import Moments
from patchwhite._outputs.folder import OutputFolder
from patchwhite._report import charts, patch_grids, verdict
from patchwhite._report import grids as pictures
from patchwhite._report.canvas import house_style, pixels_of
from patchwhite._report.page import Picture, save_figure, templates, write_page
from patchwhite._report.repeat import Repeat
from patchwhite._report.run_record import RunRecord
from patchwhite._report.summary import counted
from patchwhite.model import Model
from patchwhite.stages.pca import components_for

VARIANCES = (0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
RELATIVE_EPSILONS = (0.0, 0.001, 0.01, 0.1, 1.0)
VALUES = 26_000  # in each of up to 42 views


def load_templates() -> None:
    for name in ("patches.html", "base.html", "parts.html", "report.css", "report.js"):
        templates().get_template(name)


def write_patch_report(
    folder: OutputFolder, model: Model, summary: dict[str, Any], record: RunRecord, checking: Future[verdict.Check]
) -> None:
    """Write the figures and the page, and add `whiteness` to the summary."""
    repeat = Repeat.of(record.command, record.inputs, folder.path, record.settings, applied=record.applied)
    with house_style(), ThreadPoolExecutor(1) as aside:
        # matplotlib holds the GIL, which multiplying and compressing do not need.
        gridding = aside.submit(_grids, folder.new, model, record)
        exploring = aside.submit(explorer, model, record.examples, repeat)

        def save(name: str, chart: Figure) -> Future[Picture]:
            return aside.submit(save_figure, folder.new, name, pixels_of(chart))

        saving = {name: save(name, chart) for name, chart in _charts(model, record).items()}
        check = checking.result()
        saving["whiteness"] = save("whiteness", charts.whiteness(model, check.whiteness))
        figures = gridding.result() | {name: picture.result() for name, picture in saving.items()}
    summary["whiteness"] = verdict.summarize_check(check, model, record.findings)
    words = verdict.in_words(check, model, record.findings)
    numbers = pictures.shown_eigenvectors(model) + 1
    write_page(
        folder.new,
        "patches.html",
        model,
        summary,
        figures=figures,
        **repeat.for_page(),
        words=words,
        data=_data_in_words(model, record) | {"checked": words.data},
        noun=verdict.image_noun(model),
        applied=record.applied,
        eigenvector_runs=np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1),
        most_features=charts.MOST_FEATURES,
        explorer=exploring.result(),
    )


def _data_in_words(model: Model, record: RunRecord) -> dict[str, str]:
    """What the figures show: the model's own data, this run's, and either in the covariance."""
    fitted = f"the {counted(model.n_samples, 'patch', 'patches')} that the model was fitted on"
    examples = f"{len(record.examples):,} of this run's patches"
    if record.applied:
        return {"fitted": f"{fitted}, not this run's", "examples": examples, "covariance": examples}
    return {"fitted": fitted, "examples": examples, "covariance": fitted}


def _charts(model: Model, record: RunRecord) -> dict[str, Figure]:
    normalized = model.normalize(record.examples, prepared=True)
    white = model.transform(record.examples, prepared=True)
    spectrum, products = charts.spectrum(model), None
    if record.applied:
        products = Moments.of_matrix(normalized, np.float64).about(model.mean)
        charts.add_variances(spectrum, model, products, "this run's patches")
    return {
        "spectrum": spectrum,
        "covariance": charts.covariance_of(model, products),
        "power_spectrum": charts.power_spectrum(normalized, model.to_layout(white), pictures.shape_of(model)),
        "histogram": charts.histogram(white),
    }


def _grids(folder: Path, model: Model, record: RunRecord) -> dict[str, Picture]:
    patches, notes = record.examples[record.shown].astype(np.float64), record.origins
    sheets = {
        "eigenvectors": pictures.eigenvectors(model),
        "filters": pictures.filters(model),
        "patches_raw": patch_grids.raw(model, patches, notes),
        "patches_reconstructed": patch_grids.reconstructed(model, patches, notes),
        "patches_whitened": patch_grids.whitened(model, patches, notes),
    }
    grids = {name: save_figure(folder, name, sheet) for name, sheet in sheets.items()}
    if len(pictures.shape_of(model)) > 3:
        for name in ("eigenvectors", "patches_raw", "patches_whitened"):
            grids[f"moving_{name}"] = Picture.of_clips(sheets[name])
    return grids


def explorer(model: Model, examples: Array, repeat: Repeat) -> dict[str, Any]:
    """A view for each cut and epsilon. The model's own are among them, and are where the sliders start."""
    shown = pictures.shown_rows(model, len(examples), VALUES, most=36)[: max(1, 2 * VALUES // len(model.mean))]
    patches, options, values = examples[shown].astype(np.float64), model._options, model.eigenvalues
    skip, whole = model.basis.kept.start, model.basis.cut(1.0, None)
    rotated = replace(model, basis=whole).rotate(patches, prepared=True)

    own_cut = ("variance", options.variance) if options.variance else ("components", options.components)
    stops: dict[tuple[str, Any], int] = {("variance", share): components_for(values, share) for share in VARIANCES}
    stops = {cut: stop for cut, stop in stops.items() if stop > skip} | {own_cut: model.basis.kept.stop}
    own_epsilon = ("epsilon", model.epsilon) if options.epsilon else ("relative_epsilon", options.relative_epsilon)
    added = {("relative_epsilon", share): share * values.mean() for share in RELATIVE_EPSILONS}
    added[own_epsilon] = model.epsilon
    cuts, epsilons = sorted(stops, key=stops.__getitem__), sorted(added, key=added.__getitem__)
    method = {"method": "zca"} if options.method == "cholesky" else {}

    def changes(cut: tuple[str, Any], epsilon: tuple[str, float]) -> dict[str, Any]:
        # A zero displaces nothing, so the run's own epsilon has to be named to be turned off.
        return method | dict([cut, epsilon if epsilon[1] else (own_epsilon[0], 0)])

    choices = list(product(cuts, epsilons))
    start, ends = repeat.variants([changes(*choice) for choice in choices])
    end_of = dict(zip(choices, ends, strict=True))

    def view(cut: tuple[str, Any], epsilon: tuple[str, float]) -> dict[str, Any]:
        basis = whole.cut(None, stops[cut], skip)
        gains = replace(options, epsilon=added[epsilon], relative_epsilon=0).gains(basis)
        return {
            "src": Picture.of(pictures.draw(model, rotated[:, basis.kept] * gains @ basis.components)).src,
            "k": basis.n_components,
            "share": f"{values[basis.kept].sum() / values.sum():.2%}",
            "epsilon": f"{added[epsilon]:.3g}",
            "end": end_of[cut, epsilon],
        }

    return {
        "raw": Picture.of(patch_grids.raw(model, patches)),
        "views": [[view(cut, epsilon) for epsilon in epsilons] for cut in cuts],
        "start": start,
        "cut": cuts.index(own_cut),
        "epsilon": epsilons.index(own_epsilon),
    }
