"""Patches back into an image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, Shape, as_numbers, spans
from patchwhite._errors import PatchwhiteError, by
from patchwhite._threads import in_order
from patchwhite.settings import patch_size as sides_of
from patchwhite.settings import resolve
from patchwhite.stages.sample import over_windows

VALUES_AT_ONCE = 2**22


def reassemble(
    patches: ArrayLike, positions: ArrayLike, image_shape: Sequence[int], patch_size: int | tuple[int, int] = 16
) -> Array:
    """Put one image's patches back, averaging where they overlap. Pixels that none covers are NaN.

    `patches` are (n, d) or (n, h, w[, c]). `positions` are (n, 3), as `sample` and `run` give them, or
    (n, 2) of top and left. `image_shape` is (height, width[, channels]).

    >>> reassemble([[1, 2], [4, 5]], [[0, 0], [0, 1]], (1, 3), patch_size=(1, 2))
    array([[1., 3., 5.]])
    """
    patch = sides_of(resolve({"patch_size": patch_size}))
    rows = as_numbers(patches, "patches")
    channels = _channels(rows, image_shape, patch)
    tops, lefts = _corners(positions, len(rows), image_shape, patch)
    rows = rows.reshape(len(rows), -1).astype(np.result_type(rows, np.float32), copy=False)
    order = np.argsort(tops, kind="stable")

    def add_up(some: slice) -> tuple[int, Array]:
        chosen = order[some]
        block = rows[chosen[0] : chosen[-1] + 1] if (np.diff(chosen) == 1).all() else rows[chosen]
        top = tops[chosen[0]]
        return top, _summed(block, tops[chosen] - top, lefts[chosen], patch, image_shape[1], channels)

    image = np.zeros((image_shape[0], image_shape[1], channels), rows.dtype)
    with in_order(add_up, spans(len(rows), max(1, VALUES_AT_ONCE // rows.shape[1]))) as bands:
        for top, band in bands:
            image[top : top + len(band)] += band
    cover = _cover(tops, lefts, image_shape, patch)[..., None]
    with np.errstate(invalid="ignore"):
        image /= cover
    return image.reshape(image_shape)


def _summed(rows: Array, tops: Array, lefts: Array, patch: Shape, width: int, channels: int) -> Array:
    """The sum of these patches over the band of the image that they lie in."""
    from scipy.sparse import csc_array

    # A sparse product adds whole patch lines that start on the same pixel; then they are spread sideways.
    used = np.bincount(lefts) > 0
    starts, columns = np.flatnonzero(used), (np.cumsum(used) - 1)[lefts]
    height, lines = tops[-1] + patch[0], rows.reshape(len(rows) * patch[0], -1)
    below = np.arange(patch[0], dtype=np.int32) * np.int32(len(starts))
    targets = ((tops * len(starts) + columns).astype(np.int32)[:, None] + below).ravel()
    adder = csc_array(
        (np.ones(len(lines), rows.dtype), targets, np.arange(len(lines) + 1, dtype=np.int32)),
        shape=(height * len(starts), len(lines)),
    )
    sums = (adder @ lines).reshape(height, len(starts), patch[1], channels)
    band = np.zeros((width, height, channels), rows.dtype)
    for shift, column in enumerate(sums.transpose(2, 1, 0, 3)):
        band[starts + shift] += column
    return band.swapaxes(0, 1)


def _cover(tops: Array, lefts: Array, shape: Sequence[int], patch: Shape) -> Array:
    """How many patches lie over each pixel."""
    height, width = shape[0] + patch[0] - 1, shape[1] + patch[1] - 1
    corners = np.bincount((tops + patch[0] - 1) * width + lefts + patch[1] - 1, minlength=height * width)
    return over_windows(corners.astype(np.float32).reshape(height, width), patch, np.add)


def _channels(rows: Array, image_shape: Sequence[int], patch: Shape) -> int:
    if len(image_shape) not in (2, 3):
        raise PatchwhiteError(f"image_shape must be (height, width[, channels]), not {tuple(image_shape)}")
    channels = image_shape[2] if len(image_shape) == 3 else 1
    size = patch[0] * patch[1] * channels
    if not rows.size or rows.shape[1:] not in [(size,), (*patch, channels), (*patch, *image_shape[2:])]:
        raise PatchwhiteError(
            f"patches of shape {rows.shape} do not match patch_size {by(patch)} and image_shape "
            f"{tuple(image_shape)}, which need (n, {size})"
        )
    return channels


def _corners(positions: ArrayLike, count: int, shape: Sequence[int], patch: Shape) -> tuple[Array, Array]:
    places = as_numbers(positions, "positions")
    if places.shape not in [(count, 2), (count, 3)] or places.dtype.kind not in "iu":
        raise PatchwhiteError(f"positions must be ({count}, 3) integers, not {places.dtype} {places.shape}")
    if places[0].size == 3 and (places[:, 0] != places[0, 0]).any():
        raise PatchwhiteError("these patches come from several images: choose one by positions[:, 0] == i")
    tops, lefts = places[:, -2].astype(np.int64), places[:, -1].astype(np.int64)
    if min(tops.min(), lefts.min()) < 0 or tops.max() + patch[0] > shape[0] or lefts.max() + patch[1] > shape[1]:
        raise PatchwhiteError(f"some positions put a {by(patch)} patch outside image_shape {tuple(shape)}")
    return tops, lefts
