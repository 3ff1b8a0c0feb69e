"""What the report is told of a job on patches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from patchwhite._arrays import Array
from patchwhite._findings import Finding


@dataclass(frozen=True)
class RunRecord:
    command: str
    inputs: object
    """As the user gave them."""
    settings: Mapping[str, Any]
    """To show, and to repeat the job by."""
    applied: bool
    """Whether the model was given, and not fitted here."""
    findings: Sequence[Finding]
    example_patches: Array
    example_positions: Array
    name_of: Callable[[int], str]
    """An image's name, by its index."""
    n_positions: int
    n_fitted_positions: int
    """How many patches all the images could give, and those that were fitted on."""
