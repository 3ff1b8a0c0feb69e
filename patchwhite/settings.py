"""Every setting, once. Keywords, flags, TOML keys and the manual's table all follow from here."""

import difflib
import os
import reprlib
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, cast, get_args, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from patchwhite._errors import PatchwhiteError

Function = TypeVar("Function")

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


class Step(NamedTuple):
    """What a setting does on the way from stored pixels to whitened rows, when it is on."""

    needs: Literal["pixel", "patch", "image"]
    linear: bool
    off: object = None
    """The value that turns it off."""


class About(NamedTuple):
    stage: str
    default: object
    help: str
    step: Step | None = None


class FitSettings(TypedDict, total=False):
    """The settings that apply to any data matrix."""

    center: Annotated[bool, About("PCA", True, "subtract each feature's mean over the data")]
    ddof: Annotated[Whole, About("PCA", 0, "the covariance divides by n - ddof")]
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
    workers: Annotated[Count | None, About("run", None, "threads; never changes the result (unset: the usable cores)")]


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
        About(
            "read",
            False,
            "decode to linear light, by the file's own curve or else as sRGB",
            Step("pixel", False, False),
        ),
    ]
    preprocess: Annotated[
        Any,
        About("read", None, "in Python, a function from one scaled (h, w, c) image to another", Step("image", False)),
    ]
    downscale: Annotated[Factor, About("read", 1.0, "shrink each image by this factor", Step("image", True, 1))]
    resample: Annotated[
        Literal["triangle", "box", "nearest"],
        About("read", "triangle", "how downscale shrinks; nearest is not anti-aliased"),
    ]
    log: Annotated[bool, About("read", False, "take log intensities, finite at zero", Step("pixel", False, False))]
    standardize: Annotated[
        bool,
        About("read", False, "bring each channel of each image to mean 0 and variance 1", Step("image", False, False)),
    ]
    labels: Annotated[
        Any,
        About(
            "read",
            None,
            "folder takes each image's class from its folder, and off gives none; in Python, also one for each "
            "image (unset: a dataset's own)",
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
    positions: Annotated[
        Any,
        About(
            "sample", None, "cut exactly these rows of an earlier result's positions, in their order, instead of count"
        ),
    ]
    split: Annotated[
        Shares | None,
        About("sample", None, "shares of the images for train and test, or train, val and test, as in 0.8,0.2"),
    ]
    shuffle: Annotated[bool, About("sample", False, "rows in a uniformly random order, within each split")]
    seed: Annotated[Whole, About("sample", 0, "the same seed draws the same patches")]
    border: Annotated[Whole, About("sample", 0, "pixels left out at each edge")]
    min_contrast: Annotated[Amount, About("sample", 0.0, "patches with a lower standard deviation are not drawn")]
    mask: Annotated[
        Any, About("sample", None, "a folder of masks matched by file stem, or one file; nonzero is usable")
    ]
    nodata: Annotated[float | None, About("sample", None, "a stored pixel value that is not data")]
    remove_mean: Annotated[
        RemoveMean,
        About(
            "normalize",
            "patch",
            "subtract one mean per patch, or one per patch and channel",
            Step("patch", True, "none"),
        ),
    ]
    contrast: Annotated[
        Amount | None, About("normalize", None, "divide each patch by sqrt(its variance + this)", Step("patch", False))
    ]
    window: Annotated[
        Any,
        About("normalize", None, "then multiply each patch by hann, gaussian, disk, or an array", Step("patch", True)),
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
    """With all others at their defaults."""
    return cast(Settings, DEFAULTS | model_settings(settings))


def recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As a file holds them: a function by its name alone."""
    return {name: name_of(value) if callable(value) else value for name, value in settings.items()}


def name_of(function: Any) -> str:
    """A partial's plain arguments are part of its name.

    >>> name_of(partial(np.clip, min=0.1))
    'clip(min=0.1)'
    """
    if not isinstance(function, partial):
        return str(getattr(function, "__name__", type(function).__name__))
    arguments = [("", value) for value in function.args] + [(f"{k}=", v) for k, v in sorted(function.keywords.items())]
    shown = [key + (repr(value) if isinstance(value, int | float) else "...") for key, value in arguments]
    return f"{name_of(function.func)}({', '.join(shown)})"


def refuse_other_function(one: object, other: object) -> None:
    """Two functions of one name, as all lambdas are, must have the same code and close over the same numbers."""

    def essence(function: Any) -> object:
        code = getattr(function := getattr(function, "func", function), "__code__", None)
        held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        held += [*(getattr(function, "__defaults__", None) or ()), *(code.co_consts if code else ())]
        return code and (code.co_code, code.co_names), [each for each in held if isinstance(each, int | float)]

    if callable(one) and callable(other) and essence(one) != essence(other):
        raise PatchwhiteError(f"preprocess stands for two different functions, both called {name_of(one)}: use one")


def steps_of(settings: Mapping[str, Any], *stages: str) -> dict[str, Step]:
    """The steps that are on in these stages, in the order that they apply.

    >>> list(steps_of(resolve({"log": True}), "read", "normalize"))
    ['log', 'remove_mean']
    """
    declared = {name: step for name in in_stages(*stages) if (step := ABOUT[name].step)}
    return {name: step for name, step in declared.items() if settings[name] != step.off}


def nonlinear_steps(settings: Mapping[str, Any], *stages: str) -> list[str]:
    return [name for name, step in steps_of(settings, *stages).items() if not step.linear]


def documenting(names: Iterable[str]) -> Callable[[Function], Function]:
    """Adds a section on these settings to a function's docstring."""
    entries = "".join(f"\n        {name}={ABOUT[name].default!r}: {meaning(name)}" for name in names)

    def document(function: Function) -> Function:
        function.__doc__ = f"{function.__doc__}\n\n    Settings:{entries}"
        return function

    return document


def meaning(name: str) -> str:
    words = ", ".join(f"`{word}`" for word in choices(name))
    return f"{words and words + ': '}{ABOUT[name].help}"


def choices(name: str) -> list[str]:
    """The words that a setting accepts; none for a number or a path."""
    options = (TYPES[name], *get_args(TYPES[name]))
    return [word for option in options for word in get_args(option) if isinstance(word, str)]


def patch_size(settings: Settings) -> tuple[int, ...]:
    size = settings["patch_size"]
    return (size, size) if isinstance(size, int) else size


Layer = Mapping[str, Any]

# Two ways to say one thing: within a layer they conflict, and a later layer's choice displaces the other.
RIVALS = [*(("positions", other) for other in ("count", "stride", "split", "shuffle")), ("count", "stride")]
RIVALS += [("variance", "components"), ("epsilon", "relative_epsilon")]
# A model does not impose these on other files: its own count only where the files need them.
OF_THE_FILES = {"axes", "variable", "max_value"}
CUT = ("variance", "components", "skip_components")


def resolve(*layers: Layer, matrix: bool = False) -> Settings:
    """The defaults, overridden by each layer in turn.

    >>> settings = resolve({"variance": 0.9, "patch_size": "8x16"}, {"components": 20})
    >>> settings["variance"], settings["components"], settings["patch_size"]
    (None, 20, (8, 16))
    """
    settings = dict(DEFAULTS)
    for layer in map(checked, layers):
        settings |= {name: ABOUT[name].default for name in _displaced_by(layer)} | layer
    if settings["method"] == "cholesky":
        _refuse_cut(settings)
    if settings["variance"] is None and settings["components"] is None:
        settings["variance"] = 1.0 if matrix or settings["method"] == "cholesky" else DEFAULT_VARIANCE
    return cast(Settings, settings)


def under_model(fitted: Layer, *layers: Layer) -> Settings:
    """The settings of a job that applies a model. What defines the model cannot be changed."""
    own = model_settings(fitted)
    fixed = own.keys() - OF_THE_FILES - {"downscale", "resample", "nodata", "dtype"}
    given = [checked(layer) for layer in layers]
    theirs = recorded(own)
    for name, value in recorded(ChainMap(*given[::-1])).items():
        if name in fixed and value not in (None, theirs[name]):
            raise PatchwhiteError(
                f"{name} = {reprlib.repr(value)} and the model contradict each other: it was fitted with {name} = "
                f"{reprlib.repr(theirs[name])}. Leave {name} out, or make a model that has it"
            )
    refuse_other_function(own["preprocess"], ChainMap(*given[::-1]).get("preprocess"))
    changes = ({name: layer[name] for name in layer.keys() - fixed} for layer in given)
    return resolve({name: own[name] for name in own.keys() - OF_THE_FILES}, *changes)


def checked(layer: Layer) -> dict[str, Any]:
    """One layer, with known names, values of the declared types and no contradiction."""
    values = {name: _converted(name, value) for name, value in layer.items()}
    for one, other in RIVALS:
        if _is_on(values.get(one)) and _is_on(values.get(other)):
            raise PatchwhiteError(f"{one} and {other} contradict each other: give only one of them")
    return values


def refuse_others(given: Layer, known: Iterable[str], why: str) -> None:
    """A setting that would be ignored is an error."""
    for name in checked(given).keys() - set(known):
        raise PatchwhiteError(f"{name} {why}: leave it out")


def _is_on(value: object) -> bool:
    return value is not None and (not isinstance(value, int | float) or bool(value))


def _displaced_by(layer: Layer) -> list[str]:
    rivals = [other for pair in RIVALS for one, other in (pair, pair[::-1]) if _is_on(layer.get(one))]
    return rivals + list(CUT) if layer.get("method") == "cholesky" else rivals


def _refuse_cut(settings: Layer) -> None:
    for name in CUT:
        if settings[name] and (name, settings[name]) != ("variance", 1.0):
            raise PatchwhiteError(
                f"method 'cholesky' and {name} contradict each other: that method keeps every component. "
                f"Leave {name} out, or use 'zca' or 'pca'"
            )


def _converted(name: str, given: object) -> object:
    if name not in ABOUT:
        nearest = difflib.get_close_matches(name, ABOUT, n=1, cutoff=0)[0]
        raise PatchwhiteError(f"unknown setting '{name}': did you mean '{nearest}'?")
    if isinstance(given, str) and given == "none" and ABOUT[name].default is None:
        return None  # flags and TOML have no other way to unset what a preset sets
    if name == "window" and given is not None:
        return _window(given)
    if name == "preprocess" and not (given is None or callable(given) or isinstance(given, str)):
        raise PatchwhiteError(f"preprocess cannot be {given!r}: give a function from one image to another")
    if TYPES[name] is Any:
        return os.fspath(given) if isinstance(given, os.PathLike) else given
    try:
        value = msgspec.convert(_plain(name, given), TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        words = choices(name)
        expected = f"choose one of {', '.join(words)}" if words else f"{error} ({ABOUT[name].help})"
        raise PatchwhiteError(f"{name} cannot be {given!r}: {expected.replace('`', '')}") from None
    if name == "split" and value and abs(sum(value) - 1) > 1e-6:
        raise PatchwhiteError(f"split cannot be {given!r}: the shares must add up to 1")
    return value[0] if name == "patch_size" and value == (value[0],) * 2 else value


def _window(given: Any) -> object:
    """A name, or nested lists, which compare and are saved as any other setting."""
    if isinstance(given, str) and given in WINDOWS:
        return given
    with suppress(TypeError, ValueError):
        if (array := np.asarray(given, float)).ndim > 1 and np.isfinite(array).all() and array.any():
            return array.tolist()
    raise PatchwhiteError(
        f"window cannot be {reprlib.repr(given)}: choose {', '.join(WINDOWS)}, or an array of a patch's shape"
    )


def _plain(name: str, value: object) -> object:
    """NumPy's spellings and the command line's, as plain Python values."""
    if name == "patch_size" and not isinstance(value, tuple | list | np.ndarray):
        sides = value.split("x") if isinstance(value, str) else [value]
        return _plain("", sides * 2 if len(sides) == 1 else sides)
    if name == "split" and isinstance(value, float):
        raise PatchwhiteError(f"split cannot be {value}: give each share, as in ({value:g}, {1 - value:g})")
    if name == "split" and isinstance(value, str):
        return [share.strip() for share in value.split(",")]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_plain("", item) for item in value]
    if name == "dtype" and isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return value
