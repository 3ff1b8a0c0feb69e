"""Each command: from its parsed arguments to the text it prints. The docstrings are its help."""

from argparse import Namespace
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from patchwhite import api as patches
from patchwhite._engine.options import applied_model, image_settings, matrix_settings
from patchwhite._errors import PatchwhiteError, by
from patchwhite._images.job import filter_files
from patchwhite._io.config import read_arguments, read_config
from patchwhite._io.folder import FILTERED, replacing
from patchwhite._io.records import png_bytes
from patchwhite._report import BEFORE_AFTER, PAGE
from patchwhite._report.show import draw_tiles, read_tiles
from patchwhite._report.summary import cut_in_words, headline
from patchwhite._tables.job import whiten_table
from patchwhite._tables.read import TableOptions
from patchwhite.settings import ABOUT, patch_size, resolve

DEMO_PHOTOGRAPHS = ["astronaut", "camera", "chelsea", "coffee", "grass", "gravel"]
MOST_SKIPPED = 5


def run(options: Namespace) -> str:
    """Whiten patches sampled from images.

    Writes patches.npy, positions.npy, model.npz, figures and report.html to DIR.
    """
    result = patches.run(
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
    job = image_settings(options.config, _settings(options))
    _, summary = patches.fit_with_summary(options.inputs, job, options.out, options.overwrite, options.figures)
    return _told(summary, options.out)


def demo(options: Namespace) -> str:
    """Run on six photographs that scikit-image ships."""
    package = find_spec("skimage")  # found without the half second that importing it takes
    assert package
    options.inputs = [Path(str(package.origin)).parent / "data" / f"{name}.png" for name in DEMO_PHOTOGRAPHS]
    return run(options)


def table(options: Namespace) -> str:
    """Whiten a data matrix.

    Writes whitened.npy, whitened.csv, model.npz, figures and report.html to DIR.
    """
    model, given = applied_model(options.model, options.config), _settings(options)
    configured = read_arguments(options.config)
    reading = TableOptions(
        options.samples or configured.samples,
        given.pop("variable") or read_config(options.config).get("variable"),
        configured.header if options.header is None else options.header,
        options.decimal or configured.decimal,
        options.labels or configured.labels,
    )
    job = matrix_settings(options.config, given, model)
    summary = whiten_table(options.file, reading, job, model, options.out, options.overwrite, options.figures)
    return _told(summary, options.out)


def filter_images(options: Namespace) -> str:
    """Whiten whole images.

    Writes a float32 TIFF of each to DIR/images, and a before-and-after picture.
    """
    model = None if options.one_over_f else applied_model(options.model, options.config)
    if not (model or options.one_over_f or read_arguments(options.config).one_over_f):
        raise PatchwhiteError("say which filter to use, with --model or --one-over-f")
    job = image_settings(options.config, _settings(options), model) | {"scheduler": None}
    summary = filter_files(options.inputs, job, model, options.out, options.overwrite, options.figures)
    return _told(summary, options.out)


def show(options: Namespace) -> str:
    """Draw patches or a learned dictionary as a grid."""
    if options.out.suffix.lower() != ".png":
        raise PatchwhiteError(f"cannot draw to {options.out}: the name must end in .png")
    if options.out.exists() and not options.overwrite:
        raise PatchwhiteError(f"{options.out} exists: pass --overwrite to replace it")
    patch = options.patch_size and patch_size(resolve({"patch_size": options.patch_size}))
    model = applied_model(options.model, None)
    tiles, total, bands = read_tiles(options.array, options.variable, model, patch, options.count)
    picture = draw_tiles(tiles, options.scale, options.columns, options.zoom, bands)
    with replacing(options.out) as file:
        file.write(png_bytes(picture))
    return f"Drew {len(tiles):,} of {total:,} tiles of {by(tiles.shape[1:])} to {options.out}"


def _settings(options: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in ABOUT}


def _told(summary: Mapping[str, Any], out: Path) -> str:
    lines = [headline(summary)] + ([cut_in_words(summary)] if "method" in summary else [])
    if texts := summary.get("text_columns"):
        lines.append(f"Carried along as text: {', '.join(name or '(unnamed)' for name in texts)}")
    lines += [f"Note: {finding}" for finding in summary.get("findings", [])]
    lines += [f"Skipped {entry['source']}: {entry['reason']}" for entry in summary["skipped"][:MOST_SKIPPED]]
    if len(summary["skipped"]) > MOST_SKIPPED:
        lines.append(f"Skipped {len(summary['skipped']):,} in all: summary.json lists them")
    written = out / FILTERED if "filter" in summary else out
    look = [f"; open {out / file}" for file in (PAGE, BEFORE_AFTER) if file in summary["files"]]
    return "\n".join([*lines, f"Wrote {written}{''.join(look)}"])
