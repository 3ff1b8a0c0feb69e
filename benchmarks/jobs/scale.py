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

    for files in (10_000, 100_000):
        folder = inputs.pictures(f"small-{files}", inputs.tiles(files, 32), ".jpg")
        inputs.clear()
        job = f"run --no-figures, 100,000 6x6 patches of {files:,} 32x32 JPEGs"
        yield Footprint(job, ["run", folder, "--patch-size", 6, "--no-figures", "-o", inputs.out])

    files = inputs.copies("photos/bsds", 20_000)

    def run(**where):
        return pw.run(files, count=600_000, out=inputs.out, figures=False, **where)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, scheduler_port=0) as cluster, Client(cluster) as client:
        job = "two Dask workers, 600k patches from 20,000 JPEGs"
        others = {"two threads": lambda: run(workers=2)}
        yield Race(job, lambda: run(scheduler=client), baselines=others, runs=1, before=inputs.clear)
