"""Where a job's rows go: memory, or an output folder."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine import limits
from patchwhite._engine.blocks import Recipe, Stash
from patchwhite._engine.collection import Plan
from patchwhite._engine.threads import Engine
from patchwhite._io.folder import ZARR, OutputFolder
from patchwhite._io.rows import NpyRows, PartRows, Rows, copy_rows, create_zarr, import_zarr

POSITION = np.dtype(np.int64)
# Keeping a value between the passes costs about a quarter of decoding a pixel again.
VALUES_PER_PIXEL = 4
STREAM = "lower count, or give out= a folder to stream the patches to disk"


class InMemory:
    def __init__(self, recipe: Recipe, engine: Engine) -> None:
        self.recipe, self.dtype = recipe, np.dtype(recipe.settings["dtype"])
        # The rows are wanted in this process, so its own threads make them.
        self.engine = Engine(engine.workers)
        self.can_stash = type(engine) is Engine
        self._stash: Array | None = None

    def check(self, plan: Plan, width: int) -> None:
        limits.check_memory(self._bytes(plan, width), f"a result of {plan.count:,} patches", STREAM)

    def new_positions(self, plan: Plan) -> Rows:
        self.positions: Array = np.empty((plan.count, 3), POSITION)
        return self.positions

    def new_stash(self, plan: Plan, width: int) -> Stash | None:
        """Free of charge if the result is as wide, since it is then whitened in place."""
        self._stash = None
        both = self._bytes(plan, width + self.recipe.width)
        in_place = self.recipe.settings["method"] not in ("pca", "pca-cor")
        if self.can_stash and (in_place or (_worth_stashing(plan, self.recipe) and limits.fits_in_memory(both))):
            self._stash = self._empty(plan, self.recipe.width)
        return self._stash

    def new_patches(self, plan: Plan, width: int) -> Rows:
        stash, self._stash = self._stash, None
        self.patches = stash if stash is not None and stash.shape[1] == width else self._empty(plan, width)
        return self.patches

    def _empty(self, plan: Plan, width: int) -> Array:
        return np.empty((plan.count, width), self.dtype)

    def _bytes(self, plan: Plan, width: int) -> int:
        return plan.count * (width * self.dtype.itemsize + 3 * POSITION.itemsize)


class OnDisk:
    def __init__(self, recipe: Recipe, engine: Engine, folder: OutputFolder) -> None:
        self.recipe, self.dtype = recipe, np.dtype(recipe.settings["dtype"])
        self.engine, self.folder = engine, folder
        self.format = recipe.settings["format"]
        self._parts: dict[str, PartRows] = {}
        engine.check_output(folder.new, self.format)

    def check(self, plan: Plan, width: int) -> None:
        self._discard(*self._parts)
        limits.check_disk(self._bytes(plan, width), self.folder.path, "lower count, or write to a larger disk")

    def new_positions(self, plan: Plan) -> Rows:
        return self._new("positions", (plan.count, 3), POSITION)

    def new_stash(self, plan: Plan, width: int) -> Stash | None:
        shape = (plan.count, self.recipe.width)
        needed = self._bytes(plan, width) + shape[0] * shape[1] * self.dtype.itemsize
        if not _worth_stashing(plan, self.recipe) or needed > limits.free_disk(self.folder.path):
            return None
        return self._new_parts("stash", shape, self.dtype)

    def new_patches(self, plan: Plan, width: int) -> Rows:
        return self._new("patches", (plan.count, width), self.dtype)

    def pack(self) -> None:
        """Tasks end where images do and chunks do not, so Zarr's chunks are put together from their parts."""
        if self.format != "zarr":
            return
        positions, patches = self._parts["positions"], self._parts["patches"]
        array = create_zarr(self.folder.new / ZARR, patches)
        self.engine.each(partial(copy_rows, patches, array), patches.chunks(), "packing")
        file = NpyRows.create(self.folder.new / "positions.npy", positions.shape, POSITION)
        for rows in positions.chunks():
            copy_rows(positions, file, rows)

    def _new(self, name: str, shape: tuple[int, int], dtype: np.dtype) -> Rows:
        if self.format == "zarr":
            return self._new_parts(name, shape, dtype)
        return NpyRows.create(self.folder.new / f"{name}.npy", shape, dtype)

    def _new_parts(self, name: str, shape: tuple[int, int], dtype: np.dtype) -> PartRows:
        self._discard(name)
        self._parts[name] = PartRows.create(self.folder.scratch, shape, dtype)
        return self._parts[name]

    def _discard(self, *names: str) -> None:
        for name in names:
            if parts := self._parts.pop(name, None):
                shutil.rmtree(parts.folder)

    def _bytes(self, plan: Plan, width: int) -> int:
        rows = plan.count * (width * self.dtype.itemsize + 3 * POSITION.itemsize)
        return rows * (2 if self.format == "zarr" else 1) + limits.model_bytes(self.recipe.width)


Destination = InMemory | OnDisk


def open_rows(folder: Path, format: str) -> tuple[Any, Array]:
    """The patches and positions of a finished folder, read only and not loaded."""
    positions = np.load(folder / "positions.npy", mmap_mode="r")
    if format == "zarr":
        return import_zarr().open_array(folder.absolute() / ZARR, mode="r"), positions
    return np.load(folder / "patches.npy", mmap_mode="r"), positions


def _worth_stashing(plan: Plan, recipe: Recipe) -> bool:
    return plan.count * recipe.width <= VALUES_PER_PIXEL * plan.pixels
