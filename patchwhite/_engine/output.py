"""Where a job's rows go: memory, or an output folder."""

import shutil
import uuid
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array, Shape, spans
from patchwhite._engine.plan import Plan
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.targets import empty_targets, target_shape, target_type
from patchwhite._engine.threads import Threads
from patchwhite._outputs.folder import ZARR, OutputFolder
from patchwhite._outputs.result_folder import ResultFolder, open_patches
from patchwhite._outputs.rows import (
    Cache,
    InPlaceOf,
    NpyRows,
    RowParts,
    RowTarget,
    SortedWithinBlocks,
    copy_rows,
    in_order_of,
    stored_places,
)
from patchwhite._sample import SampleArrays

CHUNK_BYTES = 2**24
POSITION = np.dtype(np.int64)
# Keeping a float32 between the passes costs about a quarter of decoding a pixel again.
BYTES_PER_PIXEL = 16
TO_DISK = "lower count, or give out= a folder to stream the patches to disk"


class Output:
    """Room for a job's arrays: `begin` for a plan, `new_rows`, and at the end `pack` and `open`."""

    positions: RowTarget
    targets: RowTarget | None = None

    def __init__(self, sampler: Sampler, widest: int, executor: Threads) -> None:
        self.sampler = sampler
        self.columns = 1 + len(sampler.grid.patch)
        self.width = sampler.width
        """Of a patch."""
        self.widest = widest
        """The most values that a row of the result can have."""
        self.dtype = np.dtype(sampler.reader.preprocessing.dtype)
        self.executor = executor
        """Where the tasks that write here must run."""

    def check(self, plan: Plan) -> None:
        """Raise if there is no room for the plan's result."""
        raise NotImplementedError

    def begin(self, plan: Plan, cache_type: np.dtype | None = None) -> Cache | None:
        """Start afresh. Gives room to keep the patches in, as this type, if that is asked for and worth it."""
        raise NotImplementedError

    def new_rows(self, plan: Plan, width: int) -> RowTarget:
        """Where the result's rows are to be written."""
        raise NotImplementedError

    def pack(self, plan: Plan, labels: Array | None) -> None:
        """Complete what was written, and label each row by its image."""
        raise NotImplementedError

    def open(self) -> SampleArrays:
        raise NotImplementedError

    def packed_rows(self) -> Any:
        """The patches, for a look before the job ends."""
        return self.open().patches

    def _bytes(self, plan: Plan) -> int:
        row = self.widest * self.dtype.itemsize + self.columns * POSITION.itemsize
        if targets := self.sampler.targets:
            row += targets.width * target_type(targets).itemsize
        return plan.count * row

    def _worth_caching(self, plan: Plan, dtype: np.dtype) -> bool:
        return plan.count * self.width * dtype.itemsize <= BYTES_PER_PIXEL * plan.pixels


class InMemory(Output):
    def __init__(self, sampler: Sampler, widest: int, executor: Threads) -> None:
        # The rows are wanted in this process, so its own threads make them.
        super().__init__(sampler, widest, Threads(executor.workers))
        self._fits_locally = executor.local

    def check(self, plan: Plan) -> None:
        limits.check_memory(self._bytes(plan), f"a result of {plan.count:,} patches", TO_DISK)

    def begin(self, plan: Plan, cache_type: np.dtype | None = None) -> Cache | None:
        self._rows: Array = np.empty((0, 0))
        self.check(plan)
        self._positions = np.empty((plan.count, self.columns), POSITION)
        self.positions = in_order_of(plan.order, self._positions)
        self._targets = empty_targets(self.sampler, plan.count)
        if self._targets is not None:
            self.targets = in_order_of(plan.order, self._targets.reshape(plan.count, -1))
        if cache_type is None or not self._fits_locally:
            return None
        # A cache costs nothing if the result is as wide, since it is then whitened in place.
        if self.widest == self.width and cache_type == self.dtype:
            return self.new_rows(plan, self.width)
        if self.widest == self.width and plan.order is None:
            self.new_rows(plan, self.width)
            return InPlaceOf(self._rows, cache_type)
        both = self._bytes(plan) + plan.count * self.width * cache_type.itemsize
        if self._worth_caching(plan, cache_type) and limits.fits_in_memory(both):
            return np.empty((plan.count, self.width), cache_type)
        return None

    def new_rows(self, plan: Plan, width: int) -> Cache:
        if self._rows.shape != (plan.count, width):
            limits.check_memory(
                plan.count * width * self.dtype.itemsize, f"a result of {plan.count:,} patches", TO_DISK
            )
            self._rows = np.empty((plan.count, width), self.dtype)
        return in_order_of(plan.order, self._rows)

    def pack(self, plan: Plan, labels: Array | None) -> None:
        self._labels = None if labels is None else labels[self._positions[:, 0]]

    def open(self) -> SampleArrays:
        return SampleArrays(self._rows, self._positions, self._labels, self._targets)


class _Unpacked(NamedTuple):
    """Rows in the scratch folder."""

    rows: NpyRows | RowParts
    blocks: list[slice]
    """What was written at a time."""


class OnDisk(Output):
    """Rows go straight to their .npy file, unless they must be reordered or be put into Zarr's chunks."""

    def __init__(self, sampler: Sampler, widest: int, executor: Threads, folder: OutputFolder, format: str) -> None:
        super().__init__(sampler, widest, executor)
        self.folder = folder
        self.zarr = format == "zarr"
        self._unpacked: dict[str, _Unpacked] = {}

    def check(self, plan: Plan) -> None:
        self.executor.check_output(self.folder.new, "zarr" if self.zarr else "npy")
        limits.check_disk(self._bytes(plan), self.folder.path, "lower count, or write to a larger disk")

    def begin(self, plan: Plan, cache_type: np.dtype | None = None) -> Cache | None:
        shutil.rmtree(self.folder.scratch)
        self.folder.scratch.mkdir()
        self.check(plan)
        self.positions = self._new("positions", plan, self.sampler, (self.columns,), POSITION)
        if targets := self.sampler.targets:
            self.targets = self._new("targets", plan, targets, target_shape(targets), target_type(targets))
        if cache_type is None or not self._worth_caching(plan, cache_type):
            return None
        both = self._bytes(plan) + plan.count * self.width * cache_type.itemsize
        if both > limits.free_disk(self.folder.path):
            return None
        return self._scratch(plan, self.sampler, (self.width,), cache_type).rows

    def new_rows(self, plan: Plan, width: int) -> RowTarget:
        return self._new("patches", plan, self.sampler, (width,), self.dtype)

    def pack(self, plan: Plan, labels: Array | None) -> None:
        for name, (unpacked, blocks) in self._unpacked.items():
            places = None if plan.order is None else stored_places(plan.order, blocks)
            # Several hosts may write a Zarr array, and only this one a .npy file.
            executor = self.executor if name == "patches" else Threads(self.executor.workers)
            target, chunks = self._packed(name, unpacked)
            tasks = [(rows, None if places is None else places[rows]) for rows in chunks]
            executor.each(partial(copy_rows, unpacked, target), tasks, "packing")
        if labels is not None:
            positions = NpyRows.open(self.folder.new / "positions.npy")
            file = NpyRows.create(self.folder.new / "labels.npy", (plan.count,), labels.dtype)
            for rows in spans(plan.count, 2**18):
                file[rows] = labels[positions[rows][:, 0]]

    def open(self) -> SampleArrays:
        """Those of the finished folder."""
        return ResultFolder(self.folder.path).arrays()

    def packed_rows(self) -> Any:
        return open_patches(self.folder.new, zarr=self.zarr)

    def _new(self, name: str, plan: Plan, cutter: Sampler, row_shape: Shape, dtype: np.dtype) -> RowTarget:
        """Room for rows that come in the blocks of this `cutter`."""
        if not self.zarr and plan.order is None:
            return NpyRows.create(self.folder.new / f"{name}.npy", (plan.count, *row_shape), dtype)
        self._unpacked[name] = self._scratch(plan, cutter, row_shape, dtype)
        rows = self._unpacked[name].rows
        return rows if plan.order is None else SortedWithinBlocks(rows, plan.order)

    def _scratch(self, plan: Plan, cutter: Sampler, row_shape: Shape, dtype: np.dtype) -> _Unpacked:
        """Under a new name, so that a late task of an earlier plan does no harm."""
        path, shape = self.folder.scratch / uuid.uuid4().hex, (plan.count, *row_shape)
        blocks = [rows for task in plan.tasks for rows in spans(task.rows.stop, cutter.block_rows, task.rows.start)]
        if not self.zarr:
            return _Unpacked(NpyRows.create(path, shape, dtype), blocks)
        path.mkdir()
        return _Unpacked(RowParts(path, shape, dtype, np.array([rows.start for rows in blocks])), blocks)

    def _packed(self, name: str, unpacked: NpyRows | RowParts) -> tuple[RowTarget, list[slice]]:
        """Where the rows end up, and the runs of them that are put together at a time."""
        count = unpacked.shape[0]
        chunk = min(count, max(1, CHUNK_BYTES // unpacked.row_bytes))
        # Each run is read from all over the scratch rows. With few enough runs, those reads stay long.
        runs = spans(count, chunk * min(16, 2 + count // chunk // 256))
        if self.zarr and name == "patches":
            from patchwhite._outputs.zarr_rows import create_zarr

            return create_zarr(self.folder.new / ZARR, unpacked.shape, chunk, unpacked.dtype), runs
        return NpyRows.create(self.folder.new / f"{name}.npy", unpacked.shape, unpacked.dtype), runs

    def _bytes(self, plan: Plan) -> int:
        copies = 2 if self.zarr or plan.order is not None else 1
        model = limits.model_bytes(self.width) if self.sampler.whitens else 0
        return super()._bytes(plan) * copies + model
