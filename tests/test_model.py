"""Applying, changing and storing a model."""

import shutil
import subprocess

import numpy as np
import pytest
import scipy.io
from helpers import METHODS, close, cut, refused

import patchwhite as pw


@pytest.fixture(scope="module")
def model(cat):
    return pw.fit(cat, color="rgb", patch_size=(4, 6), count=5000)


def test_transform_takes_rows_tiles_and_stored_pixels(model, cat):
    tiles = np.stack([cat[:4, :6], cat[50:54, 9:15]])
    expected = model.transform(tiles.reshape(2, -1) / 255)
    for patches in (tiles, tiles.astype(np.uint16) * 257, tiles / np.float32(255)):
        close(model.transform(patches), expected, 1e-4)
    close(model.transform(tiles[0]), expected[0], 1e-4)
    assert model.transform(tiles[:0]).shape == (0, 72)


def test_stored_patches_get_the_models_reading_settings(camera):
    deep = camera.astype(np.uint16) * 16
    result = pw.run(deep, max_value=4095, log=True, patch_size=5, count=999)
    close(result.model.transform(cut([deep], result.positions, 5, 5)), result.patches, 1e-4)
    with refused("standardize needs each whole image"):
        pw.fit(camera, standardize=True, patch_size=4).transform(camera[:4, :4])


def test_wrong_layouts_name_the_right_one(camera, cat):
    with refused(r"\(n, 144\)"):
        pw.fit(camera, patch_size=12).transform(np.zeros((144, 10_000)))
    with refused(r"\(n, 8, 8, 3\), with channels last"):
        pw.fit(cat, patch_size=8, color="rgb").transform(np.zeros((5, 3, 8, 8)))


def test_another_scale_is_refused(model, cat):
    floats = cat.astype(np.float32)
    for inputs in (floats, cat.astype(np.uint16) * 16):
        with refused("max_value"):
            pw.run(inputs, model=model)
        with refused("max_value"):
            model.filter_image(inputs)
    with refused("max_value"):
        model.transform(floats[:4, :6])
    close(pw.run(floats, model=model, max_value=255).patches, pw.run(cat, model=model).patches, 2e-5)
    assert np.isfinite(pw.run(cat // 4, model=model).patches).all()
    assert np.isfinite(model.transform(np.ones((500, 72), np.uint8))).all()


def test_other_channels_and_contradictions_are_refused(model, rng, cat):
    bands = pw.fit(rng.random((30, 30, 5)), color="bands", patch_size=2)
    with refused("have 3 channel.*fitted on 5"):
        pw.run(cat, model=bands)
    with refused("patch_size = 8 and the model contradict"):
        pw.run(cat, model=model, patch_size=8)


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "pca", "variance": 0.9, "epsilon": 0.1},
        {"method": "zca-cor", "components": 9},
        {"center": False, "ddof": 1},
        {"method": "cholesky", "relative_epsilon": 0.1},
    ],
    ids=str,
)
def test_replace_equals_a_new_fit(model, cat, tmp_path, changes):
    model.save(tmp_path / "model.npz")
    expected = pw.fit(cat, color="rgb", patch_size=(4, 6), count=5000, **changes)
    for start in (model, pw.load(tmp_path / "model.npz")):
        close(start.replace(**changes).whitening, expected.whitening, 1e-9)
    with refused("needs a new fit"):
        model.replace(patch_size=3)


@pytest.mark.parametrize("method", METHODS)
def test_save_and_load(model, cat, tmp_path, method):
    model = model.replace(method=method, epsilon=1e-4)
    model.save(tmp_path / "model.npz")
    loaded = pw.load(tmp_path / "model.npz")
    assert loaded.settings == model.settings
    assert np.array_equal(loaded.transform(cat[:4, :6]), model.transform(cat[:4, :6]))
    with np.load(tmp_path / "model.npz") as stored:
        for name in [
            "eigenvalues",
            "components",
            "mean",
            "n_components",
            "rank",
            "patch_shape",
            "whitening",
            "dewhitening",
        ]:
            assert np.array_equal(stored[name], getattr(model, name))


def test_damaged_and_newer_files_are_refused(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    whole = path.read_bytes()
    with np.load(path) as stored:
        arrays = dict(stored)
    flipped = bytearray(whole)
    flipped[len(whole) // 3] ^= 1
    for damaged in (b"", whole[:-999], flipped):
        path.write_bytes(damaged)
        with refused("damaged"):
            pw.load(path)
    for change, message in (({"whitening": np.eye(3)}, "damaged"), ({"format_version": 4}, "version 4.*upgrade")):
        np.savez(path, **arrays | change)
        with refused(message):
            pw.load(path)


@pytest.mark.parametrize("method", ["zca", "pca"])
def test_mat_export_is_column_major(model, cat, tmp_path, method):
    model = model.replace(method=method)
    model.save(tmp_path / "model.mat")
    stored, patch = scipy.io.loadmat(tmp_path / "model.mat"), cat[30:34, 40:46] / 255
    white = stored["whitening"] @ (patch.reshape(-1, 1, order="F") - stored["mu"])
    expected = model.transform(patch)
    close(white.ravel(), expected.reshape(4, 6, 3).ravel("F") if method == "zca" else expected, 1e-5)
    close(
        (stored["dewhitening"] @ white + stored["mu"]).reshape(4, 6, 3, order="F").ravel(),
        model.inverse_transform(expected),
    )


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="GNU Octave is not installed")
def test_mat_export_in_octave(model, cat, tmp_path):
    model.save(tmp_path / "model.mat")
    scipy.io.savemat(tmp_path / "image.mat", {"img": cat})
    script = """
        load image.mat;
        m = load("model.mat");
        patch = double(img(31:34, 41:46, :)) / m.max_value;
        white = reshape(m.whitening * (patch(:) - m.mu), m.patch_shape);
        save -v7 white.mat white
    """
    subprocess.run(["octave-cli", "--eval", script], cwd=tmp_path, check=True, capture_output=True)
    close(scipy.io.loadmat(tmp_path / "white.mat")["white"].ravel(), model.transform(cat[30:34, 40:46]), 1e-4)


def test_patches_that_were_not_read_like_the_models_are_refused(camera):
    counts = camera.astype(np.uint16) * 16
    tiles = counts.reshape(128, 4, 128, 4).swapaxes(1, 2).reshape(-1, 16)
    with refused("max_value"):
        pw.fit(counts / 4095, patch_size=4).transform(tiles)
    with refused("another intensity scale"):
        pw.fit(counts, patch_size=4, log=True).transform(tiles.astype(float), prepared=True)
