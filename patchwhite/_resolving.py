"""From layers of settings, such as a config and keywords, to the checked settings of one job."""

import difflib
import os
import reprlib
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, cast

import msgspec
import numpy as np

from patchwhite._errors import PatchwhiteError
from patchwhite.settings import (
    ABOUT,
    DEFAULT_VARIANCE,
    DEFAULTS,
    OF_THE_FILES,
    TYPES,
    WINDOWS,
    Settings,
    choices,
    model_settings,
    recorded,
)

Layer = Mapping[str, Any]
# Two ways to say one thing: within a layer they conflict, and a later layer's choice displaces the other.
RIVALS = [*(("positions", other) for other in ("count", "stride", "split", "shuffle")), ("count", "stride")]
RIVALS += [("variance", "components"), ("epsilon", "relative_epsilon")]
CUT = ("variance", "components", "skip_components")


def resolve(*layers: Layer, matrix: bool = False) -> Settings:
    """The defaults, overridden by each layer in turn.

    >>> settings = resolve({"variance": 0.9, "patch_size": "8x16"}, {"components": 20})
    >>> settings["variance"], settings["components"], settings["patch_size"]
    (None, 20, (8, 16))
    """
    settings = dict(DEFAULTS)
    for layer in (checked(layer) for layer in layers if layer):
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
    # A function of the right name goes on, to be held to the model's own once it can be tried.
    changes = (
        {name: value for name, value in layer.items() if name not in fixed or callable(value)} for layer in given
    )
    return resolve({name: own[name] for name in own.keys() - OF_THE_FILES}, *changes)


def checked(layer: Layer) -> dict[str, Any]:
    """One layer, with known names, values of the declared types and no contradiction."""
    values = {name: _converted(name, value) for name, value in layer.items()}
    for one, other in RIVALS:
        if _is_on(values.get(one)) and _is_on(values.get(other)):
            raise PatchwhiteError(f"{one} and {other} contradict each other: give only one of them")
    return values


def refuse_others(given: Layer, known: Iterable[str], why: str) -> None:
    """Raise for a setting that would be ignored."""
    if others := sorted(checked(given).keys() - set(known)):
        raise PatchwhiteError(f"{others[0]} {why}: leave it out")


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
    if name == "split" and isinstance(given, str) and given == "folder":
        return given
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
