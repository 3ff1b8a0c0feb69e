"""Which data tell how white a job's model is: rows that its fit did not see or, failing those, its folds."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from patchwhite._engine.job import Job
from patchwhite._engine.passes import Sampled
from patchwhite._engine.rereading import fresh_patches
from patchwhite._moments import Moments
from patchwhite._sample import view_of
from patchwhite._whiteness import Whiteness, estimate_whiteness, measure_written, rows_to_measure
from patchwhite.model import Model


def whiteness_check(
    job: Job, sampled: Sampled, model: Model, folds: Iterable[Moments], white: Any
) -> Callable[[], Whiteness]:
    """What gives the whiteness of a run that wrote the rows `white`. It outlives the job, and pickles."""
    if job.reader.fitted:
        return partial(measure_written, model, white)
    if "test" in sampled.split_rows:
        return partial(measure_written, model, view_of(white, sampled.split_rows["test"]))
    return partial(estimate_whiteness, model, folds, job.executor.workers)


def whiteness_without_rows(job: Job, model: Model, folds: Iterable[Moments]) -> Whiteness:
    """The same for a job that only fits. It has kept no rows of a test split, so those images are read for it."""
    test = job.splits().get("test")
    unseen = None if test is None else fresh_patches(job, test, rows_to_measure(job.sampler.width))
    if unseen is None:
        return estimate_whiteness(model, folds, job.executor.workers)
    return model.whiteness(unseen.patches, prepared=True)
