"""An endless supply of whitened patches for training: a new sample in each epoch, mixed from its first row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from patchwhite._arrays import Array, places_in_runs, spans
from patchwhite._engine.job import Job, require_unchanged
from patchwhite._engine.loop import Pass, run_task
from patchwhite._engine.passes import whitening_transforms
from patchwhite._engine.plan import plan_tasks
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.sinks import PositionSink, RowSink
from patchwhite._engine.targets import empty_targets
from patchwhite._engine.threads import Threads
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.open_files import OpenFiles
from patchwhite._sample import SampleArrays
from patchwhite.model import Model
from patchwhite.stages.sample import share_out

POOL_VALUES = 2**24  # what is made and shuffled at a time
VISITS_PER_POOL = 256  # at least so many random visits to images fill it


class Epochs:
    """Draws from the images of one of a job's splits. It outlives the job, and pickles."""

    def __init__(self, job: Job, model: Model, subset: str) -> None:
        # A stream cannot be planned again halfway, so every image must be known to give its share.
        job.count_positions(everywhere=job.reader.on_error.skips)
        splits = {name: images for name, images in job.splits().items() if len(images)}
        if subset not in splits:
            raise PatchwhiteError(
                f"none of these images is in the split {subset}: set subset to {' or '.join(splits)}, "
                "or give a split that has it"
            )
        job.draw_only_from(splits[subset])
        self.count = int(job.quotas().sum())
        self.catalog = job.catalog
        self._capacities = job.capacities
        self._sampler = job.sampler
        self._transforms = whitening_transforms(job, model)
        self._width = model._n_outputs
        self._files = OpenFiles()

    def shuffled(
        self, epoch: tuple[int, ...], share: slice, workers: int | None
    ) -> Iterator[tuple[SampleArrays, Array]]:
        """Some of the epoch's rows, each time as a pool and the next few places in it.

        All readers plan alike, so their shares never overlap.
        """
        count = share.stop - share.start
        if not count:
            return
        random = np.random.default_rng([self._sampler.seed, *epoch])
        sampler = replace(self._sampler, seed=int(random.integers(2**62)))
        quotas = share_out(self.count, self._capacities, sampler.seed)
        largest_pool = max(1, POOL_VALUES // (sampler.width + (sampler.targets.width if sampler.targets else 0)))
        visits = _Visits(quotas, max(1, largest_pool // VISITS_PER_POOL), random)
        n_pools = -(-count // largest_pool)
        for pool in spans(share.stop, -(-count // n_pools), share.start):
            skips = visits.given_before(pool.start)
            arrays = self._whitened(sampler, quotas, skips, visits.given_before(pool.stop) - skips, workers)
            order = np.random.default_rng([sampler.seed, pool.start]).permutation(len(arrays.positions))
            for some in spans(len(order), 1024):
                yield arrays, order[some]

    def _whitened(
        self, sampler: Sampler, quotas: Array, skips: Array, counts: Array, workers: int | None
    ) -> SampleArrays:
        """So many patches of each image's quota, after those that it gave before."""
        plan = plan_tasks(self.catalog, np.arange(len(quotas)), counts, sampler.width)
        tasks = [
            replace(task, quotas=quotas[task.images], skips=task.skips + skips[task.images]) for task in plan.tasks
        ]
        rows = np.empty((plan.count, self._width), sampler.reader.preprocessing.dtype)
        positions = np.empty((plan.count, 1 + len(sampler.grid.patch)), int)
        targets = empty_targets(sampler, plan.count)
        flat_targets = None if targets is None else targets.reshape(plan.count, -1)
        work = Pass(self._transforms, (RowSink(rows), PositionSink(positions)), targets=flat_targets)
        with self._files.in_use():
            result = Threads(workers).total(partial(run_task, sampler, work), tasks, "whitening")
        require_unchanged(result, self.catalog)
        labels = None if self.catalog.labels is None else self.catalog.labels[positions[:, 0]]
        return SampleArrays(rows, positions, labels, targets)


class _Visits:
    """The epoch as visits to images in a random order, each for a few of that image's rows."""

    def __init__(self, quotas: Array, most: int, random: np.random.Generator) -> None:
        each = -(-quotas // most)
        images = np.arange(len(quotas)).repeat(each)
        earlier = places_in_runs(each)
        order = random.permutation(len(images))
        self.images = images[order]
        self.sizes = np.minimum(most, quotas[images] - most * earlier)[order]
        self.starts = self.sizes.cumsum() - self.sizes
        self.count = len(quotas)

    def given_before(self, row: int) -> Array:
        """How many of the rows before this one each image gives."""
        return np.bincount(self.images, np.clip(row - self.starts, 0, self.sizes), self.count).astype(np.int64)
