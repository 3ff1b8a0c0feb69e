"""No image that a model was fitted on is ever held out."""

import json
import shutil
import tempfile
from collections import UserList
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cut, refused
from hypothesis import given, settings
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite._inputs import spool

TREES = ["elm", "oak"]
SHARES = (0.5, 0.25, 0.25)


def picture(number):
    return np.random.default_rng(number).integers(256, size=(8, 8), dtype=np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    iio.imwrite(path, pixels)


def grove(root, numbers):
    """Both classes count their files from 0, so each stem is there twice."""
    for number in numbers:
        save(root / TREES[number % 2] / f"{number // 2}.png", picture(number))
    return root


def number_of(name):
    return 2 * int(Path(name).stem) + TREES.index(Path(name).parent.name)


def split_of(result, identity=number_of):
    """By image, the split that it gave patches to."""
    return {
        identity(result.sources[image]): name
        for name, part in result.splits.items()
        for image in np.unique(part.positions[:, 0])
    }


class Growing:
    """A set of images and label maps that changes from week to week."""

    def __init__(self, base):
        self.root, self.maps, self.count = base / "first", base / "maps", 0
        self.add(24)

    def add(self, count):
        numbers = range(self.count, self.count + count)
        grove(self.root, numbers)
        for number in numbers:
            save(self.maps / TREES[number % 2] / f"{number // 2}_map.png", 255 - picture(number))
        self.count += count

    def change(self, kind, number):
        files = sorted(self.root.glob("*/*.png"))
        file = files[number % len(files)]
        if kind == "add":
            self.add(number % 7 + 1)
        elif kind == "remove":
            file.unlink()
        elif kind == "rename":
            self.root = self.root.rename(self.root.with_name(f"{self.root.name}-{number}"))
        else:  # found as the file is listed, or only as it is decoded
            file.write_bytes(b"junk" if kind == "destroy" else file.read_bytes()[:60])

    def inputs(self, way):
        return {"root": self.root, "classes": sorted(self.root.iterdir()), "files": sorted(self.root.glob("*/*"))}[way]


CHANGES = st.tuples(st.sampled_from(["add", "remove", "rename", "destroy", "truncate"]), st.integers(0, 99))
WAYS = st.sampled_from(["root", "classes", "files"])
WEEKS = st.tuples(st.lists(CHANGES, max_size=2), st.integers(0, 3), st.sampled_from([40, 99, 400]), WAYS, st.booleans())


@settings(max_examples=40)
@given(st.lists(WEEKS, min_size=2, max_size=3))
def test_no_history_leaks_or_mispairs(weeks):
    with tempfile.TemporaryDirectory() as base:
        images, model, known = Growing(Path(base)), None, {}
        for changes, seed, count, way, labelled in weeks:
            for change in changes:
                images.change(*change)
            chosen = {"labels": "folder" if labelled else None, "seed": seed, "count": count, "model": model}
            result = pw.run(
                images.inputs(way), split=SHARES, targets=images.maps, on_error="skip", patch_size=2, **chosen
            )
            for number, name in split_of(result).items():
                assert known.setdefault(number, name) == name
            numbers = np.array([number_of(name) for name in result.sources])
            maps = [255 - picture(number) for number in numbers]
            assert np.array_equal(result.targets.reshape(-1, 4), cut(maps, result.positions, 2, 2))
            if labelled:
                assert np.array_equal(result.labels, numbers[result.positions[:, 0]] % 2)
            result.model.save(model := Path(base, "model.npz"))


@pytest.mark.parametrize("added", [4, 40, 200])
def test_new_images_are_dealt_toward_the_shares(tmp_path, added):
    options = {"labels": "folder", "split": SHARES, "patch_size": 2}
    first = pw.run(grove(tmp_path, range(80)), **options)
    later = split_of(pw.run(grove(tmp_path, range(80 + added)), model=first.model, seed=9, **options))
    for name, share in zip(first.splits, SHARES, strict=True):
        trees = [number % 2 for number, split in later.items() if split == name]
        assert len(trees) == share * (80 + added)
        assert abs(2 * sum(trees) - len(trees)) <= 1


def test_new_images_make_up_for_those_that_were_removed(tmp_path):
    first = pw.run(grove(tmp_path, range(40)), split=(0.75, 0.25), patch_size=2)
    for image in np.unique(first.splits["test"].positions[:, 0]):
        Path(first.sources[image]).unlink()
    later = split_of(pw.run(grove(tmp_path, range(40, 50)), model=first.model, split=(0.75, 0.25)))
    assert {number for number, split in later.items() if split == "test"} == set(range(40, 50))


@pytest.mark.parametrize("size", [0, 60])
def test_a_damaged_file_moves_no_other_image_even_among_new_ones(tmp_path, size):
    options = {"labels": "folder", "split": SHARES, "patch_size": 2, "on_error": "skip"}
    model = pw.fit(grove(tmp_path, range(20)), **options)
    whole = split_of(pw.run(grove(tmp_path, range(60)), model=model, **options))
    for number in (3, 20, 41):
        file = tmp_path / TREES[number % 2] / f"{number // 2}.png"
        file.write_bytes(file.read_bytes()[:size])
        del whole[number]
    assert split_of(pw.run(tmp_path, model=model, **options)) == whole


def test_a_damaged_file_that_only_a_larger_count_meets(tmp_path):
    grove(tmp_path, range(200))
    options = {"split": (0.8, 0.2), "patch_size": 2, "on_error": "skip"}
    few = pw.run(tmp_path, count=100, **options)
    unread = Path(few.sources[min(set(range(200)) - set(few.positions[:, 0]))])
    unread.write_bytes(unread.read_bytes()[:60])
    few = pw.run(tmp_path, count=100, **options)
    many = pw.run(tmp_path, count=2000, model=few.model, **options)
    assert (len(few.skipped), len(many.skipped)) == (0, 1)
    assert split_of(few).items() <= split_of(many).items()


@pytest.mark.parametrize("form", [np.array, list, iter, UserList, lambda images: map(encoded, images)])
def test_images_without_files_are_known_wherever_they_move(rng, form, monkeypatch):
    monkeypatch.setattr(spool, "MOST_KEPT", 0)  # as for a dataset's large images

    def split_by_number(numbers, **options):
        result = pw.run(form([picture(number) for number in numbers]), split=SHARES, patch_size=2, **options)
        return result.model, split_of(result, lambda name: numbers[int(name[6:-1])])

    model, first = split_by_number(range(40))
    _, later = split_by_number(rng.permutation(range(5, 50)).tolist(), model=model)
    assert all(later[number] == first[number] for number in range(5, 40))


@pytest.mark.parametrize("kind", ["npy", "parquet"])
def test_the_rows_of_a_file_are_known_wherever_they_move(tmp_path, kind):
    def split_by_number(numbers, inputs=None, **options):
        images, path = np.array([picture(number) for number in numbers]), tmp_path / f"rows.{kind}"
        if kind == "npy":
            np.save(path, images)
        else:
            pq.write_table(pa.table({"image": list(map(encoded, images))}), path)
        result = pw.run(inputs(images) if inputs else path, split=SHARES, patch_size=2, **options)
        assert not any("knows none" in finding for finding in result.summary["findings"])
        return result.model, split_of(result, lambda name: numbers[int(name.rpartition("[")[2][:-1])])

    model, first = split_by_number(range(40))
    in_memory = (lambda images: images / 255) if kind == "npy" else lambda images: map(encoded, images)
    for inputs in (None, in_memory):
        assert split_by_number(range(39, 2, -1), inputs, model=model)[1].items() <= first.items()


def test_a_dataset_that_transforms_its_files_is_known_by_them(tmp_path):
    vision, data = pytest.importorskip("torchvision"), pytest.importorskip("torch.utils.data")
    first = pw.run(grove(tmp_path / "in", range(40)), split=SHARES, patch_size=2)
    flipped = vision.datasets.ImageFolder(tmp_path / "in", vision.transforms.RandomHorizontalFlip(1))
    subset = data.Subset(flipped, range(39, 2, -1))
    later = pw.run([picture(99), subset], model=first.model, split=SHARES, labels=False)
    for name, part in later.splits.items():
        files = [flipped.samples[subset.indices[image - 1]][0] for image in set(part.positions[:, 0]) - {0}]
        assert {split_of(first)[number_of(file)] for file in files} == {name}


def test_namesakes_that_cannot_be_told_apart_go_to_train(tmp_path):
    roots = [grove(tmp_path / year / "raw", range(40)) for year in ("2020", "2021")]
    first = pw.run(roots, split=(0.5, 0.5), patch_size=2)
    before, after = split_of(first, str), split_of(pw.run(roots, model=first.model, split=(0.5, 0.5)), str)
    for name, split in after.items():
        both = {before[name.replace("2020", "2021")], before[name.replace("2021", "2020")]}
        assert split == ("train" if "train" in both else "test")


def test_a_note_tells_if_no_image_is_known(tmp_path):
    model = pw.fit(grove(tmp_path, range(20)), split=SHARES, patch_size=2)
    result = pw.run(list(map(picture, range(20))), model=model, split=SHARES)
    assert any("knows none of these images" in finding for finding in result.summary["findings"])
    with refused("none of these was in val"):
        pw.run(tmp_path, model=pw.fit(tmp_path, split=(0.5, 0.5), patch_size=2), split=SHARES)


def test_a_fitted_file_that_is_moved_to_the_test_folder(divided):
    model = pw.fit(divided, split="folder", patch_size=2)
    (divided / "train/oak/3.png").rename(divided / "test/oak/3.png")
    with refused(r"3\.png would be in the split test"):
        pw.run(divided, model=model, split="folder")


def encoded(pixels):
    return iio.imwrite("<bytes>", pixels, extension=".png")


def test_other_pixels_at_the_same_indices_keep_the_split(rng):
    images = rng.random((40, 8, 8))
    first = pw.run(images, split=SHARES, patch_size=2)
    assert split_of(pw.run(images.swapaxes(1, 2), model=first.model, split=SHARES, seed=5), str) == split_of(first, str)


def test_the_record_is_small_and_goes_wherever_the_model_does(tmp_path, rng):
    halves = [grove(tmp_path / name, range(start, start + 20)) for name, start in (("a", 0), ("b", 20))]
    runs = [pw.run(half, split=SHARES, patch_size=2) for half in halves]
    merged = pw.merge([run.model for run in runs]).replace(method="pca")
    assert split_of(pw.run(halves, model=merged, split=SHARES, seed=3)) == split_of(runs[0]) | split_of(runs[1])

    images = rng.random((5000, 4, 4))
    for name, split in (("split", SHARES), ("whole", None)):
        pw.fit(images, axes="NHW", split=split, patch_size=2).save(tmp_path / f"{name}.npz")
    assert (tmp_path / "split.npz").stat().st_size - (tmp_path / "whole.npz").stat().st_size <= 16 * 5000


def test_a_folder_whose_model_has_no_record_tells_its_split(tmp_path):
    out = tmp_path / "out"
    first = pw.run(grove(tmp_path / "in", range(40)), split=SHARES, patch_size=2, out=out, figures=False)
    with np.load(out / "model.npz") as model:
        fields = {name: model[name] for name in model if name != "split_record"}
    np.savez(out / "model.npz", **fields | {"format_version": 2})
    later = pw.run(grove(tmp_path / "in", range(50)), model=out, split=SHARES, seed=1)
    assert split_of(first).items() <= split_of(later).items()


@pytest.fixture
def divided(tmp_path):
    for folder, count in (("train", 8), ("Valid", 4), ("test", 2)):
        grove(tmp_path / "set" / folder, range(count))
    return tmp_path / "set"


@pytest.mark.parametrize("way", ["root", "glob", "splits", "classes", "files", "archive"])
def test_a_set_that_comes_divided(divided, way):
    inputs = {
        "root": divided,
        "glob": divided / "*/*/*.png",
        "splits": sorted(divided.glob("*")),
        "classes": sorted(divided.glob("*/*")),
        "files": sorted(divided.glob("*/*/*")),
        "archive": shutil.make_archive(divided, "zip", divided.parent, "set"),
    }[way]
    options = {"labels": "folder", "patch_size": 2, "stride": 2}
    result = pw.run(inputs, split="folder", **options)
    assert {name: len(part) // 16 for name, part in result.splits.items()} == {"train": 8, "val": 4, "test": 2}
    assert (result.classes, result.model.n_samples) == (TREES, 8 * 16)
    for name, part in result.splits.items():
        paths = [Path(result.sources[image]) for image in part.positions[:, 0]]
        assert all(path.parts[-3].lower().startswith(name) for path in paths)
        assert [TREES[label] for label in part.labels] == [path.parent.name for path in paths]
    for split in ("folder", SHARES):
        assert split_of(pw.run(inputs, model=result.model, split=split), str) == split_of(result, str)
    if way not in ("classes", "files"):
        with refused('set split to "folder"'):
            pw.sample(inputs, **options)


def test_splits_by_folder_through_the_command(divided, command):
    command("run", divided, "--split", "folder", "--labels", "folder", "--patch-size", 4, "-o", "out")
    command("run", divided, "-c", "out/config.toml", "-o", "again", "--no-figures")
    summary = json.loads(Path("again/summary.json").read_text())
    assert (list(summary["splits"]), summary["classes"]) == (["train", "val", "test"], TREES)
    assert "--split folder" in Path("out/report.html").read_text("utf-8")


def test_a_test_folder_without_classes_is_unlabelled(divided):
    shutil.rmtree(divided / "test")
    save(divided / "test/7.png", picture(7))
    assert set(pw.sample(divided, split="folder", labels="folder", patch_size=2).splits["test"].labels) == {-1}


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus/red/0.png", "train/red/0.png"):
        save(tmp_path / name, picture(0))
    assert pw.sample(tmp_path, labels="folder", patch_size=2).classes == ["bus", "train"]


def test_bad_splits_by_folder(divided):
    options = {"split": "folder", "patch_size": 2}
    on_all = pw.fit(divided, split=(0.9, 0.1), patch_size=2)
    with refused(r"\.png would be in the split (val|test), but the model was fitted on it"):
        pw.run(divided, model=on_all, **options)
    with refused("was fitted on it"):
        pw.run(sorted(shutil.copytree(divided, divided.with_name("copy")).iterdir()), model=on_all, **options)
    with refused("was fitted on it"):
        pw.run(divided, model=on_all, positions=pw.sample(divided, **options))
    with refused("nothing to fit"):
        pw.run(divided / "test", **options)
    assert list(pw.run(divided / "test", model=pw.fit(divided, **options), **options).splits) == ["test"]
    with refused("has no folders"):
        pw.sample(picture(0), **options)
    save(divided / "extra/0.png", picture(0))
    with refused(r"extra.0\.png is in no folder called train"):
        pw.sample(divided, **options)
