"""Run the benchmarks. A full run rewrites the tables and the chart of docs/performance.md, and the README's table."""

import argparse
import compileall
import re
import tempfile
import warnings
from pathlib import Path

import patchwhite
from benchmarks.inputs import Inputs
from benchmarks.jobs import GROUPS
from benchmarks.publish import machine, publish, row


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data, as docs/performance.md lays it out")
    parser.add_argument("--group", default="", metavar="PATTERN", help="only print the groups that match")
    parser.add_argument("--job", default="", metavar="PATTERN", help="only print the jobs that match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers' own
    compileall.compile_dir(Path(patchwhite.__file__).parent, quiet=1)  # as installing does, and has done for the peers
    print(machine())
    groups = {title: [] for title in GROUPS if re.search(options.group, title)}
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(options.data, Path(scratch))
        for title, results in groups.items():
            for race in GROUPS[title](inputs):
                if re.search(options.job, race.job):
                    results.append(race.run())
                    print(row(results[-1]), flush=True)
    if not (options.group or options.job):
        publish(groups)


if __name__ == "__main__":
    main()
