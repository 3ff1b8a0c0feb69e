"""Every setting, once. Keywords, flags, TOML keys and the manual's table all follow from here.

Steps apply in the order in which their settings stand here. docs/architecture.md shows how to add one.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_type_hints

from msgspec import Meta

WINDOWS = ("hann", "gaussian", "disk")
DEFAULT_COUNT = 100_000
DEFAULT_VARIANCE = 0.99

Count = Annotated[int, Meta(ge=1, le=2**62)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Factor = Annotated[float, Meta(ge=1, le=1e9)]
Share = Annotated[float, Meta(gt=0, le=1)]
Shares = Annotated[tuple[Share, ...], Meta(min_length=2, max_length=3)]
Axes = Literal["HW", "HWC", "CHW", "NHW", "HWN", "NHWC", "NCHW", "HWCN", "THW", "THWC", "HWT", "NTHW", "NTHWC", "NCTHW"]
Color = Literal["gray", "rgb", "bands"]
RemoveMean = Literal["patch", "channel", "none"]
Method = Literal["zca", "pca", "zca-cor", "pca-cor", "cholesky"]


class About(NamedTuple):
    stage: str
    default: object
    help: str


class FitSettings(TypedDict, total=False):
    """The settings that apply to any data matrix."""

    center: Annotated[bool, About("PCA", True, "subtract each feature's mean over the data")]
    ddof: Annotated[Whole, About("PCA", 0, "the covariance divides by n - ddof")]
    shrinkage: Annotated[
        bool,
        About("PCA", False, "for few samples: each eigenvalue becomes its variance on data that the fit did not see"),
    ]
    variance: Annotated[
        Share | None,
        About(
            "PCA",
            None,
            "keep the fewest components that hold this share of the variance; 1.0 keeps the numerical "
            "rank (unset: 0.99 for images, 1.0 for matrices)",
        ),
    ]
    components: Annotated[Count | None, About("PCA", None, "keep this many, at most the rank, instead of variance")]
    skip_components: Annotated[Whole, About("PCA", 0, "then drop this many of the leading ones")]
    method: Annotated[
        Method,
        About(
            "whiten",
            "zca",
            "zca keeps the layout of the input; pca gives k coefficients; the -cor methods standardize "
            "each feature first; cholesky is triangular and makes no cut",
        ),
    ]
    epsilon: Annotated[Amount, About("whiten", 0.0, "gains are 1/sqrt(eigenvalue + epsilon)")]
    relative_epsilon: Annotated[Amount, About("whiten", 0.0, "epsilon as a share of the mean eigenvalue")]
    workers: Annotated[Count | None, About("run", None, "most threads; never changes the result (unset: usable cores)")]


class Settings(FitSettings, total=False):
    """The settings of a job on images."""

    color: Annotated[
        Color, About("read", "gray", "gray is BT.601 luma; rgb repeats gray files; bands is every stored channel")
    ]
    axes: Annotated[
        Axes | None,
        About(
            "read", None, "an array's layout: N images, Time or depth, Height, Width, Channels (unset: from its shape)"
        ),
    ]
    variable: Annotated[
        str | None, About("read", None, "which array of a .mat, .npz or HDF5 file (unset: the only one)")
    ]
    max_value: Annotated[
        Positive | None,
        About("read", None, "the stored value that becomes 1.0 (unset: 255 for uint8, 65535 for uint16)"),
    ]
    linear: Annotated[
        bool,
        About("read", False, "decode to linear light, by the file's own curve or else as sRGB"),
    ]
    preprocess: Annotated[
        Any,
        About("read", None, "in Python, a function from one scaled (h, w, c) image to another"),
    ]
    downscale: Annotated[Factor, About("read", 1.0, "shrink each image by this factor")]
    resample: Annotated[
        Literal["triangle", "box", "nearest"],
        About("read", "triangle", "how downscale shrinks; nearest is not anti-aliased"),
    ]
    log: Annotated[bool, About("read", False, "take log intensities, finite at zero")]
    standardize: Annotated[
        bool,
        About("read", False, "bring each channel of each image to mean 0 and variance 1"),
    ]
    labels: Annotated[
        Any,
        About(
            "read",
            None,
            "folder, for each image's subfolder; a .csv file of names and labels; a dataset's column; or off. In "
            "Python, also a list, or a mapping by name (unset: a dataset's own)",
        ),
    ]
    on_error: Annotated[
        Literal["stop", "skip"], About("read", "stop", "skip leaves unreadable files out and lists them")
    ]
    patch_size: Annotated[
        Count | tuple[Count, ...],
        About("sample", 16, "one side; height and width as in 8x16; or with frames first, 12x16x16"),
    ]
    count: Annotated[
        Count | None, About("sample", None, "the exact number of patches (unset: 100,000, or all if fewer exist)")
    ]
    stride: Annotated[
        Count | None, About("sample", None, "cut on a regular grid, last row and column included, instead of count")
    ]
    whole_images: Annotated[
        bool, About("sample", False, "refuse images that are not exactly one patch each, in size and in color")
    ]
    positions: Annotated[
        Any,
        About(
            "sample", None, "cut exactly these rows of an earlier result's positions, in their order, instead of count"
        ),
    ]
    split: Annotated[
        Shares | str | None,
        About(
            "sample",
            None,
            "shares of the images for train and test, or train, val and test, as in 0.8,0.2; "
            "or folder, for subfolders of those names",
        ),
    ]
    shuffle: Annotated[bool, About("sample", False, "rows in a uniformly random order, within each split")]
    seed: Annotated[Whole, About("sample", 0, "the same seed draws the same patches")]
    border: Annotated[Whole, About("sample", 0, "pixels left out at each edge")]
    min_contrast: Annotated[Amount, About("sample", 0.0, "patches with a lower standard deviation are not drawn")]
    mask: Annotated[Any, About("sample", None, "a folder of masks matched by name, or one file; nonzero is usable")]
    targets: Annotated[
        Any,
        About(
            "sample",
            None,
            "label maps, clean images or larger ones, matched by name and cut at the same places, as they are stored",
        ),
    ]
    nodata: Annotated[float | None, About("sample", None, "a stored pixel value that is not data")]
    remove_mean: Annotated[
        RemoveMean,
        About("normalize", "patch", "subtract one mean per patch, or one per patch and channel"),
    ]
    contrast: Annotated[Amount | None, About("normalize", None, "divide each patch by sqrt(its variance + this)")]
    window: Annotated[
        Any,
        About("normalize", None, "then multiply each patch by hann, gaussian, disk, or an array"),
    ]
    fit_on: Annotated[
        Literal["sample", "all"],
        About("PCA", "sample", "all uses the exact covariance of every patch position in every image"),
    ]
    dtype: Annotated[Literal["float32", "float64"], About("run", "float32", "of the patches and of the arithmetic")]
    format: Annotated[Literal["npy", "zarr"], About("run", "npy", "of the patches on disk")]
    scheduler: Annotated[Any, About("run", None, "a Dask scheduler's address, to run on its cluster")]


STAGES = ("read", "sample", "normalize", "PCA", "whiten", "run")
_HINTS = {name: get_args(hint) for name, hint in get_type_hints(Settings, include_extras=True).items()}

ABOUT: dict[str, About] = {
    name: hint[-1] for stage in STAGES for name, hint in _HINTS.items() if hint[-1].stage == stage
}
TYPES: dict[str, Any] = {name: Annotated[hint[:-1]] if len(hint) > 2 else hint[0] for name, hint in _HINTS.items()}
# Checked as a tuple alone: msgspec crashes on the union of constrained types.
TYPES["patch_size"] = Annotated[tuple[Count, ...], Meta(min_length=2, max_length=3)]
TYPES["split"] = Shares | None
MATRIX_NAMES = [name for name in ABOUT if name in FitSettings.__annotations__]


DEFAULTS = {name: about.default for name, about in ABOUT.items()}


def in_stages(*stages: str) -> list[str]:
    return [name for name, about in ABOUT.items() if about.stage in stages]


# How the data were read and whitened, but not which of them were drawn, or where the work ran.
MODEL_NAMES = [
    *(name for name in in_stages("read", "normalize", "PCA", "whiten") if name not in ("on_error", "labels")),
    "patch_size",
    "nodata",
    "dtype",
]


def model_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in MODEL_NAMES}


def only_of_model(settings: Settings) -> Settings:
    """The settings that a model keeps, with all others at their defaults."""
    return cast(Settings, DEFAULTS | model_settings(settings))


def recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as a file holds them: a function by its name alone."""
    return {name: name_of(value) if callable(value) else value for name, value in settings.items()}


def name_of(function: Any) -> str:
    """A function's name. That of a partial includes the arguments that are numbers.

    >>> name_of(partial(round, ndigits=2))
    'round(ndigits=2)'
    """
    if not isinstance(function, partial):
        return str(getattr(function, "__name__", type(function).__name__))
    arguments = [("", value) for value in function.args] + [(f"{k}=", v) for k, v in sorted(function.keywords.items())]
    shown = [key + (repr(value) if isinstance(value, int | float) else "...") for key, value in arguments]
    return f"{name_of(function.func)}({', '.join(shown)})"


def documenting[Function](names: Iterable[str]) -> Callable[[Function], Function]:
    """Adds a section on these settings to a function's docstring."""
    entries = "".join(f"\n        {name}={ABOUT[name].default!r}: {meaning(name)}" for name in names)

    def document(function: Function) -> Function:
        function.__doc__ = f"{function.__doc__}\n\n    Settings:{entries}"
        return function

    return document


def meaning(name: str) -> str:
    """A setting's help, after the words that it accepts."""
    words = ", ".join(f"`{word}`" for word in choices(name))
    return f"{words}: {ABOUT[name].help}" if words else ABOUT[name].help


def choices(name: str) -> list[str]:
    """The words that a setting accepts; none for a number or a path."""
    options = (TYPES[name], *get_args(TYPES[name]))
    return [word for option in options for word in get_args(option) if isinstance(word, str)]


def patch_size(settings: Mapping[str, Any]) -> tuple[int, ...]:
    """A patch's sides."""
    size: int | tuple[int, ...] = settings["patch_size"]
    return (size, size) if isinstance(size, int) else size


def with_channels(patch_shape: Sequence[int], settings: Mapping[str, Any]) -> tuple[int, ...]:
    """A patch's sides and channels, from a recorded shape that leaves a single channel out."""
    return (*patch_shape, 1)[: len(patch_size(settings)) + 1]


def is_label_file(labels: object) -> bool:
    """Whether this value of `labels` is the path of a table."""
    return isinstance(labels, str) and labels.lower().endswith((".csv", ".tsv"))


# A model does not impose these on other files: its own count only where the files need them.
OF_THE_FILES = {"axes", "variable", "max_value"}
