"""Rows at a table's ends, and columns, that may not be data.

There is one rule, with two signs. A name may say so: Total, id, 2019. Or the numbers may be more regular than
measurements are by chance. Where both signs agree, it is not data. Where there is only one, the user is asked.
"""

import math
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._tables.cells import sample_of

CHANCE = 1e-4  # that an ordinary table is asked about, for each kind of suspect
MOST_SUMMARIES = 8  # as many rows as pandas' describe() has
MOST_COLUMNS = 16  # that a row is judged by

SUMMARY = re.compile(
    r"(grand |column )?(totals?|sum|mean|average|avg|median|variance|st\.? ?dev|std( dev)?|standard deviation)\W*", re.I
)
ALSO_A_NAME = re.compile(r"(s\.?d|sem?|var|min(imum)?|max(imum)?|n|count|all|\d\d%)\W*", re.I)  # South Dakota, Max
SUBTOTAL = re.compile(r"\b((sub)?totals?|sum|mean|average)\b", re.I)  # a spreadsheet writes "East Total"
IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|(?<!to.)date|datetime|timestamp)|(id|date)[ _].*|index|idx|row|sample|name|#|n[or]\.)"
    r"|.*[a-z](Id|ID|Date)|Unnamed: 0(\.\d)?|\.\.\.1"
)


class Signs(NamedTuple):
    named: bool = False
    regular: bool = False


def as_summaries(values: Array, labels: list[str]) -> tuple[int, Signs]:
    """How many of the last rows may sum up the others. `labels` names some rows, and all of the last few."""
    found = 0, Signs()
    values = np.ascontiguousarray(values[:, _some_columns(values, 2**19 // len(values))].T)
    units = _unit(values.T[sample_of(values.shape[1])])
    for count in range(1, min(MOST_SUMMARIES, (values.shape[1] - 1) // 2) + 1):
        named = all(SUMMARY.fullmatch(label) or ALSO_A_NAME.fullmatch(label) for label in labels[-count:])
        chance = _chance_of_statistics(values.T[-count:], values[:, :-count], units, named)
        if chance < (1 if named else CHANCE / MOST_SUMMARIES):
            found = count, Signs(named and (count > 1 or bool(SUMMARY.fullmatch(labels[-1]))), True)
        elif SUMMARY.fullmatch(labels[-count]) and labels.count(labels[-count]) == 1:  # "average" may be a category
            found = count, Signs(True, False)
    return found


def first_subtotal(values: Array, labels: list[str]) -> int | None:
    """The first row that is named like a subtotal, and is the sum or the mean of the rows since the last such name."""
    if not SUBTOTAL.search("\n".join(set(labels))):
        return None
    named = [row for row, label in enumerate(labels) if SUBTOTAL.search(label)][:MOST_SUMMARIES]
    units = _unit(values[sample_of(len(values))][:, some := _some_columns(values)])
    for start, row in zip([0, *np.add(named, 1)], named, strict=False):
        group, own = values[start:row, some], values[row, some]
        for statistic, rounding in ((np.sum, math.sqrt(len(group))), (np.mean, 1)):
            if len(group) > 1 and (abs(statistic(group, axis=0) - own) <= units * rounding + 5e-6 * abs(own)).all():
                return row
    return None


def as_header(values: Array, corner: str | None, *, alike: bool, headed: bool = False) -> Signs:
    """Whether the first row may name the columns.

    `corner` is its label. Samples are `alike`, and features are not. A table that is `headed` has names already.
    """
    row, rest = values[0], values[1:][sample_of(len(values) - 1)]
    rest = rest[np.isfinite(rest).all(axis=1)]
    if not (rest.size and np.isfinite(row).all() and len(set(row)) == len(row)):
        return Signs()
    named = corner is not None and not headed and bool(not corner or IDENTIFIER.fullmatch(corner))
    shortest = 1 if named else 3 if row[0] == 0 else 5
    if not headed and _reads_as_names(row, shortest) and (named or not _reads_as_names(rest, shortest).any()):
        return Signs(named, True)
    if len(row) < 2:
        return Signs()
    chance, some = _chance_of_even_steps(row, rest), _some_columns(values)
    if alike and len(rest) > 2:
        chance *= _chance_of_order(row, rest) * _chance_of_unlike(row[some], rest[:, some])
    return Signs(named, True) if chance < CHANCE else Signs()


def tells_rows_apart(values: Array) -> bool:
    """Whether some of a column's values, in their order, bear out a name such as id or date."""
    values = values[np.isfinite(values)]
    steps, distinct = np.diff(values), len(set(values)) == len(values)
    return bool((distinct and not (values % 1).any()) or (steps >= 0).all() or (steps <= 0).all())


def counts_rows(values: Array) -> bool:
    """Months are even within a tenth, and so are four in five steps between working days. Sorted data are not."""
    steps = np.diff(values)
    if len(steps) < 4 or not _is_ordered(values):
        return False
    even = np.count_nonzero(abs(steps / _middle(steps) - 1) <= 0.1)
    return bool(even >= max(9, 0.7 * len(steps)) or ((steps == 1).all() and (values[0] in (0, 1) or even > 5)))


def _chance_of_statistics(rows: Array, columns: Array, units: Array, named: bool) -> float:
    """That samples come as near as these rows to a statistic of most columns. If `named`, 0 for near, else 1."""
    count, mean, deviation = columns.shape[1], columns.mean(axis=1), columns.std(axis=1)
    spreads = [deviation, deviation * math.sqrt(count / (count - 1))]
    statistics = [count * mean, mean, *spreads, *np.square(spreads), spreads[1] / math.sqrt(count), count + 0 * mean]
    if named:  # a real sample can be these, above all in a sorted table
        statistics += list(np.percentile(columns, [0, 25, 50, 75, 100], axis=1))
    chance, some = 1.0, columns[:, sample_of(count)]
    middle = _middle(some.T)
    spread = _middle(abs(some.T - middle)) + units
    for row in rows:
        # The row is rounded, and so may the others have been since it was worked out.
        own = _unit(row[None]) / 2 + 5e-6 * abs(row)
        tolerance = np.tile(own + np.minimum(own, units / math.sqrt(count)) / 2, (len(statistics), 1))
        tolerance[0] = own + np.minimum(units * math.sqrt(count) / 2, deviation * count / 50)
        near = abs(row - statistics) <= tolerance
        if named:
            return float(near.sum(axis=1).max() <= 0.7 * np.isfinite(row).sum())
        share = (abs(some - row[:, None]) <= tolerance[..., None]).mean(axis=-1)
        heavy_tailed = tolerance * spread / (spread + abs(row - middle)) ** 2
        chances = np.where(near & (share < 0.05) & (row != 0) & (deviation > 0), np.maximum(share, heavy_tailed), 1)
        best, which = min((_jointly(each), which) for which, each in enumerate(chances))
        if best > 0.01:
            break
        chance *= best * len(statistics)
        statistics[which] = mean + np.inf  # neighbours in a sorted table are near the same one
    return chance


def _reads_as_names(rows: Array, shortest: int) -> Array:
    """Whether each row is years, or at least `shortest` places counted from 0 or 1."""
    steps, width = np.diff(rows), rows.shape[-1]
    years = ((rows >= 1800) & (rows <= 2100) & (rows % 1 == 0)).all(axis=-1) & _is_ordered(rows) & (width > 1)
    counted = np.isin(rows[..., 0], (0, 1)) & (steps == 1).all(axis=-1) & (width >= shortest)
    return np.asarray(years | counted)


def _chance_of_even_steps(row: Array, rest: Array) -> float:
    steps = np.diff([row, *rest])
    even = np.isclose(steps, steps[:, :1], rtol=1e-3, atol=0).all(axis=1)
    if not even[0]:
        return 1.0
    unit = _unit(rest[:, _some_columns(rest)].ravel())
    return float(max(even[1:].mean(), (unit / (unit + _middle(abs(steps[1:]).ravel()))) ** (len(row) - 2)))


def _chance_of_order(row: Array, rest: Array) -> float:
    """That a sample only rises or only falls, if the row does. Samples may be smooth, as random walks are."""
    return max(float(_is_ordered(rest).mean()), 0.5 ** (len(row) - 2)) if _is_ordered(row) else 1.0


def _chance_of_unlike(row: Array, rest: Array) -> float:
    """That a sample is written with as unusual a number of digits as this row, and lies as far out."""
    units, figures = _digits(np.vstack([row, rest]))
    decimals, figures = (abs(each - _middle(each[1:])) for each in (np.log10(units).round(), figures))
    # A column is written with so many decimals, or else with so many significant figures.
    odd = np.where(decimals[1:].mean(axis=0) < figures[1:].mean(axis=0), decimals, np.minimum(decimals, figures))
    written = np.maximum((odd[1:] >= odd[0]).mean(axis=0), np.minimum(0.1 ** odd[0], 1 / len(odd)))
    # Hill's estimate of the tail says how far the largest value may lie beyond the next, however heavy the tail is.
    logs = np.log(abs(np.vstack([row, rest]) - _middle(rest)) + _unit(rest))
    tail = np.sort(logs[1:], axis=0)[-max(2, min(len(rest) // 3, 20)) :]
    weight = np.maximum((tail - tail[0]).mean(axis=0), 0.2)
    farther = (1 + np.maximum(logs[0] - tail[-1], 0) / weight / len(tail)) ** -len(tail)
    # Columns with heavy tails tend to be large together, so they count as one.
    together = 1 if weight.mean() > 0.5 or len(rest) < 10 else 2
    return _jointly(written) * float(np.sort(farther)[len(row) * 3 // 4]) ** together


def _jointly(chances: Array) -> float:
    """A bound on the chance that most of some independent events are as unlikely as these."""
    count = len(chances)
    ranked = enumerate(np.sort(chances).tolist(), 1)
    return float(min(1, *(math.comb(count, rank) * chance**rank for rank, chance in ranked if 2 * rank > count)))


def _digits(values: Array) -> tuple[Array, Array]:
    """Each value's last decimal place that is not zero, and its significant figures."""
    written = (Decimal(repr(value)).normalize().as_tuple() for value in np.nan_to_num(values).ravel().tolist())
    found = np.array([(10.0 ** max(int(each.exponent), -300), len(each.digits)) for each in written])
    return found[:, 0].reshape(values.shape), found[:, 1].reshape(values.shape)


def _unit(values: Array) -> Array:
    """What each column is rounded to."""
    return _middle(np.minimum(_digits(values)[0], 1))


def _is_ordered(rows: Array) -> Array:
    steps = np.diff(rows)
    return np.asarray((steps > 0).all(axis=-1) | (steps < 0).all(axis=-1))


def _middle(values: Array) -> Array:
    """The upper median along the first axis."""
    return np.asarray(np.sort(values, axis=0)[len(values) // 2])


def _some_columns(values: Array, most: int = MOST_COLUMNS) -> Array:
    count = min(values.shape[1], max(3, min(most, MOST_COLUMNS)))
    return np.linspace(0, values.shape[1], 2 * count, endpoint=False, dtype=int)[1::2]
