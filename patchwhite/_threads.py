"""One block per thread, with BLAS held to one thread each, and results in a fixed order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from patchwhite._arrays import BLOCK_VALUES, Array, block_rows, spans

TINY_ALGEBRA = 16  # BLAS uses one thread anyway, and telling it so would take longer than the work
SMALL_ALGEBRA = 1024
BLOCKS_PER_TASK = 4
RESERVED_BYTES = 2**24
HEAP_PIECE = 120_000  # bytes: glibc maps larger ones apart from the heap
WORTH_RESERVING = 3  # items for each thread


def usable_cores() -> int:
    return os.process_cpu_count() or 1


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _turn() -> Any:
    """threadpoolctl heeds only the thread that last set a limit, until that leaves a block. This one limits nothing."""
    return _blas().select(user_api=[]).limit()


def _limit_blas() -> Any:
    with _turn():
        return _blas().limit(limits=1)


class _BlasLimit:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.holders:
                self.limit = _limit_blas()
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    with _turn():
                        self.limit.restore_original_limits()


one_blas_thread = _BlasLimit()


def algebra_threads(size: int) -> AbstractContextManager[None]:
    """All cores for large matrices. On small ones, threads gain little and make the last digits depend on the cores."""
    return one_blas_thread() if TINY_ALGEBRA < size <= SMALL_ALGEBRA else nullcontext()


def in_order[Item, Made](
    work: Callable[[Item], Made], items: Sequence[Item], workers: int | None = None
) -> closing[Generator[Made]]:
    """`work(item)` for each item, on threads that see the caller's context variables.

    Leaving the `with` block stops them.
    """
    return closing(_results(work, items, min(workers or usable_cores(), len(items))))


def reserve_heap() -> Array:
    """An array that keeps this thread's freed memory from going back to the system, for as long as it is held.

    glibc returns what is free at the top of a heap, so each image and block would get new pages from the kernel.
    This array lies above a gap that they can use again and again. No setting of the allocator changes.
    """
    pieces = [np.empty(HEAP_PIECE, np.uint8) for _ in range(RESERVED_BYTES // HEAP_PIECE)]
    return pieces[-1]


def _results[Item, Made](work: Callable[[Item], Made], items: Sequence[Item], workers: int) -> Generator[Made]:
    reserved: list[Array] = []

    def prepare_thread() -> None:
        _limit_blas()  # MKL keeps a limit for each thread
        if len(items) >= WORTH_RESERVING * workers:
            reserved.append(reserve_heap())

    with one_blas_thread():
        if workers <= 1:
            if len(items) >= WORTH_RESERVING:
                reserved.append(reserve_heap())
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(workers, initializer=prepare_thread)
        # With one item for each thread, this one takes its share: starting another would show.
        own = 1 if len(items) == workers else 0
        pending: deque[Future[Made]] = deque()
        try:
            for item in items[own:]:
                pending.append(pool.submit(copy_context().run, work, item))
                # Running only a little ahead bounds the memory that waiting results hold.
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            yield from map(work, items[:own])
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def on_threads[Item, Made](
    work: Callable[[Item], Made], items: Sequence[Item], workers: int | None = None
) -> list[Made]:
    with in_order(work, items, workers) as results:
        return list(results)


def task_rows(count: int, width: int) -> list[slice]:
    """The rows of a (count, width) array for each task. If tasks are few, they are of one size and even in number."""
    size = block_rows(width)
    if count >= 32 * size:
        return spans(count, size * BLOCKS_PER_TASK)
    tasks = 2 * -(-count // (2 * size))
    return spans(count, max(size // 4, -(-count // max(tasks, 1))))


def by_blocks(work: Callable[[slice], object], count: int, width: int, workers: int | None = None) -> None:
    """`work(rows)` for each cache-sized block of a (count, width) array."""
    size = block_rows(width)
    if count * width <= BLOCK_VALUES // 16:  # too little to be worth any set-up
        work(slice(0, count))
        return

    def some_blocks(rows: slice) -> None:
        for block in spans(rows.stop, size, rows.start):
            work(block)

    on_threads(some_blocks, task_rows(count, width), workers)


def merge_tree[Item](parts: Iterable[Item], merge: Callable[[Item, Item], Item]) -> Item:
    """Merge neighbours pairwise. The tree depends on the number of parts alone, so rounding does too."""
    waiting: list[tuple[int, Item]] = []
    for part in parts:
        size, merged = 1, part
        while waiting and waiting[-1][0] == size:
            size, merged = 2 * size, merge(waiting.pop()[1], merged)
        waiting.append((size, merged))
    merged = waiting.pop()[1]
    while waiting:
        merged = merge(waiting.pop()[1], merged)
    return merged
