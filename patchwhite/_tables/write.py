"""A whitened table as CSV."""

from codecs import BOM_UTF8
from pathlib import Path

import msgspec

from patchwhite._arrays import Array, spans
from patchwhite._tables.read import Table

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
BLOCK_VALUES = 2**13  # as Python floats, these stay in cache


def write_csv(table: Table, names: list[str], white: Array, path: Path) -> None:
    """The table's text columns, then the whitened values. The byte-order mark tells Excel that it is UTF-8."""
    with path.open("wb") as file:
        file.write(BOM_UTF8 + b",".join(map(_quoted, [name for name, _ in table.labels] + names)) + b"\r\n")
        for rows in spans(len(white), 1 + BLOCK_VALUES // white.shape[1]):
            labels = [map(_quoted, cells[rows]) for _, cells in table.labels]
            # JSON spells numbers as CSV does, and msgspec is ten times faster at it than the csv module.
            numbers = [text[1:-1] for text in map(msgspec.json.encode, white[rows].tolist())]
            file.write(b"\r\n".join(map(b",".join, zip(*labels, numbers, strict=True))) + b"\r\n")


def _quoted(text: str) -> bytes:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    inert = f"'{text}" if text.startswith(FORMULA_STARTS) else text
    return ('"' + inert.replace('"', '""') + '"').encode(errors="replace")
