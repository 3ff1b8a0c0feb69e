"""Large images, read slab by slab. They give the patches that they would in memory.

A slab is a band of an image's rows, or a run of a clip's frames, with all that its patches reach into.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, spans
from patchwhite._engine.sampler import Sampler, Scan
from patchwhite._engine.threads import Threads
from patchwhite._formats.source import Layout, Region, Stored
from patchwhite._inputs.batch import Batch
from patchwhite._preprocessing.image_steps import Downscale
from patchwhite._preprocessing.stack import ReadingStep, Stack
from patchwhite.stages.sample import ValidPositions

SLAB_PIXELS = 2**22
SMALLEST_CELL = 32  # the side of what is worth a read of its own
SCAN_TASKS = 16


class Slabs:
    """Reads one large image: only the slabs that hold a patch, and of one that holds few, only their chunks."""

    def __init__(self, sampler: Sampler, batch: Batch) -> None:
        self.sampler = sampler
        self.batch = batch
        self.layout = batch.source.layout
        self.patch = sampler.grid.patch
        self.cell = cell_of(self.layout)
        self.extent = tuple(sampler.reader.extents(np.array(self.layout.extent)).tolist())
        self.starts = sampler.grid.starts(self.extent)
        self.thickness = self._thickness()
        # A slab ends where chunks do, so no chunk is decoded for two slabs.
        self.tops = np.split(self.starts[0], np.flatnonzero(np.diff(self._slab_of(self.starts[0]))) + 1)
        """For each slab, the first row or frame of each of its positions."""
        self.most = np.array([len(tops) for tops in self.tops]) * math.prod(map(len, self.starts[1:]))
        """For each slab, its positions, valid or not."""
        self.scan = sampler.scans.get(batch.first_id) or Scan(self.most.tolist(), sampler.reader.steps_for(self.layout))
        self._last_read: tuple[slice, Stored] | None = None

    @property
    def capacities(self) -> Array:
        """(1,): the image's valid positions."""
        return np.array([sum(self.scan.counts)])

    def each_slab(self) -> Iterator[tuple[Stack, ValidPositions]]:
        return map(self._slab, range(len(self.tops)))

    def at_ranks(self, ranks: Array) -> Iterator[tuple[Stack, Array]]:
        """Stacks that hold the valid positions of these ranks, each with those positions' places in it."""
        counts = np.array(self.scan.counts)
        for slab, run in _runs(np.searchsorted(counts.cumsum(), ranks, side="right")):
            within = ranks[run] - counts[:slab].sum()
            first_image = np.zeros(len(within), np.int64)
            if counts[slab] < self.most[slab]:
                stack, valid = self._slab(slab)
                yield self.sampler.ready_to_cut(stack, len(within)), valid.locate(first_image, within)
            else:
                positions = ValidPositions(1, (self.tops[slab], *self.starts[1:])).locate(first_image, within)
                positions[:, 0] = self.batch.images[0]
                yield self._around(positions, known_valid=True)

    def at_positions(self, positions: Array) -> Iterator[tuple[Stack, Array]]:
        """Stacks that hold these positions, each with their places in it."""
        known_valid = not (self.batch.source.mask or self.sampler.may_have_holes(self.layout))
        for _, run in _runs(self._slab_of(positions[:, 1])):
            yield self._around(positions[run], known_valid)

    def count_and_measure(
        self, steps: tuple[ReadingStep, ...], measuring: ReadingStep | None, slab: int
    ) -> tuple[int, Any]:
        """A slab's valid positions after these steps, and what the step that comes next must know of its pixels.

        Between them, the slabs measure each pixel once, those in the border too.
        """
        tops = self.tops[slab]
        first = int(tops[0]) if slab else 0
        next_first = int(self.tops[slab + 1][0]) if slab + 1 < len(self.tops) else self.extent[0]
        stack = self._read(slice(first, max(next_first, int(tops[-1]) + self.patch[0])), steps)
        count = int(self.sampler.valid_positions(stack, (tops - first, *self.starts[1:])).capacities[0])
        if measuring is None:
            return count, None
        own = slice(0, next_first - first)
        stack = replace(stack, pixels=stack.pixels[:, own], valid=None if stack.valid is None else stack.valid[:, own])
        return count, measuring.measure(stack, self.batch.origin())

    def _thickness(self) -> int:
        """How many rows or frames of the image, as it is sampled, a slab spans."""
        cells = max(1, SLAB_PIXELS // math.prod(self.layout.extent[1:]) // self.cell[0])
        if len(self.patch) == 3:
            return cells * self.cell[0]
        return max(1, int(cells * self.cell[0] / self.sampler.reader.preprocessing.downscale))

    def _slab_of(self, tops: Array) -> Array:
        slabs: Array = (tops + self.patch[0] - 1) // self.thickness
        return slabs

    def _slab(self, slab: int) -> tuple[Stack, ValidPositions]:
        tops = self.tops[slab]
        stack = self._read(slice(int(tops[0]), int(tops[-1]) + self.patch[0]), self.scan.steps)
        return stack, self.sampler.valid_positions(stack, (tops - tops[0], *self.starts[1:]))

    def _around(self, positions: Array, known_valid: bool) -> tuple[Stack, Array]:
        """A stack that holds these positions of one slab, and their places in it."""
        rows = slice(int(positions[:, 1].min()), int(positions[:, 1].max()) + self.patch[0])
        pixels_in_slab = max(rows.stop - rows.start, self.cell[0]) * math.prod(self.layout.extent[1:])
        pixels_per_patch = math.prod(side + length - 1 for side, length in zip(self.patch, self.cell, strict=True))
        few = len(positions) * pixels_per_patch < pixels_in_slab
        if few and known_valid and not any(step.needs_neighbours for step in self.scan.steps):
            return self._patch_by_patch(positions)
        stack = self.sampler.ready_to_cut(self._read(rows, self.scan.steps), len(positions))
        return stack, stack.places_of(positions)

    def _patch_by_patch(self, positions: Array) -> tuple[Stack, Array]:
        """A stack of parts that are each just one patch, with one read for those that start in the same cell."""
        corners = positions[:, 1:].tolist()
        by_cell = defaultdict(list)
        for place, cell in enumerate((positions[:, 1:] // self.cell).tolist()):
            by_cell[tuple(cell)].append(place)
        parts = {}
        for members in by_cell.values():
            region = self._region_around([corners[place] for place in members])
            stored = self.batch.read(region)
            for place in members:
                within = [at - axis.start for at, axis in zip(corners[place], region, strict=True)]
                own = [slice(at, at + side) for at, side in zip(within, self.patch, strict=True)]
                parts[place] = Stored(stored.pixels[:, *own].copy(), stored.alpha)
        count = len(positions)
        batch = replace(self.batch.some(np.zeros(count, int)), catalog=replace(self.batch.catalog, masks=None))
        stack = self.sampler.reader.prepare(batch, Stored.joined([parts[at] for at in range(count)]), self.scan.steps)
        places = np.zeros_like(positions)
        places[:, 0] = np.arange(count)
        return self.sampler.ready_to_cut(replace(stack, offsets=positions[:, 1:]), count), places

    def _region_around(self, corners: list[list[int]]) -> Region:
        by_axis = zip(zip(*corners, strict=True), self.patch, strict=True)
        return tuple(slice(min(starts), max(starts) + side) for starts, side in by_axis)

    def _read(self, rows: slice, steps: tuple[ReadingStep, ...]) -> Stack:
        """These rows or frames of the image as it is sampled, after these steps."""
        reader = self.sampler.reader
        stored_rows, wanted_rows = rows, None
        downscale = reader.preprocessing.find(Downscale)
        if downscale and len(self.patch) == 2:
            stored_rows, wanted_rows = downscale.shrinking(self.layout.extent, rows).stored_rows, rows
        region = (stored_rows, *(slice(0, side) for side in self.layout.extent[1:]))
        stack = reader.prepare(self.batch, self._decode(region), steps, region, wanted_rows)
        offsets = np.zeros((1, len(self.patch)), np.int64)
        offsets[0, 0] = rows.start
        return replace(stack, offsets=offsets)

    def _decode(self, region: Region) -> Stored:
        """A region's pixels. What overlaps the last one is taken from that, so a video's decoder never goes back."""
        rows, parts = region[0], []
        missing = rows
        if self._last_read and self._last_read[0].start <= rows.start < self._last_read[0].stop:
            last_rows = self._last_read[0]
            overlap = slice(rows.start - last_rows.start, rows.stop - last_rows.start)
            parts.append(self._last_read[1].changed(lambda array: array[:, overlap].copy()))
            missing = slice(last_rows.stop, rows.stop)
        self._last_read = None  # before more is read, so that two slabs are not held
        if missing.start < missing.stop:
            parts.append(self.batch.read((missing, *region[1:])))
        stored = Stored.joined(parts, axis=1)
        if math.prod(self.layout.chunks or ()) > 1:  # a memory map can be read again at no cost
            self._last_read = rows, stored
        return stored


def scan_image(sampler: Sampler, batch: Batch, executor: Threads) -> Scan:
    """Go through a large image: once for each step that must know all of it, and to count its valid positions."""
    steps = sampler.reader.steps_for(batch.source.layout)
    n_slabs = len(Slabs(sampler, batch).tops)
    tasks = spans(n_slabs, -(-n_slabs // SCAN_TASKS))
    while True:
        ready = next((place for place, step in enumerate(steps) if step.needs_scan), len(steps))
        measuring = steps[ready] if ready < len(steps) else None
        work = partial(_scan_slabs, replace(sampler, scans={}), batch, steps[:ready], measuring)
        counts, measures = zip(*chain.from_iterable(executor.each(work, tasks, "scanning")), strict=True)
        if measuring is None:
            return Scan(list(counts), steps)
        steps = (*steps[:ready], measuring.knowing(list(measures)), *steps[ready + 1 :])
        # The counts are final, unless they depend on the values that this step or a later one gives.
        if ready == len(steps) - 1 and not sampler.min_contrast:
            return Scan(list(counts), steps)


def _scan_slabs(
    sampler: Sampler, batch: Batch, steps: tuple[ReadingStep, ...], measuring: ReadingStep | None, some: slice
) -> list[tuple[int, Any]]:
    slabs = Slabs(sampler, batch)
    return [slabs.count_and_measure(steps, measuring, slab) for slab in range(some.start, some.stop)]


def cell_of(layout: Layout) -> Shape:
    """The smallest piece of a large image that is read on its own."""
    assert layout.chunks
    return (*layout.chunks[:-2], *(-(-SMALLEST_CELL // side) * side for side in layout.chunks[-2:]))


def _runs(values: Array) -> Iterator[tuple[int, slice]]:
    """Each run of equal values, with its value."""
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    for start, stop in zip(starts, [*starts[1:], len(values)], strict=True):
        yield int(values[start]), slice(start, stop)
