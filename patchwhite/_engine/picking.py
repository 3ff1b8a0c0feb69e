"""Which patches of a batch are cut: drawn ones, given ones, all, or none."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from patchwhite._arrays import Array, peek, runs_of, spans
from patchwhite._engine.folding import IMAGE, Folding
from patchwhite._engine.plan import Task
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.sinks import ByFold, Examples, TaskResult
from patchwhite._engine.slabs import Slabs
from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.batch import Batch
from patchwhite._moments import Moments
from patchwhite._moments.autocorrelation import all_patch_moments, pays_off, tiles
from patchwhite._preprocessing.scale import Level, joined_ranges
from patchwhite._preprocessing.stack import Stack
from patchwhite._preprocessing.step import nonlinear
from patchwhite.stages.sample import Stream, ValidPositions, draw_ranks, extract_patches, random_from

DRAWN_AT_ONCE = 2**16

Picks = Iterator[tuple[Stack, Array]]
"""Stacks that are ready to be cut, each with the places of some patches in it, in the order of their rows."""


class Picker:
    """Reads the batches of one task, picks their patches, and notes what it sees of the images."""

    def __init__(self, sampler: Sampler, task: Task) -> None:
        self.sampler = sampler
        self.task = task
        self.result = TaskResult()
        self._counted: list[tuple[Array, Array]] = []
        self._ranges: list[Array] = []

    def batches(self) -> Iterator[Batch]:
        return self.sampler.batches(self.task.batch)

    def pick(self, batch: Batch) -> Picks:
        """The patches of the task's next batch."""
        raise NotImplementedError

    def finish(self) -> TaskResult:
        """What was seen. Many small arrays are joined here, or they would take far more memory than they hold."""
        if self._counted:
            self.result.counted.append(np.array([np.concatenate(each) for each in zip(*self._counted, strict=True)]))
        if self._ranges:
            self.result.ranges.append(joined_ranges(self._ranges))
        return self.result

    def _read(self, batch: Batch) -> tuple[Stack, ValidPositions]:
        """Whole images, and their valid positions."""
        stack = self._noting_ranges(self.sampler.reader.read(batch))
        valid = self.sampler.valid_positions(stack, self.sampler.grid.starts(stack.pixels.shape[1:-1]))
        self._counted.append((batch.images, valid.capacities))
        return stack, valid

    def _noting_ranges(self, stack: Stack) -> Stack:
        if stack.ranges is not None:
            self._ranges.append(stack.ranges)
        return stack


class NoPatches(Picker):
    """Only counts the valid positions of whole images."""

    def pick(self, batch: Batch) -> Picks:
        self._read(batch)
        return iter(())


class DrawnPatches(Picker):
    """Each image's quota, at random. Random numbers are addressed by image and by row, whatever the tasks are."""

    def __init__(self, sampler: Sampler, task: Task) -> None:
        super().__init__(sampler, task)
        first, last = int(task.images[0]), int(task.images[-1])
        rotations = random_from(sampler.seed, Stream.ROTATIONS, first).random(last - first + 1)
        self._rotations = rotations[task.images - first]
        self._random = random_from(sampler.seed, Stream.ROWS, task.rows.start)

    def pick(self, batch: Batch) -> Picks:
        place = self.task.place_of(batch)
        if batch.in_slabs:
            slabs = Slabs(self.sampler, batch)
            for _, ranks in self._draw(place, slabs.capacities):
                for stack, places in slabs.at_ranks(ranks):
                    yield self._noting_ranges(stack), places
            return
        stack, valid = self._read(batch)
        stack = self.sampler.ready_to_cut(stack, int(self.task.counts[place].sum()))
        for owners, ranks in self._draw(place, valid.capacities):
            yield stack, valid.locate(owners, ranks)

    def _draw(self, place: slice, capacities: Array) -> Iterator[tuple[Array, Array]]:
        """For these images' rows in turn, each one's image in the batch and its rank among the valid positions."""
        quotas, counts = self._shares(place, capacities)
        for owners, numbers in numbered_rows(self.task.skips[place], counts):
            own = 0 if len(quotas) == 1 else owners  # NumPy divides far faster by one number
            uniform = self._random.random(len(numbers))
            yield owners, draw_ranks(numbers, quotas[own], capacities[own], self._rotations[place][own], uniform)

    def _shares(self, place: slice, capacities: Array) -> tuple[Array, Array]:
        """How many rows each image gives in all, and in this task."""
        quotas, counts = self.task.quotas[place], self.task.counts[place]
        if (short := capacities < quotas).any():
            self.result.short += self.task.images[place][short].tolist()
        # After a failure, the rest is only counted, so that the next plan is right.
        return quotas, counts if self.result.complete else np.zeros_like(counts)


class AvailablePatches(DrawnPatches):
    """As many of each image's quota as it can give. The rows are then not where the plan has them."""

    def _shares(self, place: slice, capacities: Array) -> tuple[Array, Array]:
        planned, skips, counts = self.task.quotas[place], self.task.skips[place], self.task.counts[place]
        quotas = np.minimum(planned, capacities)
        return quotas, np.clip(quotas - skips, 0, counts)


class GivenPatches(Picker):
    """The patches at the task's own positions."""

    def __init__(self, sampler: Sampler, task: Task) -> None:
        super().__init__(sampler, task)
        self._first_rows = np.concatenate([[0], task.counts.cumsum()])

    def pick(self, batch: Batch) -> Picks:
        assert self.task.positions is not None
        place = self.task.place_of(batch)
        positions = self.task.positions[self._first_rows[place.start] : self._first_rows[place.stop]]
        if batch.in_slabs:
            picks = Slabs(self.sampler, batch).at_positions(positions)
        else:
            stack = self.sampler.ready_to_cut(self.sampler.reader.read(batch), len(positions))
            picks = iter([(stack, stack.places_of(positions))])
        for stack, places in picks:
            self._require_valid(stack, places)
            yield self._noting_ranges(stack), places

    def _require_valid(self, stack: Stack, places: Array) -> None:
        if stack.valid is None:
            return
        valid = extract_patches(np.ascontiguousarray(stack.valid[..., None]), places, self.sampler.grid.patch)
        with_holes = places[~valid.all(axis=(1, 2))]
        if len(with_holes):
            raise PatchwhiteError(
                f"positions has {stack.positions_of(with_holes)[0].tolist()}, where a patch has masked, nodata, NaN "
                "or transparent pixels: leave it out, or draw the positions with one mask for both sets of images"
            )


class EveryPatch(Picker):
    """All valid patches, whatever the stride.

    Where autocorrelation gives their moments for less than cutting would cost, they bypass the sinks: their moments,
    their level and one example of `every` so many go straight into the result.
    """

    def __init__(self, sampler: Sampler, task: Task, folding: Folding, every: int | None = None) -> None:
        super().__init__(replace(sampler, grid=replace(sampler.grid, stride=1)), task)
        self._job_has_stride = sampler.grid.stride != 1
        self._folding = folding
        self._every = every

    def batches(self) -> Iterator[Batch]:
        """Without padding, which autocorrelation would take for pixels."""
        return (piece for batch in super().batches() for piece in batch.by_extent())

    def pick(self, batch: Batch) -> Picks:
        if batch.in_slabs:
            for stack, valid in Slabs(self.sampler, batch).each_slab():
                yield from self._all_of(self._noting_ranges(stack), valid)
        else:
            yield from self._all_of(*self._read(batch))

    def finish(self) -> TaskResult:
        if self._job_has_stride:  # then these counts, of every position, are not the job's
            self._counted.clear()
        return super().finish()

    def _all_of(self, stack: Stack, valid: ValidPositions) -> Picks:
        linear = not nonlinear(self.sampler.reader.preprocessing.normalizing)
        without_holes = (valid.capacities == valid.per_image).all()
        if linear and without_holes and pays_off(valid.per_image, self.sampler.grid.patch):
            self._measure_by_autocorrelation(stack, valid)
            return
        stack = self.sampler.ready_to_cut(stack, int(valid.capacities.sum()))
        for owners, ranks in numbered_rows(np.zeros_like(valid.capacities), valid.capacities):
            yield stack, valid.locate(owners, ranks)

    def _measure_by_autocorrelation(self, stack: Stack, valid: ValidPositions) -> None:
        patch = self.sampler.grid.patch
        moments, level = ByFold[Moments](), Level()
        for fold, strip in self._strips(stack, valid):
            for tile in map(stack.conversion, tiles(strip, patch)):
                of_tile = all_patch_moments(tile, patch)
                moments += ByFold({fold: of_tile})
                level += Level.of(peek(tile), of_tile.count)
        normalize = self.sampler.reader.preprocessing.normalize_moments
        self.result.moments += ByFold({fold: normalize(raw) for fold, raw in moments.items()})
        self.result.level += level
        if self._every:
            self._keep_examples(stack, valid, self._every)

    def _strips(self, stack: Stack, valid: ValidPositions) -> Iterator[tuple[int, Array]]:
        """Each fold of each image, with the pixels under its patches."""
        patch, column = self.sampler.grid.patch, self._folding.column
        inner = [slice(starts[0], starts[-1] + side) for starts, side in zip(valid.starts, patch, strict=True)]
        images = stack.pixels[:, *inner]
        assert column is not None  # these patches have no planned rows to be folded by
        if column == IMAGE:
            yield from zip(self._folding.fold_at(stack.images).tolist(), images, strict=True)
            return
        axis = column - 1
        offset = 0 if stack.offsets is None else stack.offsets[0, axis]
        for fold, some in runs_of(self._folding.fold_at(valid.starts[axis] + offset)):
            lines = slice(some.start, some.stop + patch[axis] - 1)
            for image in images:
                yield fold, image[lines] if axis == 0 else image[:, lines]

    def _keep_examples(self, stack: Stack, valid: ValidPositions, every: int) -> None:
        # The first rank varies from stack to stack, or every image and slab would give its top left corner.
        earlier = int(stack.images[0]) + (0 if stack.offsets is None else int(stack.offsets[0, 0]))
        ranks = np.arange(-earlier * valid.per_image % every, valid.capacities.sum(), every)
        if len(ranks):
            places = valid.locate(*np.divmod(ranks, valid.per_image))
            pixels = extract_patches(np.ascontiguousarray(stack.pixels), places, self.sampler.grid.patch)
            patches = stack.conversion(pixels).reshape(len(places), -1)
            self.result.examples.append(Examples(stack.positions_of(places), patches))


def numbered_rows(skips: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
    """For each row of some images in turn, its image's place and its number among that image's rows.

    >>> next(numbered_rows(np.array([5, 0]), np.array([2, 3])))
    (array([0, 0, 1, 1, 1]), array([5, 6, 0, 1, 2]))
    """
    ends = counts.cumsum()
    for rows in spans(int(ends[-1]), DRAWN_AT_ONCE):
        if len(counts) == 1:
            yield np.zeros(rows.stop - rows.start, np.int64), np.arange(rows.start + skips[0], rows.stop + skips[0])
            continue
        here = np.maximum(np.minimum(ends, rows.stop) - np.maximum(ends - counts, rows.start), 0)
        yield (
            np.arange(len(counts)).repeat(here),
            np.arange(rows.start, rows.stop) + (skips + counts - ends).repeat(here),
        )
