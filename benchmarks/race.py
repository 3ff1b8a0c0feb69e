"""Timing contenders in turn, so that the machine's moods fall on all alike."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from benchmarks.agreement import check_agreement, traits_of

ROUNDS = 2
LONG_SECONDS = 8  # of runs in a row, after which a contender has shown its best
SETTLE_SECONDS = 0.12  # idle BLAS threads spin for a while, and would slow whoever comes next


@dataclass
class Race:
    job: str
    ours: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    limit: Callable | None = None
    baselines: dict[str, Callable] = field(default_factory=dict)
    """To compare with, though they do not do the same job."""
    runs: int = 3
    """In a row, in each round."""
    peers_share: float = 1
    """How much of the job the peers do."""
    before: Callable = field(default=lambda: None)
    """Untimed, before each run."""
    same_rows: bool = False
    """Whether all fit the very same rows, and not each a sample of its own."""

    def run(self):
        contenders = (
            {"patchwhite": self.ours} | self.peers | self.baselines | ({"limit": self.limit} if self.limit else {})
        )
        seconds, traits = dict.fromkeys(contenders, np.inf), {}
        for _, (name, contender) in product(range(ROUNDS), contenders.items()):
            time.sleep(SETTLE_SECONDS)
            spent = 0
            for _ in range(self.runs):
                taken, traits[name] = self._time(contender)
                seconds[name], spent = min(seconds[name], taken), spent + taken
                if spent > LONG_SECONDS:
                    break
        check_agreement(self.job, {name: traits[name] for name in ("patchwhite", *self.peers)}, self.same_rows)
        return {
            "job": self.job,
            "ours": seconds["patchwhite"],
            "limit": seconds.get("limit"),
            "peers": {name: seconds[name] / self.peers_share for name in self.peers},
            "baselines": {name: seconds[name] for name in self.baselines},
        }

    def _time(self, contender):
        """Also the traits of its result, to check that all did the same job. Freeing that is untimed."""
        self.before()
        start = time.perf_counter()
        result = contender()
        seconds = time.perf_counter() - start
        return seconds, traits_of(result)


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
