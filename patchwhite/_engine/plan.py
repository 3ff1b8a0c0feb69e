"""Tasks are cut from the inputs and settings alone, never from the number of workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._io.catalog import Catalog
from patchwhite._io.source import Source

# Work is counted in values: one for each pixel decoded, and one for each value of a patch.
SMALLEST_TASK, LARGEST_TASK = 3 * 2**20, 2**23
ENOUGH_TASKS = 32
WORK_PER_DECODE = 8  # a split image is decoded for each part, so each part must be worth that
STACK_PIXELS = 2**21


@dataclass(frozen=True)
class Task:
    """Some consecutive rows of the result. Small, and picklable."""

    sources: list[Source]
    firsts: Array
    """The index of each source's first image."""
    images: Array
    quotas: Array
    """How many rows each image gives."""
    origin: int
    """The row at which the first image begins; before `rows` when that image is split."""
    rows: slice

    def stacks(self) -> Iterator[tuple[Source, Array, slice]]:
        """What to decode at a time: a source, the indices within it, and their place in `images`."""
        bounds = [*np.searchsorted(self.images, self.firsts).tolist(), len(self.images)]
        for source, first, start, stop in zip(self.sources, self.firsts, bounds, bounds[1:], strict=False):
            for some in spans(stop, max(1, STACK_PIXELS // (source.shape[1] * source.shape[2])), start):
                yield source, self.images[some] - first, some


def plan_tasks(catalog: Catalog, quotas: Array, width: int) -> list[Task]:
    """Tasks that give `quotas` rows of `width` values. An image that gives none is in no task."""
    images = np.flatnonzero(quotas)
    owners = np.searchsorted(catalog.firsts, images, side="right") - 1
    quotas = quotas[images]
    pixels = catalog.shapes[owners, 1] * catalog.shapes[owners, 2]
    costs = pixels + quotas * width
    budget = _budget(int(costs.sum()), width)

    ends = np.cumsum(quotas)
    groups = (np.cumsum(costs) - costs) // budget
    starts = np.flatnonzero((np.diff(groups, prepend=-1) > 0) | (costs > budget)).tolist()
    tasks = []
    for start, stop in zip(starts, [*starts[1:], len(images)], strict=True):
        origin, end = int(ends[start] - quotas[start]), int(ends[stop - 1])
        sources, firsts = _sources_of(catalog, images[start:stop], owners[start:stop])
        parts = 1
        if stop - start == 1:
            parts = max(1, (end - origin) * width // max(budget, WORK_PER_DECODE * int(pixels[start])))
        for rows in spans(end, -(-(end - origin) // parts), origin):
            tasks.append(Task(sources, firsts, images[start:stop], quotas[start:stop], origin, rows))
    return tasks


def _budget(total: int, width: int) -> int:
    """The work of one task. Several are made alike, and even in number, so that no thread idles at the end."""
    budget = min(max(total // ENOUGH_TASKS, SMALLEST_TASK), LARGEST_TASK)
    # Each task hands back a d x d matrix, so wide patches call for longer tasks.
    budget = max(budget, min(8 * width**2, total // 8))
    return budget if total <= budget else math.ceil(total / (2 * math.ceil(total / (2 * budget))))


def _sources_of(catalog: Catalog, images: Array, owners: Array) -> tuple[list[Source], Array]:
    used, starts = np.unique(owners, return_index=True)
    firsts = catalog.firsts[used]
    indices = np.split(images - catalog.firsts[owners], starts[1:])
    return [catalog.sources[owner].narrowed(own) for owner, own in zip(used, indices, strict=True)], firsts
