"""What browsers lay out in their own ways: print, a phone's screen, and a dialog under the pointer."""

import base64
import io
import json
import unicodedata

import numpy as np
import pypdf
import pytest

import patchwhite as pw
from patchwhite.cli import main

PHONE, DESKTOP, HEIGHT = 390, 1000, 600
NAMES = [f"concentration_of_the_compound_number_{place}_in_milligrams" for place in range(5)]


class Chromium:
    def __init__(self, browser):
        self.page = browser.new_page()

    def open(self, path, width):
        self.page.set_viewport_size({"width": width, "height": HEIGHT})
        self.page.goto(path.as_uri())

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def point(self, x, y, click):
        (self.page.mouse.click if click else self.page.mouse.move)(x, y)

    def print(self, path):
        self.page.goto(path.as_uri())
        return self.page.pdf(format="A4")


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width):
        """In a frame, since no window is as narrow as a phone."""
        host = path.with_name("host.html")
        host.write_text(f"<iframe src={path.name} width={width} height={HEIGHT} style=border:0></iframe>")
        self.driver.set_window_rect(width=DESKTOP + 100, height=HEIGHT + 150)
        self.driver.navigate(host.as_uri())
        self.driver.switch_to_frame(0)

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def point(self, x, y, click):
        moved = self.driver.actions.sequence("pointer", "mouse").pointer_move(round(x), round(y))
        (moved.click() if click else moved).perform()

    def print(self, path):
        self.driver.navigate(path.as_uri())
        options = {"page": {"width": 21, "height": 29.7}, "shrinkToFit": False}
        return base64.b64decode(self.driver._send_message("WebDriver:Print", options, key="value"))


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def browser(request):
    return request.param(request.getfixturevalue(request.param.__name__.lower()))


@pytest.fixture(scope="module")
def reports(tmp_path_factory, camera):
    folder, rng = tmp_path_factory.mktemp("reports"), np.random.default_rng(0)
    pw.run(camera, out=folder / "patches", patch_size=6, count=3000)
    rows = rng.standard_normal((200, 5)).cumsum(axis=1) * 1.23456e-7
    np.savetxt(folder / "a.csv", rows, delimiter=",", header=",".join(NAMES), comments="")
    assert not main(["table", str(folder / "a.csv"), "-o", str(folder / "table")])
    return {name: folder / name / "report.html" for name in ("patches", "table")}


@pytest.mark.parametrize("name", ["patches", "table"])
def test_nothing_is_cut_off_on_a_phone(browser, reports, name):
    browser.open(reports[name], PHONE)
    assert browser.evaluate("innerWidth") == PHONE
    too_wide = """[...document.querySelectorAll("body, body *")].filter((each) =>
        each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1 && each.clientWidth
    ).map((each) => each.outerHTML.slice(0, 60))"""
    assert browser.evaluate(too_wide) == []


@pytest.mark.parametrize("name", ["patches", "table"])
def test_the_printed_page_has_all_its_text_within_the_margins(browser, reports, name):
    browser.open(reports[name], DESKTOP)
    texts = browser.evaluate('[...document.querySelectorAll("td:not(:has(.term)), .term")].map((e) => e.textContent)')
    texts.append(json.loads(reports[name].with_name("summary.json").read_text())["whiteness"]["reason"])
    pages = pypdf.PdfReader(io.BytesIO(browser.print(reports[name]))).pages
    # What lies beyond the paper's edge is not drawn, and so is not in the file.
    printed = "".join(unicodedata.normalize("NFKC", "".join(page.extract_text() for page in pages)).split())
    assert [text for text in texts if "".join(text.split()) not in printed] == []
    assert "Tryothersettings" not in printed
    assert sum(len(page.images) for page in pages) >= 3


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_four_clicks_on_plus_are_four_steps_on_the_tile_that_was_clicked(browser, reports, width):
    def point_at(element, across=0.5, down=0.5, click=True):
        box = browser.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        place = box["x"] + across * box["width"], box["y"] + down * box["height"]
        browser.point(*place, click)
        return place

    def state():
        return browser.evaluate('[parseInt(zoom.textContent), note.textContent.split(":")[0]]')

    browser.open(reports["patches"], width)
    browser.evaluate('document.querySelector(".sheet img").scrollIntoView()')
    point_at('document.querySelector(".sheet img")', 4.5 / 6, 2.5 / 6)
    zoom, tile = state()
    assert tile == "Eigenvector 17"
    point_at("stage", 0.45, 0.3, click=False)
    plus = point_at('document.getElementById("zoom-in")', click=False)
    for _ in range(4):
        browser.point(*plus, True)
    assert state() == [zoom + 4, tile]
    point_at("stage", 0.3, 0.1)
    assert state()[1] != tile
