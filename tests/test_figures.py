"""What each figure shows, against plain NumPy."""

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import close, covariance, without_mean
from scipy.stats import kurtosis

import patchwhite as pw
from patchwhite import plots
from patchwhite._report.grids import Sheet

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


def test_the_whiteness_chart_has_the_limits_and_the_error_on_their_scale(fit, cat):
    other = pw.sample(cat, model=fit["model"], count=2000)
    whiteness, axes = fit["model"].whiteness(other), plots.whiteness(fit["model"], other).axes[0]
    bands = [band.get_paths()[0].vertices[:, 1] / whiteness.gain for band in axes.collections]
    close([[band.min(), band.max()] for band in bands], [[0.5, 1.5], [0.75, 1.25]])
    close(axes.lines[-1].get_xdata(), [whiteness.error])
    assert f"{whiteness.error:.2f}" in axes.get_title()


def test_each_band_has_its_whole_name_however_narrow_its_panel(rng):
    def labels(side):
        sheet = Sheet(rng.integers(0, 255, (1, side, side, 12), np.uint8), bands=True)
        return [sheet.picture[top - 11 : top, left : left + 42] for top, left in sheet.arrangement.corners]

    assert np.array_equal(labels(2), labels(60))


def test_the_saved_charts_are_those_of_plots(saved, camera):
    folder, _ = saved
    model, raw = pw.load(folder.parent), pw.sample(camera[150:200, 200:260], patch_size=SIDE, stride=1, dtype="float64")
    for name, patches in {"spectrum": [], "covariance": [], "power_spectrum": [raw], "histogram": [raw]}.items():
        expected = iio.imread(getattr(plots, name)(model, *patches)._repr_png_())
        assert np.array_equal(iio.imread(folder / f"{name}.png"), expected)


@pytest.mark.parametrize(("skip", "stop"), [(0, 20), (1, 34), (8, 9)])
def test_no_kept_eigenvector_touches_the_mark_of_the_cut(fit, skip, stop):
    picture = np.asarray(drawn(plots.eigenvectors(fit["model"].replace(components=stop, skip_components=skip))))
    step = len(picture) // (6 * (SIDE + 1) + 1)
    orange = np.ptp(picture[::step, ::step], axis=2) > 0
    corners = (np.multiply(divmod(tile, 6), SIDE + 1) for tile in range(35))
    marked = [orange[top : top + SIDE + 2, left : left + SIDE + 2].any() for top, left in corners]
    assert marked == [not skip <= tile < stop for tile in range(35)]


@pytest.fixture
def table_of(command, rng):
    """Correlated columns in very different units, and their model."""

    def fitted(names, *options):
        rows = rng.standard_normal((400, len(names))).cumsum(axis=1) * np.geomspace(0.1, 300, len(names)) + 7
        np.savetxt("a.csv", rows, delimiter=",", header=",".join(names), comments="")
        command("table", "a.csv", "-o", "out", "--no-figures", "--method", "zca-cor", *options)
        return rows, pw.load("out")

    return fitted


def test_a_table_shows_correlations_and_readable_boxes(table_of):
    rows, model = table_of(list("abcde"))
    before, after = plots.covariance(model).axes[:2]
    close(before.images[0].get_array(), np.corrcoef(rows.T))
    close(after.images[0].get_array(), np.eye(5))
    assert [label.get_text() for label in before.get_xticklabels()] == list("abcde")
    shown = ((rows - rows.mean(axis=0)) / rows.std(axis=0), np.load("out/whitened.npy"))
    for axes, columns in zip(plots.box_plots(model, rows).axes, shown, strict=True):
        boxes = [line.get_xdata() for line in axes.lines if len(line.get_xdata()) == 5 and line.get_marker() != "."]
        close([[min(box), max(box)] for box in boxes], np.percentile(columns, [25, 75], axis=0).T)


@pytest.mark.parametrize(
    "pattern", ["sensor_{:02}_temperature_c", "the_sensor_in_room_{}_and_its_temperature_in_kelvin", "{:x^61}"]
)
def test_long_names_are_told_apart(table_of, pattern):
    rows, model = table_of([pattern.format(place) for place in range(30)])
    for figure in (plots.box_plots(model, rows), plots.covariance(model)):
        assert len({label.get_text() for label in figure.axes[0].get_yticklabels()}) == 30


def test_the_scatter_plots(rng):
    rows = rng.standard_normal((50, 2)) @ [[3, 1], [0, 0.5]] + 4
    panels = plots.scatter(pw.fit_matrix(rows, components=1), rows).axes
    given, rotated, reduced, by_pca, by_zca = (np.asarray(axes.collections[0].get_offsets()) for axes in panels)
    values, vectors = np.linalg.eigh(covariance(rows))
    centered = rows - rows.mean(axis=0)
    close(given, rows)
    close(np.abs(rotated), np.abs(centered @ vectors[:, ::-1]))
    close(reduced, centered @ np.outer(vectors[:, 1], vectors[:, 1]) + rows.mean(axis=0))
    close(by_pca, rotated / np.sqrt(values[::-1]))
    close(by_zca, centered @ vectors / np.sqrt(values) @ vectors.T)


def test_the_power_of_clips_in_time(rng):
    clips = rng.standard_normal((200, 6, 2, 3)).cumsum(axis=1)
    model = pw.fit_matrix(clips.reshape(200, -1), patch_shape=(6, 2, 3, 1))
    in_time = plots.power_spectrum(model, clips).axes[0].lines[1]
    power = np.mean(np.abs(np.fft.fft(clips, axis=1)[:, 1:4]) ** 2, axis=(0, 2, 3))
    close(in_time.get_xydata(), np.transpose([[1 / 6, 2 / 6, 3 / 6], power / power.max()]), 1e-5)
