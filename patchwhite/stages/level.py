"""The intensity scale of raw data, to tell when a model meets data on another one."""

from dataclasses import dataclass

import numpy as np

from patchwhite.arrays import Array, peek
from patchwhite.errors import PatchwhiteError

WILD = 10  # 12 bits in 16 are 16 times too dark; a dim photograph still has bright spots


@dataclass(frozen=True)
class Level:
    """Estimated from a few rows of each block. Add two to merge them."""

    rows: int = 0
    power: float = 0.0
    """The mean square, summed over the rows."""
    peak: float = 0.0

    @classmethod
    def of(cls, block: Array) -> "Level":
        few = peek(block).astype(np.float64).ravel()
        return cls(len(block), float(few @ few) * len(block) / len(few), float(np.abs(few).max()))

    @classmethod
    def of_image(cls, image: Array, valid: Array | None) -> "Level":
        pixels = peek(image, 64) if valid is None else peek(image, 64)[peek(valid, 64)]
        return cls.of(pixels.reshape(1, -1)) if pixels.size else cls()

    def __add__(self, other: "Level") -> "Level":
        return Level(self.rows + other.rows, self.power + other.power, max(self.peak, other.peak))

    @property
    def typical(self) -> float:
        """The root mean square."""
        return float(np.sqrt(self.power / max(self.rows, 1)))

    def dwarfs(self, other: "Level") -> bool:
        return self.typical > WILD * other.typical > 0 and self.peak > WILD * other.peak


def check_same_scale(fitted: Level, met: Level, *, whole_images: bool, deep: bool = False) -> None:
    """Refuse data on a wildly different scale than the model's.

    A few patches may honestly be far darker or brighter than the rest. So they are refused only across
    the divide between 0-1 data and counts, and for being dark only when there are many. `deep` ones are
    16-bit integers, which may hold any depth.
    """
    brighter, darker = met.dwarfs(fitted), fitted.dwarfs(met)
    if not whole_images:
        brighter = brighter and met.typical > max(1, WILD * fitted.peak)
        darker = darker and met.rows >= 100 and (deep or (met.peak <= 1 and fitted.typical > WILD))
    if brighter or darker:
        remedy = "Set max_value to" if whole_images else "Give patches as floats, divided by their max_value:"
        raise PatchwhiteError(
            f"these data are on another intensity scale than the model's: as read, their values reach "
            f"{met.peak:.3g}, and it was fitted on values up to {fitted.peak:.3g}. {remedy} the stored value that "
            "should become 1.0 (255 for floats in 0-255, 4095 for 12 bits in 16, 1 if the model saw unscaled values)"
        )
