"""What happens when a file cannot be read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from patchwhite._formats.source import UnreadableError
from patchwhite._names import IN_MEMORY


class Skipped(NamedTuple):
    """A file that is left out."""

    name: str
    reason: str
    image_id: int = -1
    """Of any image in it, once the file has been listed."""
    key_start: int = IN_MEMORY
    label: Any = None
    """With its key and its label, the file keeps its place in a split, and so moves no other image."""


@dataclass(frozen=True)
class OnError:
    skips: bool

    def handle(self, error: UnreadableError, image_id: int = -1) -> Skipped:
        """The record of the file to leave out. Unless files are to be skipped, the error is raised instead."""
        if not self.skips:
            raise error
        return Skipped(error.name, error.reason, image_id)
