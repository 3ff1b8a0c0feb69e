"""The jobs.

`run` goes through the five stages. The first two are done together, block by block, in `_engine/passes.py`.
"""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._engine import passes
from patchwhite._engine.job import Job
from patchwhite._engine.output import InMemory, OnDisk, Output
from patchwhite._engine.passes import Sampled
from patchwhite._engine.rereading import fresh_patches
from patchwhite._errors import PatchwhiteError, import_zarr
from patchwhite._fitting import Statistics, fit_pca
from patchwhite._inputs.config import Config, read_config
from patchwhite._inputs.walk import Inputs
from patchwhite._loading import ModelOrFile, load_without_function
from patchwhite._moments import Moments
from patchwhite._options import image_settings, matrix_settings, open_job
from patchwhite._preprocessing import Preprocessing, require_same
from patchwhite._preprocessing.user_function import UserFunction
from patchwhite._recording import Recorder, recording
from patchwhite._resolving import resolve
from patchwhite._threads import algebra_threads
from patchwhite._whiteness import Whiteness
from patchwhite._whiteness.estimate import estimate_whiteness
from patchwhite._whiteness.measure import rows_to_measure
from patchwhite.model import Model, fit_model, fit_whitening
from patchwhite.results import Result, Sample, whiteness_of_run
from patchwhite.settings import ABOUT, MATRIX_NAMES, OF_THE_FILES, FitSettings, Settings, documenting
from patchwhite.stages.pca import FitOptions, as_matrix, product_type
from patchwhite.stages.whiten import METHODS

Folder = str | os.PathLike[str]
FIT_NAMES = [name for name in ABOUT if name not in ("format", "targets")]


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
    row_files = _row_files(chosen["format"], out)
    with (
        recording(inputs, chosen, out, overwrite, row_files, figures=figures) as recorder,
        open_job(inputs, chosen, model) as job,
    ):
        recorder.begin(job)
        output, sampled = _output_for(job, recorder, _widest(job, chosen, model)), None
        folds: Iterable[Moments] | None = None
        if model is None:
            # 1. sample, and 2. normalize
            statistics, sampled = passes.measure(job, recorder.n_examples, output, shrinkage=chosen["shrinkage"])
            in_float64 = partial(passes.measure_in_float64, job, sampled, output)
            statistics, basis = fit_pca(statistics, FitOptions.of(chosen), in_float64, chosen["workers"])  # 3. PCA
            model, folds = fit_whitening(statistics, basis, chosen), statistics.moments.folds
        else:
            model = _remembering(model, job)
        sampled = passes.whiten(job, model, output, recorder.n_examples, sampled)  # 4. whiten

        def whiteness() -> Whiteness:
            return whiteness_of_run(model, folds, output.packed_rows(), sampled.split_rows(job), chosen["workers"])

        summary = recorder.finish(job, sampled, model, whiteness)  # 5. draw the figures, and write the summary
        fields = _sample_fields(job, sampled, output)
        return Result(**fields, model=model, summary=summary, _folds=folds, _workers=chosen["workers"])


@documenting(FIT_NAMES)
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
    """The model, and the summary that the command prints."""
    chosen, _ = image_settings(config, _without_rows(settings), applies=False)
    with recording(inputs, chosen, out, overwrite, figures=figures) as recorder, open_job(inputs, chosen) as job:
        recorder.begin(job)
        statistics, sampled = passes.measure(job, recorder.n_examples, shrinkage=chosen["shrinkage"])
        in_float64 = partial(passes.measure_in_float64, job, sampled)
        statistics, basis = fit_pca(statistics, FitOptions.of(chosen), in_float64, chosen["workers"])
        model = fit_whitening(statistics, basis, chosen)
        check = partial(_whiteness_of_fit, job, model, statistics.moments.folds)
        return model, recorder.finish(job, sampled, model, check)


def _whiteness_of_fit(job: Job, model: Model, folds: Iterable[Moments]) -> Whiteness:
    """A job that only fits has kept no rows of a test split, so those images are read for it."""
    test = job.splits().get("test")
    unseen = None if test is None else fresh_patches(job, test, rows_to_measure(job.sampler.width))
    if unseen is None:
        return estimate_whiteness(model, folds, job.executor.workers)
    return model.whiteness(unseen.patches, prepared=True)


@documenting(ABOUT)
def sample(
    inputs: Inputs,
    *,
    out: Folder | None = None,
    config: Config = None,
    model: ModelOrFile | None = None,
    overwrite: bool = False,
    **settings: Unpack[Settings],
) -> Sample:
    """The patches that `run` would draw with the same arguments: read and cut, but not normalized.

    With `out`, they are streamed to that folder.
    """
    return _sample(inputs, out, config, model, overwrite, settings)[0]


def _sample(
    inputs: Inputs, out: Folder | None, config: Config, model: ModelOrFile | None, overwrite: bool, settings: Settings
) -> tuple[Sample, dict[str, Any]]:
    """The sample, and the summary of any folder."""
    chosen, model = image_settings(config, settings, model)
    # In memory, a config's format is passed over, and only a keyword for it is refused.
    row_files = _row_files(settings.get("format", "npy") if out is None else chosen["format"], out)
    with (
        recording(inputs, chosen, out, overwrite, row_files, with_model=model is not None) as recorder,
        open_job(inputs, chosen, model, whitens=False) as job,
    ):
        recorder.begin(job)
        output = _output_for(job, recorder, job.sampler.width)
        sampled = passes.write_prepared(job, output)
        summary = recorder.finish_sample(job, sampled, model and _remembering(model, job))
        return Sample(**_sample_fields(job, sampled, output)), summary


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
    rows, preprocessing = as_matrix(x), Preprocessing()
    if patch_shape is not None:
        shape = (*np.atleast_1d(patch_shape).tolist(), 1)[: max(3, np.size(patch_shape))]
        if len(shape) not in (3, 4) or math.prod(shape) != rows.shape[1]:
            raise PatchwhiteError(f"patch_shape {patch_shape} is not the (h, w[, c]) of rows of {rows.shape[1]} values")
        layout = resolve({"patch_size": shape[:-1], "color": {1: "gray", 3: "rgb"}.get(shape[-1], "bands")})
        chosen |= {"patch_size": layout["patch_size"], "color": layout["color"]}
        preprocessing = Preprocessing(shape, color=layout["color"])
    with algebra_threads(rows.shape[1]):  # once and not in each stage, which a small fit would notice
        statistics = replace(Statistics.of_matrix(rows, product_type(rows), chosen), preprocessing=preprocessing)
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
    loaded = (each if isinstance(each, Model) else load_without_function(each) for each in given)
    fits = (each.replace(**settings) if settings else each for each in loaded)
    return fit_model(*reduce(_merged, ((each._statistics, each.settings) for each in fits)))


def _merged(one: tuple[Statistics, Settings], other: tuple[Statistics, Settings]) -> tuple[Statistics, Settings]:
    """The statistics and settings of two fits together."""
    (first, ours), (second, theirs) = one, other
    statistics = first.merged(second)
    our_options, their_options = vars(FitOptions.of(ours)), vars(FitOptions.of(theirs))
    for name in our_options:
        require_same(name, our_options[name], their_options[name], f"give merge the {name} that you want")
    # What describes the files of just one fit is not the merged model's.
    changes: Any = {name: None for name in OF_THE_FILES | {"nodata"} if ours.get(name) != theirs.get(name)}
    if function := statistics.preprocessing.find(UserFunction):
        changes["preprocess"] = function.preprocess
    return statistics, ours | changes


def _row_files(format: str, out: Folder | None) -> tuple[str, ...]:
    if format == "zarr":
        if out is None:
            raise PatchwhiteError('format "zarr" is for patches on disk: give out= a folder')
        import_zarr()
    return f"patches.{format}", "positions.npy"


def _without_rows(settings: Settings) -> Settings:
    if settings.get("format", "npy") != "npy":
        raise PatchwhiteError("format is for the patches that run writes to disk: leave it out")
    if settings.get("targets") is not None:
        raise PatchwhiteError("targets go with patches, and fit keeps none: use run, or leave targets out")
    return settings


def _remembering(model: Model, job: Job) -> Model:
    """An applied model that also knows the job's new images and classes, so that a later job leaves them in place."""
    known, classes = model._statistics, tuple(job.catalog.classes or ())
    if not known.classes or classes[: len(known.classes)] != known.classes:
        classes = known.classes
    record = job.catalog.split_record or known.split_record
    if classes == known.classes and record is known.split_record:
        return model
    return replace(model, _statistics=replace(known, classes=classes, split_record=record))


def _widest(job: Job, settings: Settings, model: Model | None) -> int:
    """The most values that a whitened row can have."""
    if model:
        return model._n_outputs
    if settings["components"] and not METHODS[settings["method"]].keeps_layout:
        return min(job.sampler.width, settings["components"])
    return job.sampler.width


def _output_for(job: Job, recorder: Recorder, widest: int) -> Output:
    if recorder.folder is None:
        return InMemory(job.sampler, widest, job.executor)
    return OnDisk(job.sampler, widest, job.executor, recorder.folder, recorder.settings["format"])


def _sample_fields(job: Job, sampled: Sampled, output: Output) -> dict[str, Any]:
    return output.open().as_fields() | {
        "classes": job.catalog.classes,
        "skipped": job.skipped(),
        "_names": job.catalog.names(),
        "_extents": job.image_extents(),
        "_splits": sampled.split_rows(job),
        "_preprocessing": job.preprocessing,
    }
