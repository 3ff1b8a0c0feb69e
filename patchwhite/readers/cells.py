"""What one cell of a text table holds."""

import re
from collections.abc import Iterable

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
