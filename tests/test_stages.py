"""The five stages one by one, and the numbers that they give."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from helpers import close, covariance, refused, without_mean
from sklearn.pipeline import make_pipeline

import patchwhite as pw
from patchwhite.sklearn import PatchNormalizer, Whitener


@pytest.mark.parametrize(("color", "channels", "epsilon"), [("gray", 1, 0), ("rgb", 3, 1e-3)])
def test_the_five_functions_equal_run(images, color, channels, epsilon):
    settings = {"color": color, "patch_size": 8, "count": 20_000}
    rows = pw.remove_mean(pw.sample(images, **settings).patches, channels)
    basis = pw.pca(rows, variance=0.99)
    result = pw.run(images, remove_mean="channel", epsilon=epsilon, **settings)
    close(pw.zca(rows, basis, epsilon=epsilon), result.patches, 1e-3)
    close(basis.eigenvalues, result.model.eigenvalues)
    close(basis.mean, result.model.mean)
    assert basis.n_components == result.model.n_components
    assert pw.grid(basis.components, (8, 8)).dtype == np.uint8


def test_the_stages_refuse_bad_rows(rng):
    rows = rng.random((20, 6))
    for call, message in (
        (lambda: pw.remove_mean(rows, channels=4), "4 channel"),
        (lambda: pw.pca(rows, variance=99), "variance cannot be"),
        (lambda: pw.pca(rows[0]), "samples, features"),
        (lambda: pw.zca(rows[:, :5], pw.pca(rows)), r"\(n, 6\)"),
        (lambda: pw.zca(rows * np.nan, pw.pca(rows)), "NaN"),
        (lambda: pw.zca(rows, pw.pca(rows), epsilon=-1), "epsilon cannot be"),
    ):
        with refused(message):
            call()


def test_help_describes_the_settings():
    assert "patch_size=16: one side" in pw.run.__doc__
    assert "relative_epsilon=0.0" in pw.fit_matrix.__doc__
    assert "patch_size=" not in pw.fit_matrix.__doc__


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (255, 0), (0.05, 0.5)])
@pytest.mark.parametrize("side", [3, 8, 16])
def test_rounding_left_by_a_removed_mean_is_no_variance(images, side, gain, offset):
    raw = pw.sample(images, patch_size=side, count=8000).patches * np.float32(gain) + np.float32(offset)
    for rows in (without_mean(raw), without_mean(raw).astype(float)):
        assert pw.fit_matrix(rows).rank == pw.pca(rows, 1.0).rank == side**2 - 1
    assert make_pipeline(PatchNormalizer(), Whitener("pca")).fit_transform(raw).shape[1] == side**2 - 1
    assert pw.fit_matrix(raw).rank == side**2


def test_one_mean_for_each_channel_costs_three_directions(cat):
    assert pw.fit_matrix(pw.remove_mean(pw.sample(cat, color="rgb", patch_size=5, count=8000), 3)).rank == 72


def test_a_weak_direction_in_float32_is_real(rng):
    rows = (rng.standard_normal((5000, 2)) @ [[1, 1], [0, 1e-4]]).astype(np.float32)
    assert pw.fit_matrix(rows).rank == 2


@pytest.mark.parametrize("method", ["zca", "cholesky"])
def test_an_epsilon_and_no_cut_is_the_textbook_formula(rng, method):
    train, test = rng.random((2, 40, 6, 6, 3))
    settings = {"color": "rgb", "patch_size": 6, "remove_mean": "none", "dtype": "float64", "relative_epsilon": 0.1}
    model = pw.fit(train, variance=1.0, method=method, **settings)
    rows, new = train.reshape(40, -1), test.reshape(40, -1)
    regular = covariance(rows) + 0.1 * np.trace(covariance(rows)) / 108 * np.eye(108)
    root = scipy.linalg.sqrtm(regular) if method == "zca" else np.linalg.cholesky(regular)
    close(model.transform(new), (new - rows.mean(axis=0)) @ np.linalg.inv(root).T)
    close(model.inverse_transform(model.transform(new)), new)
    close(pw.zca(new, pw.pca(rows, 1.0), model.epsilon), model.replace(method="zca").transform(new))
    assert np.linalg.matrix_rank(model.replace(method="zca", relative_epsilon=0).whitening) == model.rank == 39


def test_cholesky_is_triangular_on_patches(camera):
    assert not np.triu(pw.fit(camera, method="cholesky", epsilon=0.01, count=5000).whitening, 1).any()


@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize("method", ["zca", "pca"])
def test_windowed_patches_are_whitened(camera, width, method):
    taper = np.exp(-0.5 * ((np.arange(16) - 7.5) / width) ** 2, dtype=np.float32)
    rows = pw.remove_mean(pw.sample(camera, count=20_000)) * np.outer(taper, taper).ravel()
    model = pw.fit_matrix(rows, method=method)
    assert model.rank == 255
    close(covariance(model.to_layout(model.transform(rows)) @ model.components.T), np.eye(255), 1e-3)


def test_one_patch_gives_one_row(camera):
    model, patch = pw.fit(camera, patch_size=4, count=999), camera[:4, :4]
    for method in (model.transform, model.normalize, model.rotate, model.reconstruct):
        close(method(patch), method(patch[None])[0], 1e-5)


def test_a_refit_that_fails_changes_nothing(rng):
    rows = rng.random((30, 3))
    whitener = Whitener().fit(rows)
    expected = whitener.transform(rows)
    for bad in (np.ones((9, 5)), np.full((9, 5), np.nan)):
        with pytest.raises(ValueError, match=r"no variance|NaN"):
            whitener.fit(bad)
        assert whitener.n_features_in_ == 3
        close(whitener.transform(rows), expected, 0)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose the cores")
def test_the_same_bytes_on_one_core_and_on_all(images):
    def on(cores):
        script = f"""
import hashlib, os
os.sched_setaffinity(0, {cores})
import patchwhite as pw
print(hashlib.sha1(pw.run({str(images)!r}, color="rgb", count=5000).patches).hexdigest())"""
        return subprocess.check_output([sys.executable, "-c", script])

    assert on({min(os.sched_getaffinity(0))}) == on(os.sched_getaffinity(0))
