"""Reading some of a job's images again after its fit, for the checks. Nothing here changes what the job knows."""

from dataclasses import replace
from functools import partial

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine.folding import Folding
from patchwhite._engine.job import Job
from patchwhite._engine.loop import Pass, run_task
from patchwhite._engine.passes import Sampled, moment_pass, moments_in
from patchwhite._engine.picking import AvailablePatches
from patchwhite._engine.plan import plan_tasks
from patchwhite._engine.sinks import Examples, ExampleSink
from patchwhite._moments import Moments
from patchwhite.stages.sample import share_out


def moments_of(job: Job, sampled: Sampled, image: int) -> Moments:
    """The part of the fit's moments that this image gave."""
    plan = sampled.plan or job.plan_every_patch(np.array([image]))
    tasks = [task for task in plan.tasks if task.in_fit and image in task.images]
    if not tasks:
        return Moments.none()
    result = job.run_tasks(moment_pass(job, job.preprocessing.dtype, Folding.apart(image)), tasks, "checking")
    # Fold 0 has the other images of those tasks.
    result.moments.pop(0, None)
    result.products.pop(0, None)
    return moments_in(job, result)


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
