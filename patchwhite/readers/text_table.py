"""From a text table's rows to its header, its labels and its numbers. No row is ever dropped silently."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from patchwhite.arrays import Array
from patchwhite.errors import PatchwhiteError
from patchwhite.readers.cells import decimal_marks, is_missing, is_number, is_quantity, value_of
from patchwhite.readers.text_rows import SAMPLE, Row, split_rows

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
    rows, separator = split_rows(text)
    names, body = _header_and_body(rows, header)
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


def _header_and_body(rows: list[Row], header: bool | None) -> tuple[list[str], list[Row]]:
    """Whatever stands above the header or the first row of data is a title."""
    typical = [row.cells for row in rows[-SAMPLE:] if any(map(is_quantity, row.cells))]
    if not typical:
        raise PatchwhiteError("it has no numbers")
    width = Counter(map(len, typical)).most_common(1)[0][0]
    full = [cells for cells in typical if len(cells) == width]
    numeric = [place for place in range(width) if 2 * sum(is_quantity(row[place]) for row in full) >= len(full)]

    def in_numeric(cells: list[str]) -> list[str]:
        return [cells[place] for place in numeric if place < len(cells)]

    def is_data(cells: list[str]) -> bool:
        quantities = sum(map(is_quantity, in_numeric(cells)))
        if len(cells) != width:
            quantities = sum(map(is_quantity, cells))
            return not cells[0].startswith(("#", "%")) and 2 * quantities > min(len(cells), len(numeric) + 1)
        blank = all(map(is_missing, in_numeric(cells))) and any(in_numeric(cells))
        return not cells[0].startswith(("# ", "% ")) and cells[0] not in ("#", "%") and bool(quantities or blank)

    first = next((index for index, row in enumerate(rows) if is_data(row.cells)), 0)
    above = _names_above(rows[:first], width, numeric) if header is not False else None
    if above:
        return above[0], rows[min(above[1], first) :]
    if header is None:
        header = _numbers_as_header(rows[first], in_numeric(rows[first].cells), rows[first + 1 :])
    if header and len(rows) == first + 1:
        raise PatchwhiteError("it has a header and no rows")
    return (rows[first].cells, rows[first + 1 :]) if header else ([], rows[first:])


def _names_above(rows: list[Row], width: int, numeric: list[int]) -> tuple[list[str], int] | None:
    """The header among the rows above the data, and where the body starts."""
    for index, row in enumerate(rows):
        cells = row.cells[1:] if row.cells[0] in ("#", "%") else row.cells
        if len(cells) == width - 1 and 0 not in numeric and index == len(rows) - 1:
            cells = ["", *cells]  # R leaves the column of row names unnamed
        named = len(cells) >= max(numeric, default=0) + 1 and all(cells[place] for place in numeric if place)
        followed = any(len(later.cells) == width and all(later.cells) for later in rows[index + 1 :])
        if named and not any(cells[width:]) and not followed:
            # A row of the table's width below the header is data, however empty.
            body = next((at for at in range(index + 1, len(rows)) if len(rows[at].cells) == width), len(rows))
            return [cells[0].lstrip("# ") or cells[0], *cells[1:width]], body
    return None


def _numbers_as_header(row: Row, cells: list[str], rest: list[Row]) -> bool:
    """Whether a first row of numbers is a header. Years or wavelengths could be either, so they are refused."""
    if len(cells) < 2 or not rest:
        return False
    if row.cells == ["", *map(str, range(len(row.cells) - 1))]:
        return True  # as pandas writes unnamed columns
    if not all(cell.isascii() and cell.isdigit() for cell in cells):
        return False
    steps = set(np.diff([float(cell) for cell in cells]))
    even = steps == {1} or (len(cells) > 2 and len(steps) == 1 and min(steps) > 0)
    years = all(1800 <= int(cell) <= 2100 for cell in cells) and min(steps) > 0
    fractions = any(is_number(cell) and not cell.lstrip("-").isdigit() for cell in rest[0].cells)
    if (years and (even or fractions)) or (even and (fractions or cells[:3] == ["0", "1", "2"])):
        raise PatchwhiteError(
            f"line {row.line} ({', '.join(cells[:3])}, ...) could be a header or data: "
            "say which, with --header or --no-header"
        )
    return False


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
    header = " If the line is a header, give --header." if row == 0 and not any(names) else ""
    return (
        f"{where} holds '{cell}', which is not a number like the others: correct it. "
        f"If the column is text, give --labels {place + 1}.{header}"
    )
