"""Splitting a text table into rows of cells, and what one cell holds."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._errors import PatchwhiteError

if TYPE_CHECKING:
    from _csv import Reader

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", ".", "inf", "-inf", "infinity"}
MINUS = "\N{MINUS SIGN}"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"


def _number(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}{SPACES}{APOSTROPHES}][0-9]{{3}})+"
    digits = rf"(?:(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return re.compile(rf"[-+{MINUS}]?{digits}(?:[eEdD][-+]?[0-9]+)?")


# By the decimal mark; the other mark may then group thousands.
NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}
# A number with a currency, a unit or brackets, or two numbers run together: not a name.
ALMOST = re.compile(rf"[-+{MINUS}(<>~']?[$€£¥]?\s?[-+]?[0-9][-+0-9.,\s]*?(?:\s?[%$€£¥°)-]|\s\w{{1,3}})?")
DATE = re.compile(r"[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]{1,4}|[0-9]{4}-[0-9]{2}")


def is_number(cell: str) -> bool:
    return bool(NUMBERS["."].fullmatch(cell) or NUMBERS[","].fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_quantity(cell: str) -> bool:
    """Whether the cell is a number, or was meant as one."""
    return is_number(cell) or bool(ALMOST.fullmatch(cell) and not DATE.fullmatch(cell))


def value_of(cell: str, decimal: str) -> float:
    """The number in a cell, or NaN.

    >>> value_of("1.234,5", ","), value_of("1.234,5", ".")
    (1234.5, nan)
    """
    if not NUMBERS[decimal].fullmatch(cell):
        return float("nan")
    digits = re.sub(rf"[^-+{MINUS}0-9eEdD{decimal}]", "", cell)
    return float(digits.lower().replace(",", ".").replace(MINUS, "-").replace("d", "e"))


def shorten(text: str) -> str:
    """For a message of one line."""
    return " ".join(text[:40].split()) + "..." * (len(text) > 40)


SAMPLE = 200  # rows that the layout is judged by
SAMPLE_CHARACTERS = 2**21
BLOCK_CELLS = 2**16
Sample = list[list[str]]


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Rows:
    """Rows that are split into cells only when they are looked at: most of a large table's never are."""

    texts: list[str]
    lines: Array
    separator: str

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Row]:
        return map(self.row, range(len(self)))

    def __getitem__(self, rows: slice | Array) -> Rows:
        texts = self.texts[rows] if isinstance(rows, slice) else [self.texts[row] for row in rows]
        return Rows(texts, self.lines[rows], self.separator)

    def row(self, index: int) -> Row:
        cells = next(_reader([self.texts[index]], self.separator))
        return Row(int(self.lines[index]), list(map(str.strip, cells)))

    def blocks(self, width: int) -> Iterator[Rows]:
        return (self[rows] for rows in spans(len(self), 1 + BLOCK_CELLS // width))


def sample_of(count: int) -> Array:
    """The first rows, the last, and some from all over."""
    return np.array(sorted({*range(min(count, SAMPLE // 2)), *range(count - 1, -1, -1 - count // SAMPLE)}), int)


def split_rows(text: str, decimal: str | None = None) -> Rows:
    """The rows that hold anything."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    separator = _separator(text[:SAMPLE_CHARACTERS], decimal)
    texts = (text.replace("\t", " ") if separator == " " else text).split("\n")
    lines = np.arange(1, len(texts) + 1)
    if '"' in text and any(each.count('"') % 2 for each in texts):  # a quoted cell may hold line breaks
        reader = _reader([*texts, ""], separator)
        starts = [0, *(reader.line_num for _ in reader)][:-1]
        if starts[-1] != len(texts):
            raise PatchwhiteError(f"line {starts[-1] + 1} has a quote that is not closed: close it, or delete it")
        texts, lines = ["\n".join(texts[start:stop]) for start, stop in pairwise(starts)], lines[starts[:-1]]
    filled = np.fromiter(map(re.compile(rf'[^\s"{separator}]').search, texts), bool, len(texts))
    return Rows(list(compress(texts, filled)), lines[filled], separator)


def _separator(text: str, decimal: str | None) -> str:
    lines = text.split("\n")
    samples = {separator: _sample(lines, separator) for separator in "\t;|, "}
    shares = {separator: _share_of_numbers(rows) for separator, rows in samples.items()}
    # Tabs, semicolons and bars seldom occur by chance. Commas and spaces do, in names and in numbers.
    rare = next((each for each in "\t;|" if shares[each]), None)
    if rare == "\t" and re.search(r"[0-9] +[-+.0-9]|\t\t", text) and _is_even(samples[" "]):
        aligned = shares[" "] > shares["\t"] or not _is_even(samples["\t"])  # with tabs and spaces alike
        return " " if aligned else rare
    return rare or _comma_or_space(samples, shares, decimal)


def _comma_or_space(samples: dict[str, Sample], shares: dict[str, float], decimal: str | None) -> str:
    """In "1,5 200,3", either the commas are decimal marks or the space groups thousands."""
    grouped = [cell for cells in samples[","] for cell in cells if " " in cell and is_number(cell)]
    if not (grouped and shares[","] and shares[" "]):
        return max(", ", key=shares.__getitem__)
    if decimal:
        return " " if decimal == "," else ","
    fits = {each: (_is_even(samples[each]), shares[each], len(set(map(len, samples[each]))) == 1) for each in ", "}
    if fits[","] == fits[" "]:
        raise PatchwhiteError(
            f"'{grouped[0]}' could be one number or parts of two: say which, with --decimal point or --decimal comma"
        )
    return max(fits, key=fits.__getitem__)


def _reader(lines: Iterable[str], separator: str) -> Reader:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _sample(lines: list[str], separator: str) -> Sample:
    try:
        return list(islice(filter(any, (list(map(str.strip, cells)) for cells in _reader(lines, separator))), SAMPLE))
    except csv.Error:
        return []


def _is_even(rows: Sample) -> bool:
    """Whether the rows of numbers have one width, even if they were left in one piece."""
    numeric = (cells for cells in rows if any(map(is_number, cells)) or all(map(is_number, cells[0].split() or "-")))
    return len(set(map(len, numeric))) == 1


def _share_of_numbers(rows: Sample) -> float:
    """Of the cells in rows that have a number; 0 unless most of the rows that hold digits are split."""
    rows = [cells for cells in rows if re.search("[0-9]", "".join(cells))]
    split = [cells[:50] for cells in rows if len(cells) > 1]
    cells = [cell for row in split if any(map(is_number, row)) for cell in row if cell]
    return sum(map(is_number, cells)) / len(cells) if cells and 2 * len(split) > len(rows) else 0
