"""From layers of given values (config, then keywords or flags) to one checked, complete set."""

import difflib
import os
from collections.abc import Mapping
from typing import Any, cast

import msgspec
import numpy as np

from patchwhite.errors import PatchwhiteError
from patchwhite.settings.declared import ABOUT, DEFAULT_VARIANCE, TYPES, Settings, choices

Layer = Mapping[str, Any]

# Two ways to say one thing: within a layer they conflict, and a later layer's choice displaces the other.
RIVALS = [("count", "stride"), ("variance", "components"), ("epsilon", "relative_epsilon")]
CUT = ("variance", "components", "skip_components")


def resolve(*layers: Layer, matrix: bool = False) -> Settings:
    """The defaults, overridden by each layer in turn.

    >>> settings = resolve({"variance": 0.9, "patch_size": "8x16"}, {"components": 20})
    >>> settings["variance"], settings["components"], settings["patch_size"]
    (None, 20, (8, 16))
    """
    settings = {name: about.default for name, about in ABOUT.items()}
    for layer in map(checked, layers):
        settings |= {name: ABOUT[name].default for name in _displaced_by(layer)} | layer
    if settings["method"] == "cholesky":
        _refuse_cut(settings)
    if settings["variance"] is None and settings["components"] is None:
        settings["variance"] = 1.0 if matrix or settings["method"] == "cholesky" else DEFAULT_VARIANCE
    return cast(Settings, settings)


def checked(layer: Layer) -> dict[str, Any]:
    """One layer, with known names, values of the declared types and no contradiction."""
    values = {name: _converted(name, value) for name, value in layer.items()}
    for one, other in RIVALS:
        if values.get(one) and values.get(other):
            raise PatchwhiteError(f"{one} and {other} contradict each other: give only one of them")
    return values


def _displaced_by(layer: Layer) -> list[str]:
    rivals = [other for pair in RIVALS for one, other in (pair, pair[::-1]) if layer.get(one)]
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
    if TYPES[name] is Any:
        return os.fspath(given) if isinstance(given, os.PathLike) else given
    try:
        value = msgspec.convert(_plain(name, given), TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        words = choices(name)
        expected = f"choose one of {', '.join(words)}" if words else f"{error} ({ABOUT[name].help})"
        raise PatchwhiteError(f"{name} cannot be {given!r}: {expected.replace('`', '')}") from None
    return value[0] if isinstance(value, tuple) and value[0] == value[1] else value


def _plain(name: str, value: object) -> object:
    """NumPy's spellings and the command line's, as plain Python values."""
    if name == "patch_size" and not isinstance(value, tuple | list | np.ndarray):
        sides = value.split("x") if isinstance(value, str) else [value]
        return _plain("", sides * 2 if len(sides) == 1 else sides)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_plain("", item) for item in value]
    if name == "dtype" and isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return value
