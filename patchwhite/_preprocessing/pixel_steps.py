"""The steps on each pixel's intensity."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Curve, Values, namespace_of
from patchwhite._errors import PatchwhiteError
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.stack import Origin, ReadingStep, Stack
from patchwhite._preprocessing.step import ScaleEffect


@dataclass(frozen=True)
class PixelStep(ReadingStep):
    """A step that needs only a pixel, and so can be done to images and to cut patches alike."""

    needs_neighbours = False

    def apply(self, values: Values, out: Values = None) -> Values:
        """The finite result for each intensity, by a formula that NumPy and torch both understand.

        `namespace_of(values)` has their functions. `out` may be ignored. If it is not None, it spares memory, but
        may be `values` itself, so only the last operation may write there.
        """
        raise NotImplementedError

    def added_to(self, conversion: Conversion) -> Conversion:
        """The conversion that goes on to do this step."""
        return replace(conversion, steps=(*conversion.steps, self))

    def read(self, stack: Stack, origin: Origin) -> Stack:
        return replace(stack, conversion=self.added_to(stack.conversion))


def srgb_to_linear(values: Values) -> Values:
    """
    >>> srgb_to_linear(np.array([0.02, 0.5, 1])).round(4)
    array([0.0015, 0.214 , 1.    ])
    """
    return namespace_of(values).where(values <= 0.04045, values / 12.92, ((values.clip(0) + 0.055) / 1.055) ** 2.4)


@dataclass(frozen=True)
class LinearLight(PixelStep, setting="linear"):
    """Decode to linear light. It always comes first, before even the colors are mixed."""

    curve: Curve = srgb_to_linear

    def for_pixels(self, curve: Curve | None, floor: float | None) -> LinearLight:
        return self if curve is None else LinearLight(curve)

    def added_to(self, conversion: Conversion) -> Conversion:
        return replace(conversion, curve=self.curve)

    @property
    def takes_unit_scale(self) -> bool:
        return not _is_power_law(self.curve)

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return effect if _is_power_law(self.curve) else ScaleEffect.OTHER


@lru_cache(maxsize=16)
def _is_power_law(curve: Curve) -> bool:
    """Whether a factor on the curve's input is just a factor on its output, as for files that are linear already."""
    with np.errstate(all="ignore"):
        light = curve(np.logspace(-4, 1, 6)[:, None].repeat(3, axis=1))
        ratios = light[1:] / light[:-1]
    return bool(np.allclose(ratios, ratios[0, 0]))


@dataclass(frozen=True)
class Log(PixelStep, setting="log"):
    """The log of each intensity, in which zero counts as a small `floor`.

    For integers, that is `integer_floor`. Floats have no step, so for them it is half of the image's smallest
    positive value.
    """

    floor: Any = None
    """A number, or one for each image of a stack; None while it depends on an image that is yet to come."""
    of_integers: bool = False

    def apply(self, values: Values, out: Values = None) -> Values:
        xp = namespace_of(values)
        if self.of_integers:  # whose luma may lie between zero and the floor
            return xp.log(xp.clip(values, self.floor, None, out=out), out=out)
        return xp.log(xp.where(values == 0, self.floor, values), out=out)

    def for_pixels(self, curve: Curve | None, floor: float | None) -> Log:
        return self if floor is None else Log(floor, of_integers=True)

    @property
    def needs_scan(self) -> bool:
        return self.floor is None

    def measure(self, stack: Stack, origin: Origin) -> float:
        return float(_half_of_smallest(_checked_intensities(stack, origin).pixels).min())

    def knowing(self, measures: list[float]) -> Log:
        return Log(min(measures))

    def read(self, stack: Stack, origin: Origin) -> Stack:
        if self.of_integers:
            _refuse_negative(stack, origin)
            return super().read(stack, origin)
        stack = _checked_intensities(stack, origin)
        floors = _half_of_smallest(stack.pixels) if self.floor is None else np.array(self.floor, stack.pixels.dtype)
        if stack.ranges is not None:
            stack.ranges["floor"] = np.nan_to_num(floors, posinf=0).ravel()
        floors[np.isinf(floors)] = 1  # for an image that is all zero
        return stack.with_intensities(Log(floors).apply(stack.pixels, stack.pixels), owned=True)

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return ScaleEffect.OFFSET if effect is ScaleEffect.FACTOR else ScaleEffect.OTHER


def integer_floor(
    full_scale: float, curve: Curve | None, fitted_floor: float | None = None, pixels: Array | None = None
) -> float:
    """What an integer zero counts as under the log: half a step, through the `curve` to linear light if there is one.

    Pixels of another type than a model's own take its `fitted_floor`, so that the same picture gives the same rows.
    They do not if their own steps are finer, since that would clip their shadows.

    >>> integer_floor(1000, None, 0.005, np.array([0, 10, 30])), integer_floor(1000, None, 0.005, np.array([0, 2, 3]))
    (0.005, 0.0005)
    """
    floor = _half_step(1 / full_scale, curve)
    if not fitted_floor:
        return floor
    if floor < fitted_floor and pixels is not None:
        step = np.gcd.reduce(pixels.flat[:: pixels.size // 256 | 1])  # a few usually settle it
        if step != 1:
            step = np.gcd.reduce(pixels, axis=None)
        floor = _half_step(int(step) / full_scale, curve) if step else fitted_floor
    return min(floor, fitted_floor)


def _half_step(step: float, curve: Curve | None) -> float:
    if curve is None:
        return step / 2
    return float(curve(np.full((1, 3), step / 2)).mean()) or step**2 / 2


def _half_of_smallest(images: Array) -> Array:
    """Half of each image's smallest positive value, in a shape that broadcasts; infinite if it has none."""
    smallest: Array = np.min(images, axis=tuple(range(1, images.ndim)), keepdims=True, where=images > 0, initial=np.inf)
    return smallest / 2


def _checked_intensities(stack: Stack, origin: Origin) -> Stack:
    """The converted stack. A negative channel is refused even if its luma is positive."""
    if not stack.conversion.steps:
        _refuse_negative(stack, origin)
        return stack.converted()
    stack = stack.converted()
    _refuse_negative(stack, origin)
    return stack


def _refuse_negative(stack: Stack, origin: Origin) -> None:
    if stack.pixels.dtype.kind not in "if":
        return
    negative = stack.pixels < 0
    if stack.valid is not None:
        negative &= stack.valid[..., None]
    if negative.any():
        name = origin.names()[negative.reshape(len(negative), -1).any(axis=1).argmax()]
        raise PatchwhiteError(f"{name} has negative values, which have no log: turn log off, or set nodata")
