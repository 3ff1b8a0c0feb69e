"""Settings from a preset or a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from patchwhite.errors import PatchwhiteError
from patchwhite.readers.text import read_text
from patchwhite.settings.resolve import checked

Config = str | os.PathLike[str] | None

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package; a checkout has them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def read_config(config: Config) -> dict[str, Any]:
    """The checked settings of a preset's name or a file. A mask's path is relative to the file."""
    if config is None:
        return {}
    if config in preset_names():
        return checked(tomllib.loads((PRESETS / f"{config}.toml").read_text("utf-8")))
    path = Path(config).expanduser()
    if not path.is_file():
        raise PatchwhiteError(f"config '{config}' is neither a file nor a preset ({', '.join(preset_names())})")
    try:
        settings = checked(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, PatchwhiteError) as error:
        raise PatchwhiteError(f"in {path}: {error}") from None
    if isinstance(settings.get("mask"), str):
        settings["mask"] = str(path.parent / Path(settings["mask"]).expanduser())
    return settings
