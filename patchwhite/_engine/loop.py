"""The one loop. A task's batches are read and cut into blocks, and each block is transformed for the sinks.

These functions know no scheduler. A task may run twice, as after a Dask worker's death, and that does no harm.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from patchwhite._arrays import Array, block_rows, joined, spans
from patchwhite._engine.picking import DrawnPatches, GivenPatches, Picker, Picks
from patchwhite._engine.plan import RowSpan, Task
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.sinks import Block, Sink, TaskResult
from patchwhite._engine.targets import TargetPicker, target_type
from patchwhite._formats.source import UnreadableError
from patchwhite._inputs.batch import Batch
from patchwhite._outputs.rows import Cache, RowTarget
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.stack import Stack
from patchwhite.stages.sample import extract_patches

RowFunction = Callable[[Array, Array | None], Array]
"""From rows to rows, which it writes into its second argument if that is an array."""


def planned_patches(sampler: Sampler, task: Task) -> Picker:
    return DrawnPatches(sampler, task) if task.positions is None else GivenPatches(sampler, task)


@dataclass(frozen=True)
class Pass:
    """What the tasks of one pass over the images do."""

    transforms: tuple[RowFunction, ...] = ()
    """What is done to each block, in turn: `Preprocessing.normalize`, the whitening, both or neither."""
    sinks: tuple[Sink, ...] = ()
    picker: Callable[[Sampler, Task], Picker] = planned_patches
    targets: RowTarget | None = None
    """Where the patches' targets go, if they are wanted."""


def run_task(sampler: Sampler, work: Pass, task: Task) -> TaskResult:
    """Do a task's part of a pass over the images."""
    picker = work.picker(sampler, task)
    cutter = _Cutter(sampler, task)
    sinks = [sink.fresh() for sink in work.sinks]
    targets = None if work.targets is None else _TargetWriter(sampler, task, work.targets)
    for stack, places in _picks(picker, picker.batches()):
        for block in cutter.cut(stack, places):
            _process(block, work.transforms, sinks)
        if targets:
            targets.add(stack.positions_of(places))
    if cutter.waiting:
        _process(cutter.take_block(), work.transforms, sinks)
    if targets:
        targets.finish()
    return _reported(sinks, picker.finish())


def _picks(picker: Picker, batches: Iterable[Batch]) -> Picks:
    """The patches of each batch. One that cannot be read is halved, until each file at fault stands alone."""
    for batch in batches:
        halves = []
        try:
            yield from picker.pick(batch)
        except UnreadableError as error:
            if batch.is_one_source:
                picker.result.skipped.append(picker.sampler.reader.on_error.handle(error, batch.first_id))
            else:
                halves = batch.halves()
        yield from _picks(picker, halves)


def run_task_on_cache(cache: Cache, work: Pass, task: RowSpan) -> TaskResult:
    """The same for rows that an earlier pass has kept. Their positions are not known here."""
    sinks = [sink.fresh() for sink in work.sinks]
    for rows in spans(task.rows.stop, block_rows(cache.shape[1]), task.rows.start):
        _process(Block(rows, np.empty((0, 0)), cache[rows], 1.0, task.in_fit), work.transforms, sinks)
    return _reported(sinks, TaskResult())


@np.errstate(invalid="ignore", over="ignore")  # extreme values show in the moments, where their cause is named
def _process(block: Block, transforms: tuple[RowFunction, ...], sinks: list[Sink]) -> None:
    values = block.patches
    for transform in transforms[:-1]:
        values = transform(values, None)
    if transforms:
        # The last one writes straight into a result in memory.
        buffers = (sink.buffer_for(block.rows) for sink in sinks)
        values = transforms[-1](values, next((buffer for buffer in buffers if buffer is not None), None))
    for sink in sinks:
        sink.add(block, values)


def _reported(sinks: list[Sink], result: TaskResult) -> TaskResult:
    for sink in sinks:
        sink.report(result)
    return result


class _TargetWriter:
    """Cuts the targets of a task's patches into blocks of their own, and writes those."""

    def __init__(self, sampler: Sampler, task: Task, rows: RowTarget) -> None:
        assert sampler.targets
        self._picker = TargetPicker(sampler, task)
        self._cutter = _Cutter(sampler.targets, task)
        self._dtype = target_type(sampler.targets)
        self._rows = rows

    def add(self, positions: Array) -> None:
        for stack, places in self._picker.pick(positions):
            for block in self._cutter.cut(stack, places):
                self._write(block)

    def finish(self) -> None:
        if self._cutter.waiting:
            self._write(self._cutter.take_block())

    def _write(self, block: Block) -> None:
        self._rows[block.rows] = block.patches.astype(self._dtype, copy=False)


class _Cutter:
    """Cuts patches into blocks of a fixed size, so that no result depends on how images are batched."""

    def __init__(self, sampler: Sampler, task: Task) -> None:
        self._sampler = sampler
        self._size = sampler.block_rows
        self._in_fit = task.in_fit
        self._first_row = task.rows.start
        self._positions: list[Array] = []
        self._pixels: list[tuple[Conversion, Array]] = []
        self.waiting = 0
        """How many patches are cut, and in no block yet."""

    def cut(self, stack: Stack, places: Array) -> Iterator[Block]:
        """Cut the patches at these places, and give the blocks that they complete."""
        positions = stack.positions_of(places)
        while len(places):
            room = min(self._size - self.waiting, len(places))
            pixels = extract_patches(stack.pixels, places[:room], self._sampler.grid.patch)
            self._pixels.append((stack.conversion, pixels))
            self._positions.append(positions[:room])
            self.waiting += room
            places, positions = places[room:], positions[room:]
            if self.waiting == self._size:
                yield self.take_block()

    def take_block(self) -> Block:
        """The patches that are waiting."""
        byte_scale = self._sampler.byte_scale
        patches = self._bytes() if byte_scale else self._intensities()
        rows = slice(self._first_row, self._first_row + self.waiting)
        block = Block(rows, joined(self._positions), patches.reshape(self.waiting, -1), byte_scale or 1.0, self._in_fit)
        self._first_row = rows.stop
        self._positions = []
        self._pixels = []
        self.waiting = 0
        return block

    def _bytes(self) -> Array:
        """The patches as they are stored, but for gray ones, which are repeated if color is wanted."""
        channels = self._sampler.reader.channels
        parts = [pixels if pixels.shape[-1] == channels else pixels.repeat(channels, -1) for _, pixels in self._pixels]
        return joined(parts)

    def _intensities(self) -> Array:
        """The prepared patches. Like ones are joined first, while they are small, and converted at once."""
        alike = groupby(self._pixels, lambda part: (part[0], part[1].dtype, part[1].shape[-1]))
        return joined([conversion(joined([pixels for _, pixels in run])) for (conversion, _, _), run in alike])
