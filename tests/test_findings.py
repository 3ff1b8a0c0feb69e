"""The whiteness check and the findings. Each remedy is tried."""

import ast
import json
import re

import numpy as np
import png
import pytest
from helpers import close, covariance
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite._moments import Moments
from patchwhite._report import patches as report


def scenes(seed, count, side=96, slope=1):
    """Stationary Gaussian images with the falling spectrum of natural ones."""
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)).clip(1 / side)
    images = np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(seed).standard_normal((count, side, side))) / frequencies**slope
    )
    return list(0.5 + 0.1 * images.real / images.real.std())


def said(images, **settings):
    return " ".join(pw.run(images, **settings).summary["findings"])


def remedy_in(text, name):
    value = re.search(rf"{name}=(\S+) \(--", text)[1]
    return {name: ast.literal_eval(value)}


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Runs with a report, but for the charts. Gives the model, the figures of the check and the verdict's text."""
    monkeypatch.setattr(report, "png_of", lambda figure: b"")

    def run(images, **settings):
        result = pw.run(images, out=tmp_path, overwrite=True, **{"patch_size": 8} | settings)
        verdict = re.search(r'id="verdict".*?</div>', (tmp_path / "report.html").read_text("utf-8"), re.DOTALL)[0]
        figures = json.loads((tmp_path / "summary.json").read_text())["whiteness"]
        return result.model, figures, re.sub(r"<[^>]*>", "", verdict)

    return run


def span_on(model, images):
    white = model.replace(method="pca").transform(pw.sample(images, model=model, count=16_000))
    return np.percentile(np.mean(white**2, axis=0), [5, 95])


@given(st.integers(2, 30), st.integers(1, 29), st.floats(0, 1e3))
def test_moments_less_a_part_are_those_of_the_rest(count, part, offset):
    rows = np.random.default_rng(0).standard_normal((count, 3)) + offset
    rest = Moments.of([rows], float) - Moments.of([rows[:part]], float)
    assert rest.count == len(rows[part:])
    if rest.count:
        close(rest.mean, rows[part:].mean(axis=0), 1e-9)
        close(rest.scatter / rest.count, covariance(rows[part:]), 1e-9)


@pytest.mark.parametrize(
    ("n_images", "side", "settings", "verdict"),
    [
        (12, 96, {"count": 30_000}, "white"),
        (12, 96, {"count": 70}, "not white"),
        (12, 96, {"count": 70, "fit_on": "all"}, "white"),
        (900, 10, {"count": 5000}, "white"),
        (1, 256, {"count": 30_000}, "white"),
        (1, 256, {"count": 70}, "not white"),
        (1, 256, {"count": 70, "fit_on": "all"}, "white"),
    ],
    ids=str,
)
def test_the_check_agrees_with_other_images(checked, n_images, side, settings, verdict):
    images = scenes(0, n_images + max(2, 200_000 // side**2), side)
    model, figures, _ = checked(images[:n_images], **settings)
    assert (figures["verdict"], figures["measured_on"]) == (verdict, "other images" if n_images > 1 else "other region")
    assert figures["n_patches"] > 8000
    ratios = np.array([figures["variance_low"], figures["variance_high"]]) / span_on(model, images[n_images:])
    close(np.log(ratios), [0, 0], 0.1 if verdict == "white" else 0.3)


@pytest.mark.parametrize("joined", [list, np.hstack])
def test_the_checked_fit_has_not_seen_what_it_is_checked_on(checked, joined):
    """Each part has stripes of its own, which only a fit that saw them can whiten."""
    waves = np.sin(np.tensordot([[1, 0], [0, 1], [1, 1], [1, -1]], np.indices((96, 96)), 1) * 1.9)
    _, figures, text = checked(joined(scenes(0, 4) + 0.2 * waves), count=20_000)
    assert figures["variance_max"] > 3
    assert figures["would_help"] == ["images"]
    assert "Not white" in text


def test_the_test_split_is_what_is_checked(checked):
    images = scenes(0, 8)
    held = np.unique(pw.sample(images, patch_size=8, split=(0.75, 0.25), count=99).splits["test"].positions[:, 0])
    _, figures, _ = checked([image * (1 + (at in held)) for at, image in enumerate(images)], split=(0.75, 0.25))
    assert (figures["measured_on"], figures["n_images"]) == ("test split", 2)
    assert figures["variance_mean"] == pytest.approx(4, rel=0.1)


def test_the_advice_for_too_few_patches_works(checked):
    images = scenes(0, 12, slope=1.5)
    _, poor, text = checked(images, count=70, variance=0.999)
    assert poor["would_help"] == ["patches", "epsilon"]
    assert checked(images, **remedy_in(text, "count"))[1]["verdict"] == "white"
    damped = checked(images, count=70, variance=0.999, **remedy_in(text, "relative_epsilon"))[1]
    assert damped["variance_high"] == pytest.approx(float(re.search(r"down to about ([\d.]*\d)", text)[1]), rel=0.15)


def test_an_applied_model_is_blamed_only_for_its_own_fault(checked):
    images = scenes(0, 6)
    _, figures, text = checked(images, model=pw.fit(images, patch_size=8, count=70), count=99)
    assert (figures["measured_on"], figures["verdict"]) == ("applied", "not white")
    assert "The fit had only 70 patches" in text
    assert "differ" not in text
    _, figures, text = checked(scenes(1, 6, slope=0.3), model=pw.fit(images, patch_size=8, count=30_000), count=99)
    assert figures["would_help"] == ["images"]
    assert "These images differ" in text


def test_no_verdict_reassures_against_a_finding(checked):
    assert checked(scenes(0, 6), count=20_000, relative_epsilon=0.01)[1]["verdict"] == "white"
    assert checked(scenes(0, 6), count=20_000, epsilon=1)[1]["verdict"] == "not white"
    assert checked(scenes(0, 6), count=600, components=2)[1]["verdict"] == "not white"
    assert checked(scenes(0, 1, side=12), patch_size=(11, 12))[1]["measured_on"] == "fitted"


def test_findings_come_when_they_apply(camera, cat, rng):
    assert not said(camera)
    assert "Too few patches" in said(camera, count=900)
    assert "already close to white" in said(rng.random((200, 200)), patch_size=8)
    assert "red-green" in said(cat, color="rgb", patch_size=2, remove_mean="none", variance=0.8)
    assert "Little is whitened" in (text := said(camera, epsilon=0.1))
    assert not said(camera, **remedy_in(text, "relative_epsilon"))
    uneven = np.dstack(scenes(0, 3)) * [1, 1, 0.01]
    assert "band 3" in (text := said(uneven, color="bands", patch_size=3))
    assert not said(uneven, color="bands", patch_size=3, **remedy_in(text, "standardize"))


@pytest.mark.parametrize("color", ["gray", "rgb"])
def test_ordinary_photographs_have_no_finding(images, color):
    assert not said(images, color=color, count=20_000)


@pytest.mark.parametrize("color", ["gray", "rgb"])
@pytest.mark.parametrize("name", ["photos/kodak", "photos/bsds"])
def test_public_photographs_have_no_finding(data, name, color):
    assert not said(data / name, color=color, count=20_000)


@pytest.mark.parametrize(("color", "remove_mean"), [("bands", "channel"), ("rgb", "patch")])
def test_an_opponent_axis_that_the_cut_removes(color, remove_mean):
    bright, red_green, blue_yellow = scenes(0, 3, 128)
    cones = np.dstack([bright + 0.03 * red_green, bright - 0.03 * red_green, bright + 0.5 * blue_yellow])
    cones[..., 0] += np.linspace(0, 0.3, 128)  # patches differ in mean color, which no cut loses
    settings = {"color": color, "patch_size": 8, "remove_mean": remove_mean}
    text = said(cones, **settings)
    assert "red-green" in text
    model = pw.fit(cones, **settings, **remedy_in(text, "components"))
    rows = model.normalize(pw.sample(cones, **settings))
    before, after = (
        each.reshape(-1, 64, 3) @ [1, -1, 0] for each in (rows, rows @ model.components.T @ model.components)
    )
    assert 0.89 < after.var(axis=1).mean() / before.var(axis=1).mean() < 0.99


@pytest.mark.parametrize(
    ("n_images", "dtype", "fill", "columns", "settings"),
    [
        (1, "float32", -9999, 30, {}),
        (1, "float32", -9999.9, 80, {"color": "rgb"}),
        (1, "float64", 1e6, 1, {}),
        (1, "float32", -9999, 30, {"standardize": True}),
        (1, "float32", -9999, 30, {"downscale": 2}),
        (1, "float32", -9999, 30, {"fit_on": "all"}),
        (40, "float32", -9999, 10, {}),
        (3, "uint16", 65535, 10, {"max_value": 1000}),
        (3, "int16", -32768, 10, {}),
    ],
    ids=str,
)
def test_an_undeclared_fill_is_named(n_images, dtype, fill, columns, settings):
    images = [(image if dtype[0] == "f" else 1000 * image).astype(dtype) for image in scenes(0, n_images, 128)]
    settings = settings | {"patch_size": 6, "count": None if n_images == 1 else 9000}
    assert "fill" not in said(images, **settings)
    images[-1][:, :columns] = fill
    text = said(images, **settings)
    assert f"[{n_images - 1}]" in text
    assert "fill" not in said(images, **settings, **remedy_in(text, "nodata"))


@pytest.mark.parametrize(("n_images", "factor", "as_bytes"), [(2, 5, True), (12, 5, True), (700, 60, False)])
def test_an_image_that_supplies_most_of_the_variance_is_named(n_images, factor, as_bytes):
    images = [0.5 + (image - 0.5) / factor ** (at != 1) for at, image in enumerate(scenes(0, n_images, 32))]
    images = [(255 * image.clip(0, 1)).astype(np.uint8) for image in images] if as_bytes else images
    text = said(images, patch_size=4, count=7000 if n_images > 2 else None)
    drawn = pw.sample(images, patch_size=4, count=7000 if n_images > 2 else None)
    energies = drawn.patches.var(axis=1)
    share = float(re.search(r"supplies (\d+)%.*\[1\]", text)[1])
    assert share == pytest.approx(100 * energies[drawn.positions[:, 0] == 1].sum() / energies.sum(), abs=2)
    assert not said(images, patch_size=4, count=1500, **remedy_in(text, "standardize"))


def test_mixed_gammas_are_named(tmp_path):
    for at, (image, gamma) in enumerate(zip(scenes(0, 3), (1.0, 1 / 1.8, 1.0), strict=True)):
        with (tmp_path / f"{at}.png").open("wb") as file:
            png.Writer(96, 96, greyscale=True, gamma=gamma).write(file, (255 * image.clip(0, 1) ** gamma).astype("u1"))
    text = said(tmp_path, patch_size=4)
    assert re.search(r"2 in .*0\.png.*1 in .*1\.png", text)
    assert not said(tmp_path, patch_size=4, **remedy_in(text, "linear"))
    drawn = pw.sample(tmp_path, patch_size=96, **remedy_in(text, "linear"))
    close(drawn.patches, np.reshape(scenes(0, 3), (3, -1)).clip(0, 1), 0.01)
    assert not said([tmp_path / "0.png", tmp_path / "2.png"], patch_size=4)
