"""A result opens again as it was, and goes into PyTorch as it is."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import close, cut, refused

import patchwhite as pw

RELEASED = Path(__file__).parent / "released"
WITH_PATCHES = sorted(each.parent.name for each in RELEASED.glob("*/positions.npy"))
TRAINING_SET = {"color": "rgb", "patch_size": (3, 4), "count": 600, "split": (0.5, 0.5), "shuffle": True}


@pytest.fixture(scope="module")
def strips(cat):
    return cat.reshape(6, 50, 451, 3)


@pytest.fixture(scope="module")
def annotations(strips):
    return {"labels": list("abcabc"), "targets": strips.repeat(2, 1).repeat(2, 2)}


@pytest.mark.parametrize("job", [pw.run, pw.sample])
@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_a_folder_opens_as_what_wrote_it(tmp_path, strips, annotations, job, kind):
    expected = job(strips, **TRAINING_SET, **annotations)
    job(strips, out=tmp_path / "out", format=kind, **TRAINING_SET, **annotations, **quietly(job))
    loaded = pw.load_result((tmp_path / "out").rename(tmp_path / "moved"))
    assert (type(loaded), loaded.classes, loaded.sources) == (type(expected), expected.classes, expected.sources)
    assert isinstance(loaded.targets, np.memmap)
    for ours, theirs in ((loaded, expected), (loaded.splits["test"], expected.splits["test"])):
        for name in ("patches", "positions", "labels", "targets", "tiles"):
            assert np.array_equal(getattr(ours, name), getattr(theirs, name))
        assert np.array_equal(ours.tiles[5, 1:], theirs.tiles[5, 1:])
    if job is pw.run:
        assert loaded.whiteness.error == expected.whiteness.error
        close(pw.run(strips, model=loaded.model, positions=loaded).patches, expected.patches, 1e-4)
    else:
        model = pw.fit(strips, **TRAINING_SET)
        assert np.array_equal(model.transform(loaded), model.transform(expected))


def quietly(job):
    return {"figures": False} if job is pw.run else {}


def test_an_estimate_of_whiteness_is_kept_with_a_report(tmp_path, images):
    for figures in (True, False):
        result = pw.run(images, patch_size=4, count=5000, out=tmp_path, overwrite=True, figures=figures)
        loaded = pw.load_result(tmp_path).whiteness
        if figures:
            assert (loaded.error, loaded.gain) == (result.whiteness.error, result.whiteness.gain)
        else:
            assert (loaded.verdict, "holds no estimate" in loaded.reason) == ("not checked", True)


def test_a_loaded_sample_knows_its_steps(tmp_path, camera):
    def first(image):
        return image**2

    def second(image):
        return image**3

    second.__name__ = "first"
    pw.sample(camera, out=tmp_path, preprocess=first, patch_size=4, count=99)
    loaded = pw.load_result(tmp_path)
    assert pw.fit(camera, preprocess=first, patch_size=4, count=99).transform(loaded).shape == (99, 16)
    with refused("another function"):
        pw.fit(camera, preprocess=second, patch_size=4, count=99).transform(loaded)


@pytest.mark.parametrize("name", WITH_PATCHES)
def test_released_folders_load(name):
    folder = RELEASED / name
    result, summary = pw.load_result(folder), json.loads((folder / "summary.json").read_text())
    assert (len(result), result.model.n_samples) == (summary["n_patches"], summary["n_fitted"])
    assert np.array_equal(result.positions, np.load(folder / "positions.npy"))
    assert (result.classes, list(result.splits)) == (summary.get("classes"), list(summary.get("splits", {})))
    if result.model.keeps_layout:
        assert result.tiles.shape[1:][: len(result.model.patch_shape)] == result.model.patch_shape


def test_a_released_split_is_kept(camera):
    folder = RELEASED / "format-2-split"
    later = pw.run(list(camera.reshape(8, 64, 512)), model=folder, split=(0.75, 0.25), seed=4, count=100)
    assert set(later.splits["test"].positions[:, 0]) == set(pw.load_result(folder).splits["test"].positions[:, 0])


def test_what_is_no_whole_result(tmp_path):
    with refused("holds no result"):
        pw.load_result(tmp_path)
    with refused("holds no patches"):
        pw.load_result(RELEASED / "format-2-table")
    for name in ("patches.npy", "sources.json", "config.toml", "summary.json"):
        copy = shutil.copytree(RELEASED / "format-2", tmp_path / name)
        (copy / name).write_bytes((copy / name).read_bytes()[:9])
        with refused("incomplete or damaged"):
            pw.load_result(copy)
    (copy / "summary.json").write_text('{"format_version": 99}')
    with refused("upgrade patchwhite"):
        pw.load_result(copy)


def test_tiles(cat):
    drawn = pw.sample(cat, color="rgb", patch_size=(3, 4), count=9, max_value=1)
    assert np.shares_memory(drawn.tiles, drawn.patches)
    assert np.array_equal(drawn.tiles, [cat[top : top + 3, left : left + 4] for _, top, left in drawn.positions])
    with refused("pca methods"):
        _ = pw.run(cat, method="pca", patch_size=3, count=99).tiles


def test_patches_too_large_for_a_fit_are_cut(cat, tmp_path):
    drawn = pw.sample(cat, color="rgb", patch_size=96, count=50, out=tmp_path, shuffle=True)
    close(drawn.patches, cut([cat], drawn.positions, 96, 96) / 255)
    with refused("above the limit"):
        pw.fit(cat, color="rgb", patch_size=96)


def test_the_whole_image_preset_asks_about_other_images(rng):
    with refused(r"one patch of 32x32, but array is 64x64: set patch_size"):
        pw.run(rng.random((30, 64, 64, 3)), config="whole-image")
    gray = list(rng.random((30, 32, 32)))
    with refused('set color to "gray"'):
        pw.run(gray, config="whole-image")
    assert pw.run(gray, config="whole-image", color="gray").shape == (30, 1024)
