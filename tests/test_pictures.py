"""Grids, figures and findings."""

import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest
from helpers import close, refused
from matplotlib.figure import Figure

import patchwhite as pw
from patchwhite import plots
from patchwhite._report.diagnostics import whiteness_of


def test_zero_is_mid_gray():
    assert pw.grid([[-1, 0, 0, 3]], (2, 2))[1:3, 1:3].ravel().tolist() == [85, 128, 128, 255]
    assert pw.grid(np.zeros((1, 4)))[1, 1] == 128


def test_empty_cells_do_not_look_like_flat_patches():
    picture = pw.grid(np.zeros((7, 4)))
    assert picture.shape == (10, 10)
    assert (picture == 128).sum() == 7 * 4
    assert picture[-2, -2] < 64


def test_a_color_tile_has_one_scale():
    assert pw.grid([[[[4, 2, -1]]]])[1, 1].tolist() == [255, 191, 96]


def test_scales_zoom_and_bands(rng):
    tiles = np.array([[1.0], [2.0]])
    assert pw.grid(tiles)[1, 1::2].tolist() == [255, 255]
    assert pw.grid(tiles, scale="shared")[1, 1::2].tolist() == [191, 255]
    assert np.array_equal(pw.grid(tiles, zoom=3), np.kron(pw.grid(tiles), np.ones((3, 3))))
    bands = pw.grid([[[[-2, 1]]]])
    assert bands.ndim == 2
    assert bands[1, [1, -2]].tolist() == [0, 191]
    with refused("not pixels"):
        pw.grid(rng.random((3, 50)), (8, 8))


def test_pca_rows_are_drawn_at_pixel_positions(camera):
    model, raw = pw.fit(camera, patch_size=6, components=16), pw.sample(camera, patch_size=6, count=9)
    zca, pca = (
        plots.patches_whitened(each, raw).axes[0].images[0].get_array() for each in (model, model.replace(method="pca"))
    )
    close(np.asarray(pca, int), np.asarray(zca, int), 1)


@pytest.mark.parametrize(
    ("name", "panels", "with_patches"),
    [
        *((name, 1, False) for name in ("eigenvectors", "filters")),
        *((name, 2, False) for name in ("spectrum", "covariance")),
        *((f"patches_{name}", 1, True) for name in ("raw", "reconstructed", "whitened")),
        *((name, 1, True) for name in ("power_spectrum", "histogram", "whiteness")),
        ("box_plots", 2, True),
    ],
)
def test_each_figure_stands_alone_or_draws_on_given_axes(camera, name, panels, with_patches):
    model = pw.fit(camera, patch_size=4, epsilon=1e-4, skip_components=1)
    arguments = [model, pw.sample(camera, model=model, count=300)][: 1 + with_patches]
    assert getattr(plots, name)(*arguments)._repr_png_().startswith(b"\x89PNG")
    figure = Figure()
    assert getattr(plots, name)(*arguments, ax=figure.subplots(panels)) is figure
    assert all(axes.has_data() for axes in figure.axes)


def test_drawing_leaves_matplotlib_alone(images, tmp_path):
    script = f"""
import sys, matplotlib, patchwhite as pw
matplotlib.rcParams.update({{"text.usetex": True, "backend": "tkagg", "font.size": 40}})
before = dict(matplotlib.rcParams)
pw.run({str(images)!r}, out={str(tmp_path)!r}, count=500, patch_size=4)
assert dict(matplotlib.rcParams) == before and "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", [r"$\frac{a$.png", "<b>&amp;.png", "фото 写真 \U00013000.png"])
def test_names_stay_text_in_figures(camera, name):
    figure = plots.before_after({name: (camera[:9, :9], camera[:9, :9])})
    with mpl.rc_context({"text.parse_math": True}):
        figure._repr_png_()  # mathtext would raise here, and a missing glyph would warn
    shown = figure.texts[0].get_text()
    assert all(char in shown or ascii(char)[1:-1] in shown for char in name)


def test_models_and_results_display_in_notebooks(camera):
    result = pw.run(camera, patch_size=4, count=999, method="pca")
    for html in (result._repr_html_(), result.model._repr_html_()):
        assert "999 patches of 4x4" in html
        assert "data:image/png" in html
    assert "2 features" in pw.fit_matrix(camera[:, :2])._repr_html_()


def test_findings_come_when_they_apply(camera, cat, rng):
    def said(image, **settings):
        return " ".join(pw.run(image, **settings).summary["findings"])

    uneven = rng.random((80, 80, 3)) * [1, 1, 0.01]
    assert not said(camera)
    assert "Too few patches" in said(camera, count=900)
    assert "Little is whitened" in said(camera, epsilon=0.1)
    assert "band 3" in said(uneven, color="bands", patch_size=3)
    assert "red-green" in said(cat, color="rgb", patch_size=2, remove_mean="none", variance=0.8)
    assert "already close to white" in said(rng.random((200, 200)), patch_size=8)


def test_whiteness_tells_a_good_fit_from_an_overfitted_one(rng):
    train, test = rng.standard_t(8, (2, 40_000, 30))
    good, overfitted = (whiteness_of(pw.fit_matrix(train[:count]), test[:3000]) for count in (40_000, 60))
    assert 0.85 < good.error / good.noise < 1.2
    assert overfitted.error / overfitted.noise > 3
