"""What every reader gives: the layout of some images now, from a header, and their pixels when asked."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from patchwhite._arrays import Array, Curve, Shape, padded_stack
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.files import File, Files
from patchwhite._names import IN_MEMORY

Region = tuple[slice, ...]
"""A slice with a start and a stop for each axis of an image's extent."""

ARRAY = "array"  # the name of images in memory
OTHER_SIZE = "its pixels do not have the size that its header gives"
NO_STORED_FRAMES = "an animation shows colors, and not its palette's indices: save the frames as a TIFF or an array"
LAYOUTS_KEPT = 4096  # by each cache of layouts: enough for a dataset of mixed sizes


class ReadOptions(NamedTuple):
    """The settings that decide how a file's contents become images."""

    color: str = "gray"
    axes: str | None = None
    variable: str | None = None
    luma: bool = False
    """Whether only gray is wanted of the stored colors, so that a decoder may give its own luma plane."""
    clips: bool = False
    """Whether patches have three sides. A file's frames, pages or slices are then wanted, all in one layout."""
    linear: bool = False
    """Whether the pixels will be decoded to linear light, so that their `curve` is needed."""
    as_stored: bool = False
    """Whether these are targets, of which the stored numbers are wanted: a palette's indices, and not its colors."""
    stacked: bool = False
    """For targets, whether an array holds those of several images."""
    fitted_axes: str | None = None
    fitted_variable: str | None = None
    """What an applied model was fitted with. They count only for data that are not plain without them."""
    fitted_extent: Shape = ()


class Stored(NamedTuple):
    """Pixels as their file holds them, upright."""

    pixels: Array
    """(images, *extent, channels)"""
    alpha: bool = False
    """Whether the last channel is opacity."""
    valid: Array | None = None
    """(images, *extent), where the file itself marks pixels as missing."""
    marked: Callable[[], Array] | None = None
    """For a mask: (images, *extent), where it is set, if that is not just where it shows anything but black."""
    padded: Array | None = None
    """(images, axes): each image's own extent, if some are padded at their ends to that of the stack."""

    def changed(self, change: Callable[[Array], Array]) -> Stored:
        """The same with each of its arrays indexed or reshaped alike."""
        valid, marked = None if self.valid is None else change(self.valid), self.marked
        return Stored(change(self.pixels), self.alpha, valid, marked and (lambda: change(marked())))

    @staticmethod
    def joined(parts: Sequence[Stored], axis: int = 0) -> Stored:
        if len(parts) == 1:
            return parts[0]
        valid = None
        if any(part.valid is not None for part in parts):
            valid = np.concatenate([part._validity() for part in parts], axis)
        return Stored(np.concatenate([part.pixels for part in parts], axis), parts[0].alpha, valid)

    @staticmethod
    def stacked(parts: list[Stored]) -> Stored:
        """The images of all the parts. Those that are smaller than others are padded."""
        if len(parts) == 1:
            return parts[0]
        kinds = {(part.pixels.shape[-1], part.alpha) for part in parts}
        if len(kinds) > 1:
            fewest = min(channels for channels, _ in kinds)
            parts = [part._without_alpha(fewest) for part in parts]
        pixels, valid, padded = padded_stack([part.pixels for part in parts]), None, None
        if any(part.valid is not None for part in parts):
            valid = padded_stack([part._validity() for part in parts])
        if any(part.padded is not None or part.pixels.shape[1:] != pixels.shape[1:] for part in parts):
            padded = np.concatenate([part.extents() for part in parts])
        return Stored(pixels, parts[0].alpha, valid, padded=padded)

    def extents(self) -> Array:
        """(images, axes)"""
        return _like_extents(self.pixels.shape) if self.padded is None else self.padded

    def _without_alpha(self, channels: int) -> Stored:
        """Its first channels, with what is transparent marked as not valid."""
        valid = self._validity() & (self.pixels[..., -1] != 0) if self.alpha else self.valid
        return Stored(self.pixels[..., :channels], valid=valid, padded=self.padded)

    def _validity(self) -> Array:
        return _all_true(self.pixels.shape[:-1]) if self.valid is None else self.valid


@lru_cache(maxsize=4096)
def _all_true(shape: Shape) -> Array:
    return np.broadcast_to(True, shape)


@lru_cache(maxsize=4096)
def _like_extents(shape: Shape) -> Array:
    return np.broadcast_to(shape[1:-1], (shape[0], len(shape) - 2))


Reader = Callable[[File, Array, Region | None], Stored]
"""Decodes a file's images of these ascending indices: whole, or just a region if their layout has chunks."""


@dataclass(frozen=True, slots=True)
class Layout:
    """One image, or a stack of like ones, without its file. Equal layouts are shared, so a file costs little memory."""

    shape: Shape
    """Images, the axes of their extent, and stored channels."""
    dtype: np.dtype
    """Of the pixels that `read` gives."""
    read: Reader
    _: KW_ONLY
    full_scale: float | None = None
    """The stored value that becomes 1, where the file declares one."""
    multiband: bool = False
    """Whether the channels are something other than gray or RGB, with or without alpha."""
    all_valid: bool = True
    """False if the pixels may turn out transparent, marked as missing, or not finite."""
    chunks: Shape | None = None
    """The extent of the pieces that can be read on their own: ones for a memory map, and None if there are none."""
    curve: Curve | None = None
    """The file's own way to linear light; None if it is sRGB's or not stated, or not needed."""
    profile: str | None = None
    """A short name of the color profile or gamma that the file states; None for sRGB and where it states none."""
    frames: int | None = None
    """If the images are several clips one after the other, how many each has."""

    @property
    def extent(self) -> Shape:
        return self.shape[1:-1]

    def check_depth(self, stored: Stored) -> None:
        if stored.pixels.itemsize != self.dtype.itemsize and self.dtype.kind == "u":
            raise ValueError("its pixels do not have the depth that its header gives")


class Source(NamedTuple):
    """A file's images, or an array's."""

    file: File
    layout: Layout
    first: int | None = None
    """The number in its first image's name; None if the file's name is enough."""
    mask: Source | None = None
    labels: Sequence[Any] = ()
    """One for each image, if it has its own."""
    first_id: int = 0
    key_start: int = IN_MEMORY
    """As in `ImageNames`. A source has its id once it is in a catalog."""
    checksums: Sequence[int] = ()
    """Of each image, if they were taken while a dataset's items were at hand."""

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def n_images(self) -> int:
        return self.layout.shape[0]

    def name_of(self, index: int) -> str:
        return self.name if self.first is None else f"{self.name}[{self.first + index}]"

    def read(self, indices: Array, region: Region | None = None) -> Stored:
        layout = self.layout
        extent = tuple(axis.stop - axis.start for axis in region) if region else layout.extent
        if region and extent == layout.extent:
            region = None
        if region and layout.chunks is None:
            return self.read(indices).changed(lambda array: array[:, *region])
        with decoding(self.name):
            stored = layout.read(self.file, indices, region)
            if stored.pixels.shape[:-1] != (len(indices), *extent):
                raise ValueError(OTHER_SIZE)
            layout.check_depth(stored)
        return stored


class Sources(NamedTuple):
    """Many sources of one image each, in columns."""

    files: Files
    layouts: Sequence[Layout]
    labels: Sequence[Any]
    """None for one that has none of its own."""
    key_starts: Sequence[int]

    @property
    def n_images(self) -> int:
        return len(self.files)

    def name_of(self, index: int) -> str:
        return self.files.at(index).name


class UnreadableError(PatchwhiteError):
    """A file that cannot be decoded: the one kind of fault that on_error = "skip" passes over."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f'cannot read {self.name}: {self.reason}. To go on without it, set on_error to "skip"'


class decoding(AbstractContextManager[None]):
    """Decoders fail in every way there is. Name the file, whichever it was.

    It is a class, like `contextlib.suppress`, since a generator would take a tenth as long as a small picture.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, PatchwhiteError | MemoryError):
            return
        if isinstance(error, FileNotFoundError):
            # Never skipped: on a cluster, that would silently drop whatever one host cannot see.
            raise PatchwhiteError(f"{self.name} is gone, or a worker cannot see it at the same path") from error
        raise UnreadableError(self.name, str(error).rstrip(".") or type(error).__name__) from error
