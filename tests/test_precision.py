"""Exact moments of bytes, and float64 where float32 products are not enough."""

import numpy as np
import pytest
from helpers import close, covariance
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite._moments import Moments, exact
from patchwhite.sklearn import Whitener

fast = pytest.mark.skipif(not exact.is_fast(), reason="NumKong is not installed, or has no kernel for this processor")


def products_of(blocks):
    products = exact.ByteProducts()
    for block in blocks:
        products.add(block)
    return products


@fast
@given(st.integers(1, 70), st.lists(st.integers(1, 200), min_size=1, max_size=3), st.sampled_from([0, 250]))
def test_byte_products_equal_float64(width, sizes, low):
    blocks = [np.random.default_rng(size).integers(low, 256, (size, width), np.uint8) for size in sizes]
    moments = (products_of(blocks[:1]) + products_of(blocks[1:])).moments(255)
    rows = np.concatenate(blocks) / 255
    assert moments.count == len(rows)
    close(moments.mean, rows.mean(axis=0), 1e-14)
    close(moments.scatter / len(rows), covariance(rows), 1e-15)


@fast
def test_a_long_block_of_white_does_not_overflow():
    moments = products_of([np.full((200_000, 4), 255, np.uint8)]).moments()
    assert (moments.count, moments.mean.tolist(), moments.scatter.any()) == (200_000, [255] * 4, False)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"remove_mean": "channel", "method": "pca"},
        {"remove_mean": "none", "variance": 0.9},
        {"window": "hann", "max_value": 200},
    ],
    ids=str,
)
@pytest.mark.parametrize("with_numkong", [True, False])
def test_bytes_give_the_rows_that_floats_give(cat, camera, monkeypatch, settings, with_numkong):
    if not with_numkong:
        monkeypatch.setattr(exact, "is_fast", lambda: False)
    images, settings = [cat, camera], {"color": "rgb", "patch_size": 6, "count": 9000, "max_value": 255} | settings
    expected = pw.run([image.astype(float) for image in images], dtype="float64", **settings)
    close(pw.run(images, **settings).patches, expected.patches, 2e-4 if with_numkong else 2e-3)
    close(pw.run(images, dtype="float64", **settings).patches, expected.patches, 1e-8)


@pytest.mark.parametrize("how", ["bytes", "memory", "fit", "disk", "all"])
def test_no_real_direction_is_lost_without_a_cut(rng, tmp_path, how):
    images = (rng.integers(0, 250, (3000, 1, 1)) + (rng.random((3000, 5, 5)) < 0.002)).astype(np.uint8)
    settings = {"patch_size": 5, "remove_mean": "none", "variance": 1.0, "fit_on": "all" if how == "all" else "sample"}
    given = images if how == "bytes" else images.astype(np.float32) / 255
    model = (
        pw.fit(given, **settings)
        if how == "fit"
        else pw.run(given, out=tmp_path if how == "disk" else None, figures=False, **settings).model
    )
    expected = np.linalg.eigvalsh(covariance(images.reshape(3000, -1) / 255))[::-1]
    assert expected[-1] < 1e-8 * expected[0]
    np.testing.assert_allclose(model.eigenvalues, expected, rtol=1e-3)


@pytest.mark.parametrize(("weakest", "types"), [(1, [np.float32]), (1e-4, [np.float32, np.float64])])
def test_a_float32_matrix_is_gone_over_again_only_if_need_be(rng, monkeypatch, weakest, types):
    mixing = np.linalg.qr(rng.standard_normal((64, 64)))[0] * np.geomspace(1, weakest, 64)[:, None]
    rows, used, measure = (rng.standard_normal((30_000, 64)) @ mixing).astype(np.float32), [], Moments.of_matrix
    monkeypatch.setattr(Moments, "of_matrix", lambda *given: used.append(given[1]) or measure(*given))
    for fit in (pw.fit_matrix, Whitener().fit):
        close(covariance(fit(rows).transform(rows)), np.eye(64), 1e-4)
    close(covariance(pw.zca(rows, pw.pca(rows, 1.0))), np.eye(64), 1e-4)
    assert used == 3 * types
