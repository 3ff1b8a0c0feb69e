"""Which axis of an array is which. Where the shape allows two readings, the user is asked."""

import math
from collections.abc import Sequence

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite.settings import Settings

CHOICES = {3: "NHW, HWN, HWC or CHW", 4: "NHWC, NCHW or HWCN"}
FLAT_WIDTHS = {3072: (-1, 3, 32, 32), 784: (-1, 28, 28)}  # as CIFAR and MNIST are handed out
LEGEND = "N images, H height, W width, C channels"


def axes_of(name: str, shape: Sequence[int], settings: Settings, *, matlab: bool = False) -> str:
    """The layout of an array: from the `axes` setting, or else from its shape."""
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise PatchwhiteError(f"{name} has shape {tuple(shape)}: images need 2 to 4 axes, none of them empty")
    if len(shape) == 2:
        if shape[1] in FLAT_WIDTHS and shape[0] >= 10_000 and settings["axes"] != "HW":
            raise PatchwhiteError(
                f"the shape {tuple(shape)} of {name} looks like one flattened image in each row: "
                f"reshape it to {FLAT_WIDTHS[shape[1]]}, or set axes to HW if it is one image"
            )
        return "HW"
    given, bands = settings["axes"], settings["color"] == "bands"
    if given and len(given) == len(shape):
        return given
    guess = _four(shape, bands) if len(shape) == 4 else (_matlab if matlab else _three)(shape, bands)
    if guess and not given:
        return guess
    fault = f"does not fit axes '{given}'" if given else "is ambiguous"
    raise PatchwhiteError(f"the shape {tuple(shape)} of {name} {fault}: set axes to {CHOICES[len(shape)]} ({LEGEND})")


def _three(shape: Sequence[int], bands: bool) -> str | None:
    first, middle, last = shape
    if last in (1, 3) or (last == 4 and middle != 4) or (bands and last < min(first, middle)):
        return "HWC"
    if bands:
        return "CHW" if first < min(middle, last) else None
    could_be_last = last < min(first, middle) or first == middle != last
    return None if could_be_last or first == 3 else "NHW"


def _matlab(shape: Sequence[int], bands: bool) -> str | None:
    """MATLAB stacks images and channels alike along the third axis."""
    first, middle, last = shape
    if first != middle == last:
        return None  # as a stack saved from Python would be
    return "HWC" if bands else None if last == 3 else "HWN"


def _four(shape: Sequence[int], bands: bool) -> str | None:
    places = {"NHWC": 3, "NCHW": 1, "HWCN": 2}
    fitting = [axes for axes, place in places.items() if shape[place] in (1, 3)]
    if not fitting and (bands or shape[3] == 4):
        fitting = [axes for axes in ("NHWC", "NCHW") if shape[places[axes]] < shape[2]]
    return fitting[0] if len(fitting) == 1 else None


def arranged_shape(shape: Sequence[int], axes: str) -> tuple[int, int, int, int]:
    """Images, height, width and channels. A letter that repeats counts as one axis."""
    images, height, width, channels = (
        math.prod(length for length, axis in zip(shape, axes, strict=True) if axis == letter) for letter in "NHWC"
    )
    return images, height, width, channels


def arrange(array: Array, axes: str) -> Array:
    """The array as (n, h, w, c).

    >>> import numpy as np
    >>> arrange(np.zeros((5, 6, 10)), "HWN").shape
    (10, 5, 6, 1)
    """
    order = sorted(range(len(axes)), key=lambda place: "NHWC".index(axes[place]))
    return array.transpose(order).reshape(arranged_shape(array.shape, axes))


def turned_size(height: int, width: int, orientation: object) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def upright(pixels: Array, orientation: object) -> Array:
    """(n, h, w, c) pixels as a viewer shows them, by their EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels[:, :, ::-1] if orientation in (2, 3, 6, 7) else pixels
