"""A step is one class and one setting. These three are added as a contributor would add them."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import close, covariance, cut, refused, without_mean

import patchwhite as pw
from patchwhite import settings
from patchwhite._arrays import namespace_of
from patchwhite._preprocessing import step
from patchwhite._preprocessing.image_steps import ImageStep
from patchwhite._preprocessing.patch_steps import PatchStep
from patchwhite._preprocessing.pixel_steps import PixelStep


@pytest.fixture
def declare(monkeypatch):
    """Declares a setting, as one more entry of `Settings` would."""

    def setting(name, stage):
        monkeypatch.setitem(settings.ABOUT, name, settings.About(stage, None, ""))
        monkeypatch.setitem(settings.TYPES, name, float | None)
        monkeypatch.setitem(settings.DEFAULTS, name, None)
        if stage == "read":
            monkeypatch.setattr(step, "DEFAULTS", {"linear": False, name: None} | settings.DEFAULTS)  # before the log
        monkeypatch.setattr(settings, "MODEL_NAMES", [*settings.MODEL_NAMES, name])
        monkeypatch.setitem(step.STEP_TYPES, name, None)  # so that the class is forgotten again

    return setting


def add_pixel_step(declare):
    declare("gamma", "read")

    @dataclass(frozen=True)
    class Gamma(PixelStep, setting="gamma"):
        gamma: float

        def apply(self, values, out=None):
            return values**self.gamma

    return "gamma", lambda image, positions: without_mean(cut([image**2], positions, 4, 4))


def add_image_step(declare):
    declare("ramp", "read")

    @dataclass(frozen=True)
    class Ramp(ImageStep, setting="ramp"):
        ramp: float

        def apply(self, image):
            return image * np.linspace(1, self.ramp, len(image))[:, None, None]

    return "ramp", lambda image, positions: without_mean(
        cut([image * np.linspace(1, 2, 512)[:, None]], positions, 4, 4)
    )


def add_patch_step(declare):
    declare("squash", "normalize")

    @dataclass(frozen=True)
    class Squash(PatchStep, setting="squash"):
        squash: float

        def apply(self, rows, raw, out=None):
            return namespace_of(rows).tanh(self.squash * rows)

    return "squash", lambda image, positions: np.tanh(2 * without_mean(cut([image], positions, 4, 4)))


@pytest.mark.parametrize("add", [add_pixel_step, add_image_step, add_patch_step])
def test_a_new_step_works_everywhere_or_is_refused(camera, tmp_path, declare, add):
    name, normalized = add(declare)
    small = {"patch_size": 4, "count": 2000, "dtype": "float64"}
    result = pw.run(camera, out=tmp_path, figures=False, **small, **{name: 2})
    model, rows = pw.load(tmp_path), normalized(camera / 255, result.positions)
    close(model.eigenvalues, np.linalg.eigvalsh(covariance(rows))[::-1], 1e-12)
    close(result.patches, (rows - model.mean) @ model.whitening.T)
    close(model.transform(pw.sample(camera, config=tmp_path / "config.toml")), result.patches)
    with refused(f"differ in {name}, 2.0 and 3.0"):
        pw.merge([model, pw.fit(camera, **small, **{name: 3})])
    with refused(f"{name} is not linear"):
        model.conv_weights()

    pixels = cut([camera], result.positions, 4, 4)
    if add is add_image_step:
        with refused("needs each whole image"):
            model.transform(pixels)
        return
    close(model.transform(pixels), result.patches)
    torch = pytest.importorskip("torch")
    from patchwhite.torch import Whiten

    close(Whiten(model)(torch.from_numpy(pixels.reshape(-1, 1, 4, 4))).flatten(1), result.patches)


def test_the_log_after_a_new_step_clips_nothing(camera, declare):
    add_pixel_step(declare)
    image = np.maximum(camera, 1)
    result = pw.run(image, gamma=2.2, log=True, patch_size=4, count=2000, dtype="float64")
    pixels = cut([image], result.positions, 4, 4)
    close(result.model.transform(2.2 * np.log(pixels / 255), prepared=True), result.patches)
    close(result.model.transform(pixels), result.patches)


@pytest.mark.parametrize("setting", ["misspelt", "seed", "contrast"])
def test_a_step_needs_a_setting_of_its_stage(setting):
    with pytest.raises(TypeError, match='in the stage "read"'):
        type("Gamma", (PixelStep,), {}, setting=setting)
