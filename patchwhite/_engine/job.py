"""A job's images, how many patches each can give, and the plans that follow from that.

Headers and masks tell how many positions an image has at most, so no image is decoded just to be counted. Only
if one then cannot give its share, being unreadable or full of holes, is the plan made again.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array, spans
from patchwhite._engine.loop import TaskResult, count_positions
from patchwhite._engine.picking import ImageFacts
from patchwhite._engine.plan import Plan, Task, plan_positions, plan_splits, plan_tasks
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.slabs import SLAB_PIXELS, InSlabs, Scan, whole_image
from patchwhite._engine.threads import Threads
from patchwhite._errors import PatchwhiteError, format_shape, some_of
from patchwhite._formats.source import Source, UnreadableError
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.images import Images
from patchwhite._inputs.masks import usable_by
from patchwhite._inputs.positions import Positions
from patchwhite._inputs.reader import WholeImage
from patchwhite._preprocessing.scale import RANGE
from patchwhite.settings import DEFAULT_COUNT, Settings, patch_size
from patchwhite.stages.sample import Grid, on_grid, over_windows, share_out, shuffled_rows, split_images

SMALLER = "use a smaller patch_size, with downscale to cover the same area"
BYTES_PER_DECODED_VALUE = 12
SCAN_TASKS = 16
Work = Callable[[Task], TaskResult]


class Collection:
    def __init__(self, images: Images, settings: Settings, executor: Threads) -> None:
        self.images, self.settings, self.executor = images, settings, executor
        grid = Grid(patch_size(settings), settings["border"], settings["stride"] or 1)
        self.sampler = Sampler(images.reading, grid, settings["seed"], settings["min_contrast"])
        self.images = images.in_pieces(lambda layout: self.sampler.in_pieces(layout, bool(self.catalog.masks)))
        self._most = self._capacities_by_size()
        self.capacities, self._exact = self._most.copy(), False
        """The most that each image can give, and whether it is known to give that much."""
        limits.check_width(self.sampler.width, SMALLER)
        if settings["contrast"] is not None and self.sampler.width <= settings["ddof"]:
            raise PatchwhiteError("with contrast, ddof must be below the number of values in a patch")
        image = BYTES_PER_DECODED_VALUE * max(
            (4 * SLAB_PIXELS if each.chunks else math.prod(each.extent)) * each.shape[-1]
            for each in self.catalog.layouts
        )
        each = image + limits.TASK_MATRICES * 8 * self.sampler.width**2
        executor.workers = limits.affordable_workers(executor.workers, each)
        self.given = None if settings["positions"] is None else self._checked(Positions.of(settings["positions"]))
        self._scan_large_images()
        if self.catalog.masks and settings["downscale"] == 1:
            self._count_by_masks()
        if settings["split"] and settings["fit_on"] == "all" and settings["on_error"] == "skip":
            self.count_exactly(everywhere=True)  # an image that was dropped after the fit would change the splits

    @property
    def catalog(self) -> Catalog:
        return self.images.catalog

    @property
    def splits(self) -> dict[str, Array]:
        """The ascending images of each split. Without `split`, all are in train."""
        shares, labels, count = self.settings["split"], self.catalog.labels, self.catalog.n_images
        if self.given and self.given.splits:
            return {name: np.unique(self.given.rows[rows, 0]) for name, rows in self.given.splits.items()}
        if not shares:
            return {"train": np.arange(count)}
        parts = split_images(np.zeros(count, int) if labels is None else labels, shares, self.settings["seed"])
        return dict(zip(("train", "test") if len(parts) == 2 else ("train", "val", "test"), parts, strict=True))

    def plan(self) -> Plan:
        settings, width = self.settings, self.sampler.width
        if self.given:
            return plan_positions(self.catalog, self.given.rows.astype(np.int64), self.given.splits, width)
        quotas = self.quotas(settings["seed"])
        plan = plan_splits(self.catalog, self.splits, quotas, width)
        return (
            replace(plan, order=shuffled_rows(plan.splits.values(), settings["seed"])) if settings["shuffle"] else plan
        )

    def plan_all(self, images: Array | None = None) -> Plan:
        """Each of these images once, or each that is fitted on, for a pass over all of its positions."""
        images = self.splits["train"] if images is None else images
        whole = plan_tasks(self.catalog, images, np.sign(self._most[images]), self.sampler.width)
        every = replace(self.sampler.grid, stride=1).capacity(self._extents())
        return replace(whole, count=int(self.catalog.per_image(every)[images].sum()))

    def quotas(self, seed: int) -> Array:
        asked = self.settings["count"]
        if self.settings["stride"] or (asked or 1) > self.capacities.sum():
            self.count_exactly()
        available = int(self.capacities.sum())
        if not available:
            raise PatchwhiteError(self.nothing_usable())
        if asked and asked > available:
            raise PatchwhiteError(
                f"count is {asked:,}, but only {available:,} patches exist: lower count, or add images"
            )
        return share_out(asked or (available if self.settings["stride"] else DEFAULT_COUNT), self.capacities, seed)

    def run(
        self, planner: Callable[[], Plan], work_for: Callable[[Plan], Work], executor: Threads, label: str
    ) -> tuple[Plan, TaskResult]:
        """A pass in which every image gave what was planned."""
        while True:
            plan = planner()
            result = executor.total(work_for(plan), plan.tasks, label)
            # A pass over all positions counts them on another grid than a stride does.
            other_grid = planner == self.plan_all and self.settings["stride"]
            self._learn(replace(result.facts, capacities=[]) if other_grid else result.facts)
            if not (result.facts.short or result.facts.unreadable):
                self.images.check_scales(ranges_in(result))
                return plan, result

    def count_exactly(self, *, everywhere: bool = False) -> None:
        """Decode the images whose headers do not settle how many valid positions they have."""
        everywhere = everywhere or (bool(self.catalog.masks) and self.settings["downscale"] > 1)
        while not self._exact:
            doubtful = self.catalog.per_image(
                everywhere or self.sampler.may_have_holes(each) for each in self.catalog.layouts
            )
            plan = plan_tasks(self.catalog, np.arange(len(doubtful)), doubtful * np.sign(self.capacities), 0)
            self._exact = True
            if plan.tasks:
                self._learn(self.executor.total(partial(count_positions, self.sampler), plan.tasks, "counting").facts)

    def skipped(self) -> list[dict[str, str]]:
        """The files that could not be read, and the images known to have no valid position."""
        reasons = [(each.name, each.reason) for each in self.catalog.skipped]
        for image in np.flatnonzero(self.capacities == 0).tolist():
            reasons.append(
                (self.catalog.name_of(image), "no usable position" if self._most[image] else "too small for a patch")
            )
        return [{"source": name, "reason": reason} for name, reason in reasons]

    def nothing_usable(self) -> str:
        return (
            f"no usable position in {some_of(list(self.catalog.names()))}: every "
            f"{format_shape(self.sampler.grid.patch)} patch is below min_contrast or has a masked, nodata, NaN or "
            "transparent pixel. Use a smaller patch_size, or loosen mask, nodata or min_contrast"
        )

    def _checked(self, positions: Positions) -> Positions:
        if self.settings["on_error"] == "skip":
            raise PatchwhiteError('positions count every image, so none can be left out: set on_error to "stop"')
        positions.check_pairs(self.catalog.names(), self.settings["downscale"])
        positions.check_inside(self.catalog.per_image(self._extents()), self.sampler.grid.patch)
        return positions

    def _extents(self) -> Array:
        return self.images.reading.extents(np.array([layout.extent for layout in self.catalog.layouts]))

    def _capacities_by_size(self) -> Array:
        grid, extents = self.sampler.grid, self._extents()
        if not (capacities := grid.capacity(extents)).any():
            largest = int((extents / grid.patch).min(axis=1).argmax())
            kind = "clip (frames x height x width)" if len(grid.patch) == 3 else "image"
            border = f" inside a border of {grid.border}" if grid.border else ""
            raise PatchwhiteError(
                f"patch_size {format_shape(grid.patch)}{border} is larger than every {kind}: the largest, "
                f"{self.catalog.first_of(self.catalog.layouts[largest]).name}, is {format_shape(extents[largest])}. "
                "Use a smaller patch_size"
            )
        return self.catalog.per_image(capacities)

    def _count_by_masks(self) -> None:
        whole = self.catalog.per_image(layout.chunks is None for layout in self.catalog.layouts)
        if tasks := plan_tasks(self.catalog, np.arange(len(whole)), whole * np.sign(self._most), 0).tasks:
            self._learn(self.executor.total(partial(_count_by_masks, self.sampler.grid), tasks, "counting").facts)

    def _scan_large_images(self) -> None:
        """Count their valid positions, and find what the steps on whole images need."""
        catalog, facts, precision = self.catalog, ImageFacts(), float(np.finfo(self.settings["dtype"]).eps)
        needs = [self.sampler.scans_needed(each, bool(catalog.masks)) if each.chunks else 0 for each in catalog.layouts]
        passes = catalog.per_image(needs) * np.sign(self._most)
        for image in np.flatnonzero(passes).tolist():
            source, place = catalog.image(image)
            name = source.first_id + place
            where = source, np.array([place]), np.array([image])
            slabs = len(InSlabs(self.sampler, *where).slabs)
            try:
                for _ in range(passes[image]):
                    work = partial(_scan, replace(self.sampler, counts={}), where)
                    scan = reduce(
                        Scan.merged, self.executor.each(work, spans(slabs, -(-slabs // SCAN_TASKS)), "scanning")
                    )
                    self.sampler.wholes[name] = whole_image(
                        self.sampler.wholes.get(name, WholeImage()), scan, precision
                    )
            except UnreadableError as error:
                facts.unreadable.append(self.sampler.reading.on_error.handle(error, name))
                continue
            self.sampler.counts[name] = scan.counts
            facts.capacities.append((np.array([image]), np.array([sum(scan.counts)])))
        self._learn(facts)

    def _learn(self, facts: ImageFacts) -> None:
        for images, capacities in facts.capacities:
            self.capacities[images] = capacities
        if unreadable := facts.unreadable:
            kept = self.catalog.images_outside(unreadable)
            self.images = replace(self.images, catalog=self.catalog.without(unreadable))
            self.capacities, self._most = self.capacities[kept], self._capacities_by_size()


def ranges_in(result: TaskResult) -> Array:
    return np.concatenate([np.zeros(0, RANGE), *result.facts.ranges], dtype=RANGE)


def _scan(sampler: Sampler, where: tuple[Source, Array, Array], slabs: slice) -> Scan:
    return InSlabs(sampler, *where).scan(slabs)


def _count_by_masks(grid: Grid, task: Task) -> TaskResult:
    facts = ImageFacts()
    for source, indices, place in task.batches():
        usable = over_windows(usable_by(source, indices), grid.patch, np.logical_and)
        counts = [np.count_nonzero(each) for each in on_grid(usable, grid.starts(source.layout.extent))]
        facts.capacities.append((task.images[place], np.array(counts)))
    return TaskResult(facts=facts)
