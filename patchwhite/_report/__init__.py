"""Which files the reports write. Known in advance, so that a clash is refused before the work starts."""

import importlib
import threading
from contextlib import suppress

from patchwhite._arrays import Array

PAGE = "report.html"
PREVIEW = (360, 480)


def figure_file(name: str) -> str:
    return f"figures/{name}.png"


_PATCH_FIGURES = (
    "spectrum eigenvectors filters patches_raw patches_reconstructed patches_whitened covariance "
    "power_spectrum histogram whiteness"
)
PATCH_REPORT = [PAGE, *map(figure_file, _PATCH_FIGURES.split())]
TABLE_REPORT = [PAGE, *map(figure_file, ["spectrum", "scatter", "box_plots", "covariance"])]
BEFORE_AFTER = figure_file("before_after")


def warm_up() -> None:
    """Load matplotlib and the page's templates on a thread, while the fit runs.

    Whoever needs them imports the same module, and so waits on its lock instead of meeting matplotlib half loaded.
    """

    def load() -> None:
        with suppress(Exception):  # it will be raised again, to someone who can be told
            importlib.import_module("patchwhite._report.patches").load_templates()

    threading.Thread(target=load, name="patchwhite-warm-up").start()


def preview_of(image: Array) -> Array:
    """The middle of an image, pixel for pixel: shrinking would hide just what whitening brings out."""
    top, left = (max(0, (length - most) // 2) for length, most in zip(image.shape, PREVIEW, strict=False))
    return image[top : top + PREVIEW[0], left : left + PREVIEW[1]].copy()
