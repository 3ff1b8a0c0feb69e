"""What every reader gives: a description of some images now, and their pixels when asked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.axes import arrange


class Stored(NamedTuple):
    """Pixels as their file holds them, upright."""

    pixels: Array
    """(images, height, width, channels)"""
    alpha: bool = False
    """Whether the last channel is opacity."""
    white: float | None = None
    """The top of the range, where the file declares one that its dtype does not tell."""
    valid: Array | None = None
    """(images, height, width), where the file itself marks pixels as missing."""
    marked: Callable[[], Array] | None = None
    """For a mask: (images, height, width), where it is set, if that is not just where it shows anything but black."""


def marked_by_palette(colors: Array, indices: Array) -> Array:
    """Black is the background, wherever it stands in the palette. Without black, the first color is, unless white."""
    shown = np.asarray(colors[..., :3].any(axis=3))
    if not shown.all():
        return shown
    high_bytes = colors[..., :3] >> 8 * (colors.itemsize - 1)  # a TIFF's palette has 16 bits
    return np.asarray((indices != 0) | (high_bytes == 255).all(axis=3))


@dataclass(frozen=True, slots=True)
class Source:
    """A file or an array: one image, or a stack of images of one size."""

    name: str
    shape: tuple[int, int, int, int]
    """Images, height, width and stored channels."""
    read: Callable[[Array], Stored]
    """Decodes the images of these ascending indices. It pickles, so that any worker can call it."""
    multiband: bool = False
    """Whether the channels are something other than gray or RGB, with or without alpha."""
    solid: bool = True
    """False if the pixels may turn out transparent or not finite."""
    mask: "Source | None" = None

    def narrowed(self, indices: Array) -> "Source":
        """The same source, holding no more of an in-memory array than these images need."""
        mask = self.mask and self.mask.narrowed(indices if self.mask.shape[0] > 1 else np.zeros(1, int))
        read = self.read.narrowed(indices) if isinstance(self.read, InMemory) else self.read
        return self if read is self.read and mask is self.mask else replace(self, read=read, mask=mask)


@dataclass(frozen=True)
class InMemory:
    """Reads from an (n, h, w, c) array, or from a list of like arrays of layout `axes`."""

    images: Array | Sequence[Array]
    alpha: bool
    axes: str = "HWC"
    first: int = 0

    def __call__(self, indices: Array) -> Stored:
        if isinstance(self.images, np.ndarray):
            pixels = self.images[run_of(indices - self.first)]
        else:
            pixels = arrange(np.array([self.images[index] for index in indices - self.first]), "N" + self.axes)
        if np.ma.is_masked(pixels):
            return Stored(np.asarray(pixels), self.alpha, valid=np.asarray(~np.ma.getmaskarray(pixels).any(axis=3)))
        return Stored(np.asarray(pixels), self.alpha)

    def narrowed(self, indices: Array) -> "InMemory":
        first, stop = int(indices[0]), int(indices[-1]) + 1
        return replace(self, images=self.images[first - self.first : stop - self.first], first=first)


def run_of(indices: Array) -> slice | Array:
    """Consecutive indices as a slice, which makes a view and not a copy."""
    first, last = int(indices[0]), int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


class UnreadableError(PatchwhiteError):
    """A file that cannot be decoded: the one kind of fault that on_error = "skip" passes over."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f'cannot read {self.name}: {self.reason}. Replace the file, or set on_error to "skip"'


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Decoders fail in every way there is. Name the file, whichever it was."""
    try:
        yield
    except (PatchwhiteError, MemoryError):
        raise
    except FileNotFoundError as error:
        # Never skipped: on a cluster, that would silently drop whatever one host cannot see.
        raise PatchwhiteError(f"{name} is gone, or a worker cannot see it at the same path") from error
    except Exception as error:
        raise UnreadableError(name, str(error).rstrip(".") or type(error).__name__) from error
