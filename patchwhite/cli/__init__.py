"""The `patchwhite` command."""

import argparse
import atexit
import difflib
import gc
import re
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from patchwhite._errors import PatchwhiteError
from patchwhite._limits import short_of_memory
from patchwhite._outputs.folder import Terminated, identity_of, what_is_left
from patchwhite._version import __version__
from patchwhite.cli import _commands as commands
from patchwhite.cli import _show, _table

BAD_INPUT, INTERRUPTED = 2, 130
ABOUT_IT = "Turn natural images into whitened patches, and see what the whitening did."
EXAMPLES = """\
examples:
  patchwhite demo                                 try it; then open patchwhite-out/report.html
  patchwhite run photos/ -o train                 100,000 whitened 16x16 patches and their model
  patchwhite run test/ --model train/model.npz    the same whitening for other images
  patchwhite run photos/ -c coates                a published recipe
  patchwhite run --help                           every setting
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status of one command. Without `arguments`, it is the command that this process was started for."""
    if arguments is None:
        _tune_process()
    out = before = None
    try:
        options = parse(arguments)
        before = identity_of(out := options.out.expanduser())
        with short_of_memory():
            _say(options.command(options))
    except PatchwhiteError as error:
        _say(f"patchwhite: {error}", failed=True)
        return BAD_INPUT
    except (KeyboardInterrupt, Terminated) as error:
        _say(f"patchwhite: interrupted{f'; {what_is_left(out, before)}' if out else ''}", failed=True)
        return int(getattr(error, "code", INTERRUPTED))
    return 0


def _tune_process() -> None:
    """Changes for speed that only the owner of a process may make."""
    atexit.register(gc.freeze)  # or Python would sift through all of matplotlib on its way out
    # glibc keeps freed memory only up to the size of the largest block that it has seen freed.
    # Without this one, images and blocks would get new pages from the kernel.
    np.empty(31 * 2**20, np.uint8)


def _say(text: str, *, failed: bool = False) -> None:
    """File names may hold control codes, or characters that the terminal cannot encode."""
    stream = sys.stderr if failed else sys.stdout
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)


class Parser(argparse.ArgumentParser):
    """Its faults are one message, like all others."""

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

    commands.run_arguments(command("run", commands.run, "INPUT... [-o DIR] [-c CONFIG] [--model FILE] [settings]"))
    commands.fit_arguments(command("fit", commands.fit, "INPUT... [-o DIR] [-c CONFIG] [settings]"))
    commands.sample_arguments(command("sample", commands.sample, "INPUT... [-o DIR] [-c CONFIG] [settings]"))
    commands.demo_arguments(command("demo", commands.demo, "[-o DIR] [-c CONFIG] [settings]"))
    _table.table_arguments(
        command("table", _table.table, "FILE [-o DIR] [--samples rows|columns] [--model FILE] [settings]")
    )
    commands.filter_arguments(
        command("filter", commands.filter_images, "INPUT... (--model FILE | --one-over-f) [-o DIR] [settings]")
    )
    commands.merge_arguments(command("merge", commands.merge, "MODEL... -o FILE [settings]"))
    _show.show_arguments(command("show", _show.show, "ARRAY -o PICTURE [--model FILE]"))
    return parser
