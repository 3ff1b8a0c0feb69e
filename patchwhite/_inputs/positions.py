"""Positions that the user gives, to cut the same places from other images."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.given_order import agree_in_order, first_out_of_number_order, require_given_order
from patchwhite._inputs.pairing import pair_by_name
from patchwhite._inputs.stems import are_related
from patchwhite._names import ImageNames
from patchwhite._outputs.folder import SUMMARY
from patchwhite._outputs.result_folder import ResultFolder
from patchwhite._sample import Sample
from patchwhite.settings import patch_size

UNCHECKED = "To cut them all the same, give the bare array of positions, or a copy of positions.npy in another folder"


def patch_size_of(positions: Any) -> Shape | None:
    """The sides of the patches that these positions were drawn for; None if they are bare."""
    if isinstance(positions, Sample):
        return positions._preprocessing.shape and positions._preprocessing.shape[:-1]
    folder = _folder_of(positions)
    return patch_size(folder.settings) if folder else None


def _folder_of(given: Any) -> ResultFolder | None:
    """The output folder that is named, or whose positions.npy is."""
    if not isinstance(given, str):
        return None
    path = Path(given).expanduser()
    folder = path.parent if path.name == "positions.npy" else path
    return ResultFolder(folder) if (folder / SUMMARY).is_file() else None


@dataclass(frozen=True)
class Positions:
    """Unless they came as a bare array, they know how they were drawn."""

    rows: Array
    sources: ImageNames | None = None
    extents: Array | None = None
    """Of those images, as they were sampled."""
    downscale: float = 1
    splits: dict[str, slice] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> Positions:
        """The positions in an array, a result, a .npy file or an output folder."""
        if isinstance(given, Sample):
            downscale = given._preprocessing.downscale
            return cls(np.asarray(given.positions), given._names, given._extents, downscale, given._splits)
        if folder := _folder_of(given):
            rows = np.asarray(folder.mapped("positions.npy"))
            return cls(rows, folder.names, folder.extents, folder.settings["downscale"], folder.splits)
        if not isinstance(given, str):
            return cls(as_numbers(given, "positions"))
        from patchwhite._formats.array_files import read_array

        path = Path(given).expanduser()
        return cls(as_numbers(read_array(path / "positions.npy" if path.is_dir() else path, None), "positions"))

    def for_images(self, catalog: Catalog, extents: Array, downscale: float) -> Positions:
        """The same places in these images, which have these `extents` after this `downscale`."""
        if self.sources is None:
            return self
        paired = _pair(catalog, self.sources)
        self._check_sizes(catalog, extents, downscale, paired)
        rows = self.rows.copy()
        rows[:, 0] = np.argsort(paired)[rows[:, 0]]
        return replace(self, rows=rows)

    def _check_sizes(self, catalog: Catalog, extents: Array, downscale: float, paired: Array) -> None:
        drawn = None if self.extents is None else self.extents[paired]
        if drawn is not None and np.array_equal(drawn, extents):
            return
        if self.downscale != downscale:
            raise PatchwhiteError(
                f"the positions were drawn with downscale = {self.downscale}, not {downscale}: set that. {UNCHECKED}"
            )
        if drawn is not None and drawn.shape == extents.shape:
            image = int((drawn != extents).any(axis=1).argmax())
            raise PatchwhiteError(
                f"{catalog.name_of(image)} is {format_shape(extents[image])}, but its positions were drawn from an "
                f"image of {format_shape(drawn[image])}: give images of the same sizes. "
                "To cut larger ones at the same places, give them as targets"
            )

    def check_inside(self, extents: Array, patch: Shape) -> None:
        """Raise unless every patch lies inside its image. `extents` has a row for each image."""
        positions = self.rows
        if positions.shape[1:] != (1 + len(patch),) or not len(positions) or positions.dtype.kind not in "iu":
            raise PatchwhiteError(
                f"positions must be (n, {1 + len(patch)}) integers, "
                f"as a result with {format_shape(patch)} patches has them, "
                f"not {positions.dtype} {positions.shape}"
            )
        images, starts = positions[:, 0].astype(np.int64), positions[:, 1:].astype(np.int64)
        if images.min() < 0 or images.max() >= len(extents):
            raise PatchwhiteError(
                f"positions names images {images.min()} to {images.max()}, and there are {len(extents):,}: "
                "give as many as they were drawn from, in the same order"
            )
        outside = ((starts < 0) | (starts + patch > extents[images])).any(axis=1)
        if outside.any():
            position = positions[outside.argmax()].tolist()
            raise PatchwhiteError(
                f"positions has {position}, which puts a {format_shape(patch)} patch outside that image of "
                f"{format_shape(extents[position[0]])}: give images of the same sizes, "
                "and the same patch_size and downscale"
            )


def _pair(catalog: Catalog, sources: ImageNames) -> Array:
    """For each image, the index of the one that its positions were drawn from."""
    count, names = int(sources.counts.sum()), catalog.names()
    if count != catalog.n_images:
        raise PatchwhiteError(
            f"the positions were drawn from {count:,} images, and there are {catalog.n_images:,}"
            f"{_odd_one(names, sources)}: give one for each of that result's sources. {UNCHECKED}"
        )
    if names.are_paths and sources.are_paths:
        ours, theirs = names.of_images(), sources.of_images()
        if are_related(ours, theirs):
            try:
                return np.array(pair_by_name(ours, theirs, what="source", where="the result of the positions"))
            except PatchwhiteError:
                if not agree_in_order(ours, theirs):  # as they do where a list of folders repeats the same names
                    raise
    # Order holds where both sides are sorted as text, or neither.
    drawn = list(sources)
    place = first_out_of_number_order(drawn)
    if place is None:
        require_given_order(catalog, "positions", "give both the same stems")
    elif names.are_paths and first_out_of_number_order(list(names)) is None:
        raise PatchwhiteError(
            f"the positions would be paired in order, but their images were sorted as text, with {drawn[place]} before "
            f"{drawn[place + 1]}, and these are not: give both the same stems, or the same order. {UNCHECKED}"
        )
    return np.arange(count)


def _odd_one(names: ImageNames, sources: ImageNames) -> str:
    """For a message: an image of the longer side whose stem the other side lacks."""
    fewer, more = sorted((names.of_images(), sources.of_images()), key=len)
    stems = {(each.stem, each.number) for each in fewer}
    odd = next((each for each in reversed(more) if (each.stem, each.number) not in stems), more[-1])
    return f", so some have no partner, such as {odd.name}"
