"""What one task does in each kind of pass. These functions know no scheduler, and may run twice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from patchwhite.arrays import Array, block_rows, spans
from patchwhite.pipeline.cutting import Block, Piece, Recipe, blocks_of, in_blocks, stacks_of
from patchwhite.pipeline.plan import Task
from patchwhite.pipeline.tally import Tally
from patchwhite.stages.autocorrelation import all_patch_moments, pays_off, tiles
from patchwhite.stages.gather import Scissors
from patchwhite.stages.level import Level
from patchwhite.stages.moments import Moments
from patchwhite.stages.sites import Sites
from patchwhite.stages.tones import Stack
from patchwhite.stages.whitening import Products
from patchwhite.writers.rows import PartRows, Rows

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
