"""From a table's text to its names, its labels and its numbers. Nothing is ever left out in silence."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._inputs.config import TableOptions
from patchwhite._tables.body import Body, numbers_in
from patchwhite._tables.cells import SAMPLE, Rows, is_missing, is_quantity, sample_of, shorten, split_rows
from patchwhite._tables.header import header_and_body
from patchwhite._tables.suspects import (
    IDENTIFIER,
    as_header,
    as_summaries,
    counts_rows,
    first_subtotal,
    tells_rows_apart,
)

DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class Table:
    values: Array
    names: tuple[str, ...] = ()
    """Of the columns of `values`, if the file names them."""
    labels: list[tuple[str, list[str]]] = field(default_factory=list)
    """The name and the cells of each text column."""
    findings: list[str] = field(default_factory=list)
    """What was left out or carried along, in words."""


def parse_table(text: str, options: TableOptions, width: int | None = None) -> Table:
    """`width` is the number of features that a model expects.

    >>> table = parse_table("Heights\\n\\ncity;a;b\\nOslo;1,5;2\\nRome;3;4\\n", TableOptions())
    >>> table.values.tolist(), table.names, table.labels
    ([[1.5, 2.0], [3.0, 4.0]], ('a', 'b'), [('city', ['Oslo', 'Rome'])])
    """
    try:
        rows = split_rows(text, DECIMAL_MARKS.get(options.decimal or ""))
        with np.errstate(all="ignore"):  # a cell that is not a finite number is named in the end
            return _table(rows, options, width)
    except csv.Error as error:
        raise PatchwhiteError(f"it is not a table ({error}): look for a quote that is not closed") from None


def _table(rows: Rows, options: TableOptions, width: int | None) -> Table:
    names, body, findings = _trimmed(rows, options)
    numeric = _numeric_columns(body, names, options)
    decimal = DECIMAL_MARKS.get(options.decimal or "") or body.decimal_mark(numeric)
    # A model of this width has settled what the columns are.
    unsaid = set(numeric) - _places(options.features, names, "--features") if len(numeric) != width else set()
    for place in sorted(unsaid):
        if IDENTIFIER.fullmatch(names[place]):
            if not tells_rows_apart(numbers_in(body.sample[place], decimal)):
                _ask_about_columns([place], names, "is named like a label")
            numeric.remove(place)
            findings.append(
                f"Carried along for numbering or dating the rows: {_column(place, names)}. "
                f"To whiten it, give --features {place + 1}."
            )
    if not numeric:
        raise PatchwhiteError("it has no column of numbers to whiten: if one was taken for a label, give --features")
    values, texts = body.read(numeric, decimal)
    if sparse := [at + 1 for at in _blank(body, names, options) if not _is_text(texts[at])]:
        return _table(rows, replace(options, features=(*options.features, *sparse)), width)  # names an empty cell

    start = _summaries(body, values, "first", options, findings)
    if not start and options.header is not False and options.drop_first is None:
        in_rows = options.samples == "rows" or (not options.samples and len(values) >= len(numeric))
        if _is_header(body, values, numeric, any(names), in_rows or len(numeric) == width):
            del values, texts
            table = _table(rows, replace(options, header=True), width)
            table.findings.append(f"Taken for the header: {_shown(body.rows[:1])}. If it is data, give --no-header.")
            return table
    kept = slice(start, len(values) - _summaries(body, values[start:], "last", options, findings))
    values = values[kept]
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0].tolist()
        raise PatchwhiteError(_bad_cell(body, start + row, numeric[column], names))
    if len(numeric) != width:
        _check_columns(values, numeric, unsaid, names, options)
    labels = [(names[place], cells[kept]) for place, cells in texts.items() if names[place] or any(cells)]
    _check_subtotals(body.rows[kept], values, [cells for _, cells in labels], options)
    named = tuple(names[place] for place in numeric)
    return Table(values, named if any(named) else (), labels, findings)


def _trimmed(rows: Rows, options: TableOptions) -> tuple[list[str], Body, list[str]]:
    """A name for each column, the rows that are left without the title and the dropped ones, and what was left out."""
    first, stop = options.drop_first or 0, max(0, len(rows) - (options.drop_last or 0))
    names, data = header_and_body(rows[:stop], options.header) if stop or not rows else ([], rows[:0])
    if len(data) <= first:
        raise PatchwhiteError("it has no rows of data" + (": drop fewer" if first or stop < len(rows) else ""))
    body, title = Body.of(data[first:], len(names)), rows[: stop - len(data) - bool(names)]
    gone = ((title, "above the data"), (data[:first], "by --drop-first"), (rows[stop:], "by --drop-last"))
    findings = [f"Left out {why}: {_shown(some)}." for some, why in gone if some]
    return names + [""] * (body.width - len(names)), body, findings


def _places(columns: Sequence[str | int], names: list[str], flag: str) -> set[int]:
    """The places of columns that are given by name, or else by number."""
    numbers, places = [str(place + 1) for place in range(len(names))], set()
    for column in columns:
        among = names if column in names else numbers
        if str(column) not in among:
            raise PatchwhiteError(f"{flag}: there is no column '{column}'. Give a name, or 1 to {len(names)}")
        places |= {place for place, each in enumerate(among) if each == str(column)}
    return places


def _numeric_columns(body: Body, names: list[str], options: TableOptions) -> list[int]:
    labels, features = _places(options.labels, names, "--labels"), _places(options.features, names, "--features")
    for place in labels & features:
        raise PatchwhiteError(f"--labels and --features both name {_column(place, names)}: give only one of them")
    if any(names) and not names[0]:
        labels.add(0)  # the index that pandas and R write
    return [at for at, cells in enumerate(body.sample) if at in features or not (at in labels or _is_text(cells))]


def _is_text(cells: list[str]) -> bool:
    """Whether it has no values, or under a tenth of them are numbers. Any more, and the others are mistakes."""
    if all(map(is_quantity, cells[::8])):
        return False
    present = [cell for cell in cells if not is_missing(cell)]
    return 10 * sum(map(is_quantity, present)) < max(len(present), 1)


def _blank(body: Body, names: list[str], options: TableOptions) -> set[int]:
    """The columns of which the sample tells nothing, nor the user."""
    said = _places([*options.labels, *options.features], names, "")
    return {place for place, cells in enumerate(body.sample) if all(map(is_missing, cells))} - said


def _summaries(body: Body, values: Array, end: str, options: TableOptions, findings: list[str]) -> int:
    """How many rows to leave out at the first or the last end."""
    if getattr(options, f"drop_{end}") is not None:
        return 0
    order = 1 if end == "last" else -1
    rows, values = body.rows[len(body.rows) - len(values) :][::order], values[::order]
    some = rows[len(rows) - 1 - sample_of(len(rows))[::-1]]
    count, signs = as_summaries(values, [next(filter(None, row.cells), "") for row in some])
    shown = _shown(rows[len(rows) - count :][::order])
    if all(signs):
        findings.append(f"Left out for summing up the other rows: {shown}. If that is data, give --drop-{end} 0.")
    elif any(signs):
        raise PatchwhiteError(f"{shown} could sum up the other rows, or be data: {_say_drop(end, count)}")
    return count


def _is_header(body: Body, values: Array, numeric: list[int], headed: bool, in_rows: bool) -> bool:
    """Whether the first row, although it holds numbers, is the header."""
    labelled = int(numeric[0] == 0 and np.isnan(values[0, 0]))
    corner = body.rows.row(0).cells[0] if labelled or numeric[0] else None
    signs = as_header(values[:, labelled:], corner, alike=in_rows, headed=headed)
    if signs.regular and not signs.named:
        say = _say_drop("first", 1) if headed else "say which, with --header or --no-header"
        raise PatchwhiteError(f"{_shown(body.rows[:1])} could be a header or data: {say}")
    return signs.named


def _check_subtotals(rows: Rows, values: Array, labels: list[list[str]], options: TableOptions) -> None:
    for cells in labels:
        if options.drop_last != 0 and (row := first_subtotal(values, cells)) is not None:
            raise PatchwhiteError(
                f"{_shown(rows[row : row + 1])} sums up the rows above it: "
                "remove the subtotals or, if they are data, give --drop-last 0"
            )


def _check_columns(
    values: Array, numeric: list[int], unsaid: set[int], names: list[str], options: TableOptions
) -> None:
    counting = [place for at, place in enumerate(numeric) if counts_rows(values[:SAMPLE, at])]
    if len(counting) < len(numeric):
        _ask_about_columns([place for place in counting if place in unsaid], names, "could just count the rows")
    if options.samples == "columns":
        count = as_summaries(values.T, [names[place] for place in numeric])[0]
        suspects = numeric[: as_header(values.T, None, alike=True).regular] + numeric[len(numeric) - count :]
        _ask_about_columns([place for place in suspects if place in unsaid], names, "may not be a sample")


def _ask_about_columns(places: list[int], names: list[str], why: str) -> None:
    if places:
        carry, whiten = (" ".join(f"--{flag} {at + 1}" for at in places) for flag in ("labels", "features"))
        raise PatchwhiteError(
            f"{some_of([_column(place, names) for place in places])} {why}: "
            f"say which, with {carry} to carry along or {whiten} to whiten"
        )


def _say_drop(end: str, count: int) -> str:
    return f"say which, with --drop-{end} {count} or, for data, --drop-{end} 0"


def _shown(rows: Rows) -> str:
    shown = [f"line {line} ('{shorten(', '.join(filter(None, cells[:4])))}')" for line, cells in rows[:3]]
    return ", ".join(shown) + (f" and {len(rows) - 3:,} more" if len(rows) > 3 else "")


def _column(place: int, names: list[str]) -> str:
    return f"column {place + 1}" + (f" ({shorten(names[place])})" if names[place] else "")


def _bad_cell(body: Body, row: int, place: int, names: list[str]) -> str:
    line, cells = body.rows.row(row)
    cell = shorten("".join(cells[place : place + 1]))
    where = f"row {row + 1} (line {line}), {_column(place, names)}"
    header = "" if row or any(names) else " If it is a header, give --header."
    remedies = f"If the column is no feature, give --labels {place + 1}. {body.if_not_data(line)}{header}"
    if is_missing(cell):
        return f"{where} is {f'missing ({cell})' if cell else 'empty'}: fill it in, or delete the row. {remedies}"
    return f"{where} holds '{cell}', which is not a number like the others: correct it. {remedies}"
