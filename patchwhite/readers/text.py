"""Text files, as editors and spreadsheets encode them."""

from pathlib import Path

from patchwhite.errors import PatchwhiteError


def read_text(path: Path) -> str:
    """By its byte-order mark, or else as UTF-8, or else as Windows saves Western text."""
    from bs4 import UnicodeDammit

    try:
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.strerror}") from error
