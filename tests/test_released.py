"""What each release wrote still opens, and gives the same rows. The folders in released/ are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import TOY, close, cut

import patchwhite as pw

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def image_of(camera, cat):
    """What a folder was made from."""

    def image(name):
        if name.endswith("log"):
            return camera.astype(np.uint16) * 16
        return cat if name.endswith("steps") else camera

    return image


@pytest.mark.parametrize(
    "name", ["format-1", "format-1-log", "format-1-epsilon", "format-2", "format-2-log", "format-2-steps"]
)
def test_a_folder_of_patches(name, image_of, tmp_path):
    folder, image = RELEASED / name, image_of(name)
    model, expected = pw.load(folder), np.load(folder / "patches.npy")
    pixels = cut([image], np.load(folder / "positions.npy"), *model.patch_shape[:2])
    close(model.transform(pixels), expected, 1e-4)
    close(pw.run(image, config=folder / "config.toml").patches, expected, 1e-3)
    close(pw.run(image, model=model, count=len(expected)).patches, expected, 1e-4)

    model.save(tmp_path / "again.npz")
    close(pw.merge([folder, tmp_path / "again.npz"]).transform(pixels), expected, 1e-3)
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert len(pw.run(image, out=copy, overwrite=True, model=model.replace(components=3), figures=False)) == 100_000
    assert pw.load(copy).n_components == 3


def test_a_model_with_steps_on_whole_images(camera):
    folder = RELEASED / "format-2-preprocess"
    model, expected = pw.load(folder, preprocess=np.sqrt), np.load(folder / "patches.npy")
    close(pw.run(camera, model=model, positions=folder).patches, expected, 1e-4)
    close(model.transform(pw.sample(camera, config=folder / "config.toml", preprocess=np.sqrt)), expected, 1e-4)


def test_labels_splits_and_zarr(camera):
    folder, strips = RELEASED / "format-2-split", list(camera.reshape(8, 64, 512))
    again = pw.run(strips, patch_size=3, count=100, labels=list("abababab"), split=(0.75, 0.25), shuffle=True)
    close(again.patches, zarr.open_array(folder / "patches.zarr", mode="r")[:], 1e-3)
    assert np.array_equal(again.labels, np.load(folder / "labels.npy"))

    summary = json.loads((folder / "summary.json").read_text())
    applied = pw.run(strips, model=folder, positions=folder, labels=list("bbbbbbbb"))
    assert (applied.classes, applied.summary["splits"]) == (summary["classes"], summary["splits"])


def test_clips(camera):
    folder = RELEASED / "format-2-clips"
    close(pw.run(camera.reshape(8, 64, 512), model=folder, count=100).patches, np.load(folder / "patches.npy"), 1e-4)


@pytest.mark.parametrize("name", ["format-1-table", "format-2-table"])
def test_a_matrix_model(name):
    model = pw.load(RELEASED / name)
    close(model.transform(TOY + 5), np.load(RELEASED / name / "whitened.npy"))
    close(model.replace(method="zca").transform(TOY + 5), np.sign(TOY) * 2**0.5)


@pytest.mark.parametrize(
    ("layer", "name"),
    [("Whiten", "format-2-steps"), ("WhitenPatches", "format-2-steps"), ("WhiteningConv2d", "format-2-log")],
)
def test_the_state_of_a_torch_layer(layer, name, image_of):
    torch = pytest.importorskip("torch")
    from patchwhite import torch as layers

    image, model = image_of(name), pw.load(RELEASED / name)
    other = pw.fit(image, patch_size=model.patch_shape[0], color=model.settings["color"], count=500)
    if not model.keeps_layout:
        other = other.replace(method="pca", components=model.n_components)
    module = getattr(layers, layer)(other)
    module.load_state_dict(torch.load(RELEASED / f"format-2-layers/{layer}.pt", weights_only=True))

    sides = model.patch_shape[:2]
    tiles = cut([image], np.load(RELEASED / name / "positions.npy"), *sides).reshape(100, *sides, -1)
    white = module(torch.from_numpy(np.moveaxis(tiles, -1, 1).copy())).movedim(1, -1).flatten(1)
    close(white.numpy(), np.load(RELEASED / name / "patches.npy"), 1e-4)
