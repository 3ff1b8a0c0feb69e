"""Eigenvalues by cross-validation.

A fit's strong eigenvalues are too large and its weak ones too small, since each eigenvector was chosen for them. Along
the same directions, rows that the fit did not see have the true variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._cross_validation import CrossValidation, HeldOut
from patchwhite._errors import PatchwhiteError
from patchwhite._limits import check_memory
from patchwhite._moments.factored import variances_along
from patchwhite._moments.rounding import EPS64
from patchwhite._threads import algebra_threads
from patchwhite.stages.pca import Basis, signed

UNTOUCHED = 1e-3  # the most that a direction without variance overlaps with all eigenvectors
OUTLYING = 10  # times the variance of the other folds
LARGE_FOLD = 0.3  # of the rows: one of two or three, which is too much to count as an outlier
COMPLETION_MATRICES = 5  # d x d arrays that are alive while a basis is completed


@dataclass(frozen=True)
class _FoldVariances:
    count: int
    by_rank: Array
    """Along each eigenvector of the other folds."""
    beyond: float
    """In all the directions that those lack, together."""

    def along_whole_fit(self, rank: int, size: int) -> Array:
        """(size,): along the eigenvectors of the whole fit, which has this rank, and then in each other direction."""
        added, unseen = max(0, rank - len(self.by_rank)), size - rank
        left = 0.0
        if unseen and self.beyond:
            # The fold's rows add directions. Each leaves as much of the unseen variance as the last ones found did.
            last_found = self.by_rank[-max(1, added) :].mean()
            share_left = self.beyond / (self.beyond + last_found)
            left = self.beyond * share_left**added
        return np.concatenate([self.by_rank[:rank], _shared(self.beyond - left, added), _shared(left, unseen)])


def _shared(variance: float, count: int) -> Array:
    return np.full(count, variance / count) if count else np.zeros(0)


def shrunk(validation: CrossValidation, varies: Array, mean_weights: Array, workers: int | None) -> Basis:
    """The basis with each eigenvalue replaced by its variance on rows that the fit did not see.

    Args:
        varies: whether each feature has any variance.
        mean_weights: (m, d) weighted sums that are zero in every row if its mean was removed.
    """
    from scipy.optimize import isotonic_regression

    basis, measured = validation.basis, validation.each(_fold_variances, workers)
    if not measured:
        raise PatchwhiteError(
            "shrinkage needs data to set aside, and there is too little: it takes three rows, two images, or one "
            "image whose usable part is several patches across. Add data, or leave shrinkage out"
        )
    _refuse_dominant_fold(validation)
    if _lacks_directions(validation, measured):
        basis = _completed(basis, varies, mean_weights)
    by_fold = np.array([each.along_whole_fit(validation.basis.rank, basis.rank) for each in measured])
    variances = _robust_mean(by_fold, np.array([each.count for each in measured]))
    values = isotonic_regression(variances, increasing=False).x
    # Unless directions were added, none is to be amplified more than the weakest is without shrinkage.
    values = np.maximum(values, max(basis.eigenvalues[basis.rank - 1], EPS64 * values[0]))
    return replace(basis, eigenvalues=np.append(values, np.zeros(len(basis.mean) - basis.rank)))


def _robust_mean(by_fold: Array, counts: Array) -> Array:
    """The mean over the folds. One outlying row is new in every direction, so it would raise all the eigenvalues."""
    if counts.max() <= LARGE_FOLD * counts.sum():
        by_fold = np.minimum(by_fold, OUTLYING * _mean_of_others(by_fold, counts).clip(0))
    return np.asarray(np.average(by_fold, axis=0, weights=counts))


def _mean_of_others(by_fold: Array, counts: Array) -> Array:
    """For each fold's row of values, their mean in all other folds. `counts` are the folds' weights."""
    weights = counts[:, None]
    totals = weights * by_fold
    return np.asarray((totals.sum(axis=0) - totals) / (weights.sum() - weights))


def _refuse_dominant_fold(validation: CrossValidation) -> None:
    """Raise if a large fold has nearly all the variance: a fit without it tells nothing of the whole fit."""
    basis, counts = validation.basis, np.array([fold.count for fold in validation.folds])
    powers = np.array([replace(fold, mean=fold.mean - basis.mean).power for fold in validation.folds])
    variances = np.sum(powers / basis.scale**2, axis=1, keepdims=True)
    is_outlying = variances > OUTLYING * _mean_of_others(variances, counts)
    if is_outlying[counts > LARGE_FOLD * counts.sum()].any():
        raise PatchwhiteError(
            f"shrinkage compares parts of the data, and one has over {OUTLYING} times the variance of the rest: "
            "leave out blank images, add more, set standardize, or leave shrinkage out"
        )


def _fold_variances(fold: HeldOut) -> _FoldVariances:
    by_rank = variances_along(fold.products, fold.basis.eigenvectors / fold.basis.scale)
    total = np.sum(fold.products.diagonal() / fold.basis.scale**2)
    return _FoldVariances(fold.count, by_rank, max(0.0, float(total - by_rank.sum())))


def _lacks_directions(validation: CrossValidation, measured: list[_FoldVariances]) -> bool:
    """Whether more rows would raise the rank: they are few, and most directions are owed to a single fold."""
    rank, count = validation.basis.rank, sum(fold.count for fold in validation.folds)
    owed_to_one = sum(rank - len(each.by_rank) for each in measured)
    return count <= len(validation.basis.mean) and 2 * owed_to_one > rank


def _completed(basis: Basis, varies: Array, mean_weights: Array) -> Basis:
    """The basis with the directions that only the sample lacks, after its own."""
    size = len(basis.mean)
    check_memory(COMPLETION_MATRICES * 8 * size**2, f"shrinkage with d = {size:,}", "leave shrinkage out")
    own = basis.eigenvectors[:, varies]
    with algebra_threads(size):
        impossible = _untouched((mean_weights * basis.scale)[:, varies], own)
        others = _complement(np.concatenate([own, impossible]))
    vectors = np.zeros((basis.rank + len(others), size))
    vectors[: basis.rank] = basis.eigenvectors
    vectors[basis.rank :, varies] = signed(others, tie=1e-9)
    return replace(basis, eigenvectors=vectors, kept=slice(0, len(vectors)))


def _untouched(candidates: Array, eigenvectors: Array) -> Array:
    """Orthonormal rows for the combinations of some orthogonal candidates that have no part in any eigenvector."""
    lengths = np.linalg.norm(candidates, axis=1)
    units = candidates[lengths > 0] / lengths[lengths > 0, None]
    overlaps = units @ eigenvectors.T
    squares, combinations = np.linalg.eigh(overlaps @ overlaps.T)
    return np.asarray(combinations[:, squares < UNTOUCHED**2].T @ units)


def _complement(vectors: Array) -> Array:
    """Orthonormal rows for all that is orthogonal to these.

    QR alone would give directions close to single features, and a cut among them would blank the last pixels of every
    patch. After a fixed rotation, each is spread over all features.
    """
    from scipy.fft import dct, idct

    count, size = vectors.shape
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
    rotated = dct(vectors * signs, norm="ortho")
    others = np.linalg.qr(rotated.T, mode="complete")[0].T[count:]
    return np.asarray(idct(others, norm="ortho") * signs)
