"""Where in its images a job may cut patches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import BLOCK_VALUES, Array, block_rows
from patchwhite._formats.source import Layout
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.reader import ImageReader
from patchwhite._preprocessing.image_steps import ImageStep
from patchwhite._preprocessing.stack import ReadingStep, Stack
from patchwhite.stages.sample import Grid, ValidPositions, has_contrast, over_windows

LARGE = 2**23  # pixels, from which an image is read in slabs
LARGE_TO_SCAN = 2**25  # the same, where that takes a pass of its own


class Scan(NamedTuple):
    """What going through a whole large image found."""

    counts: list[int]
    """The valid positions of each slab."""
    steps: tuple[ReadingStep, ...]
    """The reading steps, each with what it must know of the whole image."""


@dataclass(frozen=True)
class Sampler:
    """What all the tasks of a job share."""

    reader: ImageReader
    grid: Grid
    seed: int
    min_contrast: float
    byte_scale: float | None = None
    """If patches stay the bytes that they are stored as, the full scale of those."""
    scans: dict[int, Scan] = field(default_factory=dict)
    """By image id."""
    whitens: bool = True
    """Whether the patches are for a fit or a model, and are not just cut."""
    targets: Sampler | None = None
    """What cuts their targets."""

    @property
    def width(self) -> int:
        """How many values a patch has."""
        return math.prod(self.grid.patch) * self.reader.channels

    @property
    def block_rows(self) -> int:
        """How many patches make a block. Only their products need many wide ones at a time."""
        return block_rows(self.width) if self.whitens else max(1, BLOCK_VALUES // max(self.width, 16))

    @cached_property
    def allows_padding(self) -> bool:
        """A stride's last position follows each image's own edge, and so does a step that needs neighbours."""
        needs_neighbours = any(step.needs_neighbours for step in self.reader.preprocessing.reading)
        return not (self.grid.stride > 1 or needs_neighbours)

    def batches(self, planned: Batch) -> Iterator[Batch]:
        """The images in stacks, in which no image's patches depend on the others."""
        for batch in planned.stackable():
            if self.reader.needs_single_files(batch.source.layout):
                yield from batch.by_source()
            else:
                yield from [batch] if self.allows_padding else batch.by_extent()

    def valid_positions(self, stack: Stack, starts: tuple[Array, ...]) -> ValidPositions:
        """The positions among `starts` whose patches are all data, and have enough contrast."""
        usable = None
        if all(map(len, starts)):
            if stack.valid is not None:
                usable = over_windows(stack.valid, self.grid.patch, np.logical_and)
            if self.min_contrast:
                contrasted = has_contrast(stack.intensities(), stack.valid, self.grid.patch, self.min_contrast)
                usable = contrasted if usable is None else usable & contrasted
        lengths = None if stack.padded is None else self.grid.lengths(stack.padded)
        return ValidPositions(len(stack.pixels), starts, usable, lengths)

    def ready_to_cut(self, stack: Stack, count: int) -> Stack:
        """The stack with contiguous pixels. They are converted now if `count` patches of them would be more work."""
        if self.byte_scale is None and count * math.prod(self.grid.patch) > stack.pixels[..., 0].size:
            stack = stack.with_intensities(stack.intensities())
        if stack.pixels.flags.c_contiguous:
            return stack
        return replace(stack, pixels=np.ascontiguousarray(stack.pixels))

    def may_have_holes(self, layout: Layout) -> bool:
        """Whether only decoding tells how many valid positions an image has, its mask aside."""
        preprocessing = self.reader.preprocessing
        if not layout.all_valid or self.min_contrast:
            return True
        return preprocessing.nodata is not None or preprocessing.find(ImageStep) is not None

    def needs_scan(self, layout: Layout, masked: bool) -> bool:
        """Whether a large image must be gone through before any of it can be cut."""
        return masked or self.may_have_holes(layout) or any(step.needs_scan for step in self.reader.steps_for(layout))

    def reads_in_slabs(self, layout: Layout, masked: bool) -> bool:
        """Whether an image is too large to be decoded whole, and its steps allow for that."""
        if self.reader.preprocessing.find(ImageStep) and len(layout.extent) == 2:  # such a step needs whole frames
            return False
        return math.prod(layout.extent) > (LARGE_TO_SCAN if self.needs_scan(layout, masked) else LARGE)
