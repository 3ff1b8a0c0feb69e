"""Which stored value means 1: what a fit records of that, and the one test of whether other pixels agree."""

import math
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Literal

import msgspec
import numpy as np

from patchwhite._arrays import Array, Shape

SCALE_GAP = 8  # 12 bits in 16 are 16 times too dark, even if they fill only half their range
SPARSE_SHARE = 1 / 16  # of an image's values: if fewer are data other than zero, it is sparse
EXTRA_VALUES = 64  # that are looked at in a sparse image
FLOAT = "float"
HOW_TO_SCALE = (
    "the stored value that should become 1.0 (255 for floats in 0-255, 4095 for 12 bits in 16, 1 to leave them)"
)
RANGE = np.dtype(  # what is seen of one image's intensities, before any step
    [
        ("image", "i8"),
        ("low", "f8"),
        ("high", "f8"),
        ("below_zero", "f8"),  # as `power_below_zero` gives it for the values that are not zero
        ("whole", "?"),  # whether floats are whole numbers, or 16-bit values are widened 8-bit ones
        ("floor", "f8"),  # what a zero became under the log, if the image decided that
    ]
)


@cache
def pixel_type(dtype: np.dtype, declared: float | None = None) -> str:
    """The name of a type of pixel, with the full scale that its file declares if that is not the usual one.

    >>> pixel_type(np.dtype(">u2"), 4095), pixel_type(np.dtype("u1"), 255), pixel_type(np.dtype("f4"))
    ('uint16/4095', 'uint8', 'float')
    """
    name = FLOAT if dtype.kind == "f" else dtype.name
    return name if declared in (None, default_full_scale(name)) else f"{name}/{declared:.0f}"


@cache
def stated_full_scale(kind: str) -> float | None:
    """The full scale of a pixel type that leaves no doubt. 16 bits may hold any depth, and floats any range."""
    _, _, declared = kind.partition("/")
    return float(declared) if declared else {"uint8": 255.0, "bool": 1.0}.get(kind)


def default_full_scale(kind: str) -> float:
    """The stored value that becomes 1, where nothing but the pixel type tells."""
    return stated_full_scale(kind) or (65535.0 if kind == "uint16" else 1.0)


def measure_ranges(pixels: Array, valid: Array | None, full_scale: float, images: Array) -> Array:
    """A RANGE record for each of some (n, ..., channels) images, from a lattice of about a thousand of its pixels.

    Zeros and pixels that are not data tell nothing of the scale. If an image's lattice holds little else, as when it
    misses a narrow strip of data, the whole image is searched for more values.
    """
    lattice = (slice(None), *(slice(length // 64, None, max(length // 32, 7)) for length in pixels.shape[1:-1]))
    few = pixels[lattice].astype(np.float64)
    if valid is not None:
        few[~valid[lattice]] = 0
    few = few.reshape(len(few), -1)
    ranges = _ranges_of(few, pixels.dtype, full_scale)
    if sparse := _sparse_rows(few):
        more = _nonzero_values(pixels[sparse], None if valid is None else valid[sparse])
        ranges[sparse] = _ranges_of(np.hstack([few[sparse], more]), pixels.dtype, full_scale)
    ranges["image"] = images
    return ranges


def _sparse_rows(values: Array) -> list[int]:
    """The rows that are nearly all zeros."""
    enough = SPARSE_SHARE * values.shape[1]
    # Counting by row is slow, and needless if all the zeros together could not make one row sparse.
    n_zeros = values.size - np.count_nonzero(values)
    if n_zeros <= values.shape[1] - enough:
        return []
    sparse: list[int] = np.flatnonzero(np.count_nonzero(values, axis=1) < enough).tolist()
    return sparse


def _nonzero_values(pixels: Array, valid: Array | None) -> Array:
    """(n, EXTRA_VALUES): evenly spaced among each image's valid values that are not zero. Zeros if it has none."""
    wanted = pixels != 0
    if valid is not None:
        wanted &= valid[..., None]
    counts = np.count_nonzero(wanted.reshape(len(pixels), -1), axis=1)[:, None]
    values = np.pad(pixels[wanted], (0, 1))  # image after image; the zero gives a last, empty one a place to point at
    firsts = counts.cumsum(axis=0) - counts
    offsets = counts * np.arange(EXTRA_VALUES) // EXTRA_VALUES
    return np.where(counts > 0, values[firsts + offsets], 0)


def _ranges_of(values: Array, stored: np.dtype, full_scale: float) -> Array:
    """A RANGE record for each row of stored values, in which zero stands for what is not data."""
    steps = values if stored.kind == "f" else values / 257
    ranges = np.zeros(len(values), RANGE)
    ranges["low"] = values.min(axis=1) / full_scale
    ranges["high"] = values.max(axis=1) / full_scale
    if stored.kind != "u":
        nonzero_share = np.maximum(np.count_nonzero(values, axis=1), 1) / values.shape[1]
        ranges["below_zero"] = power_below_zero(values / full_scale) / nonzero_share
    ranges["whole"] = (steps == np.rint(steps)).all(axis=1)
    return ranges


def joined_ranges(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, RANGE), *parts], dtype=RANGE)


def compare_scales(seen: float, reference: float) -> Literal["brighter", "darker", "same"]:
    """How values of the size `seen` stand to values of the size `reference`. Zeros are on any scale.

    Images, patches and models are all held to each other by this test. Only the excuses differ.

    >>> compare_scales(255, 1), compare_scales(4095 / 65535, 0.9), compare_scales(0.2, 1)
    ('brighter', 'darker', 'same')
    """
    if 0 < SCALE_GAP * reference < seen:
        return "brighter"
    if 0 < SCALE_GAP * seen < reference:
        return "darker"
    return "same"


def power_below_zero(rows: Array) -> Array:
    """For each row, the mean square of its values' negative parts."""
    negative = np.minimum(rows, 0, dtype=np.float64)
    with np.errstate(over="ignore"):
        return np.asarray(np.vecdot(negative, negative) / rows.shape[-1])


def is_like_light(low: float, high: float) -> bool:
    """Whether values in this range are never negative, but for noise or ringing."""
    return low > -0.1 * high


@dataclass(frozen=True)
class Level:
    """The size of prepared patches' values, from a few rows of each block. Add two to merge them."""

    rows: int = 0
    power: float = 0.0
    """The mean square, summed over the rows."""
    peak: float = 0.0

    @classmethod
    def of(cls, few: Array, rows: int) -> Level:
        """The level of so many rows, judged by a `few` of them."""
        values = few.astype(np.float64).ravel()
        return cls(rows, float(values @ values) * rows / len(values), float(np.abs(values).max()))

    def __add__(self, other: Level) -> Level:
        return Level(self.rows + other.rows, self.power + other.power, max(self.peak, other.peak))

    @property
    def typical(self) -> float:
        """The root mean square."""
        return float((self.power / max(self.rows, 1)) ** 0.5)


@dataclass(frozen=True)
class IntensityScale:
    """How some images' stored pixels were turned into intensities, and what was seen of them."""

    full_scales: dict[str, float]
    """For each pixel type among the images, the stored value that became 1."""
    low: float | None
    high: float | None
    """The range of the intensities, before any step; None if it is not known."""
    floor: float | None
    """What zero became before the log, if that was the same in every image."""
    level: Level
    extent: Shape = ()
    """Of the first image."""
    own_curves: bool = False
    """Whether `linear` went by curves that the files stated, which bare pixels do not bring along."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> IntensityScale:
        """The scale whose `record` this is. It raises if that has the wrong types."""
        return msgspec.convert(record | {"full_scales": record["whites"]}, cls)

    def record(self) -> dict[str, Any]:
        """The scale in plain values, under the names that files have for them."""
        record = asdict(self)
        return {"whites": record.pop("full_scales"), **record}

    @property
    def reach(self) -> float:
        """The largest magnitude among the intensities; 0 if it is not known."""
        return max(self.high or 0, -(self.low or 0))

    @property
    def most_below_zero(self) -> float:
        """How far below zero other intensities may lie, as a root mean square, and still be on this scale.

        Noise, or patches without their means, stay within it. Images that were normalized for a network do not.
        """
        if self.low is None or self.high is None or not is_like_light(self.low, self.high):
            return math.inf
        return self.high / 4

    def shift_in(self, what: str, below_zero: float, low: float) -> str | None:
        """The message for intensities with this `power_below_zero`, if that is too much for this scale."""
        if not math.sqrt(below_zero) > self.most_below_zero:
            return None
        return (
            f"{what} are on another intensity scale than the model's: they go down to {low:.3g}, and it was fitted on "
            f"values from {self.low:.3g} to {self.high:.3g}. If they were normalized, as by torchvision's Normalize, "
            "fit on the normalized images, or whiten before normalizing. To take them as they are, set max_value to 1"
        )

    def declared_depth_of(self, kind: str) -> bool:
        """Whether files of this type declared a smaller depth, which no pixel of theirs exceeds."""
        return any(each.startswith(f"{kind}/") for each in self.full_scales)

    def floor_for(self, kind: str) -> float | None:
        """The log floor that pixels of this type take over from these images; None if they have their own."""
        return None if kind in self.full_scales else self.floor

    def agrees_with(self, other: IntensityScale) -> bool:
        """Whether the pixel types that both have were given the same full scale."""
        return all(value == other.full_scales.get(kind, value) for kind, value in self.full_scales.items())

    def merged(self, other: IntensityScale) -> IntensityScale:
        """The record of both sets of images together."""
        return IntensityScale(
            full_scales=self.full_scales | other.full_scales,
            low=min((each.low for each in (self, other) if each.low is not None), default=None),
            high=max((each.high for each in (self, other) if each.high is not None), default=None),
            floor=self.floor if self.floor == other.floor else None,
            level=self.level + other.level,
            extent=self.extent,
            own_curves=self.own_curves or other.own_curves,
        )

    def __str__(self) -> str:
        types = ", ".join(f"{kind} / {value:g}" for kind, value in self.full_scales.items())
        return types if self.high is None else f"{types}, which reach {self.high:.3g}"

    def doubt_about(self, pixels: str) -> str:
        """The message for pixels whose type does not tell how to bring them to this scale."""
        reach = "" if self.high is None else f" that reach {self.high:.3g} as read"
        return (
            f"{pixels} may be on another intensity scale than the model's, which was fitted on "
            f"{' and '.join(self.full_scales)} pixels{reach}: set max_value to {HOW_TO_SCALE}"
        )
