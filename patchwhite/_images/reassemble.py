"""Patches back into an image."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, Shape, as_numbers, spans
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._resolving import resolve
from patchwhite._threads import in_order
from patchwhite.settings import patch_size as sides_of
from patchwhite.stages.sample import over_windows

VALUES_AT_ONCE = 2**22


def reassemble(
    patches: ArrayLike, positions: ArrayLike, image_shape: Sequence[int], patch_size: int | Shape = 16
) -> Array:
    """Put one image's patches back, averaging where they overlap. Pixels that none covers are NaN.

    `patches` are (n, d) or (n, h, w[, c]). `positions` are (n, 3), as `sample` and `run` give them, or
    (n, 2) of top and left. `image_shape` is (height, width[, channels]).
    With a three-sided `patch_size`, frames come first in all of these.

    >>> reassemble([[1, 2], [4, 5]], [[0, 0], [0, 1]], (1, 3), patch_size=(1, 2))
    array([[1., 3., 5.]])
    """
    patch = sides_of(resolve({"patch_size": patch_size}))
    rows = as_numbers(patches, "patches")
    channels = _channels(rows, image_shape, patch)
    corners = _corners(positions, len(rows), image_shape, patch)
    rows = rows.reshape(len(rows) * math.prod(patch[:-2]), -1).astype(np.result_type(rows, np.float32), copy=False)
    tops, lefts, height, width = corners[:, -2], corners[:, -1], *image_shape[len(patch) - 2 : len(patch)]
    if len(patch) == 3:  # a clip is its frames one below the other, and a patch is one flat patch in each of some
        tops, lefts = ((corners[:, :1] + np.arange(patch[0])) * height + tops[:, None]).ravel(), lefts.repeat(patch[0])
        height, patch = image_shape[0] * height, patch[1:]
    order = np.argsort(tops, kind="stable")

    def add_up(some: slice) -> tuple[int, Array]:
        chosen = order[some]
        block = rows[chosen[0] : chosen[-1] + 1] if (np.diff(chosen) == 1).all() else rows[chosen]
        top = tops[chosen[0]]
        return top, _summed(block, tops[chosen] - top, lefts[chosen], patch, width, channels)

    image = np.zeros((height, width, channels), rows.dtype)
    with in_order(add_up, spans(len(rows), max(1, VALUES_AT_ONCE // rows.shape[1]))) as bands:
        for top, band in bands:
            image[top : top + len(band)] += band
    cover = _cover(tops, lefts, (height, width), patch)[..., None]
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
    if len(image_shape) - len(patch) not in (0, 1):
        sides = "frames, " if len(patch) == 3 else ""
        raise PatchwhiteError(f"image_shape must be ({sides}height, width[, channels]), not {tuple(image_shape)}")
    channels = math.prod(image_shape[len(patch) :])
    size = math.prod(patch) * channels
    if not rows.size or rows.shape[1:] not in [(size,), (*patch, channels), (*patch, *image_shape[len(patch) :])]:
        raise PatchwhiteError(
            f"patches of shape {rows.shape} do not match patch_size {format_shape(patch)} and image_shape "
            f"{tuple(image_shape)}, which need (n, {size})"
        )
    return channels


def _corners(positions: ArrayLike, count: int, shape: Sequence[int], patch: Shape) -> Array:
    places, axes = as_numbers(positions, "positions"), len(patch)
    if places.shape not in [(count, axes), (count, axes + 1)] or places.dtype.kind not in "iu":
        raise PatchwhiteError(f"positions must be ({count}, {axes + 1}) integers, not {places.dtype} {places.shape}")
    if places[0].size > axes and (places[:, 0] != places[0, 0]).any():
        raise PatchwhiteError("these patches come from several images: choose one by positions[:, 0] == i")
    corners = np.asfortranarray(places[:, -axes:], np.int64)
    if corners.min() < 0 or (corners.max(axis=0) + patch > shape[:axes]).any():
        raise PatchwhiteError(f"some positions put a {format_shape(patch)} patch outside image_shape {tuple(shape)}")
    return corners
