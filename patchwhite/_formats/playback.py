"""Reading frames by number from a decoder that only goes forward."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from patchwhite._arrays import Array


@dataclass
class Playback:
    """A decoder and its place, kept between reads so that ascending runs stream."""

    play: Callable[[int], Iterator[Any]]
    """The frames from a key frame on."""
    convert: Callable[[Any], Array]
    """To (height, width, channels). Frames that are only passed are spared this."""
    keys: Sequence[int] = (0,)
    frames: Iterator[Any] = field(default_factory=lambda: iter(()))
    place: int = -1
    """The number of the frame that comes next."""
    recent: dict[int, Array] = field(default_factory=dict)
    """The last run, which the next may overlap."""

    def take(self, indices: Array) -> Array:
        wanted = indices.tolist()
        self.recent = {index: self.recent[index].copy() for index in wanted if index in self.recent}
        frames = (self.recent[index] if index in self.recent else self._frame(index) for index in wanted)
        first = next(frames)
        run = np.empty((len(wanted), *first.shape), first.dtype)
        run[0] = first
        for place, frame in enumerate(frames, 1):
            if frame.shape != first.shape:
                raise ValueError("its frames differ in size")
            run[place] = frame
        self.recent = dict(zip(wanted, run, strict=True))
        return run

    def _frame(self, index: int) -> Array:
        key = self.keys[bisect_right(self.keys, index) - 1]
        if not key <= self.place <= index:
            self.frames = self.play(key)
            self.place = key
        while self.place <= index:
            frame, self.place = next(self.frames, None), self.place + 1
            if frame is None:
                raise ValueError(f"it is truncated: frame {self.place - 1:,} is missing")
        return self.convert(frame)
