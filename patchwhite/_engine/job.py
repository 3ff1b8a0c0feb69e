"""A job's images, how many patches each can give, and the plans that follow from that.

Headers and masks tell how many positions an image has at most, so no image is decoded just to be counted. Only
if one then cannot give its share, being unreadable or full of holes, is the plan made again.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array
from patchwhite._engine.folding import MOST_FROM_ONE_IMAGE, Folding
from patchwhite._engine.loop import Pass, run_task
from patchwhite._engine.picking import NoPatches
from patchwhite._engine.plan import Plan, Task, plan_positions, plan_splits, plan_tasks
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.sinks import TaskResult
from patchwhite._engine.slabs import SLAB_PIXELS, scan_image
from patchwhite._engine.targets import target_sampler
from patchwhite._engine.threads import Threads
from patchwhite._engine.workload import gains_from_threads
from patchwhite._errors import PatchwhiteError, format_shape, some_of
from patchwhite._formats.source import UnreadableError
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.positions import Positions
from patchwhite._inputs.preview import choose_slabs
from patchwhite._inputs.reader import ImageReader
from patchwhite._inputs.scale_check import check_scale
from patchwhite._inputs.splits import Split, split_names
from patchwhite._moments import exact, is_wide
from patchwhite._moments.folds import FOLDS, SHRINKAGE_FOLDS, has_costly_folds
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.scale import joined_ranges
from patchwhite._preprocessing.step import nonlinear
from patchwhite._split_record import NEW, SPLITS, SplitRecord
from patchwhite.settings import DEFAULT_COUNT, patch_size
from patchwhite.stages.sample import Grid, on_grid, over_windows, share_out, shuffled_rows, split_images

SMALLER = "use a smaller patch_size, with downscale to cover the same area"
BYTES_PER_DECODED_VALUE = 12
EVERY_PATCH_COST = 8  # of a pixel when all its patches are measured, against decoding it


@dataclass(frozen=True)
class Sampling:
    """The settings that decide which patches a job takes."""

    grid: Grid
    count: int | None
    whole_grid: bool
    """Whether every valid position of the grid is taken, and not a `count` of them."""
    whole_images: bool
    positions: Any
    seed: int
    min_contrast: float
    split: Split
    shuffle: bool
    fit_on_all: bool

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Sampling:
        return cls(
            grid=Grid(patch_size(settings), settings["border"], settings["stride"] or 1),
            count=settings["count"],
            whole_grid=settings["stride"] is not None,
            whole_images=settings["whole_images"],
            positions=settings["positions"],
            seed=settings["seed"],
            min_contrast=settings["min_contrast"],
            split=settings["split"],
            shuffle=settings["shuffle"],
            fit_on_all=settings["fit_on"] == "all",
        )


class Job:
    """The images of one job on patches. It learns of them as passes go over them, and plans each pass by that."""

    def __init__(
        self,
        catalog: Catalog,
        reader: ImageReader,
        sampling: Sampling,
        executor: Threads,
        *,
        whitens: bool = True,
        wide_model: bool = False,
    ) -> None:
        """Unless it `whitens`, it only cuts the patches."""
        self.sampling = sampling
        self.executor = executor
        self._splits: dict[str, Array] | None = None
        byte_scale = _byte_scale(catalog, reader) if whitens else None
        self.sampler = Sampler(reader, sampling.grid, sampling.seed, sampling.min_contrast, byte_scale, whitens=whitens)
        self.catalog = choose_slabs(catalog, partial(self.sampler.reads_in_slabs, masked=bool(catalog.masks)))
        if sampling.whole_images:
            self._require_whole_images()
        if catalog.targets:
            targets = target_sampler(catalog, self.sampler)
            self.sampler = replace(self.sampler, targets=targets)
            in_slabs = partial(targets.reads_in_slabs, masked=False)
            self.catalog = replace(self.catalog, targets=choose_slabs(catalog.targets, in_slabs))
        self._capacities_by_size = self._count_by_size()
        self.capacities = self._capacities_by_size.copy()
        """The most patches that each image can give, as far as is known."""
        self._counted = np.zeros(len(self.capacities), bool)
        """Whether each has been read, and so is known to give that many."""
        self.given = self._given_positions()
        is_factored = wide_model or (self.is_wide and not reader.fitted)  # no d x d matrix to fold the steps into
        if self.sampler.byte_scale and (is_factored or not exact.is_fast(self.sampler.width)):
            self.sampler = replace(self.sampler, byte_scale=None)
        self._check_limits()
        if executor.local and not gains_from_threads(self.catalog, self.sampler, self.most_fitted):
            executor.workers = 1
        self._scan_large_images()
        if catalog.masks and reader.preprocessing.downscale == 1:
            self._count_by_masks()
        if sampling.split and sampling.fit_on_all and reader.on_error.skips:
            self.count_positions(everywhere=True)  # an image that was dropped after the fit would change the splits

    @property
    def reader(self) -> ImageReader:
        return self.sampler.reader

    @property
    def preprocessing(self) -> Preprocessing:
        return self.sampler.reader.preprocessing

    @cached_property
    def most_fitted(self) -> int:
        """The most patches that the job's fit can see."""
        sampling = self.sampling
        if sampling.fit_on_all:
            return int(self._count_without_stride().sum())
        if self.given:
            return len(self.given.rows)
        available = int(self._capacities_by_size.sum())
        return available if sampling.whole_grid else min(available, sampling.count or DEFAULT_COUNT)

    @property
    def is_wide(self) -> bool:
        return is_wide(self.most_fitted, self.sampler.width)

    # Plans

    def splits(self) -> dict[str, Array]:
        """The ascending images of each split. Without `split`, all are in train."""
        if self._splits is None:
            self._splits = self._divide()
        return self._splits

    def _divide(self) -> dict[str, Array]:
        split, labels, settled = self.sampling.split, self.catalog.labels, self.catalog.splits
        if self.given and self.given.splits:
            return {name: np.unique(self.given.rows[rows, 0]) for name, rows in self.given.splits.items()}
        if not split:
            return {"train": np.arange(self.catalog.n_images)}
        asked_for = () if split == "folder" else split_names(split)
        if settled is not None:
            every = {name: np.flatnonzero(settled == place) for place, name in enumerate(SPLITS)}
            return {name: images for name, images in every.items() if len(images) or name in asked_for}
        assert split != "folder"
        classes = np.zeros(self.catalog.n_images, int) if labels is None else labels
        return dict(zip(asked_for, split_images(classes, split, self.sampling.seed), strict=True))

    @property
    def is_split(self) -> bool:
        return bool(self.sampling.split or (self.given and self.given.splits))

    def split_record(self) -> SplitRecord | None:
        """Which split each image is in, for a model to remember; None if they are not split."""
        if not self.is_split:
            return None
        record = self.catalog.as_record(self.split_of_each_image())
        return record.only(record.splits != NEW)

    def split_of_each_image(self) -> Array:
        """Its place in SPLITS; NEW for one that given positions leave out."""
        splits = np.full(self.catalog.n_images, NEW, np.int8)
        for name, images in self.splits().items():
            splits[images] = SPLITS.index(name)
        return splits

    def draw_only_from(self, images: Array) -> None:
        """Let no other image give a patch."""
        self.capacities[~np.isin(np.arange(self.catalog.n_images), images)] = 0

    def plan_sample(self) -> Plan:
        """The plan of the job's own patches."""
        width = self.sampler.width
        if self.given:
            return plan_positions(self.catalog, self.given.rows.astype(np.int64), self.given.splits, width)
        quotas = self.quotas()
        plan = plan_splits(self.catalog, self.splits(), quotas, width)
        if self.sampling.shuffle:
            return replace(plan, order=shuffled_rows(plan.splits.values(), self.sampling.seed))
        return plan

    def plan_every_patch(self, images: Array | None = None) -> Plan:
        """The plan for all positions of these images, or of all that are fitted on. No image is in two tasks."""
        images = self.splits()["train"] if images is None else images
        quotas = np.minimum(self._capacities_by_size[images], 1)  # one patch is enough to have an image read
        plan = plan_tasks(self.catalog, images, quotas, self.sampler.width, pixel_cost=EVERY_PATCH_COST)
        return replace(plan, count=int(self._count_without_stride()[images].sum()))

    def plan_folds(self, plan: Plan, *, shrinkage: bool) -> Folding:
        """The folds of the fit that goes by this plan. They do not depend on how the plan is cut into tasks."""
        every_patch, n_folds = self.sampling.fit_on_all, SHRINKAGE_FOLDS if shrinkage else FOLDS
        images, sizes = plan.fitted_quotas()
        if every_patch:
            sizes = self._count_without_stride()[images]
        count = int(sizes.sum())
        if sizes.max() <= MOST_FROM_ONE_IMAGE * count:
            folding = Folding.of_images(images, sizes, n_folds, by_position=every_patch)
        else:
            extent = tuple(self.image_extents()[images[sizes.argmax()]].tolist())
            folding = Folding.of_strips(self.sampler.grid, extent, count, n_folds, by_position=every_patch)
        if has_costly_folds(count, self.sampler.width) and not shrinkage:
            return folding.in_two()
        return folding

    def quotas(self) -> Array:
        """How many patches each image is to give."""
        asked = self.sampling.count
        fewest = asked or 1
        if self.sampling.whole_grid or fewest > self.capacities.sum():
            self.count_positions()
        available = int(self.capacities.sum())
        if not available:
            raise self.nothing_usable()
        if asked and asked > available:
            raise PatchwhiteError(
                f"count is {asked:,}, but only {available:,} patches exist: lower count, or add images"
            )
        count = available if self.sampling.whole_grid else (asked or DEFAULT_COUNT)
        return share_out(count, self.capacities, self.sampling.seed)

    # Passes

    def run(
        self,
        planner: Callable[[], Plan],
        work_for: Callable[[Plan], Pass],
        label: str,
        executor: Threads | None = None,
    ) -> tuple[Plan, TaskResult]:
        """A pass in which every image gave what was planned, with its plan. Only here is a pass ever planned again."""
        while True:
            plan = planner()
            result = self.run_tasks(work_for(plan), plan.tasks, label, executor)
            self._learn(result)
            if result.complete:
                check_scale(self.catalog, self.reader, joined_ranges(result.ranges))
                return plan, result
            # A new plan draws on other images, which may fail too. Once all have been read, the next plan holds.
            self.count_positions(everywhere=self.reader.on_error.skips)

    def run_tasks(self, work: Pass, tasks: list[Task], label: str, executor: Threads | None = None) -> TaskResult:
        """The merged result of these tasks, whatever their images turn out to be like."""
        return (executor or self.executor).total(partial(run_task, self.sampler, work), tasks, label)

    def count_positions(self, *, everywhere: bool = False) -> None:
        """Read the images whose headers do not settle how many valid positions they have; `everywhere`, all."""
        masks_are_counted = not self.catalog.masks or self.preprocessing.downscale == 1
        wanted = ~self._counted & (self.capacities > 0) & ~self._in_slabs()  # large ones are counted by their scans
        if masks_are_counted and not everywhere:
            wanted &= self.catalog.per_image(map(self.sampler.may_have_holes, self.catalog.layouts))
        if tasks := self._tasks_to_read(wanted):
            self._learn(self.run_tasks(Pass(picker=NoPatches), tasks, "counting"))

    # What is known of the images

    def count_fitted_positions(self) -> int:
        """How many patches the images that are fitted on could give: by their sizes, if a stride hides the rest."""
        counts = self._count_without_stride() if self.sampler.grid.stride > 1 else self.capacities
        return int(counts[self.splits()["train"]].sum())

    def image_extents(self) -> Array:
        """(images, axes): their sizes as they are sampled."""
        return self.catalog.per_image(self._extents().astype(np.int32))

    def skipped(self) -> list[dict[str, str]]:
        """The files that could not be read, and the images known to have no valid position."""
        skipped = [{"source": each.name, "reason": each.reason} for each in self.catalog.skipped]
        for image in np.flatnonzero(self.capacities == 0).tolist():
            reason = "no usable position" if self._capacities_by_size[image] else "too small for a patch"
            skipped.append({"source": self.catalog.name_of(image), "reason": reason})
        return skipped

    def nothing_usable(self) -> PatchwhiteError:
        return PatchwhiteError(
            f"no usable position in {some_of(list(self.catalog.names()))}: every "
            f"{format_shape(self.sampler.grid.patch)} patch is below min_contrast or has a masked, nodata, NaN or "
            "transparent pixel. Use a smaller patch_size, or loosen mask, nodata or min_contrast"
        )

    def _learn(self, result: TaskResult) -> None:
        for images, capacities in result.counted:
            self.capacities[images] = capacities
            self._counted[images] = True
        if result.skipped:
            kept = self.catalog.images_outside(result.skipped)
            self.catalog = self.catalog.without(result.skipped)
            self._splits = None
            self.capacities = self.capacities[kept]
            self._counted = self._counted[kept]
            self._capacities_by_size = self._count_by_size()

    def _extents(self) -> Array:
        """(layouts, axes): the sizes of the images as they are sampled."""
        return self.reader.extents(np.array([layout.extent for layout in self.catalog.layouts]))

    def _tasks_to_read(self, wanted: Array) -> list[Task]:
        """Tasks that read each image for which `wanted` is true."""
        if not wanted.any():
            return []
        return plan_tasks(self.catalog, np.arange(len(wanted)), wanted.astype(np.int64), 0).tasks

    def _in_slabs(self) -> Array:
        """For each image, whether it is read in slabs."""
        return self.catalog.per_image(layout.chunks is not None for layout in self.catalog.layouts)

    def _count_by_size(self) -> Array:
        grid, extents = self.sampler.grid, self._extents()
        capacities = grid.capacity(extents)
        if not capacities.any():
            largest = int((extents / grid.patch).min(axis=1).argmax())
            kind = "clip (frames x height x width)" if len(grid.patch) == 3 else "image"
            border = f" inside a border of {grid.border}" if grid.border else ""
            raise PatchwhiteError(
                f"patch_size {format_shape(grid.patch)}{border} is larger than every {kind}: the largest, "
                f"{self.catalog.first_of(self.catalog.layouts[largest]).name}, is {format_shape(extents[largest])}. "
                "Use a smaller patch_size"
            )
        return self.catalog.per_image(capacities)

    def _count_without_stride(self) -> Array:
        """How many positions each image has by its size, whatever the stride."""
        return self.catalog.per_image(replace(self.sampler.grid, stride=1).capacity(self._extents()))

    def _count_by_masks(self) -> None:
        if tasks := self._tasks_to_read(~self._in_slabs() & (self.capacities > 0)):
            result = self.executor.total(partial(_count_in_masks, self.sampler), tasks, "counting")
            for images, capacities in result.counted:
                self.capacities[images] = capacities

    def _scan_large_images(self) -> None:
        masked, result = bool(self.catalog.masks), TaskResult()
        needs_scan = [bool(each.chunks) and self.sampler.needs_scan(each, masked) for each in self.catalog.layouts]
        if not any(needs_scan):
            return
        for image in np.flatnonzero(self.catalog.per_image(needs_scan) & (self.capacities > 0)).tolist():
            batch = Batch.of(self.catalog, [image])
            try:
                scan = scan_image(self.sampler, batch, self.executor)
            except UnreadableError as error:
                result.skipped.append(self.reader.on_error.handle(error, batch.first_id))
            else:
                self.sampler.scans[batch.first_id] = scan
                result.counted.append(np.array([[image], [sum(scan.counts)]]))
        self._learn(result)

    def _require_whole_images(self) -> None:
        patch, layouts = self.sampler.grid.patch, self.catalog.layouts
        for layout, extent in zip(layouts, self._extents().tolist(), strict=True):
            if tuple(extent) != patch:
                raise PatchwhiteError(
                    f"each image is to be one patch of {format_shape(patch)}, but {self.catalog.first_of(layout).name} "
                    f"is {format_shape(extent)}: set patch_size to the size of all the images, or whole_images to false"
                )
        if self.preprocessing.color == "rgb" and not self.reader.fitted and all(each.shape[-1] < 3 for each in layouts):
            raise PatchwhiteError(
                f"each image is to be one RGB patch, but {self.catalog[0].name} and all others are gray: "
                'set color to "gray"'
            )

    def _check_limits(self) -> None:
        """Raise if the patches cannot be worked on. Use fewer workers if memory is short."""
        width = self.sampler.width
        if self.sampler.whitens:
            limits.check_width(width, SMALLER)
            for step in self.preprocessing.normalizing:
                step.check()
        values_in_flight = max(
            (4 * SLAB_PIXELS if layout.chunks else math.prod(layout.extent)) * layout.shape[-1]
            for layout in [*self.catalog.layouts, *(self.catalog.targets.layouts if self.catalog.targets else ())]
        )
        moment_values = min(self.most_fitted, width) * width if self.sampler.whitens else 0
        task_bytes = BYTES_PER_DECODED_VALUE * values_in_flight + limits.TASK_MATRICES * 8 * moment_values
        self.executor.workers = limits.affordable_workers(self.executor.workers, task_bytes)

    def _given_positions(self) -> Positions | None:
        if self.sampling.positions is None:
            return None
        positions = Positions.of(self.sampling.positions)
        if self.reader.on_error.skips:
            raise PatchwhiteError('positions count every image, so none can be left out: set on_error to "stop"')
        extents = self.image_extents()
        positions = positions.for_images(self.catalog, extents, self.preprocessing.downscale)
        positions.check_inside(extents, self.sampler.grid.patch)
        return positions


def require_unchanged(result: TaskResult, catalog: Catalog) -> None:
    """Raise if a pass failed, over images that were known to be able to give their rows."""
    if not result.complete:
        name = result.skipped[0].name if result.skipped else catalog.name_of(result.short[0])
        raise PatchwhiteError(f"{name} has changed since the job began: start it again")


def _byte_scale(catalog: Catalog, reader: ImageReader) -> float | None:
    """The one full scale of the images, if their patches may stay bytes.

    They may if the bytes need nothing but that division and linear steps. Those are then folded into the moments and
    the whitening, so that no patch goes through them.
    """
    preprocessing, full_scales = reader.preprocessing, set(reader.full_scales.values())
    if preprocessing.reading or nonlinear(preprocessing.normalizing) or len(full_scales) > 1:
        return None
    for layout in catalog.layouts:
        needs_luma = preprocessing.color == "gray" and layout.shape[-1] > 2
        if layout.dtype != np.uint8 or needs_luma:
            return None
    return full_scales.pop()


def _count_in_masks(sampler: Sampler, task: Task) -> TaskResult:
    counts = []
    for batch in sampler.batches(task.batch):
        masks = batch.usable()
        usable = over_windows(masks, sampler.grid.patch, np.logical_and)
        # A mask's padding is not usable, so only a border makes the images' own extents matter.
        lengths = sampler.grid.lengths(batch.extents) if sampler.grid.border else None
        counts += [np.count_nonzero(each) for each in on_grid(usable, sampler.grid.starts(masks.shape[1:]), lengths)]
    return TaskResult(counted=[np.array([task.images, counts])])
