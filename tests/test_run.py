"""The main job, against scikit-learn and plain NumPy."""

import json
from concurrent.futures import ThreadPoolExecutor

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import METHODS, close, covariance, cut, gray, refused, without_mean
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_info

import patchwhite as pw
from patchwhite import _limits as limits


def check_against_scikit_learn(folder, color, side):
    result = pw.run(folder, color=color, patch_size=side, count=20_000)
    stored = [iio.imread(name) for name in result.sources]
    images = [gray(each) if color == "gray" else np.atleast_3d(each) * np.ones(3) / 255 for each in stored]
    rows = without_mean(cut(images, result.positions, side, side))
    pca = PCA(0.99, svd_solver="full", whiten=True).fit(rows)
    assert result.model.n_components == pca.n_components_
    close(result.patches, pca.transform(rows) @ pca.components_ * np.sqrt(20_000 / 19_999), 2e-3)
    close(covariance(result.patches @ result.model.components.T), np.eye(pca.n_components_), 1e-4)


@pytest.mark.parametrize(("color", "side"), [("gray", 16), ("rgb", 8)])
def test_equals_scikit_learn(images, color, side):
    check_against_scikit_learn(images, color, side)


def test_equals_scikit_learn_on_kodak(data):
    check_against_scikit_learn(data / "photos/kodak", "gray", 16)


@pytest.mark.parametrize("method", METHODS)
def test_the_folder_is_usable_with_numpy_alone(images, tmp_path, method):
    pw.run(images, out=tmp_path, patch_size=(6, 9), count=3000, method=method, epsilon=1e-5, figures=False)
    sources = [gray(iio.imread(name)) for name in json.loads((tmp_path / "sources.json").read_text())]
    rows = without_mean(cut(sources, np.load(tmp_path / "positions.npy"), 6, 9))
    with np.load(tmp_path / "model.npz") as model:
        close(np.load(tmp_path / "patches.npy"), (rows - model["mean"]) @ model["whitening"].T, 2e-4)


@pytest.mark.parametrize(
    "settings",
    [{}, {"count": 2000}, {"method": "pca", "count": 9000}, {"fit_on": "all"}, {"color": "rgb", "contrast": 0.01}],
    ids=str,
)
def test_the_same_bytes_for_any_workers_and_destination(images, tmp_path, settings):
    settings = {"patch_size": 10} | settings
    alone = pw.run(images, workers=1, **settings)
    others = [
        pw.run(images, workers=5, **settings),
        pw.run(images, workers=3, out=tmp_path / "npy", figures=False, **settings),
        pw.run(images, out=tmp_path / "zarr", format="zarr", figures=False, **settings),
        pw.run(images, model=pw.load(tmp_path / "npy"), **settings),
    ]
    for other in others:
        assert np.array_equal(other.patches[:], alone.patches)
        assert np.array_equal(other.positions, alone.positions)
    assert np.array_equal(pw.fit(images, **settings).whitening, alone.model.whitening)
    assert isinstance(others[1].patches, np.memmap)


def test_sample_gives_the_patches_that_run_whitens(images):
    result, raw = pw.run(images, count=4000, seed=3), pw.sample(images, count=4000, seed=3)
    assert np.array_equal(raw.positions, result.positions)
    close(result.model.transform(raw), result.patches, 1e-4)


def test_the_intensity_scale_does_not_matter(camera):
    scales = [camera / 255, camera.astype(np.float32), camera.astype(np.uint16) * 16, camera * 1e-6]
    expected = pw.run(camera, count=5000, patch_size=8).patches
    for image in scales:
        close(pw.run(image, count=5000, patch_size=8).patches, expected, 1e-3)


def test_a_large_offset_costs_no_precision(rng):
    image = rng.standard_normal((400, 400)).astype(np.float32)
    plain, offset = (pw.fit(image + level, patch_size=4, remove_mean="none") for level in (0, 30_000))
    close(offset.eigenvalues, plain.eigenvalues, 1e-3)
    close(offset.eigenvalues, np.ones(16), 0.05)


@pytest.mark.parametrize("method", ["zca", "zca-cor"])
def test_the_patch_mean_is_a_null_direction(camera, method):
    model = pw.fit(camera, patch_size=12, variance=1.0, method=method)
    assert model.rank == model.n_components == 143
    patch = camera[200:212, 200:212] / 255
    close(model.transform(patch + 0.3), model.transform(patch))
    assert model.replace(components=144).n_components == 143


def test_fewer_patches_than_dimensions(camera):
    result = pw.run(camera, patch_size=12, count=50, variance=1.0)
    assert result.summary["rank"] <= 49
    assert "rank is at most 49" in result.summary["findings"][0]
    assert np.abs(result.patches).max() < 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("fit_on", ["sample", "all"])
@pytest.mark.parametrize("remove_mean", ["patch", "channel", "none"])
def test_gray_read_as_rgb_keeps_the_gray_rank(camera, rng, remove_mean, fit_on, dtype):
    for image in (camera, rng.random((100, 100))):
        settings = {"remove_mean": remove_mean, "fit_on": fit_on, "dtype": dtype}
        result = pw.run(image, color="rgb", patch_size=6, variance=1.0, count=3000, **settings)
        assert result.model.rank == 36 - (remove_mean != "none")
        close(result.patches[:, 0::3], result.patches[:, 1::3], 1e-3)


@pytest.mark.parametrize("side", [5, 6, 12])
@pytest.mark.parametrize("remove_mean", ["patch", "channel"])
def test_flat_patches_normalize_to_zeros(cat, side, remove_mean):
    model = pw.fit(cat, color="rgb", patch_size=side, contrast=0, remove_mean=remove_mean, count=2000)
    flat = np.repeat(np.arange(256, dtype=np.uint8), side * side * 3).reshape(256, -1)
    assert not model.normalize(flat).any()
    assert np.isfinite(model.transform(flat)).all()


@pytest.mark.parametrize("remove_mean", ["patch", "channel", "none"])
def test_normalizing_follows_its_formula_and_inverts(cat, remove_mean):
    settings = {"color": "rgb", "patch_size": 4, "count": 3000, "dtype": "float64"}
    result = pw.run(cat, remove_mean=remove_mean, contrast=0.002, ddof=1, variance=1.0, **settings)
    raw = pw.sample(cat, **settings).patches
    tiles = raw.reshape(-1, 16, 3)
    about = tiles - tiles.mean(axis=1 if remove_mean == "channel" else (1, 2), keepdims=True)
    expected = (tiles if remove_mean == "none" else about) / np.sqrt(about.var((1, 2), ddof=1, keepdims=True) + 0.002)
    close(result.model.normalize(raw), expected.reshape(-1, 48), 1e-12)
    close(result.model.inverse_transform(result.patches, like=raw), raw, 1e-10)


@pytest.mark.parametrize("level", [0, 0.1, 0.7, 30_000.3])
@pytest.mark.parametrize(
    "settings", [{}, {"remove_mean": "none"}, {"fit_on": "all"}, {"standardize": True}, {"method": "zca-cor"}], ids=str
)
def test_a_constant_image_has_no_variance(level, settings):
    with refused("no variance"):
        pw.run(np.full((90, 90), level), patch_size=7, **settings)


def test_flat_images_of_different_levels_have_no_variance():
    with refused("no variance"):
        pw.run([np.full((30, 30), level, np.uint8) for level in range(0, 256, 7)], patch_size=7)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_extreme_intensities_are_refused(camera, scale):
    with refused("max_value"):
        pw.run(camera * scale, count=1000)


def test_bad_inputs_name_their_cause(tmp_path, camera):
    with refused("no such file or folder: .*nowhere"):
        pw.run(tmp_path / "nowhere")
    with refused("no images in"):
        pw.run(tmp_path)
    with refused("no images"):
        pw.run([])
    with refused("600x600 is larger than every image.*512x512"):
        pw.run(camera, patch_size=600)
    with refused("real numbers"):
        pw.run(camera * 1j)


def test_limits_are_checked_before_the_work(camera, tmp_path, monkeypatch):
    with refused("d is 16,641, above the limit of 16,384"):
        pw.run(camera, patch_size=129)
    monkeypatch.setattr(limits, "free_memory", lambda: 10**8)
    monkeypatch.setattr(limits, "free_disk", lambda _: 10**7)
    with refused("200,000 patches needs 209.6 MB.*out="):
        pw.run(camera, count=200_000)
    with refused("a fit with d = 4,096 needs 1.5 GB"):
        pw.fit(camera, patch_size=64)
    with refused("the output needs 107.4 MB.*lower count"):
        pw.run(camera, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_concurrent_runs_restore_the_blas_threads(camera):
    before = [each["num_threads"] for each in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: pw.run(camera, count=8000).patches, range(8)))
    assert all(np.array_equal(each, results[0]) for each in results)
    assert [each["num_threads"] for each in threadpool_info()] == before


@pytest.mark.parametrize("change", ["replaced", "truncated"])
def test_a_file_that_changes_between_the_passes_is_named(tmp_path, camera, monkeypatch, change):
    path, solve = tmp_path / "a.png", np.linalg.eigh
    iio.imwrite(path, camera[:299])

    def meanwhile(matrix):
        iio.imwrite(path, camera[:299] // 2) if change == "replaced" else path.write_bytes(path.read_bytes()[:999])
        return solve(matrix)

    monkeypatch.setattr(np.linalg, "eigh", meanwhile)
    with refused(r"a\.png has changed"):
        pw.run(path, out=tmp_path / "out", count=90_000, on_error="skip")
