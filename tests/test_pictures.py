"""Grids and figures."""

import io
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest
from helpers import close, refused
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import patchwhite as pw
from patchwhite import plots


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


@given(st.tuples(*[st.integers(1, 5)] * 4, st.sampled_from([1, 3])), st.integers(1, 4))
def test_a_clip_is_a_strip_of_its_frames_on_one_scale(shape, columns):
    clips = np.random.default_rng(0).standard_normal(shape)
    picture = np.atleast_3d(pw.grid(clips.reshape(len(clips), -1), shape[1:], columns=columns))
    _, frames, height, width, _ = shape
    for clip, frame in np.ndindex(shape[:2]):
        top = 3 + clip // columns * (height + 3)
        left = 3 + clip % columns * (frames * (width + 1) + 2) + frame * (width + 1)
        expected = np.rint(127.5 + 127.5 * clips[clip, frame] / np.abs(clips[clip]).max())
        assert np.array_equal(picture[top : top + height, left : left + width], expected)


def test_three_sides_are_frames_or_channels(rng):
    def reading(shape, **options):
        rows = rng.random((2, np.prod(shape)))
        return "clip" if np.array_equal(pw.grid(rows, shape, **options), pw.grid(rows, (*shape, 1))) else "flat"

    assert [reading(shape) for shape in [(12, 16, 16), (3, 4, 4), (8, 8, 3), (8, 8, 7), (4, 8, 2)]] == [
        *["clip"] * 2,
        *["flat"] * 3,
    ]
    for shape in [(8, 8, 8), (4, 8, 12)]:
        with refused("clips=True or bands=True"):
            reading(shape)
        assert (reading(shape, clips=True), reading(shape, bands=True)) == ("clip", "flat")


@pytest.mark.parametrize("name", ["spectrum", "power_spectrum", "histogram", "whiteness"])
def test_two_models_on_one_axis_get_two_colors(camera, name):
    model, patches = pw.fit(camera, patch_size=4, count=999), pw.sample(camera, patch_size=4, count=300)
    axes = Figure().subplots(2 if name == "spectrum" else 1)
    for label, each in (("first", model), (r"$\\second$", model.replace(components=5))):
        figure = getattr(plots, name)(each, *[patches] * (name != "spectrum"), ax=axes, label=label)
    legend = figure.axes[0].get_legend()
    colors = {
        text.get_text().removesuffix(", after"): mpl.colors.to_hex(
            handle.get_color() if hasattr(handle, "get_color") else handle.get_edgecolor()
        )
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
        if "noise" not in text.get_text()
    }
    assert colors["first"] != colors[r"$\\second$"]
    figure.savefig(io.BytesIO())
