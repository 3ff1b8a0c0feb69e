"""From stored pixels to the rows that PCA sees, as one value: `Preprocessing`. Nothing here opens a file."""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from patchwhite._arrays import Array, Curve, Shape, Values, transposed
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments
from patchwhite._preprocessing.image_steps import Downscale
from patchwhite._preprocessing.patch_steps import Contrast, LinearPatchStep, PatchStep, RemoveMean, Window
from patchwhite._preprocessing.pixel_steps import LinearLight
from patchwhite._preprocessing.scale import FLOAT, IntensityScale, compare_scales, default_full_scale, stated_full_scale
from patchwhite._preprocessing.stack import ReadingStep
from patchwhite._preprocessing.step import ScaleEffect, Step, effect_after, steps_of
from patchwhite._preprocessing.user_function import UserFunction
from patchwhite.settings import patch_size


@dataclass(frozen=True)
class Preprocessing:
    """The intensity scale, `nodata` and the steps. A matrix's rows go through none of it."""

    shape: Shape | None = None
    """A patch's sides and channels; None unless the rows are patches."""
    reading: tuple[ReadingStep, ...] = ()
    """The steps on images, whose result is called prepared."""
    normalizing: tuple[PatchStep, ...] = ()
    """The steps on prepared patches."""
    color: str = "gray"
    max_value: float | None = None
    nodata: float | None = None
    dtype: str = "float64"
    scale: IntensityScale | None = None
    """What a fit saw of its images. None before a fit, and for a matrix."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], shape: Shape | None = None) -> Preprocessing:
        """What these settings ask to be done to images. Without a `shape`, their channels are yet to be seen."""
        steps = steps_of(settings)
        return cls(
            reading=tuple(step for step in steps if isinstance(step, ReadingStep)),
            normalizing=tuple(step for step in steps if isinstance(step, PatchStep)),
            color=settings["color"],
            max_value=settings["max_value"],
            nodata=settings["nodata"],
            dtype=settings["dtype"],
        ).with_shape(shape or (*patch_size(settings), 1))

    def with_shape(self, shape: Shape) -> Preprocessing:
        return replace(self, shape=shape, normalizing=tuple(replace(step, shape=shape) for step in self.normalizing))

    @property
    def patch_shape(self) -> Shape | None:
        """The `shape` as users see it, without the channels if there is just one."""
        return self.shape[:-1] if self.shape and self.shape[-1] == 1 else self.shape

    def with_function(self, function: UserFunction) -> Preprocessing:
        """The same with this in place of its `preprocess` step."""
        steps = (function if isinstance(step, UserFunction) else step for step in self.reading)
        return replace(self, reading=tuple(steps))

    def find[SomeStep: Step](self, step_type: type[SomeStep]) -> SomeStep | None:
        """The step of this type, if it is on."""
        for step in (*self.reading, *self.normalizing):
            if isinstance(step, step_type):
                return step
        return None

    # The reading steps

    def reading_for(self, curve: Curve | None, floor: float | None) -> tuple[ReadingStep, ...]:
        """The reading steps for pixels whose file states this curve and, if they are integers, this log floor."""
        steps = []
        for step in self.reading:
            steps.append(step.for_pixels(curve, floor))
            if not isinstance(step, LinearLight):  # whose curve the floor has been through
                floor = None
        return tuple(steps)

    def curve_for(self, own_curve: Curve | None) -> Curve | None:
        """The way to linear light for a file that states this curve; None if linear light is not wanted."""
        step = self.find(LinearLight)
        return (own_curve or step.curve) if step else None

    @property
    def downscale(self) -> float:
        step = self.find(Downscale)
        return step.downscale if step else 1.0

    # The steps on patches

    def normalize(self, patches: Values, out: Array | None = None) -> Values:
        """Prepared (..., d) patches after the steps on them, in `out` if that is given. `patches` are not changed."""
        rows = patches
        for step in self.normalizing:
            rows = step.apply(rows, patches, out)
        if out is None or rows is out:
            return rows
        out[...] = rows
        return out

    def restore(self, normalized: Array, like: Array) -> Array:
        """The rows with the steps on patches undone. What those discarded is taken from the prepared patches `like`."""
        inputs = [like]
        for step in self.normalizing[:-1]:
            inputs.append(step.apply(inputs[-1], like))
        for step, before in reversed(list(zip(self.normalizing, inputs, strict=False))):
            normalized = step.invert(normalized, before, like)
        return normalized

    def normalize_moments(self, raw: Moments) -> Moments:
        """The moments of the normalized patches from those of the prepared ones. Every step must be linear."""
        scatter = self.normalize(transposed(self.normalize(np.asarray(raw.scatter))))
        return Moments(raw.count, self.normalize(raw.mean[None])[0], scatter)

    def fold(self, matrix: Array) -> Array:
        """A (k, d) matrix for normalized rows, as one for rows that are yet to go through the linear steps."""
        for step in self._foldable_steps_backwards():
            matrix = step.fold(matrix)
        return matrix

    def preimage(self, mean: Array) -> Array:
        """A (d,) row that the steps in `fold` turn into this mean of normalized rows."""
        for step in self._foldable_steps_backwards():
            mean = step.preimage(mean)
        return mean

    def _foldable_steps_backwards(self) -> Iterable[LinearPatchStep]:
        for step in reversed(self.normalizing):
            if isinstance(step, LinearPatchStep):
                yield step
            elif not step.keeps_zero_mean:  # the caller does this step, and the earlier ones cannot come after it
                return

    @property
    def null_directions(self) -> int:
        """How many directions are known to be left without variance."""
        removal = self.find(RemoveMean)
        return removal.n_means if removal else 0

    def clear_null_directions(self, matrix: Array) -> Array:
        """The matrix with no part of any row along a patch's mean, if normalized patches have none."""
        removal = self.find(RemoveMean)
        if removal is None:
            return matrix
        later = self.normalizing[self.normalizing.index(removal) + 1 :]
        return removal.fold(matrix) if all(step.keeps_zero_mean for step in later) else matrix

    def mean_weights(self, size: int) -> Array:
        """(channels, d): the weights that add up each channel of a normalized row, as it was before any window."""
        channels = self.shape[-1] if self.shape else 1
        marks = np.tile(np.eye(channels), size // channels)
        window = self.find(Window)
        if window is None:
            return marks
        return np.asarray(np.divide(marks, window.weights, out=np.zeros_like(marks), where=window.weights != 0))

    def removed_level(self) -> Array | float | None:
        """How large a mean was taken out of each feature; None for a matrix, where that is not known.

        The pixels were rounded while they still had that mean, so it counts toward their rounding.
        """
        if self.scale is None:
            return None
        level = self.scale.level.typical if self.find(RemoveMean) and not self.find(Contrast) else 0.0
        window = self.find(Window)
        return level * window.weights if window else level

    # The intensity scale

    @cached_property
    def ignores_scale(self) -> bool:
        """Whether the steps do away with any factor on an image."""
        return effect_after((*self.reading, *self.normalizing)) is ScaleEffect.GONE

    @property
    def reference_scale(self) -> IntensityScale:
        """The scale that other images must be on. Usually it is that of the fitted ones.

        Under `linear` and `log` with mean removal, the brightness of linear files such as van Hateren's leaves no
        trace in the model. Other images must then just be in 0-1, for their curves.
        """
        assert self.scale
        after_decoding = [step for step in (*self.reading, *self.normalizing) if not isinstance(step, LinearLight)]
        if self.scale.own_curves and effect_after(after_decoding) is ScaleEffect.GONE:
            return replace(self.scale, low=0, high=1)
        return self.scale

    @property
    def has_unit_scale(self) -> bool:
        """Whether 1 was the white of the images that were read, so that any picture of a known depth can join them."""
        scale = self.reference_scale
        low, high = scale.low or 0, scale.high
        if high is None or self.ignores_scale:
            return True
        return low > -0.1 and high <= 2 and (high > 0.25 or self.max_value is not None)

    def full_scale_for(self, kind: str) -> float | None:
        """What puts pixels of this type on the scale of the images that were read; None unless the type tells."""
        assert self.scale
        fitted = self.scale.full_scales
        of_same_dtype = {value for each, value in fitted.items() if each.partition("/")[0] == kind}
        if len(of_same_dtype) > 1:
            return None
        if kind in fitted:
            return fitted[kind]
        if of_same_dtype:
            return of_same_dtype.pop()
        if stated_full_scale(kind) or self.ignores_scale:
            return default_full_scale(kind) if self.has_unit_scale else None
        if self.max_value:
            return self.max_value
        return 1.0 if kind == FLOAT else None

    def merged(self, other: Preprocessing) -> Preprocessing:
        """The preprocessing of two fits together. It raises unless they agree in every step and in their scale."""
        require_same("kind of data", *("images" if each.scale else "matrix" for each in (self, other)))
        require_same("color", self.color, other.color)
        require_same("patch_size and channels", self.shape, other.shape)
        if self.scale is None or other.scale is None:
            return self
        require_same_steps((*self.reading, *self.normalizing), (*other.reading, *other.normalizing))
        same_reach = (
            self.ignores_scale or compare_scales(self.reference_scale.reach, other.reference_scale.reach) == "same"
        )
        if not (same_reach and self.scale.agrees_with(other.scale)):
            raise PatchwhiteError(
                f"the models are on different intensity scales ({self.scale}; {other.scale}): "
                "fit them with a max_value that brings both to one"
            )
        # What describes the files of just one fit is not the merged model's.
        merged = replace(
            self,
            max_value=self.max_value if self.max_value == other.max_value else None,
            nodata=self.nodata if self.nodata == other.nodata else None,
            scale=self.scale.merged(other.scale),
        )
        function = other.find(UserFunction)
        return merged.with_function(function) if function and callable(function.preprocess) else merged


def require_same(what: str, ours: object, theirs: object, remedy: str = "fit them alike") -> None:
    """Raise if two models that are to be merged differ in this."""
    if ours != theirs:
        raise PatchwhiteError(f"the models differ in {what}, {reprlib.repr(ours)} and {reprlib.repr(theirs)}: {remedy}")


def require_same_steps(ours: Iterable[Step], theirs: Iterable[Step]) -> None:
    our_steps, their_steps = ({step.setting: step for step in steps} for steps in (ours, theirs))
    for name in our_steps | their_steps:
        one, other = our_steps.get(name), their_steps.get(name)
        if one != other:
            if isinstance(one, UserFunction) and isinstance(other, UserFunction):
                one.require_same(other)
            raise PatchwhiteError(f"the models differ in {name}, {one or 'off'} and {other or 'off'}: fit them alike")
