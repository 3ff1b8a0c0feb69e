"""Pictures to look at, and filtered images to compute with."""

from pathlib import Path

import numpy as np

from patchwhite.arrays import Array, spans


def png_bytes(picture: Array) -> bytes:
    import imageio.v3 as iio

    return iio.imwrite("<bytes>", picture, extension=".png", plugin="pillow", compress_level=3)


def write_tiff(path: Path, image: Array, *, rgb: bool) -> None:
    """A (height, width, channels) image as float32, tagged so that it reads back as the same kind."""
    import tifffile

    path.parent.mkdir(parents=True, exist_ok=True)
    values = image.astype(np.float32, copy=False)
    if image.shape[2] == 1:
        tifffile.imwrite(path, values[..., 0], photometric="minisblack", metadata=None)
    else:
        photometric = "rgb" if rgb else "minisblack"
        tifffile.imwrite(path, values, photometric=photometric, planarconfig="contig", metadata=None)


def rescale_tiff(path: Path, gain: float) -> None:
    import tifffile

    image = tifffile.memmap(path)
    for rows in spans(len(image), 256):
        image[rows] *= gain
