"""Where a job's rows go: memory, or an output folder."""

import shutil
import uuid
from functools import partial
from typing import Any

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array, block_rows, spans
from patchwhite._engine.plan import Plan
from patchwhite._engine.threads import Threads
from patchwhite._outputs.folder import ZARR, OutputFolder
from patchwhite._outputs.rows import (
    Cache,
    InPlaceOf,
    NpyRows,
    RowParts,
    Rows,
    SortedWithinBlocks,
    copy_rows,
    in_order_of,
    stored_places,
)
from patchwhite.stages.sample import Grid

CHUNK_BYTES = 2**24
POSITION = np.dtype(np.int64)
# Keeping a float32 between the passes costs about a quarter of decoding a pixel again.
BYTES_PER_PIXEL = 16


class Output:
    """`begin` starts afresh for a plan, and `new_rows` makes room for its result."""

    positions: Rows

    def __init__(self, grid: Grid, width: int, dtype: np.dtype, executor: Threads) -> None:
        self.columns, self.width, self.dtype, self.executor = 1 + len(grid.patch), width, dtype, executor

    def _bytes(self, plan: Plan, width: int) -> int:
        return plan.count * (width * self.dtype.itemsize + self.columns * POSITION.itemsize)

    def _worth_caching(self, plan: Plan, dtype: np.dtype) -> bool:
        return plan.count * self.width * dtype.itemsize <= BYTES_PER_PIXEL * plan.pixels


class InMemory(Output):
    def __init__(self, grid: Grid, width: int, dtype: np.dtype, executor: Threads) -> None:
        # The rows are wanted in this process, so its own threads make them.
        super().__init__(grid, width, dtype, Threads(executor.workers))
        self._local = executor.local

    def check(self, plan: Plan, width: int) -> None:
        remedy = "lower count, or give out= a folder to stream the patches to disk"
        limits.check_memory(self._bytes(plan, width), f"a result of {plan.count:,} patches", remedy)

    def begin(self, plan: Plan, width: int, cache: np.dtype | None = None) -> Cache | None:
        """A cache is free of charge if the result is as wide, since it is then whitened in place."""
        self._rows: Array = np.empty((0, 0))
        self.check(plan, width)
        self._positions = np.empty((plan.count, self.columns), POSITION)
        self.positions = in_order_of(plan.order, self._positions)
        if cache is None or not self._local:
            return None
        if width == self.width and cache == self.dtype:
            return self.new_rows(plan, width)
        if width == self.width and plan.order is None:
            self.new_rows(plan, width)
            return InPlaceOf(self._rows, cache)
        both = self._bytes(plan, width) + plan.count * self.width * cache.itemsize
        return (
            np.empty((plan.count, self.width), cache)
            if self._worth_caching(plan, cache) and limits.fits_in_memory(both)
            else None
        )

    def new_rows(self, plan: Plan, width: int) -> Cache:
        if self._rows.shape != (plan.count, width):
            self.check(plan, width)
            self._rows = np.empty((plan.count, width), self.dtype)
        return in_order_of(plan.order, self._rows)

    def pack(self, plan: Plan, labels: Array | None) -> None:
        self._labels = None if labels is None else labels[self._positions[:, 0]]

    def open(self) -> tuple[Any, Array, Array | None]:
        return self._rows, self._positions, self._labels


class OnDisk(Output):
    """Rows go straight to their .npy file, unless they must be reordered or be put into Zarr's chunks."""

    def __init__(
        self, grid: Grid, width: int, dtype: np.dtype, executor: Threads, folder: OutputFolder, format: str
    ) -> None:
        super().__init__(grid, width, dtype, executor)
        self.folder, self.zarr = folder, format == "zarr"
        self._unpacked: dict[str, NpyRows | RowParts] = {}

    def check(self, plan: Plan, width: int) -> None:
        self.executor.check_output(self.folder.new, "zarr" if self.zarr else "npy")
        limits.check_disk(self._bytes(plan, width), self.folder.path, "lower count, or write to a larger disk")

    def begin(self, plan: Plan, width: int, cache: np.dtype | None = None) -> Cache | None:
        shutil.rmtree(self.folder.scratch)
        self.folder.scratch.mkdir()
        self.check(plan, width)
        self.positions = self._new("positions", plan, self.columns, POSITION)
        if cache is None or not self._worth_caching(plan, cache):
            return None
        both = self._bytes(plan, width) + plan.count * self.width * cache.itemsize
        return self._scratch(plan, self.width, cache) if both <= limits.free_disk(self.folder.path) else None

    def new_rows(self, plan: Plan, width: int) -> Rows:
        return self._new("patches", plan, width, self.dtype)

    def pack(self, plan: Plan, labels: Array | None) -> None:
        places = stored_places(plan.order, self._blocks(plan)) if plan.order is not None else None
        for name, unpacked in self._unpacked.items():
            # Several hosts may write a Zarr array, and only this one the positions.
            executor = self.executor if name == "patches" else Threads(1)
            target, chunks = self._packed(name, unpacked)
            tasks = [(rows, None if places is None else places[rows]) for rows in chunks]
            executor.each(partial(copy_rows, unpacked, target), tasks, "packing")
        if labels is not None:
            positions = NpyRows.open(self.folder.new / "positions.npy")
            file = NpyRows.create(self.folder.new / "labels.npy", (plan.count,), labels.dtype)
            for rows in spans(plan.count, 2**18):
                file[rows] = labels[positions[rows][:, 0]]
        self._labelled = labels is not None

    def open(self) -> tuple[Any, Array, Array | None]:
        """The finished folder's patches, positions and labels, read only and not loaded."""

        def mapped(name: str) -> Any:
            return np.load(self.folder.path / f"{name}.npy", mmap_mode="r")

        patches = import_zarr_rows().open_zarr(self.folder.path / ZARR) if self.zarr else mapped("patches")
        return patches, mapped("positions"), mapped("labels") if self._labelled else None

    def _new(self, name: str, plan: Plan, width: int, dtype: np.dtype) -> Rows:
        if not self.zarr and plan.order is None:
            return NpyRows.create(self.folder.new / f"{name}.npy", (plan.count, width), dtype)
        self._unpacked[name] = self._scratch(plan, width, dtype)
        return self._unpacked[name] if plan.order is None else SortedWithinBlocks(self._unpacked[name], plan.order)

    def _scratch(self, plan: Plan, width: int, dtype: np.dtype) -> NpyRows | RowParts:
        """Under a new name, so that a late task of an earlier plan does no harm."""
        path, shape = self.folder.scratch / uuid.uuid4().hex, (plan.count, width)
        if not self.zarr:
            return NpyRows.create(path, shape, dtype)
        path.mkdir()
        return RowParts(path, shape, dtype, np.array([rows.start for rows in self._blocks(plan)]))

    def _packed(self, name: str, unpacked: NpyRows | RowParts) -> tuple[Rows, list[slice]]:
        """Where the rows end up, and the runs of them that are put together at a time."""
        count, width = unpacked.shape
        chunk = min(count, max(1, CHUNK_BYTES // (width * unpacked.dtype.itemsize)))
        # Each run is read from all over the scratch rows. With few enough runs, those reads stay long.
        runs = spans(count, chunk * min(16, 2 + count // chunk // 256))
        if self.zarr and name == "patches":
            return import_zarr_rows().create_zarr(self.folder.new / ZARR, unpacked.shape, chunk, unpacked.dtype), runs
        return NpyRows.create(self.folder.new / f"{name}.npy", unpacked.shape, unpacked.dtype), runs

    def _blocks(self, plan: Plan) -> list[slice]:
        return [rows for task in plan.tasks for rows in spans(task.rows.stop, block_rows(self.width), task.rows.start)]

    def _bytes(self, plan: Plan, width: int) -> int:
        copies = 2 if self.zarr or plan.order is not None else 1
        return super()._bytes(plan, width) * copies + limits.model_bytes(self.width)


def import_zarr_rows() -> Any:
    from patchwhite._outputs import zarr_rows

    return zarr_rows
