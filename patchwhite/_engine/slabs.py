"""Large images, read slab by slab. They give the patches that they would in memory.

A slab is a band of an image's rows, or a run of a clip's frames, with all that its patches reach into.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._engine.sampler import Decoded, Located, Sampler, numbered_ranges
from patchwhite._formats.source import Layout, Source, Stored
from patchwhite._inputs.reader import Stack, WholeImage
from patchwhite._moments import Moments
from patchwhite._preprocessing.conversion import log_floors
from patchwhite.stages.sample import ValidPositions

SLAB_PIXELS = 2**22
SMALLEST_CELL = 32  # the side of what is worth a read of its own


class Scan(NamedTuple):
    """What a pass over a large image, or over one of its slabs, found."""

    counts: list[int]
    """The valid positions of each slab."""
    floor: float
    moments: Moments
    """Of its channels."""

    def merged(self, other: "Scan") -> "Scan":
        return Scan(self.counts + other.counts, min(self.floor, other.floor), self.moments + other.moments)


class InSlabs:
    """One large image. Only the slabs that hold a patch are read, and of one that holds few, only their chunks."""

    def __init__(self, sampler: Sampler, source: Source, indices: Array, images: Array) -> None:
        self.sampler, self.source, self.indices, self.images = sampler, source, indices, images
        layout, name, grid = source.layout, source.first_id + int(indices[0]), sampler.grid
        self.starts = grid.starts(tuple(sampler.reading.extents(np.array(layout.extent)).tolist()))
        self.cell = cell_of(layout)
        self.thickness = max(1, SLAB_PIXELS // math.prod(layout.extent[1:]) // self.cell[0]) * self.cell[0]
        if len(grid.patch) == 2:
            self.thickness = max(1, int(self.thickness / sampler.reading.settings["downscale"]))
        # A slab ends where chunks do, so no chunk is decoded for two slabs.
        ends = (self.starts[0] + grid.patch[0] - 1) // self.thickness
        self.slabs = np.split(self.starts[0], np.flatnonzero(np.diff(ends)) + 1)
        self.every = ValidPositions(1, self.starts)
        most = np.array([len(slab) for slab in self.slabs]) * math.prod(map(len, self.starts[1:]))
        self.counts, self.whole = np.array(sampler.counts.get(name, most)), sampler.wholes.get(name, WholeImage())
        self.capacities, self.most = self.counts.sum(keepdims=True), self.every.per_image
        self._holed, self._firsts, self._firsts_of_all = (
            self.counts < most,
            self.counts.cumsum() - self.counts,
            most.cumsum() - most,
        )
        self.ranges: list[Array] = []
        self._held: tuple[slice, Stored] | None = None

    def parts(self) -> Iterator[Decoded]:
        return (self._decoded(starts, self.most) for starts in self.slabs)

    def locate(self, owners: Array, ranks: Array) -> Iterator[Located]:
        for slab, some in _runs(np.searchsorted(self.counts.cumsum(), ranks, side="right")):
            within = ranks[some] - self._firsts[slab]
            if self._holed[slab]:
                yield from self._decoded(self.slabs[slab], len(within)).locate(owners[some], within)
                continue
            positions = self.every.locate(owners[some], within + self._firsts_of_all[slab])
            positions[:, 0] = self.images[0]
            yield self._located(positions, sparse_is_safe=True)

    def at(self, positions: Array) -> Iterator[Located]:
        slabs = (positions[:, 1] + self.sampler.grid.patch[0] - 1) // self.thickness
        for _, some in _runs(slabs):
            yield self._located(
                positions[some], not (self.source.mask or self.sampler.may_have_holes(self.source.layout))
            )

    def scan(self, slabs: slice) -> Scan:
        """Of some slabs. Between them, the slabs see each pixel once, those in the border too."""
        length = int(self.sampler.reading.extents(np.array(self.source.layout.extent))[0])
        bounds, found = [0, *(int(starts[0]) for starts in self.slabs[1:]), length], Scan([], np.inf, Moments.none())
        for slab in range(slabs.start, slabs.stop):
            first, starts = bounds[slab], self.slabs[slab]
            stack = self._stack(slice(first, max(bounds[slab + 1], int(starts[-1]) + self.sampler.grid.patch[0])))
            count = Decoded(self.sampler, stack, self.images, (starts - first, *self.starts[1:]), 0).capacities[0]
            found = found.merged(Scan([int(count)], *self._of_pixels(stack, bounds[slab + 1] - first)))
        return found

    def _of_pixels(self, stack: Stack, rows: int) -> tuple[float, Moments]:
        settings = self.sampler.reading.settings
        if settings["log"] and self.whole.floor is None and not self.sampler.reading.integer_floor(self.source.layout):
            return float(log_floors(stack.pixels[:, :rows]).min()), Moments.none()
        if not settings["standardize"] or self.whole.mean is not None:
            return np.inf, Moments.none()
        values = stack.pixels[:, :rows] if stack.valid is None else stack.pixels[:, :rows][stack.valid[:, :rows]]
        return np.inf, Moments.of_matrix(
            values.reshape(-1, values.shape[-1]), np.float64, 1
        ) if values.size else Moments.none()

    def _decoded(self, starts: Array, expected: int) -> Decoded:
        first = int(starts[0])
        stack = self._stack(slice(first, int(starts[-1]) + self.sampler.grid.patch[0]))
        decoded = Decoded(self.sampler, stack, self.images, (starts - first, *self.starts[1:]), expected, first)
        self.ranges += decoded.ranges
        return decoded

    def _located(self, positions: Array, sparse_is_safe: bool) -> Located:
        patch, settings, first = self.sampler.grid.patch, self.sampler.reading.settings, int(positions[:, 1].min())
        rows = slice(first, int(positions[:, 1].max()) + patch[0])
        touched = math.prod(side + length - 1 for side, length in zip(patch, self.cell, strict=True))
        slab = max(rows.stop - first, self.cell[0]) * math.prod(self.source.layout.extent[1:])
        if (
            sparse_is_safe
            and len(positions) * touched < slab
            and settings["downscale"] == 1
            and not settings["preprocess"]
        ):
            return self._one_by_one(positions)
        stack = self._stack(rows)
        empty = tuple(each[:0] for each in self.starts)
        decoded = Decoded(self.sampler, stack, self.images, empty, len(positions), first)
        self.ranges += decoded.ranges
        return next(decoded.at(positions))

    def _one_by_one(self, positions: Array) -> Located:
        """One read for the patches that start in each cell. They become a stack of images of a patch's size."""
        patch, cells = self.sampler.grid.patch, dict[Shape, list[int]]()
        corners = positions[:, 1:].tolist()
        for place, cell in enumerate((positions[:, 1:] // self.cell).tolist()):
            cells.setdefault(tuple(cell), []).append(place)
        parts = {}
        for places in cells.values():
            sides = zip(zip(*(corners[place] for place in places), strict=True), patch, strict=True)
            region = tuple(slice(min(starts), max(starts) + side) for starts, side in sides)
            stored = self.source.read(self.indices, region)
            for place in places:
                own = [
                    slice(at - axis.start, at - axis.start + side)
                    for at, axis, side in zip(corners[place], region, patch, strict=True)
                ]
                parts[place] = Stored(stored.pixels[:, *own].copy(), stored.alpha)
        tiles, count = Stored.joined([parts[place] for place in range(len(parts))]), len(positions)
        stack = self.sampler.reading.prepared(
            replace(self.source, mask=None), self.indices, tiles, None, None, self.whole
        )
        self.ranges += numbered_ranges(stack, self.images)
        within = np.zeros_like(positions)
        within[:, 0] = np.arange(count)
        return Located(replace(stack, pixels=np.ascontiguousarray(stack.pixels)), within, positions)

    def _stack(self, rows: slice) -> Stack:
        reading, (_, *rest) = self.sampler.reading, self.source.layout.extent
        shrinking = reading.shrinking(self.source.layout, rows if len(rest) == 1 else None)
        stored = shrinking.stored_rows if shrinking and len(rest) == 1 else rows
        region = (stored, *(slice(0, side) for side in rest))
        return reading.prepared(self.source, self.indices, self._read(region), region, shrinking, self.whole)

    def _read(self, region: tuple[slice, ...]) -> Stored:
        """What overlaps the slab before is taken from that, so a video's decoder never has to go back."""
        rows, parts = region[0], []
        if self._held and self._held[0].start <= rows.start < self._held[0].stop:
            (held, stored), self._held = self._held, None
            parts.append(
                stored.changed(lambda array: array[:, rows.start - held.start : rows.stop - held.start].copy())
            )
            region = (slice(held.stop, rows.stop), *region[1:])
            del stored
        if region[0].start < rows.stop:
            parts.append(self.source.read(self.indices, region))
        whole = Stored.joined(parts, axis=1)
        self._held = None if math.prod(self.source.layout.chunks or ()) == 1 else (rows, whole)
        return whole


def cell_of(layout: Layout) -> Shape:
    """The smallest piece of a large image that is read on its own."""
    assert layout.chunks
    return (*layout.chunks[:-2], *(-(-SMALLEST_CELL // side) * side for side in layout.chunks[-2:]))


def whole_image(known: WholeImage, scan: Scan, precision: float) -> WholeImage:
    """What is known after one more scan. A flat channel is divided by infinity, and becomes 0."""
    if not scan.moments.count:
        return known if known.floor is not None else known._replace(floor=scan.floor)
    deviation = np.sqrt(scan.moments.scatter.diagonal() / scan.moments.count)
    flat = deviation <= precision * np.abs(scan.moments.mean)
    return known._replace(mean=scan.moments.mean, deviation=np.where(flat, np.inf, deviation))


def _runs(values: Array) -> Iterator[tuple[int, slice]]:
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    return (
        (int(values[start]), slice(start, stop)) for start, stop in zip(starts, [*starts[1:], len(values)], strict=True)
    )
