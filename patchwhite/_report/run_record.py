"""What the report is told of a job on patches."""

from collections.abc import Mapping, Sequence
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
    examples: Array
    """Some prepared patches, from all over the job's."""
    shown: Array
    origins: Sequence[str]
    """Which of them the grids show, and where each of those is in its file."""
