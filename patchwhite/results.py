"""What the jobs return."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from patchwhite._arrays import Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments
from patchwhite._sample import Sample, view_of
from patchwhite._whiteness import Whiteness
from patchwhite._whiteness.estimate import estimate_whiteness, recorded_estimate
from patchwhite._whiteness.measure import measure_written
from patchwhite.model import Model

__all__ = ["Result", "Sample"]


def whiteness_of_run(
    model: Model, folds: Iterable[Moments] | None, white: Any, splits: dict[str, slice], workers: int | None
) -> Whiteness:
    """The whiteness of a run's rows `white`: measured on those that the fit did not see, or else estimated.

    `folds` is None if the model was not fitted on any of them.
    """
    if folds is None:
        return measure_written(model, white)
    if "test" in splits:
        return measure_written(model, view_of(white, splits["test"]))
    return estimate_whiteness(model, folds, workers)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Sample):
    """Whitened patches, (n, k) for the pca methods, with their model."""

    model: Model
    summary: dict[str, Any]
    """What summary.json holds."""
    _folds: Iterable[Moments] | None
    """Those of the fit; None if it saw none of these patches, and empty if they come from a folder."""
    _workers: int | None

    @cached_property
    def whiteness(self) -> Whiteness:
        """What to expect on many new images like these.

        Under `model` it is measured on `patches`, as they are when it is first asked for, and under `split` on those
        of the test split. Otherwise it is estimated from the folds of the fit. No image is read again.
        """
        if self._folds == () and "test" not in self._splits:
            return recorded_estimate(self.model, self.summary)
        return whiteness_of_run(self.model, self._folds, self.patches, self._splits, self._workers)

    @property
    def _tile_shape(self) -> Shape | None:
        return super()._tile_shape if self.model.keeps_layout else None

    def _part(self, rows: slice) -> Self:
        part = super()._part(rows)
        return part if rows == self._splits.get("train") else replace(part, _folds=None)

    def _require_unwhitened(self) -> None:
        raise PatchwhiteError("this is a result of run, whose patches are whitened already: give those of sample")

    def _repr_html_(self) -> str:
        from patchwhite._report.card import card

        return card(self.model, self.summary, self.patches)
