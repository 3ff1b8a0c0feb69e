"""Finding image files."""

import glob
import os
from collections.abc import Callable, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

from patchwhite._errors import PatchwhiteError
from patchwhite._io.folder import FILTERED, SUMMARY, written_files
from patchwhite._io.formats import SUFFIXES

# Plain strings throughout: with a million files, Path objects cost more than the listing.


def find_images(given: str) -> list[str]:
    """The image files that a file name, a folder or a glob stands for, in sorted order."""
    given = os.path.expanduser(given)
    if os.path.isfile(given):
        return [given]
    if os.path.isdir(given):
        root, found = given, list(_walk(given, set()))
    else:
        matches = sorted(glob.glob(given, recursive=True))
        if not matches:
            raise PatchwhiteError(f"no such file or folder: {given}")
        root = os.path.join("", *takewhile(lambda part: not glob.has_magic(part), Path(given).parts))
        seen: set[str] = set()
        found = [file for match in matches for file in (_walk(match, seen) if os.path.isdir(match) else [match])]
    is_ours = _own_outputs(os.path.abspath(root))
    images = {file for file in found if os.path.splitext(file)[1].lower() in SUFFIXES and not is_ours(file)}
    if not images:
        raise PatchwhiteError(
            f"no images in {given}: looked for PNG, JPEG, TIFF, WebP, AVIF, HEIC, BMP, GIF, PNM, "
            ".iml, .imc, .npy, .npz, .mat and HDF5 files"
        )
    return sorted(images)


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    """Every file below a folder that is not hidden. Links are followed, each folder once."""
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.is_symlink(), entry.name, entry.is_dir()) for entry in listing)
    except OSError as error:
        raise PatchwhiteError(f"cannot list {folder}: {error.strerror}") from error
    for _, name, is_folder in entries:
        if not name.startswith("."):
            path = os.path.join(folder, name)
            yield from _walk(path, seen) if is_folder else [path]


def _own_outputs(root: str) -> Callable[[str], bool]:
    """A test for files that patchwhite wrote. Filtered images count only in folders below the one asked for."""

    @cache
    def outputs_over(folder: str) -> frozenset[str]:
        parent = os.path.dirname(folder)
        above = frozenset() if root.startswith(folder) or parent == folder else outputs_over(parent)
        if not os.path.exists(os.path.join(folder, SUMMARY)):
            return above
        files = written_files(Path(folder))
        unwanted = (file for file in files if folder != root or not file.startswith(f"{FILTERED}/"))
        return above | {os.path.normpath(os.path.join(folder, file)) for file in unwanted}

    absolute = cache(os.path.abspath)

    def is_ours(file: str) -> bool:
        folder, name = os.path.split(file)
        outputs = outputs_over(absolute(folder))
        return bool(outputs) and os.path.join(absolute(folder), name) in outputs

    return is_ours
