"""The jobs. `run` is the five stages in order."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from patchwhite import _limits as limits
from patchwhite._engine.passes import Job, open_job
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Statistics, fit_pca, merged
from patchwhite._inputs.config import Config, read_config
from patchwhite._inputs.survey import Inputs
from patchwhite._moments import Moments
from patchwhite._options import image_settings, matrix_settings
from patchwhite._outputs.records import write_config, write_sources
from patchwhite._outputs.rows import import_zarr
from patchwhite._report import PATCH_REPORT, warm_up
from patchwhite._report.summary import summarize_job
from patchwhite._resolving import resolve
from patchwhite._threads import algebra_threads
from patchwhite.model import Model, ModelOrFile, fit_model, fit_whitening, load_without_functions
from patchwhite.results import Result, Sample
from patchwhite.settings import ABOUT, MATRIX_NAMES, FitSettings, Settings, documenting, nonlinear_steps
from patchwhite.stages.pca import as_matrix

Folder = str | os.PathLike[str]
RECORDS = ("model.npz", "config.toml", "sources.json")


@documenting(ABOUT)
def run(
    inputs: Inputs,
    *,
    out: Folder | None = None,
    config: Config = None,
    model: ModelOrFile | None = None,
    overwrite: bool = False,
    figures: bool = True,
    **settings: Unpack[Settings],
) -> Result:
    """Sample patches from images, fit a whitening to them and apply it.

    Args:
        inputs: a file, a folder, a glob, an archive, a URL, an array, a dataset, or a list of these.
        out: a folder to stream the result to. Without it, the result is in memory.
        config: a preset's name or a TOML file. Keywords override it.
        model: apply this model, or model file, instead of fitting one.
        overwrite: replace an earlier result in `out`.
        figures: also write figures and report.html to `out`.

    >>> import numpy as np
    >>> result = run(np.random.default_rng(0).random((64, 64)), patch_size=4, count=1000)
    >>> result.patches.shape, result.model.rank
    ((1000, 16), 15)
    """
    chosen, model = image_settings(config, settings, model)
    files = (*_row_files(chosen, out), *RECORDS, *PATCH_REPORT * figures)
    with open_job(inputs, chosen, model, out, overwrite, files, figures) as job:
        if job.drawing:
            warm_up()
        if model is None:
            statistics = job.measure(keep=True)  # 1. sample, and 2. normalize, block by block
            statistics, basis = fit_pca(statistics, chosen, job.measure_in_float64)  # 3. PCA
            model = fit_whitening(statistics, basis, chosen)
        job.whiten(model)  # 4. whiten
        job.pack()
        summary = summarize_job(job, model)
        if job.drawing:
            _draw(job, model, summary)  # 5. draw
        summary = _finish(job, model, summary)
        return Result(**_sampled(job), model=model, summary=summary)


@documenting(name for name in ABOUT if name != "format")
def fit(
    inputs: Inputs,
    *,
    out: Folder | None = None,
    config: Config = None,
    overwrite: bool = False,
    figures: bool = True,
    **settings: Unpack[Settings],
) -> Model:
    """The model that `run` would fit, in constant memory. With `out`, also its files, without patches."""
    return _fit(inputs, out, config, overwrite, figures, settings)[0]


def _fit(
    inputs: Inputs, out: Folder | None, config: Config, overwrite: bool, figures: bool, settings: Settings
) -> tuple[Model, dict[str, Any]]:
    chosen, _ = image_settings(config, _without_format(settings), applies=False)
    with open_job(inputs, chosen, None, out, overwrite, (*RECORDS, *PATCH_REPORT * figures), figures) as job:
        if job.drawing:
            warm_up()
        if job.folder:
            limits.check_disk(limits.model_bytes(job.sampler.width), job.folder.path, "write to a larger disk")
        model = fit_model(job.measure(), chosen, job.measure_in_float64)
        summary = summarize_job(job, model)
        if job.drawing:
            _draw(job, model, summary)
        return model, _finish(job, model, summary)


@documenting(name for name in ABOUT if name != "format")
def sample(
    inputs: Inputs, *, config: Config = None, model: ModelOrFile | None = None, **settings: Unpack[Settings]
) -> Sample:
    """The patches that `run` would draw with the same arguments: read and cut, but not normalized."""
    with open_job(inputs, *image_settings(config, _without_format(settings), model)) as job:
        job.sample()
        return Sample(**_sampled(job))


@documenting(MATRIX_NAMES)
def fit_matrix(
    x: ArrayLike, *, patch_shape: Sequence[int] | None = None, config: Config = None, **settings: Unpack[FitSettings]
) -> Model:
    """Fit a whitening to a (samples, features) matrix, with no patch steps and no rescaling.

    The matrix is read block by block, so it may be a memory map larger than memory. If its rows are patches,
    `patch_shape` = (h, w), (h, w, c) or (t, h, w, c) lets the model be drawn and exported.

    >>> fit_matrix([[2, 0], [-2, 0], [0, 1], [0, -1]]).eigenvalues
    array([2. , 0.5])
    """
    chosen = matrix_settings(read_config(config)[0], settings)
    rows, shape = as_matrix(x), None
    if patch_shape is not None:
        shape = (*np.atleast_1d(patch_shape).tolist(), 1)[: max(3, np.size(patch_shape))]
        if len(shape) not in (3, 4) or math.prod(shape) != rows.shape[1]:
            raise PatchwhiteError(f"patch_shape {patch_shape} is not the (h, w[, c]) of rows of {rows.shape[1]} values")
        drawn = resolve({"patch_size": shape[:-1], "color": {1: "gray", 3: "rgb"}.get(shape[-1], "bands")})
        chosen |= {"patch_size": drawn["patch_size"], "color": drawn["color"]}
    with algebra_threads(rows.shape[1]):  # once and not in each stage, which a small fit would notice
        statistics = replace(Statistics.of_matrix(rows, chosen["workers"], rough=True), shape=shape)
        return fit_model(statistics, chosen, partial(Moments.of_matrix, rows, np.float64, chosen["workers"]))


@documenting(name for name in MATRIX_NAMES if name != "workers")
def merge(models: Iterable[ModelOrFile], **settings: Unpack[FitSettings]) -> Model:
    """The model of all these fits' patches or rows together, as if one fit had seen them.

    They must agree in every step and in their intensity scale. Where they differ in a PCA or whitening setting,
    give the one that you want.

    >>> merge([fit_matrix([[2, 0], [-2, 0]]), fit_matrix([[0, 1], [0, -1]])]).eigenvalues
    array([2. , 0.5])
    """
    given = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    if not given:
        raise PatchwhiteError("there is nothing to merge: give some models")
    loaded = (each if isinstance(each, Model) else load_without_functions(each) for each in given)
    fits = (each.replace(**settings) if settings else each for each in loaded)
    return fit_model(*reduce(merged, ((each._statistics, each.settings) for each in fits)))


def _row_files(settings: Settings, out: Folder | None) -> tuple[str, ...]:
    if settings["format"] == "zarr":
        if out is None:
            raise PatchwhiteError('format "zarr" is for patches on disk: give out= a folder')
        import_zarr()
    return f"patches.{settings['format']}", "positions.npy"


def _without_format(settings: Settings) -> Settings:
    if settings.get("format", "npy") != "npy":
        raise PatchwhiteError("format is for the patches that run writes to disk: leave it out")
    return settings


def _sampled(job: Job) -> dict[str, Any]:
    patches, positions, labels = job.output.open()
    return {
        "patches": patches,
        "positions": positions,
        "labels": labels,
        "classes": job.collection.catalog.classes,
        "_patch": job.shape,
        "_downscale": job.settings["downscale"],
        "_splits": job.split_rows,
        "skipped": job.collection.skipped(),
        "_names": job.collection.catalog.names(),
        "_steps": nonlinear_steps(job.settings, "read"),
    }


def _draw(job: Job, model: Model, summary: dict[str, Any]) -> None:
    """Check the whiteness, add that to the summary, and write the figures and the page."""
    from patchwhite._report.patches import write_patch_report

    write_patch_report(job, model, summary)


def _finish(job: Job, model: Model, summary: dict[str, Any]) -> dict[str, Any]:
    """Complete the output folder, if there is one."""
    if job.folder is None:
        return summary
    model.save(job.folder.new / "model.npz")
    write_config(job.settings, job.folder.new / "config.toml", applied=job.collection.images.fitted is not None)
    write_sources(job.collection.catalog.names(), job.folder.new / "sources.json")
    return job.folder.finish(summary)
