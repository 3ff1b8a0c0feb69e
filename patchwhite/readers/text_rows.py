"""Splitting a text table into rows of cells, by whichever separator it uses."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from patchwhite.errors import PatchwhiteError
from patchwhite.readers.cells import is_number

SAMPLE = 200  # rows that the layout is judged by


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str) -> tuple[list[Row], str]:
    """The rows that hold anything, and the separator."""
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    shares = {separator: _share_of_numbers(text, separator) for separator in "\t;|, "}
    # Tabs, semicolons and bars seldom occur by chance. Commas and spaces do, in names and in numbers.
    separator = next((each for each in "\t;|" if shares[each]), None) or max(", ", key=shares.__getitem__)
    if separator == "\t" and shares[" "] > shares["\t"] and re.search(r"[0-9] +[-+.0-9]|\t\t", text):
        separator = " " if _is_even(text, " ") else separator  # columns aligned with tabs and spaces
    try:
        return list(_rows(text, separator)), separator
    except csv.Error as error:
        raise PatchwhiteError(f"it is not a table ({error}): look for a quote that is not closed") from None


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text.replace("\t", " ") if separator == " " else text)
    stripped = (line.strip() + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := list(map(str.strip, cells))):
            yield Row(reader.line_num, cells)


def _sample(text: str, separator: str) -> list[list[str]]:
    try:
        return [row.cells for row in islice(_rows(text[: 2**21], separator), SAMPLE)]
    except csv.Error:
        return []


def _is_even(text: str, separator: str) -> bool:
    return len({len(cells) for cells in _sample(text, separator) if any(map(is_number, cells))}) == 1


def _share_of_numbers(text: str, separator: str) -> float:
    """Of the cells that this separator makes; 0 unless it splits most of the rows that hold digits."""
    rows = [cells for cells in _sample(text, separator) if re.search("[0-9]", "".join(cells))]
    split = [cells for cells in rows if len(cells) > 1]
    cells = [cell for row in split for cell in row[:50] if cell]
    return sum(map(is_number, cells)) / len(cells) if 2 * len(split) > len(rows) else 0
