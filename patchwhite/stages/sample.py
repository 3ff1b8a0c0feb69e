"""Stage 1: where patches may be cut, which are drawn, and cutting them. Patches have any number of axes.

An image's valid positions are cut into as many equal runs as it gives patches, and one is drawn from each.
A random rotation makes every position equally likely. So no position comes twice, and any row can be
computed without the rows before it: the draw does not depend on how the work is divided.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np

from patchwhite._arrays import Array, Shape, spans, within

PIXELS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Grid:
    """The positions that an image's extent allows. The last along each axis is always among them."""

    patch: Shape
    border: int = 0
    stride: int = 1

    @property
    def margins(self) -> Shape:
        """The border trims height and width, not time or depth."""
        return (0,) * (len(self.patch) - 2) + (self.border,) * 2

    def lengths(self, extents: Array) -> Array:
        """How many positions there are along each axis of these (..., axes) extents."""
        slack = extents - 2 * np.array(self.margins) - self.patch
        lengths: Array = np.where(slack < 0, 0, -(-slack // self.stride) + 1)
        return lengths

    def capacity(self, extents: Array) -> Array:
        """How many positions there are for each of these (..., axes) extents."""
        capacities: Array = self.lengths(extents).prod(axis=-1)
        return capacities

    def starts(self, extent: Shape) -> tuple[Array, ...]:
        """For each axis, the first pixel of each position."""
        return tuple(_starts(*axis, self.stride) for axis in zip(extent, self.patch, self.margins, strict=True))


@lru_cache(maxsize=256)
def _starts(length: int, side: int, margin: int, stride: int) -> Array:
    last = length - margin - side
    return np.minimum(np.arange(margin, last + stride if last >= margin else 0, stride), last)


class ValidPositions:
    """The positions of a stack's images, numbered in reading order within each image."""

    def __init__(
        self, count: int, starts: tuple[Array, ...], usable: Array | None = None, lengths: Array | None = None
    ) -> None:
        """`usable` tells for each image and pixel whether a patch may start there.

        If the images are padded, `lengths` tells for each image and axis how many of the `starts` are its own.
        """
        self.starts = starts
        self.per_image = math.prod(map(len, starts))
        self.capacities = np.full(count, self.per_image) if lengths is None else lengths.prod(axis=1)
        self._lengths = lengths if usable is None else None
        self._valid: Array | None = None
        if usable is not None:
            self._valid = np.flatnonzero(on_grid(usable, starts, lengths))
            self._firsts = np.searchsorted(self._valid, np.arange(count + 1) * self.per_image)
            self.capacities = np.diff(self._firsts)

    def locate(self, images: Array, ranks: Array) -> Array:
        """For each image's position of that rank, a row of the image's index and the patch's first pixel."""
        if self._valid is not None:
            ranks = self._valid[self._firsts[images] + ranks] - images * self.per_image
        positions = np.empty((len(ranks), 1 + len(self.starts)), np.int64)
        positions[:, 0] = images
        for axis in range(len(self.starts) - 1, 0, -1):
            length = len(self.starts[axis]) if self._lengths is None else self._lengths[images, axis]
            ranks, whole = ranks // length, ranks  # `divmod` is several times slower
            positions[:, 1 + axis] = self.starts[axis][whole - ranks * length]
        positions[:, 1] = self.starts[0][ranks]
        return positions


def on_grid(usable: Array, starts: tuple[Array, ...], lengths: Array | None = None) -> Array:
    """Whether each image can use each position. The arguments are as in `ValidPositions`."""
    for axis, each in enumerate(starts, 1):
        every = len(each) and each[-1] - each[0] + 1 == len(each)
        usable = usable[(slice(None),) * axis + (slice(each[0], each[-1] + 1),)] if every else usable.take(each, axis)
    return usable if lengths is None else usable & within(lengths, usable.shape[1:])


def has_contrast(values: Array, valid: Array | None, patch: Shape, least: float) -> Array:
    """Whether the patch at each pixel of (n, ..., channels) images has at least this standard deviation."""
    size, bands = math.prod(patch) * values.shape[-1], []
    at_once = max(4 * patch[0], PIXELS_AT_ONCE // values[:, 0, ..., 0].size)
    for starts in spans(values.shape[1] - patch[0] + 1, at_once):
        rows = slice(starts.start, starts.stop + patch[0] - 1)
        band = values[:, rows].astype(np.float64)
        if valid is not None:
            band[~valid[:, rows]] = 0
        sums = over_windows(np.einsum("...c->...", band), patch, np.add)
        squares = over_windows(np.einsum("...c,...c->...", band, band), patch, np.add)
        bands.append(size * squares - sums**2 >= (size * least) ** 2)
    return np.concatenate(bands, axis=1)


def over_windows(values: Array, window: Shape, combine: Callable[[Array, Array], Array]) -> Array:
    """Combine the values under every window over the last axes, in a logarithmic number of passes.

    >>> over_windows(np.arange(6).reshape(2, 3), (2, 2), np.add)
    array([[ 8, 12]])
    """
    for axis, length in enumerate(window, -len(window)):
        values = _over_runs(values.swapaxes(axis, -1), length, combine).swapaxes(axis, -1)
    return values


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
    SPLIT = 3
    SHUFFLE = 4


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
        luck[capacities <= level] = 2  # these have nothing more to give
        lucky = np.argpartition(luck, extras - 1)[:extras]
        quotas[lucky] += 1
    return quotas


def split_images(classes: Array, shares: Sequence[float], seed: int) -> list[Array]:
    """The ascending images of each share. Each class is divided in those shares too, to within one image.

    >>> [len(part) for part in split_images(np.arange(10) % 2, (0.6, 0.2, 0.2), seed=0)]
    [6, 2, 2]
    """
    rest = np.lexsort((random_from(seed, Stream.SPLIT).random(len(classes)), classes))
    parts = []
    for place in range(len(shares)):
        # Class by class, an image is taken whenever the share falls behind.
        due = np.floor(np.arange(len(rest) + 1) * shares[place] / sum(shares[place:]) + 0.5)
        taken = np.diff(due) > 0
        parts.append(np.sort(rest[taken]))
        rest = rest[~taken]
    return parts


def deal_images(classes: Array, known: Array, shares: Sequence[float], seed: int) -> Array:
    """For each image, the place of its share. Those that are `known` to have one keep it; the others have -1 there.

    The others are dealt out toward the shares: of all the images first, and then of each class.

    >>> np.bincount(deal_images(np.zeros(10), np.array([0, 1, 1, 1] + [-1] * 6), (0.6, 0.4), seed=0))
    array([6, 4])
    """
    dealt, classes = known.copy(), np.unique(classes, return_inverse=True)[1]
    order = np.lexsort((random_from(seed, Stream.SPLIT).random(len(classes)), classes))
    for place in range(len(shares)):
        waiting = order[dealt[order] < 0]
        if not len(waiting):
            break
        share = shares[place] / sum(shares[place:])
        # How many more images of each class this share would take.
        due = np.bincount(classes, share * ((dealt < 0) | (dealt >= place)) - (dealt == place))
        chances = (due[classes[waiting]] / np.bincount(classes[waiting])[classes[waiting]]).clip(0, 1)
        running = np.floor(np.cumsum(_scaled_to(chances, float(due.sum().clip(0, len(waiting))))) + 0.5)
        dealt[waiting[np.diff(running, prepend=0) > 0]] = place
    return dealt


def _scaled_to(chances: Array, total: float) -> Array:
    """The chances moved toward 0 or 1, until they add up to this total."""
    if chances.sum() > total:
        return np.asarray(chances * total / chances.sum())
    if chances.sum() < total:
        return np.asarray(1 - (1 - chances) * (len(chances) - total) / (1 - chances).sum())
    return chances


def shuffled_rows(parts: Iterable[slice], seed: int) -> Array:
    """Where each row goes, uniformly at random within its part."""
    parts = list(parts)
    order, random = (
        np.arange(parts[-1].stop, dtype=np.min_scalar_type(-parts[-1].stop)),
        random_from(seed, Stream.SHUFFLE),
    )
    for rows in parts:
        random.shuffle(order[rows])
    return order


def draw_ranks(numbers: Array, quota: Array, capacity: Array, rotation: Array, uniform: Array) -> Array:
    """The rank of an image's patch of each number, among its `capacity` positions, if it gives `quota` of them.

    `rotation`, one for an image, and `uniform`, one for a patch, are in [0, 1).

    >>> draw_ranks(np.arange(3), np.array(3), np.array(30), np.array(0.5), np.array([0.0, 0.3, 0.95]))
    array([15, 28, 14])
    """
    progress = numbers * capacity
    starts = progress // quota
    ranks: Array = starts + (uniform * ((progress + capacity) // quota - starts)).astype(np.int64)
    # Where every position is taken, they come in reading order.
    ranks += (rotation * capacity).astype(np.int64) * (quota < capacity)
    return np.subtract(ranks, capacity, out=ranks, where=ranks >= capacity)


def extract_patches(images: Array, positions: Array, patch: Shape) -> Array:
    """Copies of the patches of contiguous (n, ..., channels) images at these positions, as (n, pixels, channels).

    >>> extract_patches(np.arange(12).reshape(1, 3, 4, 1), np.array([[0, 1, 2]]), (2, 2))[..., 0]
    array([[ 6,  7, 10, 11]])
    """
    steps = [math.prod(images.shape[axis + 1 : -1]) for axis in range(images.ndim - 1)]
    starts = positions[:, -1] + sum(positions[:, axis] * step for axis, step in enumerate(steps[:-1]))
    last = len(images) * steps[0] - sum((side - 1) * step for side, step in zip(patch, steps[1:], strict=True))
    # Each line of a patch is one opaque item, so NumPy copies it whole and not value by value.
    pixel = images.shape[-1] * images.itemsize
    strides = [pixel * step for step in (1, *steps[1:-1])]
    windows: Array = np.ndarray((last, *patch[:-1]), f"V{patch[-1] * pixel}", images.data, strides=strides)
    return np.ascontiguousarray(windows[starts]).view(images.dtype).reshape(len(starts), -1, images.shape[-1])
