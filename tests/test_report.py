"""The report, in a real browser."""

import os
import shutil

import imageio.v3 as iio
import numpy as np
import pytest

import patchwhite as pw

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "<img src=x onerror=alert(1)> $a$ 写真"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a report at a phone's width. It must load whole, offline, with no error."""
    page, faults = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url.endswith("/report.html") or faults.append(request.url))

    def open_report(folder):
        assert (folder / "report.html").stat().st_size < 5e6
        page.goto((folder / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        return page

    yield open_report
    page.close()
    assert not faults


def test_the_sliders_change_the_picture(visit, images, tmp_path):
    model = pw.run(images, out=tmp_path, count=20_000).model
    page = visit(tmp_path)
    assert page.inner_text("#k") == str(model.n_components)
    assert "as white as this many patches can show" in page.inner_text(".verdict")
    pictures = [page.locator("#view").screenshot()]
    for slider, stop in (("#cut-slider", "1"), ("#epsilon-slider", "3")):
        page.fill(slider, stop)
        pictures.append(page.locator("#view").screenshot())
    assert len(set(pictures)) == 3
    assert page.inner_text("#flags") == "--variance 0.9 --relative-epsilon 0.1"
    assert page.inner_text("#k") == str(model.replace(variance=0.9).n_components)
    assert page.evaluate("view.clientWidth % view.naturalWidth") == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"config": "first-layer"},
        {"patch_size": 32, "components": 300, "epsilon": 1e-4},
        {"patch_size": 16, "color": "rgb", "method": "pca", "skip_components": 3},
        {"patch_size": 1, "color": "rgb", "remove_mean": "none", "count": 3},
        {"patch_size": (1, 5), "method": "cholesky", "epsilon": 0.01, "count": None, "stride": 20},
    ],
    ids=str,
)
def test_reports_of_other_shapes(visit, images, tmp_path, settings):
    pw.run(images, out=tmp_path, **{"count": 3000} | settings)
    assert visit(tmp_path).locator("figure").count() == 12


def test_file_names_stay_text(visit, tmp_path, camera):
    (tmp_path / "in").mkdir()
    iio.imwrite(tmp_path / "in/a.png", camera)
    (tmp_path / f"in/{MARKUP}.png").write_text("broken")
    pw.run(tmp_path / "in", out=tmp_path / "out", patch_size=4, on_error="skip")
    assert MARKUP in visit(tmp_path / "out").inner_text("#skipped")


@pytest.mark.parametrize("width", [1, 2, 30])
def test_table_reports(visit, command, tmp_path, rng, width):
    header = ",".join([MARKUP, *(f"$\\x{place}$" for place in range(width))])
    rows = [",".join(["name", *map(str, row)]) for row in rng.random((50, width)) @ np.tri(width)]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    command("table", "a.csv", "-o", "out")
    assert MARKUP in visit(tmp_path / "out").inner_text("body")
