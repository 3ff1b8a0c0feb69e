"""The findings. Each remedy is tried."""

import re

import numpy as np
import png
import pytest
from helpers import close, remedy_in, scenes
from sklearn.datasets import load_digits, load_wine

import patchwhite as pw


def said(images, **settings):
    return " ".join(pw.run(images, **settings).summary["findings"])


def test_findings_come_when_they_apply(camera, cat, rng):
    assert not said(camera)
    assert "Too few patches" in said(camera, count=900)
    assert "already close to white" in said(rng.random((200, 200)), patch_size=8)
    assert "red-green" in said(cat, color="rgb", patch_size=2, remove_mean="none", variance=0.8)
    assert "Little is whitened" in (text := said(camera, epsilon=0.1))
    assert not said(camera, **remedy_in(text, "relative_epsilon"))
    uneven = np.dstack(scenes(0, 3)) * [1, 1, 0.01]
    assert "band 3" in (text := said(uneven, color="bands", patch_size=3))
    assert not said(uneven, color="bands", patch_size=3, **remedy_in(text, "standardize"))


@pytest.mark.parametrize("color", ["gray", "rgb"])
def test_ordinary_photographs_have_no_finding(images, color):
    assert not said(images, color=color, count=20_000)


@pytest.mark.parametrize("color", ["gray", "rgb"])
@pytest.mark.parametrize("name", ["photos/kodak", "photos/bsds"])
def test_public_photographs_have_no_finding(data, name, color):
    assert not said(data / name, color=color, count=20_000)


@pytest.mark.parametrize(("color", "remove_mean"), [("bands", "channel"), ("rgb", "patch")])
def test_an_opponent_axis_that_the_cut_removes(color, remove_mean):
    bright, red_green, blue_yellow = scenes(0, 3, 128)
    cones = np.dstack([bright + 0.03 * red_green, bright - 0.03 * red_green, bright + 0.5 * blue_yellow])
    cones[..., 0] += np.linspace(0, 0.3, 128)  # patches differ in mean color, which no cut loses
    settings = {"color": color, "patch_size": 8, "remove_mean": remove_mean}
    text = said(cones, **settings)
    assert "red-green" in text
    model = pw.fit(cones, **settings, **remedy_in(text, "components"))
    rows = model.normalize(pw.sample(cones, **settings))
    before, after = (
        each.reshape(-1, 64, 3) @ [1, -1, 0] for each in (rows, rows @ model.components.T @ model.components)
    )
    assert 0.89 < after.var(axis=1).mean() / before.var(axis=1).mean() < 0.99


@pytest.mark.parametrize(
    ("n_images", "dtype", "fill", "columns", "settings"),
    [
        (1, "float32", -9999, 30, {}),
        (1, "float32", -9999.9, 80, {"color": "rgb"}),
        (1, "float64", 1e6, 1, {}),
        (1, "float32", -9999, 30, {"standardize": True}),
        (1, "float32", -9999, 30, {"downscale": 2}),
        (1, "float32", -9999, 30, {"fit_on": "all"}),
        (40, "float32", -9999, 10, {}),
        (3, "uint16", 65535, 10, {"max_value": 1000}),
        (3, "int16", -32768, 10, {}),
    ],
    ids=str,
)
def test_an_undeclared_fill_is_named(n_images, dtype, fill, columns, settings):
    images = [(image if dtype[0] == "f" else 1000 * image).astype(dtype) for image in scenes(0, n_images, 128)]
    settings = settings | {"patch_size": 6, "count": None if n_images == 1 else 9000}
    assert "fill" not in said(images, **settings)
    images[-1][:, :columns] = fill
    text = said(images, **settings)
    assert f"[{n_images - 1}]" in text
    assert "fill" not in said(images, **settings, **remedy_in(text, "nodata"))


@pytest.mark.parametrize(("n_images", "factor", "as_bytes"), [(2, 5, True), (12, 5, True), (700, 60, False)])
def test_an_image_that_supplies_most_of_the_variance_is_named(n_images, factor, as_bytes):
    images = [0.5 + (image - 0.5) / factor ** (at != 1) for at, image in enumerate(scenes(0, n_images, 32))]
    images = [(255 * image.clip(0, 1)).astype(np.uint8) for image in images] if as_bytes else images
    text = said(images, patch_size=4, count=7000 if n_images > 2 else None)
    drawn = pw.sample(images, patch_size=4, count=7000 if n_images > 2 else None)
    energies = drawn.patches.var(axis=1)
    share = float(re.search(r"supplies (\d+)%.*\[1\]", text)[1])
    assert share == pytest.approx(100 * energies[drawn.positions[:, 0] == 1].sum() / energies.sum(), abs=2)
    assert not said(images, patch_size=4, count=1500, **remedy_in(text, "standardize"))


def test_mixed_gammas_are_named(tmp_path):
    for at, (image, gamma) in enumerate(zip(scenes(0, 3), (1.0, 1 / 1.8, 1.0), strict=True)):
        with (tmp_path / f"{at}.png").open("wb") as file:
            png.Writer(96, 96, greyscale=True, gamma=gamma).write(file, (255 * image.clip(0, 1) ** gamma).astype("u1"))
    text = said(tmp_path, patch_size=4)
    assert re.search(r"2 in .*0\.png.*1 in .*1\.png", text)
    assert not said(tmp_path, patch_size=4, **remedy_in(text, "linear"))
    drawn = pw.sample(tmp_path, patch_size=96, **remedy_in(text, "linear"))
    close(drawn.patches, np.reshape(scenes(0, 3), (3, -1)).clip(0, 1), 0.01)
    assert not said([tmp_path / "0.png", tmp_path / "2.png"], patch_size=4)


def test_too_few_patches_are_cured_without_writing_more(rng):
    images = scenes(0, 6, 48)
    text = said(images, patch_size=6, count=100)
    assert "count=" not in text
    for remedy in ("fit_on", "shrinkage"):
        assert not said(images, patch_size=6, count=100, **remedy_in(text, remedy))
    whole_images = said(scenes(0, 100, 6), patch_size=6)
    assert "shrinkage=True" in whole_images
    assert "fit_on" not in whole_images


def test_a_cut_that_follows_the_units_points_to_standardizing(command):
    load_wine(as_frame=True).data.to_csv("wine.csv", index=False)
    table = ["table", "wine.csv", "-o", "out", "--overwrite", "--no-figures"]
    text = command(*table, "--method", "pca", "--variance", 0.99)
    assert "proline has 99.8% of the variance" in text
    assert remedy_in(text, "method") == {"method": "pca-cor"}
    assert "Note" not in command(*table, "--method", "pca-cor", "--variance", 0.99)
    assert "Note" not in command(*table, "--method", "pca")
    np.save("digits.npy", load_digits().data)  # in one unit, though its corners hardly vary
    assert "Note" not in command("table", "digits.npy", *table[2:], "--variance", 0.8)
