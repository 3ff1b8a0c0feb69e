"""Positions that the user gives, to cut the same places from other images."""

import json
import tomllib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape, as_numbers
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._formats.source import ARRAY
from patchwhite._names import ImageNames
from patchwhite._outputs.folder import SUMMARY

UNCHECKED = "To cut them all the same, give the bare array of positions, or a copy of positions.npy in another folder"


@dataclass(frozen=True)
class Positions:
    """Unless they came as a bare array, they know how they were drawn."""

    rows: Array
    sources: list[str] | None = None
    downscale: float | None = None
    splits: dict[str, slice] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> Positions:
        """The positions in an array, a result, a .npy file or an output folder."""
        if hasattr(given, "positions"):
            return cls(np.asarray(given.positions), given.sources, given._preprocessing.downscale, given._splits)
        if not isinstance(given, str):
            return cls(as_numbers(given, "positions"))
        from patchwhite._formats.array_files import read_array

        path = Path(given).expanduser()
        path = path / "positions.npy" if path.is_dir() else path
        rows = as_numbers(read_array(path, None), "positions")
        if path.name != "positions.npy" or not path.with_name(SUMMARY).exists():
            return cls(rows)
        try:
            summary, sources = (json.loads(path.with_name(name).read_bytes()) for name in (SUMMARY, "sources.json"))
            config = tomllib.loads(path.with_name("config.toml").read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise PatchwhiteError(f"the output folder of {path} is incomplete ({error}). {UNCHECKED}") from error
        splits = {name: slice(*ends) for name, ends in summary.get("splits", {}).items()}
        return cls(rows, sources, config.get("downscale", 1), splits)

    def check_pairs(self, images: ImageNames, downscale: float) -> None:
        """Raise unless these are the images that the positions are for. They are paired by their order."""
        if self.sources is None:
            return
        names = list(images)
        if len(self.sources) != len(names):
            raise PatchwhiteError(
                f"the positions were drawn from {len(self.sources):,} images, and there are {len(names):,}: "
                f"give one for each of that result's sources, in the same order. {UNCHECKED}"
            )
        theirs, ours = _places_by_stem(self.sources), _places_by_stem(names)
        if shifted := [place for stem, place in ours.items() if theirs.get(stem, place) != place]:
            raise PatchwhiteError(
                f"{names[shifted[0]]} would get the positions of {self.sources[shifted[0]]}, and not those of the "
                f"image with its own name: give the same images on both sides. {UNCHECKED}"
            )
        if self.downscale != downscale:
            raise PatchwhiteError(
                f"the positions were drawn with downscale = {self.downscale}, not {downscale}: set that. {UNCHECKED}"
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


def _places_by_stem(names: list[str]) -> dict[str, int]:
    """The place of each file whose name, without folder and suffix, occurs once."""
    stems = [PurePath(name).stem for name in names]
    uses = Counter(stems)
    return {stem: place for place, stem in enumerate(stems) if uses[stem] == 1 and not stem.startswith(ARRAY)}
