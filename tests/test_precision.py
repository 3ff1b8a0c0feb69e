"""Exact moments of bytes, and float64 where float32 products are not enough."""

import numpy as np
import pytest
from helpers import close, covariance
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer

import patchwhite as pw
from patchwhite._moments import Moments, exact
from patchwhite.sklearn import Whitener

fast = pytest.mark.skipif(not exact.is_fast(1), reason="NumKong is not installed, or has no kernel for this processor")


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
        monkeypatch.setattr(exact, "is_fast", lambda width: False)
    images, settings = [cat, camera], {"color": "rgb", "patch_size": 6, "count": 9000, "max_value": 255} | settings
    expected = pw.run([image.astype(float) for image in images], dtype="float64", **settings)
    close(pw.run(images, **settings).patches, expected.patches, 2e-4 if with_numkong else 2e-3)
    close(pw.run(images, dtype="float64", **settings).patches, expected.patches, 1e-8)


@fast
@pytest.mark.parametrize(
    ("instructions", "side", "in_integers"),
    [({"haswell", "icelake"}, 16, True), ({"haswell"}, 16, False), ({"haswell"}, 8, True), ({"serial"}, 8, False)],
)
def test_integers_are_used_where_they_are_faster(camera, monkeypatch, instructions, side, in_integers):
    monkeypatch.setattr(exact, "_instruction_sets", lambda: instructions)
    blocks, add = [], exact.ByteProducts.add
    monkeypatch.setattr(exact.ByteProducts, "add", lambda self, block: blocks.append(block) or add(self, block))
    result = pw.run(camera, patch_size=side, count=9000, method="pca")
    assert bool(blocks) == in_integers
    close(covariance(result.patches), np.eye(result.model.n_components), 1e-3)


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


def as_bfloat16(rows):
    """Widened to float32 again."""
    return ((rows.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def with_digits(rows, digits):
    return np.array([float(f"{value:.{digits}g}") for value in rows.flat]).reshape(rows.shape)


ROUNDINGS = {
    "float16": lambda rows: rows.astype(np.float16),
    "float16, widened": lambda rows: rows.astype(np.float16).astype(float),
    "bfloat16": lambda rows: pytest.importorskip("torch").from_numpy(rows).bfloat16(),
    "bfloat16, widened": as_bfloat16,
    "bfloat16, widened twice": lambda rows: as_bfloat16(rows).astype(float),
    "4 decimals": lambda rows: rows.round(4),
    "4 decimals in float32": lambda rows: rows.round(4).astype(np.float32),
    "3 decimals": lambda rows: rows.round(3),
    "8 decimals": lambda rows: rows.round(8),
    "6 digits": lambda rows: with_digits(rows, 6),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("data", ["patches", "noise"])
def test_rounding_is_no_direction(camera, rng, tmp_path, rounding, data):
    full = rng.standard_normal((3000, 64))
    if data == "patches":
        full = pw.sample(camera, patch_size=8, count=3000, dtype="float64").patches
    rows = ROUNDINGS[rounding](full - full.mean(axis=1, keepdims=True))
    model = pw.fit_matrix(rows)
    model.save(tmp_path / "a.npz")
    halves = pw.merge([pw.fit_matrix(rows[:1500]), pw.fit_matrix(rows[1500:])])
    assert model.rank == pw.pca(rows, 1.0).rank == halves.rank == pw.load(tmp_path / "a.npz").replace(ddof=1).rank == 63
    assert pw.fit_matrix(ROUNDINGS[rounding](full)).rank == 64


@pytest.mark.parametrize("divisor", [1, 10, 256])
@pytest.mark.parametrize("stored", [np.float64, np.float32, as_bfloat16])
def test_exact_values_keep_their_weak_directions(rng, stored, divisor):
    whole = rng.integers(0, 250, (3000, 1)) + (rng.random((3000, 8)) < 0.01)
    if divisor == 10:  # a few steps, which are no rounding
        whole, stored = (rng.random((3000, 8)) < 0.01) + rng.integers(0, 3, (3000, 1)), np.float64
    assert pw.fit_matrix(stored(whole / divisor)).rank == 8


def test_real_directions_near_the_rounding_are_kept(rng):
    bid = (100 + rng.normal(0, 0.5, 3000).cumsum()).round(2)
    assert pw.fit_matrix(np.c_[bid, (bid + rng.integers(1, 3, 3000) / 100).round(2)]).rank == 2
    assert pw.fit_matrix(as_bfloat16(load_breast_cancer().data), method="zca-cor").rank == 30


@pytest.mark.parametrize("rounding", ["bfloat16, widened", "4 decimals"])
def test_rounding_is_seen_in_batches_of_one_row(rng, rounding):
    full, whitener = rng.standard_normal((200, 32)), Whitener()
    for row in ROUNDINGS[rounding](full - full.mean(axis=1, keepdims=True)):
        whitener.partial_fit(row[None])
    assert whitener.model_.rank == 31
