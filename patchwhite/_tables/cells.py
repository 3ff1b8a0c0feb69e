"""Splitting a text table into rows of cells, and what one cell holds."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from patchwhite._errors import PatchwhiteError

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


def decimal_marks(cells: Iterable[str]) -> tuple[int, int, str | None]:
    """How many cells are numbers only with a point, how many only with a comma, and one that is both."""
    points = commas = 0
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = (bool(NUMBERS[mark].fullmatch(cell)) for mark in ".,")
            points += point and not comma
            commas += comma and not point
            doubtful = cell if point and comma and (doubtful is None or "," in cell) else doubtful
    return points, commas, doubtful


SAMPLE = 200  # rows that the layout is judged by
SAMPLE_CHARACTERS = 2**21
Sample = list[list[str]]


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str, decimal: str | None = None) -> tuple[list[Row], str]:
    """The rows that hold anything, and the separator."""
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    separator = _separator(text, decimal)
    try:
        return list(_rows(text, separator)), separator
    except csv.Error as error:
        raise PatchwhiteError(f"it is not a table ({error}): look for a quote that is not closed") from None


def _separator(text: str, decimal: str | None) -> str:
    samples = {separator: _sample(text, separator) for separator in "\t;|, "}
    shares = {separator: _share_of_numbers(rows) for separator, rows in samples.items()}
    # Tabs, semicolons and bars seldom occur by chance. Commas and spaces do, in names and in numbers.
    rare = next((each for each in "\t;|" if shares[each]), None)
    if rare == "\t" and re.search(r"[0-9] +[-+.0-9]|\t\t", text[:SAMPLE_CHARACTERS]) and _is_even(samples[" "]):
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


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text.replace("\t", " ") if separator == " " else text)
    stripped = (line.strip() + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := list(map(str.strip, cells))):
            yield Row(reader.line_num, cells)


def _sample(text: str, separator: str) -> Sample:
    try:
        return [row.cells for row in islice(_rows(text[:SAMPLE_CHARACTERS], separator), SAMPLE)]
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
