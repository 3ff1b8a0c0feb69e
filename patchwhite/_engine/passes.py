"""One job on patches: its passes over the images, and where their rows go."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array
from patchwhite._engine import executor_for
from patchwhite._engine.job import SMALLER, Collection, Work, ranges_in
from patchwhite._engine.loop import Pass, Step, TaskResult, from_cache, from_every_position, from_images
from patchwhite._engine.output import InMemory, OnDisk
from patchwhite._engine.picking import ImageFacts
from patchwhite._engine.plan import Plan, plan_tasks
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Statistics, normalizer_for
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.images import Images
from patchwhite._inputs.survey import Inputs
from patchwhite._inputs.urls import without_secrets
from patchwhite._moments import Moments, exact
from patchwhite._moments.rounding import EPS32, EPS64, Rounding
from patchwhite._outputs.folder import OutputFolder, output_folder
from patchwhite._outputs.rows import Cache
from patchwhite._preprocessing.scale import RANGE
from patchwhite._threads import algebra_threads
from patchwhite.model import Model
from patchwhite.settings import Settings
from patchwhite.stages.pca import FLOAT32_RANGE
from patchwhite.stages.sample import share_out
from patchwhite.stages.whiten import METHODS


@dataclass(frozen=True)
class Examples:
    """Some prepared patches from all over the images."""

    positions: Array
    patches: Array


class Job:
    """`measure` and then `whiten` read each image once where that pays, by keeping its patches in between."""

    def __init__(self, inputs: Inputs, collection: Collection, folder: OutputFolder | None, drawing: bool) -> None:
        self.collection, self.folder, self.settings = collection, folder, collection.settings
        self.dtype, self.shape = (
            self.settings["dtype"],
            (*collection.sampler.grid.patch, collection.sampler.reading.channels),
        )
        self.normalizer = normalizer_for(self.settings, self.shape)
        # Linear steps can be folded into the moments and the whitening, so that 8-bit patches need none of their own.
        self._white = collection.images.white_of_bytes() if self.normalizer.linear and exact.is_fast() else None
        self.sampler = replace(collection.sampler, as_bytes=self._white is not None)
        self._measuring = Pass(moments="uint8") if self._white else Pass((self.normalizer,), moments=self.dtype)
        place = self.sampler.grid, self.sampler.width, np.dtype(self.dtype), collection.executor
        self.output = OnDisk(*place, folder, self.settings["format"]) if folder else InMemory(*place)
        self.inputs, self.drawing = _printable(inputs), drawing
        """What the user gave, and whether figures will be drawn."""
        self.examples: Examples | None = None
        """Evenly spaced among the patches: a few thousand if `drawing`, and else a few hundred."""
        self.ranges = np.zeros(0, RANGE)
        """Of the images that were read, unless their type states its white."""
        self.plan: Plan | None = None
        """That of the sample, once a pass has shown that the images can give it."""
        self._cache: Cache | None = None

    def sample(self) -> None:
        """Write the prepared patches."""
        self.sampler = self.collection.sampler
        self._write(Pass(), self.sampler.width, "sampling")
        self.pack()

    def measure(self, *, keep: bool = False) -> Statistics:
        """Sample and normalize the patches, and take their moments. `keep` them if `whiten` is to follow."""
        collection, work = self.collection, self._measuring
        limits.check_fit(self.sampler.width, SMALLER)
        if self.settings["fit_on"] == "all":
            return self._statistics(self._measure_all(work, keep))

        def work_for(plan: Plan) -> Work:
            self._cache = self.output.begin(plan, self._widest_output(), np.dtype(work.moments)) if keep else None
            positions = None if self._cache is None else self.output.positions
            kept = replace(work, positions=positions, rows=self._cache, every=self._every(plan))
            return partial(from_images, self.sampler, kept)

        self.plan, result = collection.run(collection.plan, work_for, collection.executor, "fitting")
        return self._statistics(result)

    def measure_in_float64(self) -> Moments:
        """The same patches again, for directions that are too weak for float32 products."""
        self._measuring = replace(self._measuring, moments="float64")
        if self._cache is None or self.plan is None:
            moments = self.moments_of(self.collection.splits["train"])
        else:
            work = partial(from_cache, self._cache, Pass(moments="float64"))
            moments = self.output.executor.total(work, self.plan.tasks, "refining").moments
        return moments

    def whiten(self, model: Model) -> None:
        """Write the whitened patches."""
        width = len(model.whitening)
        if self.plan is None:
            self._write(Pass(self.steps_to_white(model)), width, "whitening")
            return
        rows, total = self.output.new_rows(self.plan, width), self.output.executor.total
        if self._cache is not None:
            rest = Pass(self.steps_to_white(model)[-1:], rows=rows)
            total(partial(from_cache, self._cache, rest), self.plan.tasks, "whitening")
            return
        work = Pass(self.steps_to_white(model), self.output.positions, rows)
        result = total(partial(from_images, self.sampler, work), self.plan.tasks, "whitening")
        refuse_changed(result.facts, self.collection.catalog)

    def steps_to_white(self, model: Model) -> tuple[Step, ...]:
        if self._white:
            return (model._affine_of_bytes(self.dtype, self._white),)
        return self.normalizer, model._affine(self.dtype)

    def counts(self, model: Model) -> dict[str, Any]:
        """For the summary."""
        catalog = self.collection.catalog
        counts: dict[str, Any] = {
            "n_images": catalog.n_images,
            "n_patches": self.plan.count if self.plan else model.n_samples,
        }
        splits = {name: [rows.start, rows.stop] for name, rows in self.split_rows.items()}
        return counts | {"classes": catalog.classes, "splits": splits}

    @property
    def split_rows(self) -> dict[str, slice]:
        return self.plan.splits if self.plan and len(self.plan.splits) > 1 else {}

    def pack(self) -> None:
        """Complete what was written."""
        assert self.plan
        self.output.pack(self.plan, self.collection.catalog.labels)

    def left_out(self) -> dict[str, Any]:
        """For the summary."""
        return {"skipped": self.collection.skipped(), "passed_over": dict(self.collection.catalog.passed_over)}

    def moments_of(self, images: Array, where: Callable[[Array], Array] | None = None) -> Moments:
        """The part of the fit's moments that these ascending images gave, at the positions that `where` accepts.

        A fit on all positions cannot be divided within an image, so with `where` its sample stands in for it.
        """
        collection, work = self.collection, replace(self._measuring, where=where)
        if self.settings["fit_on"] == "all" and where is None:
            tasks, measure = collection.plan_all(images).tasks, self._on_every_position(work)
        else:
            tasks = []
            for task in (self.plan or collection.plan()).tasks:
                places = np.flatnonzero(np.isin(task.images, images)).tolist()
                # Each task hands back a d x d matrix, so many small images are better sifted than taken apart.
                whole = len(places) > min(8, len(task.images) - 1)
                tasks += [task] if whole else [task.only(collection.catalog, at) for at in places]
            sifted = replace(work, where=lambda at: np.isin(at[:, 0], images) & (where(at) if where else True))
            measure = partial(from_images, self.sampler, sifted)
        return self._moments_in(collection.executor.total(measure, tasks, "checking")) if tasks else Moments.none()

    def fresh(self, images: Array, count: int, where: Callable[[Array], Array] | None = None) -> Examples | None:
        """Up to `count` patches of these ascending images by another seed, less those that `where` does not accept."""
        collection, sampler = self.collection, replace(self.sampler, seed=self.sampler.seed + 1)
        capacities, work = collection.capacities.copy(), partial(from_images, sampler, Pass(every=1, where=where))
        while capacities[images].any():
            plan = plan_tasks(
                collection.catalog, images, share_out(count, capacities[images], sampler.seed), sampler.width
            )
            result = collection.executor.total(work, plan.tasks, "checking")
            if not (result.facts.short or result.facts.unreadable):
                return _examples_in(result)
            # Images that the sample did not need may turn out to have holes, or be unreadable.
            for some, counted in result.facts.capacities:
                capacities[some] = counted
            capacities *= collection.catalog.images_outside(result.facts.unreadable)
        return None

    def _write(self, work: Pass, width: int, label: str) -> None:
        def work_for(plan: Plan) -> Work:
            self.output.begin(plan, width)
            sinks = replace(work, positions=self.output.positions, rows=self.output.new_rows(plan, width))
            return partial(from_images, self.sampler, replace(sinks, every=self._every(plan)))

        self.plan, result = self.collection.run(self.collection.plan, work_for, self.output.executor, label)
        self._keep_examples(result)

    def _measure_all(self, work: Pass, keep: bool) -> TaskResult:
        collection = self.collection
        if keep:
            self.output.check(collection.plan(), self._widest_output())

        def work_for(plan: Plan) -> Work:
            return self._on_every_position(replace(work, every=self._every(plan)))

        result = collection.run(collection.plan_all, work_for, collection.executor, "fitting")[1]
        if not result.level.rows:
            raise PatchwhiteError(collection.nothing_usable())
        return result

    def _on_every_position(self, work: Pass) -> Work:
        sampler = replace(self.sampler, grid=replace(self.sampler.grid, stride=1), counts={})
        return partial(from_every_position, sampler, work, self.normalizer)

    def _moments_in(self, result: TaskResult) -> Moments:
        if not result.products.sums.size:
            return result.moments
        with algebra_threads(self.sampler.width):
            return result.moments + self.normalizer.of_moments(result.products.moments(self._white or 1))

    def _statistics(self, result: TaskResult) -> Statistics:
        self._keep_examples(result)
        moments, peak = self._moments_in(result), result.level.peak
        out_of_range = self.dtype == "float32" and peak and not FLOAT32_RANGE[0] < peak < FLOAT32_RANGE[1]
        if out_of_range or not moments.finite:
            raise PatchwhiteError(
                f"some intensities are too extreme to square in {self.dtype} (a typical peak is {peak:.3g}): "
                "set max_value to rescale them, or nodata if they mark missing pixels"
            )
        # Folding the steps into exact moments leaves rounding too, though less than float32 values have.
        precisions = (EPS32, EPS64) if self._white else (float(np.finfo(self.dtype).eps),) * 2
        scale, classes = self.collection.images.scale(self.ranges, result.level), self.collection.catalog.classes
        return Statistics(moments, Rounding(*precisions), self.shape, scale, classes=tuple(classes or ()))

    def _widest_output(self) -> int:
        width = self.sampler.width
        return (
            width if METHODS[self.settings["method"]].keeps_layout else min(width, self.settings["components"] or width)
        )

    def _every(self, plan: Plan) -> int:
        return -(-plan.count // (min(5000, max(500, 2**21 // self.sampler.width)) if self.drawing else 256))

    def _keep_examples(self, result: TaskResult) -> None:
        self.examples, self.ranges = _examples_in(result), ranges_in(result)


def _printable(inputs: Inputs) -> Inputs:
    if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], str | os.PathLike):
        return [*map(_printable, inputs)]
    return without_secrets(inputs) if isinstance(inputs, str) else inputs


def _examples_in(result: TaskResult) -> Examples | None:
    return Examples(*map(np.concatenate, zip(*result.examples, strict=True))) if result.examples else None


def refuse_changed(facts: ImageFacts, catalog: Catalog) -> None:
    """For a pass over images that are known to be able to give their rows."""
    for name in [each.name for each in facts.unreadable] + [*map(catalog.name_of, facts.short)]:
        raise PatchwhiteError(f"{name} has changed since the job began: start it again")


@contextmanager
def open_job(
    inputs: Inputs,
    settings: Settings,
    model: Model | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    files: tuple[str, ...] = (),
    drawing: bool = False,
) -> Iterator[Job]:
    """List the images, and hold the folder `out` for these `files`. With a `model`, they are read as its own were."""
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(output_folder(out, overwrite, files))
        executor = stack.enter_context(executor_for(settings))
        images = Images.open(inputs, settings, model._fitted() if model else None, executor.survey).looked_at()
        if folder:
            folder.claim(["labels.npy"] * ("positions.npy" in files and images.catalog.labels is not None))
            folder.protect(map(os.fsdecode, images.catalog.files))
        yield Job(inputs, Collection(images, settings, executor), folder, drawing and folder is not None)
