"""The report, in a real browser."""

import base64
import json
import os
import re
import shlex

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import close, contents

import patchwhite as pw
from patchwhite._report import patch_grids

MARKUP = "<img src=x onerror=alert(1)> $a$ 写真"


@pytest.fixture
def visit(chromium):
    """Opens a report at a phone's width. It must load whole, offline, with no error."""
    page, faults = chromium.new_page(viewport={"width": 390, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on(
        "request",
        lambda request: request.url.endswith(("/report.html", "/elsewhere.html")) or faults.append(request.url),
    )

    def open_report(folder):
        assert (folder / "report.html").stat().st_size < 5e6
        page.goto((folder / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        return page

    yield open_report
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def small(tmp_path_factory, camera):
    """A report whose sliders show all of its nine patches, with their model."""
    out, chosen = tmp_path_factory.mktemp("report"), {"patch_size": 6, "count": 9, "dtype": "float64"}
    model = pw.fit(camera, **chosen | {"count": 5000}, components=20, skip_components=8, epsilon=1e-5)
    pw.run(camera, model=model, out=out, **chosen)
    return out, model, pw.sample(camera, **chosen).patches


def pixels_of(page, selector):
    return iio.imread(base64.b64decode(page.get_attribute(selector, "src").split(",")[1])).astype(int)


def test_every_stop_of_the_sliders_is_what_its_command_gives(visit, small):
    out, _, raw = small
    page = visit(out)
    assert page.inner_text("#flags").endswith(".replace(components=20, epsilon=1e-05))")
    assert page.evaluate("view.clientWidth % view.naturalWidth") == 0
    stops = [int(page.get_attribute(f"#{name}-slider", "max")) + 1 for name in ("cut", "epsilon")]
    assert stops[0] < 7  # the lowest cuts keep no more than is skipped
    for cut, epsilon in [*((cut, 2) for cut in range(stops[0])), *((1, epsilon) for epsilon in range(stops[1]))]:
        page.fill("#cut-slider", str(cut))
        page.fill("#epsilon-slider", str(epsilon))
        other = eval(page.inner_text("#flags").partition("model=")[2][:-1])
        assert (page.inner_text("#k"), page.inner_text("#epsilon")) == (str(other.n_components), f"{other.epsilon:.3g}")
        close(pixels_of(page, "#view"), pw.grid(other.transform(raw)), 1)


def test_the_sliders_and_their_result_agree_after_back(visit, small):
    page = visit(small[0])
    page.fill("#cut-slider", "2")
    page.fill("#epsilon-slider", "4")
    (small[0] / "elsewhere.html").write_text("<!doctype html><link rel=icon href=data:,>")
    page.goto((small[0] / "elsewhere.html").as_uri())
    page.go_back()
    page.wait_for_timeout(50)
    expected = page.evaluate("views[byId('cut-slider').value][byId('epsilon-slider').value]")
    assert page.inner_text("#flags").endswith(expected["end"])
    assert page.get_attribute("#view", "src") == expected["src"]


def test_everything_works_by_keyboard(visit, small):
    out, model, _ = small
    page = visit(out)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to(".sheet")
    for key in ("Enter", "ArrowRight"):
        page.keyboard.press(key)
    assert page.inner_text("#note").startswith(f"Eigenvector 2: eigenvalue {model.eigenvalues[1]:.3g}")
    assert page.inner_text("#note").endswith("cut")
    zoom = page.evaluate("large.clientWidth / large.naturalWidth")
    for key in ("ArrowDown", "ArrowRight", "+"):
        page.keyboard.press(key)
    assert page.inner_text("#note").startswith("Eigenvector 9:")
    assert page.inner_text("#note").endswith("kept")
    assert page.evaluate("large.clientWidth / large.naturalWidth") == int(zoom) + 1
    page.keyboard.press("Escape")
    tab_to("#cut-slider")
    page.keyboard.press("End")
    assert page.get_by_role("slider", name="Cut").get_attribute("aria-valuetext").startswith("27 components")
    tab_to("[data-copy=flags]")
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()").endswith(".replace(variance=1.0, epsilon=1e-05))")


def test_a_click_tells_of_the_tile_under_it_and_the_page_follows_dark_mode(visit, small):
    page = visit(small[0])
    grid = page.get_by_alt_text("Eigenvectors").first
    side = grid.bounding_box()["width"] / 6
    grid.click(position={"x": 4.5 * side, "y": 2.5 * side})
    assert page.inner_text("#note").startswith("Eigenvector 17:")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(26, 26, 26)"


@pytest.mark.parametrize(
    "job",
    [
        ["run", "it's $HOME.npy", "--patch-size", "3x4", "--no-center", "--nodata", "-9999", "--count", 900],
        ["fit", "it's $HOME.npy", "-c", "coates", "--count", 900],
        ["run", "it's $HOME.npy", "--model", "model.npz", "--stride", 3],
        ["table", "it's $HOME.npy", "--samples", "columns", "--method", "pca", "--components", 2],
    ],
    ids=lambda job: job[0] + job[2],
)
def test_the_command_on_the_page_repeats_the_run(visit, command, tmp_path, camera, job):
    np.save("it's $HOME.npy", camera[200:230, 200:290] / 255)
    pw.fit("it's $HOME.npy", patch_size=3, components=4, window="hann", log=True).save("model.npz")
    command(*job, "-o", "my run")
    words = shlex.split(visit(tmp_path / "my run").inner_text("#command"))
    assert words[:4] == ["cd", os.getcwd(), "&&", "patchwhite"]
    command(*words[4:], "--no-figures")
    again = contents(tmp_path / "my run-again")
    del again["summary.json"]
    assert again.items() <= contents(tmp_path / "my run").items()


@pytest.mark.parametrize(
    "flags",
    [
        ["--components", 5, "--epsilon", 0.001],
        ["--method", "cholesky", "--relative-epsilon", 0.02, "--shrinkage"],
        ["--model", "model.npz"],
    ],
    ids=lambda flags: flags[0],
)
def test_the_sliders_give_a_whole_command(visit, command, tmp_path, camera, flags):
    np.save("a.npy", camera[100:200, 200:300])
    pw.fit("a.npy", patch_size=4, components=5, epsilon=0.001).save("model.npz")
    command("run", "a.npy", "-o", "out", "--patch-size", 4, "--count", 900, *flags)
    page = visit(tmp_path / "out")
    page.fill("#cut-slider", "1")
    page.fill("#epsilon-slider", "0")
    line = page.inner_text("#flags")
    eval(line) if line.startswith("pw.") else command(*shlex.split(line)[4:], "--no-figures")
    other = pw.load("out-other")
    assert (str(other.n_components), other.epsilon) == (page.inner_text("#k"), 0)
    assert len(np.load("out-other/patches.npy")) == 900


@pytest.mark.parametrize(("downscale", "resample"), [(2, "box"), (3.3, "triangle"), (4, "nearest")])
def test_a_patch_is_where_its_note_says_in_the_file(visit, tmp_path, monkeypatch, downscale, resample):
    """Each pixel holds its own row and column."""
    image, shown = np.dstack(np.indices((203, 301))).astype(float), []
    monkeypatch.setattr(patch_grids, "raw", lambda *given, raw=patch_grids.raw: shown.append(given[1]) or raw(*given))
    settings = {"color": "bands", "axes": "HWC", "remove_mean": "none", "patch_size": 2, "count": 500}
    pw.run(image, out=tmp_path, downscale=downscale, resample=resample, **settings)
    sheet = json.loads(visit(tmp_path).get_by_role("button", name="Enlarge: Raw").first.get_attribute("data-sheet"))
    places = np.array([re.findall(r"(?:top|left) (\d+)", note) for note in sheet["notes"]], float)
    close(places + (downscale - 1) / 2, shown[0][:, :2], 0.7)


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
    iio.imwrite(tmp_path / f"in/'\"{MARKUP}.png", camera[:99])
    (tmp_path / f"in/{MARKUP}.png").write_text("broken")
    pw.run(sorted((tmp_path / "in").iterdir()), out=tmp_path / "out", patch_size=4, count=999, on_error="skip")
    page = visit(tmp_path / "out")
    page.get_by_role("button", name="Enlarge: Raw").first.click()
    assert all(MARKUP in page.inner_text(part) for part in ("#skipped", "#inputs", "#command", "#note"))


@pytest.mark.parametrize("width", [1, 2, 30])
def test_table_reports(visit, command, tmp_path, rng, width):
    header = ",".join([MARKUP, *(f"$\\x{place}$" for place in range(width))])
    rows = [",".join(["name", *map(str, row)]) for row in rng.random((50, width)) @ np.tri(width)]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    command("table", "a.csv", "-o", "out")
    assert MARKUP in visit(tmp_path / "out").inner_text("body")


@pytest.mark.parametrize("method", ["zca-cor", "pca-cor"])
def test_each_column_is_told_in_text(visit, command, tmp_path, rng, method):
    names = [f"{MARKUP}_{place}_with_a_very_long_name" for place in range(4)]
    rows = rng.standard_normal((200, 4)).cumsum(axis=1) * [1, 30, 0.01, 0] + 5
    np.savetxt("a.csv", rows, delimiter=",", header=",".join(names), comments="", encoding="utf-8")
    command("table", "a.csv", "-o", "out", "--method", method, "--components", 2)
    page, white = visit(tmp_path / "out"), np.load("out/whitened.npy")
    told = [row.locator("th, td").all_inner_texts() for row in page.locator("#columns tbody tr").all()]
    assert [cells[0] for cells in told] == names
    assert "constant" in told[3][3]
    for cells, column, after in zip(told[:3], rows.T, white.T, strict=False):
        explained = (
            1 - np.linalg.lstsq(white, column - column.mean(), 1e-9)[0] @ white.T @ column / len(column) / column.var()
        )
        close(np.array(cells[1:3], float) / [column.mean(), column.std()], [1, 1], 1e-3)
        close(float(cells[3].rstrip("%")), 100 * (1 - explained), 0.1)
        if method == "zca-cor":
            close(np.array(cells[4:6], float), [after.std(), np.corrcoef(column, after)[0, 1]], 0.006)
    if method == "pca-cor":
        leading = np.abs(np.linalg.eigh(np.corrcoef(rows[:, :3].T))[1][:, -1])
        assert page.inner_text("#components .term") == f"{leading.max():+.2f} {names[leading.argmax()]}"


def test_clips_move_unless_motion_is_unwelcome(visit, tmp_path, camera):
    clip = np.stack([camera[100:180, 100 + time : 200 + time] for time in range(12)])
    model = pw.run(clip, out=tmp_path, patch_size=(3, 4, 5), count=2000).model
    page = visit(tmp_path)
    assert page.inner_text("h1").endswith("from 1 clip")
    assert "other clips?" in page.inner_text("#verdict")
    moving = page.get_by_alt_text("Eigenvectors in motion").first
    frames = iio.imread(base64.b64decode(moving.get_attribute("src").split(",")[1]), index=None, mode="RGB")
    first = model.components[0].reshape(3, 4, 5)
    close(frames[:, 1:5, 1:6, 0], 127.5 + 127.5 * first / np.abs(first).max(), 0.51)
    page.get_by_role("button", name="Pause").click()
    still = moving.get_attribute("src")
    assert np.array_equal(iio.imread(base64.b64decode(still.split(",")[1]), mode="RGB"), frames[0])
    page.emulate_media(reduced_motion="reduce")
    page.reload()
    assert (moving.get_attribute("src"), page.inner_text("#play")) == (still, "Play")
