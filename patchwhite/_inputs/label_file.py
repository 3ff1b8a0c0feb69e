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

TITLE_ROWS = 10  # among which the header is
SEPARATORS = "\t;,"
MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL"}  # as R, pandas and spreadsheets write it
FRACTION = re.compile(r"-?[0-9]*[.,]0*[1-9][0-9]*")
Rows = list[list[str]]


def read_label_file(path: Path, images: Sequence[PathParts]) -> list[tuple[str, Label | None]]:
    """The name and the label in each row. The columns are told by these images' names.

    A header or a note is just a row that names no image.
    """
    rows = _rows_of(path)
    header = max(rows[:TITLE_ROWS], key=lambda row: sum(map(bool, row[1:])))
    titled = [column for column, title in enumerate(header) if title]
    # pandas and R write their index without a title. It may hold the names, but as row numbers it must not count.
    is_numbered = len(titled) > 1 and rows[-1][0].isdecimal()
    names = _name_column(rows, header, titled if is_numbered else range(len(header)), images, path)
    labels = _label_column(header, [column for column in titled if column != names], path)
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
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1 == width - 1:  # R gives its row names no cell in the header
        rows[0].insert(0, "")
    return [row + [""] * (width - len(row)) for row in rows]


def _name_column(rows: Rows, header: list[str], columns: Sequence[int], images: Sequence[PathParts], path: Path) -> int:
    """The one of these columns that names the most images. A suffix settles it, since any numbers may be stems."""
    stems, whole_names = {each.stem for each in images}, {f"{each.stem}.{each.suffix}" for each in images}
    stems |= {str(int(stem)) for stem in stems if stem.isdecimal()}

    def images_named(column: int) -> tuple[int, int]:
        names = {row[column].replace("\\", "/").rpartition("/")[2] for row in rows}
        return len(names & whole_names), len(stems & {*names, *(name.rpartition(".")[0] for name in names)})

    of_labels = likely_label_columns(header)
    counts = {column: images_named(column) for column in columns if header[column] not in of_labels} or {0: (0, 0)}
    best = [column for column, count in counts.items() if count == max(counts.values())]
    readings = {tuple(row[column] for row in rows[1:]) for column in best}
    if len(columns) > 2 and len(readings) > 1 and any(counts[best[0]]):
        titles = some_of([header[column] for column in best])
        raise PatchwhiteError(f"in {path}, the columns {titles} could each name the images: keep only the right one")
    return best[0]


def _label_column(header: list[str], others: list[int], path: Path) -> int:
    """The only other column, or else the one that is called so."""
    if len(others) == 1:
        return others[0]
    likely = likely_label_columns(header)
    if len(likely) != 1:
        raise PatchwhiteError(
            f"{path} has the columns {some_of(header, 8)}: keep one for the labels beside the names, or call it label"
        )
    return header.index(likely[0])
