"""What the jobs return."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._io.catalog import Names

if TYPE_CHECKING:
    from patchwhite.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Patches and where they came from. NumPy takes it for its `patches`."""

    patches: Array
    """(n, d), each flattened in (height, width, channel) order."""
    positions: Array
    """(n, 3): image index, top row, left column."""
    skipped: list[dict[str, str]]
    """The source and the reason, for each that could give no patch."""
    _names: Names
    _steps: list[str]
    """The reading steps that changed its values."""

    @cached_property
    def sources(self) -> list[str]:
        """Each image's name, by index."""
        return list(self._names)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.patches.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self.patches[index]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.patches, dtype, copy=copy)

    def _is_prepared_for(self, steps: list[str]) -> bool:
        if self._steps != steps:
            raise PatchwhiteError(
                f"this sample was read with {' and '.join(self._steps) or 'no step'}, and the model's images with "
                f"{' and '.join(steps) or 'no step'}: use sample(images, model=model)"
            )
        return True

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} patches of {self.shape[1]} values>"


@dataclass(frozen=True, eq=False, repr=False)
class Result(Sample):
    """Whitened patches, (n, k) for the pca methods, with their model."""

    model: "Model"
    summary: dict[str, Any]
    """What summary.json holds."""

    def _repr_html_(self) -> str:
        from patchwhite._report.page import card

        return card(self.model, self.summary, self.patches)
