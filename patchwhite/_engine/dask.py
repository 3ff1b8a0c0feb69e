"""The same tasks on a dask.distributed cluster. Workers read and write; only moments travel."""

import operator
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from patchwhite._arrays import spans
from patchwhite._engine.threads import Threads, progress
from patchwhite._errors import PatchwhiteError, needs_extra, some_of
from patchwhite._formats.open_files import OpenFiles
from patchwhite._threads import merge_tree, one_blas_thread, reserve_heap

with needs_extra("dask", "scheduler"):
    import distributed

CONNECT_SECONDS = 5
WORKER_SECONDS = 30
BUNDLES_PER_THREAD = 16


class Cluster(Threads):
    local = False

    def __init__(self, client: Any, workers: int | None) -> None:
        super().__init__(workers)
        self.client = client

    def wake(self) -> None:
        """Wait for a worker. An adaptive cluster starts one only once there is a task."""
        self.each(str, [0], "starting")

    def survey[Item, Made](self, work: Callable[[Item], Made], batches: Sequence[Item]) -> Iterable[Made]:
        # Every worker reads one batch's first file, so a host that lacks the data is found at once.
        self.client.run(_each, work, [batches[0][:1]])  # type: ignore[index]
        return self.each(work, batches, "listing")

    def each[Item, Made](self, work: Callable[[Item], Made], tasks: Sequence[Item], label: str) -> list[Made]:
        futures = self._submit(partial(_each, work), tasks)
        with self._until_done(futures, self._as_completed(futures), label):
            return list(chain.from_iterable(self.client.gather(futures)))

    def total[Item, Made](self, work: Callable[[Item], Made], tasks: Sequence[Item], label: str) -> Made:
        futures = self._submit(partial(_total, work), tasks)
        root = merge_tree(futures, lambda left, right: self.client.submit(operator.add, left, right, pure=False))
        finished = self._as_completed(futures)
        del futures  # a worker frees each result once it is merged, unless it is still held here
        with self._until_done([root], finished, label):
            merged: Made = root.result()
            return merged

    def check_output(self, folder: Path, format: str) -> None:
        sees = self.client.run(os.path.isdir, str(folder))
        if blind := [worker for worker, seen in sees.items() if not seen]:
            raise PatchwhiteError(
                f"the worker {some_of(blind)} cannot see {folder}: put the output on a file system "
                "that all workers mount at the same path"
            )
        if format == "npy" and len(set(self.client.run(_host).values())) > 1:
            raise PatchwhiteError('workers on several hosts cannot safely share one .npy file: set format to "zarr"')

    def _submit[Item](self, work: Callable[[Sequence[Item]], Any], tasks: Sequence[Item]) -> list[Any]:
        """A future for each bundle of tasks. A bundle is a power of two, and so a whole branch of the merge tree."""
        bundles = BUNDLES_PER_THREAD * max(1, sum(self.client.nthreads().values()))
        size = 2 ** (max(1, len(tasks) // bundles).bit_length() - 1)
        # As a task of its own, `work` and its model travel once, and can be made again if a worker dies.
        shared = self.client.submit(_unbox, _Box((work, OpenFiles())), pure=False)
        return [
            self.client.submit(_run_boxed, shared, _Box(tasks[some]), pure=False) for some in spans(len(tasks), size)
        ]

    def _as_completed(self, futures: list[Any]) -> Any:
        return distributed.as_completed(futures, loop=self.client.loop)

    @contextmanager
    def _until_done(self, held: list[Any], finished: Any, label: str) -> Iterator[None]:
        done, deserted = threading.Event(), threading.Event()
        threading.Thread(target=self._watch, args=(held, finished, done, deserted), daemon=True).start()
        try:
            for future in progress(finished, finished.count(), label):
                if future.status in ("error", "cancelled"):
                    future.result()
            yield
        except distributed.KilledWorker as error:
            raise PatchwhiteError("workers died repeatedly on one task: give them more memory") from error
        except CancelledError as error:
            fault = f"has had no worker for {WORKER_SECONDS} s" if deserted.is_set() else "dropped the job"
            raise PatchwhiteError(f"the scheduler {fault}: check it, and start workers with `dask worker`") from error
        finally:
            done.set()
            finished.clear()
            self.client.cancel(held)

    def _watch(self, held: list[Any], finished: Any, done: threading.Event, deserted: threading.Event) -> None:
        """Dask waits for a worker for ever. That is right only for a cluster that starts its own."""
        staffed = time.monotonic()
        while not done.wait(WORKER_SECONDS / 10):
            with suppress(OSError):  # without a scheduler, the futures are cancelled anyway
                if self.client.nthreads() or getattr(self.client.cluster, "_adaptive", None):
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > WORKER_SECONDS:
                    deserted.set()
                    self.client.cancel([*held, *finished.futures])


class _Box:
    """Keeps Dask from searching through a task's contents for other tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unbox(box: _Box) -> Any:
    return box.value


def _run_boxed(shared: tuple[Callable[[Any], Any], OpenFiles], bundle: _Box) -> Any:
    work, files = shared
    reserved = reserve_heap()  # Dask has its workers give all freed memory back at once
    try:
        with one_blas_thread(), files.in_use():
            return work(bundle.value)
    finally:
        del reserved


def _each[Item, Made](work: Callable[[Item], Made], tasks: Sequence[Item]) -> list[Made]:
    return list(map(work, tasks))


def _total[Item, Made](work: Callable[[Item], Made], tasks: Sequence[Item]) -> Made:
    return merge_tree(map(work, tasks), operator.add)


def _host() -> str:
    import socket

    return socket.gethostname()


@contextmanager
def connect(scheduler: Any, workers: int | None) -> Iterator[Cluster]:
    """A cluster by its scheduler's address, or by a `Client`, which is left open."""
    with ExitStack() as closing:
        client: Any = scheduler
        if not isinstance(scheduler, distributed.Client):
            try:
                client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise PatchwhiteError(
                    f"cannot reach the scheduler {scheduler}: check its address, and that `dask scheduler` runs"
                ) from error
            closing.enter_context(client)
        cluster = Cluster(client, workers)
        if not client.nthreads():
            cluster.wake()
        yield cluster
