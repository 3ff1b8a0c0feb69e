"""A real cluster of worker processes on this host."""

import functools
import os
import shutil
import socket
from collections import UserList
from contextlib import contextmanager

import dask.array
import imageio.v3 as iio
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, WorkerPlugin
from helpers import contents, refused

import patchwhite as pw
from patchwhite._engine import dask as cluster
from patchwhite._engine import threads as engine

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


PATIENCE = 180  # seconds: a loaded machine is slow to start a process


@contextmanager
def local_cluster(**options):
    """On free ports of the loopback address."""
    ports = {"protocol": "tcp", "host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({f"distributed.comm.timeouts.{name}": PATIENCE for name in ("connect", "tcp")}),
        LocalCluster(threads_per_worker=1, **ports, **options) as local,
        Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", PATIENCE)
    monkeypatch.setattr(cluster, "WORKER_SECONDS", PATIENCE)


@pytest.fixture(scope="module")
def client():
    with local_cluster(n_workers=2) as connected:
        yield connected


class DieOnce(WorkerPlugin):
    """Kills the first worker to finish a third task, with the results that it holds."""

    def __init__(self, marker):
        self.marker, self.finished = marker, 0

    def transition(self, key, start, finish, **_):
        self.finished += finish == "memory" and "run_boxed" in key
        if self.finished == 3 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"format": "zarr"},
        {"count": 3000, "method": "pca"},
        {"fit_on": "all"},
        {"count": 5000, "min_contrast": 0.2},
        {"labels": list("ababab"), "split": (0.5, 0.5), "shuffle": True, "format": "zarr"},
    ],
    ids=str,
)
def test_the_same_bytes_as_threads(client, images, tmp_path, settings):
    settings = {"figures": False, "patch_size": 12} | settings
    pw.run(images, out=tmp_path / "threads", **settings)
    pw.run(images, out=tmp_path / "cluster", scheduler=client.scheduler.address, **settings)
    assert contents(tmp_path / "cluster") == contents(tmp_path / "threads")


def test_bundled_tasks_give_the_same_bytes(client, images, monkeypatch):
    monkeypatch.setattr(cluster, "BUNDLES_PER_THREAD", 1)
    assert np.array_equal(pw.fit(images, scheduler=client).whitening, pw.fit(images).whitening)


@pytest.mark.parametrize("settings", [{"shrinkage": True, "count": 500}, {"fit_on": "all", "count": 9}], ids=str)
def test_the_folds_are_those_of_threads(client, images, settings):
    there, here = (pw.run(images, patch_size=6, scheduler=scheduler, **settings) for scheduler in (client, None))
    assert np.array_equal(there.patches, here.patches)
    assert there.whiteness.error == here.whiteness.error > 0


def test_arrays_and_results_in_memory(client, rng):
    stack = rng.integers(0, 256, (4000, 32, 32), np.uint8)
    settings = {"patch_size": 5, "count": 9000, "mask": stack > 2}
    assert np.array_equal(pw.run(stack, scheduler=client, **settings).patches, pw.run(stack, **settings).patches)


@pytest.mark.parametrize("job", [pw.sample, functools.partial(pw.run, figures=False)], ids=["sample", "run"])
@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_a_training_set_with_targets(client, images, tmp_path, job, kind):
    files = [images / "chelsea.png", images / "coffee.png"]
    settings = {"targets": images, "count": 30_000, "labels": {"coffee": "cup", "chelsea": "cat"}, "shuffle": True}
    there, here = job(files, scheduler=client, out=tmp_path, format=kind, **settings), job(files, **settings)
    for name in ("patches", "labels", "targets"):
        assert np.array_equal(getattr(there, name), getattr(here, name))


@pytest.mark.parametrize("settings", [{"format": "zarr"}, {"count": 20_000}], ids=str)
def test_a_worker_killed_halfway(client, images, tmp_path, settings):
    expected = pw.run(images, count=settings.get("count"))
    client.wait_for_workers(2, timeout=PATIENCE)
    client.register_plugin(DieOnce(tmp_path / "died"), name="die")
    result = pw.run(images, out=tmp_path / "out", scheduler=client, figures=False, **settings)
    assert (tmp_path / "died").exists()
    assert np.array_equal(result.patches[:], expected.patches)
    client.wait_for_workers(2, timeout=PATIENCE)
    client.unregister_worker_plugin("die")


@pytest.mark.parametrize("settings", [{"count": 3000}, {"count": 30_000, "format": "zarr"}], ids=str)
def test_a_task_that_runs_twice_does_no_harm(images, tmp_path, monkeypatch, settings):
    expected, once = pw.run(images, count=settings["count"]), engine.in_order
    monkeypatch.setattr(engine, "in_order", lambda work, *rest: once(lambda task: (work(task), work(task))[1], *rest))
    assert np.array_equal(pw.run(images, out=tmp_path, figures=False, **settings).patches[:], expected.patches)


def test_dask_array_opens_the_zarr_output(images, tmp_path):
    pw.run(images, out=tmp_path, format="zarr", count=40_000, figures=False)
    array = dask.array.from_zarr(str(tmp_path / "patches.zarr"))
    assert array.npartitions == 3
    assert np.array_equal(array.compute(scheduler="threads"), pw.run(images, count=40_000).patches)


def test_an_unreachable_scheduler(images, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with refused("cannot reach the scheduler"):
            pw.fit(images, scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")


def test_inputs_that_a_worker_cannot_see_are_never_skipped(client, images, tmp_path, monkeypatch):
    copy, survey = shutil.copytree(images, tmp_path / "copy"), cluster.Cluster.survey

    def listed_here_but_absent_there(*arguments):
        (copy / "coffee.png").unlink()
        return survey(*arguments)

    monkeypatch.setattr(cluster.Cluster, "survey", listed_here_but_absent_there)
    with refused(r"coffee\.png .* a worker cannot see it"):
        pw.fit(copy, scheduler=client, on_error="skip")


def test_several_hosts_need_zarr(client, images, tmp_path, monkeypatch):
    client.wait_for_workers(2, timeout=PATIENCE)
    monkeypatch.setattr(cluster, "_host", os.getpid)
    with refused('format to "zarr"'):
        pw.run(images, out=tmp_path, scheduler=client)


def test_an_adaptive_cluster_scales_up(camera):
    with local_cluster(n_workers=0, processes=False) as adaptive:
        adaptive.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        assert pw.fit(camera, count=999, patch_size=4, scheduler=adaptive).n_samples == 999


@pytest.mark.parametrize("workers", [0, 1])
def test_a_cluster_that_has_or_is_left_with_no_worker(camera, monkeypatch, workers):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 1)
    with local_cluster(n_workers=workers, processes=False) as deserted:
        total = cluster.Cluster.total
        monkeypatch.setattr(
            cluster.Cluster,
            "total",
            lambda *given: (deserted.retire_workers(close_workers=True), deserted.cluster.scale(0), total(*given))[-1],
        )
        with refused("no worker for 1 s"):
            pw.fit(camera, scheduler=deserted)


def test_archives_datasets_and_generators(client, images, tmp_path):
    stack = [iio.imread(file) for file in sorted(images.glob("*.png"))]
    archives = [shutil.make_archive(tmp_path / "a", kind, images) for kind in ("zip", "gztar")]
    expected = pw.fit(images, count=30_000).whitening
    for inputs in (*archives, UserList(stack), iter(stack)):
        assert np.array_equal(pw.fit(inputs, count=30_000, scheduler=client).whitening, expected)


def test_small_images_and_wide_fits(client, rng, tmp_path):
    small = [rng.integers(0, 256, rng.integers(9, 11, 2), np.uint8) for _ in range(60)]
    for number, image in enumerate(small):
        iio.imwrite(tmp_path / f"{number:02}.png", image)
    for settings in ({"patch_size": 3, "count": 900, "standardize": True}, {"patch_size": 9, "count": 40}):
        expected = pw.fit(tmp_path, **settings).whitening
        for inputs in (tmp_path, small, UserList(small), iter(small)):
            assert np.array_equal(pw.fit(inputs, scheduler=client, **settings).whitening, expected)


def test_clips_in_pieces_and_a_preprocess(client, rng):
    clip = zarr.array(rng.integers(0, 256, (140, 256, 256), np.uint8), chunks=(8, 128, 128))
    settings = {"patch_size": (2, 3, 3), "count": 3000, "preprocess": lambda frame: frame**2}
    for each in (settings, settings | {"preprocess": None}):
        assert np.array_equal(pw.fit(clip, scheduler=client, **each).whitening, pw.fit(clip, **each).whitening)
