"""The command that repeats a job."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from patchwhite._inputs.urls import without_secrets
from patchwhite._outputs.folder import OutputFolder
from patchwhite._outputs.records import NOT_A_FILE, settings_in_force
from patchwhite._resolving import resolve

JOINED_BY = {"patch_size": "x", "split": ","}  # other lists repeat their flag
MOST_INPUTS = 2000  # a shell takes only so long a command


def repeating(
    command: str, inputs: object, folder: OutputFolder, settings: Mapping[str, Any], applied: bool
) -> dict[str, Any]:
    """For the page: the inputs' names, the settings, and a command line or, if no shell could say it, Python's call."""
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [without_secrets(os.fspath(each)) for each in items if isinstance(each, str | os.PathLike)]
    in_force = {name: value for name, value in settings_in_force(settings).items() if not _is_empty(value)}
    usual = resolve({"method": settings["method"]}, matrix=command == "table") | {"method": resolve()["method"]}
    changed = {name: value for name, value in in_force.items() if value != usual.get(name)}
    files = {"positions": "positions.npy"} if "positions" in changed else {}
    changed |= {
        name: str(folder.path / file) for name, file in (files | {"model": "model.npz"} if applied else files).items()
    }
    out = f"{folder.path if folder.path.name not in ('', '..') else folder.path.resolve()}-again"
    only_python = [name for name, value in changed.items() if _only_python(name, value)]
    if only_python or not len(paths) == len(items) <= MOST_INPUTS:
        given = "images"
        if len(paths) == len(items) <= MOST_INPUTS:
            given = repr(paths[0] if len(paths) == 1 else paths)
        keywords = (f"{name}={name if name in only_python else repr(value)}" for name, value in changed.items())
        line = f"pw.{command}({', '.join([given, f'out={out!r}', *keywords])})"
    else:
        words = ["patchwhite", command, *map(_as_argument, paths), "-o", _as_argument(out), *flags(changed)]
        relative = not all(Path(path).is_absolute() or "://" in path for path in (*paths, out))
        line = f"cd {shlex.quote(os.getcwd())} && {shlex.join(words)}" if relative else shlex.join(words)
    shown = in_force | {name: NOT_A_FILE for name in only_python if name != "preprocess"}
    return {"inputs": paths if len(paths) == len(items) else [], "settings": shown, "command": line}


def flags(settings: Mapping[str, Any]) -> list[str]:
    """
    >>> flags({"patch_size": (8, 16), "split": (0.8, 0.2), "log": True, "center": False, "labels": ["a", "-b"]})
    ['--patch-size', '8x16', '--split', '0.8,0.2', '--log', '--no-center', '--labels', 'a', '--labels=-b']
    """
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{flag}")
            continue
        several = isinstance(value, Sequence) and not isinstance(value, str)
        texts = [str(each) for each in value] if several else [str(value)]
        for text in [JOINED_BY[name].join(texts)] if name in JOINED_BY else texts:
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return words


def _only_python(name: str, value: object) -> bool:
    return value == NOT_A_FILE or name == "preprocess" or (name == "window" and not isinstance(value, str))


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _is_empty(value: object) -> bool:
    return isinstance(value, list | tuple) and not value
