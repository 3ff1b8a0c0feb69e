"""What a step is.

A step is a frozen dataclass that names its setting, as in `class Log(PixelStep, setting="log")`. It is on whenever that
setting is not at its default, and a field that is named like a setting gets that setting's value. So `==` means the
same step. Steps apply in the order in which `settings.py` declares them.

To add one, declare its setting, and subclass the kind that says what it needs:

| base        | goes into        | the setting's stage | its `apply` takes                           |
| ----------- | ---------------- | ------------------- | ------------------------------------------- |
| `PixelStep` | `pixel_steps.py` | "read"              | intensities of any shape, NumPy's or torch's |
| `ImageStep` | `image_steps.py` | "read"              | one (h, w, c) image, NumPy's                |
| `PatchStep` | `patch_steps.py` | "normalize"         | (..., d) rows, NumPy's or torch's           |
"""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import Any, ClassVar

from patchwhite.settings import DEFAULTS

STEP_TYPES: dict[str, type["Step"]] = {}
"""By their settings' names."""


class Gain(Enum):
    """What has become of a factor on an image's intensities, such as a wrong `max_value`, after some steps."""

    FACTOR = auto()
    OFFSET = auto()
    GONE = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Step:
    setting: ClassVar[str]
    linear: ClassVar[bool] = False
    """Only linear steps go into a convolution, an export or the exact products of bytes."""

    def __init_subclass__(cls, setting: str | None = None) -> None:
        if setting is not None:
            cls.setting = setting
            STEP_TYPES[setting] = cls

    @classmethod
    def is_on(cls, value: object) -> bool:
        """Whether this value of its setting asks for the step."""
        return value != DEFAULTS[cls.setting]

    def __str__(self) -> str:
        """The values of its settings, for a message."""
        values = [reprlib.repr(getattr(self, field.name)) for field in fields(self) if field.name in DEFAULTS]
        return " with ".join(values) or "on"

    @property
    def takes_unit_scale(self) -> bool:
        """Whether its formula is meant for intensities in 0-1, and does something else to counts."""
        return False

    def gain_after(self, gain: Gain) -> Gain:
        """What the step makes of a gain in its input. Where all steps together remove it, any scale is right."""
        return Gain.OTHER


def gain_after(steps: Iterable[Step]) -> Gain:
    """What these steps, in turn, make of a factor on the intensities."""
    gain = Gain.FACTOR
    for step in steps:
        if gain is not Gain.GONE:
            gain = step.gain_after(gain)
    return gain


def nonlinear(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if not step.linear]


def step_names(steps: Iterable[Step]) -> str:
    """The steps' settings, for a message."""
    return " and ".join(step.setting for step in steps) or "no step"


def steps_of(settings: Mapping[str, Any]) -> list[Step]:
    """The steps that these settings turn on, in the order in which they apply."""
    steps = []
    for name in DEFAULTS:
        step_type = STEP_TYPES.get(name)
        if step_type and step_type.is_on(settings[name]):
            parameters = {field.name: settings[field.name] for field in fields(step_type) if field.name in DEFAULTS}
            steps.append(step_type(**parameters))
    return steps
