"""Where tasks run. Every engine merges their tallies in the same tree, so all give the same bytes."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from patchwhite._arrays import Array
from patchwhite._io.formats.array_files import forget_loaded
from patchwhite._io.intensity import Level
from patchwhite._moments import Moments
from patchwhite._threads import in_order, merge_tree, usable_cores
from patchwhite.settings import Settings


@dataclass
class Tally:
    """What some tasks found. Add two to merge them."""

    moments: Moments = field(default_factory=Moments.none)
    level: Level = field(default_factory=Level)
    capacities: list[tuple[Array, Array]] = field(default_factory=list)
    """Images that have fewer usable positions than their size allows, and how many."""
    unreadable: dict[str, str] = field(default_factory=dict)
    fell_short: bool = False
    """Whether an image could not give its rows, so that the pass must be planned again."""
    probe: list[tuple[Array, Array]] = field(default_factory=list)
    """A few raw patches for the report, and for each whether it is outside the sample."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.moments + other.moments,
            self.level + other.level,
            self.capacities + other.capacities,
            self.unreadable | other.unreadable,
            self.fell_short or other.fell_short,
            self.probe + other.probe,
        )


Item = TypeVar("Item")
Made = TypeVar("Made")


class Engine:
    """Runs tasks on this process's threads."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers or usable_cores()

    def survey(self, work: Callable[[Item], Made], batches: Sequence[Item]) -> Iterable[Made]:
        """Read headers. That is Python's work, which threads would only slow."""
        return map(work, progress(batches, len(batches), "listing"))

    def each(self, work: Callable[[Item], Made], tasks: Sequence[Item], label: str) -> list[Made]:
        with in_order(work, tasks, self.workers) as results:
            return list(progress(results, len(tasks), label))

    def total(self, work: Callable[[Item], Tally], tasks: Sequence[Item], label: str) -> Tally:
        with in_order(work, tasks, self.workers) as tallies:
            return merge_tree(progress(tallies, len(tasks), label), operator.add)

    def check_output(self, folder: Path, format: str) -> None:
        """Refuse a folder that the workers cannot safely write. Threads always can."""


@contextmanager
def engine_for(settings: Settings) -> Iterator[Engine]:
    try:
        if settings["scheduler"] is None:
            yield Engine(settings["workers"])
        else:
            from patchwhite._engine.dask import connect

            with connect(settings["scheduler"], settings["workers"]) as cluster:
                yield cluster
    finally:
        forget_loaded()


def progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """A bar on a terminal's standard error, once the work has lasted a second."""
    if total < 2 or not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    return tqdm(items, label, total, leave=False, delay=1, bar_format=shape)
