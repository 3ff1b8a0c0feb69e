"""Patches with a time or depth axis, and images that are read in pieces."""

import importlib.util
import tracemalloc
from collections import UserList

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from helpers import METHODS, close, covariance, refused, without_mean, write_video
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import patchwhite as pw
from patchwhite._engine import plan, sampler, slabs
from patchwhite._formats import tiff_plain
from patchwhite._formats.source import Source

PATCH = (3, 4, 5)


@pytest.fixture(scope="module")
def clip(cat):
    """(12, 20, 24, 3): a photograph, panned."""
    return np.array([cat[100 + frame : 120 + frame, 150 + 2 * frame : 174 + 2 * frame] for frame in range(12)])


def every_cube(clip):
    """(frames, tops, lefts, d)"""
    windows = sliding_window_view(clip, PATCH, axis=(0, 1, 2))
    return (np.moveaxis(windows, 3, -1) if clip.ndim == 4 else windows).reshape(*windows.shape[:3], -1)


@pytest.mark.parametrize("color", ["gray", "rgb"])
def test_patches_and_eigenvalues_equal_brute_force(clip, color):
    clip, settings = (
        clip if color == "rgb" else clip[..., 0],
        {"patch_size": "3x4x5", "color": color, "dtype": "float64"},
    )
    cubes = every_cube(clip) / 255
    drawn = pw.sample(clip, count=500, **settings)
    assert len(np.unique(drawn.positions, axis=0)) == 500
    close(drawn.patches, cubes[tuple(drawn.positions.T[1:])], 1e-12)
    rows = without_mean(cubes.reshape(-1, cubes.shape[-1]))
    for every in ({"stride": 1}, {"fit_on": "all"}):
        close(pw.fit(clip, **every, **settings).eigenvalues, np.linalg.eigvalsh(covariance(rows))[::-1], 1e-12)


@pytest.mark.parametrize("axes", ["THW", "THWC", "HWT", "NTHW", "NTHWC", "NCTHW"])
@pytest.mark.parametrize("container", ["array", "npy", "h5"])
def test_every_layout(tmp_path, rng, axes, container):
    clips = rng.integers(0, 256, (2 if "N" in axes else 1, 6, 7, 9, 3 if "C" in axes else 1), np.uint8)
    inputs = array = np.einsum(f"NTHWC->{axes}", clips)
    if container == "npy":
        np.save(inputs := tmp_path / "a.npy", array)
    elif container == "h5":
        with h5py.File(inputs := tmp_path / "a.h5", "w") as file:
            file["x"] = array
    settings = {"color": "rgb" if "C" in axes else "gray", "count": 50, "axes": axes if axes == "HWT" else None}
    drawn = pw.sample(inputs, patch_size=PATCH, **settings)
    close(drawn.patches, [every_cube(clips[index])[tuple(rest)] / 255 for index, *rest in drawn.positions])
    frames = pw.sample(inputs, patch_size=1, **settings | {"axes": axes, "count": 5})
    close(frames.patches, clips.reshape(-1, *clips.shape[2:])[tuple(frames.positions.T)] / 255)


def test_lists_datasets_and_generators_of_clips(clip):
    clips, settings = [clip, clip[::-1, :15], clip[:2]], {"patch_size": PATCH, "count": 300, "color": "rgb"}
    expected = pw.sample(clips, labels=[0, 1, 2], **settings)
    assert expected.skipped == [{"source": "array[2]", "reason": "too small for a patch"}]
    assert np.array_equal(expected.labels, expected.positions[:, 0])
    for inputs in (dict(enumerate(clips)).values(), iter(clips), UserList(clips)):
        assert np.array_equal(pw.sample(inputs, **settings).patches, expected.patches)


@pytest.mark.parametrize("frames", [(), (12,)])
def test_masks_border_and_stride(clip, rng, frames):
    mask = rng.random((*frames, 20, 24)) > 0.01
    drawn = pw.sample(clip, patch_size=PATCH, mask=mask, border=2, stride=3)
    usable = every_cube(np.broadcast_to(mask, (12, 20, 24))).all(axis=3)
    grid = [(f, top, left) for f in (0, 3, 6, 9) for top in (2, 5, 8, 11, 14) for left in (2, 5, 8, 11, 14, 17)]
    assert [tuple(each) for each in drawn.positions[:, 1:]] == [each for each in grid if usable[each]]


@pytest.mark.parametrize("method", METHODS)
def test_a_clips_model_does_all_that_a_flat_one_does(clip, tmp_path, method):
    settings = {"patch_size": PATCH, "color": "rgb", "stride": 1, "dtype": "float64"}
    result = pw.run(
        clip, out=tmp_path, method=method, variance=1.0, epsilon=1e-6, window="gaussian", figures=False, **settings
    )
    model, raw = pw.load(tmp_path), pw.sample(clip, **settings)
    assert model.patch_shape == (3, 4, 5, 3)
    close(model.transform(every_cube(clip).reshape(-1, 3, 4, 5, 3)), result.patches)
    restored = model.inverse_transform(result.patches, like=raw)
    close(pw.reassemble(restored, result.positions, clip.shape, PATCH), clip / 255)
    weight, bias = model.conv_weights()
    close(np.einsum("octhw,thwc->o", weight, clip[:3, :4, :5] / 255) + bias, result.patches[0])
    if importlib.util.find_spec("torch"):
        import torch

        from patchwhite.torch import Whiten, WhiteningConv2d, WhitenPatches

        tensor = torch.from_numpy(clip).movedim(-1, 0)
        for layer in (WhiteningConv2d, WhitenPatches):
            close(layer(model)(tensor).flatten(1).T, result.patches)
        close(Whiten(model)(tensor[:, :3, :4, :5]).movedim(0, -1).flatten(), result.patches[0])


def test_clips_and_images_are_not_confused(clip, camera, images):
    flat, cubes = pw.fit(camera, count=999), pw.sample(clip, patch_size=(4, 8, 8), count=9)
    for call, message in (
        (lambda: flat.transform(cubes), "4x8x8x1 patches"),
        (lambda: flat.transform(cubes.patches[0].reshape(4, 8, 8)), r"\(n, 16, 16\)"),
        (lambda: pw.run(clip, model=flat, patch_size=(4, 8, 8)), "contradict"),
        (lambda: pw.sample(clip, patch_size=(13, 4, 4)), r"larger than every clip.*12x20x24"),
        (lambda: pw.sample(images, patch_size=PATCH), "larger than every clip"),
        (lambda: pw.sample(camera, patch_size=PATCH), "frames stacked"),
        (lambda: pw.sample(clip[0], patch_size=PATCH), "ambiguous"),
        (lambda: pw.sample(clip, patch_size=PATCH, axes="NHWC"), "as a clip"),
        (lambda: pw.fit(clip, patch_size=PATCH).filter_image(camera), "for clips"),
    ):
        with refused(message):
            call()


def test_the_moving_components_of_a_pan_move_with_it(camera):
    clip = np.array([camera[40 + frame : 400 + frame, 2 * frame : 2 * frame + 400] for frame in range(10)])
    model = pw.fit(clip, patch_size=(4, 12, 12), count=20_000)
    shifts = [(down, across) for down in range(-3, 4) for across in range(-3, 4)]
    for cube in model.components[:20].reshape(-1, 4, 12, 12):
        moved = [cube[:-1, 3 + down : 9 + down, 3 + across : 9 + across] for down, across in shifts]
        fits = [np.corrcoef(cube[1:, 3:9, 3:9].ravel(), each.ravel())[0, 1] for each in moved]
        # An edge does not show its motion along itself, so other shifts may do nearly as well.
        assert fits[shifts.index((1, 2))] > max(0.97, max(fits) - 0.01)


def in_small_pieces(patches, slab=300):
    patches.setattr(sampler, "LARGE", 0)
    patches.setattr(tiff_plain, "MOST_BYTES", 0)
    patches.setattr(sampler, "LARGE_TO_SCAN", 0)
    patches.setattr(slabs, "SLAB_PIXELS", slab)
    patches.setattr(slabs, "SMALLEST_CELL", 2)
    patches.setattr(plan, "SMALLEST_TASK", 2000)


def doubled(image):
    return np.dstack([image, image**2])


STEPS = {
    "log": [False, False, True],
    "standardize": [False, False, True],
    "min_contrast": [0, 0, 0.02],
    "nodata": [None, None, 130],
    "downscale": [1, 1, 2, 1.5],
    "resample": ["triangle", "box", "nearest"],
    "border": [0, 2],
    "preprocess": [None, None, None, doubled],
    "shuffle": [False, True],
}


@given(
    st.sampled_from([(3, 4), (2, 3, 3)]),
    st.sampled_from(["array", "floats", "zarr", "masked"]),
    st.sampled_from([{"count": 3}, {}, {"stride": 4}]),
    st.fixed_dictionaries({name: st.sampled_from(values) for name, values in STEPS.items()}),
    st.sampled_from([1, 300, 1500]),
)
def test_the_result_does_not_depend_on_the_pieces(cat, clip, patch, kind, amount, steps, slab):
    image = cat[60:130, 100:150] if len(patch) == 2 else clip
    image = image[..., :1] if kind == "zarr" else image
    settings = steps | amount | {"patch_size": patch, "dtype": "float64", "mask": None}
    if kind == "floats":
        image = np.where(image == 200, np.nan, (image > 60) * image / 255)
    elif kind == "zarr":
        image = zarr.array(image, chunks=(5, 16, 20, 1)[-image.ndim :])
    elif kind == "masked":
        settings["mask"] = np.random.default_rng(0).random(image.shape[:-1]) > 0.01
    most = len(pw.sample(image, **settings))
    settings |= {} if amount else {"count": -(-most // 3)}
    expected = pw.sample(image, **settings)
    again = settings | {"count": None, "stride": None, "shuffle": False, "positions": expected.positions[::-1]}
    values = pw.fit(image, fit_on="all", **settings).eigenvalues
    with pytest.MonkeyPatch.context() as patches:
        in_small_pieces(patches, slab)
        drawn = pw.sample(image, **settings)
        assert np.array_equal(drawn.positions, expected.positions)
        close(drawn.patches, expected.patches, 1e-9)
        close(pw.sample(image, **again).patches[::-1], expected.patches, 1e-9)
        close(pw.fit(image, fit_on="all", **settings).eigenvalues, values, 1e-9 * values[0])


def test_all_patches_of_slabs_by_autocorrelation(camera, monkeypatch):
    settings = {"patch_size": 5, "fit_on": "all", "border": 3, "dtype": "float64"}
    expected = pw.fit(camera, **settings)
    in_small_pieces(monkeypatch, 20_000)
    close(pw.fit(camera, **settings).eigenvalues, expected.eigenvalues, 1e-12)


def test_only_the_chunks_that_hold_a_patch_are_read(camera, monkeypatch):
    in_small_pieces(monkeypatch, 20_000)
    regions, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda *given: regions.append(given[2]) or read(*given))
    image = zarr.array(camera, chunks=(32, 32))
    drawn = pw.sample(image, count=9, patch_size=4)
    assert sorted((rows.start, columns.start) for rows, columns in regions) == sorted(
        map(tuple, drawn.positions[:, 1:])
    )
    assert all(axis.stop - axis.start == 4 for region in regions for axis in region)
    regions.clear()
    pw.sample(image, count=50_000, patch_size=4, workers=1)
    assert (
        sum((rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in regions) < 1.4 * camera.size
    )


def test_only_what_is_decoded_whole_has_a_gigapixel_limit(monkeypatch):
    image = np.broadcast_to(np.arange(30_000).astype(np.uint8), (40_000, 30_000))
    tracemalloc.start()
    drawn = pw.sample(image, count=300, patch_size=2, max_value=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8
    assert np.array_equal(drawn.patches[:, 0], drawn.positions[:, 2] % 256)
    monkeypatch.setattr(Source, "read", lambda *_: pytest.fail("it was read before it was refused"))
    for call in (lambda: pw.one_over_f(image), lambda: pw.sample(image, preprocess=doubled)):
        with refused("40000x30000 pixels, above the limit of a gigapixel"):
            call()


@pytest.mark.parametrize("pieces", [False, True])
@pytest.mark.parametrize("kind", ["tiff", "tiled", "imagej", "video"])
def test_files_give_the_clip_that_was_saved(clip, tmp_path, monkeypatch, kind, pieces):
    gray, path = np.ascontiguousarray(clip[..., 0]), tmp_path / ("a.mkv" if kind == "video" else "a.tif")
    if kind == "video":
        write_video(path, gray, "ffv1", "gray")
    else:
        how = {
            "tiled": {"tile": (16, 16), "compression": "zlib"},
            "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
        }
        tifffile.imwrite(path, gray, **how.get(kind, {}))
    expected = [pw.run(gray, patch_size=PATCH, count=count) for count in (3, 900)]
    if pieces:
        in_small_pieces(monkeypatch)
    for each in expected:
        result = pw.run(tmp_path, patch_size=PATCH, count=len(each))
        assert np.array_equal(result.positions, each.positions)
        close(result.patches, each.patches, 1e-4)
