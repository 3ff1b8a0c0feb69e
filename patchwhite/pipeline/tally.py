"""What tasks hand back."""

from dataclasses import dataclass, field

from patchwhite.arrays import Array
from patchwhite.stages.level import Level
from patchwhite.stages.moments import Moments


@dataclass
class Tally:
    """What some tasks found. Add two to merge them."""

    moments: Moments = field(default_factory=Moments.none)
    level: Level = field(default_factory=Level)
    capacities: list[tuple[Array, Array]] = field(default_factory=list)
    """Images that have fewer usable positions than their size allows, and how many."""
    unreadable: dict[str, str] = field(default_factory=dict)
    fell_short: bool = False
    """Whether an image could not give its rows, so that the pass must be planned again."""
    probe: list[tuple[Array, Array]] = field(default_factory=list)
    """A few raw patches for the report, and for each whether it is outside the sample."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.moments + other.moments,
            self.level + other.level,
            self.capacities + other.capacities,
            self.unreadable | other.unreadable,
            self.fell_short or other.fell_short,
            self.probe + other.probe,
        )
