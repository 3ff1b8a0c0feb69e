"""The `patchwhite` command: `parser` declares it, and `commands` carries it out."""

import sys
from collections.abc import Sequence

from patchwhite._errors import PatchwhiteError
from patchwhite.cli._parser import parse

BAD_INPUT, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = parse(arguments)
        _say(options.command(options))
    except PatchwhiteError as error:
        _say(f"patchwhite: {error}", failed=True)
        return BAD_INPUT
    except KeyboardInterrupt:
        _say("patchwhite: interrupted; any earlier result is kept", failed=True)
        return INTERRUPTED
    return 0


def _say(text: str, *, failed: bool = False) -> None:
    """File names may hold control codes, or characters that the terminal cannot encode."""
    stream = sys.stderr if failed else sys.stdout
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)
