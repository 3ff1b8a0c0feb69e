"""Settings, configs and presets."""

import re
import tomllib

import numpy as np
import pytest
from helpers import close, covariance, refused, without_mean

import patchwhite as pw
from patchwhite._inputs.config import PRESETS, preset_names, read_config
from patchwhite._resolving import resolve
from patchwhite.settings import ABOUT


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"patchsize": 8}, "did you mean 'patch_size'"),
        ({"count": 5, "stride": 2}, "count and stride"),
        ({"variance": 0.9, "components": 2}, "variance and components"),
        ({"epsilon": 1, "relative_epsilon": 1}, "epsilon and relative_epsilon"),
        ({"method": "cholesky", "variance": 0.9}, "'cholesky' and variance"),
        ({"color": "grey"}, "one of gray, rgb, bands"),
        *(({"variance": bad}, "variance cannot be") for bad in (0, 99, float("nan"), "much")),
        *(({"patch_size": bad}, "patch_size cannot be") for bad in (0, 2.5, True, "8x", (1, 2, 3, 4), None)),
        *(({"epsilon": bad}, "epsilon cannot be") for bad in (-1, float("inf"))),
    ],
    ids=str,
)
def test_bad_settings(given, message):
    with refused(message):
        resolve(given)


def test_other_spellings():
    settings = resolve({"count": 1e5, "patch_size": (np.int64(3), 4), "dtype": np.float64, "seed": np.uint8(2)})
    assert [settings[name] for name in ("count", "patch_size", "dtype", "seed")] == [100_000, (3, 4), "float64", 2]


def test_keywords_override_the_config(camera):
    result = pw.run(camera, config="coates", stride=9, components=5, relative_epsilon=0.5, contrast=None)
    assert result.patches.shape == (58**2, 108)
    assert result.model.n_components == 5
    assert (result.model.settings["epsilon"], result.model.settings["contrast"]) == (0, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_configs_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('# größer\r\npatch_size = [4, 6]\r\nmask = "m"\r\n'.encode(encoding))
    assert read_config(tmp_path / "a.toml")[0] == {"patch_size": (4, 6), "mask": str(tmp_path / "m")}


def test_bad_configs_name_the_file(tmp_path):
    for text, message in (("sed = 1", "a.toml.*'seed'"), ("color = gray", "a.toml.*line 1")):
        (tmp_path / "a.toml").write_text(text)
        with refused(message):
            read_config(tmp_path / "a.toml")
    with refused("neither a file nor a preset.*ufldl"):
        read_config("ufdl")


def test_the_default_preset_has_every_setting_at_its_default():
    text = re.sub(r"(?m)^# (?=\w+ = )", "", (PRESETS / "default.toml").read_text())
    assert set(tomllib.loads(text)) == set(ABOUT)
    assert resolve(read_config("default")[0]) == resolve()


@pytest.mark.parametrize(
    ("preset", "width"), [("hyvarinen", 256), ("van-hateren", 256), ("first-layer", 12), ("default", 256)]
)
def test_presets_whiten(images, preset, width):
    assert preset in preset_names()
    result = pw.run(images, config=preset, count=3000)
    coefficients = result.model.to_layout(result.patches) @ result.model.components.T
    assert result.shape == (3000, width)
    close(coefficients.T @ coefficients / 3000, np.eye(result.model.n_components), 3e-3)


def test_ufldl_follows_the_tutorial(images):
    x = without_mean(pw.sample(images, config="ufldl", dtype="float64").patches).T
    u, s, _ = np.linalg.svd(x @ x.T / 10_000)
    close(pw.run(images, config="ufldl").patches.T, u @ np.diag(1 / np.sqrt(s + 0.1)) @ u.T @ x, 1e-4)


def test_coates_follows_the_paper(images):
    x = pw.sample(images, config="coates", count=9000, dtype="float64").patches * 255
    x = without_mean(x) / np.sqrt(x.var(axis=1, ddof=1, keepdims=True) + 10)
    d, v = np.linalg.eigh(covariance(x) * 9000 / 8999)
    close(
        pw.run(images, config="coates", count=9000).patches, (x - x.mean(axis=0)) @ (v / np.sqrt(d + 0.1)) @ v.T, 1e-4
    )
