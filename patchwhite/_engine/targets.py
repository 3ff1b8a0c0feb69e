"""The targets of a task's patches: a second source, which is cut wherever the images are."""

from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._engine.picking import Picks
from patchwhite._engine.plan import Task
from patchwhite._engine.sampler import Sampler
from patchwhite._engine.slabs import Slabs
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.open_files import kept_open
from patchwhite._formats.source import Layout, Region, Stored, UnreadableError
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.on_error import OnError
from patchwhite._inputs.reader import ImageReader
from patchwhite._inputs.targets import target_layout, target_scale
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.stack import Stack
from patchwhite.stages.sample import Grid


class _StoredReader(ImageReader):
    """Leaves every pixel as it is stored, and takes none for a hole."""

    def _as_stack(self, batch: Batch, stored: Stored, region: Region | None) -> Stack:
        unused = Conversion(self.channels, self.preprocessing.dtype)
        return Stack(stored.pixels[..., : self.channels], None, unused, batch.images)


@dataclass(frozen=True)
class _TargetSampler(Sampler):
    def may_have_holes(self, layout: Layout) -> bool:
        return False


def target_sampler(catalog: Catalog, sampler: Sampler) -> Sampler:
    """What cuts the targets of the patches that this `sampler` cuts. It raises unless all fit their images."""
    scale, layout = target_scale(catalog, sampler.reader.preprocessing), target_layout(catalog)
    *frames, height, width = sampler.grid.patch
    patch, channels = (*frames, scale * height, scale * width), layout.shape[-1]
    preprocessing = Preprocessing((*patch, channels), dtype=layout.dtype.name)
    reader = _StoredReader(preprocessing, channels, {}, OnError(skips=False), None)
    return _TargetSampler(reader, Grid(patch), seed=0, min_contrast=0, byte_scale=1, whitens=False)


def target_shape(targets: Sampler) -> Shape:
    """Of one patch's target. It has an axis for its channels only if there are several."""
    return targets.grid.patch if targets.reader.channels == 1 else (*targets.grid.patch, targets.reader.channels)


def target_type(targets: Sampler) -> np.dtype:
    return np.dtype(targets.reader.preprocessing.dtype)


def empty_targets(sampler: Sampler, count: int) -> Array | None:
    """Memory for the targets of so many of this sampler's patches, if they have any."""
    targets = sampler.targets
    return None if targets is None else np.empty((count, *target_shape(targets)), target_type(targets))


class TargetPicker:
    """Reads the targets of one task, each batch once, as the patches come."""

    def __init__(self, sampler: Sampler, task: Task) -> None:
        assert sampler.targets
        assert task.targets
        self._sampler = sampler.targets
        self._scales = np.array([1, *sampler.targets.grid.patch]) // [1, *sampler.grid.patch]
        self._batches = deque(task.targets.stackable())
        """The batch that is being cut, and those after it."""
        self._is_part_of_large_image = task.batch.in_slabs
        self._opened: Slabs | Stack | None = None

    def pick(self, positions: Array) -> Picks:
        """The targets of the patches at these positions, whose images ascend from those of the last call."""
        positions = positions * self._scales
        while len(positions):
            while self._batches[0].images[-1] < positions[0, 0]:
                self._batches.popleft()
                self._opened = None
            count = positions[:, 0].searchsorted(self._batches[0].images[-1], side="right")
            try:
                yield from self._from_batch(self._batches[0], positions[:count])
            except UnreadableError as error:
                self._halve_batch(error)
            else:
                positions = positions[count:]

    def _halve_batch(self, error: UnreadableError) -> None:
        """Narrow a fault down to one file. A target is never skipped, since its image is not at fault."""
        batch = self._batches.popleft()
        if batch.is_one_source:
            raise PatchwhiteError(f"cannot read the target {error.name}: {error.reason}") from error
        self._batches.extendleft(reversed(batch.halves()))

    def _from_batch(self, batch: Batch, positions: Array) -> Picks:
        if self._opened is None:
            self._opened = Slabs(self._sampler, batch) if batch.in_slabs else self._whole(batch)
        if isinstance(self._opened, Slabs):
            return self._opened.at_positions(positions)
        return iter([(self._opened, self._opened.places_of(positions))])

    def _whole(self, batch: Batch) -> Stack:
        def read() -> Stack:
            return self._sampler.ready_to_cut(self._sampler.reader.read(batch), 0)

        if not self._is_part_of_large_image:
            return read()
        # Many tasks share a large image, and need not each decode a target that can only be decoded whole.
        with kept_open((batch.source.file, *batch.images.tolist()), lambda: nullcontext(read())) as stack:
            return stack
