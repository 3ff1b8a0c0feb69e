"""From one task to blocks of stored patches: decode, draw positions, cut."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from itertools import groupby
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, block_rows, joined, spans
from patchwhite._engine.plan import Task
from patchwhite._engine.sampler import Decoded, Located, Sampler
from patchwhite._engine.slabs import InSlabs
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import Source, UnreadableError
from patchwhite._inputs.on_error import Skipped
from patchwhite._preprocessing.conversion import Scaling
from patchwhite.stages.sample import (
    Stream,
    draw_ranks,
    extract_patches,
    random_from,
)

DRAWN_AT_ONCE = 2**16


@dataclass
class ImageFacts:
    """What decoding told of some images, beyond their headers. Add two to merge them."""

    capacities: list[tuple[Array, Array]] = field(default_factory=list)
    """Images that have fewer valid positions than their size allows, and how many."""
    ranges: list[Array] = field(default_factory=list)
    unreadable: list[Skipped] = field(default_factory=list)
    short: list[int] = field(default_factory=list)
    """Images that could not give their rows."""

    def __add__(self, other: "ImageFacts") -> "ImageFacts":
        return ImageFacts(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


class Cut(NamedTuple):
    """Patches as they were stored."""

    positions: Array
    pixels: Array
    """(patches, pixels, stored channels)"""
    scaling: Scaling


@dataclass(frozen=True)
class Block:
    """Consecutive rows, however many images they come from."""

    rows: slice
    cuts: list[Cut]

    @property
    def positions(self) -> Array:
        return joined([cut.positions for cut in self.cuts])

    def only(self, where: Callable[[Array], Array]) -> "Block":
        chosen = ((cut, where(cut.positions)) for cut in self.cuts)
        cuts = [Cut(cut.positions[some], cut.pixels[some], cut.scaling) for cut, some in chosen if some.any()]
        return Block(self.rows, cuts)

    def stored(self) -> Array:
        """(n, d), where the patches need no step but scaling. Gray ones are repeated if color is wanted."""
        parts = [
            pixels if pixels.shape[-1] == to.channels else pixels.repeat(to.channels, -1) for _, pixels, to in self.cuts
        ]
        return joined(parts).reshape(sum(map(len, parts)), -1)

    def intensities(self) -> Array:
        """(n, d). Like cuts are joined first, while they are small, and converted once."""
        alike = groupby(self.cuts, lambda cut: (cut.scaling, cut.pixels.dtype, cut.pixels.shape[-1]))
        values = joined([scaling(joined([cut.pixels for cut in run])) for (scaling, _, _), run in alike])
        return values.reshape(len(values), -1)


class Cutter:
    """Iterates over a task's blocks. Afterwards, `facts` has what it met on the way."""

    def __init__(self, sampler: Sampler, task: Task) -> None:
        self.sampler, self.task, self.facts = sampler, task, ImageFacts()

    def __iter__(self) -> Iterator[Block]:
        return self.in_blocks(self._drawn() if self.task.positions is None else self._given(self.task.positions))

    def decoded(self, cutting: bool = True) -> Iterator[tuple[Decoded | InSlabs, slice]]:
        """The task's images, with their place among them."""
        for source, indices, place in self.task.batches():
            images, self._id = self.task.images[place], source.first_id
            try:
                decoded = self._open(source, indices, images, cutting and int(self.task.counts[place].sum()))
            except UnreadableError as error:
                self._skip(error)
                continue
            if (fewer := decoded.capacities < decoded.most).any():
                self.facts.capacities.append((images[fewer], decoded.capacities[fewer]))
            yield decoded, place
            self.facts.ranges += decoded.ranges

    def _open(self, source: Source, indices: Array, images: Array, expected: int) -> Decoded | InSlabs:
        """A source's images of these indices, which are those `images` of the job, to cut `expected` patches from."""
        if source.layout.chunks:
            return InSlabs(self.sampler, source, indices, images)
        stack = self.sampler.reading(source, indices)
        return Decoded(self.sampler, stack, images, self.sampler.grid.starts(stack.pixels.shape[1:-1]), expected)

    def _skip(self, error: UnreadableError) -> None:
        self.facts.unreadable.append(self.sampler.reading.on_error.handle(error, self._id))

    def _until_unreadable(self, located: Iterable[Located]) -> Iterator[Located]:
        """An image that is read in pieces may fail at any of them."""
        try:
            yield from located
        except UnreadableError as error:
            self._skip(error)

    def in_blocks(self, located: Iterable[Located]) -> Iterator[Block]:
        patch, size, start = self.sampler.grid.patch, block_rows(self.sampler.width), self.task.rows.start
        cuts, room = [], size
        for stack, within, positions in self._until_unreadable(located):
            while len(within):
                cuts.append(Cut(positions[:room], extract_patches(stack.pixels, within[:room], patch), stack.scaling))
                within, positions, room = within[room:], positions[room:], room - len(cuts[-1].positions)
                if not room:
                    yield Block(slice(start, start + size), cuts)
                    cuts, room, start = [], size, start + size
        if cuts:
            yield Block(slice(start, start + size - room), cuts)

    def _given(self, positions: Array) -> Iterator[Located]:
        bounds = np.concatenate([[0], self.task.counts.cumsum()])
        for decoded, place in self.decoded():
            for located in decoded.at(positions[bounds[place.start] : bounds[place.stop]]):
                if (valid := located.stack.valid) is not None:
                    whole = extract_patches(
                        np.ascontiguousarray(valid[..., None]), located.within, self.sampler.grid.patch
                    )
                    for position in located.positions[~whole.all(axis=(1, 2))][:1].tolist():
                        raise PatchwhiteError(
                            f"positions has {position}, where a patch has masked, nodata, NaN or transparent pixels: "
                            "leave it out, or draw the positions with one mask for both sets of images"
                        )
                yield located

    def _drawn(self) -> Iterator[Located]:
        task, seed, first = self.task, self.sampler.seed, int(self.task.images[0])
        rotations = random_from(seed, Stream.ROTATIONS, first).random(task.images[-1] - first + 1)[task.images - first]
        random = random_from(seed, Stream.ROWS, task.rows.start)
        for decoded, place in self.decoded():
            quotas, capacities = task.quotas[place], decoded.capacities
            if (short := capacities < quotas).any():
                self.facts.short += task.images[place][short].tolist()
            if self.facts.short or self.facts.unreadable:
                continue  # the rest is only counted, so that the next plan is right
            for owners, numbers in numbered_rows(task.skips[place], task.counts[place]):
                own = 0 if len(quotas) == 1 else owners  # NumPy divides far faster by one number
                uniform = random.random(len(numbers))
                ranks = draw_ranks(numbers, quotas[own], capacities[own], rotations[place][own], uniform)
                yield from decoded.locate(owners, ranks)


def numbered_rows(skips: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
    """For each row of some images in turn, its image's place and its number among that image's rows.

    >>> next(numbered_rows(np.array([5, 0]), np.array([2, 3])))
    (array([0, 0, 1, 1, 1]), array([5, 6, 0, 1, 2]))
    """
    ends = counts.cumsum()
    for rows in spans(int(ends[-1]), DRAWN_AT_ONCE):
        if len(counts) == 1:
            yield np.zeros(rows.stop - rows.start, np.int64), np.arange(rows.start + skips[0], rows.stop + skips[0])
            continue
        here = np.maximum(np.minimum(ends, rows.stop) - np.maximum(ends - counts, rows.start), 0)
        yield (
            np.arange(len(counts)).repeat(here),
            np.arange(rows.start, rows.stop) + (skips + counts - ends).repeat(here),
        )
