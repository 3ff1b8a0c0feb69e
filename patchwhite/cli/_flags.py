"""The arguments that commands share. The settings' flags follow from their declarations."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from patchwhite._inputs.config import preset_names
from patchwhite.settings import ABOUT, WINDOWS, choices

GROUPS = {
    "read": "reading images",
    "sample": "sampling patches",
    "normalize": "normalizing each patch",
    "PCA": "PCA",
    "whiten": "whitening",
    "run": "running",
}
PLACEHOLDERS = {
    "mask": "PATH",
    "targets": "PATH",
    "scheduler": "ADDRESS",
    "variable": "NAME",
    "axes": "AXES",
    "patch_size": "SIZE",
    "window": "|".join(WINDOWS),
    "labels": "folder|off|FILE.csv|COLUMN",
    "positions": "FILE",
    "split": "SHARES|folder",
}


def add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image or array files, folders, or globs")


def add_model(parser: Any, purpose: str) -> None:
    parser.add_argument("--model", metavar="FILE", help=purpose)


def add_output(parser: ArgumentParser, *, figures: bool = True) -> None:
    add = parser.add_argument
    add("-o", "--out", type=Path, default="patchwhite-out", metavar="DIR", help="(default: patchwhite-out)")
    add("-c", "--config", help=f"a TOML file or a preset: {', '.join(preset_names())}. Flags override it")
    add("--overwrite", action="store_true", help="replace an earlier result in DIR, once the new one is complete")
    if figures:
        add("--no-figures", dest="figures", action="store_false", help="draw nothing")


def add_settings(parser: ArgumentParser, names: Iterable[str]) -> None:
    """Values stay text here. They are checked where keywords and TOML values are."""
    for stage, group in groupby((name for name in names if name != "preprocess"), lambda name: ABOUT[name].stage):
        add = parser.add_argument_group(GROUPS[stage]).add_argument
        for name in group:
            default, about = ABOUT[name].default, ABOUT[name].help
            kind: dict[str, Any] = {"metavar": PLACEHOLDERS.get(name) or "|".join(choices(name)) or "N"}
            if isinstance(default, bool):
                kind = {"action": argparse.BooleanOptionalAction}
            about += f"; one of {', '.join(choices(name))}" if name == "axes" else ""
            about += "" if default is None else f" (default: {str(default).lower()})"
            add(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, help=about, **kind)


def settings_in(options: Namespace) -> Any:
    """The settings that were given as flags. A table's --labels is none."""
    own = {"labels"} if "file" in options else set()
    return {name: value for name, value in vars(options).items() if name in ABOUT.keys() - own}
