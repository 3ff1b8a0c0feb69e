"""Where a text table's title and header end and its data begin. A row that may be data counts as data."""

from collections import Counter
from dataclasses import dataclass

from patchwhite._errors import PatchwhiteError
from patchwhite._tables.cells import SAMPLE, Row, Rows, is_missing, is_quantity

COMMENTS = ("#", "%")


@dataclass(frozen=True)
class Pattern:
    """What the last rows of a table look like."""

    width: int
    numeric: list[int]
    """The places that mostly hold numbers."""

    @classmethod
    def of(cls, rows: Rows) -> Pattern:
        typical = [row.cells for row in rows[-SAMPLE:] if any(map(is_quantity, row.cells))]
        if not typical:
            raise PatchwhiteError("it has no numbers")
        width = Counter(map(len, reversed(typical))).most_common(1)[0][0]
        columns = zip(*(cells for cells in typical if len(cells) == width), strict=True)
        return cls(width, [at for at, cells in enumerate(columns) if 2 * sum(map(is_quantity, cells)) >= len(cells)])

    def in_numeric(self, cells: list[str]) -> list[str]:
        return [cells[place] for place in self.numeric if place < len(cells)]

    def is_data(self, cells: list[str]) -> bool:
        if len(cells) != self.width:
            mostly = 2 * sum(map(is_quantity, cells)) > min(len(cells), len(self.numeric) + 1)
            return mostly and not cells[0].startswith(COMMENTS)
        values = self.in_numeric(cells)
        blank = all(map(is_missing, values)) and any(values)
        return not _is_comment(cells) and (blank or any(map(is_quantity, values)))

    def is_names(self, cells: list[str]) -> bool:
        """Whether every column of numbers has a name here, but perhaps the first."""
        named = all(place < len(cells) and cells[place] for place in self.numeric if place)
        return named and len(cells) > max(self.numeric, default=0) and not any(cells[self.width :])


def header_and_body(rows: Rows, header: bool | None) -> tuple[list[str], Rows]:
    """Whatever stands above the header or the first row of data is a title."""
    pattern = Pattern.of(rows)
    first = _first_of_data(rows, pattern)
    if header is not False and (above := _names_above(rows, first, pattern)):
        return above
    if header:
        return rows.row(first).cells, rows[first + 1 :]
    while first and _is_name_alone(rows.row(first - 1), rows.row(first), pattern):
        first -= 1
    return [], rows[first:]


def _is_comment(cells: list[str]) -> bool:
    return cells[0].split(" ")[0] in COMMENTS


def _is_name_alone(row: Row, below: Row, pattern: Pattern) -> bool:
    """Whether what looks like a title could be a sample whose numbers are missing."""
    labelled = 0 not in pattern.numeric and len(row.cells) == pattern.width
    return labelled and row.line + 1 == below.line and not any(row.cells[1:]) and not _is_comment(row.cells)


def _first_of_data(rows: Rows, pattern: Pattern) -> int:
    for index, row in enumerate(rows):
        if pattern.is_data(row.cells):
            # A title may hold a year. Then it has words too, and a header follows.
            below = rows.row(index + 1).cells if index + 1 < len(rows) else []
            worded = not all(is_quantity(cell) or is_missing(cell) for cell in pattern.in_numeric(row.cells))
            if not (worded and pattern.is_names(below) and not pattern.is_data(below)):
                return index
    return 0


def _names_above(rows: Rows, first: int, pattern: Pattern) -> tuple[list[str], Rows] | None:
    """The header among the rows above the data, and the body."""
    width, above = pattern.width, list(rows[:first])
    last_full = max((at for at, row in enumerate(above) if len(row.cells) == width and all(row.cells[1:])), default=0)
    for index, row in enumerate(above):
        cells = row.cells[1:] if row.cells[0] in COMMENTS else row.cells
        if len(cells) == width - 1 and index == first - 1 and _has_row_names(rows[first : first + SAMPLE], pattern):
            cells = ["", *cells]  # R leaves the column of row names unnamed
        set_off = rows.lines[index + 1] > row.line + 1 or _is_comment(row.cells) or any(map(is_quantity, cells))
        if cells and pattern.is_names(cells) and not (index < last_full and set_off):
            # A row of the table's width below the header is data, however it looks.
            body = next((at for at in range(index + 1, first) if len(above[at].cells) == width), first)
            return [cells[0].lstrip("# ") or cells[0], *cells[1:width]], rows[body:]
    return None


def _has_row_names(body: Rows, pattern: Pattern) -> bool:
    return 0 not in pattern.numeric or all(row.cells[0] == str(at + 1) for at, row in enumerate(body))
