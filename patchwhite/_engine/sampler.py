"""Decoded images that patches are cut from, and the sampler that says where they may be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.source import Layout
from patchwhite._inputs.reader import Reading, Stack, WholeImage
from patchwhite.stages.sample import Grid, ValidPositions, has_contrast, over_windows

LARGE = 2**23  # pixels, from which an image is read in pieces
LARGE_TO_SCAN = 2**25  # the same, where that takes a pass of its own


class Located(NamedTuple):
    """Patches that are ready to be cut."""

    stack: Stack
    within: Array
    """Their positions in the stack."""
    positions: Array
    """Their positions in the job."""


@dataclass(frozen=True)
class Sampler:
    """What all the tasks of a job share."""

    reading: Reading
    grid: Grid
    seed: int
    min_contrast: float
    as_bytes: bool = False
    """Whether patches stay the bytes that they are stored as, and the steps are left to whoever takes them."""
    wholes: dict[int, WholeImage] = field(default_factory=dict)
    counts: dict[int, list[int]] = field(default_factory=dict)
    """By id, what scans found of large images."""

    @property
    def width(self) -> int:
        return math.prod(self.grid.patch) * self.reading.channels

    def usable(self, stack: Stack) -> Array | None:
        """For each image and pixel, whether a patch may start there; None if any may."""
        patch = self.grid.patch
        usable = None if stack.valid is None else over_windows(stack.valid, patch, np.logical_and)
        if not self.min_contrast:
            return usable
        contrasted = has_contrast(stack.intensities(), stack.valid, patch, self.min_contrast)
        return contrasted if usable is None else usable & contrasted

    def may_have_holes(self, layout: Layout) -> bool:
        """Whether only decoding tells how many valid positions an image has, its mask aside."""
        settings = self.reading.settings
        return bool(
            not layout.all_valid or self.min_contrast or settings["nodata"] is not None or settings["preprocess"]
        )

    def scans_needed(self, layout: Layout, masked: bool) -> int:
        """The passes over a large image before it is cut. Each step on the whole image needs those before it."""
        settings = self.reading.settings
        steps = (settings["log"] and self.reading.integer_floor(layout) is None) + settings["standardize"]
        return max(steps + bool(self.min_contrast), masked or self.may_have_holes(layout))

    def in_pieces(self, layout: Layout, masked: bool) -> bool:
        settings = self.reading.settings
        whole_frames = settings["preprocess"] or (settings["resample"] == "box" and settings["downscale"] % 1)
        large = math.prod(layout.extent) > (LARGE_TO_SCAN if self.scans_needed(layout, masked) else LARGE)
        return large and not (whole_frames and len(layout.extent) == 2)


class Decoded:
    """Some images of one source, or one slab, in memory. `offset` is a slab's first row or frame."""

    def __init__(
        self, sampler: Sampler, stack: Stack, images: Array, starts: tuple[Array, ...], expected: int, offset: int = 0
    ) -> None:
        self.valid = ValidPositions(len(images), starts, sampler.usable(stack) if all(map(len, starts)) else None)
        self.capacities, self.most, self.images, self.offset = (
            self.valid.capacities,
            self.valid.per_image,
            images,
            offset,
        )
        self.ranges = numbered_ranges(stack, images)
        # Convert whichever holds fewer pixels: the images, or the patches that are expected of them.
        if not sampler.as_bytes and expected * math.prod(sampler.grid.patch) > stack.pixels[..., 0].size:
            stack = stack.with_values(stack.intensities())
        self.stack = replace(stack, pixels=np.ascontiguousarray(stack.pixels)) if expected else stack

    def parts(self) -> Iterator["Decoded"]:
        yield self

    def locate(self, owners: Array, ranks: Array) -> Iterator[Located]:
        """The patches of these ranks in the images at these places."""
        within = self.valid.locate(owners, ranks)
        positions = within.copy()
        positions[:, 0] = self.images[owners]
        if self.offset:
            positions[:, 1] += self.offset
        yield Located(self.stack, within, positions)

    def at(self, positions: Array) -> Iterator[Located]:
        """The patches at these positions of the job."""
        within = np.column_stack(
            [np.searchsorted(self.images, positions[:, 0]), positions[:, 1] - self.offset, positions[:, 2:]]
        )
        yield Located(self.stack, within, positions)


def numbered_ranges(stack: Stack, images: Array) -> list[Array]:
    if stack.ranges is None:
        return []
    stack.ranges["image"] = images
    return [stack.ranges]
