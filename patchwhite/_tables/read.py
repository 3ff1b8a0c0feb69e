"""From a text table's rows to its header, its labels and its numbers. No row is ever dropped silently."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.config import read_text
from patchwhite._io.formats import ARRAY_SUFFIXES
from patchwhite._io.formats.array_files import read_array
from patchwhite._tables.cells import Row, decimal_marks, is_missing, is_quantity, split_rows, value_of
from patchwhite._tables.header import header_and_body

TOTALS = {"total", "totals", "sum", "grand total", "average", "mean"}


@dataclass(frozen=True)
class Table:
    values: Array
    names: tuple[str, ...] = ()
    """Of the columns of `values`, if the file names them."""
    labels: list[tuple[str, list[str]]] = field(default_factory=list)
    """The name and the cells of each text column."""

    def transposed(self) -> "Table":
        names = tuple(self.labels[0][1]) if self.labels else ()
        return Table(self.values.T, names, [("sample", list(self.names))] if self.names else [])


def parse_table(text: str, header: bool | None = None, decimal: str | None = None, labels: Sequence[str] = ()) -> Table:
    """
    >>> table = parse_table("Heights\\n\\ncity;a;b\\nOslo;1,5;2\\nRome;3;4\\n")
    >>> table.values.tolist(), table.names, table.labels
    ([[1.5, 2.0], [3.0, 4.0]], ('a', 'b'), [('city', ['Oslo', 'Rome'])])
    """
    rows, separator = split_rows(text, decimal)
    names, body = header_and_body(rows, header)
    columns = _columns(body, len(names))
    names += [""] * (len(columns) - len(names))
    used = [place for place, cells in enumerate(columns) if names[place] or any(cells)]
    texts = _text_columns(columns, names, used, labels)
    numeric = [place for place in used if place not in texts]
    if not numeric:
        raise PatchwhiteError("it has no column of numbers")
    _refuse_totals(body)
    decimal = decimal or _decimal_mark([columns[place] for place in numeric], separator)
    values = np.stack([_numbers(columns[place], decimal) for place in numeric], axis=1)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise PatchwhiteError(_bad_cell(body, row, numeric[column], names))
    named = tuple(names[place] for place in numeric)
    return Table(values, named if any(named) else (), [(names[place], columns[place]) for place in texts])


def _columns(body: list[Row], named: int) -> list[list[str]]:
    """Empty cells at the end of a row may come and go. Any other difference in width is an error."""
    widths = Counter(len(row.cells) for row in body)
    width = max(named, widths.most_common(1)[0][0])
    if list(widths) != [width]:
        needed = Counter(_filled(row.cells) for row in body).most_common(1)[0][0]
        for row in body:
            if any(row.cells[width:]) or len(row.cells) < needed:
                raise PatchwhiteError(
                    f"line {row.line} has {len(row.cells)} cell(s) where the others have {needed}: "
                    f"look at column {min(len(row.cells), needed) + 1}, or delete the line if it is not data"
                )
            row.cells[:] = (row.cells + [""] * width)[:width]
    return [list(column) for column in zip(*(row.cells for row in body), strict=True)]


def _filled(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells) if cell) + 1


def _text_columns(columns: list[list[str]], names: list[str], used: list[int], labels: Sequence[str]) -> list[int]:
    for label in labels:
        if label not in names and label not in [str(place + 1) for place in used]:
            raise PatchwhiteError(f"--labels: there is no column '{label}'")

    def is_text(place: int) -> bool:
        if names[place] in labels or str(place + 1) in labels or (place == 0 and any(names) and not names[0]):
            return True  # an unnamed first column is the index that pandas and R write
        cells = columns[place][:: 1 + len(columns[place]) // 2000]
        present = [cell for cell in cells if not is_missing(cell)]
        return 10 * sum(map(is_quantity, present)) < len(present)

    return list(filter(is_text, used))


def _refuse_totals(body: list[Row]) -> None:
    if body[-1].cells[0].lower().rstrip(":") in TOTALS:
        raise PatchwhiteError(f"line {body[-1].line} ('{body[-1].cells[0]}') is not a sample: delete it")


def _decimal_mark(columns: list[list[str]], separator: str) -> str:
    if separator != ";" and not any("," in "".join(column) for column in columns):
        return "."
    points, commas, doubtful = decimal_marks(cell for column in columns for cell in column)
    if doubtful and not points and not commas:
        raise PatchwhiteError(
            f"in '{doubtful}', the mark could be a decimal one or group thousands: "
            "say which, with --decimal point or --decimal comma"
        )
    return "," if commas > points else "."


def _numbers(cells: list[str], decimal: str) -> Array:
    """NaN where a cell is not a number."""
    joined = "".join(cells)
    if "_" not in joined and (decimal == "." or "." not in joined):
        with suppress(ValueError):  # plain numbers need no pattern
            return np.array(cells if decimal == "." else [cell.replace(",", ".") for cell in cells], float)
    return np.array([value_of(cell, decimal) for cell in cells])


def _bad_cell(body: list[Row], row: int, place: int, names: list[str]) -> str:
    cell = body[row].cells[place]
    name = f" ({names[place]})" if names[place] else ""
    where = f"row {row + 1} (line {body[row].line}), column {place + 1}{name}"
    if is_missing(cell):
        return f"{where} is {f'missing ({cell})' if cell else 'empty'}: fill it in, or delete the row"
    remedy = "If the line is not data, delete it." if any(names) else "If the line is a header, give --header."
    return (
        f"{where} holds '{cell}', which is not a number like the others: correct it. "
        f"If the column is text, give --labels {place + 1}.{'' if row else f' {remedy}'}"
    )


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
    if path.suffix.lower() in ARRAY_SUFFIXES:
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
