"""What one task does: decode, draw positions, cut, and hand the blocks on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array, PatchShape, block_rows, joined, spans
from patchwhite._engine.plan import Task
from patchwhite._engine.threads import Tally
from patchwhite._io.intensity import Level, Stack
from patchwhite._io.prepare import prepare
from patchwhite._io.rows import PartRows, Rows
from patchwhite._io.source import UnreadableError
from patchwhite._moments import Moments
from patchwhite._moments.autocorrelation import all_patch_moments, pays_off, tiles
from patchwhite.settings import Settings
from patchwhite.stages.normalize import Normalizer
from patchwhite.stages.sample import Cuttings, Draw, Lattice, Scissors, Sites, Stream, as_rows, random_from
from patchwhite.stages.whiten import Products, normalizer_for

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


Stash = Array | PartRows
"""Normalized patches, kept between the fit and the whitening so that no image is decoded twice."""


@dataclass(frozen=True)
class Targets:
    """Where a pass puts its rows. What is None is not wanted."""

    positions: Rows | None = None
    patches: Rows | None = None


def count_sites(recipe: Recipe, task: Task) -> Tally:
    """Only find out how many usable positions each image has."""
    tally = Tally()
    for _ in stacks_of(recipe, task, tally):
        pass
    return tally


def cut_raw(recipe: Recipe, targets: Targets, task: Task) -> Tally:
    tally = Tally()
    for block in _placed(recipe, targets, task, tally):
        if targets.patches is not None:
            targets.patches[block.rows] = block.patches
    return tally


def measure(recipe: Recipe, targets: Targets, task: Task) -> Tally:
    """The moments of the normalized patches, which are stashed in `targets.patches`."""
    tally = Tally()
    blocks = _placed(recipe, targets, task, tally)
    normalized = (_fill(targets.patches, block.rows, recipe.normalizer, block.patches) for block in blocks)
    tally.moments = Moments.of(normalized, recipe.settings["dtype"])
    return tally


def whiten(recipe: Recipe, products: Products, targets: Targets, task: Task) -> Tally:
    tally = Tally()
    for block in _placed(recipe, targets, task, tally):
        _fill(targets.patches, block.rows, products, recipe.normalizer(block.patches, block.patches))
    return tally


def whiten_stash(stash: Stash, products: Products, patches: Rows, task: Task) -> Tally:
    for rows in spans(task.rows.stop, block_rows(stash.shape[1]), task.rows.start):
        _fill(patches, rows, products, stash[rows])
    return Tally()


def measure_all(recipe: Recipe, task: Task) -> Tally:
    """The moments of every usable patch: by autocorrelation where that applies and pays, else by cutting."""
    tally = Tally()
    size = block_rows(recipe.width)

    def pieces() -> Iterator[Piece]:
        for stack, sites, place in stacks_of(recipe, task, tally):
            whole = (sites.capacities == sites.per_image).all() and recipe.settings["contrast"] is None
            if whole and pays_off(sites.per_image, recipe.lattice.patch):
                _add_by_autocorrelation(recipe, stack, tally)
            elif sites.capacities.any():
                yield from _every_site(recipe, stack, sites, task.images[place])

    def normalized() -> Iterator[Array]:
        for _, patches in in_blocks(pieces(), size):
            tally.level += Level.of(patches)
            yield recipe.normalizer(patches, patches)

    streamed = Moments.of(normalized(), recipe.settings["dtype"])
    tally.moments += streamed
    return tally


def _add_by_autocorrelation(recipe: Recipe, stack: Stack, tally: Tally) -> None:
    border, normalizer = recipe.settings["border"], recipe.normalizer
    _, height, width, _ = stack.pixels.shape
    for image in stack.pixels[:, border : height - border, border : width - border]:
        for tile in map(stack.tone, tiles(image, recipe.lattice.patch)):
            raw, level = all_patch_moments(tile, recipe.lattice.patch), Level.of(tile)
            mean = normalizer.fold(raw.mean[None])[0]
            tally.moments += Moments(raw.count, mean, normalizer.fold_both_sides(raw.scatter))
            tally.level += Level(raw.count, level.typical**2 * raw.count, level.peak)


def _every_site(recipe: Recipe, stack: Stack, sites: Sites, images: Array) -> Iterator[Piece]:
    ends = np.cumsum(sites.capacities)
    scissors = Scissors(stack, recipe.lattice.patch, expected=int(ends[-1]))
    for some in spans(int(ends[-1]), 2**16):
        rows = np.arange(some.start, some.stop)
        owners = np.searchsorted(ends, rows, side="right")
        yield scissors, sites.locate(owners, rows - (ends - sites.capacities)[owners]), images


def _placed(recipe: Recipe, targets: Targets, task: Task, tally: Tally) -> Iterator[Block]:
    for block in blocks_of(recipe, task, tally):
        if targets.positions is not None:
            targets.positions[block.rows] = block.positions
        yield block


def _fill(target: Rows | None, rows: slice, step: Callable[[Array, Array | None], Array], block: Array) -> Array:
    """Compute `step(block)` straight into a target in memory, or else write it there."""
    if isinstance(target, np.ndarray):
        return step(block, target[rows])
    result = step(block, None)
    if target is not None:
        target[rows] = result
    return result
