"""A text table of file names and labels."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._inputs.columns import likely_label_columns
from patchwhite._inputs.config import decoded
from patchwhite._inputs.labels import Label, label_in_text
from patchwhite._names import PathParts

SEPARATORS = "\t;,"
MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL"}  # as R, pandas and spreadsheets write it
FRACTION = re.compile(r"-?[0-9]*[.,]0*[1-9][0-9]*")
Rows = list[list[str]]


def read_label_file(path: Path, images: Sequence[PathParts]) -> list[tuple[str, Label | None]]:
    """The name and the label in each row. The columns are told by these images' names.

    A header or a note is just a row that names no image.
    """
    rows = _rows_of(path)
    names = _name_column(rows, images)
    labels = _label_column(rows, names, path)
    return [(row[names], _label_in(row[labels])) for row in rows]


def _label_in(cell: str) -> Label | None:
    return None if cell in MISSING or FRACTION.fullmatch(cell) else label_in_text(cell)


def _rows_of(path: Path) -> Rows:
    """The rows that have two cells or more, made equally long."""
    try:
        text = decoded(path.read_bytes())[0]
        lines = text.splitlines()
        separator = max(SEPARATORS, key=lambda each: sum(each in line for line in lines))
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
        rows = [[cell.strip() for cell in row] for row in reader if len(row) > 1 and "".join(row).strip()]
    except OSError as error:
        raise PatchwhiteError(f"cannot read the labels {path}: {error.strerror}") from error
    except csv.Error as error:
        raise PatchwhiteError(f"{path} is not a table ({error}): look for a quote that is not closed") from None
    if not rows:
        raise PatchwhiteError(f"{path} needs two columns, one of file names and one of labels")
    width = max(map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _name_column(rows: Rows, images: Sequence[PathParts]) -> int:
    """The column that names the most images. A suffix settles it, since row numbers may be stems too."""
    stems, whole_names = {each.stem for each in images}, {f"{each.stem}.{each.suffix}" for each in images}

    def images_named(column: int) -> tuple[int, int]:
        names = {row[column].replace("\\", "/").rpartition("/")[2] for row in rows}
        return len(names & whole_names), len(stems & {*names, *(name.rpartition(".")[0] for name in names)})

    return max(range(len(rows[0])), key=images_named)


def _label_column(rows: Rows, names: int, path: Path) -> int:
    """The only other column that has a title, as the row numbers of pandas and R do not; or else the one called so."""
    header = max(rows[:10], key=lambda row: sum(map(bool, row[1:])))
    others = [column for column, title in enumerate(header) if title and column != names]
    if len(others) == 1:
        return others[0]
    likely = likely_label_columns(header)
    if len(likely) != 1:
        raise PatchwhiteError(
            f"{path} has the columns {some_of(header, 8)}: keep one for the labels beside the names, or call it label"
        )
    return header.index(likely[0])
