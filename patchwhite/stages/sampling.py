"""How many patches each image gives, and which.

An image's usable positions are cut into as many equal runs as it gives patches, and one is drawn from each.
A random rotation makes every position equally likely. So no position comes twice, and any row can be
computed without the rows before it: the draw does not depend on how the work is divided.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from patchwhite.arrays import Array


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
