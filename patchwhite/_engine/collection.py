"""The images of one job, and the passes over them.

Headers tell how many positions each image has at most. A pass is planned on that, so no image is decoded
just to be counted. If an image then falls short, by a mask or a fault, the pass is planned again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine import blocks as work
from patchwhite._engine import limits
from patchwhite._engine.blocks import Recipe
from patchwhite._engine.plan import Task, plan_tasks
from patchwhite._engine.threads import Engine, Tally
from patchwhite._errors import PatchwhiteError, by, some_of
from patchwhite._io.catalog import Catalog, Inputs, channel_count, survey
from patchwhite._io.prepare import sampled_size
from patchwhite.settings import DEFAULT_COUNT, Settings, patch_size
from patchwhite.stages.sample import share_out

SMALLER = "use a smaller patch_size, with downscale to cover the same area"
BYTES_PER_DECODED_VALUE = 12


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    count: int
    pixels: int
    """Of the images that the tasks decode."""


class Collection:
    _exact: bool
    """Whether `capacities` are known, and not just the most that the sizes allow."""

    def __init__(self, inputs: Inputs, settings: Settings, engine: Engine) -> None:
        self.settings, self.engine = settings, engine
        catalog = survey(inputs, settings, engine.survey)
        shape = (*patch_size(settings), channel_count(catalog, settings))
        self.recipe = Recipe(settings | {"mask": None, "scheduler": None}, shape)
        self._start_from(catalog)
        self._check_patch()
        image = BYTES_PER_DECODED_VALUE * int(catalog.shapes[:, 1:].prod(axis=1).max())
        each = image + limits.TASK_MATRICES * 8 * self.recipe.width**2
        engine.workers = limits.affordable_workers(engine.workers, each)

    def sampled(self, attempt: Callable[[Plan], Tally], count: int | None = None) -> tuple[Plan, Tally]:
        """Run a pass over the sample, again if need be, until every image gives what was planned.

        With `count`, the pass is over at most that many patches instead.
        """
        while True:
            plan = self.plan(count)
            tally = attempt(plan)
            self._learn(tally)
            if not (tally.fell_short or tally.unreadable):
                return plan, tally

    def plan(self, at_most: int | None = None, seed: int | None = None) -> Plan:
        asked = None if at_most else self.settings["count"]
        if self.settings["stride"] or (asked or 1) > self.capacities.sum():
            self.count_exactly()
        available = int(self.capacities.sum())
        if not available:
            raise PatchwhiteError(self._nothing_usable())
        if asked and asked > available:
            raise PatchwhiteError(
                f"count is {asked:,}, but only {available:,} patches exist: lower count, or add images"
            )
        count = min(at_most or asked or (available if self.settings["stride"] else DEFAULT_COUNT), available)
        quotas = share_out(count, self.capacities, self.settings["seed"] if seed is None else seed)
        pixels = self.catalog.per_image(self.catalog.shapes[:, 1:3].prod(axis=1))[quotas > 0]
        return Plan(plan_tasks(self.catalog, quotas, self.recipe.width), count, int(pixels.sum()))

    def measure_all(self) -> Tally:
        """The moments of every position, whatever the stride."""
        recipe = replace(self.recipe, settings=self.recipe.settings | {"stride": None})
        while True:
            tasks = plan_tasks(self.catalog, self._roomy.astype(np.int64), recipe.width)
            tally = self.engine.total(partial(work.measure_all, recipe), tasks, "fitting")
            self._learn(replace(tally, capacities=[]) if self.settings["stride"] else tally)
            if not tally.unreadable:
                break
        if not tally.moments.count:
            raise PatchwhiteError(self._nothing_usable())
        return tally

    def count_exactly(self, *, even_solid: bool = False) -> None:
        """Decode the images whose headers do not settle how many usable positions they have."""
        anywhere = even_solid or self.settings["min_contrast"] > 0 or self.settings["nodata"] is not None
        while not self._exact:
            doubtful = np.array([anywhere or not source.solid for source in self.catalog.sources])
            chosen = self.catalog.per_image(doubtful) & (self.capacities > 0)
            self._exact = True
            if chosen.any():
                tasks = plan_tasks(self.catalog, chosen.astype(np.int64), 0)
                self._learn(self.engine.total(partial(work.count_sites, self.recipe), tasks, "counting"))

    def skipped(self) -> list[dict[str, str]]:
        """The files that could not be read, and the images known to have no usable position."""
        reasons = dict(self.catalog.unreadable)
        if not self.capacities.all():
            for name, capacity, roomy in zip(self.catalog.names(), self.capacities, self._roomy, strict=True):
                if not capacity:
                    reasons[name] = "no usable position" if roomy else "too small for a patch"
        return [{"source": name, "reason": reason} for name, reason in reasons.items()]

    def _start_from(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._sizes = sampled_size(catalog.shapes[:, 1:3], self.settings)
        self.capacities: Array = catalog.per_image(self.recipe.lattice.capacity(*self._sizes.T))
        self._roomy = self.capacities > 0
        self._exact = False
        if not self._roomy.any():
            largest = int(self._sizes.min(axis=1).argmax())
            border = f" inside a border of {self.settings['border']}" if self.settings["border"] else ""
            raise PatchwhiteError(
                f"patch_size {by(self.recipe.lattice.patch)}{border} is larger than every image: the largest, "
                f"{catalog.sources[largest].name}, is {by(self._sizes[largest])}. Use a smaller patch_size"
            )

    def _check_patch(self) -> None:
        limits.check_width(self.recipe.width, SMALLER)
        if self.settings["contrast"] is not None and self.recipe.width <= self.settings["ddof"]:
            raise PatchwhiteError("with contrast, ddof must be below the number of values in a patch")

    def _learn(self, tally: Tally) -> None:
        for images, capacities in tally.capacities:
            self.capacities[images] = capacities
        if tally.unreadable:
            # Numbered afresh, the rest give just what they would without those files.
            kept = self.catalog.per_image(np.array([s.name not in tally.unreadable for s in self.catalog.sources]))
            known, exact = self.capacities[kept], self._exact
            self._start_from(self.catalog.without(tally.unreadable))
            self.capacities, self._exact = known, exact

    def _nothing_usable(self) -> str:
        return (
            f"no usable position in {some_of(list(self.catalog.names()))}: every "
            f"{by(self.recipe.lattice.patch)} patch is below min_contrast or has a masked, nodata, NaN or "
            "transparent pixel. Use a smaller patch_size, or loosen mask, nodata or min_contrast"
        )
