"""Patches, and where they came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._names import ImageNames
from patchwhite._preprocessing import Preprocessing


class StoredRows(NamedTuple):
    """Where a sample is on disk, so that another process can map it too."""

    folder: Path
    identity: object
    """Of the result in that folder."""
    rows: slice


class SampleArrays(NamedTuple):
    """All that has an entry for each patch."""

    patches: Any
    positions: Array
    labels: Array | None
    targets: Array | None
    stored: StoredRows | None = None

    def some(self, rows: slice) -> SampleArrays:
        """Consecutive rows, neither copied nor loaded."""
        return SampleArrays(
            patches=view_of(self.patches, rows),
            positions=self.positions[rows],
            labels=None if self.labels is None else self.labels[rows],
            targets=None if self.targets is None else self.targets[rows],
            stored=self.stored and self.stored._replace(rows=rows),
        )

    def as_fields(self) -> dict[str, Any]:
        """As a `Sample` takes them."""
        fields = self._asdict()
        fields["_stored"] = fields.pop("stored")
        return fields


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Patches and where they came from. NumPy takes it for its `patches`."""

    patches: Array
    """(n, d), each flattened in (height, width, channel) order."""
    positions: Array
    """(n, 3): image index, top row, left column. For clips, (n, 4): clip, frame, top, left."""
    labels: Array | None
    """(n,) integers, if the images have labels. -1 is unlabelled."""
    targets: Array | None
    """(n, r h, r w), as they are stored, with a last axis if there are several channels."""
    classes: list[str] | None
    """The name of each label."""
    skipped: list[dict[str, str]]
    """The source and the reason, for each that could give no patch."""
    _names: ImageNames
    _extents: Array | None
    """Each image's size as it was sampled, if that is known."""
    _splits: dict[str, slice]
    _stored: StoredRows | None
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

    @property
    def tiles(self) -> Array:
        """The patches as (n, h, w, c), or (n, t, h, w, c), without a copy."""
        shape = self._tile_shape
        if shape is None:
            raise PatchwhiteError(
                "the pca methods give coefficients, which are not laid out as pixels: use patches, or method 'zca'"
            )
        if isinstance(self.patches, np.ndarray):
            return self.patches.reshape(len(self), *shape)
        return _LazyRows(self.patches, range(len(self)), shape)

    @property
    def _tile_shape(self) -> Shape | None:
        """None if the rows are not pixels."""
        return self._preprocessing.shape

    @property
    def _arrays(self) -> SampleArrays:
        return SampleArrays(self.patches, self.positions, self.labels, self.targets, self._stored)

    def _part(self, rows: slice) -> Self:
        return replace(self, **self._arrays.some(rows).as_fields(), _splits={})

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
    if isinstance(patches, np.ndarray):
        return patches[rows]
    return _LazyRows(patches, range(rows.start, rows.stop), patches.shape[1:])


class _LazyRows:
    """Consecutive rows of a Zarr array, each in some shape. The array would load them if it were sliced."""

    def __init__(self, array: Any, rows: range, row_shape: Shape) -> None:
        self._array = array
        self._rows = rows
        self.shape = (len(rows), *row_shape)
        self.dtype = array.dtype
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows, *within = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, int | np.integer):
            return self._array[self._rows[rows]].reshape(self.shape[1:])[*within]
        if isinstance(rows, slice) and (some := self._rows[rows]).step > 0:
            taken = self._array[some.start : some.stop : some.step]
        else:
            taken = self._array[np.arange(self._rows.start, self._rows.stop)[rows]]
        return taken.reshape(-1, *self.shape[1:])[:, *within]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)
