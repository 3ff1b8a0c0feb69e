"""Where patches may be cut: the grid of positions, less those that are unusable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from patchwhite.arrays import Array, spans
from patchwhite.stages.tones import Stack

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
