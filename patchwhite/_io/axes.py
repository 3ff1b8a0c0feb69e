"""Which axis of an array is which. Where the shape allows two readings, the user is asked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from patchwhite._arrays import Array, Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._io.source import File, Layout, ReadOptions, Region, Stored, run_of

CHOICES = {3: "NHW, HWN, HWC or CHW", 4: "NHWC, NCHW or HWCN"}
FLAT_WIDTHS = {3072: (-1, 3, 32, 32), 784: (-1, 28, 28)}  # as CIFAR and MNIST are handed out
PHOTOGRAPH_HEIGHTS = (1728, 2048, 2304, 3072, 4080, 4096, 4608)  # of cameras' pictures that are 3,072 wide
LEGEND = "N images, H height, W width, C channels"
Index = tuple[slice | Array, ...]


def axes_of(
    name: str, shape: Sequence[int], options: ReadOptions, *, matlab: bool = False, tensor: bool = False
) -> str:
    """The layout of an array: from the `axes` setting, or else from its shape."""
    if len(shape) not in (2, *CHOICES) or 0 in shape:
        raise PatchwhiteError(f"{name} has shape {tuple(shape)}: images need 2 to 4 axes, none of them empty")
    given, fitted, bands = options.axes, options.fitted_axes or "", options.color == "bands"
    if len(shape) == 2:
        if given != "HW" and not (fitted == "HW" and tuple(shape) == options.fitted_extent):
            _refuse_rows(name, *shape)
        return "HW"
    if given and len(given) == len(shape):
        return given
    guess = _four(shape, bands) if len(shape) == 4 else (_matlab if matlab else _three)(shape, bands)
    if tensor and (shape[-3] in (1, 3) or (bands and shape[-3] < shape[-1])):
        guess = "NCHW"[-len(shape) :]
    if not given and len(fitted) == len(shape) and guess != fitted:
        # Data of the very size that the model saw are of its layout. Where it has no record of that, they may be.
        if not guess or arranged_shape(shape, fitted)[1:-1] == options.fitted_extent:
            return fitted
        guess = guess if options.fitted_extent else None
    if guess and not given:
        return guess
    fault = f"does not fit axes '{given}'" if given else "is ambiguous"
    raise PatchwhiteError(f"the shape {tuple(shape)} of {name} {fault}: set axes to {CHOICES[len(shape)]} ({LEGEND})")


def _refuse_rows(name: str, height: int, width: int) -> None:
    """A matrix of flattened images or patches would pass for one long picture."""
    short, long = sorted((height, width))
    flat = width in FLAT_WIDTHS and height >= 100 and (width, height) not in [(3072, h) for h in PHOTOGRAPH_HEIGHTS]
    square = any(short == channels * math.isqrt(short // channels) ** 2 for channels in (1, 3)) and 9 <= short <= 4096
    if flat or (square and long >= 1000 and long >= (3 if long % 500 == 0 else 6) * short):
        reshape = f"reshape it to {FLAT_WIDTHS[width]} to cut patches from it, " if flat else ""
        raise PatchwhiteError(
            f"the shape {(height, width)} of {name} looks like a matrix of flattened images or patches: {reshape}"
            "whiten it as it is with fit_matrix or the table command, or set axes to HW if it is one image"
        )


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


def arranged_shape(shape: Sequence[int], axes: str) -> Shape:
    """Images, height, width and channels. A letter that repeats counts as one axis."""
    lengths = list(zip(shape, axes, strict=True))
    return tuple(math.prod(length for length, axis in lengths if axis == letter) for letter in "NHWC")


def arrange(array: Array, axes: str) -> Array:
    """The array as (n, h, w, c).

    >>> arrange(np.zeros((5, 6, 10)), "HWN").shape
    (10, 5, 6, 1)
    """
    order = sorted(range(len(axes)), key=lambda place: "NHWC".index(axes[place]))
    return array.transpose(order).reshape(arranged_shape(array.shape, axes))


@dataclass(frozen=True, slots=True)
class ArrayReader:
    """Reads images from anything that is indexed like an array."""

    take: Callable[[File, Index], Array]
    """Given one index for each axis, of which at most one is an array."""
    axes: str
    alpha: bool

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        wanted = {"N": run_of(indices)} | dict(zip("HW", region or (), strict=False))
        return self.stored(self.take(file, tuple(wanted.get(axis, slice(None)) for axis in self.axes)))

    def stored(self, array: Array) -> Stored:
        pixels = arrange(array, self.axes)
        masked = hasattr(pixels, "recordmask") and np.ma.is_masked(pixels)
        return Stored(
            np.asarray(pixels), self.alpha, np.asarray(~np.ma.getmaskarray(pixels).any(axis=-1)) if masked else None
        )


def array_layout(
    shape: Shape,
    dtype: np.dtype,
    axes: str,
    options: ReadOptions,
    take: Callable[[File, Index], Array],
    chunks: Shape | None = None,
    masked: bool = False,
) -> Layout:
    """An array has no tags. Four uint8 channels are taken for RGBA, unless bands are asked for.

    `chunks` has a length for each of its axes. If it is `masked`, `take` may give masked arrays.
    """
    size = arranged_shape(shape, axes)
    rgba = size[-1] == 4 and dtype == np.uint8
    read = ArrayReader(take, axes, rgba and options.color != "bands")
    all_valid = not (read.alpha or masked or dtype.kind == "f")
    pieces = arranged_shape(chunks, axes)[1:-1] if chunks else None
    return Layout(size, dtype, read, None, size[-1] not in (1, 3) and not rgba, all_valid, pieces)


def turned_size(height: int, width: int, orientation: object) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def upright(pixels: Array, orientation: object) -> Array:
    """(n, h, w, c) pixels as a viewer shows them, by their EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels[:, :, ::-1] if orientation in (2, 3, 6, 7) else pixels
