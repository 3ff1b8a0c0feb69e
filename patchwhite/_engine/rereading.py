"""Reading some of a job's images again after its fit, for the checks. Nothing here changes what the job knows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine.job import Job
from patchwhite._engine.loop import Pass, run_task
from patchwhite._engine.passes import Sampled, moment_pass, moments_in
from patchwhite._engine.picking import AvailablePatches, EveryPatch
from patchwhite._engine.plan import Plan, Task, plan_tasks
from patchwhite._engine.sinks import Examples, ExampleSink
from patchwhite._fitting import Fit
from patchwhite._moments import Moments
from patchwhite._moments.rounding import EPS64
from patchwhite.stages.sample import share_out

Where = Callable[[Array], Array]
"""Tells by their positions which patches count."""


def moments_of(job: Job, sampled: Sampled, fit: Fit, images: Array, where: Where | None = None) -> Moments:
    """The part of the fit's moments that these ascending images gave, at the positions that `where` accepts.

    A fit on all positions cannot be divided within an image, so with `where` its sample stands in for it.
    """
    work = moment_pass(job, "float64" if fit._statistics.rounding.products == EPS64 else "float32")
    if job.sampling.fit_on_all and where is None:
        tasks = job.plan_every_patch(images).tasks
        work = replace(work, picker=EveryPatch)
    else:
        tasks = _tasks_with(images, sampled.plan or job.plan_sample(), job)
        work = replace(work, where=partial(_is_in, images, where))
    return moments_in(job, job.run_tasks(work, tasks, "checking")) if tasks else Moments.none()


def fresh_patches(job: Job, images: Array, count: int) -> Examples | None:
    """Up to `count` patches of these ascending images, by another seed; None if they can give none.

    Images that the sample did not need may turn out to have holes, or to be unreadable. They then give fewer.
    """
    sampler = replace(job.sampler, seed=job.sampler.seed + 1)
    if not job.capacities[images].any():
        return None
    plan = plan_tasks(job.catalog, images, share_out(count, job.capacities[images], sampler.seed), sampler.width)
    work = Pass(sinks=(ExampleSink(every=1, dtype=job.preprocessing.dtype),), picker=AvailablePatches)
    return job.executor.total(partial(run_task, sampler, work), plan.tasks, "checking").all_examples()


def _tasks_with(images: Array, plan: Plan, job: Job) -> list[Task]:
    """Tasks that give all the rows that these images have in the plan, and perhaps others."""
    tasks = []
    for task in plan.tasks:
        places = np.flatnonzero(np.isin(task.images, images)).tolist()
        # Each task hands back a d x d matrix, so many small images are better sifted than taken apart.
        if len(places) > min(8, len(task.images) - 1):
            tasks.append(task)
        else:
            tasks += [task.only(job.catalog, place) for place in places]
    return tasks


def _is_in(images: Array, where: Where | None, positions: Array) -> Array:
    chosen = np.isin(positions[:, 0], images)
    return chosen if where is None else chosen & where(positions)
