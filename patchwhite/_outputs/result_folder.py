"""Reading an output folder that holds patches, of any released version."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array, changes
from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._names import ImageNames
from patchwhite._outputs.folder import FOLDER_VERSION, SUMMARY, ZARR, identity_of
from patchwhite._resolving import resolve
from patchwhite._sample import SampleArrays, StoredRows
from patchwhite.settings import Settings


class ResultFolder:
    """What `run` or `sample` wrote. Each part is read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._identity = identity_of(path / SUMMARY)
        if self._identity is None:
            raise PatchwhiteError(f"{path} holds no result, since it has no {SUMMARY}: give a folder that out= named")
        with self.reading():
            self.summary: dict[str, Any] = json.loads((path / SUMMARY).read_bytes())
            if (version := self.summary["format_version"]) > FOLDER_VERSION:
                raise PatchwhiteError(
                    f"{path} has format version {version}, and this patchwhite reads up to {FOLDER_VERSION}: "
                    "upgrade patchwhite"
                )
            self.files = set(self.summary["files"])

    @property
    def has_patches(self) -> bool:
        return "positions.npy" in self.files

    @property
    def is_whitened(self) -> bool:
        return "method" in self.summary

    @property
    def applied_model(self) -> bool:
        """Whether its model was given, and not fitted on its images."""
        return "model" in self._config

    @cached_property
    def settings(self) -> Settings:
        with self.reading():
            return resolve({name: value for name, value in self._config.items() if name != "model"})

    @cached_property
    def names(self) -> ImageNames:
        with self.reading():
            return ImageNames.of_texts(json.loads((self.path / "sources.json").read_bytes()))

    @cached_property
    def splits(self) -> dict[str, slice]:
        with self.reading():
            return {name: slice(start, stop) for name, (start, stop) in self.summary.get("splits", {}).items()}

    @cached_property
    def extents(self) -> Array | None:
        """Of each image as it was sampled; None if the folder is too old to tell."""
        with self.reading():
            return extents_in(self.summary["image_sizes"]) if "image_sizes" in self.summary else None

    def arrays(self) -> SampleArrays:
        """Read only, and not loaded."""
        with self.reading():
            patches = open_patches(self.path, zarr=ZARR in self.files)
            labels = self.mapped("labels.npy") if "labels.npy" in self.files else None
            targets = self.mapped("targets.npy") if "targets.npy" in self.files else None
            positions, count = self.mapped("positions.npy"), self.summary["n_patches"]
            if any(each.shape[0] != count for each in (patches, positions, labels, targets) if each is not None):
                raise ValueError(f"its arrays do not all have {count:,} rows")
        stored = StoredRows(self.path.absolute(), self._identity, slice(0, count))
        return SampleArrays(patches, positions, labels, targets, stored)

    def mapped(self, name: str) -> Array:
        with self.reading():
            return np.lib.format.open_memmap(self.path / name, "r")

    @cached_property
    def _config(self) -> dict[str, Any]:
        with self.reading():
            return tomllib.loads((self.path / "config.toml").read_text("utf-8"))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever makes no sense within this block counts as damage to the folder."""
        try:
            yield
        except PatchwhiteError:
            raise
        except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise PatchwhiteError(
                f"the output folder {self.path} is incomplete or damaged ({error}): restore it, or make it again"
            ) from error
        if identity_of(self.path / SUMMARY) != self._identity:
            raise PatchwhiteError(f"{self.path} was replaced while it was read: try again")


def map_again(stored: StoredRows) -> SampleArrays:
    """The same rows in another process. It raises if the folder now holds others."""
    if identity_of(stored.folder / SUMMARY) != stored.identity:
        raise PatchwhiteError(f"{stored.folder} was replaced or removed after this result was made: load it again")
    return ResultFolder(stored.folder).arrays().some(stored.rows)


def open_patches(folder: Path, *, zarr: bool) -> Any:
    if zarr:
        from patchwhite._outputs.zarr_rows import open_zarr

        return open_zarr(folder / ZARR)
    return np.lib.format.open_memmap(folder / "patches.npy", "r")


def extents_as_text(extents: Array) -> str:
    """Each image's size, with a count where several that follow each other have the same.

    >>> extents_as_text(np.array([[32, 32], [32, 32], [20, 45]]))
    '32x32*2 20x45'
    """
    starts = np.flatnonzero(changes(extents).any(axis=1))
    runs = zip(extents[starts].tolist(), np.diff(starts, append=len(extents)).tolist(), strict=True)
    return " ".join(format_shape(extent) + (f"*{count}" if count > 1 else "") for extent, count in runs)


def extents_in(text: str) -> Array:
    """The reverse."""
    runs = [run.partition("*") for run in text.split()]
    extents = np.array([size.split("x") for size, _, _ in runs]).astype(np.int64)
    return extents.repeat([int(count or 1) for _, _, count in runs], axis=0)
