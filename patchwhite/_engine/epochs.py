"""An endless supply of whitened patches for training, a new sample in each epoch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._engine.blocks import Recipe, blocks_of
from patchwhite._engine.collection import Collection
from patchwhite._engine.options import image_settings
from patchwhite._engine.passes import Passes
from patchwhite._engine.plan import Task
from patchwhite._engine.threads import Engine, Tally
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._io.catalog import Inputs
from patchwhite._io.config import Config
from patchwhite._threads import one_blas_thread
from patchwhite.model import Model

POOL_VALUES = 2**25  # rows come grouped by image, so this many values are mixed at a time
HANDED_AT_ONCE = 1024


class Epochs:
    def __init__(self, model: Model, inputs: Inputs, config: Config, given: Mapping[str, Any]) -> None:
        settings = image_settings(config, given, model)
        self.collection = Collection(inputs, settings, Engine(settings["workers"]))
        # A stream cannot be planned again halfway, so every image must be known to give its share.
        self.collection.count_exactly(even_solid=settings["on_error"] == "skip")
        Passes(self.collection).check_fits(model)
        self.products = model.products(np.dtype(settings["dtype"]))
        self.count = self.collection.plan().count

    def shuffled(self, epoch: tuple[int, ...], worker: int, workers: int) -> Iterator[Array]:
        """One worker's share of the epoch's rows. All workers plan alike, so the shares never overlap."""
        recipe = self.collection.recipe
        random = np.random.default_rng([recipe.settings["seed"], *epoch])
        seed = int(random.integers(2**62))
        recipe = replace(recipe, settings=recipe.settings | {"seed": seed})
        tasks = self.collection.plan(seed=seed).tasks
        pool: list[Array] = []
        mine = random.permutation(len(tasks))[worker::workers]
        for index in mine:
            pool += self._whitened(recipe, tasks[index])
            if index == mine[-1] or sum(rows.size for rows in pool) >= POOL_VALUES:
                rows, pool = np.concatenate(pool), []
                order = random.permutation(len(rows))
                yield from (rows[order[some]] for some in spans(len(rows), HANDED_AT_ONCE))

    def _whitened(self, recipe: Recipe, task: Task) -> list[Array]:
        tally = Tally()
        with one_blas_thread():
            rows = [self.products(recipe.normalizer(block.patches)) for block in blocks_of(recipe, task, tally)]
        if tally.fell_short or tally.unreadable:
            names = some_of([source.name for source in task.sources])
            raise PatchwhiteError(f"one of {names} has changed since the dataset was made: make it again")
        return rows
