"""The table command."""

import argparse
from argparse import ArgumentParser, Namespace
from pathlib import Path

from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.config import TableOptions, read_config
from patchwhite._loading import load
from patchwhite._options import matrix_settings
from patchwhite._report.summary import terminal_summary
from patchwhite.cli._flags import add_model, add_output, add_settings, settings_in
from patchwhite.settings import ABOUT, MATRIX_NAMES


def table_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a text table, or a .npy, .npz, .mat or HDF5 file")
    add_output(parser)
    add_model(parser, "apply this model instead of fitting one")
    add = parser.add_argument_group("reading the table").add_argument
    add("--samples", choices=["rows", "columns"], help="where the samples are (default: rows, unless they are fewer)")
    add("--variable", metavar="NAME", help=ABOUT["variable"].help)
    add("--encoding", metavar="NAME", help="of a text table, as cp1251 or gbk (default: Unicode, or else cp1252)")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where 1,234 could be either")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a first row of numbers is a header")
    add("--drop-first", type=count, metavar="N", help="leave out N rows below the header; 0 says that they are data")
    add("--drop-last", type=count, metavar="N", help="leave out the last N rows; 0 says that they are data")
    add("--labels", action="append", metavar="COLUMN", help="carry this column, by name or number, as text")
    add("--features", action="append", metavar="COLUMN", help="whiten this column, though it looks like a label")
    add_settings(parser, MATRIX_NAMES)


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def table(options: Namespace) -> str:
    """Whiten a data matrix.

    Writes whitened.npy, whitened.csv, model.npz, figures and report.html to DIR.
    """
    from patchwhite._tables.job import whiten_table

    (keys, configured), given = read_config(options.config), settings_in(options)
    model = load(path) if (path := options.model or configured.model) else None
    if keys.get("labels") not in (None, "folder"):  # which is for images, and passed over like their other settings
        raise PatchwhiteError(f'in {options.config}: give the columns as a list, as in labels = ["{keys["labels"]}"]')
    flags = {name: getattr(options, name) for name in TableOptions.__struct_fields__}
    said = {name: getattr(configured, name) if flag is None else flag for name, flag in flags.items()}
    variable = given.pop("variable") or keys.get("variable")
    job = matrix_settings(keys, given, model)
    summary = whiten_table(
        options.file, TableOptions(**said), variable, job, model, options.out, options.overwrite, options.figures
    )
    return terminal_summary(summary, options.out)
