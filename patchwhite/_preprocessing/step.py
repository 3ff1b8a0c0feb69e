"""What a step is. docs/architecture.md shows how to add one.

A step is a frozen dataclass that names its setting, as in `class Log(PixelStep, setting="log")`. A field that is named
like a setting gets that setting's value, so `==` means the same step. Steps apply in the order in which `settings.py`
declares them.

A new step derives from `PixelStep`, `ImageStep` or `PatchStep`, and needs only `apply`. All else has a safe default.
"""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import Any, ClassVar

from patchwhite.settings import DEFAULTS, in_stages

STEP_TYPES: dict[str, type[Step]] = {}
"""By their settings' names."""


class ScaleEffect(Enum):
    """What some steps make of a factor on an image's intensities, such as a wrong `max_value` would bring."""

    FACTOR = auto()  # it is still a factor on every value
    OFFSET = auto()  # it is added to every value, as after a log
    GONE = auto()  # it leaves no trace
    OTHER = auto()  # it matters in some other way


@dataclass(frozen=True)
class Step:
    setting: ClassVar[str]
    stage: ClassVar[str]
    """The stage that its setting must be declared in."""

    def __init_subclass__(cls, setting: str | None = None) -> None:
        if setting is None:
            return
        if setting not in in_stages(cls.stage):
            raise TypeError(f'{cls.__name__} needs the setting {setting} in settings.py, in the stage "{cls.stage}"')
        cls.setting = setting
        STEP_TYPES[setting] = cls

    @classmethod
    def is_on(cls, value: object) -> bool:
        """Whether this value of its setting asks for the step. For most steps, any but the default does."""
        return value != DEFAULTS[cls.setting]

    def __str__(self) -> str:
        """The values of its settings, for a message."""
        values = [reprlib.repr(getattr(self, field.name)) for field in fields(self) if field.name in DEFAULTS]
        return " with ".join(values) or "on"

    @property
    def takes_unit_scale(self) -> bool:
        """Whether its formula is meant for intensities in 0-1, and does something else to counts."""
        return False

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        """The effect after this step, from that before it. Where it is gone in the end, any scale is right."""
        return ScaleEffect.OTHER


class LinearStep(Step):
    """A step that a convolution, an export and the exact products of bytes can stand for.

    They must know how, so a new one derives from `LinearPatchStep`.
    """


def effect_after(steps: Iterable[Step]) -> ScaleEffect:
    """What these steps, in turn, make of a factor on the intensities."""
    effect = ScaleEffect.FACTOR
    for step in steps:
        if effect is not ScaleEffect.GONE:
            effect = step.effect_after(effect)
    return effect


def nonlinear(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if not isinstance(step, LinearStep)]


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
