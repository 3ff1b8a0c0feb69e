"""`patchwhite show`, on dictionaries as other tools save them."""

import base64
import re

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import close, without_mean
from PIL import Image, ImageSequence
from scipy.io import savemat

import patchwhite as pw


@pytest.fixture
def drawn(command):
    def show(array, *options):
        np.save("atoms.npy", array)
        command("show", "atoms.npy", "-o", "atoms.png", "--overwrite", "--zoom", 1, *options)
        return iio.imread("atoms.png")

    return show


def matlab_columns(tiles):
    return np.stack([tile.ravel(order="F") for tile in tiles], axis=1)


def test_show_maps_atoms_to_pixels_without_a_mean(command, camera, rng):
    model = pw.fit(camera, patch_size=6, remove_mean="none", method="pca", components=9)
    model.save("model.npz")
    np.save("atoms.npy", atoms := rng.standard_normal((7, 9)))
    command("show", "atoms.npy", "--model", "model.npz", "-o", "atoms.png", "--zoom", 2)
    assert np.array_equal(iio.imread("atoms.png"), pw.grid(atoms @ model.dewhitening.T, (6, 6), zoom=2))
    assert "--overwrite" in command("show", "atoms.npy", "-o", "atoms.png", status=2)


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_show_never_reshapes_pca_rows_as_pixels(command, camera, kind):
    result = pw.run(camera, out="out", patch_size=6, method="pca", components=16, count=99, format=kind, figures=False)
    command("show", f"out/patches.{kind}", "-o", "a.png", "--zoom", 1)
    assert np.array_equal(iio.imread("a.png"), pw.grid(result.patches[:] @ result.model.components, (6, 6)))


@pytest.mark.parametrize(
    ("shape", "saved", "options"),
    [
        ((36, 12, 12), lambda x: x.transpose(1, 2, 0), ""),
        ((36, 12, 12), lambda x: x, ""),
        ((20, 8, 16), lambda x: x, "--atoms rows"),
        ((20, 8, 16), lambda x: x.transpose(1, 2, 0), "--patch-size 8x16"),
        ((128, 14, 14), lambda x: x.reshape(128, -1).T, ""),
        ((144, 12, 12), lambda x: x.reshape(144, -1).T, "--atoms columns"),
        ((10_000, 3, 3), lambda x: x.reshape(-1, 9), "--count 10000"),
        ((10, 5, 5, 3), lambda x: x.transpose(1, 2, 3, 0), ""),
        ((10, 5, 5, 3), lambda x: x.transpose(0, 3, 1, 2), "--planar"),
        ((10, 5, 5, 3), lambda x: x.transpose(0, 3, 1, 2).reshape(10, -1), "--planar"),
        ((10, 5, 5, 3), lambda x: matlab_columns(x).T, "--order F"),
        ((10, 4, 6, 3), matlab_columns, "--order F --patch-size 4x6"),
        ((10, 4, 6, 5, 1), lambda x: x.reshape(10, -1), "--patch-size 4x6x5"),
        ((10, 4, 6, 5, 1), lambda x: matlab_columns(x.transpose(0, 2, 3, 4, 1)), "--patch-size 4x6x5 --order F"),
        ((10, 4, 6, 5, 1), lambda x: x[..., 0].transpose(2, 3, 1, 0), "--patch-size 4x6x5 --order F"),
        ((10, 4, 6, 6, 3), lambda x: x, ""),
    ],
)
def test_every_layout_gives_the_same_picture(drawn, rng, shape, saved, options):
    tiles = rng.standard_normal(shape)
    assert np.array_equal(drawn(saved(tiles), *options.split()), pw.grid(tiles))


@pytest.mark.parametrize(
    ("shape", "remedy"),
    [
        ((144, 144), "--atoms columns"),
        ((64, 256), "--atoms columns"),
        ((8, 8, 8), "--atoms last"),
        ((10, 3, 8, 8), "--planar or --patch-size 3x8x8"),
        ((10, 50), "--patch-size"),
    ],
    ids=str,
)
def test_two_readings_are_asked_about(command, rng, shape, remedy):
    np.save("atoms.npy", rng.random(shape))
    assert remedy in command("show", "atoms.npy", "-o", "a.png", status=2)


def test_color_atoms_from_matlab_need_their_order(command, rng):
    savemat("atoms.mat", {"A": rng.random((75, 10))})
    assert "--order F" in command("show", "atoms.mat", "-o", "a.png", status=2)
    assert "10 tiles of 5x5x3" in command("show", "atoms.mat", "-o", "a.png", "--order", "F")


def test_filters_give_the_responses_of_the_unmixing(drawn, command, camera, rng):
    model, unmixing = pw.fit(camera, patch_size=4, method="pca", components=9), rng.standard_normal((5, 9))
    model.save("model.npz")
    # A filter's weights are the responses to one lit pixel after another.
    responses = (model.transform(np.eye(16)) - model.transform(np.zeros(16))) @ unmixing.T
    picture = drawn(unmixing, "--model", "model.npz", "--filters")
    assert np.abs(picture.astype(int) - pw.grid(without_mean(responses.T))).max() <= 1
    assert "--model" in command("show", "atoms.npy", "-o", "a.png", "--filters", status=2)


def test_whitened_atoms_in_the_order_of_the_mat_export(drawn, cat, rng):
    model, atoms = pw.fit(cat, patch_size=(2, 3), color="rgb"), rng.standard_normal((5, 2, 3, 3))
    model.save("model.npz")
    picture = drawn(matlab_columns(atoms), "--model", "model.npz", "--order", "F")
    assert np.array_equal(picture, pw.grid(atoms.reshape(5, -1) @ model.dewhitening.T, (2, 3, 3)))


def test_sorting_takes_the_largest(drawn, rng):
    atoms = rng.standard_normal((30, 25)) * rng.random((30, 1))
    assert np.array_equal(drawn(atoms, "--sort", "--count", 6), pw.grid(sorted(atoms, key=np.linalg.norm)[:-7:-1]))


def test_pdf_and_svg(command, tmp_path, rng):
    np.save("atoms.npy", atoms := rng.standard_normal((7, 25)))
    for suffix in ("pdf", "svg"):
        command("show", "atoms.npy", "-o", f"a.{suffix}", "--zoom", 4)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    embedded = iio.imread(base64.b64decode(re.search(r"base64,([^\"]+)", (tmp_path / "a.svg").read_text())[1]))
    close(embedded[::-1, :, 0].astype(int), pw.grid(atoms, zoom=4), 1)  # stored bottom up
    assert "movie" in command("show", "atoms.npy", "-o", "a.gif", status=2)


def test_a_gif_has_each_frame_on_the_clips_own_scale(command, rng):
    np.save("atoms.npy", clips := rng.standard_normal((1, 5, 4, 4, 1)))
    command("show", "atoms.npy", "-o", "a.gif", "--zoom", 1)
    with Image.open("a.gif") as gif:
        frames = [np.asarray(frame.convert("L"))[1:-1, 1:-1] for frame in ImageSequence.Iterator(gif)]
    assert np.array_equal(frames, np.rint(127.5 + 127.5 * clips[0, ..., 0] / np.abs(clips).max()))
