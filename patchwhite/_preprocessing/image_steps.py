"""The steps that need more of an image than a patch holds."""

from dataclasses import dataclass, field, replace

import numpy as np

from patchwhite._arrays import Array, joined
from patchwhite._moments import Moments
from patchwhite._preprocessing.resample import Shrinking
from patchwhite._preprocessing.stack import Origin, ReadingStep, Stack
from patchwhite._preprocessing.step import LinearStep, ScaleEffect


@dataclass(frozen=True)
class ImageStep(ReadingStep):
    """A step on one whole image, or frame, at a time."""

    def apply(self, image: Array) -> Array:
        """An image of the same shape, from (h, w, c) intensities that it may change.

        Pixels that are not data come in as NaN, and whatever comes out not finite is no data.
        """
        raise NotImplementedError

    def read(self, stack: Stack, origin: Origin) -> Stack:
        stack = stack.converted(fill=np.nan)
        frames = stack.pixels.reshape(-1, *stack.pixels.shape[-3:])
        frames_per_image = len(frames) // len(stack.pixels)
        names, made = origin.names(), []
        for place, frame in enumerate(frames):
            result = self._apply_to(frame, names[place // frames_per_image])
            made.append(result[None].astype(frames.dtype, copy=len(frames) > 1))  # before the next can overwrite it
        values = joined(made).reshape(*stack.pixels.shape[:-1], -1)
        stack = stack.with_intensities(values)
        finite = np.isfinite(values)
        if finite.all():
            return stack
        valid = np.asarray(finite.all(axis=-1))
        return replace(stack, valid=valid if stack.valid is None else valid & stack.valid)

    def _apply_to(self, image: Array, name: str) -> Array:
        return self.apply(image)


@dataclass(frozen=True)
class Downscale(ReadingStep, LinearStep, setting="downscale"):
    """Shrink each image. Its values keep their meaning, so a model may be applied to images of any `downscale`."""

    downscale: float
    resample: str

    def shrinking(self, extent: tuple[int, ...], rows: slice | None) -> Shrinking:
        """What makes these rows, or else all, of an image of this stored extent."""
        return Shrinking.of(self.resample, self.downscale, extent[-2:], rows)

    def read(self, stack: Stack, origin: Origin) -> Stack:
        stack, shrinking = stack.converted(), self.shrinking(origin.extent, origin.rows)
        height = shrinking.stored_rows.stop - shrinking.stored_rows.start
        valid = None if stack.valid is None else shrinking.valid(stack.valid[..., :height, :])
        return replace(stack, pixels=shrinking(stack.pixels[..., :height, :, :]), valid=valid)

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return effect


@dataclass(frozen=True)
class Standardize(ReadingStep, setting="standardize"):
    """Bring each channel of each image to mean 0 and variance 1, over its valid pixels. A flat one becomes 0."""

    needs_neighbours = False

    of_image: Moments | None = field(default=None, compare=False)
    """The moments of a large image's channels, once it has been scanned."""

    def read(self, stack: Stack, origin: Origin) -> Stack:
        stack = stack.converted()
        if self.of_image is None:
            for planes in np.moveaxis(stack.pixels, -1, 0):
                _standardize(planes, stack.valid)
        elif self.of_image.count:
            mean, deviation = self.of_image.mean, np.sqrt(self.of_image.scatter.diagonal() / self.of_image.count)
            divisors = _infinite_if_flat(deviation, mean, stack.pixels.dtype)
            np.divide(stack.pixels - mean, divisors, out=stack.pixels, casting="same_kind")
        return stack

    @property
    def needs_scan(self) -> bool:
        return self.of_image is None

    def measure(self, stack: Stack, origin: Origin) -> Moments:
        values = stack.intensities() if stack.valid is None else stack.intensities()[stack.valid]
        if not values.size:
            return Moments.none()
        return Moments.of_matrix(values.reshape(-1, values.shape[-1]), np.float64, workers=1)

    def knowing(self, measures: list[Moments]) -> Standardize:
        return Standardize(sum(measures, Moments.none()))

    def effect_after(self, effect: ScaleEffect) -> ScaleEffect:
        return ScaleEffect.OTHER if effect is ScaleEffect.OTHER else ScaleEffect.GONE


def _standardize(planes: Array, valid: Array | None) -> None:
    """In place, for one channel of (n, *extent) images."""
    extent = tuple(range(1, planes.ndim))
    counts = planes[0].size if valid is None else np.maximum(valid.sum(axis=extent), 1)

    def average(values: Array) -> Array:
        values = values if valid is None else values * valid
        means: Array = values.sum(axis=-1).sum(axis=extent[:-1], dtype=np.float64) / counts
        return np.expand_dims(means.astype(planes.dtype), extent)

    mean = average(planes)
    planes -= mean
    planes -= average(planes)  # what rounding left of a large offset
    planes /= _infinite_if_flat(np.sqrt(average(np.square(planes))), mean, planes.dtype)


def _infinite_if_flat(deviation: Array, mean: Array, dtype: np.dtype) -> Array:
    """What to divide by, so that a channel that varies by rounding alone becomes 0."""
    return np.where(deviation <= np.finfo(dtype).eps * np.abs(mean), np.inf, deviation)
