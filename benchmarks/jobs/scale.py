"""Many files, and a cluster."""

from distributed import Client, LocalCluster

import patchwhite as pw
from benchmarks.race import Footprint, Race


def races(inputs):
    for files in (10_000, 100_000):
        folder = inputs.copies("photos/bsds", files)
        inputs.clear()
        job = f"run --no-figures, 10 patches from each of {files:,} JPEGs"
        yield Footprint(job, ["run", folder, "--count", 10 * files, "--no-figures", "-o", inputs.out])

    files = inputs.copies("photos/bsds", 50_000)

    def run(**where):
        return pw.run(files, count=1_500_000, out=inputs.out, figures=False, **where)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, scheduler_port=0) as cluster, Client(cluster) as client:
        job = "two Dask workers, 1.5M patches from 50,000 JPEGs"
        others = {"two threads": lambda: run(workers=2)}
        yield Race(job, lambda: run(scheduler=client), others, rounds=3, before=inputs.clear)
