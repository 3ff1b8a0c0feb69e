"""The steps that normalize each patch."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from patchwhite._arrays import Array, Shape, Values, namespace_of
from patchwhite._errors import PatchwhiteError
from patchwhite._preprocessing.step import LinearStep, ScaleEffect, Step
from patchwhite.stages.normalize import patch_means, patch_variances, subtract_mean, window_weights


@dataclass(frozen=True)
class PatchStep(Step):
    """A step on (..., d) rows whose channels vary fastest."""

    stage = "normalize"
    keeps_zero_mean: ClassVar[bool] = False
    """Whether a row without a mean still has none afterwards."""
    shape: Shape = field(default=(), kw_only=True)
    """A patch's sides and channels."""

    def apply(self, rows: Values, raw: Values, out: Values = None) -> Values:
        """The rows after this step, by a formula that NumPy and torch both understand.

        `namespace_of(rows)` has their functions. Most steps can ignore the other two arguments:

        - `raw` are the same patches before any step on patches. They tell how much of `rows` is only rounding.
        - `out` spares memory, if it is not None. It may be `rows` itself, so only the last operation may write there.
        """
        raise NotImplementedError

    def invert(self, rows: Array, before: Array, raw: Array) -> Array:
        """The rows with this step undone. What it discarded is taken from `before`, an earlier input of it."""
        raise PatchwhiteError(f"this model's step {self.setting} cannot be undone, so no patch can be restored")

    def check(self) -> None:
        """Raise if the step does not suit patches of this shape."""


@dataclass(frozen=True)
class LinearPatchStep(PatchStep, LinearStep):
    """A step that is a matrix, and so can be folded into the moments and the whitening."""

    def fold(self, matrix: Array) -> Array:
        """The (k, d) matrix that gives from this step's input what `matrix` gives from its output."""
        raise NotImplementedError

    def preimage(self, row: Array) -> Array:
        """A (d,) row that this step, and each linear step before it, can turn into `row`."""
        raise NotImplementedError


def _count_means(remove_mean: str, shape: Shape) -> int:
    return shape[-1] if remove_mean == "channel" else 1


@dataclass(frozen=True)
class RemoveMean(LinearPatchStep, setting="remove_mean"):
    """Subtract one mean for each patch, or one for each of its channels."""

    remove_mean: str

    @classmethod
    def is_on(cls, value: object) -> bool:
        return value != "none"

    @property
    def n_means(self) -> int:
        return _count_means(self.remove_mean, self.shape)

    def apply(self, rows: Values, raw: Values, out: Values = None) -> Values:
        return subtract_mean(rows, self.n_means, out)

    def invert(self, rows: Array, before: Array, raw: Array) -> Array:
        return np.asarray(rows + patch_means(before, self.n_means))

    def fold(self, matrix: Array) -> Array:
        return np.asarray(subtract_mean(matrix, self.n_means))

    def preimage(self, row: Array) -> Array:
        return row

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return ScaleEffect.GONE if effect is ScaleEffect.OFFSET else effect


@dataclass(frozen=True)
class Contrast(PatchStep, setting="contrast"):
    """Divide each patch by sqrt(its variance + contrast). Where that is 0, the patch becomes 0."""

    keeps_zero_mean = True

    contrast: float
    ddof: int
    remove_mean: str

    def apply(self, rows: Values, raw: Values, out: Values = None) -> Values:
        xp = namespace_of(rows)
        squares = self._squared_divisors(rows, raw)
        # Masked before the root as well as after, or a flat patch's gradient would be NaN.
        factors = xp.where(squares == 0, 0, 1 / xp.sqrt(xp.where(squares == 0, 1, squares)))
        return xp.multiply(rows, factors, out=out)

    def invert(self, rows: Array, before: Array, raw: Array) -> Array:
        return np.asarray(rows * np.sqrt(self._squared_divisors(before, raw)))

    def check(self) -> None:
        if np.prod(self.shape) <= self.ddof:
            raise PatchwhiteError("with contrast, ddof must be below the number of values in a patch")

    @property
    def takes_unit_scale(self) -> bool:
        return self.contrast > 0

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return ScaleEffect.GONE if effect is ScaleEffect.FACTOR and self.contrast == 0 else ScaleEffect.OTHER

    def _squared_divisors(self, rows: Values, raw: Values) -> Values:
        # In a flat patch, the first pixel is as large as any.
        level = namespace_of(raw).amax(abs(raw[..., : self.shape[-1]]), axis=-1, keepdims=True)
        return patch_variances(rows, _count_means(self.remove_mean, self.shape), self.ddof, level) + self.contrast


@dataclass(frozen=True)
class Window(LinearPatchStep, setting="window"):
    """Multiply each patch by fixed weights."""

    window: Any
    """A name, or nested lists."""
    remove_mean: str

    @cached_property
    def weights(self) -> Array:
        """(d,)"""
        return window_weights(self.window, self.shape)

    def apply(self, rows: Values, raw: Values, out: Values = None) -> Values:
        xp = namespace_of(rows)
        return xp.multiply(rows, xp.asarray(self.weights, dtype=rows.dtype, device=rows.device, copy=True), out=out)

    def invert(self, rows: Array, before: Array, raw: Array) -> Array:
        inside = self.weights != 0
        return np.asarray(np.divide(rows, self.weights, out=before.astype(rows.dtype), where=inside))

    def check(self) -> None:
        window_weights(self.window, self.shape)

    def fold(self, matrix: Array) -> Array:
        return np.asarray(matrix * self.weights)

    def preimage(self, row: Array) -> Array:
        inside = self.weights != 0
        unweighted: Array = np.divide(row, self.weights, out=np.zeros_like(row), where=inside)
        if self.remove_mean == "none":
            return unweighted
        # Where the window is zero, any values will do that leave the row without a mean of its own.
        n_means = _count_means(self.remove_mean, self.shape)
        outside = patch_means((~inside).astype(float)[None], n_means)
        fill = np.divide(patch_means(unweighted[None], n_means), outside, out=np.zeros_like(outside), where=outside > 0)
        return np.where(inside, unweighted, -fill[0])

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return effect if effect is ScaleEffect.FACTOR else ScaleEffect.OTHER
