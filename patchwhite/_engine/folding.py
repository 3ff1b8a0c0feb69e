"""Which fold each patch of a fit is in.

Folds divide the images, so that each fold is new to a fit on the others. Neighbours in a folder or a stack may show
one scene, so they stay together in runs. Images may also be sorted by class, so each fold gets runs from all over.
A single image is divided into strips.
"""

from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array, Shape, changes, runs_of
from patchwhite.stages.sample import Grid

ROWS_PER_RUN = 2**14  # starting a run costs as much as a few hundred rows
FEWEST_RUNS, MOST_RUNS = 2, 16  # in each fold
IMAGE, FIRST_AXIS = 0, 1  # columns of the positions


@dataclass(frozen=True)
class Folding:
    """Runs of patches, and the fold of each."""

    starts: Array
    """The key at which each run but the first begins."""
    folds: Array
    column: int | None = None
    """The column of the positions that is a patch's key. Without one, the key is the number of its row."""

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
        """Strips of one image. None is lower than a patch, or most of a fold's pixels would be in the others too."""
        tops = replace(grid, stride=1).starts(extent)[0]
        folds = np.arange(min(max(len(tops) // grid.patch[0], 1), n_folds))
        if by_position:
            return cls(tops[folds[1:] * len(tops) // len(folds)], folds, FIRST_AXIS)
        # An image's patches are drawn in reading order. Going by their rows keeps the folds even under a mask.
        return cls(folds[1:] * count // len(folds), folds)

    def in_two(self) -> Folding:
        """With all folds but one joined."""
        return replace(self, folds=np.where(self.folds == 1, 1, 0))

    def parts(self, rows: slice, positions: Array) -> list[tuple[int, slice]]:
        """The folds that some consecutive patches are in, each with its slice of them."""
        if self.column is None:
            ends = [rows.start, rows.stop - 1]
        else:
            ends = [positions[:, self.column].min(), positions[:, self.column].max()]
        first_run, last_run = self.starts.searchsorted(ends, "right")
        if first_run == last_run:
            return [(int(self.folds[first_run]), slice(0, rows.stop - rows.start))]
        keys = np.arange(rows.start, rows.stop) if self.column is None else positions[:, self.column]
        return runs_of(self.folds[self.starts.searchsorted(keys, "right")])
