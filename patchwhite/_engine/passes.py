"""Fitting and whitening a collection's patches, in as few passes over its images as can be."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from patchwhite._engine import blocks as work
from patchwhite._engine import limits
from patchwhite._engine.blocks import Recipe, Stash, Targets
from patchwhite._engine.collection import SMALLER, Collection, Plan
from patchwhite._engine.output import Destination, InMemory
from patchwhite._engine.threads import Tally
from patchwhite._errors import PatchwhiteError
from patchwhite._report.diagnostics import Origin, Probe, probe_size
from patchwhite.model import Model, fit_model
from patchwhite.stages.whiten import Evidence

GLANCE = 256
FLOAT32_RANGE = (1e-12, 1e15)  # beyond it, sums of squares underflow or overflow


@dataclass(frozen=True)
class Outcome:
    model: Model
    count: int
    probe: Probe | None
    applied: bool = False
    """Whether the model was fitted elsewhere."""


@dataclass(frozen=True)
class Passes:
    collection: Collection
    probing: bool = False
    """Whether to set some patches aside for the report."""

    def sample(self, destination: InMemory) -> None:
        recipe = self.collection.recipe

        def attempt(plan: Plan) -> Tally:
            destination.check(plan, recipe.width)
            targets = Targets(destination.new_positions(plan), destination.new_patches(plan, recipe.width))
            return destination.engine.total(partial(work.cut_raw, recipe, targets), plan.tasks, "sampling")

        self.collection.sampled(attempt)

    def fit(self) -> Outcome:
        limits.check_fit(self.collection.recipe.width, SMALLER)
        if self.collection.settings["fit_on"] == "sample":
            plan, tally = self.collection.sampled(partial(self._measure, Targets()))
            return Outcome(self._model(tally), plan.count, _probe(tally, "held out"))
        model = self._model(self.collection.measure_all())
        glance = self._glance(probe_size(len(model.mean))) if self.probing else Tally()
        return Outcome(model, model.n_samples, _probe(glance, "fitted"))

    def fit_and_whiten(self, destination: Destination) -> Outcome:
        collection, recipe = self.collection, self.collection.recipe
        limits.check_fit(recipe.width, SMALLER)
        pca = recipe.settings["method"].startswith("pca")
        widest = min(recipe.width, recipe.settings["components"] or recipe.width) if pca else recipe.width
        if recipe.settings["fit_on"] == "all":
            destination.check(collection.plan(), widest)
            model = self._model(collection.measure_all())
            plan, tally = self._whiten(model, destination)
            return Outcome(model, plan.count, _probe(tally, "fitted"))

        stash: Stash | None = None

        def attempt(plan: Plan) -> Tally:
            nonlocal stash
            stash = None
            destination.check(plan, widest)
            stash = destination.new_stash(plan, widest)
            return self._measure(Targets() if stash is None else Targets(destination.new_positions(plan), stash), plan)

        plan, tally = collection.sampled(attempt)
        model = self._model(tally)
        if stash is None:
            replace(self, probing=False)._whiten(model, destination)
        else:
            products = model.products(destination.dtype)
            patches = destination.new_patches(plan, len(model.whitening))
            destination.engine.total(partial(work.whiten_stash, stash, products, patches), plan.tasks, "whitening")
        return Outcome(model, plan.count, _probe(tally, "held out"))

    def apply(self, model: Model, destination: Destination) -> Outcome:
        """Whiten with a model that was fitted elsewhere."""
        model.check_channels(self.collection.recipe.shape[2])
        plan, tally = self._whiten(model, destination)
        model.check_scale(tally.level)
        return Outcome(model, plan.count, _probe(tally, "applied"), applied=True)

    def check_fits(self, model: Model) -> None:
        """Refuse a model of other channels or another scale, without a full pass."""
        model.check_channels(self.collection.recipe.shape[2])
        model.check_scale(self._glance(GLANCE).level)

    def _measure(self, targets: Targets, plan: Plan) -> Tally:
        return self.collection.engine.total(partial(work.measure, self._recipe(plan), targets), plan.tasks, "fitting")

    def _whiten(self, model: Model, destination: Destination) -> tuple[Plan, Tally]:
        width, products = len(model.whitening), model.products(destination.dtype)

        def attempt(plan: Plan) -> Tally:
            destination.check(plan, width)
            targets = Targets(destination.new_positions(plan), destination.new_patches(plan, width))
            whiten = partial(work.whiten, self._recipe(plan), products, targets)
            return destination.engine.total(whiten, plan.tasks, "whitening")

        return self.collection.sampled(attempt)

    def _glance(self, count: int) -> Tally:
        """Cut a few patches, and keep only what the tally does."""

        def attempt(plan: Plan) -> Tally:
            cut = partial(work.cut_raw, self._recipe(plan), Targets())
            return self.collection.engine.total(cut, plan.tasks, "sampling")

        return self.collection.sampled(attempt, count)[1]

    def _recipe(self, plan: Plan) -> Recipe:
        recipe = self.collection.recipe
        return replace(recipe, probe_every=-(-plan.count // probe_size(recipe.width))) if self.probing else recipe

    def _model(self, tally: Tally) -> Model:
        recipe, peak = self.collection.recipe, tally.level.peak
        dtype = recipe.settings["dtype"]
        out_of_range = dtype == "float32" and peak and not FLOAT32_RANGE[0] < peak < FLOAT32_RANGE[1]
        if out_of_range or not tally.moments.finite:
            raise PatchwhiteError(
                f"some intensities are too extreme to square in {dtype} (a typical peak is {peak:.3g}): "
                "set max_value to rescale them, or nodata if they mark missing pixels"
            )
        evidence = Evidence(tally.moments, float(np.finfo(dtype).eps), recipe.shape, tally.level)
        return fit_model(evidence, recipe.settings)


def _probe(tally: Tally, origin: Origin) -> Probe | None:
    if not tally.probe:
        return None
    patches, spare = (np.concatenate(parts) for parts in zip(*tally.probe, strict=True))
    if origin != "held out":
        return Probe(patches, origin)
    return Probe(patches[spare], origin) if spare.mean() > 0.9 else Probe(patches, "fitted")
