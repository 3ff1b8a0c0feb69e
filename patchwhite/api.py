"""The main job: images to whitened patches."""

import os
from contextlib import ExitStack
from typing import Any, Unpack

from patchwhite._engine import limits
from patchwhite._engine.collection import Collection
from patchwhite._engine.options import ModelOrFile, applied_model, image_settings
from patchwhite._engine.output import InMemory, OnDisk, open_rows
from patchwhite._engine.passes import Outcome, Passes
from patchwhite._engine.threads import engine_for
from patchwhite._errors import PatchwhiteError
from patchwhite._io.catalog import Inputs
from patchwhite._io.config import Config
from patchwhite._io.folder import OutputFolder, output_folder
from patchwhite._io.records import write_config, write_sources
from patchwhite._io.rows import import_zarr
from patchwhite._report import PATCH_REPORT
from patchwhite._report.summary import summarize
from patchwhite.model import Model
from patchwhite.results import Result, Sample
from patchwhite.settings import Settings

Folder = str | os.PathLike[str]
RECORDS = ["model.npz", "config.toml", "sources.json"]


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
        inputs: a file, a folder, a glob, an array, or a list of these.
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
    applied = applied_model(model, config)
    job = image_settings(config, settings, applied)
    if job["format"] == "zarr":
        if out is None:
            raise PatchwhiteError('format "zarr" is for patches on disk: give out= a folder')
        import_zarr()
    files = [f"patches.{job['format']}", "positions.npy", *RECORDS, *(PATCH_REPORT if figures else [])]
    with ExitStack() as stack:
        collection, folder = _open(stack, inputs, job, out, overwrite, files)
        recipe, engine = collection.recipe, collection.engine
        destination = OnDisk(recipe, engine, folder) if folder else InMemory(recipe, engine)
        passes = Passes(collection, probing=figures and folder is not None)
        outcome = passes.apply(applied, destination) if applied else passes.fit_and_whiten(destination)
        summary = _summary(collection, outcome)
        if isinstance(destination, OnDisk):
            destination.pack()
            summary = _finish(destination.folder, collection, outcome, summary)
            rows = open_rows(destination.folder.path, job["format"])
        else:
            rows = destination.patches, destination.positions
    return Result(*rows, summary["skipped"], collection.catalog.names(), outcome.model, summary)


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
    return fit_with_summary(inputs, image_settings(config, settings), out, overwrite, figures)[0]


def fit_with_summary(
    inputs: Inputs, job: Settings, out: Folder | None, overwrite: bool, figures: bool
) -> tuple[Model, dict[str, Any]]:
    with ExitStack() as stack:
        collection, folder = _open(stack, inputs, job, out, overwrite, RECORDS + (PATCH_REPORT if figures else []))
        if folder:
            limits.check_disk(limits.model_bytes(collection.recipe.width), folder.path, "write to a larger disk")
        outcome = Passes(collection, probing=figures and folder is not None).fit()
        summary = _summary(collection, outcome)
        return outcome.model, _finish(folder, collection, outcome, summary) if folder else summary


def sample(
    inputs: Inputs, *, config: Config = None, model: ModelOrFile | None = None, **settings: Unpack[Settings]
) -> Sample:
    """The raw patches that `run` would draw with the same arguments: read and cut, but not normalized."""
    job = image_settings(config, settings, applied_model(model, config))
    with engine_for(job) as engine:
        collection = Collection(inputs, job, engine)
        memory = InMemory(collection.recipe, engine)
        Passes(collection).sample(memory)
    return Sample(memory.patches, memory.positions, collection.skipped(), collection.catalog.names())


def _open(
    stack: ExitStack, inputs: Inputs, job: Settings, out: Folder | None, overwrite: bool, files: list[str]
) -> tuple[Collection, OutputFolder | None]:
    folder = None if out is None else stack.enter_context(output_folder(out, overwrite, files))
    collection = Collection(inputs, job, stack.enter_context(engine_for(job)))
    if folder:
        folder.protect(source.name for source in collection.catalog.sources)
    return collection, folder


def _summary(collection: Collection, outcome: Outcome) -> dict[str, Any]:
    counts = {"n_images": len(collection.capacities), "n_patches": outcome.count}
    return counts | summarize(outcome.model) | {"skipped": collection.skipped()}


def _finish(folder: OutputFolder, collection: Collection, outcome: Outcome, summary: dict[str, Any]) -> dict[str, Any]:
    outcome.model.save(folder.new / "model.npz")
    write_config(collection.settings, folder.new / "config.toml", applied=outcome.applied)
    write_sources(collection.catalog.names(), folder.new / "sources.json")
    if outcome.probe:
        from patchwhite._report.patches import write_patch_report

        write_patch_report(folder.new, outcome.model, outcome.probe, summary, collection.settings)
    return folder.finish(summary)
