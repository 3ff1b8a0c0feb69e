"""Where a job's rows go: memory, or an output folder."""

import shutil
from functools import partial
from typing import Any

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array
from patchwhite._engine.plan import Plan
from patchwhite._engine.threads import Threads
from patchwhite._io.folder import ZARR, OutputFolder
from patchwhite._io.rows import Cache, NpyRows, PartRows, Rows, copy_rows
from patchwhite.stages.sample import Grid

POSITION = np.dtype(np.int64)
# Keeping a value between the passes costs about a quarter of decoding a pixel again.
VALUES_PER_PIXEL = 4


class Output:
    """`begin` starts afresh for a plan, and `new_rows` makes room for its result."""

    positions: Rows

    def __init__(self, grid: Grid, width: int, dtype: np.dtype, executor: Threads) -> None:
        self.columns, self.width, self.dtype, self.executor = 1 + len(grid.patch), width, dtype, executor

    def _bytes(self, plan: Plan, width: int) -> int:
        return plan.count * (width * self.dtype.itemsize + self.columns * POSITION.itemsize)

    def _worth_caching(self, plan: Plan) -> bool:
        return plan.count * self.width <= VALUES_PER_PIXEL * plan.pixels


class InMemory(Output):
    positions: Array

    def __init__(self, grid: Grid, width: int, dtype: np.dtype, executor: Threads) -> None:
        # The rows are wanted in this process, so its own threads make them.
        super().__init__(grid, width, dtype, Threads(executor.workers))
        self._local = executor.local

    def check(self, plan: Plan, width: int) -> None:
        remedy = "lower count, or give out= a folder to stream the patches to disk"
        limits.check_memory(self._bytes(plan, width), f"a result of {plan.count:,} patches", remedy)

    def begin(self, plan: Plan, width: int, *, cache: bool = False) -> Cache | None:
        """A cache is free of charge if the result is as wide, since it is then whitened in place."""
        self.rows: Array = np.empty((0, 0))
        self.check(plan, width)
        self.positions = np.empty((plan.count, self.columns), POSITION)
        affordable = self._worth_caching(plan) and limits.fits_in_memory(self._bytes(plan, width + self.width))
        return (
            self.new_rows(plan, self.width) if cache and self._local and (width == self.width or affordable) else None
        )

    def new_rows(self, plan: Plan, width: int) -> Array:
        if self.rows.shape != (plan.count, width):
            self.check(plan, width)
            self.rows = np.empty((plan.count, width), self.dtype)
        return self.rows

    def pack(self) -> None:
        """They are where they belong."""

    def open(self) -> tuple[Any, Array]:
        return self.rows, self.positions


class OnDisk(Output):
    def __init__(
        self, grid: Grid, width: int, dtype: np.dtype, executor: Threads, folder: OutputFolder, format: str
    ) -> None:
        super().__init__(grid, width, dtype, executor)
        self.folder, self.format = folder, format
        self._parts: dict[str, PartRows] = {}

    def check(self, plan: Plan, width: int) -> None:
        self.executor.check_output(self.folder.new, self.format)
        limits.check_disk(self._bytes(plan, width), self.folder.path, "lower count, or write to a larger disk")

    def begin(self, plan: Plan, width: int, *, cache: bool = False) -> Cache | None:
        while self._parts:
            shutil.rmtree(self._parts.popitem()[1].folder)
        self.check(plan, width)
        self.positions = self._new("positions", plan, self.columns, POSITION)
        needed = self._bytes(plan, width) + plan.count * self.width * self.dtype.itemsize
        if cache and self._worth_caching(plan) and needed <= limits.free_disk(self.folder.path):
            return self._new_parts("cache", plan, self.width, self.dtype)
        return None

    def new_rows(self, plan: Plan, width: int) -> Rows:
        return self._new("patches", plan, width, self.dtype)

    def pack(self) -> None:
        """Tasks end where images do and chunks do not, so Zarr's chunks are put together from their parts."""
        if self.format != "zarr":
            return
        from patchwhite._io.zarr_rows import create_zarr

        positions, patches = self._parts["positions"], self._parts["patches"]
        array = create_zarr(self.folder.new / ZARR, patches.shape, patches.chunk_rows, patches.dtype)
        self.executor.each(partial(copy_rows, patches, array), patches.chunks(), "packing")
        file = NpyRows.create(self.folder.new / "positions.npy", positions.shape, POSITION)
        for rows in positions.chunks():
            copy_rows(positions, file, rows)

    def open(self) -> tuple[Any, Array]:
        """The finished folder's patches and positions, read only and not loaded."""
        folder = self.folder.path
        positions = np.load(folder / "positions.npy", mmap_mode="r")
        if self.format == "zarr":
            from patchwhite._io.zarr_rows import open_zarr

            return open_zarr(folder / ZARR), positions
        return np.load(folder / "patches.npy", mmap_mode="r"), positions

    def _new(self, name: str, plan: Plan, width: int, dtype: np.dtype) -> Rows:
        if self.format == "zarr":
            return self._new_parts(name, plan, width, dtype)
        return NpyRows.create(self.folder.new / f"{name}.npy", (plan.count, width), dtype)

    def _new_parts(self, name: str, plan: Plan, width: int, dtype: np.dtype) -> PartRows:
        self._parts[name] = PartRows.create(self.folder.scratch, (plan.count, width), dtype)
        return self._parts[name]

    def _bytes(self, plan: Plan, width: int) -> int:
        return super()._bytes(plan, width) * (2 if self.format == "zarr" else 1) + limits.model_bytes(self.width)
