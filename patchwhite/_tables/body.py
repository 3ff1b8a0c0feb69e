"""The cells of a text table's body as numbers and as text: plain blocks of rows in C, any others cell by cell."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._tables.cells import NUMBERS, Rows, sample_of, value_of

Columns = list[list[str]]
SWAP_MARKS = bytes.maketrans(b".,", b",.")
SAY_DECIMAL = "say which, with --decimal point or --decimal comma"


@dataclass(frozen=True)
class Body:
    rows: Rows
    width: int
    needed: int
    """How many cells a row must have. Empty ones at its end may come and go."""

    @classmethod
    def of(cls, rows: Rows, named: int) -> Body:
        some = [row.cells for row in rows[sample_of(len(rows))]]
        filled = Counter(max((at + 1 for at, cell in enumerate(cells) if cell), default=0) for cells in some)
        return cls(rows, max(named, Counter(map(len, some)).most_common(1)[0][0]), filled.most_common(1)[0][0])

    @cached_property
    def sample(self) -> Columns:
        return self.columns(self.rows[sample_of(len(self.rows))])

    def columns(self, rows: Rows) -> Columns:
        padded = []
        for line, cells in rows:
            if any(cells[self.width :]) or len(cells) < self.needed:
                raise PatchwhiteError(
                    f"line {line} has {len(cells)} cell(s) where the others have {self.needed}: "
                    f"look at column {min(len(cells), self.needed) + 1}. {self.if_not_data(line)}"
                )
            padded.append(cells[: self.width] + [""] * (self.width - len(cells)))
        return list(map(list, zip(*padded, strict=True)))

    def if_not_data(self, line: int) -> str:
        above = int(np.searchsorted(self.rows.lines, line))
        count, end = min((above + 1, "first"), (len(self.rows) - above, "last"))
        return f"If the line is not data, delete it{f', or drop it with --drop-{end} {count}' * (count < 10)}."

    def decimal_mark(self, numeric: list[int]) -> str:
        """The mark that most cells need. If the sample does not tell, the first block with a mark decides."""
        marks = re.compile(r'\.[0-9]|"' if self.rows.separator == "," else "[.,][0-9]")
        marked = (block for block in self.rows.blocks(self.width) if any(map(marks.search, block.texts)))
        doubtful, unmarked = "", set()
        for columns in chain([self.sample], map(self.columns, marked)):
            votes, both = Counter[str](), dict[int, str]()
            for place in numeric:
                cells = [cell for cell in columns[place] if "." in cell or "," in cell]
                unmarked |= {place} if len(cells) < len(columns[place]) else set()
                for cell in cells:
                    fits = [mark for mark in ".," if NUMBERS[mark].fullmatch(cell)]
                    votes.update(fits if len(fits) == 1 else ())
                    both |= {place: cell} if len(fits) == 2 else {}
            if votes:
                return "," if votes[","] > votes["."] else "."
            # Three decimals throughout are common. 734 beside 1.234 is how thousands are grouped.
            for place, cell in both.items():
                doubtful = cell if "," in cell or self.rows.separator == ";" or place in unmarked else doubtful
            if both and columns is not self.sample:
                break
        if doubtful:
            raise PatchwhiteError(f"in '{doubtful}', the mark could be a decimal one or group thousands: {SAY_DECIMAL}")
        return "."

    def read(self, numeric: list[int], decimal: str) -> tuple[Array, dict[int, list[str]]]:
        """The numbers, with NaN where a cell is not one, and the cells of each other column."""
        values, start = np.empty((len(self.rows), len(numeric))), 0
        texts: dict[int, list[str]] = {place: [] for place in sorted(set(range(self.width)) - set(numeric))}
        for block in self.rows.blocks(self.width):
            try:
                numbers, others = self._plain(block, list(texts), decimal)
            except ValueError:
                columns = self.columns(block)
                numbers = np.stack([numbers_in(columns[place], decimal) for place in numeric], axis=1)
                others = [columns[place] for place in texts]
            values[start : start + len(block)], start = numbers, start + len(block)
            for cells, more in zip(texts.values(), others, strict=True):
                cells += more
        return values, texts

    def _plain(self, block: Rows, texts: list[int], decimal: str) -> tuple[Array, Columns]:
        """A ValueError unless NumPy reads the block just as the slow way would. That way names the faults."""
        lines, separator = block.texts, block.separator
        if decimal == ",":
            lines, separator = list(map(_swap_marks, lines)), _swap_marks(separator)
        cells: list[str] = []

        def keep(cell: str) -> int:
            cells.append(cell)
            return 0

        converters: dict[int | str, Callable[[str], int]] = dict.fromkeys(texts, keep)
        numbers = np.loadtxt(lines, float, None, separator.strip(" ") or None, converters, ndmin=2, quotechar='"')
        # NumPy leaves a quote in its cell if a space comes first.
        if numbers.shape != (len(block), self.width) or any(cell.lstrip().startswith('"') for cell in cells):
            raise ValueError
        cells = list(map(str.strip, map(_swap_marks, cells) if decimal == "," else cells))
        return np.delete(numbers, texts, axis=1), [cells[first :: len(texts)] for first in range(len(texts))]


def _swap_marks(text: str) -> str:
    return text.encode().translate(SWAP_MARKS).decode()


def numbers_in(cells: list[str], decimal: str) -> Array:
    """NaN where a cell is not a number."""
    joined = "".join(cells)
    if "_" not in joined and (decimal == "." or "." not in joined):
        with suppress(ValueError):  # plain numbers need no pattern
            return np.array(cells if decimal == "." else [cell.replace(",", ".") for cell in cells], float)
    return np.array([value_of(cell, decimal) for cell in cells])
