"""The command that repeats a job."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchwhite._names import without_secrets
from patchwhite._outputs.records import NOT_A_FILE, settings_in_force
from patchwhite._resolving import resolve

JOINED_BY = {"patch_size": "x", "split": ","}  # other lists repeat their flag
MOST_INPUTS = 2000  # a shell takes only so long a command


@dataclass(frozen=True)
class Repeat:
    """What it takes to run a job again."""

    command: str
    paths: list[str]
    """The inputs; none if any has no path."""
    folder: Path
    settings: dict[str, Any]
    """Those in force."""
    changed: dict[str, Any]
    """What must be given, a model included."""

    @classmethod
    def of(cls, command: str, inputs: object, folder: Path, settings: Mapping[str, Any], *, applied: bool) -> Repeat:
        items = inputs if isinstance(inputs, list | tuple) else [inputs]
        paths = [without_secrets(os.fspath(each)) for each in items if isinstance(each, str | os.PathLike)]
        in_force = {name: value for name, value in settings_in_force(settings).items() if not _is_empty(value)}
        usual = resolve({"method": settings["method"]}, matrix=command == "table") | {"method": resolve()["method"]}
        changed = {name: value for name, value in in_force.items() if value != usual.get(name)}
        if "positions" in changed:
            changed["positions"] = str(folder / "positions.npy")
        if applied:
            changed["model"] = str(folder / "model.npz")
        return cls(command, paths if len(paths) == len(items) else [], folder, in_force, changed)

    def for_page(self) -> dict[str, Any]:
        """The inputs' names, the settings, and a command line or, if no shell could say it, Python's call."""
        unnamed = {name: NOT_A_FILE for name in self._only_python if name != "preprocess"}
        line = f"{self._open_call(self.changed, 'again')})" if self._needs_python else self._line(self.changed, "again")
        return {"inputs": self.paths, "settings": self.settings | unnamed, "command": line}

    def variants(self, changes: Sequence[Mapping[str, Any]]) -> tuple[str, list[str]]:
        """For each of these changes, the whole command with it: the start that they share, and each one's end.

        A model that was applied is changed by `replace`, which only Python has.
        """
        replaced = {name for change in changes for name in change} | {"variance", "components", "epsilon"}
        shared = {name: value for name, value in self.changed.items() if name not in replaced}
        if model := shared.pop("model", None):
            function = ", preprocess=preprocess" if "preprocess" in shared else ""
            start = f"{self._open_call(shared, 'other')}, model=pw.load({model!r}{function}).replace("
            return start, [f"{_keywords(change)}))" for change in changes]
        if self._needs_python:
            return f"{self._open_call(shared, 'other')}, ", [f"{_keywords(change)})" for change in changes]
        return f"{self._line(shared, 'other')} ", [shlex.join(flags(change)) for change in changes]

    @property
    def _only_python(self) -> list[str]:
        return [name for name, value in self.changed.items() if _only_python(name, value)]

    @property
    def _has_paths(self) -> bool:
        return 0 < len(self.paths) <= MOST_INPUTS

    @property
    def _needs_python(self) -> bool:
        return bool(self._only_python) or not self._has_paths

    def _out(self, ending: str) -> str:
        return f"{self.folder if self.folder.name not in ('', '..') else self.folder.resolve()}-{ending}"

    def _open_call(self, settings: Mapping[str, Any], ending: str) -> str:
        """Python's call, but for its closing bracket."""
        inputs = "images"
        if self._has_paths:
            inputs = repr(self.paths[0] if len(self.paths) == 1 else self.paths)
        return f"pw.{self.command}({inputs}, {_keywords({'out': self._out(ending), **settings})}"

    def _line(self, settings: Mapping[str, Any], ending: str) -> str:
        out = self._out(ending)
        words = ["patchwhite", self.command, *map(_as_argument, self.paths), "-o", _as_argument(out), *flags(settings)]
        if all(Path(path).is_absolute() or "://" in path for path in (*self.paths, out)):
            return shlex.join(words)
        return f"cd {shlex.quote(os.getcwd())} && {shlex.join(words)}"


def _keywords(settings: Mapping[str, Any]) -> str:
    """What cannot be written out stands as a variable of its setting's name."""
    return ", ".join(f"{name}={name if _only_python(name, value) else repr(value)}" for name, value in settings.items())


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
