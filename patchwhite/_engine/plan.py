"""Tasks are cut from the inputs and settings alone, never from the number of workers."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from patchwhite._arrays import Array, changes, slices_from, spans
from patchwhite._engine.slabs import cell_of
from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.catalog import Catalog

# Work is counted in values: one for each pixel decoded, and one for each value of a patch.
SMALLEST_TASK, LARGEST_TASK = 3 * 2**20, 2**23
ENOUGH_TASKS = 32
WORK_PER_DECODE = 8  # a split image is decoded for each part, so each part must be worth that


@dataclass(frozen=True)
class Task:
    """Some consecutive rows of the result. Each array has an entry for each of its images."""

    batch: Batch
    """All its images."""
    quotas: Array
    """How many rows each image gives in all."""
    skips: Array
    counts: Array
    """How many of those it gave before this task, and gives in it."""
    rows: slice
    in_fit: bool = True
    """Whether its rows count toward the fit."""
    positions: Array | None = None
    """Where its patches are, if they are not to be drawn."""
    targets: Batch | None = None
    """Its images' targets, under the indices of those images."""

    @property
    def images(self) -> Array:
        return self.batch.images

    def place_of(self, batch: Batch) -> slice:
        """Where a batch's images are among the task's."""
        first = int(self.images.searchsorted(batch.images[0]))
        return slice(first, first + len(batch.images))

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets this task's sources, and not the whole catalog."""
        return vars(self) | {"batch": self.batch.narrowed(), "targets": self.targets and self.targets.narrowed()}


class RowSpan(NamedTuple):
    """A task without its images, which are costly to send to another process."""

    rows: slice
    in_fit: bool


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    count: int
    pixels: int
    """Of the images that the tasks decode."""
    splits: dict[str, slice] = field(default_factory=dict)
    order: Array | None = None
    """Where each row goes in the result, unless it stays where it is."""

    def row_spans(self) -> list[RowSpan]:
        return [RowSpan(task.rows, task.in_fit) for task in self.tasks]

    def fitted_quotas(self) -> tuple[Array, Array]:
        """The images whose rows count toward the fit, and how many each gives."""
        fitted = [task for task in self.tasks if task.in_fit]
        images = np.concatenate([task.images for task in fitted])
        once = changes(images)  # a large image may be in several tasks
        return images[once], np.concatenate([task.quotas for task in fitted])[once]


def plan_tasks(
    catalog: Catalog, images: Array, quotas: Array, width: int, first_row: int = 0, pixel_cost: int = 1
) -> Plan:
    """Tasks in which these ascending images give `quotas` rows of `width` values. One that gives none is not read."""
    images, quotas = images[quotas > 0], quotas[quotas > 0]
    kinds = catalog.kinds[catalog.entries_of(images)]
    pixels = np.array([math.prod(layout.extent) for layout in catalog.layouts])[kinds]
    cells = np.array([math.prod(cell_of(layout)) if layout.chunks else 0 for layout in catalog.layouts])[kinds]
    under_patches = np.minimum(pixels, quotas * cells)
    pixels = np.where(cells, under_patches, pixels)
    costs = pixel_cost * pixels + quotas * width
    budget = _budget(int(costs.sum()), int(quotas.sum()), width)
    groups = (np.cumsum(costs) - costs) // budget
    starts = np.flatnonzero((np.diff(groups, prepend=-1) > 0) | (costs > budget))
    tasks: list[Task] = []
    row = first_row
    for some in slices_from(starts, len(images)):
        whole = task_of(catalog, images[some], quotas[some], row)
        count = whole.rows.stop - row
        parts = count * width // max(budget, WORK_PER_DECODE * int(pixels[some.start]))
        if cells[some.start]:  # its parts read different pieces
            parts = min(count, int(costs[some.start]) // budget, ENOUGH_TASKS)
        if parts < 2 or len(whole.images) > 1:
            tasks.append(whole)
        else:
            tasks += [_part(whole, rows) for rows in spans(count, -(-count // parts))]
        row += count
    return Plan(tasks, row - first_row, int(pixels.sum()))


def plan_splits(catalog: Catalog, splits: dict[str, Array], quotas: Array, width: int) -> Plan:
    """The plan in which the splits' rows follow each other, and only the first split's are fitted."""
    tasks: list[Task] = []
    rows_of: dict[str, slice] = {}
    count, pixels = 0, 0
    for name, images in splits.items():
        if not quotas[images].any():
            if catalog.split_record and not len(images):
                raise PatchwhiteError(
                    f"the split {name} would get no patch: the model keeps each image that it knows where it was, "
                    f"and none of these was in {name}. Add new images, or fit again with this split"
                )
            remedy = "Add images, or raise count or that share" if len(quotas) >= len(splits) else "Add images"
            raise PatchwhiteError(
                f"the split {name} would get no patch: split divides the {len(quotas):,} image(s), never the patches "
                f"of one. {remedy}"
            )
        plan = plan_tasks(catalog, images, quotas[images], width, count)
        tasks += [replace(task, in_fit=count == 0) for task in plan.tasks]
        rows_of[name] = slice(count, count + plan.count)
        count += plan.count
        pixels += plan.pixels
    return Plan(tasks, count, pixels, rows_of)


def plan_positions(catalog: Catalog, positions: Array, splits: dict[str, slice], width: int) -> Plan:
    """The plan that cuts these positions image by image, and restores their order. Only the first split is fitted."""
    tasks, order, pixels = list[Task](), np.empty(len(positions), np.int64), 0
    for rows in splits.values() or [slice(0, len(positions))]:
        order[rows] = rows.start + np.lexsort(positions[rows].T[::-1])
        plan = plan_tasks(catalog, *np.unique(positions[rows, 0], return_counts=True), width, rows.start)
        tasks += [replace(task, positions=positions[order[task.rows]], in_fit=rows.start == 0) for task in plan.tasks]
        pixels += plan.pixels
    return Plan(tasks, len(positions), pixels, splits, order if (np.diff(order) != 1).any() else None)


def task_of(catalog: Catalog, images: Array, quotas: Array, first_row: int) -> Task:
    rows = slice(first_row, first_row + int(quotas.sum()))
    targets = None
    if catalog.targets:
        targets = replace(Batch.of(catalog.targets, catalog.target_images[images]), images=images)
    return Task(Batch.of(catalog, images), quotas, np.broadcast_to(0, len(images)), quotas, rows, targets=targets)


def _part(task: Task, rows: slice) -> Task:
    """The task for some of the rows of a task of one image."""
    skips, counts = np.array([[rows.start], [rows.stop - rows.start]])
    return replace(
        task, skips=skips, counts=counts, rows=slice(task.rows.start + rows.start, task.rows.start + rows.stop)
    )


def _budget(total: int, count: int, width: int) -> int:
    """The work of one task. Several are made alike, and even in number, so that no thread idles at the end."""
    budget = min(max(total // ENOUGH_TASKS, SMALLEST_TASK), LARGEST_TASK)
    # Each task hands back a d x d matrix, which pays for itself from about 8 d rows on.
    enough_rows = max(8 * width**2, min(8 * width * total // max(count, 1), 4 * LARGEST_TASK))
    budget = max(budget, min(enough_rows, total // 8))
    return budget if total <= budget else math.ceil(total / (2 * math.ceil(total / (2 * budget))))
