"""Running a job on patches.

`collection` and `plan` cut it into tasks, `cutting` and `blocks` are what one task does, `threads` or `dask` runs
them, and `job` drives those passes into an `output`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from patchwhite._engine.threads import Threads
from patchwhite._formats.open_files import OpenFiles
from patchwhite._limits import short_of_memory
from patchwhite.settings import Settings


@contextmanager
def executor_for(settings: Settings) -> Iterator[Threads]:
    with short_of_memory(), OpenFiles().in_use():
        if settings["scheduler"] is None:
            yield Threads(settings["workers"])
        else:
            from patchwhite._engine.dask import connect

            with connect(settings["scheduler"], settings["workers"]) as cluster:
                yield cluster
