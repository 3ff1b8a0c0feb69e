"""What the jobs return."""

from dataclasses import dataclass
from typing import Any

from patchwhite._errors import PatchwhiteError
from patchwhite._sample import Sample
from patchwhite.model import Model

__all__ = ["Result", "Sample"]


@dataclass(frozen=True, eq=False, repr=False)
class Result(Sample):
    """Whitened patches, (n, k) for the pca methods, with their model."""

    model: Model
    summary: dict[str, Any]
    """What summary.json holds."""

    def _require_unwhitened(self) -> None:
        raise PatchwhiteError("this is a result of run, whose patches are whitened already: give those of sample")

    def _repr_html_(self) -> str:
        from patchwhite._report.card import card

        return card(self.model, self.summary, self.patches)
