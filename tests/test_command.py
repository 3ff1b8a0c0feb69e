"""The command line."""

import io
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import contents

import patchwhite as pw
from patchwhite._engine.threads import progress

FIGURES = "spectrum eigenvectors filters patches_raw patches_reconstructed patches_whitened covariance power_spectrum"
PATCH_REPORT = ["report.html", *(f"figures/{name}.png" for name in [*FIGURES.split(), "histogram", "whiteness"])]


def test_demo_writes_the_whole_folder(command, tmp_path, images):
    assert "2,000 patches of 8x16 from 6 images" in command("demo", "--count", 2000, "--patch-size", "8x16")
    out = tmp_path / "patchwhite-out"
    files = {"patches.npy", "positions.npy", "sources.json", "model.npz", "config.toml", "summary.json", *PATCH_REPORT}
    summary = json.loads((out / "summary.json").read_text())
    assert set(contents(out)) == set(summary["files"]) == files
    assert {"n_images", "n_patches", "n_components", "rank", "variance_retained", "skipped"} <= set(summary)
    assert np.array_equal(np.load(out / "patches.npy"), pw.run(images, count=2000, patch_size=(8, 16)).patches)


def test_the_saved_config_repeats_the_run(command, tmp_path, images):
    flags = ["-c", "coates", "--count", "1e3", "--contrast", "none", "--no-center", "--log", "--seed", 4]
    command("run", images, "-o", "first", "--no-figures", *flags)
    command("run", images, "-o", "again", "--no-figures", "-c", "first/config.toml")
    assert contents(tmp_path / "first") == contents(tmp_path / "again")


@pytest.mark.parametrize("fit_on", ["sample", "all"])
def test_fit_then_apply(command, tmp_path, images, fit_on):
    command("fit", images, "-o", "fitted", "--patch-size", 4, "--color", "rgb", "--fit-on", fit_on)
    assert not (tmp_path / "fitted/patches.npy").exists()
    command("run", images / "chelsea.png", "--model", "fitted/model.npz", images / "coffee.png", "--count", 50)
    expected = pw.run([images / "chelsea.png", images / "coffee.png"], model=pw.load("fitted"), count=50)
    assert np.array_equal(np.load("patchwhite-out/patches.npy"), expected.patches)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "no such file or folder: nowhere"),
        (["run", "."], "no images in ."),
        (["demo", "--patch-size", 999], "larger than every image"),
        (["demo", "--patchsize", 8], "did you mean --patch-size"),
        (["demo", "--count", "many"], "count cannot be 'many'"),
        (["demo", "--model", "none.npz"], "no such model file"),
        (["filter", "."], "--one-over-f"),
        (["run", "a\x1b[2J"], "a\\x1b[2J"),
        ([], "COMMAND"),
    ],
    ids=str,
)
def test_bad_input_gets_one_message(command, tmp_path, arguments, message):
    assert message in command(*arguments, status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run", "fit", "demo", "table", "filter", "show"])
def test_help(command, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        command(name, "--help")
    assert f"usage: patchwhite {name}" in capsys.readouterr().out


def test_help_loads_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "patchwhite", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"matplotlib", "scipy", "sklearn", "skimage", "torch", "dask", "distributed", "PIL", "h5py"}


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_progress_on_a_terminal(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    for _ in progress(range(2), 2, "fitting"):
        time.sleep(0.6 * terminal)
    assert ("fitting" in screen.getvalue()) == terminal


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (["run", "cat.npy"], ["--model", "fitted", "--count", 500]),
        (["filter", "cat.npy"], ["--model", "fitted"]),
        (["filter", "cat.npy"], ["--one-over-f", "--log"]),
        (["table", "wide.txt"], ["--samples", "columns", "--decimal", "point", "--no-header", "--method", "pca"]),
    ],
    ids=str,
)
def test_the_config_repeats_any_command(command, tmp_path, camera, cat, rng, job, options):
    np.save("cat.npy", cat)
    np.savetxt("wide.txt", rng.random((3, 40)))
    pw.fit(camera, patch_size=4, out="fitted", figures=False)
    command(*job, *options, "-o", "first", "--no-figures")
    command(*job, "-c", "first/config.toml", "-o", "again", "--no-figures")
    assert contents(tmp_path / "again") == contents(tmp_path / "first")


def test_filtering_into_the_models_folder_keeps_the_model(command, images):
    model = pw.fit(images, patch_size=4, out="both", figures=False)
    command("filter", images, "--model", "both/model.npz", "-o", "both", "--overwrite", "--no-figures")
    assert np.array_equal(pw.load("both").whitening, model.whitening)


def test_nodata_in_scientific_notation(command, rng):
    image = rng.random((10, 10), np.float32)
    image[5, 5] = np.finfo(np.float32).min
    np.save("a.npy", image)
    assert "55 patches" in command("run", "a.npy", "--nodata", "-3.4028235e+38", "--patch-size", 3, "--no-figures")
    assert "55 tiles" in command("show", "patchwhite-out", "-o", "a.png")
