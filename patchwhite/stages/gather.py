"""Cutting patches out of images."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from patchwhite.arrays import Array, joined
from patchwhite.stages.tones import Stack, Tone


class Cuttings(NamedTuple):
    stored: Array
    """(patches, pixels, stored channels)"""
    tone: Tone


class Scissors:
    """Cuts patches from one stack."""

    def __init__(self, stack: Stack, patch: tuple[int, int], expected: int) -> None:
        count, height, width, _ = stack.pixels.shape
        # Convert whichever holds fewer pixels: the images, or the patches that are expected of them.
        if expected * patch[0] * patch[1] > count * height * width:
            stack = stack.converted()
        pixels = np.ascontiguousarray(stack.pixels)
        self.tone, self.dtype, self.channels = stack.tone, pixels.dtype, pixels.shape[3]
        self.height, self.width = height, width

        # Each line of a patch is one opaque item, so NumPy copies it whole and not value by value.
        step = self.channels * pixels.itemsize
        starts = count * height * width - (patch[0] - 1) * width - (patch[1] - 1)
        self.windows: Array = np.ndarray(
            (starts, patch[0]), f"V{patch[1] * step}", pixels.data, strides=(step, width * step)
        )

    def cut(self, positions: Array) -> Cuttings:
        """New copies of the patches at (n, 3) positions of image, top and left."""
        images, tops, lefts = positions.T
        lines = self.windows[(images * self.height + tops) * self.width + lefts]
        stored = np.ascontiguousarray(lines).view(self.dtype)
        return Cuttings(stored.reshape(len(positions), -1, self.channels), self.tone)


def as_rows(cuttings: Iterable[Cuttings]) -> Array:
    """One (n, d) block of intensities. Like cuttings are joined first, while they are small, and converted once."""
    alike = groupby(cuttings, lambda each: (each.tone, each.stored.dtype, each.stored.shape[2]))
    rows = joined([tone(joined([each.stored for each in run])) for (tone, _, _), run in alike])
    return rows.reshape(len(rows), -1)
