"""A researcher's own steps, merging and likelihoods, against NumPy and SciPy."""

import importlib.util
import json
from functools import partial
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import scipy.io
from helpers import LUMA, METHODS, TOY, close, covariance, cut, pixels, refused, without_mean
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import multivariate_normal
from skimage.filters import window

import patchwhite as pw

SMALL = {"patch_size": 6, "count": 2000, "dtype": "float64"}
RGB_TO_LMS = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
DISK = np.hypot(*np.mgrid[-2.5:3, -2.5:3]) <= 3


def lms(image):
    return image @ RGB_TO_LMS.T


def linear_light(encoded):
    return np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)


def zca_of(rows, k):
    values, vectors = np.linalg.eigh(covariance(rows))
    return (rows - rows.mean(axis=0)) @ (vectors[:, -k:] / np.sqrt(values[-k:])) @ vectors[:, -k:].T


def test_linear_light_comes_before_gray(cat):
    for image in (cat, cat / 255, cat.astype(np.uint16) * 257):
        close(pixels(image[:30], linear=True)[0, ..., 0], linear_light(cat[:30] / 255) @ LUMA, 1e-12)
    steps = pixels(np.arange(4, dtype=np.uint8)[None], linear=True, log=True).ravel()
    close(steps, np.log(linear_light(np.array([0.5, 1, 2, 3]) / 255)))


@pytest.mark.parametrize("factor", [2, 3])
def test_box_and_nearest(cat, factor):
    image, settings = cat[:60, :90] / 255, {"color": "rgb", "downscale": factor}
    boxes = image.reshape(60 // factor, factor, -1, factor, 3).mean(axis=(1, 3))
    close(pixels(image, resample="box", **settings)[0], boxes, 1e-12)
    close(pixels(cat[:61, :91], resample="box", **settings)[0], boxes, 1e-12)
    close(pixels(image, resample="nearest", **settings)[0], image[factor // 2 :: factor, factor // 2 :: factor], 0)
    thirds = image.repeat(2, 0).repeat(2, 1).reshape(40, 3, 60, 3, 3).mean(axis=(1, 3))
    close(pixels(image, resample="box", color="rgb", downscale=1.5)[0], thirds, 1e-12)


@pytest.mark.parametrize("fit_on", ["sample", "all"])
@pytest.mark.parametrize("name", ["hann", "gaussian", "disk", "array"])
def test_a_window_follows_the_mean_and_goes_wherever_the_model_does(camera, tmp_path, name, fit_on):
    weights = {"hann": window("hann", (6, 6)), "gaussian": window(("gaussian", 1.5), (6, 6)), "disk": DISK}.get(name)
    weights = np.tri(6) * 2 + np.eye(6) if weights is None else weights
    image, settings = camera[100:170, 200:270], {"patch_size": 6, "stride": 1, "dtype": "float64"}
    result = pw.run(
        image, window=weights if name == "array" else name, fit_on=fit_on, out=tmp_path, figures=False, **settings
    )
    model, raw = pw.load(tmp_path), cut([image], result.positions, 6, 6)
    rows = without_mean(raw / 255) * weights.ravel()
    close(model.normalize(raw), rows)
    close(result.patches, zca_of(rows, model.n_components))
    close(pw.run(image, config=tmp_path / "config.toml").patches, result.patches, 0)
    close(model.replace(variance=1.0).reconstruct(raw), raw / 255)
    close(model.filter_image(image)[3:-2, 3:-2].ravel(), result.patches[:, 21])
    model.save(tmp_path / "model.mat")
    m, column = scipy.io.loadmat(tmp_path / "model.mat"), image[:6, :6].T.reshape(-1, 1) / 255
    close((m["whitening"] @ (column - m["mu"])).reshape(6, 6).T.ravel(), result.patches[0])
    if importlib.util.find_spec("torch"):
        import torch

        from patchwhite.torch import Whiten, WhiteningConv2d

        for layer in (Whiten, WhiteningConv2d):
            close(layer(model)(torch.from_numpy(raw.reshape(-1, 1, 6, 6))).flatten(1), result.patches)


def test_bad_windows(camera):
    for bad, message in (
        ("hamming", "choose hann"),
        (np.ones((4, 4)), "window is 4x4"),
        (np.zeros((6, 6)), "cannot be"),
    ):
        with refused(message):
            pw.fit(camera, window=bad, **SMALL)


def test_log_lms_color_patches(cat):
    result = pw.run(cat[:200, :200], color="rgb", linear=True, preprocess=lms, log=True, remove_mean="channel", **SMALL)
    tiles = cut([np.log(lms(linear_light(cat / 255)))], result.positions, 6, 6).reshape(-1, 36, 3)
    close(
        result.patches, zca_of((tiles - tiles.mean(axis=1, keepdims=True)).reshape(2000, -1), result.model.n_components)
    )


def test_windowed_stereo_pairs(camera):
    left = pw.sample(camera[:, :-2], **SMALL)
    right = pw.sample(camera[:, 2:], patch_size=6, positions=left.positions, dtype="float64")
    pairs = np.stack([pw.remove_mean(eye) * DISK.ravel() for eye in (left, right)], axis=-1).reshape(2000, -1)
    model = pw.fit_matrix(pairs, patch_shape=(6, 6, 2), variance=0.99)
    eyes = [without_mean(cut([eye / 255], left.positions, 6, 6)) * DISK.ravel() for eye in (camera, camera[:, 2:])]
    expected = zca_of(np.stack(eyes, axis=-1).reshape(2000, -1), model.n_components)
    close(model.transform(pairs.reshape(-1, 6, 6, 2)), expected)
    both = np.dstack([camera[:, :-2], camera[:, 2:]])
    close(pw.run(both, color="bands", remove_mean="channel", window="disk", **SMALL).patches, expected)
    assert model.conv_weights()[0].shape == (72, 2, 6, 6)


def test_bits_per_pixel_on_van_hateren(data):
    train, test = sorted((data / "vanhateren").glob("*.iml"))
    model = pw.fit(train, config="van-hateren", variance=1.0, **SMALL)
    held_out = pw.sample(test, model=model, border=4, count=500)
    bits = -model.score_samples(held_out).mean() / model.n_components / np.log(2)

    fitted = pw.sample(train, config="van-hateren", **SMALL)
    logs = [np.log(np.fromfile(file, ">u2").reshape(1024, 1536).clip(0.5)) for file in (train, test)]
    x, y = (without_mean(cut([log], each.positions, 6, 6)) for log, each in zip(logs, (fitted, held_out), strict=True))
    density = multivariate_normal(x.mean(axis=0), covariance(x), allow_singular=True)
    assert bits == pytest.approx(-density.logpdf(y).mean() / 35 / np.log(2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_the_density_is_the_gaussians(rng, method, epsilon):
    x, new = rng.random((2, 200, 5)) @ (np.tri(5) * np.arange(1, 6))
    model, spread = pw.fit_matrix(x, method=method, epsilon=epsilon), covariance(x)
    spread += epsilon * (np.diag(spread.diagonal()) if "cor" in method else np.eye(5))
    close(model.score_samples(new), multivariate_normal(x.mean(axis=0), spread).logpdf(new), 1e-9)
    assert model.log_det == pytest.approx(np.linalg.slogdet(model.whitening)[1])
    assert model.score_samples(new[0]) == pytest.approx(model.score_samples(new)[0])


def test_the_density_after_a_cut_is_that_of_the_kept_coordinates(rng):
    x = rng.random((200, 5)) @ np.tri(5)
    model = pw.fit_matrix(x, components=3)
    close(model.score_samples(x), multivariate_normal(np.zeros(3), model.eigenvalues[:3]).logpdf(model.rotate(x)), 1e-9)


def test_preprocess_may_change_the_channels_and_make_holes(cat):
    def opponents(image):
        image[0, 0] = np.nan  # it is the function's own copy
        return np.dstack([image[..., 0] - image[..., 1], image[..., 2]])

    expected = opponents(cat[:20, :20] / 255)
    close(pixels(cat[:20, :20], color="rgb", preprocess=opponents)[0], np.where(np.isnan(expected), np.nan, expected))
    assert pw.fit(cat, color="rgb", preprocess=lambda image: image[..., 0], **SMALL).patch_shape == (6, 6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: image if len(image) > 300 else 1 / 0, r"failed on .*chelsea\.png: ZeroDivisionError"),
        (lambda image: image[1:], r"shape \(511, 512, 1\) from .*astronaut\.png"),
        (lambda image: image.repeat(1 + (len(image) == 400), 2), r"from .*coffee\.png.*the same channels"),
        (lambda image: None, r"from .*astronaut\.png"),
        ("os.abort", "no file can bring it"),
    ],
)
def test_a_bad_preprocess_names_the_image(images, function, message):
    with refused(message):
        pw.run(images, preprocess=function, on_error="skip", **SMALL)


def test_a_model_keeps_its_preprocess_by_name_alone(cat, tmp_path, command):
    result = pw.run(cat, color="rgb", preprocess=lms, out="out", figures=False, **SMALL)
    for function in (None, linear_light):
        with refused("preprocess = lms"):
            pw.load("out", preprocess=function)
    model = pw.load("out", preprocess=lms)
    for again in (
        {"model": model},
        {"model": "out", "preprocess": lms},
        {"config": "out/config.toml", "preprocess": lms},
    ):
        close(pw.run(cat, count=2000, **again).patches, result.patches, 0)
    close(model.filter_image(cat)[tuple(result.positions.T[1:] + 3)], result.patches[:, 63:66])
    np.save("cat.npy", cat)
    assert "pass preprocess=lms" in command("run", "cat.npy", "-c", "out/config.toml", status=2)
    for call, message in (
        (lambda: model.transform(cat[:6, :6]), r"run\(images"),
        (lambda: model.transform(cat[:6, :6] / 255), "prepared="),
        (model.conv_weights, "preprocess is not linear"),
    ):
        with refused(message):
            call()


@given(
    st.sampled_from([{}, {"log": True}, {"contrast": 0.01, "method": "pca-cor"}, {"window": "hann"}]), st.integers(1, 3)
)
def test_a_merge_is_one_fit_on_everything(camera, steps, first):
    parts, settings = np.split(camera[100:180, 200:240], 4), steps | {"patch_size": 4, "stride": 1, "dtype": "float64"}
    merged, whole = (
        pw.merge([pw.fit(some, **settings) for some in (parts[:first], parts[first:])]),
        pw.fit(parts, **settings),
    )
    assert merged.n_samples == whole.n_samples
    close(merged.eigenvalues, whole.eigenvalues, 1e-10 * whole.eigenvalues[0])
    close(merged.transform(camera[:4, :4]), whole.transform(camera[:4, :4]), 1e-9)


def test_new_data_join_a_released_model(camera, cat, command):
    released = Path(__file__).parent / "released/format-1"
    pw.fit(cat, config=released / "config.toml").save("new.npz")
    assert "400 samples" in command("merge", released, "new.npz", "-o", "both.npz")
    raw = np.concatenate([pw.sample(each, config=released / "config.toml").patches for each in (camera, cat)])
    both = pw.load("both.npz")
    close(both.eigenvalues, np.linalg.eigvalsh(covariance(both.normalize(raw)))[::-1])
    assert "--overwrite" in command("merge", released, "new.npz", "-o", "both.npz", status=2)


def test_models_that_differ_are_not_merged(camera):
    model = pw.fit(camera, **SMALL)
    changes = {
        "log": True,
        "patch_size": 5,
        "window": "hann",
        "downscale": 2,
        "linear": True,
        "max_value": 100,
        "method": "pca",
    }
    for name, value in changes.items():
        with refused(name):
            pw.merge([model, pw.fit(camera, **SMALL | {name: value})])
    for other, message in ((pw.fit(camera.astype(float), **SMALL), "max_value"), (pw.fit_matrix(TOY), "kind of data")):
        with refused(message):
            pw.merge([model, other])
    assert pw.merge([model, model.replace(method="pca")], method="pca").settings["method"] == "pca"
    deep = pw.fit(camera.astype(np.uint16) * 16, max_value=4080, **SMALL)
    close(pw.merge([model, deep]).transform(camera[:6, :6]), model.transform(camera[:6, :6]))


def test_the_gain_of_one_over_f_can_be_given_again(camera, cat, command, tmp_path):
    train, gain = pw.one_over_f([camera, cat], cutoff=0.3, return_gain=True)
    close(pw.one_over_f(cat, cutoff=0.3, gain=gain), train[1])
    f = np.hypot(*np.meshgrid(*[np.fft.fftfreq(512)] * 2))
    close(train[0], gain * np.fft.ifft2(np.fft.fft2(camera / 255) * f * np.exp(-((f / 0.3) ** 4))).real, 1e-4)
    iio.imwrite("a.png", camera)
    iio.imwrite("b.png", cat)
    command("filter", "a.png", "b.png", "--one-over-f", "--cutoff", 0.3, "-o", "train", "--no-figures")
    assert json.loads((tmp_path / "train/summary.json").read_text())["gain"] == pytest.approx(gain)
    command("filter", "b.png", "-c", "train/config.toml", "-o", "test", "--no-figures")
    close(iio.imread("test/images/b.tif"), train[1])
    with refused("cutoff cannot be"):
        pw.one_over_f(cat, cutoff=0)


@pytest.mark.parametrize("factor", [1.3, 2, 4.5])
def test_the_triangle_filter_is_pillows(camera, factor):
    image = (camera[:101, :77] / 255).astype(np.float32)
    small = Image.fromarray(image).resize((int(77 / factor), int(101 / factor)), Image.Resampling.BILINEAR)
    close(pixels(image, downscale=factor)[0, ..., 0], np.asarray(small))


def test_positions_refuse_images_that_would_be_paired_wrongly(tmp_path, rng):
    for folder, names in {"left": "abc", "more": "abcd", "shifted": "bcd", "right": "abc"}.items():
        (tmp_path / folder).mkdir()
        for name in names:
            np.save(tmp_path / folder / f"{name}.npy", rng.random((40, 40)))
    left = pw.run(tmp_path / "left/*.npy", count=300, patch_size=4, out=tmp_path / "out", figures=False)
    for earlier in (left, tmp_path / "out", tmp_path / "out/positions.npy"):
        with refused("drawn from 3 images, and there are 4"):
            pw.sample(tmp_path / "more/*.npy", positions=earlier, patch_size=4)
        with refused("no source for .*d.npy"):
            pw.sample(tmp_path / "shifted/*.npy", positions=earlier, patch_size=4)
        with refused("drawn with downscale = 1"):
            pw.sample(tmp_path / "right/*.npy", positions=earlier, patch_size=4, downscale=2)
        assert len(pw.sample(tmp_path / "right/*.npy", positions=earlier, patch_size=4)) == 300
    assert len(pw.sample(tmp_path / "shifted/*.npy", positions=left.positions, patch_size=4)) == 300


@pytest.mark.parametrize("on_disk", [False, True])
def test_positions_bring_their_splits(tmp_path, rng, on_disk):
    images, out = rng.random((10, 30, 30)), tmp_path if on_disk else None
    first = pw.run(images, split=(0.8, 0.2), shuffle=True, count=1000, patch_size=4, out=out, figures=False)
    again = pw.run(images, positions=out or first, patch_size=4)
    assert again.model.n_samples == len(again.splits["train"]) == 800
    close(again.splits["test"].patches, first.splits["test"].patches, 1e-4)


def test_whitened_patches_are_not_whitened_again(camera):
    result = pw.run(camera, patch_size=4, count=500)
    with refused("whitened already"):
        result.model.transform(result)


def test_functions_of_one_name_are_told_apart(tmp_path, camera):
    def power(image, exponent):
        return image**exponent

    def powering(exponent):
        return lambda image: image**exponent

    pw.fit(camera, patch_size=3, preprocess=partial(power, exponent=0.5)).save(tmp_path / "m.npz")
    assert pw.load(tmp_path / "m.npz", preprocess=partial(power, exponent=0.5)).rank == 8
    with refused(r"power\(exponent=0.5\), not power\(exponent=2\)"):
        pw.load(tmp_path / "m.npz", preprocess=partial(power, exponent=2))
    root, same, square = (pw.fit(camera, patch_size=3, preprocess=powering(each)) for each in (0.5, 0.5, 2))
    assert pw.merge([root, same]).n_samples == 2 * root.n_samples
    with refused("two different functions"):
        pw.merge([root, square])
    with refused("two different functions"):
        pw.sample(camera, model=root, preprocess=powering(2))
