"""Which files the reports write. Known in advance, so that a clash is refused before the work starts."""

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


def preview_of(image: Array) -> Array:
    """The middle of an image, pixel for pixel: shrinking would hide just what whitening brings out."""
    top, left = (max(0, (length - most) // 2) for length, most in zip(image.shape, PREVIEW, strict=False))
    return image[top : top + PREVIEW[0], left : left + PREVIEW[1]].copy()
