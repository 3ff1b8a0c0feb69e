"""Each command: from its parsed arguments to the text it prints. The docstrings are its help."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from patchwhite import api
from patchwhite._engine.options import image_settings, matrix_settings
from patchwhite._errors import PatchwhiteError, by
from patchwhite._images.job import filter_files
from patchwhite._io.config import read_config
from patchwhite._io.folder import FILTERED, replacing
from patchwhite._io.records import png_bytes
from patchwhite._report import BEFORE_AFTER, PAGE
from patchwhite._report.show import draw_tiles, read_tiles
from patchwhite._report.summary import cut_in_words, headline
from patchwhite._tables.job import whiten_table
from patchwhite._tables.read import TableOptions
from patchwhite.model import load
from patchwhite.settings import ABOUT, patch_size, resolve

DEMO_PHOTOGRAPHS = ["astronaut", "camera", "chelsea", "coffee", "grass", "gravel"]
MOST_SKIPPED = 5


def run(options: Namespace) -> str:
    """Whiten patches sampled from images.

    Writes patches.npy, positions.npy, model.npz, figures and report.html to DIR.
    """
    result = api.run(
        options.inputs,
        out=options.out,
        config=options.config,
        model=options.model,
        overwrite=options.overwrite,
        figures=options.figures,
        **_settings(options),
    )
    return _told(result.summary, options.out)


def fit(options: Namespace) -> str:
    """Fit the model that run would, without writing patches."""
    _, summary = api._fit(
        options.inputs, options.out, options.config, options.overwrite, options.figures, _settings(options)
    )
    return _told(summary, options.out)


def demo(options: Namespace) -> str:
    """Run on six photographs that scikit-image ships."""
    from skimage.data import data_dir

    options.inputs = [Path(data_dir, f"{name}.png") for name in DEMO_PHOTOGRAPHS]
    return run(options)


def table(options: Namespace) -> str:
    """Whiten a data matrix.

    Writes whitened.npy, whitened.csv, model.npz, figures and report.html to DIR.
    """
    (keys, configured), given = read_config(options.config), _settings(options)
    model = load(path) if (path := options.model or configured.model) else None
    reading = TableOptions(
        options.samples or configured.samples,
        given.pop("variable") or keys.get("variable"),
        configured.header if options.header is None else options.header,
        options.decimal or configured.decimal,
        options.labels or configured.labels,
    )
    job = matrix_settings(keys, given, model)
    summary = whiten_table(options.file, reading, job, model, options.out, options.overwrite, options.figures)
    return _told(summary, options.out)


def filter_images(options: Namespace) -> str:
    """Whiten whole images.

    Writes a float32 TIFF of each to DIR/images, and a before-and-after picture.
    """
    job, model = image_settings(options.config, _settings(options), options.model, applies=not options.one_over_f)
    if not (model or options.one_over_f or read_config(options.config)[1].one_over_f):
        raise PatchwhiteError("say which filter to use, with --model or --one-over-f")
    summary = filter_files(
        options.inputs, job | {"scheduler": None}, model, options.out, options.overwrite, options.figures
    )
    return _told(summary, options.out)


def show(options: Namespace) -> str:
    """Draw patches or a learned dictionary as a grid."""
    if options.out.suffix.lower() != ".png":
        raise PatchwhiteError(f"cannot draw to {options.out}: the name must end in .png")
    if options.out.exists() and not options.overwrite:
        raise PatchwhiteError(f"{options.out} exists: pass --overwrite to replace it")
    patch = options.patch_size and patch_size(resolve({"patch_size": options.patch_size}))
    model = load(options.model) if options.model else None
    tiles, total, bands = read_tiles(options.array, options.variable, model, patch, options.count)
    picture = draw_tiles(tiles, options.scale, options.columns, options.zoom, bands)
    with replacing(options.out) as file:
        file.write(png_bytes(picture))
    return f"Drew {len(tiles):,} of {total:,} tiles of {by(tiles.shape[1:])} to {options.out}"


def _settings(options: Namespace) -> Any:
    return {name: value for name, value in vars(options).items() if name in ABOUT}


def _told(summary: Mapping[str, Any], out: Path) -> str:
    lines = [headline(summary)] + ([cut_in_words(summary)] if "method" in summary else [])
    if texts := summary.get("text_columns"):
        lines.append(f"Carried along as text: {', '.join(name or '(unnamed)' for name in texts)}")
    lines += [f"Note: {finding}" for finding in summary.get("findings", [])]
    lines += [f"Skipped {entry['source']}: {entry['reason']}" for entry in summary["skipped"][:MOST_SKIPPED]]
    if len(summary["skipped"]) > MOST_SKIPPED:
        lines.append(f"Skipped {len(summary['skipped']):,} in all: summary.json lists them")
    if others := summary.get("passed_over"):
        lines.append(
            f"Passed over, as a search does not read them: {', '.join(f'{n:,} {kind}' for kind, n in others.items())}"
        )
    written = out / FILTERED if "filter" in summary else out
    look = [f"; open {out / file}" for file in (PAGE, BEFORE_AFTER) if file in summary["files"]]
    return "\n".join([*lines, f"Wrote {written}{''.join(look)}"])
