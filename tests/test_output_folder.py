"""An earlier result survives every fault."""

import errno
import json
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, refused

import patchwhite as pw
from patchwhite import _limits as limits
from patchwhite._outputs import folder as folders
from patchwhite._outputs.rows import NpyRows

SMALL = {"count": 500, "patch_size": 4, "figures": False}
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


@pytest.fixture
def out(tmp_path, camera):
    """A folder with a result and a file of the user's."""
    pw.run(camera, out=tmp_path / "out", **SMALL)
    (tmp_path / "out/notes.txt").write_text("mine")
    return tmp_path / "out"


def rerun_after(setup, images, out, *flags):
    arguments = ["run", str(images), "-o", str(out), "--overwrite", "--no-figures", *flags]
    script = f"import os, signal, sys\nfrom patchwhite.cli import main\n{setup}\nsys.exit(main({arguments!r}))"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def signal_at(target, call, number):
    """Code that sends the process a signal at that call of a function."""
    return f"""
from patchwhite._outputs import folder, rows
original, calls = {target}, []
def wrapped(*arguments):
    calls.append(1)
    if len(calls) == {call}:
        os.kill(os.getpid(), {int(number)})
    return original(*arguments)
{target} = wrapped
"""


def test_replacing_needs_overwrite_and_spares_other_files(out, camera):
    before = contents(out)
    with refused("--overwrite"):
        pw.run(camera, out=out, **SMALL)
    assert contents(out) == before
    pw.fit(camera, out=out, overwrite=True, patch_size=3)
    (out / "figures/mine.png").write_text("mine too")
    pw.run(camera, out=out, overwrite=True, format="zarr", **SMALL)
    pw.fit(camera, out=out, overwrite=True, **SMALL)
    assert set(contents(out)) == {
        "notes.txt",
        "figures/mine.png",
        "model.npz",
        "config.toml",
        "sources.json",
        "summary.json",
    }


@pytest.mark.parametrize("name", ["config.toml", "summary.json", "patches.npy", "figures"])
def test_a_users_file_of_the_same_name_is_never_replaced(tmp_path, camera, name):
    (tmp_path / name).write_text("mine")
    with refused(f"did not write .*{name}"):
        pw.run(camera, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"mine"}


def test_an_edited_summary_cannot_reach_other_files(out, camera):
    (out.parent / "precious").write_text("mine")
    (out / "mine").mkdir()
    (out / "mine/precious").write_text("mine")
    summary = json.loads((out / "summary.json").read_text())
    summary["files"] += ["../precious", str(out.parent / "precious"), ".", "mine"]
    (out / "summary.json").write_text(json.dumps(summary))
    pw.run(camera, out=out, overwrite=True, **SMALL)
    assert (out.parent / "precious").exists()
    assert (out / "mine/precious").exists()
    assert (out / "notes.txt").exists()


@posix
def test_a_kill_leaves_the_result_and_the_next_run_clears_up(out, images, camera):
    before = contents(out)
    assert rerun_after(signal_at("rows.NpyRows.__setitem__", 9, signal.SIGKILL), images, out).returncode == -9
    assert {name: data for name, data in contents(out).items() if not name.startswith(".")} == before
    pw.run(camera, out=out, overwrite=True, **SMALL)
    assert contents(out) == before


@posix
@pytest.mark.parametrize("call", [2, 7, 9, 12])
def test_a_kill_during_the_swap_is_undone_by_the_next_run(out, images, camera, call):
    before = contents(out)
    assert rerun_after(signal_at("folder._move", call, signal.SIGKILL), images, out).returncode == -9
    assert not (out / "summary.json").exists()
    with refused("--overwrite"):
        pw.run(camera, out=out)
    assert contents(out) == before


@posix
@pytest.mark.parametrize("number", [2, 15], ids=["SIGINT", "SIGTERM"])
def test_ctrl_c_and_sigterm_clean_up(out, images, number):
    before = contents(out)
    setup = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    ended = rerun_after(setup + signal_at("rows.NpyRows.__setitem__", 9, number), images, out)
    assert (ended.returncode, ended.stderr) == (128 + number, "patchwhite: interrupted; any earlier result is kept\n")
    assert contents(out) == before


@posix
def test_a_write_that_the_system_refuses(out, images):
    before = contents(out)
    ended = rerun_after("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9**7, 9**7))", images, out)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("owner", "name", "call"), [(NpyRows, "__setitem__", 2), *((Path, "replace", n) for n in range(1, 15))]
)
def test_a_failure_at_any_step(out, camera, monkeypatch, owner, name, call):
    before, original, calls = contents(out), getattr(owner, name), []

    def failing(*arguments):
        calls.append(1)
        if len(calls) == call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)
    with refused("No space left"):
        pw.run(camera, out=out, overwrite=True, count=30_000, figures=False)
    assert contents(out) == before


def test_two_runs_do_not_share_a_folder(out, camera):
    with folders.output_folder(out, True, []) as held:
        with refused("another run"):
            pw.run(camera, out=out, overwrite=True, **SMALL)
        assert held.new.is_dir()


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_a_result_never_shows_the_rows_that_replaced_it(tmp_path, camera, kind):
    first = pw.run(camera, out=tmp_path, format=kind, **SMALL)
    expected = np.array(first.patches)
    pw.run(camera, out=tmp_path, format=kind, overwrite=True, seed=1, **SMALL)
    with refused("was replaced") if kind == "zarr" else nullcontext():
        assert np.array_equal(first.patches[:], expected)


def test_ctrl_c_after_the_swap_says_that_the_result_is_new(out, images, command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(folders, "_prune", interrupt)
    said = command("run", images, "-o", out, "--overwrite", "--no-figures", "--count", 77, status=130)
    assert "holds the new result" in said
    assert len(np.load(out / "patches.npy")) == 77


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_a_job_too_large_for_ulimit_is_refused(out, images):
    cap = "import psutil; own = psutil.Process(); own.rlimit(psutil.RLIMIT_AS, [own.memory_info().vms + 2**30] * 2)"
    before, ended = contents(out), rerun_after(cap, images, out, "--patch-size", "64")
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert "needs 1.5 GB of memory" in ended.stderr
    assert contents(out) == before


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("7:memory:/slurm/job/step", "memory/slurm/job/memory.limit_in_bytes"),
        ("0::/slurm/job/step", "slurm/memory.max"),
    ],
)
def test_a_job_too_large_for_its_cgroup_is_refused(tmp_path, monkeypatch, camera, line, file):
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("100000000\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    with refused("needs 209.6 MB"):
        pw.run(camera, count=200_000)


def test_memory_that_runs_out_all_the_same(out, camera, monkeypatch):
    before = contents(out)
    monkeypatch.setattr(np.linalg, "eigh", lambda _: np.empty(2**60, np.uint8))
    with refused("out of memory"):
        pw.run(camera, out=out, overwrite=True, **SMALL)
    assert contents(out) == before
