"""Readers of files that hold one picture each, which read many such files at a time."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._formats.axes import upright
from patchwhite._formats.files import File
from patchwhite._formats.source import Region, Stored


class PictureDecoder:
    """A `Reader` that needs nothing of a file but its contents."""

    def decode(self, files: list[Any]) -> Stored:
        """The pictures of these contents. Their layouts differ in nothing but their extent."""
        raise NotImplementedError

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        return self.decode([file.read()])


@dataclass(frozen=True)
class Uncompressed(PictureDecoder):
    """Reads pictures whose pixels lie in rows after a header."""

    offset: int
    shape: Shape
    """Height, width and channels."""
    dtype: np.dtype
    _: KW_ONLY
    row_bytes: int = 0
    """From one row to the next, if rows are padded."""
    bottom_up: bool = False
    bgr: bool = False

    def decode(self, files: list[bytes]) -> Stored:
        (height, width, channels), size = self.shape, self.dtype.itemsize
        used = width * channels * size
        row = self.row_bytes or used
        length = (height - 1) * row + used
        if min(map(len, files)) < self.offset + length:
            raise ValueError("it is truncated")
        parts = [memoryview(data)[self.offset : self.offset + length] for data in files]
        joined = parts[0] if len(parts) == 1 else b"".join(parts)
        pixels: Array = np.ndarray(
            (len(files), *self.shape), self.dtype, joined, strides=(length, row, channels * size, size)
        )
        if self.bottom_up:
            pixels = pixels[:, ::-1]
        if self.bgr:  # plane by plane, which is several times as fast as copying a reversed view
            pixels = np.stack([pixels[..., 2], pixels[..., 1], pixels[..., 0]], axis=-1)
        return Stored(pixels)


def stack_of(decoded: Iterable[Array], orientation: int = 1) -> Stored:
    """Some (h, w) or (h, w, c) pictures, upright. Those that are smaller than others are padded."""
    pictures = list(decoded)
    if orientation != 1:
        pictures = [upright(np.atleast_3d(picture)[None], orientation)[0] for picture in pictures]
    if len(pictures) == 1:
        return Stored(np.atleast_3d(pictures[0])[None])
    shapes = [picture.shape for picture in pictures]
    if shapes.count(shapes[0]) == len(shapes):
        return Stored(_end_to_end(pictures).reshape(len(pictures), *shapes[0][:2], -1))
    sizes: Array = np.array(shapes)
    stack = np.zeros((len(pictures), *sizes.max(axis=0)), pictures[0].dtype)
    for place, (picture, shape) in enumerate(zip(pictures, shapes, strict=True)):
        stack[place, : shape[0], : shape[1]] = picture
    return Stored(stack.reshape(*stack.shape[:3], -1), padded=sizes[:, :2])


def _end_to_end(arrays: list[Array]) -> Array:
    """The values of like arrays. `np.concatenate` would hand the interpreter to another thread for each."""
    try:
        return np.frombuffer(bytearray().join(arrays), arrays[0].dtype)
    except TypeError:  # not all are contiguous
        return np.concatenate(arrays, axis=None)
