"""The small files of an output folder."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._formats.files import File
from patchwhite._names import is_url, without_secrets
from patchwhite.settings import is_label_file, recorded

NOT_A_FILE = "given in Python"
GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
Tag = tuple[int | str, Any, int, Any, bool]


def settings_in_force(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What it takes to repeat a result. Where the work ran is no part of that."""
    record = {
        name: value
        for name, value in recorded(settings).items()
        if value is not None and name not in ("workers", "scheduler")
    }
    for name in record.keys() & {"mask", "targets"}:
        record[name] = _place_of(record[name])
    if "positions" in record:
        record["positions"] = "positions.npy"
    if is_label_file(record.get("labels")):
        record["labels"] = _place_of(record["labels"])
    if "patch_size" in record and not isinstance(record.get("labels", ""), str):  # a table's labels are its columns
        record["labels"] = "off" if record["labels"] is False else NOT_A_FILE
    return record


def _place_of(given: object) -> str:
    """Where some files are, from any working folder."""
    if not isinstance(given, str):
        return NOT_A_FILE
    return without_secrets(given) if is_url(given) else str(Path(given).expanduser().absolute())


def write_config(settings: Mapping[str, Any], path: Path, *, applied: bool) -> None:
    """If a model was `applied`, the config names its copy, or repeating the run would fit a new one."""
    import tomli_w

    model = {"model": "model.npz"} if applied else {}
    path.write_text(tomli_w.dumps(model | settings_in_force(settings)), encoding="utf-8", errors="replace")


def write_sources(names: Iterable[str], path: Path) -> None:
    with path.open("w") as file:
        json.dump(list(names), file, indent=0)


def georeferencing(file: File) -> list[Tag]:
    """A GeoTIFF's tags, for an image of the same pixels in which NaN is no data."""
    import tifffile

    if not file.name.lower().endswith((".tif", ".tiff")):
        return []
    with file.open() as stream, suppress(tifffile.TiffFileError), tifffile.TiffFile(stream) as tiff:
        tags = tiff.pages.first.tags
        found = [(tag.code, tag.dtype, tag.count, tag.value, True) for code in GEOTIFF_TAGS if (tag := tags.get(code))]
        return [*found, ("GDAL_NODATA", "s", 0, "nan", True)] if found and tags.valueof("Orientation", 1) == 1 else []
    return []


def write_tiff(path: Path, image: Array, tags: list[Tag], *, rgb: bool) -> None:
    """A (height, width, channels) image as float32, tagged so that it reads back as the same kind."""
    import tifffile

    path.parent.mkdir(parents=True, exist_ok=True)
    values = image.astype(np.float32, copy=False)
    if image.shape[2] == 1:
        tifffile.imwrite(path, values[..., 0], photometric="minisblack", metadata=None, extratags=tags)
    else:
        photometric = "rgb" if rgb else "minisblack"
        tifffile.imwrite(path, values, photometric=photometric, planarconfig="contig", metadata=None, extratags=tags)


def rescale_tiff(path: Path, gain: float) -> None:
    import tifffile

    image = tifffile.memmap(path)
    for rows in spans(len(image), 256):
        image[rows] *= gain
