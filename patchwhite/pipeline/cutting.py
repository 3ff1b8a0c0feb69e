"""From one task to blocks of raw patches: decode, draw positions, cut."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchwhite.arrays import Array, PatchShape, block_rows, joined, spans
from patchwhite.pipeline.plan import Task
from patchwhite.pipeline.tally import Tally
from patchwhite.readers.prepare import prepare
from patchwhite.readers.source import UnreadableError
from patchwhite.settings import Settings
from patchwhite.stages.gather import Cuttings, Scissors, as_rows
from patchwhite.stages.level import Level
from patchwhite.stages.normalize import Normalizer
from patchwhite.stages.sampling import Draw, Stream, random_from
from patchwhite.stages.sites import Lattice, Sites
from patchwhite.stages.tones import Stack
from patchwhite.stages.whitening import normalizer_for

DRAWN_AT_ONCE = 2**16


@dataclass(frozen=True)
class Recipe:
    """What all the tasks of a job share."""

    settings: Settings
    shape: PatchShape
    probe_every: int = 0
    """Beside every so many rows, a spare patch is cut for the report."""

    @property
    def width(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.shape[:2], self.settings["border"], self.settings["stride"] or 1)

    @cached_property
    def normalizer(self) -> Normalizer:
        return normalizer_for(self.settings, self.shape)


class Block(NamedTuple):
    rows: slice
    positions: Array
    patches: Array


Piece = tuple[Scissors, Array, Array]
"""Scissors for a stack, positions within it, and the index that each of its images has in the job."""


def stacks_of(recipe: Recipe, task: Task, tally: Tally) -> Iterator[tuple[Stack, Sites, slice]]:
    """The task's images, decoded, with their place in `task.images`. Surprises go into the tally."""
    for source, indices, place in task.stacks():
        try:
            stack = prepare(source, indices, recipe.settings)
        except UnreadableError as error:
            if recipe.settings["on_error"] == "stop":
                raise
            tally.unreadable[error.name] = error.reason
            continue
        sites = Sites(stack, recipe.lattice, recipe.settings["min_contrast"])
        if (fewer := sites.capacities < sites.per_image).any():
            tally.capacities.append((task.images[place][fewer], sites.capacities[fewer]))
        yield stack, sites, place


def blocks_of(recipe: Recipe, task: Task, tally: Tally) -> Iterator[Block]:
    """The task's rows in blocks of one size, however many images a block spans."""
    start = task.rows.start
    for positions, patches in in_blocks(_pieces(recipe, task, tally), block_rows(recipe.width)):
        tally.level += Level.of(patches)
        yield Block(slice(start, start + len(patches)), positions, patches)
        start += len(patches)


def in_blocks(pieces: Iterable[Piece], size: int) -> Iterator[tuple[Array, Array]]:
    held: list[tuple[Array, Cuttings]] = []
    room = size
    for scissors, positions, images in pieces:
        while len(positions):
            some, positions = positions[:room], positions[room:]
            held.append((some, scissors.cut(some)))
            some[:, 0] = images[some[:, 0]]
            room -= len(some)
            if not room:
                yield _joined(held)
                held, room = [], size
    if held:
        yield _joined(held)


def _joined(parts: list[tuple[Array, Cuttings]]) -> tuple[Array, Array]:
    return joined([positions for positions, _ in parts]), as_rows(cuttings for _, cuttings in parts)


def _pieces(recipe: Recipe, task: Task, tally: Tally) -> Iterator[Piece]:
    seed, first = recipe.settings["seed"], int(task.images[0])
    rotations = random_from(seed, Stream.ROTATIONS, first).random(task.images[-1] - first + 1)[task.images - first]
    random = random_from(seed, Stream.ROWS, task.rows.start)
    ends = task.origin + np.cumsum(task.quotas)
    for stack, sites, place in stacks_of(recipe, task, tally):
        quotas = task.quotas[place]
        tally.fell_short |= bool((sites.capacities < quotas).any())
        if tally.fell_short or tally.unreadable:
            continue  # the rest is only counted, so that the next plan is right
        origin = int(ends[place.start] - quotas[0])
        start, stop = max(origin, task.rows.start), min(int(ends[place.stop - 1]), task.rows.stop)
        scissors = Scissors(stack, recipe.lattice.patch, expected=stop - start)
        for rows in spans(stop - origin, DRAWN_AT_ONCE, start - origin):
            draw = Draw.of(rows, quotas, sites.capacities, rotations[place])
            uniform = random.random(rows.stop - rows.start)
            if recipe.probe_every:
                every = slice(-(origin + rows.start) % recipe.probe_every, None, recipe.probe_every)
                tally.probe += _spares(draw.only(every), uniform[every], sites, scissors)
            yield scissors, sites.locate(draw.images, draw.ranks(uniform)), task.images[place]


def _spares(draw: Draw, uniform: Array, sites: Sites, scissors: Scissors) -> list[tuple[Array, Array]]:
    if not len(uniform):
        return []
    return [(as_rows([scissors.cut(sites.locate(draw.images, draw.spare_ranks(uniform)))]), draw.lengths > 1)]
