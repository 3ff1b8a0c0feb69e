"""Timing contenders in turn, so that the machine's moods fall on all alike."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

SETTLE_SECONDS = 0.12  # idle BLAS threads spin for a while, and would slow whoever comes next


@dataclass
class Race:
    job: str
    ours: Callable
    peers: dict[str, Callable]
    limit: Callable | None = None
    rounds: int = 5
    before: Callable = field(default=lambda: None)
    """Untimed, before each contender."""

    def run(self):
        contenders = {"patchwhite": self.ours} | self.peers | ({"limit": self.limit} if self.limit else {})
        self._warm_up(contenders)
        rounds = [{name: self._time(each) for name, each in contenders.items()} for _ in range(self.rounds)]
        seconds = {name: min(each[name] for each in rounds) for name in contenders}
        return {
            "job": self.job,
            "ours": seconds.pop("patchwhite"),
            "limit": seconds.pop("limit", None),
            "peers": seconds,
        }

    def _warm_up(self, contenders):
        """Also check that the contenders which return rows did the same job."""
        powers = {}
        for name, contender in contenders.items():
            self.before()
            if isinstance(rows := contender(), np.ndarray):
                powers[name] = float(np.mean(np.square(rows[:: 1 + len(rows) // 50_000], dtype=float))) * rows.size
        if powers and max(powers.values()) > 1.15 * min(powers.values()):
            raise RuntimeError(f"{self.job}: the results differ, with sums of squares {powers}")

    def _time(self, contender):
        self.before()
        time.sleep(SETTLE_SECONDS)
        start = time.perf_counter()
        result = contender()
        seconds = time.perf_counter() - start
        del result  # freeing it is no part of the job
        return seconds


def command(*arguments):
    """A contender that is a whole Python process."""
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


# A child's peak starts at its parent's size, so the command is started by a small process.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "patchwhite", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
unit = 1 if sys.platform == "darwin" else 1024
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6)
"""


@dataclass
class Footprint:
    """The time and the peak resident memory of one `patchwhite` command."""

    job: str
    arguments: list

    def run(self):
        printed = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, self.arguments)], text=True)
        seconds, megabytes = map(float, printed.split())
        return {"job": self.job, "ours": seconds, "megabytes": megabytes}
