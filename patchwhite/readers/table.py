"""A data matrix from a file, with samples in rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from patchwhite.arrays import Array
from patchwhite.errors import PatchwhiteError
from patchwhite.readers.containers import find_variable
from patchwhite.readers.formats import BY_SUFFIX
from patchwhite.readers.source import UnreadableError, decoding
from patchwhite.readers.text import read_text
from patchwhite.readers.text_table import Table, parse_table

SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")
DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class TableOptions:
    """What the user says about a file that can be read in two ways."""

    samples: str | None = None
    variable: str | None = None
    header: bool | None = None
    decimal: str | None = None
    labels: Sequence[str] = ()


def read_table(path: Path, options: TableOptions, features: int | None = None) -> Table:
    """`features` is the width that a model expects, which tells a short table's orientation."""
    if not path.is_file():
        raise PatchwhiteError(f"no such file: {path}")
    if path.suffix.lower() in SPREADSHEETS:
        raise PatchwhiteError(f"{path} is a spreadsheet: save it as CSV")
    if BY_SUFFIX.get(path.suffix.lower()) == "array_files":
        table = Table(read_array(path, options.variable))
    else:
        text = read_text(path)
        try:
            table = parse_table(text, options.header, DECIMAL_MARKS.get(options.decimal or ""), options.labels)
        except PatchwhiteError as error:
            raise PatchwhiteError(f"{path}: {error}") from None
    if table.values.ndim != 2:
        raise PatchwhiteError(f"{path} has shape {table.values.shape}: a table needs two axes")
    rows, columns = table.values.shape
    if options.samples is None and rows < columns and columns != features:
        raise PatchwhiteError(
            f"{path} has {rows} rows and {columns} columns: say which are the samples, "
            "with --samples rows or --samples columns"
        )
    return table.transposed() if options.samples == "columns" else table


def read_array(path: Path, variable: str | None) -> Array:
    """The array of a .npy file, memory-mapped, or one of a .npz, .mat or HDF5 file."""
    if not path.is_file():
        raise PatchwhiteError(f"no such file: {path}")
    try:
        with decoding(str(path)):
            return np.asarray(find_variable(str(path), str(path), variable).read(()))
    except UnreadableError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.reason}") from error
