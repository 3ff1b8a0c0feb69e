"""Which axis of an array is which. Where the shape allows two readings, the user is asked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from patchwhite._arrays import Array, Shape, run_of
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.files import File
from patchwhite._formats.source import LAYOUTS_KEPT, Layout, ReadOptions, Region, Stored

CLIP_CHOICES = {3: "THW or HWT", 4: "THWC or NTHW", 5: "NTHWC or NCTHW"}
CHOICES = {2: "HW", 3: "NHW, HWN, HWC or CHW", 4: "NHWC, NCHW or HWCN", 5: CLIP_CHOICES[5]}
FLAT_WIDTHS = {3072: (-1, 3, 32, 32), 784: (-1, 28, 28)}  # as CIFAR and MNIST are handed out
PHOTOGRAPH_HEIGHTS = (1728, 2048, 2304, 3072, 4080, 4096, 4608)  # of cameras' pictures that are 3,072 wide
LEGEND = "N images, T time or depth, H height, W width, C channels"
Index = tuple[slice | Array, ...]


def axes_of(
    name: str, shape: Sequence[int], options: ReadOptions, *, matlab: bool = False, tensor: bool = False
) -> str:
    """The layout of an array: from the `axes` setting, or else from its shape. Frames count as images, with an N."""
    choices = CLIP_CHOICES if options.clips else CHOICES
    if len(shape) not in choices or 0 in shape:
        needs = (
            "clips need 3 to 5 axes, with the frames stacked along one" if options.clips else "images need 2 to 5 axes"
        )
        raise PatchwhiteError(f"{name} has shape {tuple(shape)}: {needs}, and none of them empty")
    if options.as_stored:
        return _targets(shape, options, matlab).replace("T", "N")
    given, fitted = options.axes, options.fitted_axes or ""
    if len(shape) == 2:
        if given != "HW" and not (fitted == "HW" and tuple(shape) == options.fitted_extent):
            _refuse_rows(name, *shape)
        return "HW"
    axes = given or (_clip if options.clips else _image)(shape, options.color == "bands", matlab, tensor)
    if not given and len(fitted) == len(shape) and axes != fitted:
        # Data of the very size that the model saw are of its layout. Where it has no record of that, they may be.
        same = arranged_shape(shape, fitted)[1:-1] == options.fitted_extent[-2:]
        if same or not axes:
            axes = fitted
        elif not options.fitted_extent:
            axes = None
    if axes and len(axes) == len(shape) and ("T" in axes or not options.clips):
        return axes.replace("T", "N")
    as_what = " as a clip" if options.clips else ""
    fault = f"does not fit axes '{given}'{as_what}" if given else "is ambiguous"
    raise PatchwhiteError(f"the shape {tuple(shape)} of {name} {fault}: set axes to {choices[len(shape)]} ({LEGEND})")


def _targets(shape: Sequence[int], options: ReadOptions, matlab: bool) -> str:
    """Their images tell how many there are, so only the place of any channels is open. Sizes are checked later."""
    sides, given = "THW" if options.clips else "HW", options.axes or ""
    n_others = len(shape) - len(sides)
    counting = "N" if n_others > 1 or (n_others == 1 and options.stacked) else ""
    has_channels = n_others > len(counting)
    if len(given) == len(shape) and ("C" in given) == has_channels:
        return given
    if not has_channels:
        return "HWN" if matlab and len(shape) == 3 else counting + sides
    if matlab and not options.clips:
        return f"HWC{counting}"
    if _has_channels_last(shape[len(counting) :]):
        return f"{counting}{sides}C"
    return f"{counting}C{sides}"


def _has_channels_last(shape: Sequence[int]) -> bool:
    """Whether one target's channels come last. Two equal neighbours are its sides; else the shorter end has them."""
    is_square_if_last, is_square_if_first = shape[-3] == shape[-2], shape[-2] == shape[-1]
    if is_square_if_last != is_square_if_first:
        return is_square_if_last
    return shape[-1] <= shape[0]


def _image(shape: Sequence[int], bands: bool, matlab: bool, tensor: bool) -> str | None:
    if len(shape) == 5:
        return None
    if tensor and (shape[-3] in (1, 3) or (bands and shape[-3] < shape[-1])):
        return "NCHW"[-len(shape) :]
    if len(shape) == 4:
        return _four(shape, bands)
    return _matlab(shape, bands) if matlab else _three(shape, bands)


def _clip(shape: Sequence[int], bands: bool, matlab: bool, tensor: bool) -> str | None:
    if len(shape) == 3:
        return _gray_clip(shape, matlab)
    if shape[-1] in (1, 3, 4) or (bands and shape[-1] < min(shape[-3:-1])):
        return "NTHWC"[-len(shape) :]
    if len(shape) == 5:
        return "NCTHW" if shape[1] in (1, 3) and shape[2] not in (1, 3) else None
    fitting = [axes for axes in ("CTHW", "TCHW") if shape[axes.index("C")] in (1, 3)]
    if tensor and len(fitting) == 1:
        return fitting[0]
    return None if shape[1] in (1, 3) or shape[0] == 3 or matlab else "NTHW"


def _gray_clip(shape: Sequence[int], matlab: bool) -> str | None:
    first, middle, last = shape
    if matlab:
        return None if first != middle == last else "HWT"
    time_could_be_last = last <= 4 or first == middle != last
    return None if time_could_be_last else "THW"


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
    if bands:
        return "HWC"
    return None if last == 3 else "HWN"


def _four(shape: Sequence[int], bands: bool) -> str | None:
    places = {"NHWC": 3, "NCHW": 1, "HWCN": 2}
    fitting = [axes for axes, place in places.items() if shape[place] in (1, 3)]
    if not fitting and (bands or shape[3] == 4):
        fitting = [axes for axes in ("NHWC", "NCHW") if shape[places[axes]] < shape[2]]
    return fitting[0] if len(fitting) == 1 else None


def arranged_shape(shape: Sequence[int], axes: str) -> Shape:
    """Images, height, width and channels. A letter that repeats counts as one axis."""
    lengths = list(zip(shape, axes.replace("T", "N"), strict=True))
    return tuple(math.prod(length for length, axis in lengths if axis == letter) for letter in "NHWC")


def arrange(array: Array, axes: str) -> Array:
    """The array as (n, h, w, c).

    >>> arrange(np.zeros((5, 6, 10)), "HWN").shape
    (10, 5, 6, 1)
    """
    order, shape = _arrangement(array.shape, axes)
    return array.transpose(order).reshape(shape)


@lru_cache(LAYOUTS_KEPT)
def _arrangement(shape: Shape, axes: str) -> tuple[list[int], Shape]:
    return sorted(range(len(axes)), key=lambda place: "NHWC".index(axes[place])), arranged_shape(shape, axes)


@dataclass(frozen=True, slots=True)
class ArrayReader:
    """Reads images from anything that is indexed like an array."""

    take: Callable[[File, Index], Array]
    """Given one index for each axis, of which at most one is an array."""
    axes: str
    alpha: bool
    frames: int | None = None
    """The length of the second N axis, if there are two."""

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        if self.frames is None:
            return self.stored(self._take(file, [run_of(indices)], region))
        clips, frames = np.divmod(indices, self.frames)
        (used, places), first, stop = np.unique(clips, return_inverse=True), frames.min(), frames.max() + 1
        pixels = arrange(self._take(file, [run_of(used), slice(first, stop)], region), self.axes)
        return replace(self, axes="NHWC").stored(pixels[run_of(places * (stop - first) + frames - first)])

    def _take(self, file: File, images: list[slice | Array], region: Region | None) -> Array:
        within = dict(zip("HW", region or (), strict=False))
        return self.take(
            file, tuple(images.pop(0) if axis == "N" else within.get(axis, slice(None)) for axis in self.axes)
        )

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
    frames = shape[axes.rindex("N")] if axes.count("N") == 2 else None
    read = ArrayReader(take, axes, rgba and options.color != "bands", frames)
    all_valid = not (read.alpha or masked or dtype.kind == "f")
    pieces = arranged_shape(chunks, axes)[1:-1] if chunks else None
    multiband = size[-1] not in (1, 3) and not rgba
    return Layout(size, dtype, read, multiband=multiband, all_valid=all_valid, chunks=pieces, frames=frames)


def turned_size(height: int, width: int, orientation: object) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def upright(pixels: Array, orientation: object) -> Array:
    """(n, h, w, c) pixels as a viewer shows them, by their EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels[:, :, ::-1] if orientation in (2, 3, 6, 7) else pixels
