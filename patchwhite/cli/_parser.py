"""The commands' arguments. The settings' flags follow from their declarations."""

import argparse
import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from patchwhite._errors import PatchwhiteError
from patchwhite._images.job import FILTER_SETTINGS
from patchwhite._io.config import preset_names
from patchwhite._tables.read import DECIMAL_MARKS
from patchwhite._version import __version__
from patchwhite.cli import _commands as commands
from patchwhite.settings import ABOUT, MATRIX_NAMES, choices

ABOUT_IT = "Turn natural images into whitened patches, and see what the whitening did."
EXAMPLES = """\
examples:
  patchwhite demo                                 try it; then open patchwhite-out/report.html
  patchwhite run photos/ -o train                 100,000 whitened 16x16 patches and their model
  patchwhite run test/ --model train/model.npz    the same whitening for other images
  patchwhite run photos/ -c coates                a published recipe
  patchwhite run --help                           every setting
"""
GROUPS = {
    "read": "reading images",
    "sample": "sampling patches",
    "normalize": "normalizing each patch",
    "PCA": "PCA",
    "whiten": "whitening",
    "run": "running",
}
PLACEHOLDERS = {"mask": "PATH", "scheduler": "ADDRESS", "variable": "NAME", "axes": "AXES", "patch_size": "SIZE"}


class Parser(argparse.ArgumentParser):
    """Its faults are one message, like all others."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Before Python 3.14, argparse takes -3.4e38, the usual nodata value, for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise PatchwhiteError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    options, unknown = _build().parse_known_args(arguments)
    for word in unknown:
        if word.startswith("-") or "inputs" not in options:
            flags = re.findall(r"--[a-z-]+", options.parser.format_help())
            nearest = difflib.get_close_matches(word.split("=")[0], flags, n=1)
            advice = f"did you mean {nearest[0]}?" if nearest else f"see {options.parser.prog} --help"
            raise PatchwhiteError(f"unknown argument {word}: {advice}")
        options.inputs.append(word)
    return options


def _build() -> Parser:
    parser = Parser(
        "patchwhite", description=ABOUT_IT, epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=f"patchwhite {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[argparse.Namespace], str], usage: str) -> Parser:
        about = action.__doc__ or ""
        sub = subparsers.add_parser(
            name,
            help=about.split("\n")[0],
            description=about,
            usage=f"patchwhite {name} {usage}",
            prog=f"patchwhite {name}",
            allow_abbrev=False,
        )
        sub.set_defaults(command=action, parser=sub)
        return sub

    _run(command("run", commands.run, "INPUT... [-o DIR] [-c CONFIG] [--model FILE] [settings]"))
    _fit(command("fit", commands.fit, "INPUT... [-o DIR] [-c CONFIG] [settings]"))
    _demo(command("demo", commands.demo, "[-o DIR] [-c CONFIG] [settings]"))
    _table(command("table", commands.table, "FILE [-o DIR] [--samples rows|columns] [--model FILE] [settings]"))
    _filter(command("filter", commands.filter_images, "INPUT... (--model FILE | --one-over-f) [-o DIR] [settings]"))
    _show(command("show", commands.show, "ARRAY -o PICTURE [--model FILE]"))
    return parser


def _run(parser: Parser) -> None:
    _add_inputs(parser)
    _demo(parser)


def _demo(parser: Parser) -> None:
    _add_output(parser)
    _add_model(parser, "apply this model, with its own reading and normalizing settings, instead of fitting one")
    _add_settings(parser, ABOUT)


def _fit(parser: Parser) -> None:
    _add_inputs(parser)
    _add_output(parser)
    _add_settings(parser, [name for name in ABOUT if name != "format"])


def _table(parser: Parser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a text table, or a .npy, .npz, .mat or HDF5 file")
    _add_output(parser)
    _add_model(parser, "apply this model instead of fitting one")
    add = parser.add_argument_group("reading the table").add_argument
    add("--samples", choices=["rows", "columns"], help="where the samples are (default: rows, unless they are fewer)")
    add("--variable", metavar="NAME", help=ABOUT["variable"].help)
    add("--header", action=argparse.BooleanOptionalAction, help="whether a first row of numbers is a header")
    add("--decimal", choices=list(DECIMAL_MARKS), help="the decimal mark, where 1,234 could be either")
    add("--labels", action="append", default=[], metavar="COLUMN", help="carry this column, by name or number, as text")
    _add_settings(parser, MATRIX_NAMES)


def _filter(parser: Parser) -> None:
    _add_inputs(parser)
    how = parser.add_mutually_exclusive_group()
    _add_model(how, "by this ZCA model's filter, with its reading settings")
    how.add_argument("--one-over-f", action="store_true", help="by Olshausen and Field's f exp(-(f / 0.4)^4)")
    _add_output(parser)
    _add_settings(parser, [name for name in ABOUT if name in FILTER_SETTINGS])


def _show(parser: Parser) -> None:
    add = parser.add_argument
    add("array", type=Path, metavar="ARRAY", help="a .npy, .npz, .mat, HDF5 or Zarr array, one patch in each row")
    add("-o", "--out", type=Path, required=True, metavar="PICTURE", help="the PNG file to write")
    _add_model(parser, "the rows are whitened atoms: map them back to pixels")
    add("--overwrite", action="store_true", help="replace PICTURE if it exists")
    add("--patch-size", metavar="SIZE", help="as in 8x16 (default: square, gray or RGB)")
    add("--variable", metavar="NAME", help=ABOUT["variable"].help)
    add("--count", type=positive, metavar="N", help="draw this many, evenly spaced (default: up to 1,024)")
    add("--scale", choices=["tile", "shared"], default="tile", help="of the gray levels (default: tile)")
    add("--columns", type=positive, metavar="N", help="tiles in a row")
    add("--zoom", type=positive, metavar="N", help="the side of each pixel")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _add_inputs(parser: Parser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image or array files, folders, or globs")


def _add_model(parser: Any, purpose: str) -> None:
    parser.add_argument("--model", metavar="FILE", help=purpose)


def _add_output(parser: Parser) -> None:
    add = parser.add_argument
    add("-o", "--out", type=Path, default="patchwhite-out", metavar="DIR", help="(default: patchwhite-out)")
    add("-c", "--config", help=f"a TOML file or a preset: {', '.join(preset_names())}. Flags override it")
    add("--overwrite", action="store_true", help="replace an earlier result in DIR, once the new one is complete")
    add("--no-figures", dest="figures", action="store_false", help="draw nothing")


def _add_settings(parser: Parser, names: Iterable[str]) -> None:
    """Values stay text here. They are checked where keywords and TOML values are."""
    for stage, group in groupby(names, lambda name: ABOUT[name].stage):
        add = parser.add_argument_group(GROUPS[stage]).add_argument
        for name in group:
            default, about = ABOUT[name].default, ABOUT[name].help
            kind: dict[str, Any] = {"metavar": PLACEHOLDERS.get(name) or "|".join(choices(name)) or "N"}
            if isinstance(default, bool):
                kind = {"action": argparse.BooleanOptionalAction}
            about += f"; one of {', '.join(choices(name))}" if name == "axes" else ""
            about += "" if default is None else f" (default: {str(default).lower()})"
            add(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, help=about, **kind)
