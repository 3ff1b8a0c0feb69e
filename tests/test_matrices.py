"""The five methods, on plain matrices."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from helpers import METHODS, TOY, close, covariance, refused
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

import patchwhite as pw
from patchwhite.sklearn import Whitener

ROOT2 = np.sqrt(2)


@st.composite
def matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    width = draw(st.integers(1, 8))
    mixing = np.linalg.qr(rng.standard_normal((width, width)))[0] * rng.uniform(0.2, 5, (width, 1))
    offset = draw(st.sampled_from([0, 1, 1e5]))
    return rng.laplace(size=(draw(st.integers(3 * width + 2, 200)), width)) @ mixing + offset


@pytest.mark.parametrize("offset", [0, 100])
def test_toy(offset):
    model = pw.fit_matrix(TOY + offset)
    close(model.eigenvalues, [2, 0.5])
    close(model.transform(TOY + offset), np.sign(TOY) * ROOT2)


def test_toy_with_one_component():
    close(pw.fit_matrix(TOY, components=1).transform([[2, 0], [0, 1]]), [[ROOT2, 0], [0, 0]])


def test_toy_with_epsilon():
    for model in (pw.fit_matrix(TOY, epsilon=0.5), pw.fit_matrix(TOY, relative_epsilon=0.4)):
        close(model.transform(TOY), np.sign(TOY) * [1.2649, 1], 1e-4)
        close(model.inverse_transform(model.transform(TOY)), TOY)


def test_the_cut_keeps_at_least_the_share():
    x = [[3, 0], [-3, 0], [0, 1], [0, -1]]
    assert [pw.fit_matrix(x, variance=share).n_components for share in (0.9, 0.9001)] == [1, 2]


@pytest.mark.parametrize("method", METHODS)
@given(matrices(), st.integers(0, 1))
def test_white_and_invertible(method, x, ddof):
    model = pw.fit_matrix(x, method=method, ddof=ddof)
    white = model.transform(x)
    close(white.T @ white / (len(x) - ddof), np.eye(x.shape[1]), 1e-7)
    close(model.inverse_transform(white), x, 1e-8)


@pytest.mark.parametrize("method", METHODS[:4])
@given(matrices(), st.data())
def test_the_two_matrices_undo_each_other_after_a_cut(method, x, data):
    stop = data.draw(st.integers(1, x.shape[1]))
    skip = data.draw(st.integers(0, stop - 1))
    model = pw.fit_matrix(x, method=method, components=stop, skip_components=skip, relative_epsilon=0.1)
    basis = model.components
    assert len(basis) == stop - skip
    close(model.whitening @ model.dewhitening, np.eye(len(basis)) if "pca" in method else basis.T @ basis)
    close(model.inverse_transform(model.transform(x)), model.reconstruct(x))
    close(covariance(model.rotate(x)), np.diag(model.eigenvalues[skip:stop]))


@given(matrices())
def test_zca_is_symmetric_and_closest_to_its_input(x):
    models = [pw.fit_matrix(x, method=method) for method in METHODS]
    distances = [np.linalg.norm(model.transform(x) - (x - x.mean(axis=0))) for model in models]
    assert np.array_equal(models[0].whitening, models[0].whitening.T)
    assert distances[0] <= min(distances) + 1e-7


@given(matrices())
def test_methods_follow_their_formulas(x):
    cov = covariance(x)
    deviations = np.sqrt(np.diag(cov))
    formulas = {
        "zca": np.linalg.inv(scipy.linalg.sqrtm(cov)),
        "zca-cor": np.linalg.inv(scipy.linalg.sqrtm(cov / np.outer(deviations, deviations))) / deviations,
        "cholesky": np.linalg.inv(scipy.linalg.cholesky(cov, lower=True)),
    }
    for method, expected in formulas.items():
        close(pw.fit_matrix(x, method=method).whitening, expected)
    pca = PCA(whiten=True, svd_solver="full")
    close(pw.fit_matrix(x, method="pca", ddof=1).transform(x), pca.fit_transform(x))


def test_signs_settle_ties_by_the_first_entry(rng):
    x = rng.standard_normal((500, 2)) @ [[1, 0.5], [0, 3]]
    assert (pw.fit_matrix(x, method="pca-cor").components[:, 0] > 0).all()


def test_without_centering_the_covariance_is_about_zero(rng):
    x = rng.random((50, 3))
    model = pw.fit_matrix(x, center=False)
    close(model.eigenvalues, np.linalg.eigvalsh(x.T @ x / 50)[::-1])
    assert not model.mean.any()


def test_batches_merge_to_one_fit(rng):
    x = rng.standard_normal((101, 4)) + 1e6
    batched = Whitener()
    for batch in np.split(x, [1, 4, 54]):
        batched.partial_fit(batch)
    close(batched.explained_variance_, np.linalg.eigvalsh(covariance(x))[::-1], 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", METHODS[:4])
def test_dependent_and_constant_columns_are_null(rng, method, dtype):
    x = (rng.standard_normal((999, 3)) + 50).astype(dtype)
    x = np.column_stack([x, x[:, 0] * 0.3 + x[:, 1], np.full(999, 0.1, dtype)])
    model = pw.fit_matrix(x, method=method)
    assert model.rank == 3
    assert model.transform(x).dtype == dtype


def test_cholesky_needs_full_rank_or_an_epsilon(rng):
    x = rng.standard_normal((99, 2)) @ [[1, 0, 1], [0, 1, 1]]
    with refused("full rank.*epsilon"):
        pw.fit_matrix(x, method="cholesky")
    model = pw.fit_matrix(x, method="cholesky", epsilon=0.01)
    lower = np.linalg.cholesky(covariance(x) + 0.01 * np.eye(3))
    close(model.transform(x), (x - x.mean(axis=0)) @ np.linalg.inv(lower).T)
    close(model.whitening, np.linalg.inv(lower))


@pytest.mark.parametrize("method", METHODS)
@given(st.lists(st.integers(-9, 9), min_size=2, max_size=6))
def test_uneven_columns_come_out_white_or_are_refused(method, exponents):
    rng = np.random.default_rng(1)
    size = len(exponents)
    x = rng.standard_normal((300, size)) @ (np.eye(size) + 0.3) * 10.0 ** np.array(exponents)
    if method.endswith("-cor") or np.ptp(exponents) <= 3:
        close(covariance(pw.fit_matrix(x, method=method).transform(x)), np.eye(size), 1e-5)
        return
    try:
        white, message = pw.fit_matrix(x, method=method).transform(x), None
    except pw.PatchwhiteError as error:
        white, message = None, str(error)
    assert "zca-cor" in message if message else np.allclose(covariance(white), np.eye(size), atol=1e-5)


def test_integers_are_not_rescaled():
    model = pw.fit_matrix((TOY + 2).astype(np.uint8))
    close(model.eigenvalues, [2, 0.5])
    assert model.transform(np.ones((1, 2), np.uint8)).dtype == np.float64


def test_bad_matrices(rng):
    x = rng.random((50_000, 20))
    model = pw.fit_matrix(x)
    for bad in (np.nan, np.inf):
        x[40_000, 7] = bad
        for step in (pw.fit_matrix, model.transform):
            with refused("row 40000, column 7"):
                step(x)
    with refused("no variance"):
        pw.fit_matrix(np.full((9, 2), 0.1))
    with refused("patch_size applies to images"):
        pw.fit_matrix(TOY, patch_size=2)
    with refused("components is 3.*only 2"):
        pw.fit_matrix(TOY, components=3)


def test_a_memory_map_is_not_loaded_whole(tmp_path, rng):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (10**6, 50))[:1000] = rng.random((1000, 50))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    tracemalloc.start()
    pw.fit_matrix(mapped, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 4


def test_masked_values_are_refused():
    with refused("masked values"):
        pw.fit_matrix(np.ma.masked_less(TOY, -1))
