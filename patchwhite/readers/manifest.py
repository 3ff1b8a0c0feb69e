"""Recognizing an output folder, by the list of its own files that its summary.json holds."""

import json
from pathlib import Path, PurePosixPath

SUMMARY = "summary.json"
FOLDER_VERSION = 1
FILTERED = "images"
ZARR = "patches.zarr"  # the one folder that counts as a file


def written_files(folder: Path) -> list[str]:
    """What patchwhite wrote into this folder, as relative paths; nothing if it holds no result."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        files = [PurePosixPath(file) for file in summary["files"]] if summary["patchwhite"] else []
    except (OSError, ValueError, KeyError, TypeError):
        return []  # absent, or someone else's
    # These files may be deleted, so an edited list must not lead out of the folder, or name a user's subfolder.
    inside = [str(file) for file in files if file.parts and not file.is_absolute() and ".." not in file.parts]
    return [file for file in inside if file == ZARR or not (folder / file).is_dir()]
