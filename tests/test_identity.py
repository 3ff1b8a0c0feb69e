"""An image is itself, whatever it is called and however often it is read; a job leaves nothing behind."""

import io
import json
import shutil
import subprocess
import sys
import threading
from collections import UserList
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import close, cut, refused, write_video
from PIL import Image

import patchwhite as pw
from patchwhite._engine import sampler
from patchwhite._engine.threads import Threads
from patchwhite._inputs import spool


@pytest.fixture
def served():
    """A local server's address, and its files by their paths with any query."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Length", str(len(files.get(self.path, b""))))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", files
        server.shutdown()


def png(image):
    return iio.imwrite("<bytes>", image, extension=".png")


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.fixture
def six(rng):
    return rng.integers(0, 256, (6, 20, 20), np.uint8)


@pytest.mark.parametrize("kept_bytes", [10, 200], ids=["in its header", "in its pixels"])
@pytest.mark.parametrize("given_as", ["datasets", "URLs"])
def test_a_broken_image_takes_no_namesake_with_it(six, served, given_as, kept_bytes):
    encoded, (address, files) = [png(image) for image in six], served
    encoded[1] = encoded[1][:kept_bytes]
    files |= {f"/a.png?id={number}": data for number, data in enumerate(encoded)}
    inputs = (
        [UserList(encoded[:3]), UserList(encoded[3:])] if given_as == "datasets" else [address + each for each in files]
    )
    drawn = pw.sample(inputs, on_error="skip", patch_size=4, count=100, max_value=1)
    assert (len(drawn.sources), len(drawn.skipped)) == (5, 1)
    assert np.array_equal(drawn.patches, cut(np.delete(six, 1, 0), drawn.positions, 4, 4))


def test_large_namesakes_keep_their_own_statistics(rng, served, monkeypatch):
    monkeypatch.setattr(sampler, "LARGE_TO_SCAN", 0)
    address, files = served
    files |= {f"/a.npy?id={mean}": npy(rng.normal(mean, 1, (50, 60))) for mean in (0, 9)}
    drawn = pw.sample([address + each for each in files], standardize=True, patch_size=1, stride=1)
    close(drawn.patches.reshape(2, -1).mean(axis=1), [0, 0])


def test_namesakes_are_each_filtered_and_listed(six, served, command, tmp_path):
    address, files = served
    files |= {f"/a.png?id={number}": png(image) for number, image in enumerate(six[:2])}
    command("filter", *(address + each for each in files), "--one-over-f", "-o", "out", "--no-figures")
    outputs = json.loads((tmp_path / "out/summary.json").read_text())["outputs"]
    close([iio.imread(tmp_path / "out" / file) for file in outputs.values()], pw.one_over_f(list(six[:2])))


def test_a_video_that_is_replaced_between_two_jobs(camera, served, tmp_path):
    address, files = served
    for count in (5, 9):
        write_video(tmp_path / "a.mkv", [camera[at : at + 32, :32] for at in range(count)], "ffv1", "gray")
        files["/a.mkv"] = (tmp_path / "a.mkv").read_bytes()
        assert len(pw.sample(f"{address}/a.mkv", count=50).sources) == count


def test_keys(tmp_path, six, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "root/oak").mkdir(parents=True)
    iio.imwrite("root/oak/a.1.png", six[0])
    np.save("root/stack.npy", six[:2])
    archive = shutil.make_archive("all", "zip", "root")

    def keys(inputs):
        return [each.key for each in pw.sample(inputs, patch_size=4, on_error="skip")._names.of_images()]

    for inputs in ("root", "./root/", tmp_path / "root", "./root/**/*.*", archive):
        assert keys(inputs) == [(("oak",), "a.1", -1), ((), "stack", 0), ((), "stack", 1)]
    assert keys("root/oak/a.1.png") == [((), "a.1", -1)]
    assert keys(UserList([png(six[0]), b"broken", six[1]])) == [((), "0", -1), ((), "2", -1)]


class Items:
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return self.item(index)


@pytest.mark.parametrize("stored", [np.asarray, png, Image.fromarray])
def test_a_dataset_of_random_pairs(rng, stored, monkeypatch):
    def pair(_):
        label = rng.integers(200)
        return stored(np.full((4, 4), label, np.uint8)), label

    dataset, settings = Items(pair), {"patch_size": 4, "max_value": 1}
    drawn = pw.sample(dataset, **settings)
    assert np.array_equal(drawn.patches[:, 0], drawn.labels)
    monkeypatch.setattr(spool, "MOST_KEPT", 0)  # so that items are read twice, as large ones are
    with refused("had the label.*give a generator"):
        pw.sample(dataset, **settings)
    drawn = pw.sample((dataset[i] for i in range(len(dataset))), **settings)
    assert np.array_equal(drawn.patches[:, 0], drawn.labels)
    assert len(pw.sample(dataset, labels=False, **settings)) == 20


@pytest.mark.parametrize(("stored", "later"), [(np.asarray, np.float32), (np.asarray, np.uint16), (png, np.uint16)])
def test_a_dataset_that_changes_its_type(stored, later, monkeypatch):
    monkeypatch.setattr(spool, "MOST_KEPT", 0)
    reads = []

    def item(index):
        reads.append(index)
        return stored(np.ones((4, 4), np.uint8 if reads.count(index) < 2 else later))

    with refused("as it was before|depth"):
        pw.sample(Items(item), patch_size=4)


@pytest.mark.parametrize("kind", ["array", "tensor", "picture"])
@pytest.mark.parametrize(("streamed", "kept"), [(False, 0), (False, 1000), (True, 0)])
def test_a_dataset_that_returns_the_same_buffers(kind, streamed, kept, monkeypatch):
    monkeypatch.setattr(spool, "MOST_KEPT", kept)
    array, label, picture = np.empty((4, 4), np.uint8), np.zeros((), int), Image.new("L", (4, 4))
    image = pytest.importorskip("torch").from_numpy(array) if kind == "tensor" else {"array": array}.get(kind, picture)

    def item(index):
        array[...] = label[...] = index
        picture.paste(index, (0, 0, 4, 4))
        return image, label

    drawn = pw.sample(map(item, range(20)) if streamed else Items(item), patch_size=4, max_value=1)
    assert drawn.patches[:, 0].tolist() == drawn.labels.tolist() == list(range(20))


def test_importing_and_running_change_nothing_in_the_host(images, tmp_path):
    script = """
import logging, signal, sys, threading
import imageio.v3 as iio, psutil, tifffile, threadpoolctl

def state():
    filters = [list(logging.getLogger(name).filters) for name in ("tifffile", "imagecodecs")]
    threads = {each["filepath"]: each["num_threads"] for each in threadpoolctl.threadpool_info()}
    files = {file.path for file in psutil.Process().open_files() if file.path.endswith(".tif")}
    return filters, threads, files, signal.getsignal(signal.SIGTERM), threading.active_count()

tifffile.imwrite("a.tif", iio.imread(sys.argv[1]), compression="zlib")
before = state()
import patchwhite as pw
pw.run("a.tif", out="out", figures=False).model.filter_image("a.tif")
after = state()
assert before[1].items() <= after[1].items() and (before[0], *before[2:]) == (after[0], *after[2:]), (before, after)
"""
    subprocess.run([sys.executable, "-c", script, images / "camera.png"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("fault", ["damaged", "empty"])
def test_many_bad_files_cost_three_passes(rng, tmp_path, monkeypatch, fault):
    images, bad = (
        rng.integers(0, 256, (1000, 12, 12, 2), np.uint8),
        rng.random(1000) < (0.05 if fault == "damaged" else 0.5),
    )
    images[..., 1] = 255 * ~bad[:, None, None] if fault == "empty" else 255
    files = [tmp_path / f"{number:03}.png" for number in range(1000)]
    for file, image, is_bad in zip(files, images, bad, strict=True):
        file.write_bytes(png(image)[: 100 if is_bad and fault == "damaged" else None])
    passes, total = [], Threads.total
    monkeypatch.setattr(Threads, "total", lambda *given: passes.append(given[-1]) or total(*given))
    drawn = pw.sample(tmp_path, on_error="skip", patch_size=4, count=300)
    assert passes == ["sampling", "counting", "sampling"]
    assert len(drawn.skipped) == bad.sum()
    if fault == "damaged":
        assert np.array_equal(drawn.patches, pw.sample(list(np.array(files)[~bad]), patch_size=4, count=300).patches)
