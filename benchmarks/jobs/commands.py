"""Whole commands, start-up included."""

from pathlib import Path

import patchwhite as pw
from benchmarks.race import Footprint, Race, command

SCRIPTS = Path(__file__).parents[1] / "scripts"


def races(inputs):
    def ours(*arguments):
        return command("-m", "patchwhite", *arguments, "-o", inputs.out)

    def race(job, contender, others=(), **more):
        return Race(job, contender, dict(others), before=inputs.clear, **more)

    photos = inputs.kodak_folder
    yield Race(
        "--help",
        command("-m", "patchwhite", "--help"),
        baselines={"import numpy": command("-c", "import numpy")},
        runs=7,
    )
    script = command(SCRIPTS / "four_figures.py", photos, inputs.out)
    yield race("run on Kodak, with figures and report", ours("run", photos), {"scikit-learn and matplotlib": script})
    for count in (100_000, 1_000_000):
        run = ("run", photos, "--count", count)
        yield race(
            f"run, {count:,} patches, with figures", ours(*run), baselines={"--no-figures": ours(*run, "--no-figures")}
        )

    table = inputs.table
    script = command(SCRIPTS / "table.py", table, inputs.out)
    yield race("table, 200k x 20 CSV", ours("table", table, "--no-figures"), {"scikit-learn": script})


def footprints(inputs):
    inputs.clear()
    out = ["-o", inputs.out, "--overwrite"]
    for count in (200_000, 2_000_000):
        job = f"run --no-figures, {count:,} 16x16 patches of Kodak"
        yield Footprint(job, ["run", inputs.kodak_folder, "--count", count, "--no-figures", *out])
    yield Footprint(
        "show, the 2,000,000 patches", ["show", inputs.out / "patches.npy", "-o", inputs.scratch / "shown.png"]
    )
    yield Footprint("table, 200k x 20 CSV", ["table", inputs.table, "--no-figures", *out])
    for color in ("gray", "rgb"):
        model = inputs.scratch / f"{color}.npz"
        pw.fit(inputs.rgb, color=color).save(model)
        yield Footprint(
            f"filter --model, 24 megapixels, {color}", ["filter", inputs.photograph, "--model", model, *out]
        )
    yield Footprint(
        "filter --one-over-f, 24 megapixels, rgb", ["filter", inputs.photograph, "--one-over-f", "--color", "rgb", *out]
    )
