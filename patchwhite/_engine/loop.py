"""The one loop: each block of a task goes through the steps, and on to the sinks.

These functions know no scheduler, and may run twice.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from patchwhite._arrays import Array, block_rows, peek, spans
from patchwhite._engine.picking import Block, Cutter, ImageFacts, numbered_rows
from patchwhite._engine.plan import Task
from patchwhite._engine.sampler import Decoded, Located, Sampler
from patchwhite._moments import Moments
from patchwhite._moments.autocorrelation import all_patch_moments, pays_off, tiles
from patchwhite._moments.exact import ByteProducts
from patchwhite._outputs.rows import Cache, Rows
from patchwhite._preprocessing.scale import Level
from patchwhite.stages.normalize import Normalizer

Step = Callable[[Array, Array | None], Array]
"""From rows to rows, which it writes into its second argument if that is an array."""


@dataclass(frozen=True)
class Pass:
    """What is done with each block. What is None is not wanted."""

    steps: tuple[Step, ...] = ()
    positions: Rows | None = None
    rows: Rows | None = None
    moments: str | None = None
    """The type to multiply the rows in: a float type, or "uint8" for exact products."""
    every: int | None = None
    """One of so many patches is kept as an example."""
    where: Callable[[Array], Array] | None = None
    """Tells by their positions which patches count. The others are left out, so this takes no `rows`."""


@dataclass(frozen=True)
class TaskResult:
    """Add two to merge them."""

    moments: Moments = field(default_factory=Moments.none)
    products: ByteProducts = field(default_factory=ByteProducts)
    """Of the rows that were bytes, before any step."""
    level: Level = field(default_factory=Level)
    examples: list[tuple[Array, Array]] = field(default_factory=list)
    """Positions, and the prepared patches there."""
    facts: ImageFacts = field(default_factory=ImageFacts)

    def __add__(self, other: "TaskResult") -> "TaskResult":
        return TaskResult(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def run_blocks(work: Pass, blocks: Iterable[tuple[slice, Array]]) -> TaskResult:
    def through_steps() -> Iterator[Array]:
        for rows, values in blocks:
            for step in work.steps[:-1]:
                values = step(values, values)
            # The last step writes straight into a result in memory.
            target = work.rows[rows] if work.steps and isinstance(work.rows, np.ndarray) else None
            values = work.steps[-1](values, target) if work.steps else values
            if work.rows is not None and target is None:
                work.rows[rows] = values
            yield values

    if work.moments == "uint8":
        return TaskResult(products=ByteProducts.of(through_steps()))
    if work.moments:
        return TaskResult(Moments.of(through_steps(), work.moments))
    for _ in through_steps():
        pass
    return TaskResult()


def from_images(sampler: Sampler, work: Pass, task: Task) -> TaskResult:
    cutter = Cutter(sampler, task)
    return replace(
        _from_blocks(sampler, work if task.fitted else replace(work, moments=None), cutter), facts=cutter.facts
    )


def from_cache(cache: Cache, work: Pass, task: Task) -> TaskResult:
    blocks = spans(task.rows.stop, block_rows(cache.shape[1]), task.rows.start)
    return run_blocks(work if task.fitted else replace(work, moments=None), ((rows, cache[rows]) for rows in blocks))


def count_positions(sampler: Sampler, task: Task) -> TaskResult:
    cutter = Cutter(sampler, task)
    for _ in cutter.decoded(cutting=False):
        pass
    return TaskResult(facts=cutter.facts)


def from_every_position(sampler: Sampler, work: Pass, normalizer: Normalizer, task: Task) -> TaskResult:
    """The moments of every valid patch: by autocorrelation where that applies and pays, else by cutting."""
    cutter, whole = Cutter(sampler, task), TaskResult()

    def to_cut() -> Iterator[Located]:
        nonlocal whole
        for decoded in (part for opened, _ in cutter.decoded() for part in opened.parts()):
            every = (decoded.capacities == decoded.most).all()
            if every and normalizer.linear and pays_off(decoded.most, sampler.grid.patch):
                whole += _by_autocorrelation(cutter, work, normalizer, decoded)
                continue
            for owners, ranks in numbered_rows(np.zeros_like(decoded.capacities), decoded.capacities):
                yield from decoded.locate(owners, ranks)

    cut = _from_blocks(sampler, work, cutter.in_blocks(to_cut()))
    return replace(whole + cut, facts=cutter.facts)


def _from_blocks(sampler: Sampler, work: Pass, blocks: Iterable[Block]) -> TaskResult:
    levels, examples = [], []

    def prepared() -> Iterator[tuple[slice, Array]]:
        for block in blocks:
            if work.where and not (block := block.only(work.where)).cuts:
                continue
            values = block.stored() if sampler.as_bytes else block.intensities()
            white = block.cuts[0].scaling.white if sampler.as_bytes else 1
            if work.positions is not None:
                work.positions[block.rows] = block.positions
            if work.moments:
                levels.append(Level.of(peek(values) / white, len(values)))
            if work.every:
                some = slice(-block.rows.start % work.every, None, work.every)
                examples.append(
                    (block.positions[some].copy(), np.divide(values[some], white, dtype=block.cuts[0].scaling.dtype))
                )
            yield block.rows, values

    return replace(run_blocks(work, prepared()), level=sum(levels, Level()), examples=examples)


def _by_autocorrelation(cutter: Cutter, work: Pass, normalizer: Normalizer, decoded: Decoded) -> TaskResult:
    grid, stack = cutter.sampler.grid, decoded.stack
    inner = [slice(each[0], each[-1] + side) for each, side in zip(decoded.valid.starts, grid.patch, strict=True)]
    moments, level = Moments.none(), Level()
    for image in stack.pixels[:, *inner]:
        for tile in map(stack.scaling, tiles(image, grid.patch)):
            raw = all_patch_moments(tile, grid.patch)
            moments, level = moments + raw, level + Level.of(peek(tile), raw.count)
    examples = []
    if work.every:
        spaced = np.arange(
            -(int(decoded.images[0]) + decoded.offset) * decoded.most % work.every, moments.count, work.every
        )
        blocks = cutter.in_blocks(decoded.locate(*np.divmod(spaced, decoded.most)))
        examples = _from_blocks(cutter.sampler, Pass(every=1), blocks).examples
    return TaskResult(normalizer.of_moments(moments), level=level, examples=examples)
