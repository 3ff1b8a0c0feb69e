"""Names for the arrays that every layer passes around, and how they are cut into blocks."""

import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patchwhite._errors import PatchwhiteError

Array = NDArray[Any]
Shape = tuple[int, ...]
Values = Any
"""A NumPy array or a PyTorch tensor, in a formula that serves both."""
Curve = Callable[[Array], Array]
"""From (..., channels) floats in 0-1, as encoded, to linear light. It is hashable, and it pickles."""

BLOCK_VALUES = 2**19  # 2 MB of float32: a block stays in cache between the steps that touch it
IN_CACHE = 2**16  # values, for work that is only a few quick passes


def block_rows(width: int) -> int:
    """How many rows of this width are worked on at once."""
    # Wide rows outgrow the cache: with fewer, adding up the d x d products would rival computing them.
    return max(BLOCK_VALUES // max(width, 16), min(8 * width, 8192))


def spans(stop: int, size: int, start: int = 0) -> list[slice]:
    """Consecutive slices of at most `size` that cover start..stop."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def run_of(indices: Array) -> slice | Array:
    """Consecutive indices as a slice, which makes a view and not a copy."""
    first, last = int(indices[0]), int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


def runs_of(values: ArrayLike) -> list[tuple[Any, slice]]:
    """Each run of equal values: the value, and where it is.

    >>> runs_of([7, 7, 2])
    [(7, slice(0, 2, None)), (2, slice(2, 3, None))]
    """
    array = np.asarray(values)
    starts = np.flatnonzero(changes(array))
    return list(zip(array[starts].tolist(), slices_from(starts, len(array)), strict=True))


def places_in_runs(lengths: Array) -> Array:
    """For each item of runs of these lengths, its place in its run.

    >>> places_in_runs(np.array([2, 3]))
    array([0, 1, 0, 1, 2])
    """
    return np.asarray(np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths))


def changes(values: Array) -> Array:
    """Whether each value differs from that before it along the first axis. The first ones do."""
    differs = np.ones(values.shape, bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def slices_from(starts: Array, stop: int) -> list[slice]:
    """The slices that begin at these ascending places, each ending where the next begins."""
    return list(starmap(slice, pairwise([*starts.tolist(), stop])))


def transposed(matrix: Array) -> Array:
    """A contiguous copy of the transpose. Band by band, a large one takes a fraction of the time."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for rows in spans(len(matrix), max(16, IN_CACHE // matrix.shape[1])):
        result[:, rows] = matrix[rows].T
    return result


def joined(parts: list[Array]) -> Array:
    """One after the other. A single part is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def padded_stack(parts: list[Array]) -> Array:
    """One after the other. Where their later axes differ in length, the shorter are padded with zeros at the end.

    >>> padded_stack([np.array([[1, 2]]), np.array([[3]])])
    array([[1, 2],
           [3, 0]])
    """
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) == 1:
        return joined(parts)
    stack = np.zeros((sum(map(len, parts)), *map(max, *shapes, strict=True)), parts[0].dtype)
    first = 0
    for part in parts:
        stack[first:][_corner(part.shape)] = part
        first += len(part)
    return stack


@lru_cache(maxsize=4096)
def _corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def within(extents: Array, shape: Shape) -> Array:
    """(n, *shape): whether each place of a padded stack lies within these (n, axes) extents.

    >>> within(np.array([[1], [2]]), (2,))
    array([[ True, False],
           [ True,  True]])
    """
    inside = np.ones((len(extents), *shape), bool)
    for axis, lengths in enumerate(extents.T):
        across = [1 + other for other in range(len(shape)) if other != axis]
        inside &= np.expand_dims(np.arange(shape[axis]) < lengths[:, None], across)
    return inside


def peek(rows: Array, most: int = 24) -> Array:
    """A few evenly spaced rows: enough to tell the scale of a block at next to no cost."""
    return rows[:: max(1, len(rows) // most)]


def as_numbers(data: ArrayLike, name: str) -> Array:
    """`data` as an array of real numbers, without a copy where it is one already."""
    if type(data) is np.ndarray and data.dtype.kind in "buif":
        return data
    if hasattr(data, "recordmask") and np.ma.is_masked(data):  # numpy.ma is slow to import
        raise PatchwhiteError(f"{name} has masked values: fill them in, or leave their rows out")
    try:
        array = np.asarray(from_tensor(data))
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise PatchwhiteError(f"{name} is not an array of numbers: {str(error)[:200]}") from error
    if array.dtype.kind not in "buif":
        raise PatchwhiteError(f"{name} holds {array.dtype} values; it must hold real numbers")
    return array


def is_tensor(data: object) -> bool:
    return hasattr(data, "detach") and hasattr(data, "cpu")


def namespace_of(values: Values) -> Any:
    """The module whose functions take these values: numpy or torch."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def from_tensor(data: Any) -> Any:
    """A PyTorch tensor as an array, wherever it lives. NumPy has no bfloat16, so that becomes float32."""
    if not is_tensor(data):
        return data
    return (data.float() if "bfloat" in str(data.dtype) else data).numpy(force=True)


def float_type(array: Array) -> np.dtype:
    """The type that a matrix is whitened in: float32 stays, and anything else becomes float64."""
    return np.dtype(np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64)


def refuse_non_finite(rows: Array, first_row: int = 0) -> None:
    finite = np.isfinite(rows)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        raise PatchwhiteError(
            f"the value at row {first_row + row}, column {column} (counting from 0) is {rows[row, column]}: "
            "NaN and infinite values cannot be whitened, so fill it in or leave its row out"
        )
