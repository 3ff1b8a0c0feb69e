"""What every kind of archive has: members with names and labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from patchwhite._formats.files import SMALL_FILE, File
from patchwhite._formats.source import UnreadableError

MOST_BYTES = 10**9  # of a member, which is held in memory while it is decoded
MISSING = object()  # the label of a member that should have one
TOO_LARGE = "it inflates to {:,} bytes, above the limit of a gigabyte for a member: unpack it"


class Member(NamedTuple):
    file: File
    label: Any = None
    fault: str | None = None
    """Why it cannot be read."""
    size: int | None = None
    """None if only reading it tells."""

    def head(self) -> bytes:
        """All its bytes, or none if it is known to be large or if reading fails. Whoever opens it next tells why."""
        if self.size is not None and self.size > SMALL_FILE:
            return b""
        try:
            return self.file.read()
        except Exception:
            return b""


@dataclass
class Contents:
    members: list[Member] = field(default_factory=list)
    classes: tuple[str, ...] = ()
    labels: dict[str, bytes] = field(default_factory=dict)
    """The .cls file of each WebDataset sample."""
    others: list[str] = field(default_factory=list)
    """The names of what is no image."""
    fault: UnreadableError | None = None
    """What ended the listing early."""


def member_name(archive: File, name: str) -> str | None:
    """Its full name, unless it is hidden, as are the copies that macOS adds."""
    parts = [part for part in name.partition("\0")[0].replace("\\", "/").split("/") if part not in ("", ".")]
    return None if any(part.startswith((".", "__MACOSX")) for part in parts) else "/".join([archive.name, *parts])


def sample_of(name: str) -> str:
    """WebDataset's files belong together if their names agree up to the first dot."""
    folder, _, last = name.rpartition("/")
    return f"{folder}/{last.partition('.')[0]}"


def note(file: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    if is_image(file.name):
        size = file.address[1]
        contents.members.append(Member(file, None, TOO_LARGE.format(size) if size > MOST_BYTES else None, size))
    else:
        contents.others.append(file.name)
