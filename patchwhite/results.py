"""What the jobs return."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from patchwhite._errors import PatchwhiteError
from patchwhite._sample import Sample
from patchwhite._whiteness import Whiteness
from patchwhite.model import Model

__all__ = ["Result", "Sample"]


@dataclass(frozen=True, eq=False, repr=False)
class Result(Sample):
    """Whitened patches, (n, k) for the pca methods, with their model."""

    model: Model
    summary: dict[str, Any]
    """What summary.json holds."""
    _check_whiteness: Callable[[], Whiteness]

    @cached_property
    def whiteness(self) -> Whiteness:
        """What to expect on many new images like these.

        Under `model` it is measured on these rows, and under `split` on the test split's. Otherwise it is estimated
        from the folds of the fit. No image is read again.
        """
        return self._check_whiteness()

    def _require_unwhitened(self) -> None:
        raise PatchwhiteError("this is a result of run, whose patches are whitened already: give those of sample")

    def _repr_html_(self) -> str:
        from patchwhite._report.card import card

        return card(self.model, self.summary, self.patches)
