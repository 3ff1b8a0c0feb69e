"""Fewer rows than columns: another way to the same model, with no d x d matrix until one is asked for."""

import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import close, covariance, refused
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite._moments import Moments
from patchwhite._moments.rounding import EPS16, EPS32, EPS64, Rounding
from patchwhite.sklearn import Whitener


def wide_rows(seed, count=9, width=20, uneven=False):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, width)) + rng.normal(size=width)) * (np.logspace(-1, 2, width) if uneven else 1)


def the_tall_way(fit):
    with pytest.MonkeyPatch.context() as patched:
        for module in ("_moments", "_engine.job", "stages.pca"):
            patched.setattr(f"patchwhite.{module}.is_wide", lambda *_: False)
        return fit()


def assert_same_model(model, other, new):
    assert (model.rank, model.n_components, model.n_samples) == (other.rank, other.n_components, other.n_samples)
    white = model.transform(new)
    for ours, theirs in [
        (white, other.transform(new)),
        (model.inverse_transform(white), other.inverse_transform(white)),
        (model.score_samples(new), other.score_samples(new)),
        *(
            (getattr(model, name), getattr(other, name))
            for name in ("eigenvalues", "components", "whitening", "dewhitening")
        ),
    ]:
        close(ours, theirs, 1e-7 * np.abs(theirs).max())


SETTINGS = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["zca", "pca", "zca-cor", "pca-cor"]),
        "center": st.booleans(),
        "ddof": st.integers(0, 1),
    },
    optional={"relative_epsilon": st.just(0.1), "components": st.integers(2, 12), "skip_components": st.integers(0, 1)},
)


@given(st.integers(0, 99), st.integers(4, 19), st.booleans(), SETTINGS)
def test_it_is_the_model_that_the_covariance_gives(seed, count, uneven, settings):
    rows, new = wide_rows(seed, count, uneven=uneven), wide_rows(seed + 1, uneven=uneven)
    model, tall = pw.fit_matrix(rows, **settings), the_tall_way(lambda: pw.fit_matrix(rows, **settings))
    assert model._is_wide
    assert not tall._is_wide
    assert_same_model(model, tall, new)
    assert_same_model(pw.fit_matrix(rows).replace(**settings), tall, new)


def test_against_plain_numpy():
    rows, new = wide_rows(0), wide_rows(1)
    values, vectors = np.linalg.eigh(covariance(rows) + 0.3 * np.eye(20))
    expected = (new - rows.mean(axis=0)) @ (vectors / np.sqrt(values)) @ vectors.T
    close(pw.fit_matrix(rows, epsilon=0.3).transform(new), expected, 1e-10)
    white = pw.fit_matrix(rows, epsilon=0.3, method="cholesky").transform(new)
    close(
        white, np.linalg.solve(np.linalg.cholesky(covariance(rows) + 0.3 * np.eye(20)), (new - rows.mean(0)).T).T, 1e-10
    )
    with refused("needs full rank"):
        pw.fit_matrix(rows, method="cholesky")


@given(st.integers(0, 99), st.lists(st.integers(2, 25), min_size=2, max_size=4))
def test_merges_and_batches_of_any_sizes(seed, sizes):
    rows, new = wide_rows(seed, sum(sizes)), wide_rows(seed + 1)
    parts, whole = np.split(rows, np.cumsum(sizes)[:-1]), the_tall_way(lambda: pw.fit_matrix(rows))
    assert_same_model(pw.merge(map(pw.fit_matrix, parts)), whole, new)
    estimator = Whitener()
    for part in parts:
        estimator.partial_fit(part)
    assert_same_model(estimator.model_, whole, new)


def test_a_saved_model_stays_wide(tmp_path):
    rows, new = wide_rows(0), wide_rows(1)
    model = pw.fit_matrix(rows, relative_epsilon=0.1)
    model.save(tmp_path / "a.npz")
    loaded = pw.load(tmp_path / "a.npz")
    assert np.array_equal(loaded.transform(new), model.transform(new))
    assert_same_model(loaded.replace(center=False), model.replace(center=False), new)
    with np.load(tmp_path / "a.npz") as file:
        close((new - file["mean"]) @ file["whitening"].T, model.transform(new), 1e-10)
        assert "scatter" not in file


def test_no_file_or_pickle_holds_the_fitted_rows(tmp_path):
    rows = wide_rows(0)
    estimator = Whitener().fit(rows)
    estimator.model_.save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as file:
        factors = [
            file["scatter_factor"],
            pickle.loads(pickle.dumps(estimator)).model_._statistics.moments.scatter.factor,
        ]
    for factor in factors:
        close(factor.T @ factor / len(rows), covariance(rows), 1e-12)
        products = factor @ factor.T  # with orthogonal rows, a factor follows from its matrix alone
        close(products, np.diag(products.diagonal()), 1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copies_constants_and_offsets_add_no_direction(dtype):
    rows = wide_rows(0, 6)[[0, 1, 2, 3, 4, 5, 1, 1, 4]] + 1000
    rows[:, 7] = 0.1
    for method in ("zca", "zca-cor"):
        model = pw.fit_matrix(rows.astype(dtype), method=method)
        assert model.rank == 5
        assert np.abs(model.components[:, 7]).max() == 0
    with refused("no variance"):
        pw.fit_matrix(rows[[2, 2, 2]])
    rows[4, 3] = np.nan
    with refused("row 4, column 3"):
        pw.fit_matrix(rows)


@pytest.mark.parametrize(
    "settings", [{}, {"remove_mean": "patch", "window": "hann"}, {"fit_on": "all"}, {"variance": 0.9}]
)
def test_whole_images(cat, settings, tmp_path):
    images = np.array([cat[top : top + 8, 100:108] for top in range(0, 240, 4)])
    settings = {"config": "whole-image", "patch_size": 8} | settings
    result, tall = pw.run(images[:40], **settings), the_tall_way(lambda: pw.run(images[:40], **settings))
    assert (result.model._is_wide, tall.model._is_wide) == (True, False)
    close(result.patches, tall.patches, 1e-4)
    close(*(pw.run(images[40:], model=each.model, stride=1).patches for each in (result, tall)), 1e-4)
    close(*(pw.run(np.tile(images, (9, 1, 1, 1)), model=each.model, stride=1).patches for each in (result, tall)), 1e-4)
    assert np.array_equal(pw.run(images[:40], out=tmp_path, figures=False, **settings).patches, result.patches)


@pytest.mark.parametrize(
    "settings", [{"config": "whole-image", "patch_size": 6}, {"color": "rgb", "patch_size": 6, "variance": 1.0}]
)
def test_the_report_of_a_wide_fit_measures_the_same(cat, tmp_path, settings):
    images = [cat[top : top + 6, 100:106] for top in range(0, 240, 4)]

    def whiteness(out):
        return pw.run(images, out=tmp_path / out, **settings).summary["whiteness"]["variance_mean"]

    assert whiteness("wide") == pytest.approx(the_tall_way(lambda: whiteness("tall")), rel=0.05)


def test_the_components_of_a_steep_spectrum_are_orthonormal(rng):
    rows = np.exp(
        -np.square(np.linspace(0, 1, 500) - rng.uniform(0.2, 0.8, (100, 1))) / rng.uniform(0.01, 0.03, (100, 1))
    )
    model = pw.fit_matrix(rows)
    assert model.eigenvalues[model.rank - 1] < 1e-11 * model.eigenvalues[0]
    close(model.components @ model.components.T, np.eye(model.rank), 1e-12)


def test_no_square_matrix_is_made_unasked(rng):
    images = rng.integers(0, 256, (20, 32, 32, 3), np.uint8)
    tracemalloc.start()
    result = pw.run(images, config="whole-image")
    model = pw.merge([result.model, result.model.replace(center=False).replace(center=True)])
    model.reconstruct(images)
    model.score_samples(images)
    pw.run(images, model=model)
    for method in ("zca", "pca", "zca-cor"):
        Whitener(method).fit_transform(images.reshape(20, -1) * np.logspace(0, 3, 3072))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 3072**2  # half of one in float32
    assert model.whitening.shape == (3072, 3072)


@given(st.integers(0, 999), st.sampled_from([EPS16, EPS32, EPS64]), st.sampled_from([None, 3.0]), st.booleans())
def test_the_bound_on_rounding_holds(seed, epsilon, removed, decimals):
    rng = np.random.default_rng(seed)
    moments, scale = Moments.of([rng.normal(size=(30, 6)) * rng.lognormal(size=6)], float), rng.lognormal(size=6)
    rounding = Rounding(epsilon, EPS64, removed, np.full(6, 0.001) if decimals else None)
    spreads = np.sqrt(moments.scatter.diagonal()) / scale
    directions = np.vstack([rng.normal(size=(50, 6)), np.eye(6), spreads, 1 / scale])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert rounding.along(directions / scale, moments).max() <= rounding.most_along(scale, moments)


def test_zca_of_a_few_rows_with_an_epsilon_makes_no_square_matrix(rng):
    rows, new = rng.random((2, 10, 600))
    basis = pw.pca(rows, variance=1.0)
    tracemalloc.start()
    white = pw.zca(new, basis, epsilon=0.1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    values, vectors = np.linalg.eigh(np.cov(rows.T, ddof=0) + 0.1 * np.eye(600))
    close(white, (new - rows.mean(axis=0)) @ (vectors / np.sqrt(values)) @ vectors.T, 1e-9)
    assert peak < 600**2 * 8 / 2
