"""Limits, checked before the work starts."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from patchwhite._errors import PatchwhiteError

MOST_DIMENSIONS = 16_384
FIT_MATRICES = 9  # d x d float64 arrays, or n x d if n is less, alive at the peak of a fit, the eigensolver's included
TASK_MATRICES = 4  # and in each worker
NOT_WORTH_ASKING = 2**26
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
RESERVED_ADDRESSES = 2**28  # threads' stacks and heaps and BLAS's buffers count against ulimit, though hardly used


def free_memory() -> int:
    """Within the machine, any container or batch job, and ulimit."""
    import psutil

    used = (process := psutil.Process()).memory_info()
    rooms = [psutil.virtual_memory().available, *(limit - used.rss for limit in _cgroup_limits())]
    for name, taken in (("RLIMIT_AS", used.vms), ("RLIMIT_DATA", getattr(used, "data", 0))):
        if hasattr(psutil, name) and (limit := process.rlimit(getattr(psutil, name))[0]) >= 0:
            rooms.append(limit - taken - RESERVED_ADDRESSES)
    return max(0, int(min(rooms)))


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and all above it, in either version of cgroups. Slurm sets one partway up."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, file = (CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (CGROUPS, "memory.max")
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                with suppress(OSError, ValueError):  # not mounted here, or without a limit
                    yield int((root / folder / file).read_text())


@contextmanager
def short_of_memory() -> Iterator[None]:
    """For what the checks did not foresee."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't start new thread" not in str(error):
            raise
        raise PatchwhiteError(
            f"out of memory ({str(error) or 'no more could be had'}): lower count, patch_size or workers, or allow more"
        ) from error


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def fits_in_memory(size: int) -> bool:
    return size < NOT_WORTH_ASKING or size <= free_memory()


def check_width(width: int, remedy: str) -> None:
    if width > MOST_DIMENSIONS:
        raise PatchwhiteError(f"d is {width:,}, above the limit of {MOST_DIMENSIONS:,}: {remedy}")


def check_fit(count: int, width: int, remedy: str, n_folds: int) -> None:
    """For a fit of at most so many rows, which keeps the moments of so many folds beside those of all."""
    check_width(width, remedy)
    rows = (FIT_MATRICES + 1) * count if count < width else (FIT_MATRICES + n_folds) * width
    check_memory(8 * rows * width, f"a fit with d = {width:,}", remedy)


def check_matrix(width: int) -> None:
    """For a whitening matrix, which a fit of few rows has not needed the room for."""
    check_memory(8 * width**2, f"a {width:,} x {width:,} whitening matrix", "use method 'pca', which has none")


def check_memory(size: int, what: str, remedy: str) -> None:
    if not fits_in_memory(size):
        raise PatchwhiteError(f"{what} needs {_amount(size)} of memory, and {_amount(free_memory())} is free: {remedy}")


def check_disk(size: int, folder: Path, remedy: str) -> None:
    if size > (free := free_disk(folder)):
        raise PatchwhiteError(
            f"the output needs {_amount(size)}, and the disk of {folder} has {_amount(free)} free: {remedy}"
        )


def model_bytes(width: int) -> int:
    return 5 * 8 * width**2


def affordable_workers(workers: int, each: int) -> int:
    """Fewer workers, if that many tasks of `each` bytes would crowd the memory."""
    return workers if fits_in_memory(2 * workers * each) else max(1, free_memory() // (2 * each))


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
