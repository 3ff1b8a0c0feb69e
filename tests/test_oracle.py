"""Random settings, containers and sinks, against plain float64 NumPy at the positions that come back."""

import random
import shutil
from collections import UserList

import h5py
import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import zarr
from helpers import LUMA, close, covariance, cut
from PIL import Image

import patchwhite as pw
from patchwhite._engine import plan, sampler, slabs
from patchwhite._formats import tiff_plain

CHOICES = {
    "color": ["gray", "rgb"],
    "linear": [False, False, True],
    "preprocess": [None, None, None, np.sqrt],
    "downscale": [1, 1, 2],
    "log": [False, False, True],
    "standardize": [False, False, True],
    "nodata": [None, None, 120],
    "border": [0, 2],
    "min_contrast": [0, 0, 0.003],
    "patch_size": [(2, 2), (3, 3), (2, 4)],
    "remove_mean": ["patch", "channel", "none"],
    "contrast": [None, None, 0.01],
    "center": [True, False],
    "ddof": [0, 1],
    "variance": [0.99, 1.0],
    "method": ["zca", "pca", "zca-cor"],
    "relative_epsilon": [0.001, 0.1],
    "split": [None, (0.5, 0.5)],
    "shuffle": [False, True],
    "fit_on": ["sample", "sample", "all"],
    "dtype": ["float64", "float64", "float32"],
    "workers": [1, 3],
}
CONTAINERS = ["stack", "list", "dataset", "generator", "pictures", "npy", "h5", "zarr", "png", "tif", "zip", "tar"]
SINKS = ["memory", "npy", "zarr", "fit", "model"]


def contained(kind, images, folder):
    """A function that gives the images as an input of this kind."""
    folder.mkdir()
    in_memory = {
        "stack": lambda: images,
        "list": lambda: list(images),
        "dataset": lambda: UserList(images),
        "generator": lambda: iter(images),
        "pictures": lambda: [Image.fromarray(image) for image in images],
        "zarr": lambda: zarr.array(images, chunks=(1, 16, 16, 3)),
    }
    if kind in in_memory:
        return in_memory[kind]
    if kind == "npy":
        np.save(folder / "a.npy", images)
    elif kind == "h5":
        with h5py.File(folder / "a.h5", "w") as file:
            file["images"] = images
    else:
        for number, image in enumerate(images):
            if kind == "tif":
                tifffile.imwrite(folder / f"{number}.tif", image, tile=(16, 16))
            else:
                iio.imwrite(folder / f"{number}.png", image)
    path = shutil.make_archive(folder, kind, folder) if kind in ("zip", "tar") else folder
    return lambda: path


def prepared(image, s):
    """(h, w, c) values, with NaN where there is no data."""
    values = np.where((image == s["nodata"]).any(axis=-1, keepdims=True), np.nan, image / 255)
    if s["linear"]:
        values = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    if s["color"] == "gray":
        values = (values @ LUMA)[..., None]
    if s["preprocess"]:
        values = np.sqrt(values)
    if s["downscale"] == 2:
        values = (values[::2, ::2] + values[1::2, ::2] + values[::2, 1::2] + values[1::2, 1::2]) / 4
    if s["log"]:
        values = np.log(values)
    if s["standardize"]:
        values = (values - np.nanmean(values, axis=(0, 1))) / np.nanstd(values, axis=(0, 1))
    return values


def normalized(patches, s):
    tiles = patches.reshape(len(patches), np.prod(s["patch_size"]), -1)
    if s["remove_mean"] != "none":
        tiles = tiles - tiles.mean(axis=(1, 2) if s["remove_mean"] == "patch" else 1, keepdims=True)
    if s["contrast"]:
        tiles = tiles / np.sqrt(tiles.var(axis=(1, 2), ddof=s["ddof"], keepdims=True) + s["contrast"])
    if s["window"] is not None:
        tiles = tiles * s["window"].reshape(-1, 1)
    return tiles.reshape(len(patches), -1)


def whitened(rows, fitted, s):
    mean = fitted.mean(axis=0) if s["center"] else np.zeros(fitted.shape[1])
    matrix = (
        (covariance(fitted) + np.outer(*[fitted.mean(axis=0) - mean] * 2)) * len(fitted) / (len(fitted) - s["ddof"])
    )
    spreads = np.sqrt(matrix.diagonal()) if s["method"] == "zca-cor" else np.ones(len(mean))
    values, vectors = np.linalg.eigh(matrix / np.outer(spreads, spreads))
    values, vectors = values[::-1].clip(0), vectors[:, ::-1]
    count = np.count_nonzero(values > 1e-12 * values[0]) if s["method"] == "pca" else len(values)
    if s["variance"] < 1:
        count = np.argmax(values.cumsum() >= s["variance"] * values.sum()) + 1
    gains = (values[:count] + s["relative_epsilon"] * values.mean()) ** -0.5
    return ((rows - mean) / spreads) @ vectors[:, :count] * gains @ vectors[:, :count].T


def valid_positions(values, s):
    (height, width), border = s["patch_size"], s["border"]
    for top, left in np.ndindex(len(values) - height - 2 * border + 1, values.shape[1] - width - 2 * border + 1):
        patch = values[top + border :, left + border :][:height, :width]
        if np.isfinite(patch).all() and patch.std() >= s["min_contrast"]:
            yield top + border, left + border


@pytest.mark.parametrize("seed", range(120))
def test_a_random_job(cat, tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    s = {name: chance.choice(values) for name, values in CHOICES.items()}
    s["window"] = chance.choice([None, None, np.random.default_rng(seed).uniform(0.5, 1, s["patch_size"])])
    if s["fit_on"] == "all":  # in float32, a patch right at the limit could count on one side alone
        s["min_contrast"] = 0
    corners = [(chance.randrange(260), chance.randrange(400)) for _ in range(4)]
    images = np.array([np.maximum(cat[top : top + 36, left : left + 40], 1) for top, left in corners])
    inputs, sink = contained(CONTAINERS[seed % len(CONTAINERS)], images, tmp_path / "in"), SINKS[seed % len(SINKS)]
    if chance.random() < 0.5:  # as large jobs are done
        for module, name, value in [
            (sampler, "LARGE", 0),
            (tiff_plain, "MOST_BYTES", 0),
            (sampler, "LARGE_TO_SCAN", 0),
            (slabs, "SLAB_PIXELS", 400),
            (plan, "SMALLEST_TASK", 2000),
        ]:
            monkeypatch.setattr(module, name, value)

    given = (
        s | {"resample": "box", "seed": seed, "labels": [5, 7, 5, 7]} | chance.choice([{"count": 300}, {"stride": 2}])
    )
    if sink == "fit":
        model, result = pw.fit(inputs(), **given), pw.sample(inputs(), **given)
        rows = model.transform(result)
    else:
        if sink == "model":
            pw.fit(inputs(), **given).save(tmp_path / "model.npz")
            given["model"] = tmp_path / "model.npz"
        elif sink != "memory":
            given |= {"out": tmp_path / "out", "format": sink, "figures": False}
        result = pw.run(inputs(), **given)
        model, rows = result.model, result.patches[:]

    values, positions = [prepared(image, s) for image in images], np.asarray(result.positions)
    fitted = np.asarray(result.splits["train"].positions) if s["split"] else positions
    if s["split"]:
        assert not set(fitted[:, 0]) & set(result.splits["test"].positions[:, 0])
    if s["fit_on"] == "all":
        fitted = [(image, *at) for image in set(fitted[:, 0]) for at in valid_positions(values[image], s)]
    patches, fitted_patches = (cut(values, each, *s["patch_size"]) for each in (positions, fitted))
    assert len(np.unique(positions, axis=0)) == len(positions) == given.get("count", len(positions))
    assert (positions[:, 1:].min() >= s["border"], patches.std(axis=1).min() >= 0.99 * s["min_contrast"]) == (
        True,
        True,
    )
    assert np.array_equal(result.labels, np.take(given["labels"], positions[:, 0]))
    expected = whitened(normalized(patches, s), normalized(fitted_patches, s), s)
    close(model.to_layout(np.asarray(rows)), expected, 1e-7 if s["dtype"] == "float64" else 5e-3)
