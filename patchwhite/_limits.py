"""Limits, checked before the work starts."""

import shutil
from contextlib import suppress
from pathlib import Path

from patchwhite._errors import PatchwhiteError

MOST_DIMENSIONS = 16_384
FIT_MATRICES = 9  # d x d float64 arrays alive at the peak of a fit, the eigensolver's included
TASK_MATRICES = 4  # and in each worker
NOT_WORTH_ASKING = 2**26
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # no container, or one without a limit
        free = min(free, int(CGROUP_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def fits_in_memory(size: int) -> bool:
    return size < NOT_WORTH_ASKING or size <= free_memory()


def check_width(width: int, remedy: str) -> None:
    if width > MOST_DIMENSIONS:
        raise PatchwhiteError(f"d is {width:,}, above the limit of {MOST_DIMENSIONS:,}: {remedy}")


def check_fit(width: int, remedy: str) -> None:
    check_width(width, remedy)
    check_memory(FIT_MATRICES * 8 * width**2, f"a fit with d = {width:,}", remedy)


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
