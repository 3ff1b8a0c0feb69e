"""How many folds a fit's rows are divided into, and which rows of a matrix each gets."""

import numpy as np

from patchwhite._arrays import Array, block_rows, spans
from patchwhite._moments import Moments, is_wide
from patchwhite._threads import on_threads

FOLDS = 4  # more give the same estimate of whiteness
SHRINKAGE_FOLDS = 10  # with five, the variances of few samples end up to twice as far from 1
COSTLY_RANK = 1024
GOLDEN_RATIO = (5**0.5 - 1) / 2


def has_costly_folds(count: int, width: int) -> bool:
    """Whether each fold's matrix takes so much memory, and each refit so long, that one is all that is checked."""
    return min(count, width) > COSTLY_RANK


def fold_of_rows(numbers: Array, n_folds: int) -> Array:
    """The fold of each row of a matrix, by its number alone, so that it does not matter how the rows are batched.

    Rows are dealt out in rounds. Each round starts at another fold, or rows that go through ten classes in turn would
    give each fold one class.

    >>> fold_of_rows(np.arange(12), 4).reshape(3, 4).tolist()
    [[0, 1, 2, 3], [2, 3, 0, 1], [0, 1, 2, 3]]
    """
    first_folds = (numbers // n_folds * GOLDEN_RATIO % 1 * n_folds).astype(np.int64)
    return np.asarray((numbers + first_folds) % n_folds)


def folds_of_matrix(matrix: Array, workers: int | None, first_row: int = 0) -> Moments:
    """A matrix's moments with its folds for shrinkage, in float64. `first_row` is how many rows came before it."""
    count, width = matrix.shape

    def rows_of(fold: int, rows: slice) -> Array:
        numbers = np.arange(rows.start, rows.stop)
        return matrix[numbers[fold_of_rows(first_row + numbers, SHRINKAGE_FOLDS) == fold]]

    def measure(fold: int) -> Moments:
        if is_wide(count, width):
            few = rows_of(fold, slice(0, count))
            return Moments.of_few(few) if len(few) else Moments.none()
        blocks = (rows_of(fold, rows) for rows in spans(count, SHRINKAGE_FOLDS * block_rows(width)))
        return Moments.of(filter(len, blocks), np.float64)

    return Moments.of_folds(on_threads(measure, range(SHRINKAGE_FOLDS), workers)).require_finite(matrix)


def folds_of_runs(matrix: Array, workers: int | None) -> list[Moments]:
    """A whole matrix's folds for whiteness. As with images, each has an early and a late run of neighbours."""
    runs = np.array_split(matrix, 2 * FOLDS)
    moments = [Moments.of_matrix(run, np.float64, workers) if len(run) else Moments.none() for run in runs]
    return [moments[fold] + moments[-1 - fold] for fold in range(FOLDS)]
