"""From a text table's rows to its header, its labels and its numbers. No row is ever dropped silently."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from patchwhite.arrays import Array
from patchwhite.errors import PatchwhiteError
from patchwhite.readers.cells import decimal_marks, is_missing, is_quantity, value_of
from patchwhite.readers.text_header import header_and_body
from patchwhite.readers.text_rows import Row, split_rows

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
