"""Where the blocks of a task go, and what the task hands back."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np

from patchwhite._arrays import Array, peek
from patchwhite._engine.folding import Folding
from patchwhite._inputs.on_error import Skipped
from patchwhite._moments import Moments, RunningMoments
from patchwhite._moments.exact import ByteProducts
from patchwhite._outputs.rows import RowTarget
from patchwhite._preprocessing.scale import Level


class Block(NamedTuple):
    """Consecutive rows of a pass, however many images they come from."""

    rows: slice
    positions: Array
    patches: Array
    """(n, d), before any step on patches: prepared intensities, or stored bytes."""
    full_scale: float
    """What to divide those by for intensities."""
    in_fit: bool
    """Whether they count toward the fit."""


class Examples(NamedTuple):
    """Some prepared patches."""

    positions: Array
    patches: Array


class ByFold[Sums: (Moments, ByteProducts)](dict[int, Sums]):
    """What the rows of each fold add up to. Add two to merge them."""

    def __add__(self, other: ByFold[Sums]) -> ByFold[Sums]:
        shared = {fold: self[fold] + other[fold] for fold in self.keys() & other.keys()}
        return ByFold(self | other | shared)


@dataclass
class TaskResult:
    """Add two to merge them."""

    moments: ByFold[Moments] = field(default_factory=ByFold)
    """Of normalized rows."""
    products: ByFold[ByteProducts] = field(default_factory=ByFold)
    """Of the rows that were bytes, before any step."""
    level: Level = field(default_factory=Level)
    examples: list[Examples] = field(default_factory=list)
    counted: list[Array] = field(default_factory=list)
    """(2, n) arrays: images that were read, and how many valid positions each has."""
    ranges: list[Array] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    short: list[int] = field(default_factory=list)
    """Images that could not give their rows."""

    def __add__(self, other: TaskResult) -> TaskResult:
        return TaskResult(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    @property
    def complete(self) -> bool:
        """Whether every image gave what was planned."""
        return not (self.skipped or self.short)

    def all_examples(self) -> Examples | None:
        if not any(len(each.patches) for each in self.examples):
            return None
        positions, patches = zip(*self.examples, strict=True)
        return Examples(np.concatenate(positions), np.concatenate(patches))


@dataclass
class Sink:
    """Takes each block of a task."""

    def fresh(self) -> Self:
        """A sink with the same arguments that has gathered nothing. Each task fills its own."""
        return replace(self)

    def add(self, block: Block, values: Array) -> None:
        """Take a block, and the `values` that the pass's transforms made of its patches."""
        raise NotImplementedError

    def buffer_for(self, rows: slice) -> Array | None:
        """Memory into which a transform may write these rows, which spares this sink a copy."""
        return None

    def report(self, result: TaskResult) -> None:
        """Add what was gathered to the task's result."""


@dataclass
class RowSink(Sink):
    target: RowTarget

    def buffer_for(self, rows: slice) -> Array | None:
        return self.target[rows] if isinstance(self.target, np.ndarray) else None

    def add(self, block: Block, values: Array) -> None:
        if values.base is not self.target:
            self.target[block.rows] = values


@dataclass
class PositionSink(Sink):
    target: RowTarget

    def add(self, block: Block, values: Array) -> None:
        self.target[block.rows] = block.positions


@dataclass
class FoldSink(Sink):
    """Takes the fitted rows, fold by fold."""

    folding: Folding

    def add(self, block: Block, values: Array) -> None:
        if block.in_fit:
            for fold, some in self.folding.parts(block.rows, block.positions):
                self.add_to(fold, values[some])

    def add_to(self, fold: int, rows: Array) -> None:
        raise NotImplementedError


@dataclass
class MomentSink(FoldSink):
    """The moments of the fitted rows."""

    dtype: str
    """Of the products."""
    _moments: dict[int, RunningMoments] = field(init=False, default_factory=dict)

    def add_to(self, fold: int, rows: Array) -> None:
        self._moments.setdefault(fold, RunningMoments(self.dtype)).add(rows)

    def report(self, result: TaskResult) -> None:
        result.moments += ByFold({fold: running.total() for fold, running in self._moments.items()})


@dataclass
class FewRowsSink(FoldSink):
    """The moments of fewer fitted rows than they have values."""

    _moments: ByFold[Moments] = field(init=False, default_factory=ByFold)

    def add_to(self, fold: int, rows: Array) -> None:
        self._moments += ByFold({fold: Moments.of_few(rows)})

    def report(self, result: TaskResult) -> None:
        result.moments += self._moments


@dataclass
class ByteProductSink(FoldSink):
    """The exact products of the fitted rows, which must be bytes."""

    _products: ByFold[ByteProducts] = field(init=False, default_factory=ByFold)

    def add_to(self, fold: int, rows: Array) -> None:
        self._products.setdefault(fold, ByteProducts()).add(rows)

    def report(self, result: TaskResult) -> None:
        result.products += self._products


@dataclass
class LevelSink(Sink):
    """How large the fitted patches' values are."""

    _level: Level = field(init=False, default_factory=Level)

    def add(self, block: Block, values: Array) -> None:
        if block.in_fit:
            self._level += Level.of(peek(block.patches) / block.full_scale, len(block.patches))

    def report(self, result: TaskResult) -> None:
        result.level += self._level


@dataclass
class ExampleSink(Sink):
    """Keeps one of `every` so many patches."""

    every: int
    dtype: str
    _examples: list[Examples] = field(init=False, default_factory=list)

    def add(self, block: Block, values: Array) -> None:
        some = slice(-block.rows.start % self.every, None, self.every)
        patches = np.divide(block.patches[some], block.full_scale, dtype=self.dtype)
        self._examples.append(Examples(block.positions[some].copy(), patches))

    def report(self, result: TaskResult) -> None:
        result.examples += self._examples
