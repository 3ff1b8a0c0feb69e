"""The show command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from patchwhite._errors import PatchwhiteError, by
from patchwhite._io.folder import replacing
from patchwhite._io.records import png_bytes
from patchwhite._report.show import draw_tiles, read_tiles
from patchwhite.cli._flags import add_model
from patchwhite.model import load
from patchwhite.settings import ABOUT, patch_size, resolve


def show_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("array", type=Path, metavar="ARRAY", help="a .npy, .npz, .mat, HDF5 or Zarr array, one patch in each row")
    add("-o", "--out", type=Path, required=True, metavar="PICTURE", help="the PNG file to write")
    add_model(parser, "the rows are whitened atoms: map them back to pixels")
    add("--overwrite", action="store_true", help="replace PICTURE if it exists")
    add("--patch-size", metavar="SIZE", help="as in 8x16 (default: square, gray or RGB)")
    add("--variable", metavar="NAME", help=ABOUT["variable"].help)
    add("--count", type=positive, metavar="N", help="draw this many, evenly spaced (default: up to 1,024)")
    add("--scale", choices=["tile", "shared"], default="tile", help="of the gray levels (default: tile)")
    add("--columns", type=positive, metavar="N", help="tiles in a row")
    add("--zoom", type=positive, metavar="N", help="the side of each pixel")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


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
