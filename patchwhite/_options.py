"""From a config, keywords and any model to a job's settings, and from those to the values that do the work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from patchwhite._engine.job import Job, Sampling
from patchwhite._engine.threads import Threads
from patchwhite._formats.open_files import OpenFiles
from patchwhite._inputs.config import Config, read_config
from patchwhite._inputs.images import InputOptions, open_images
from patchwhite._inputs.positions import patch_size_of
from patchwhite._inputs.splits import refuse_fitted_images
from patchwhite._inputs.walk import Inputs
from patchwhite._limits import short_of_memory
from patchwhite._loading import ModelOrFile, as_model
from patchwhite._resolving import refuse_others, resolve, under_model
from patchwhite.model import Model
from patchwhite.settings import MATRIX_NAMES, Settings


def image_settings(
    config: Config, given: Mapping[str, Any], model: ModelOrFile | None = None, *, applies: bool = True
) -> tuple[Settings, Model | None]:
    """The settings, and the model: the one given or, if the job `applies` models, the one that the config names."""
    configured, arguments = read_config(config)
    configured = _with_size_of_positions(configured, given)
    chosen = arguments.model if model is None and applies else model
    if chosen is None:
        return resolve(configured, given), None
    applied = as_model(chosen, given.get("preprocess"))
    applied._require_images()
    return under_model(applied.settings, configured, given), applied


def _with_size_of_positions(configured: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Positions bring their patch size along, unless one is set."""
    positions = resolve(configured, given)["positions"] if "positions" in {*configured, *given} else None
    size = None if positions is None else patch_size_of(positions)
    return configured if size is None else {"patch_size": size} | configured


def matrix_settings(configured: Mapping[str, Any], given: Mapping[str, Any], model: Model | None = None) -> Settings:
    """The settings for a matrix. A config's image settings are passed over, so that one preset serves both kinds."""
    refuse_others(given, MATRIX_NAMES, "applies to images, not to a matrix")
    configured = {name: value for name, value in configured.items() if name in MATRIX_NAMES}
    return resolve(configured, given, matrix=True) if model is None else under_model(model.settings, configured, given)


@contextmanager
def running(workers: int | None, scheduler: Any = None) -> Iterator[Threads]:
    """The executor of one job. The files that the job opens are closed when the block ends."""
    with short_of_memory(), OpenFiles().in_use():
        if scheduler is None:
            yield Threads(workers)
            return
        from patchwhite._engine.dask import connect

        with connect(scheduler, workers) as cluster:
            yield cluster


@contextmanager
def open_job(
    inputs: Inputs, settings: Settings, model: Model | None = None, *, private: bool = True, whitens: bool = True
) -> Iterator[Job]:
    """A job on the patches of these inputs. With a `model`, they are read as its own images were.

    Unless the job is `private`, its images can still be read after it, and by other processes.
    """
    with running(settings["workers"], settings["scheduler"]) as executor:
        options = InputOptions.of(settings, model)
        catalog, reader = open_images(inputs, options, executor.survey, private=private and executor.local)
        wide_model = bool(model and model._is_wide)
        job = Job(catalog, reader, Sampling.of(settings), executor, whitens=whitens, wide_model=wide_model)
        if job.given and job.is_split and options.annotations.fitted_split:
            refuse_fitted_images(job.catalog, job.split_of_each_image(), options.annotations.fitted_split)
        yield job
