"""Text files, as editors and spreadsheets encode them."""

from pathlib import Path

from patchwhite.errors import PatchwhiteError


def read_text(path: Path) -> str:
    from charset_normalizer import from_path

    try:
        text = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1, language_threshold=1).best()
    except OSError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.strerror}") from error
    if text is None:
        raise PatchwhiteError(f"{path} is not text: save it as UTF-8")
    return str(text)
