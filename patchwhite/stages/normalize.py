"""Stage 2: what is done to each patch on its own, such as removing its mean.

The formulas take (..., d) rows whose channels vary fastest, as NumPy arrays or PyTorch tensors.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import BLOCK_VALUES, Array, Shape, Values, as_numbers, float_type, namespace_of
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._threads import by_blocks


def remove_mean(patches: ArrayLike, channels: int = 1) -> Array:
    """Subtract each patch's own mean, or with `channels` one mean for each of that many interleaved channels.

    Takes (n, d) rows or (n, h, w[, c]) tiles, and gives (n, d) rows. A single row stays single.

    >>> remove_mean([[1, 2, 3, 6]]), remove_mean([[1, 2, 3, 6]], channels=2)
    (array([[-2., -1.,  0.,  3.]]), array([[-1., -2.,  1.,  2.]]))
    """
    given = as_numbers(patches, "patches")
    rows = given.reshape(1, -1) if given.ndim < 2 else given.reshape(len(given), math.prod(given.shape[1:]))
    if channels < 1 or not rows.shape[1] or rows.shape[1] % channels:
        raise PatchwhiteError(f"patches of shape {given.shape} do not have {channels} channel(s)")
    centered = normalize_by_blocks(lambda block, out: subtract_mean(block, channels, out), rows)
    return centered[0] if given.ndim < 2 else centered


def normalize_by_blocks(normalize: Callable[[Array, Array], Array], rows: Array) -> Array:
    """A new array of floats, which `normalize(block, out)` has filled on threads."""
    out = np.empty(rows.shape, float_type(rows))
    if rows.size <= BLOCK_VALUES:  # done before a thread would have started
        return normalize(rows.astype(out.dtype, copy=False), out)
    by_blocks(lambda block: normalize(rows[block].astype(out.dtype, copy=False), out[block]), *rows.shape)
    return out


def subtract_mean(rows: Values, n_means: int, out: Values = None) -> Values:
    """The rows less their own means: one for a whole row, or one for each of `n_means` channels."""
    means = patch_means(rows, n_means)
    return rows - means if out is None else namespace_of(rows).subtract(rows, means, out=out)


def patch_means(rows: Values, n_means: int) -> Values:
    """Each row's mean, or each of its channels' means, in a shape that broadcasts against the rows."""
    pixels = rows.shape[-1] // n_means
    if not isinstance(rows, np.ndarray):
        means = rows.unflatten(-1, (pixels, n_means)).mean(-2)
        return means if n_means == 1 else means.tile(pixels)
    # NumPy's matrix products are several times faster than its `mean`.
    if n_means == 1:
        return (rows.dot(_ones(pixels, rows.dtype)) / pixels)[..., None]
    members = np.tile(np.eye(n_means, dtype=rows.dtype), pixels)
    return (rows @ members.T / pixels) @ members


_ones = lru_cache(maxsize=16)(np.ones)


def patch_variances(rows: Values, n_means: int, ddof: int, level: Values) -> Values:
    """Each row's variance about its own means, as a column.

    It is 0 where it is no more than the rounding of pixels as large as `level`, which dividing would only magnify.
    """
    xp = namespace_of(rows)
    deviations = subtract_mean(rows, n_means)
    variances = xp.linalg.vecdot(deviations, deviations)[..., None] / (rows.shape[-1] - ddof)
    return xp.where(variances <= (2 * xp.finfo(rows.dtype).eps * level) ** 2, 0, variances)


def window_weights(window: object, shape: Shape) -> Array:
    """The (d,) weights of a window's name or array, for patches of these sides and channels."""
    weights = _named_window(window, shape[-3:-1]) if isinstance(window, str) else np.array(window)
    if weights.shape not in (shape[-3:-1], shape[:-1], shape):
        raise PatchwhiteError(
            f"window is {format_shape(weights.shape)}, and a patch is {format_shape(shape[:-1])}: "
            "give one of that shape"
        )
    return np.broadcast_to(weights if weights.ndim == len(shape) else weights[..., None], shape).ravel()


@lru_cache(maxsize=16)
def _named_window(name: str, sides: Shape) -> Array:
    """Round, or elliptic where the sides differ."""
    from skimage.filters import window

    if name == "disk":
        down, across = (np.square((np.arange(side) - (side - 1) / 2) / (side / 2)) for side in sides)
        return np.asarray(down[:, None] + across <= 1, float)
    return np.asarray(window(("gaussian", max(sides) / 4) if name == "gaussian" else name, sides), float)
