"""An endless supply of whitened patches for training: a new sample in each epoch, mixed from its first row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._engine.loop import Pass, from_images
from patchwhite._engine.passes import open_job, refuse_changed
from patchwhite._engine.plan import plan_tasks
from patchwhite._engine.threads import Threads
from patchwhite._formats.open_files import OpenFiles
from patchwhite._inputs.survey import Inputs
from patchwhite.model import Model
from patchwhite.settings import Settings

POOL_VALUES = 2**24  # what is made and shuffled at a time
VISITS_PER_POOL = 256  # at least so many random visits to images fill it


class Epochs:
    def __init__(self, model: Model, inputs: Inputs, settings: Settings) -> None:
        self.files = OpenFiles()
        with open_job(inputs, settings, model) as job:
            self.collection, self.sampler, self.dtype = job.collection, job.sampler, job.dtype
            # A stream cannot be planned again halfway, so every image must be known to give its share.
            self.collection.count_exactly(everywhere=settings["on_error"] == "skip")
            self.collection.capacities *= np.isin(
                np.arange(self.collection.catalog.n_images), self.collection.splits["train"]
            )
            self.count = int(self.collection.quotas(settings["seed"]).sum())
            self.steps, self.width = job.steps_to_white(model), len(model.whitening)

    def shuffled(self, epoch: tuple[int, ...], share: slice, workers: int | None) -> Iterator[tuple[Array, Array]]:
        """Some of the epoch's rows, with their positions. All readers plan alike, so their shares never overlap."""
        sampler, catalog = self.sampler, self.collection.catalog
        random = np.random.default_rng([sampler.seed, *epoch])
        sampler = replace(sampler, seed=int(random.integers(2**62)))
        quotas, size = self.collection.quotas(sampler.seed), max(1, POOL_VALUES // sampler.width)
        visits = _Visits(quotas, max(1, size // VISITS_PER_POOL), random)
        pools = -(-(share.stop - share.start) // size)
        for pool in spans(share.stop, -(-(share.stop - share.start) // pools), share.start) if pools else []:
            before, count = visits.given_before(pool.start), pool.stop - pool.start
            plan = plan_tasks(catalog, np.arange(len(quotas)), visits.given_before(pool.stop) - before, sampler.width)
            tasks = [replace(t, quotas=quotas[t.images], skips=t.skips + before[t.images]) for t in plan.tasks]
            rows, positions = (
                np.empty((count, self.width), self.dtype),
                np.empty((count, 1 + len(sampler.grid.patch)), int),
            )
            with self.files.in_use():
                work = partial(from_images, sampler, Pass(self.steps, positions, rows))
                refuse_changed(Threads(workers).total(work, tasks, "whitening").facts, catalog)
            order = np.random.default_rng([sampler.seed, pool.start]).permutation(count)
            yield from ((rows[order[some]], positions[order[some]]) for some in spans(count, 1024))


class _Visits:
    """The epoch as visits to images in a random order, each for a few of that image's rows."""

    def __init__(self, quotas: Array, most: int, random: np.random.Generator) -> None:
        each = -(-quotas // most)
        images = np.arange(len(quotas)).repeat(each)
        earlier = np.arange(len(images)) - (each.cumsum() - each)[images]
        order = random.permutation(len(images))
        self.images, self.sizes = images[order], np.minimum(most, quotas[images] - most * earlier)[order]
        self.starts, self.count = self.sizes.cumsum() - self.sizes, len(quotas)

    def given_before(self, row: int) -> Array:
        """How many of the rows before this one each image gives."""
        return np.bincount(self.images, np.clip(row - self.starts, 0, self.sizes), self.count).astype(np.int64)
