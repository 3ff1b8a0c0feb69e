"""Eigenvalues by cross-validation."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from helpers import METHODS, close, refused, scenes
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.covariance import OAS, LedoitWolf
from sklearn.isotonic import IsotonicRegression

import patchwhite as pw
from patchwhite._moments.folds import fold_of_rows
from patchwhite.sklearn import Whitener


def mixing(size):
    """Standard normal rows times this have the eigenvalues 1/k."""
    rotation = np.linalg.qr(np.random.default_rng(size).standard_normal((size, size)))[0]
    return rotation / np.sqrt(np.arange(1, size + 1))[:, None]


def simulated(count, size, seed=0):
    return np.random.default_rng(seed).standard_normal((count, size)) @ mixing(size) + 3


def distance_from_one(variances):
    return np.sqrt(np.mean(np.log(variances) ** 2))


@pytest.mark.parametrize("count", [60, 200])
@pytest.mark.parametrize("center", [True, False])
def test_the_eigenvalues_are_the_folds_variances_by_rank(count, center):
    rows, folds, variances = simulated(count, 20), fold_of_rows(np.arange(count), 10), np.zeros(20)
    for fold in range(10):
        rest, held = rows[folds != fold], rows[folds == fold]
        mean = rest.mean(axis=0) * center
        vectors, rank = np.linalg.svd(rest - mean)[2], min(20, len(rest) - center)
        squares = np.sum(((held - mean) @ vectors.T) ** 2, axis=0)
        squares[rank:] = squares[rank:].sum() / max(1, 20 - rank)
        variances += squares / count
    model, plain = pw.fit_matrix(rows, center=center, shrinkage=True), pw.fit_matrix(rows, center=center)
    close(model.eigenvalues, IsotonicRegression(increasing=False).fit_transform(np.arange(20), variances), 1e-9)
    close(model.components[: plain.rank], plain.components, 1e-8)
    close(model.components @ model.components.T, np.eye(20), 1e-10)


def test_unseen_directions_get_what_the_whole_fit_leaves_and_not_what_a_fold_does(rng):
    variances = np.exp(-np.arange(200) / 12)
    model = pw.fit_matrix(rng.standard_normal((100, 200)) * variances**0.5, shrinkage=True)
    close(model.components @ model.components.T, np.eye(200), 1e-9)
    # On so steep a spectrum, a fit on nine folds leaves over twice as much.
    assert 1 < model.eigenvalues[99:].sum() / np.sum(model.components[99:] ** 2 @ variances) < 1.8


@pytest.mark.parametrize("count", [64, 128, 400, 1280])
def test_new_rows_come_out_three_times_whiter_than_by_scikit_learn(count):
    rows, truth = simulated(count, 128), mixing(128).T @ mixing(128)
    model = pw.fit_matrix(rows, shrinkage=True)
    true = np.diag(model.components @ truth @ model.components.T)
    theirs = [
        np.diag(model.components @ peer().fit(rows).covariance_ @ model.components.T) for peer in (LedoitWolf, OAS)
    ]
    assert 3 * distance_from_one(true / model.eigenvalues) < min(distance_from_one(true / each) for each in theirs)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [30, 70])
def test_every_method_whitens_new_rows(method, count, tmp_path):
    units = np.logspace(0, 3 if method.endswith("cor") else 0, 50)
    model, new = (
        pw.fit_matrix(simulated(count, 50) * units, method=method, shrinkage=True),
        simulated(5000, 50, 1) * units,
    )
    white = model.transform(new)
    assert np.mean(white**2) == pytest.approx(1, abs=0.2)
    close(model.inverse_transform(white), new)
    model.save(tmp_path / "a.npz")
    close(pw.load(tmp_path / "a.npz").transform(new), white, 1e-9)
    implied = multivariate_normal(model.mean, model.dewhitening @ model.dewhitening.T)
    close(model.score_samples(new[:9]), implied.logpdf(new[:9]))


@pytest.mark.parametrize("count", [20, 38, 300])
def test_what_no_row_can_have_is_still_dropped(count):
    rows = simulated(count, 40)
    rows = np.insert(rows - rows.mean(axis=1, keepdims=True), 7, 0.3, axis=1).astype(np.float32)
    for method in ("pca", "pca-cor"):
        model = pw.fit_matrix(rows, method=method, shrinkage=True)
        assert model.rank == 39
        close(np.array([np.ones(41), np.eye(41)[7]]) @ model.dewhitening, np.zeros((2, 39)), 1e-5)


@pytest.mark.parametrize("count", [30, 42, 300])
def test_rows_that_lie_in_a_subspace_stay_there(count):
    assert pw.fit_matrix(simulated(count, 12) @ mixing(40)[:12], shrinkage=True).rank == 12


@pytest.mark.parametrize(
    ("settings", "rank"),
    [
        ({}, 47),
        ({"remove_mean": "none"}, 48),
        ({"remove_mean": "channel", "contrast": 0.01}, 45),
        ({"window": np.arange(1, 17).reshape(4, 4), "method": "zca-cor"}, 47),
        ({"window": np.tri(4)}, 30),
    ],
    ids=str,
)
def test_few_patches_get_every_direction_that_the_steps_leave(settings, rank):
    images = np.reshape(scenes(0, 60, 24), (20, 3, 24, 24)).transpose(0, 2, 3, 1)
    chosen = {"color": "rgb", "patch_size": 4, "variance": 1.0} | settings
    model = pw.fit(images, count=20, shrinkage=True, **chosen)
    assert model.rank == pw.fit(images, count=3000, **chosen).rank == rank
    others = pw.sample(images, model=model, count=200)
    close(model.reconstruct(others), others.patches, 1e-4)


def test_the_cut_follows_and_blanks_no_feature():
    rows = simulated(20, 100)
    model = pw.fit_matrix(rows, shrinkage=True, variance=0.8)
    shares = model.eigenvalues.cumsum() / model.eigenvalues.sum()
    assert 20 < model.n_components == np.searchsorted(shares, 0.8) + 1 < 100
    assert np.sum(model.components**2, axis=0).min() > 0.5 * model.n_components / 100


def test_a_feature_that_one_row_has_is_judged_in_its_own_units():
    rows = np.column_stack([simulated(200, 5), np.eye(200)[17]])
    small, large = (pw.fit_matrix(rows * [1, 1, 1, 1, 1, unit], method="pca-cor", shrinkage=True) for unit in (1, 1e4))
    close(small.eigenvalues, large.eigenvalues)


@pytest.mark.parametrize("column", [0, 4])
def test_one_outlier_does_not_shrink_every_direction(rng, column):
    rows, new = rng.standard_normal((2, 1000, 5)) * [100, 30, 10, 3, 1]
    rows[7, column] *= 3000
    assert np.median(pw.fit_matrix(rows, shrinkage=True).whiteness(new).variances) > 0.4


@pytest.mark.parametrize(("contrast", "fits"), [(0, False), (0.29, False), (0.35, True)])
def test_an_image_beside_a_blank_one_is_refused(contrast, fits):
    with nullcontext() if fits else refused("over 10 times the variance"):
        pw.fit([scenes(0, 1)[0], contrast * scenes(1, 1)[0]], patch_size=4, shrinkage=True)


def test_weak_directions_of_patches_are_not_lost_to_float32():
    chosen = {"patch_size": 4, "count": 2000, "remove_mean": "none", "shrinkage": True}
    assert pw.fit(scenes(0, 16, slope=4.5), **chosen).rank == 16


def test_a_pickle_holds_no_row_of_a_fold():
    whitener = pickle.loads(pickle.dumps(Whitener(shrinkage=True).fit(simulated(50, 80))))
    for fold in whitener._fit.statistics.moments.folds:
        products = fold.scatter.factor @ fold.scatter.factor.T
        close(products, np.diag(products.diagonal()), 1e-10)


def test_the_folds_count_toward_the_memory():
    with pytest.MonkeyPatch.context() as patched, refused("d = 4,096 needs 2.6 GB"):
        patched.setattr("patchwhite._limits.free_memory", lambda: 2 * 10**9)
        pw.fit(scenes(0, 2, 200), patch_size=64, shrinkage=True)


def test_no_fold_gets_one_class_of_rows_that_take_turns():
    for period in (2, 5, 10, 20):
        classes, folds = np.arange(2000) % period, fold_of_rows(np.arange(2000), 10)
        counts = np.histogram2d(classes, folds, (period, 10))[0]
        assert np.abs(counts / counts.mean() - 1).max() <= 0.3


@given(st.lists(st.integers(1, 25), min_size=3, max_size=6), st.integers(2, 30), st.sampled_from(METHODS))
def test_batches_give_the_model_of_one_fit(sizes, size, method):
    rows, whitener = simulated(sum(sizes), size), Whitener(method, shrinkage=True)
    first, *others = np.split(rows, np.cumsum(sizes)[:-1])
    whitener = whitener.fit(first) if len(first) > 5 else whitener.partial_fit(first)
    for batch in others:
        whitener = pickle.loads(pickle.dumps(whitener)).partial_fit(batch)
    whole, new = pw.fit_matrix(rows, method=method, shrinkage=True), simulated(5, size, 1)
    close(whitener.explained_variance_, whole.eigenvalues[: whole.rank], 1e-7)
    close(whitener.transform(new), whole.transform(new), 1e-5)


def test_replace_and_merge_give_the_right_model_or_refuse():
    rows = simulated(30, 20)
    model, plain = pw.fit_matrix(rows, shrinkage=True), pw.fit_matrix(rows)
    for change in ({"method": "cholesky"}, {"components": 5, "relative_epsilon": 0.1}, {"shrinkage": False}):
        close(model.replace(**change).whitening, pw.fit_matrix(rows, **{"shrinkage": True} | change).whitening, 1e-9)
    close(pw.merge([model, model], shrinkage=False).whitening, plain.whitening, 1e-9)
    for attempt in (
        lambda: plain.replace(shrinkage=True),
        lambda: model.replace(method="zca-cor"),
        lambda: model.replace(center=False),
        lambda: pw.merge([model, model]),
        lambda: pw.merge([plain, plain], shrinkage=True),
        lambda: Whitener().fit(rows).set_params(shrinkage=True).partial_fit(rows).model_,
    ):
        with refused("shrinkage needs the data in folds"):
            attempt()


def test_too_little_to_divide_and_bad_values_are_refused():
    with refused("too little"):
        pw.fit_matrix([[1, 2], [3, 5]], shrinkage=True)
    with refused("too little"):
        pw.fit(scenes(0, 1, 20), patch_size=8, shrinkage=True)
    rows = simulated(50, 5)
    rows[33, 2] = np.nan
    with refused("row 33, column 2"):
        pw.fit_matrix(rows, shrinkage=True)


@pytest.mark.parametrize(("n_images", "side"), [(30, 48), (1, 256)])
def test_few_patches_whiten_new_images_by_every_way(command, tmp_path, n_images, side):
    images = np.array(scenes(0, n_images + 8, side))
    np.save("a.npy", images[:n_images])
    chosen = {"axes": "NHW", "patch_size": 8, "count": 100}
    model = pw.run(images[:n_images], shrinkage=True, workers=1, **chosen).model
    others = pw.sample(list(images[n_images:]), patch_size=8, count=10_000)
    plain = pw.fit(images[:n_images], **chosen)
    assert 3 * distance_from_one(model.whiteness(others).variances) < distance_from_one(
        plain.whiteness(others).variances
    )
    command("fit", "a.npy", "-o", "out", "--axes", "NHW", "--patch-size", 8, "--count", 100, "--shrinkage")
    assert np.array_equal(pw.load("out").whitening, model.whitening)


def test_a_table_is_shrunk_as_its_matrix_is(command):
    np.save("a.npy", rows := simulated(30, 20))
    command("table", "a.npy", "-o", "out", "--shrinkage")
    close(np.load("out/whitened.npy"), pw.fit_matrix(rows, shrinkage=True).transform(rows), 1e-9)
