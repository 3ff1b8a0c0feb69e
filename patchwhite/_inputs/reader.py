"""From a batch of a catalog's images to a stack that has been through the reading steps."""

from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._formats.source import Layout, Region, Stored
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.on_error import OnError
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.pixel_steps import Log, integer_floor
from patchwhite._preprocessing.resample import shrunk_extents
from patchwhite._preprocessing.scale import measure_ranges, pixel_type, stated_full_scale
from patchwhite._preprocessing.stack import ReadingStep, Stack
from patchwhite._preprocessing.step import ScaleEffect, effect_after


@dataclass(frozen=True)
class ImageReader:
    """How one job reads its images."""

    preprocessing: Preprocessing
    colors: int
    """How many channels `color` gives. A step may change that."""
    full_scales: dict[str, float]
    """For each pixel type, the stored value that becomes 1."""
    on_error: OnError
    fitted: Preprocessing | None
    """The model's preprocessing, if one is applied."""
    has_min_contrast: bool = False
    has_epsilon: bool = False
    """Whether these are set. They are in the units of prepared patches, and of normalized ones."""

    @property
    def channels(self) -> int:
        """How many channels the prepared images have."""
        assert self.preprocessing.shape
        return self.preprocessing.shape[-1]

    def extents(self, stored: Array) -> Array:
        """The (..., axes) extents of images as they are sampled, from those that they are stored in."""
        return shrunk_extents(stored, self.preprocessing.downscale)

    def steps_for(self, layout: Layout) -> tuple[ReadingStep, ...]:
        """The reading steps as they apply to images of this layout."""
        preprocessing = self.preprocessing
        if not preprocessing.reading:
            return ()
        floor = self._integer_floor(layout) if preprocessing.find(Log) and layout.dtype.kind != "f" else None
        return preprocessing.reading_for(layout.curve, floor)

    def ignores_scale_of(self, layout: Layout) -> bool:
        """Whether the steps do away with any factor on an image of this layout. That may depend on its own curve."""
        return effect_after((*self.steps_for(layout), *self.preprocessing.normalizing)) is ScaleEffect.GONE

    def settings_in_intensities(self, layout: Layout) -> list[str]:
        """The settings whose meaning depends on which stored value of such an image becomes 1."""
        reading = self.steps_for(layout)
        steps = (*reading, *self.preprocessing.normalizing)
        meets = {step.setting: steps[:place] for place, step in enumerate(steps) if step.takes_unit_scale}
        if self.has_min_contrast:
            meets["min_contrast"] = reading
        if self.has_epsilon:
            meets["epsilon"] = steps
        return [name for name, earlier in meets.items() if effect_after(earlier) is ScaleEffect.FACTOR]

    def needs_single_files(self, layout: Layout) -> bool:
        """Whether the log floor of such a file depends on its own pixels, as it does under a model."""
        return bool(self.fitted) and any(isinstance(step, Log) and step.of_integers for step in self.steps_for(layout))

    def read(self, batch: Batch) -> Stack:
        """The batch's whole images, after all the reading steps."""
        return self.prepare(batch, batch.read(), self.steps_for(batch.source.layout))

    def prepare(
        self,
        batch: Batch,
        stored: Stored,
        steps: tuple[ReadingStep, ...],
        region: Region | None = None,
        rows: slice | None = None,
    ) -> Stack:
        """Stored pixels after these steps. If they are only a `region` of an image, `rows` is as in `Origin`."""
        stack = self._as_stack(batch, stored, region)
        if steps:
            stack = stack.with_padding_as_holes()
        for step in steps:
            if self.fitted and isinstance(step, Log) and step.of_integers:
                step = replace(step, floor=self._integer_floor(batch.source.layout, stack.pixels))
            stack = step.read(stack, batch.origin(rows))
        return stack

    def _integer_floor(self, layout: Layout, pixels: Array | None = None) -> float:
        kind = pixel_type(layout.dtype, layout.full_scale)
        fitted_floor = self.fitted.scale.floor_for(kind) if self.fitted and self.fitted.scale else None
        return integer_floor(self.full_scales[kind], self.preprocessing.curve_for(layout.curve), fitted_floor, pixels)

    def _as_stack(self, batch: Batch, stored: Stored, region: Region | None) -> Stack:
        source, layout = batch.source, batch.source.layout
        pixels = stored.pixels
        if self.preprocessing.color == "bands":
            pixels = pixels[..., : layout.shape[-1]]
        elif stored.alpha:
            pixels = pixels[..., :-1]
        valid = _valid_pixels(stored, pixels, self.preprocessing.nodata)
        if source.mask:
            usable = batch.usable(region)
            valid = usable if valid is None else valid & usable
        kind = pixel_type(layout.dtype, layout.full_scale)
        full_scale, ranges = self.full_scales[kind], None
        if full_scale != stated_full_scale(kind):
            ranges = measure_ranges(pixels, valid, full_scale, batch.images)  # padding is zero, which tells nothing
        conversion = Conversion(self.colors, self.preprocessing.dtype, full_scale)
        return Stack(pixels, valid, conversion, batch.images, ranges=ranges, padded=stored.padded)


def _valid_pixels(stored: Stored, pixels: Array, nodata: float | None) -> Array | None:
    """Where every channel is data; None if that is everywhere."""
    tests = [] if stored.valid is None else [stored.valid[..., None]]
    if stored.alpha:
        tests.append(stored.pixels[..., -1:] != 0)
    if pixels.dtype.kind == "f":
        tests.append(np.isfinite(pixels))
    if nodata is not None:
        with np.errstate(over="ignore"):
            tests.append(pixels != nodata)
    planes = [plane for test in tests if not test.all() for plane in np.moveaxis(test, -1, 0)]
    return np.asarray(np.logical_and.reduce(planes)) if planes else None
