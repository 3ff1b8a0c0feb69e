"""Whiteness, measured on rows."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchwhite._arrays import Array, refuse_non_finite, spans
from patchwhite._fitting import Fit
from patchwhite._threads import in_order, merge_tree, task_rows
from patchwhite._whiteness import Whiteness, squared_miss, white_shape

MEASURED_VALUES, FEWEST_MEASURED, MOST_MEASURED = 2**22, 4096, 16_384
WINDOW_VALUES, MOST_WINDOWS = 2**22, 64


@dataclass(frozen=True)
class _Powers:
    """Sums over some whitened components. Add two to merge them."""

    products: Array
    fourth: float
    """Of the rows' lengths."""

    def __add__(self, other: _Powers) -> _Powers:
        return _Powers(self.products + other.products, self.fourth + other.fourth)


def measure_whiteness(fit: Fit, rows: Array, to_components: Callable[[Array], Array]) -> Whiteness:
    """The whiteness of these rows, which `to_components` whitens block by block."""
    count, aims = len(rows), fit._aims

    def powers(some: slice) -> _Powers:
        refuse_non_finite(rows[some], some.start)
        white = to_components(rows[some]).astype(np.float64)
        return _Powers(np.dot(white.T, white), float(np.sum(np.vecdot(white, white) ** 2)))

    with in_order(powers, task_rows(*rows.shape)) as parts:
        total = merge_tree(parts, operator.add)
    covariance, shape = total.products / count, white_shape(aims)
    if count == 1 or not covariance.any():
        return Whiteness(math.nan, 0.0, covariance, aims, count)
    # From the rows' own fourth moments: natural images are far too heavy-tailed for a Gaussian formula.
    scatter = max(0.0, total.fourth / count - np.vdot(covariance, covariance)) / (count - 1)
    squared_noise = scatter * (shape.sum() / covariance.trace()) ** 2 / np.vdot(shape, shape)
    error = math.sqrt(max(0.0, squared_miss(covariance, shape) - squared_noise))
    return Whiteness(error, math.sqrt(squared_noise), covariance, aims, count)


def rows_to_measure(width: int) -> int:
    """How many of a job's rows are enough."""
    return min(max(MEASURED_VALUES // width, FEWEST_MEASURED), MOST_MEASURED)


def measure_written(fit: Fit, white: Any) -> Whiteness:
    """The whiteness of a job's whitened rows, by some from all over. Of a huge file, only some windows are read."""
    count, width = white.shape
    windows = spans(count, max(1, WINDOW_VALUES // width))
    windows = windows[:: math.ceil(len(windows) / MOST_WINDOWS)]
    step = math.ceil(sum(each.stop - each.start for each in windows) / rows_to_measure(width))
    rows = np.concatenate([white[each.start : each.stop : step] for each in windows])
    return measure_whiteness(fit, rows, fit._components_of)
