"""A stack of frames as a clip, for patches with three sides."""

from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.files import File
from patchwhite._formats.source import Layout, Region, Source, Stored
from patchwhite._inputs.items import Items


def as_clips(source: Source) -> Source:
    """One clip of all its images, unless it holds several."""
    flat = source.layout
    frames = flat.frames or flat.shape[0]
    shape = (flat.shape[0] // frames, frames, *flat.shape[1:])
    # A dataset may give another clip each time it is asked, so slabs of it would not fit together.
    chunks = None if isinstance(flat.read, Items) else (1, *(flat.chunks or flat.extent))
    layout = replace(flat, shape=shape, read=_ClipReader(flat, frames), chunks=chunks)
    return source._replace(layout=layout, first=0 if shape[0] > 1 else None)


def frames_of(clips: Array, frames: int, region: Region | None) -> Array:
    """Where these clips' frames are in the stack."""
    indices: Array = clips[:, None] * frames + np.arange(frames)[region[0] if region else slice(None)]
    return indices.ravel()


@dataclass(frozen=True)
class _ClipReader:
    flat: Layout
    frames: int

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        stored = Source(file, self.flat).read(frames_of(indices, self.frames, region), region and region[1:])
        return stored.changed(lambda array: array.reshape(len(indices), -1, *array.shape[1:]))
