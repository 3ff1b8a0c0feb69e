"""What each figure shows, against plain NumPy."""

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import close, covariance, without_mean
from scipy.stats import kurtosis

import patchwhite as pw
from patchwhite import plots

SIDE = 6


@pytest.fixture(scope="module")
def fit(camera):
    """Raw patches, their model, and the same whitening by NumPy."""
    raw = pw.sample(camera, patch_size=SIDE, count=3000, dtype="float64").patches
    model = pw.fit(camera, patch_size=SIDE, count=3000, dtype="float64", components=20)
    rows = without_mean(raw)
    values, vectors = np.linalg.eigh(covariance(rows))
    values, vectors = values[::-1], vectors.T[::-1]
    vectors *= np.sign(vectors[np.arange(SIDE**2), np.abs(vectors).argmax(axis=1)])[:, None]
    kept, centered = vectors[:20], rows - rows.mean(axis=0)
    zca = kept.T / np.sqrt(values[:20]) @ kept
    return {
        "raw": raw,
        "model": model,
        "values": values,
        "eigenvectors": vectors,
        "filters": zca,
        "patches_raw": rows,
        "patches_reconstructed": centered @ kept.T @ kept + rows.mean(axis=0),
        "patches_whitened": centered @ zca,
    }


def tiles_of(picture):
    """The tiles of a grid at any whole zoom, as rows in -1..1. Empty cells are left out."""
    plane = np.atleast_3d(np.asarray(picture))[..., 0].astype(float)
    zoom = int(np.gcd.reduce(np.flatnonzero(np.diff(plane, axis=1).any(axis=0)) + 1))
    cells = plane[::zoom, ::zoom][1:, 1:]
    cells = cells.reshape(len(cells) // (SIDE + 1), SIDE + 1, -1, SIDE + 1)[:, :SIDE, :, :SIDE]
    rows = cells.swapaxes(1, 2).reshape(-1, SIDE**2)
    return rows[np.ptp(rows, axis=1) > 0] / 127.5 - 1


def matches(tiles, candidates):
    """For each tile, the candidate that it shows."""
    scaled = candidates / np.abs(candidates).max(axis=1, keepdims=True).clip(1e-12)
    distances = np.abs(tiles[:, None] - scaled).max(axis=2)
    assert len(tiles) >= 16
    assert distances.min(axis=1).max() < 0.01
    return distances.argmin(axis=1)


def drawn(figure):
    return figure.axes[0].images[0].get_array()


@pytest.fixture(scope="module")
def saved(tmp_path_factory, camera):
    """The figures of a run that takes every position of a small image, so that any patch shown is one of its rows."""
    out, image = tmp_path_factory.mktemp("figures"), camera[150:200, 200:260]
    result = pw.run(image, out=out, patch_size=SIDE, stride=1, components=20, dtype="float64")
    rows, model = without_mean(pw.sample(image, patch_size=SIDE, stride=1, dtype="float64").patches), result.model
    return out / "figures", {
        "patches_raw": rows,
        "patches_reconstructed": (rows - model.mean) @ model.components.T @ model.components + model.mean,
        "patches_whitened": result.patches,
        "filters": model.whitening,
        "eigenvectors": model.replace(variance=1.0).components,
    }


def test_the_three_patch_grids_show_the_same_patches(fit, saved):
    names = ["patches_raw", "patches_reconstructed", "patches_whitened"]
    folder, expected = saved
    by_plots = [matches(tiles_of(drawn(getattr(plots, name)(fit["model"], fit["raw"]))), fit[name]) for name in names]
    in_files = [matches(tiles_of(iio.imread(folder / f"{name}.png")), expected[name]) for name in names]
    for raw, reconstructed, whitened in (by_plots, in_files):
        assert raw.tolist() == reconstructed.tolist() == whitened.tolist()


def test_eigenvectors_come_in_order_and_filters_are_rows_of_the_matrix(fit, saved):
    folder, expected = saved
    assert matches(tiles_of(drawn(plots.eigenvectors(fit["model"]))), fit["eigenvectors"]).tolist() == list(range(35))
    assert matches(tiles_of(iio.imread(folder / "eigenvectors.png")), expected["eigenvectors"]).tolist() == [*range(35)]
    assert len(set(matches(tiles_of(drawn(plots.filters(fit["model"]))), fit["filters"]))) == 36
    assert len(set(matches(tiles_of(iio.imread(folder / "filters.png")), expected["filters"]))) == 36


def test_the_spectrum(fit):
    top, bottom = plots.spectrum(fit["model"]).axes
    values = fit["values"][:35]
    close(top.lines[0].get_ydata(), values, 1e-12)
    close(top.lines[1].get_ydata(), values[:20], 1e-12)
    close(bottom.lines[0].get_ydata(), 100 * values.cumsum() / values.sum())
    assert top.lines[2].get_xdata()[0] == 20.5


def test_the_covariances(fit):
    for axes, name in zip(plots.covariance(fit["model"]).axes, ("patches_raw", "patches_whitened"), strict=True):
        close(axes.images[0].get_array(), covariance(fit[name]), 1e-9)


def test_the_power_spectrum(fit):
    radii = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2)).ravel()
    rings = np.rint(radii * SIDE)
    lines = plots.power_spectrum(fit["model"], fit["raw"]).axes[0].lines
    for line, name in zip(lines, ("patches_raw", "patches_whitened"), strict=True):
        power = (np.abs(np.fft.fft2(fit[name].reshape(-1, SIDE, SIDE))) ** 2).mean(axis=0).ravel()
        expected = np.array([power[rings == ring].mean() for ring in np.unique(rings)[1:]])
        close(line.get_ydata(), expected / expected.max(), 1e-4)


def test_the_histogram(fit):
    axes, white = plots.histogram(fit["model"], fit["raw"]).axes[0], fit["patches_whitened"].ravel()
    heights, edges, _ = axes.patches[0].get_data()
    close(heights, np.histogram(white / white.std(), edges)[0] / len(white) / np.diff(edges), 1e-4)
    assert f"{kurtosis(white):.1f}" in axes.get_title()


def test_the_whiteness_chart(fit, cat):
    other = pw.sample(cat, model=fit["model"], count=2000).patches
    centered = without_mean(other) - fit["patches_raw"].mean(axis=0)
    expected = np.mean((centered @ fit["eigenvectors"][:20].T) ** 2, axis=0) / fit["values"][:20]
    close(plots.whiteness(fit["model"], other).axes[0].lines[0].get_ydata(), expected)
