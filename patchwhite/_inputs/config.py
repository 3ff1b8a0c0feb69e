"""Settings from a preset or a TOML file."""

import os
import tomllib
from codecs import BOM_UTF8, BOM_UTF16_LE
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from patchwhite._errors import PatchwhiteError
from patchwhite._names import is_url
from patchwhite._resolving import checked
from patchwhite.settings import Whole, is_label_file


def decoded(data: bytes) -> tuple[str, str]:
    """The text and its encoding: by its byte-order mark, or else UTF-8, or else as Windows saves Western text."""
    from bs4 import UnicodeDammit

    # Latin-1 takes any bytes, so no detector is ever asked. Empty text would be logged as a failure.
    if data in (b"", BOM_UTF8, BOM_UTF16_LE):
        return "", "utf-8"
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return found.unicode_markup or "", found.original_encoding or ""


Config = str | os.PathLike[str] | None

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package; a checkout has them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


class TableOptions(msgspec.Struct, frozen=True):
    """What the user says about a table that can be read in two ways."""

    samples: Literal["rows", "columns"] | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    header: bool | None = None
    drop_first: Whole | None = None
    drop_last: Whole | None = None
    labels: tuple[str | int, ...] = ()
    features: tuple[str | int, ...] = ()


class Arguments(TableOptions, frozen=True):
    """What a config may hold besides settings, so that it can repeat any command."""

    model: str | None = None
    one_over_f: bool = False
    cutoff: float | None = None
    gain: float | None = None


def read_config(config: Config) -> tuple[dict[str, Any], Arguments]:
    """The checked settings of a preset's name or a file, and what else it holds."""
    if config is None:
        return {}, Arguments()
    preset = config in preset_names()
    path = PRESETS / f"{config}.toml" if preset else Path(os.path.expanduser(config))
    if not os.path.isfile(path):
        raise PatchwhiteError(f"config '{config}' is neither a file nor a preset ({', '.join(preset_names())})")
    try:
        keys = tomllib.loads(path.read_text("utf-8") if preset else decoded(path.read_bytes())[0])
        paths = ["mask", "targets", "model", "positions"]
        if is_label_file(keys.get("labels")):
            paths.append("labels")
        for name in paths:
            if isinstance(keys.get(name), str) and keys[name] != "none" and not is_url(keys[name]):
                keys[name] = str(path.parent / os.path.expanduser(keys[name]))
        # `labels` is a list of a table's columns, or else the setting that labels images.
        own = {name for name in Arguments.__struct_fields__ if name != "labels" or not isinstance(keys.get(name), str)}
        arguments = Arguments(**{name: _argument(name, keys[name]) for name in own & keys.keys()})
        return checked({name: value for name, value in keys.items() if name not in own}), arguments
    except OSError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:  # tomllib raises these too, for endless digits or brackets
        raise PatchwhiteError(f"in {path}: {error}") from None


def _argument(name: str, given: object) -> Any:
    kind = Arguments.__annotations__.get(name) or TableOptions.__annotations__[name]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        words = [word for option in get_args(kind) for word in get_args(option) if isinstance(word, str)]
        expected = f"choose one of {', '.join(words)}" if words else str(error).replace("`", "")
        raise PatchwhiteError(f"{name} cannot be {given!r}: {expected}") from None
