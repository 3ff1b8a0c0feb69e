"""Which fold each patch of a fit is in.

Folds divide the images, so that each fold is new to a fit on the others. Neighbours in a folder or a stack may show
one scene, so they stay together in runs. Images may also be sorted by class, so each fold gets runs from all over.
An image that gives most of the patches is divided into strips instead.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from patchwhite._arrays import Array, Shape, changes
from patchwhite.stages.sample import Grid

ROWS_PER_RUN = 2**14  # starting a run costs as much as a few hundred rows
FEWEST_RUNS, MOST_RUNS = 2, 16  # in each fold
MOST_FROM_ONE_IMAGE = 2 / 3  # of the patches: beyond it, a fit on the other images is too unlike the whole fit
IMAGE = 0  # the column of the positions


@dataclass(frozen=True)
class Folding:
    """Runs of patches, and the fold of each."""

    starts: Array
    """The key at which each run but the first begins."""
    folds: Array
    column: int | None = None
    """The column of the positions that is a patch's key. Without one, the key is the number of its row."""
    in_strips: bool = False

    @classmethod
    def apart(cls, image: int) -> Folding:
        """This image in fold 1, and all others in fold 0."""
        return cls(np.array([image, image + 1]), np.array([0, 1, 0]), IMAGE)

    @classmethod
    def of_images(cls, images: Array, sizes: Array, n_folds: int, *, by_position: bool) -> Folding:
        """Runs of whole images, which give `sizes` patches, with about as many patches in each run."""
        ends = sizes.cumsum()
        runs_per_fold = min(max(int(ends[-1]) // (ROWS_PER_RUN * n_folds), FEWEST_RUNS), MOST_RUNS)
        runs = (ends - sizes / 2) * (n_folds * runs_per_fold / ends[-1])
        firsts = np.flatnonzero(changes(runs.astype(np.int64)))
        # Dealt back and forth, so that a trend along the images reaches all folds alike.
        turns = np.arange(len(firsts)) % (2 * n_folds)
        folds = np.minimum(turns, 2 * n_folds - 1 - turns)
        if by_position:
            return cls(images[firsts[1:]], folds, IMAGE)
        return cls(ends[firsts[1:] - 1], folds)

    @classmethod
    def of_strips(cls, grid: Grid, extent: Shape, count: int, n_folds: int, *, by_position: bool) -> Folding:
        """Strips of one image, across its rows unless it is too low for that. A clip's strips last through time.

        None is narrower than a patch, or most of a fold's pixels would be in the others too.
        """
        starts = replace(grid, stride=1).starts(extent)
        across = [len(extent) - 2, len(extent) - 1]
        room = {axis: min(max(len(starts[axis]) // grid.patch[axis], 1), n_folds) for axis in across}
        axis = max(room, key=room.__getitem__)
        folds = np.arange(room[axis])
        if axis == 0 and not by_position:
            # Patches are drawn in reading order. Going by their rows keeps the folds even under a mask.
            return cls(folds[1:] * count // len(folds), folds, in_strips=True)
        return cls(starts[axis][folds[1:] * len(starts[axis]) // len(folds)], folds, 1 + axis, in_strips=True)

    def in_two(self) -> Folding:
        """With all folds but one joined."""
        return replace(self, folds=np.where(self.folds == 1, 1, 0))

    def fold_at(self, keys: Array) -> Array:
        return np.asarray(self.folds[self.starts.searchsorted(keys, "right")])

    def parts(self, rows: slice, positions: Array) -> list[tuple[int, slice | Array]]:
        """The folds that some consecutive patches are in, each with its places among them."""
        if self.column is None:
            cuts = self.starts - rows.start
        elif self.column == IMAGE:
            cuts = positions[:, IMAGE].searchsorted(self.starts)
        else:  # these strips take turns, line by line
            folds = self.fold_at(positions[:, self.column])
            return [(fold, np.flatnonzero(folds == fold)) for fold in np.flatnonzero(np.bincount(folds)).tolist()]
        count = rows.stop - rows.start
        edges = [0, *cuts.clip(0, count).tolist(), count]
        runs = zip(self.folds.tolist(), pairwise(edges), strict=True)
        return [(fold, slice(start, stop)) for fold, (start, stop) in runs if start < stop]
