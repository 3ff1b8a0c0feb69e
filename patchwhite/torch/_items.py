"""From some of a sample's rows to a dataset's items, and from those to a loader's batch."""

from collections.abc import Sequence
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from patchwhite._arrays import Array, Shape
from patchwhite._sample import SampleArrays

LARGE_ROW = 8192  # values: from here on, gathering rows before turning them costs more than a loop


class _Item(tuple[Any, ...]):
    """A patch with its label or its target."""

    __slots__ = ()


class _Items(list[_Item]):
    """Items that are views of whole columns, so that a loader need not stack them again."""

    def __init__(self, columns: list[Tensor]) -> None:
        # Labels are plain numbers, as other datasets give them.
        cells = [column.tolist() if column.ndim == 1 else column.unbind() for column in columns]
        super().__init__(map(_Item, zip(*cells, strict=True)))
        self.columns = columns
        self._as_made = tuple(self)

    @property
    def is_unchanged(self) -> bool:
        return len(self) == len(self._as_made) and all(map(is_, self, self._as_made, strict=True))


def _collate_items(items: Sequence[_Item], *, collate_fn_map: Any = None) -> list[Any]:
    if isinstance(items, _Items) and items.is_unchanged:
        return items.columns
    return [collate(column, collate_fn_map=collate_fn_map) for column in zip(*items, strict=True)]


default_collate_fn_map[_Item] = _collate_items  # the way that `default_collate` documents for one's own types


def items_at(arrays: SampleArrays, rows: Array, tile_shape: Shape | None) -> list[Any]:
    """An item for each of these rows. They are copies, so changing them changes nothing else."""
    n_sides = arrays.positions.shape[1] - 1
    columns = [_copy_of(arrays.patches, rows, tile_shape or arrays.patches.shape[1:], n_sides)]
    if arrays.labels is not None:
        columns.append(_copy_of(arrays.labels, rows, (), n_sides))
    if arrays.targets is not None:
        columns.append(_copy_of(arrays.targets, rows, arrays.targets.shape[1:], n_sides))
    return list(columns[0].unbind()) if len(columns) == 1 else _Items(columns)


def _copy_of(array: Any, rows: Array, shape: Shape, n_sides: int) -> Tensor:
    """These rows, each of this shape, with any channels moved to the front."""
    if not isinstance(array, np.ndarray):  # Zarr, which is best asked just once
        array, rows = np.asarray(array[rows]), np.arange(len(rows))
    stored = np.asarray(array).reshape(len(array), *shape)
    if len(shape) <= n_sides:
        return torch.from_numpy(stored.take(rows, axis=0))
    copy = np.empty((len(rows), shape[-1], *shape[:-1]), stored.dtype)
    channels_first = np.moveaxis(stored, -1, 1)
    if stored[0].size < LARGE_ROW:
        copy[...] = np.moveaxis(stored.take(rows, axis=0), -1, 1)
    else:
        for place, row in enumerate(rows.tolist()):
            copy[place] = channels_first[row]
    return torch.from_numpy(copy)
