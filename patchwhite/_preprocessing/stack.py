"""Images on their way through the reading steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from patchwhite._arrays import Array, Curve, Shape, within
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.step import Step


@dataclass(frozen=True)
class Stack:
    """Whole images, or parts of one large image. They keep their stored type for as long as they can."""

    pixels: Array
    """(n, *extent, stored channels)"""
    valid: Array | None
    """(n, *extent), true where a pixel is data; None if all are."""
    conversion: Conversion
    """What is still to be done to the pixels."""
    images: Array
    """(n,): each image's index in the job."""
    offsets: Array | None = None
    """(n, axes): where each part begins in its image; None for whole images."""
    ranges: Array | None = None
    """A RANGE record of each image's intensities; None where their type tells."""
    owned: bool = False
    """Whether the pixels are intensities that nobody else holds."""
    padded: Array | None = None
    """(n, axes): each image's own extent, if some are padded at their ends. `valid` need not show that."""

    def intensities(self) -> Array:
        return self.conversion(self.pixels)

    def with_intensities(self, values: Array, *, owned: bool = False) -> Stack:
        """The same images with these values, which need no more conversion."""
        return replace(self, pixels=values, conversion=Conversion(values.shape[-1], self.conversion.dtype), owned=owned)

    def converted(self, fill: float = 0) -> Stack:
        """The same images as intensities that may be changed in place, with `fill` where there is no data."""
        values = self.intensities()
        if values is self.pixels and not self.owned:
            values = values.copy()
        if self.valid is not None:
            values[~self.valid] = fill
        return self.with_intensities(values, owned=True)

    def with_padding_as_holes(self) -> Stack:
        """The same images, with `valid` false wherever they are padded."""
        if self.padded is None:
            return self
        inside = within(self.padded, self.pixels.shape[1:-1])
        return replace(self, valid=inside if self.valid is None else inside & self.valid)

    def without_border(self, border: int) -> Stack:
        """The same images, with so many pixels at each edge marked as no data."""
        if not border:
            return self
        inside = np.zeros(self.pixels.shape[:-1], bool)
        inside[..., border:-border, border:-border] = True
        return replace(self, valid=inside if self.valid is None else inside & self.valid)

    def positions_of(self, places: Array) -> Array:
        """The job's positions of patches whose places in this stack are given, as rows of index and first pixel."""
        positions = places.copy()
        # One image is the usual case, and filling a column is quicker than looking up each row.
        positions[:, 0] = self.images if len(self.images) == 1 else self.images[places[:, 0]]
        if self.offsets is not None:
            positions[:, 1:] += self.offsets[places[:, 0]]
        return positions

    def places_of(self, positions: Array) -> Array:
        """The reverse of `positions_of`, for whole images or a single part."""
        places = positions.copy()
        places[:, 0] = np.searchsorted(self.images, positions[:, 0])
        if self.offsets is not None:
            places[:, 1:] -= self.offsets
        return places


class Origin(NamedTuple):
    """What a step may need to know of where a stack came from."""

    names: Callable[[], list[str]]
    """Gives each image's name."""
    extent: Shape
    """Of each whole image, as it is stored."""
    rows: slice | None
    """If the stack is a band of an image, the rows that are wanted of the image as it is sampled."""


@dataclass(frozen=True)
class ReadingStep(Step):
    """A step that comes before patches are cut. New ones derive from `PixelStep` or `ImageStep`."""

    stage = "read"
    needs_neighbours: ClassVar[bool] = True
    """Whether a pixel's result depends on other pixels even after a scan, so that a patch cannot be read alone."""

    def read(self, stack: Stack, origin: Origin) -> Stack:
        """The stack after this step."""
        raise NotImplementedError

    def for_pixels(self, curve: Curve | None, floor: float | None) -> ReadingStep:
        """The step as it applies to pixels whose file states this curve, and whose zero counts as this `floor`.

        The floor is None unless they are still the integers that were stored.
        """
        return self

    @property
    def needs_scan(self) -> bool:
        """Whether an image that is read in slabs must first be gone through, for `measure` and `knowing`."""
        return False

    def measure(self, stack: Stack, origin: Origin) -> Any:
        """What the step must know of this part of an image."""
        raise NotImplementedError

    def knowing(self, measures: list[Any]) -> ReadingStep:
        """The step for any part of the image whose parts gave these measures."""
        raise NotImplementedError
