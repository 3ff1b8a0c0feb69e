"""Stage 1: where patches may be cut, which are drawn, and cutting them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, joined, spans
from patchwhite._io.intensity import Stack, Tone

ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Lattice:
    """The positions that an image's size allows."""

    patch: tuple[int, int]
    border: int = 0
    stride: int = 1

    def steps(self, length: Array | int, axis: int) -> Array:
        """How many positions lie along an axis. The last is always among them."""
        slack = np.asarray(length) - 2 * self.border - self.patch[axis]
        return np.where(slack < 0, 0, -(-slack // self.stride) + 1)

    def capacity(self, height: Array | int, width: Array | int) -> Array:
        capacity: Array = self.steps(height, 0) * self.steps(width, 1)
        return capacity


@lru_cache(maxsize=256)
def _starts(lattice: Lattice, length: int, axis: int) -> Array:
    """The first pixel of each position along an axis. Most collections have few sizes, so they are kept."""
    last = length - lattice.border - lattice.patch[axis]
    return np.minimum(lattice.border + lattice.stride * np.arange(int(lattice.steps(length, axis))), last)


class Sites:
    """The usable positions of a stack, numbered row by row within each image."""

    def __init__(self, stack: Stack, lattice: Lattice, min_contrast: float = 0) -> None:
        count, height, width, _ = stack.pixels.shape
        self.tops, self.lefts = _starts(lattice, height, 0), _starts(lattice, width, 1)
        self.per_image = len(self.tops) * len(self.lefts)
        self.capacities = np.full(count, self.per_image)
        self._usable: Array | None = None
        usable = _usable(stack, lattice.patch, min_contrast) if self.per_image else None
        if usable is not None:
            usable = usable.take(self.tops, axis=1).take(self.lefts, axis=2)
            self._usable = np.flatnonzero(usable)
            self._firsts = np.searchsorted(self._usable, np.arange(count + 1) * self.per_image)
            self.capacities = np.diff(self._firsts)

    def locate(self, images: Array, ranks: Array) -> Array:
        """The (n, 3) image, top and left of each image's usable position of that rank."""
        if self._usable is not None:
            ranks = self._usable[self._firsts[images] + ranks] - images * self.per_image
        rows = ranks // len(self.lefts)
        positions = np.empty((len(ranks), 3), np.int64)
        positions[:, 0] = images
        positions[:, 1] = self.tops[rows]
        positions[:, 2] = self.lefts[ranks - rows * len(self.lefts)]
        return positions


def _usable(stack: Stack, patch: tuple[int, int], min_contrast: float) -> Array | None:
    usable = None if stack.valid is None else over_windows(stack.valid, patch, np.logical_and)
    if not min_contrast:
        return usable
    lively = _lively(stack, patch, min_contrast)
    return lively if usable is None else usable & lively


def _lively(stack: Stack, patch: tuple[int, int], min_contrast: float) -> Array:
    """Whether the patch at each position has at least this standard deviation."""
    values = stack.intensities()
    size = patch[0] * patch[1] * values.shape[3]
    bands = []
    for tops in spans(values.shape[1] - patch[0] + 1, ROWS_AT_ONCE):
        rows = slice(tops.start, tops.stop + patch[0] - 1)
        band = values[:, rows].astype(np.float64)
        if stack.valid is not None:
            band[~stack.valid[:, rows]] = 0
        sums = over_windows(np.einsum("nhwc->nhw", band), patch, np.add)
        squares = over_windows(np.einsum("nhwc,nhwc->nhw", band, band), patch, np.add)
        bands.append(size * squares - sums**2 >= (size * min_contrast) ** 2)
    return np.concatenate(bands, axis=1)


def over_windows(planes: Array, window: tuple[int, int], combine: Callable[[Array, Array], Array]) -> Array:
    """Combine the values under every window over the last two axes, in a logarithmic number of passes.

    >>> over_windows(np.arange(6).reshape(2, 3), (2, 2), np.add)
    array([[ 8, 12]])
    """
    down = _over_runs(planes.swapaxes(-1, -2), window[0], combine).swapaxes(-1, -2)
    return _over_runs(down, window[1], combine)


def _over_runs(values: Array, length: int, combine: Callable[[Array, Array], Array]) -> Array:
    if length == 1:
        return values
    half = length // 2
    halves = _over_runs(values, half, combine)
    runs = combine(halves[..., :-half], halves[..., half:])
    return combine(runs[..., :-1], values[..., length - 1 :]) if length % 2 else runs


class Stream(IntEnum):
    """The independent random sequences behind one seed."""

    EXTRAS = 0
    ROTATIONS = 1
    ROWS = 2


def random_from(seed: int, stream: Stream, place: int = 0) -> np.random.Generator:
    """A generator whose next `random()` is number `place` of its sequence."""
    bits = np.random.PCG64([stream, seed])
    bits.advance(place)
    return np.random.Generator(bits)


def share_out(count: int, capacities: Array, seed: int) -> Array:
    """Equal shares, to within one; what an image cannot give comes from the others.

    >>> share_out(40, np.array([64, 4, 0]), seed=0)
    array([36,  4,  0])
    """
    ascending = np.sort(capacities)
    given_by_smaller = np.cumsum(ascending) - ascending
    remaining = np.arange(len(ascending), 0, -1)
    exhausted = np.searchsorted(given_by_smaller + ascending * remaining, count, side="right")
    if exhausted == len(ascending):
        return capacities.copy()
    level = (count - given_by_smaller[exhausted]) // remaining[exhausted]
    quotas: Array = np.minimum(capacities, level)
    if extras := count - quotas.sum():
        luck = random_from(seed, Stream.EXTRAS).random(len(capacities))
        quotas[np.argpartition(np.where(capacities > level, luck, 2), extras - 1)[:extras]] += 1
    return quotas


@dataclass(frozen=True)
class Draw:
    """Some rows of a stack's sample. Each array has one entry for each row."""

    images: Array
    starts: Array
    """The rank at which the row's run begins, rotation included."""
    lengths: Array
    capacities: Array

    @classmethod
    def of(cls, rows: slice, quotas: Array, capacities: Array, rotations: Array) -> "Draw":
        """`rows` count through the stack's images in turn; `rotations` are uniform in [0, 1)."""
        ends = quotas.cumsum()
        # Where every position is taken, they come in reading order.
        turns = (rotations * capacities).astype(np.int64) * (quotas < capacities)
        by_image = np.array([np.arange(len(quotas)), ends - quotas, quotas, capacities, turns])
        if len(quotas) == 1:  # NumPy divides far faster by one repeated number
            by_row = np.broadcast_to(by_image, (len(by_image), rows.stop - rows.start))
        else:
            counts = np.minimum(ends, rows.stop) - np.maximum(ends - quotas, rows.start)
            by_row = by_image.repeat(np.maximum(counts, 0), axis=1)
        images, first, quota, capacity, turn = by_row
        progress = (np.arange(rows.start, rows.stop) - first) * capacity
        starts = progress // quota
        return cls(images, starts + turn, (progress + capacity) // quota - starts, capacity)

    def ranks(self, uniform: Array) -> Array:
        """One rank from each run, by numbers uniform in [0, 1)."""
        return self._wrapped(self.starts + (uniform * self.lengths).astype(np.int64))

    def spare_ranks(self, uniform: Array) -> Array:
        """Ranks that `ranks(uniform)` leaves unused, wherever a run is longer than one."""
        drawn = (uniform * self.lengths).astype(np.int64)
        return self._wrapped(self.starts + (drawn + self.lengths // 2) % self.lengths)

    def only(self, rows: slice) -> "Draw":
        return Draw(self.images[rows], self.starts[rows], self.lengths[rows], self.capacities[rows])

    def _wrapped(self, ranks: Array) -> Array:
        return np.subtract(ranks, self.capacities, out=ranks, where=ranks >= self.capacities)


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
