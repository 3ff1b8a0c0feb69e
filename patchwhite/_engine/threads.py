"""Where tasks run. Every executor merges their results in the same tree, so all give the same bytes."""

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from patchwhite._threads import WORTH_RESERVING, in_order, merge_tree, reserve_heap, usable_cores


class Threads:
    """Runs tasks on this process's threads."""

    local = True

    def __init__(self, workers: int | None) -> None:
        self.workers = workers or usable_cores()

    def survey[Item, Made](self, work: Callable[[Item], Made], batches: Sequence[Item]) -> Iterable[Made]:
        """Read headers. That is Python's work, which threads would only slow."""
        # While this is held, each batch of small files uses the memory of the one before.
        reserved = reserve_heap() if len(batches) >= WORTH_RESERVING else None
        yield from map(work, progress(batches, len(batches), "listing"))
        del reserved

    def each[Item, Made](self, work: Callable[[Item], Made], tasks: Sequence[Item], label: str) -> list[Made]:
        with in_order(work, tasks, self.workers) as results:
            return list(progress(results, len(tasks), label))

    def total[Item, Made](self, work: Callable[[Item], Made], tasks: Sequence[Item], label: str) -> Made:
        with in_order(work, tasks, self.workers) as results:
            return merge_tree(progress(results, len(tasks), label), operator.add)

    def check_output(self, folder: Path, format: str) -> None:
        """Refuse a folder that the workers cannot safely write. Threads always can."""


def progress[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """A bar on a terminal's standard error, once the work has lasted a second."""
    if total < 2 or not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    return tqdm(items, label, total, leave=False, delay=1, bar_format=shape)
