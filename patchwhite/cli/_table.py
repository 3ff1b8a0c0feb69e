"""The table command."""

import argparse
from argparse import ArgumentParser, Namespace
from pathlib import Path

from patchwhite._engine.options import matrix_settings
from patchwhite._io.config import read_config
from patchwhite._report.summary import told
from patchwhite._tables.job import whiten_table
from patchwhite._tables.read import DECIMAL_MARKS, TableOptions
from patchwhite.cli._flags import add_model, add_output, add_settings, settings_in
from patchwhite.model import load
from patchwhite.settings import ABOUT, MATRIX_NAMES


def table_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a text table, or a .npy, .npz, .mat or HDF5 file")
    add_output(parser)
    add_model(parser, "apply this model instead of fitting one")
    add = parser.add_argument_group("reading the table").add_argument
    add("--samples", choices=["rows", "columns"], help="where the samples are (default: rows, unless they are fewer)")
    add("--variable", metavar="NAME", help=ABOUT["variable"].help)
    add("--header", action=argparse.BooleanOptionalAction, help="whether a first row of numbers is a header")
    add("--decimal", choices=list(DECIMAL_MARKS), help="the decimal mark, where 1,234 could be either")
    add("--labels", action="append", default=[], metavar="COLUMN", help="carry this column, by name or number, as text")
    add_settings(parser, MATRIX_NAMES)


def table(options: Namespace) -> str:
    """Whiten a data matrix.

    Writes whitened.npy, whitened.csv, model.npz, figures and report.html to DIR.
    """
    (keys, configured), given = read_config(options.config), settings_in(options)
    model = load(path) if (path := options.model or configured.model) else None
    reading = TableOptions(
        options.samples or configured.samples,
        given.pop("variable") or keys.get("variable"),
        configured.header if options.header is None else options.header,
        options.decimal or configured.decimal,
        options.labels or configured.labels,
    )
    job = matrix_settings(keys, given, model)
    summary = whiten_table(options.file, reading, job, model, options.out, options.overwrite, options.figures)
    return told(summary, options.out)
