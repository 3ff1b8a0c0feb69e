"""Labels, splits and shuffling, and images wherever people keep them."""

import functools
import gzip
import http.server
import io
import json
import tarfile
import threading
import time
import tracemalloc
import zipfile

import fsspec
import imageio.v3 as iio
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from helpers import close, contents, cut, refused, without_mean
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import chisquare

import patchwhite as pw
from patchwhite._engine import output
from patchwhite._inputs import archives

CLASSES = ["cat", "dog", "eel"]
LABELS = np.arange(12) // 4
NAMES = [f"{CLASSES[label]}/{index:02}.png" for index, label in enumerate(LABELS)]
SMALL = {"color": "rgb", "patch_size": 4, "count": 600}


@pytest.fixture(scope="module")
def stack(cat):
    return np.array([cat[20 * index : 20 * index + 24, 100:130] for index in range(12)])


@pytest.fixture(scope="module")
def encoded(stack):
    return [iio.imwrite("<bytes>", image, extension=".png") for image in stack]


@pytest.fixture(scope="module")
def pets(tmp_path_factory, encoded):
    folder = tmp_path_factory.mktemp("data") / "pets"
    for name, data in zip(NAMES, encoded, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def write_tar(path, members):
    with tarfile.open(path, "w:" + {".gz": "gz", ".xz": "xz"}.get(path.suffix, "")) as tar:
        for name, data in members:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


def write_parquet(path, cells, labels=LABELS):
    pq.write_table(pa.table({"image": pa.array(cells, pa.binary()), "label": labels}), path, row_group_size=5)
    return path


def shard(encoded, indices):
    pairs = (((f"{at:02}.png", encoded[at]), (f"{at:02}.cls", b"%d\n" % LABELS[at])) for at in indices)
    return [member for pair in pairs for member in pair]


class Dataset:
    def __init__(self, make, count=12):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


@pytest.fixture
def served(pets):
    """The URL of the folder above `pets`, on a loopback server."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=pets.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


KINDS = (
    "folders glob files array pairs zarr zarr-path zip tar tar.gz tar.xz shards parquet memory memory-zip http http-tar"
)
ITEMS = "arrays pictures bytes mappings generator encoded-generator"
LIBRARIES = "tensors tensor-dataset image-folder subset hugging-face hf-parquet"


@pytest.mark.parametrize("kind", f"{KINDS} {ITEMS} {LIBRARIES}".split())
def test_the_same_images_give_the_same_patches_and_labels(kind, stack, encoded, pets, tmp_path, request):
    members = [(f"pets/{name}", data) for name, data in zip(NAMES, encoded, strict=True)][::-1]
    members += [("__MACOSX/pets/._00.png", b"junk"), ("pets/notes.txt", b"junk")]

    def in_memory(files):
        fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{name}": data for name, data in files})
        return f"memory://{tmp_path.name}"

    def tensors():
        return pytest.importorskip("torch").from_numpy(stack).permute(0, 3, 1, 2)

    def image_folder():
        return pytest.importorskip("torchvision.datasets").ImageFolder(pets)

    def hugging_face():
        import datasets

        features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)})
        return datasets.Dataset.from_dict({"image": [{"bytes": each} for each in encoded], "label": LABELS}, features)

    def saved(write, name):
        write(tmp_path / name)
        return tmp_path / name

    def shards():
        for number, indices in enumerate(np.split(np.arange(12), [5])):
            write_tar(tmp_path / f"{number}.tar", shard(encoded, indices))
        return str(tmp_path / "*.tar")

    by_folder = {
        "folders": lambda: [pets / name for name in CLASSES],
        "glob": lambda: str(pets / "*/*.png"),
        "files": lambda: [pets / name for name in NAMES],
        "zip": lambda: write_zip(tmp_path / "a.zip", members),
        **{
            ending: functools.partial(write_tar, tmp_path / f"a.{ending}", members)
            for ending in ("tar", "tar.gz", "tar.xz")
        },
        "memory": lambda: in_memory(members) + "/pets",
        "memory-zip": lambda: in_memory([("a.zip", write_zip(tmp_path / "a.zip", members).read_bytes())]) + "/*.zip",
        "http": lambda: request.getfixturevalue("served") + "/pets/",
        "http-tar": lambda: f"{request.getfixturevalue('served')}/{write_tar(pets.parent / 'a.tar', members).name}",
    }
    listed = {
        "array": lambda: stack,
        "zarr": lambda: zarr.array(stack, chunks=(5, 9, 9, 3)),
        "zarr-path": lambda: saved(lambda path: zarr.save(path, images=stack, labels=LABELS), "a.zarr"),
        "arrays": lambda: Dataset(stack.__getitem__),
    }
    own = {
        "pairs": lambda: list(zip(stack, LABELS, strict=True)),
        "shards": shards,
        "parquet": lambda: write_parquet(tmp_path / "a.parquet", encoded),
        "pictures": lambda: Dataset(lambda at: (Image.fromarray(stack[at]), LABELS[at])),
        "bytes": lambda: Dataset(lambda at: (encoded[at], CLASSES[LABELS[at]])),
        "mappings": lambda: Dataset(lambda at: {"img": stack[at], "label": LABELS[at], "id": at}),
        "generator": lambda: zip(stack, LABELS, strict=True),
        "encoded-generator": lambda: zip(encoded, LABELS, strict=True),
        "tensors": lambda: (images := tensors(), Dataset(lambda at: (images[at], LABELS[at])))[1],
        "tensor-dataset": lambda: pytest.importorskip("torch").utils.data.TensorDataset(
            tensors(), tensors().new(LABELS.tolist())
        ),
        "image-folder": image_folder,
        "subset": lambda: pytest.importorskip("torch").utils.data.Subset(image_folder(), range(12)),
        "hugging-face": hugging_face,
        "hf-parquet": lambda: saved(hugging_face().to_parquet, "a.parquet"),
    }
    labels = "folder" if kind in by_folder else LABELS if kind in listed else None
    settings = SMALL | {"split": (0.75, 0.25), "shuffle": True}
    result = pw.run((by_folder | listed | own)[kind](), labels=labels, **settings)
    expected = pw.run(pets, labels="folder", **settings)
    assert np.array_equal(result.patches, expected.patches)
    assert np.array_equal(result.labels, LABELS[expected.positions[:, 0]])
    named = kind in by_folder or kind in ("bytes", "image-folder", "subset", "hugging-face", "hf-parquet")
    assert result.classes == (CLASSES if named else ["0", "1", "2"])
    assert len(set(result.sources)) == 12


def test_a_list_keeps_its_order_and_so_do_its_labels(pets, rng):
    order = rng.permutation(12)
    result = pw.sample([pets / NAMES[at] for at in order], labels=LABELS[order], **SMALL)
    for position, label in zip(result.positions, result.labels, strict=True):
        assert CLASSES[label] in result.sources[position[0]]


@given(
    st.lists(st.integers(0, 3), min_size=10, max_size=40),
    st.sampled_from([(0.8, 0.2), (0.5, 0.25, 0.25)]),
    st.integers(0, 9),
)
def test_splits_divide_images_within_each_class_and_only_train_is_fitted(labels, shares, seed):
    images, labels = np.random.default_rng(seed).random((len(labels), 7, 7, 1)), np.array(labels)
    settings = {
        "patch_size": 2,
        "count": 9 * len(labels),
        "split": shares,
        "seed": seed,
        "dtype": "float64",
        "shuffle": bool(seed % 2),
    }
    result = pw.run(images, labels=labels, **settings)
    members = [np.unique(part.positions[:, 0]) for part in result.splits.values()]
    assert list(result.splits) == (["train", "test"] if len(shares) == 2 else ["train", "val", "test"])
    assert sorted(np.concatenate(members)) == list(range(len(labels)))
    for share, own in zip(shares, members, strict=True):
        assert np.abs(np.bincount(labels[own], minlength=4) - share * np.bincount(labels, minlength=4)).max() < 1.5
    assert all(np.shares_memory(part.patches, result.patches) for part in result.splits.values())
    rows = without_mean(cut(images, result.positions, 2, 2))
    alone = pw.fit_matrix(rows[: len(result.splits["train"])], variance=0.99)
    close(result.patches, alone.transform(rows), 1e-9)
    assert np.array_equal(result.labels, labels[result.positions[:, 0]])
    close(pw.fit(images, labels=labels, **settings).whitening, result.model.whitening, 0)


def test_a_fit_on_all_positions_leaves_the_test_images_out(stack):
    result = pw.run(stack, split=(0.75, 0.25), fit_on="all", **SMALL)
    train = np.unique(result.splits["train"].positions[:, 0])
    close(result.model.eigenvalues, pw.fit(stack[train], fit_on="all", **SMALL).eigenvalues)


def test_every_order_is_equally_likely():
    image = np.arange(4.0).reshape(2, 2)
    orders = [tuple(pw.sample(image, patch_size=1, shuffle=True, seed=seed).patches[:, 0]) for seed in range(720)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("kind", ["npy", "zarr"])
@pytest.mark.parametrize("count", [3000, 40_000])
def test_a_shuffle_on_disk_is_the_one_in_memory(images, tmp_path, monkeypatch, kind, count):
    monkeypatch.setattr(output, "CHUNK_BYTES", 2**19)
    settings = {"patch_size": 12, "count": count, "labels": list("aabbcc"), "split": "0.5,0.5"}
    plain, expected = pw.run(images, **settings), pw.run(images, shuffle=True, workers=1, **settings)
    result = pw.run(images, out=tmp_path, format=kind, shuffle=True, workers=3, figures=False, **settings)
    for name in ("patches", "positions", "labels"):
        assert np.array_equal(getattr(result, name)[:], getattr(expected, name))
        assert np.array_equal(getattr(result.splits["test"], name), getattr(expected.splits["test"], name))
    assert np.array_equal(result.splits["test"][[5, 2]], expected.splits["test"][[5, 2]])
    assert np.array_equal(*(each.patches[np.lexsort(each.positions.T)] for each in (plain, expected)))
    assert len(set(expected.labels[:50])) == 3


def test_the_command_writes_labels_and_splits_and_its_config_repeats_them(command, pets, tmp_path):
    flags = ["--labels", "folder", "--split", "0.5,0.25,0.25", "--shuffle", "--patch-size", 4, "--count", 120]
    command("run", pets, "-o", "out", "--no-figures", *flags)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["classes"], summary["format_version"]) == (CLASSES, 2)
    assert summary["splits"] == {"train": [0, 60], "val": [60, 90], "test": [90, 120]}
    assert np.array_equal(np.load("out/labels.npy"), LABELS[np.load("out/positions.npy")[:, 0]])
    command("run", pets, "-o", "again", "--no-figures", "-c", "out/config.toml")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")


def test_bad_labels_and_splits(stack, pets, images):
    for inputs, settings, message in (
        (stack, {"labels": [0, 1]}, "2 entries for 12 images"),
        (stack, {"labels": np.linspace(0, 1, 12)}, r"labels\[1\]"),
        (stack, {"labels": "names"}, "labels cannot be"),
        (stack, {"labels": "folder"}, r"array.* has no label"),
        (images, {"labels": "folder"}, r"astronaut\.png has no label"),
        ([(stack[0], 1), pets], {}, r"00\.png has no label.*labels=False"),
        (stack, {"split": (0.8, 0.1)}, "add up to 1"),
        (stack[0], {"split": (0.8, 0.2)}, "the split test would get no patch"),
        ({"train": stack}, {}, "one split"),
    ):
        with refused(message):
            pw.sample(inputs, **settings)


def test_a_label_map_is_no_label(stack):
    assert pw.sample(Dataset(lambda at: (stack[at], stack[at] > 9)), count=2).labels is None


@pytest.mark.parametrize("kind", ["zip", "tar", "null", "null label", "no cls", "late", "dataset", "listed"])
def test_a_bad_image_is_named_or_skipped_with_its_label(kind, encoded, stack, tmp_path):
    bad = [*encoded[:5], encoded[5][:200] if kind == "late" else None if kind == "null" else b"junk", *encoded[6:]]
    inputs, name, labels = {
        "zip": lambda: (write_zip(tmp_path / "a.zip", zip(NAMES, bad, strict=True)), "a.zip/dog/05.png", "folder"),
        "late": lambda: (write_zip(tmp_path / "a.zip", zip(NAMES, bad, strict=True)), "a.zip/dog/05.png", LABELS),
        "tar": lambda: (write_tar(tmp_path / "a.tar", shard(bad, range(12))), "a.tar/05.png", None),
        "no cls": lambda: (
            write_tar(tmp_path / "a.tar", [each for each in shard(encoded, range(12)) if each[0] != "05.cls"]),
            "a.tar/05.png",
            None,
        ),
        "null": lambda: (write_parquet(tmp_path / "a.parquet", bad), "a.parquet[5]", None),
        "null label": lambda: (
            write_parquet(tmp_path / "a.parquet", encoded, [*LABELS[:5], None, *LABELS[6:]]),
            "a.parquet[5]",
            None,
        ),
        "dataset": lambda: (Dataset(lambda at: (stack[at + 99 * (at == 5)], LABELS[at])), "array[5]", None),
        "listed": lambda: (bad, "array[5]", LABELS),
    }[kind]()
    with refused("cannot read") as raised:
        pw.run(inputs, labels=labels, **SMALL)
    assert name in str(raised.value)
    result = pw.run(inputs, labels=labels, on_error="skip", split=(0.5, 0.5), **SMALL)
    expected = pw.run(np.delete(stack, 5, 0), labels=np.delete(LABELS, 5), split=(0.5, 0.5), **SMALL)
    assert np.array_equal(result.patches, expected.patches)
    assert np.array_equal(result.labels, expected.labels)
    assert [entry["source"].endswith(name) for entry in result.skipped] == [True]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.parquet"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.5, 0.6])
def test_a_truncated_archive_is_named(encoded, pets, tmp_path, name, kept):
    write = {"zip": write_zip, "parquet": lambda path, _: write_parquet(path, encoded)}.get(name[2:], write_tar)
    whole = write(tmp_path / name, zip(NAMES, encoded, strict=True)).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(kept * len(whole)) // 512 * 512])
    with refused(f"cannot read .*{name}"):
        pw.sample(tmp_path / name, **SMALL)
    result = pw.sample([tmp_path / name, pets], on_error="skip", labels=False, **SMALL)
    assert [entry["source"] for entry in result.skipped] == [str(tmp_path / name)]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_member_past_the_limit_is_refused_unread(encoded, tmp_path, monkeypatch, name):
    for module in (archives.members, archives.tar):
        monkeypatch.setattr(module, "MOST_BYTES", 10**5)
    (write_zip if "zip" in name else write_tar)(tmp_path / name, [("a.png", encoded[0]), ("b.png", bytes(10**6))])
    with refused(r"b\.png: it inflates to 1,000,000 bytes"):
        pw.sample(tmp_path / name)


@given(st.lists(st.tuples(st.integers(0, 400_000), st.integers(0, 90_000)), max_size=8))
def test_a_gzip_stream_is_read_anywhere(reads):
    data = np.random.default_rng(0).integers(0, 200, 390_000, np.uint8).tobytes()
    stream = archives.tar._SeekableGzip(io.BytesIO(compressed(data)), 2**15)
    for start, size in reads:
        stream.seek(start)
        assert stream.read(size) == data[start : start + size]


@functools.cache
def compressed(data):
    return gzip.compress(data[:150_000]) + gzip.compress(data[150_000:]) + bytes(9)


def test_a_search_opens_no_archive(pets, encoded, tmp_path):
    write_zip(tmp_path / "backup.zip", zip(NAMES, encoded, strict=True))
    with refused(r"passed over 1 \.zip"):
        pw.sample(tmp_path)
    (tmp_path / "a.png").write_bytes(encoded[0])
    assert len(pw.sample(tmp_path).sources) == len(pw.sample(tmp_path / "*").sources) == 1


def test_a_sample_with_several_images_asks(encoded, tmp_path):
    path = write_tar(tmp_path / "a.tar", [*shard(encoded, [0]), ("00.seg.png", encoded[1])])
    with refused("set variable to one of png, seg.png"):
        pw.sample(path)
    assert pw.sample(path, variable="png").sources == [f"{path}/00.png"]


def test_a_urls_secrets_are_not_recorded(served, tmp_path):
    pw.run(f"{served}/pets/{NAMES[0]}?signature=hush", out=tmp_path, patch_size=4)
    assert not any(b"hush" in data for data in contents(tmp_path).values())
    with refused("no such file"):
        pw.sample(f"{served}/absent.png")


@pytest.mark.parametrize("kind", ["generator", "dataset"])
def test_fit_holds_few_images_at_a_time(kind):
    def make(index):
        return np.random.default_rng(index).random((256, 256), np.float32)

    tracemalloc.start()
    model = pw.fit(
        map(make, range(500)) if kind == "generator" else Dataset(make, 500), patch_size=3, count=999, workers=1
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_samples == 999
    assert peak < 500 * make(0).nbytes / 3


def test_given_positions_are_cut_in_their_order(images, tmp_path, command, rng):
    first = pw.run(images, out="first", count=5000, shuffle=True, figures=False, **{"patch_size": 5})
    stored = [iio.imread(name) for name in first.sources]
    others = [rng.random(each.shape[:2], np.float32) for each in stored]
    repeated = np.concatenate([first.positions, first.positions[:3]])
    drawn = pw.sample(others, positions=repeated, patch_size=5)
    assert np.array_equal(drawn.positions, repeated)
    assert np.array_equal(drawn.patches, cut(others, repeated, 5, 5))
    command("run", images, "--model", "first", "--positions", "first", "-o", "again", "--no-figures")
    close(np.load("again/patches.npy"), first.patches, 1e-5)
    command("run", images, "-c", "again/config.toml", "-o", "third", "--no-figures")
    assert contents(tmp_path / "third") == contents(tmp_path / "again")


def test_bad_positions(camera):
    holed = np.where(np.eye(512), np.nan, camera)
    for inputs, settings, message in (
        (camera, {"positions": [[1, 0, 0]]}, "there are 1"),
        (camera, {"positions": [[0, 500, 0]]}, "outside that image of 512x512"),
        (camera, {"positions": [[0, 0]]}, r"\(n, 3\) integers"),
        (camera, {"positions": np.zeros((2, 3), int), "count": 5}, "contradict"),
        (camera, {"positions": [[0, 0, 0]], "on_error": "skip"}, "none can be left out"),
        (holed, {"positions": [[0, 0, 99], [0, 5, 5]]}, r"\[0, 5, 5\], where a patch has"),
    ):
        with refused(message):
            pw.sample(inputs, **settings)


@pytest.mark.parametrize("mode", ["P", "CMYK", "LA", "YCbCr"])
def test_a_pil_image_is_read_as_its_file(stack, tmp_path, mode):
    picture = Image.fromarray(stack[0]).convert(mode)
    picture.save(tmp_path / "a.tif")
    with Image.open(tmp_path / "a.tif") as opened:
        for inputs in (picture, [opened], iter([picture])):
            close(
                pw.sample(inputs, **SMALL | {"count": 99}),
                pw.sample(tmp_path / "a.tif", **SMALL | {"count": 99}),
                1.01 / 255,
            )


def test_a_dataset_that_seeks_in_one_file_is_read_by_one_thread_at_a_time(rng):
    images = [rng.integers(256, size=(300, 300 + index), dtype=np.uint8) for index in range(12)]

    class Seeking:
        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            self.position = index
            time.sleep(0.002)
            return images[self.position]

    np.testing.assert_array_equal(pw.sample(Seeking(), count=100_000, workers=4), pw.sample(images, count=100_000))


def test_a_test_set_that_lacks_a_class_keeps_the_training_numbers(tmp_path, rng):
    images = rng.random((3, 20, 20))
    pw.fit(images, axes="NHW", labels=["dog", "ant", "cat"], patch_size=3).save(tmp_path / "m.npz")
    test = pw.run(images, model=tmp_path / "m.npz", labels=["dog", "bee", "cat"], stride=40)
    assert (test.labels[[0, len(test) // 2, -1]].tolist(), test.classes) == ([2, 3, 1], ["ant", "cat", "dog", "bee"])
    assert pw.run(images, model=tmp_path / "m.npz", labels=["x", "y", "x"]).classes == ["x", "y"]


def test_a_column_of_file_names_is_a_list(tmp_path, rng):
    names = [str(tmp_path / f"{name}.png") for name in "ba"]
    for name in names:
        iio.imwrite(name, rng.integers(256, size=(20, 20), dtype=np.uint8))
    assert pw.sample(np.array(names)).sources == names


def test_a_range_of_shards(tmp_path, encoded):
    for shard in range(12):
        write_tar(tmp_path / f"train-{shard:03}.tar", [("a.png", encoded[shard])])
    names = pw.sample(tmp_path / "train-{008..010}.tar", **SMALL).sources
    assert names == [f"{tmp_path}/train-{shard}.tar/a.png" for shard in ("008", "009", "010")]
