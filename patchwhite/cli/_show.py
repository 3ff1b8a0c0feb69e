"""The show command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from patchwhite._errors import PatchwhiteError, format_shape
from patchwhite._loading import load
from patchwhite._outputs.folder import replacing
from patchwhite._resolving import resolve
from patchwhite.cli._flags import add_model
from patchwhite.settings import ABOUT, patch_size
from patchwhite.stages.draw import shades_of

SUFFIXES = (".png", ".pdf", ".svg", ".gif")


def show_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("array", type=Path, metavar="ARRAY", help="a .npy, .npz, .mat, HDF5 or Zarr array of patches or atoms")
    add("-o", "--out", type=Path, required=True, metavar="PICTURE", help=".png, .pdf or .svg; .gif for movie atoms")
    add_model(parser, "the atoms are whitened: map them back to pixels")
    add("--filters", action="store_true", help="with --model: they are filters, such as ICA's unmixing rows")
    add("--overwrite", action="store_true", help="replace PICTURE if it exists")
    add = parser.add_argument_group("reading the array").add_argument
    add("--variable", metavar="NAME", help=ABOUT["variable"].help)
    add("--atoms", choices=["rows", "columns", "last"], help="the axis that counts them (default: from the shape)")
    add("--patch-size", metavar="SIZE", help="as in 8x16, or 12x16x16 for clips (default: square, gray or RGB)")
    add("--order", choices=["C", "F"], help="how each atom was flattened: F is MATLAB's patch(:) (default: C)")
    add("--planar", action="store_true", help="channels come first, as in PyTorch and CIFAR")
    add = parser.add_argument_group("drawing").add_argument
    add("--count", type=positive, metavar="N", help="draw this many, evenly spaced (default: up to 1,024)")
    add("--sort", action="store_true", help="draw those of the largest norm, in falling order")
    add("--scale", choices=["tile", "shared"], default="tile", help="of the gray levels (default: tile)")
    add("--columns", type=positive, metavar="N", help="tiles in a row")
    add("--zoom", type=positive, metavar="N", help="the side of each pixel")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def show(options: Namespace) -> str:
    """Draw patches or a learned dictionary as a grid."""
    from patchwhite._report.grids import Sheet
    from patchwhite._report.show import Request, encoded, read_tiles

    if (suffix := options.out.suffix.lower()) not in SUFFIXES:
        raise PatchwhiteError(f"cannot draw to {options.out}: the name must end in one of {', '.join(SUFFIXES)}")
    if options.out.exists() and not options.overwrite:
        raise PatchwhiteError(f"{options.out} exists: pass --overwrite to replace it")
    patch = options.patch_size and patch_size(resolve({"patch_size": options.patch_size}))
    request = Request(patch, options.atoms, options.order, options.planar, options.filters, options.sort, options.count)
    model = load(options.model) if options.model else None
    tiles, total, bands = read_tiles(options.array, options.variable, model, request)
    picture = encoded(Sheet(shades_of(tiles, options.scale), bands, columns=options.columns), suffix, options.zoom)
    with replacing(options.out) as file:
        file.write(picture)
    return f"Drew {len(tiles):,} of {total:,} tiles of {format_shape(tiles.shape[1:])} to {options.out}"
