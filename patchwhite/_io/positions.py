"""Positions that the user gives, to cut the same places from other images."""

from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers
from patchwhite._errors import PatchwhiteError, by


def checked_positions(given: Any, extents: Array, patch: Shape) -> Array:
    """From an array, a result, a .npy file or an output folder. `extents` has a row for each image."""
    if isinstance(given, str):
        from patchwhite._io.formats.array_files import read_array

        path = Path(given).expanduser()
        given = read_array(path / "positions.npy" if path.is_dir() else path, None)
    positions = as_numbers(getattr(given, "positions", given), "positions")
    if positions.shape[1:] != (1 + len(patch),) or not len(positions) or positions.dtype.kind not in "iu":
        raise PatchwhiteError(
            f"positions must be (n, {1 + len(patch)}) integers, as a result with {by(patch)} patches has them, "
            f"not {positions.dtype} {positions.shape}"
        )
    positions = positions.astype(np.int64)
    images, starts = positions[:, 0], positions[:, 1:]
    if images.min() < 0 or images.max() >= len(extents):
        raise PatchwhiteError(
            f"positions names images {images.min()} to {images.max()}, and there are {len(extents):,}: "
            "give as many as they were drawn from, in the same order"
        )
    for position in positions[((starts < 0) | (starts + patch > extents[images])).any(axis=1)][:1].tolist():
        raise PatchwhiteError(
            f"positions has {position}, which puts a {by(patch)} patch outside that image of "
            f"{by(extents[position[0]])}: give images of the same sizes, and the same patch_size and downscale"
        )
    return positions
