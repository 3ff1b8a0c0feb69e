"""A whitened table as CSV."""

from pathlib import Path

import msgspec

from patchwhite._arrays import Array, spans
from patchwhite._tables.read import Table

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: Table, names: list[str], white: Array, path: Path) -> None:
    """The table's text columns, then the whitened values. The byte-order mark tells Excel that it is UTF-8."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        file.write(",".join(map(_quoted, [name for name, _ in table.labels] + names)) + "\r\n")
        for rows in spans(len(white), 4096):
            labels = [map(_quoted, cells[rows]) for _, cells in table.labels]
            # JSON spells numbers as CSV does, and msgspec is ten times faster at it than the csv module.
            numbers = msgspec.json.encode(white[rows].tolist()).decode()[2:-2].split("],[")
            file.writelines(",".join(cells) + "\r\n" for cells in zip(*labels, numbers, strict=True))


def _quoted(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    inert = f"'{text}" if text.startswith(FORMULA_STARTS) else text
    return '"' + inert.replace('"', '""') + '"'
