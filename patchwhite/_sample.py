"""Patches, and where they came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array
from patchwhite._names import ImageNames
from patchwhite._preprocessing import Preprocessing


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Patches and where they came from. NumPy takes it for its `patches`."""

    patches: Array
    """(n, d), each flattened in (height, width, channel) order."""
    positions: Array
    """(n, 3): image index, top row, left column. For clips, (n, 4): clip, frame, top, left."""
    labels: Array | None
    """(n,) integers, if the images have labels."""
    classes: list[str] | None
    """The name of each label."""
    skipped: list[dict[str, str]]
    """The source and the reason, for each that could give no patch."""
    _names: ImageNames
    _splits: dict[str, slice]
    _preprocessing: Preprocessing
    """How its images were read."""

    @cached_property
    def sources(self) -> list[str]:
        """Each image's name, by index."""
        return list(self._names)

    @cached_property
    def splits(self) -> dict[str, Self]:
        """With `split`: the rows of "train", of "test" and perhaps of "val", without a copy."""
        return {name: self._part(rows) for name, rows in self._splits.items()}

    def _part(self, rows: slice) -> Self:
        patches = view_of(self.patches, rows)
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, patches=patches, positions=self.positions[rows], labels=labels, _splits={})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.patches.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self.patches[index]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.patches, dtype, copy=copy)

    def _require_unwhitened(self) -> None:
        """Raise if these patches are no input for a model."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} patches of {self.shape[1]} values>"


def view_of(patches: Any, rows: slice) -> Any:
    """Some consecutive rows of a NumPy or Zarr array, neither copied nor loaded."""
    return patches[rows] if isinstance(patches, np.ndarray) else _SomeRows(patches, rows)


class _SomeRows:
    """Consecutive rows of a Zarr array, which would load them if it were sliced."""

    def __init__(self, array: Any, rows: slice) -> None:
        self._array = array
        self._rows = range(rows.start, rows.stop)
        self.shape = (len(self._rows), array.shape[1])
        self.dtype = array.dtype
        self.ndim = 2

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, int | np.integer):
            return self._array[self._rows[rows], *columns]
        if isinstance(rows, slice) and (some := self._rows[rows]).step > 0:
            return self._array[some.start : some.stop : some.step, *columns]
        return self._array[np.arange(self._rows.start, self._rows.stop)[rows]][:, *columns]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)
