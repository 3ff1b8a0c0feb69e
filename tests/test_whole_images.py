"""The all-patch fit, filtering and reassembling."""

import json

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from helpers import TOY, close, covariance, every_patch, gray, pixels, refused
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import patchwhite as pw
from patchwhite._images import filters as filtering
from patchwhite._moments import autocorrelation

sides = st.tuples(st.integers(1, 6), st.integers(1, 6))
slack = st.tuples(st.integers(0, 14), st.integers(0, 14))
offsets = st.sampled_from([0, 1, 1e4])


@given(sides, slack, st.integers(1, 4), offsets)
def test_autocorrelation_equals_brute_force(patch, extra, channels, offset):
    image = np.random.default_rng(0).random((*np.add(patch, extra), channels)) + offset
    rows, moments = every_patch(image, *patch), autocorrelation.all_patch_moments(image, patch)
    assert moments.count == len(rows)
    close(moments.mean, rows.mean(axis=0), 1e-10)
    close(moments.scatter / len(rows), covariance(rows), 1e-12)


@given(sides, st.lists(slack, max_size=3), st.integers(1, 3), offsets, st.data())
def test_fit_on_all_equals_brute_force(patch, extras, channels, offset, data):
    remove_mean = data.draw(st.sampled_from(["patch", "channel", "none"] if max(patch) > 1 else ["none"]))
    border, rng = data.draw(st.integers(0, 2)), np.random.default_rng(0)
    inner = [rng.random((*np.add(patch, extra), channels)) + offset for extra in [(55, 47), (0, 0), *extras]]
    images = [np.pad(image, [(border, border)] * 2 + [(0, 0)]) for image in inner]
    settings = {"patch_size": patch, "border": border, "remove_mean": remove_mean, "axes": "HWC", "color": "bands"}
    with pytest.MonkeyPatch.context() as small_tiles:
        small_tiles.setattr(autocorrelation, "TILE", data.draw(st.sampled_from([20, 1024])))
        model = pw.fit(images, fit_on="all", dtype="float64", **settings)
    tiles = np.concatenate([every_patch(image, *patch) for image in inner]).reshape(-1, np.prod(patch), channels)
    if remove_mean != "none":
        tiles = tiles - tiles.mean(axis=1 if remove_mean == "channel" else (1, 2), keepdims=True)
    expected = covariance(tiles.reshape(len(tiles), -1))
    assert model.n_samples == len(tiles)
    basis = model.replace(variance=1.0).components
    close(basis.T * model.eigenvalues[: len(basis)] @ basis, expected, 1e-9 * model.eigenvalues[0])
    close(model.eigenvalues, np.linalg.eigvalsh(expected)[::-1], 1e-10 * model.eigenvalues[0])


@pytest.mark.parametrize("settings", [{}, {"contrast": 0.01}, {"min_contrast": 0.02}, {"nodata": 200}], ids=str)
def test_fit_on_all_equals_a_sample_of_everything(camera, settings):
    settings |= {"patch_size": 5, "dtype": "float64"}
    result = pw.run(camera[:200], fit_on="all", count=100, **settings)
    close(result.model.eigenvalues, pw.fit(camera[:200], stride=1, **settings).eigenvalues, 1e-12)
    close(result.patches, result.model.transform(pw.sample(camera[:200], count=100, **settings)))


@pytest.mark.parametrize(("color", "patch"), [("gray", (5, 5)), ("gray", (4, 7)), ("rgb", (4, 3))])
@pytest.mark.parametrize("settings", [{}, {"remove_mean": "none", "method": "zca-cor"}, {"log": True}], ids=str)
def test_filter_image_is_the_center_of_each_patch(cat, monkeypatch, color, patch, settings):
    monkeypatch.setattr(filtering, "TILE", 16)
    model = pw.fit(cat, color=color, patch_size=patch, count=4000, dtype="float64", **settings)
    image = cat[100:140, 100:150]
    padded = np.pad(image, [(side // 2, (side - 1) // 2) for side in patch] + [(0, 0)], mode="reflect")
    white = model.transform(pw.sample(padded, model=model, stride=1)).reshape(40, 50, *patch, -1)
    close(model.filter_image(image), white[:, :, patch[0] // 2, patch[1] // 2].squeeze(), 1e-9)


def test_a_nan_spoils_only_the_pixels_whose_patch_holds_it(camera):
    model, image = pw.fit(camera, patch_size=5), camera[:99] / 255
    expected = model.filter_image(image)
    image[40, 50] = expected[38:43, 48:53] = np.nan
    close(model.filter_image(image), expected, 1e-3)


def test_models_without_a_filter_say_why(camera):
    for settings, reason in (({"method": "pca"}, "no filter centered"), ({"contrast": 0.1}, "not linear")):
        with refused(reason):
            pw.fit(camera, patch_size=4, **settings).filter_image(camera)
    with refused("matrix"):
        pw.fit_matrix(TOY).filter_image(camera)


def test_one_over_f_follows_its_formula(camera, cat):
    images, expected = [camera[:101, :64], cat], []
    for image in map(gray, images):
        f = np.hypot(np.fft.fftfreq(image.shape[0])[:, None], np.fft.fftfreq(image.shape[1]))
        expected.append(np.fft.ifft2(np.fft.fft2(image) * f * np.exp(-((f / 0.4) ** 4))).real)
    gain = np.sqrt(0.1 / np.mean([each.var() for each in expected]))
    for white, each in zip(pw.one_over_f(images), expected, strict=True):
        close(white, gain * each, 1e-4)
    assert pw.one_over_f(cat, color="rgb").shape == cat.shape
    assert pw.one_over_f(np.stack([camera] * 2)).shape == (2, 512, 512)
    for level in (0.1, 0.7, 77.7):
        with refused("no variance"):
            pw.one_over_f(np.full((33, 47), level))


def test_an_image_without_data_does_not_change_the_gain(camera, command):
    image, empty = camera / np.float32(255), np.full((40, 40), np.nan, np.float32)
    expected = pw.one_over_f(image)
    close(pw.one_over_f([image, empty])[0], expected)
    tifffile.imwrite("a.tif", image)
    tifffile.imwrite("b.tif", empty)
    command("filter", "a.tif", "b.tif", "--one-over-f", "-o", "out")
    close(tifffile.imread("out/images/a.tif"), expected)
    with refused("no pixel is data"):
        pw.one_over_f(empty)


@pytest.mark.parametrize("how", ["model", "1/f"])
@pytest.mark.parametrize("color", ["gray", "rgb", "bands"])
def test_the_filter_command_writes_what_run_reads_back(command, tmp_path, cat, how, color):
    names = ["in/a/x.png", "in/b/x.bmp", "in/b/x.png"]
    images = [cat[top : top + 60, :80] for top in (0, 60, 120)]
    for name, image in zip(names, images, strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        iio.imwrite(tmp_path / name, image)
    model = pw.fit(cat, patch_size=5, color=color, count=2000)
    model.save("model.npz")
    command(
        "filter",
        "in",
        "-o",
        "out",
        *(["--model", "model.npz"] if how == "model" else ["--one-over-f", "--color", color]),
    )
    expected = [model.filter_image(each) for each in images] if how == "model" else pw.one_over_f(images, color=color)
    outputs = json.loads((tmp_path / "out/summary.json").read_text())["outputs"]
    assert list(outputs.values()) == ["images/a/x.tif", "images/b/x.bmp.tif", "images/b/x.png.tif"]
    assert tifffile.imread(tmp_path / "out/images/a/x.tif").dtype == np.float32
    close(pixels("out", color=color).squeeze(), np.stack(expected))
    assert (tmp_path / "out/figures/before_after.png").exists()
    assert "would be replaced" in command(
        "filter", "out", "--one-over-f", "--color", color, "-o", "out", "--overwrite", status=2
    )


@pytest.mark.parametrize("color", ["gray", "rgb"])
def test_whiten_invert_and_reassemble_returns_the_image(cat, color):
    settings = {"patch_size": (6, 8), "stride": 5, "color": color}
    result, raw = pw.run(cat, variance=1.0, contrast=0.01, **settings), pw.sample(cat, **settings)
    expected = gray(cat) if color == "gray" else cat / 255
    patches = result.model.inverse_transform(result.patches, like=raw)
    close(pw.reassemble(patches, result.positions, expected.shape, patch_size=(6, 8)), expected, 1e-5)


def test_reassemble_equals_scikit_learn(rng):
    patches = extract_patches_2d(np.zeros((200, 230, 3)), (7, 6)) + rng.random((194 * 225, 7, 6, 3))
    positions, order = np.array(list(np.ndindex(194, 225))), rng.permutation(len(patches))
    expected = reconstruct_from_patches_2d(patches, (200, 230, 3))
    for some in (slice(None), order):
        close(pw.reassemble(patches[some], positions[some], (200, 230, 3), (7, 6)), expected)


def test_reassemble_with_gaps_repeats_and_faults():
    close(pw.reassemble([[1, 2], [3, 6]], [[0, 1], [0, 1]], (1, 4), (1, 2)), [[np.nan, 2, 4, np.nan]])
    with refused("several images"):
        pw.reassemble(np.ones((2, 4)), [[0, 0, 0], [1, 0, 0]], (4, 4), 2)
    with refused("outside"):
        pw.reassemble(np.ones((1, 4)), [[0, 3, 0]], (4, 4), 2)
    with refused("patch_size 16x16"):
        pw.reassemble(np.ones((1, 4)), [[0, 0, 0]], (4, 4))
