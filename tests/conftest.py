import importlib.util
import os
import shutil
import warnings
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from patchwhite._engine import workload
from patchwhite._formats.open_files import OpenFiles
from patchwhite.cli import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

IMAGES = Path(__file__).parents[1] / "images"


@pytest.fixture(scope="session")
def images():
    """The folder of example photographs."""
    return IMAGES


@pytest.fixture(scope="session")
def camera():
    return frozen(iio.imread(IMAGES / "camera.png"))


@pytest.fixture(scope="session")
def cat():
    return frozen(iio.imread(IMAGES / "chelsea.png"))


def frozen(array):
    """Read-only, so that every test also checks that inputs are never modified."""
    array.flags.writeable = False
    return array


@pytest.fixture(scope="session")
def data():
    """Public data that the repository may not hold."""
    if "PATCHWHITE_TEST_DATA" not in os.environ:
        pytest.skip("PATCHWHITE_TEST_DATA is not set")
    return Path(os.environ["PATCHWHITE_TEST_DATA"])


@pytest.fixture(autouse=True)
def _threads_for_any_job(monkeypatch):
    """Most jobs here are so small that they would get one thread, and then test nothing of how threads share work."""
    monkeypatch.setattr(workload, "WORK_PER_READ", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `patchwhite` in a scratch folder and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        returned = main([str(each) for each in arguments])
        out, err = capsys.readouterr()
        assert returned == status, err
        if status:
            assert not out
            assert len(err.splitlines()) == 1
        return err if status else out

    return run


@pytest.fixture
def open_files():
    """For tests that read sources outside a job, so that decoders keep their handles as they do in one."""
    with OpenFiles().in_use():
        yield


def installed(*names):
    """The path of the first of these programs that is here."""
    paths = list(filter(None, map(shutil.which, names)))
    if not paths:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return paths[0]


@pytest.fixture(scope="module")
def chromium():
    path = installed("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """By Mozilla's own driver, since Playwright drives only a Firefox that it has patched."""
    path = installed("firefox-esr", "firefox")
    workspace = tmp_path_factory.mktemp("firefox")
    with warnings.catch_warnings(action="ignore"):  # the driver's own, of its syntax and its unclosed sockets
        from marionette_driver.marionette import Marionette

        driver = Marionette(bin=path, headless=True, port=0, workspace=str(workspace), gecko_log=str(workspace / "log"))
        driver.start_session()
    yield driver
    driver.cleanup()


def pytest_configure():
    if os.environ.get("CI"):
        # There, a missing extra is a failure and not a skip.
        for package in ("sklearn", "torch", "torchvision", "numkong", "distributed", "zarr", "playwright"):
            assert importlib.util.find_spec(package), f"{package} is not installed"
