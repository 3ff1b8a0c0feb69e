"""The report's figures, one function each.

Each returns a matplotlib figure, drawn on `ax` if that is given. `patches` are raw, as `sample` gives them;
a few thousand are plenty. Each model on one axis gets a color of its own, and `label` names it in the legend.
Nothing here needs a display or touches pyplot.
"""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from patchwhite._arrays import Array
from patchwhite._report import charts, patch_grids
from patchwhite._report import grids as pictures
from patchwhite._report import tables as table_charts
from patchwhite._report.canvas import Target
from patchwhite._report.charts import before_after, covariance, spectrum
from patchwhite.model import Model
from patchwhite.results import Sample

__all__ = [
    "before_after",
    "box_plots",
    "covariance",
    "eigenvectors",
    "filters",
    "histogram",
    "patches_raw",
    "patches_reconstructed",
    "patches_whitened",
    "picture",
    "power_spectrum",
    "scatter",
    "spectrum",
    "whiteness",
]


def picture(grid: Array, ax: Target = None) -> Figure:
    """Any picture that `patchwhite.grid` made. On its own, each of its pixels is a whole number of the figure's."""
    return charts.picture(pictures.zoomed(grid) if ax is None else grid, ax)


def eigenvectors(model: Model, ax: Target = None) -> Figure:
    """The basis, with the eigenvectors that are cut set in orange lines."""
    return picture(pictures.eigenvectors(model).picture, ax)


def filters(model: Model, ax: Target = None) -> Figure:
    """Rows of the whitening matrix."""
    return picture(pictures.filters(model).picture, ax)


def patches_raw(model: Model, patches: ArrayLike, ax: Target = None) -> Figure:
    """Some of the patches, each about its own mean."""
    return picture(patch_grids.raw(model, _shown(model, patches)).picture, ax)


def patches_reconstructed(model: Model, patches: ArrayLike, ax: Target = None) -> Figure:
    """The same patches, from the kept components."""
    return picture(patch_grids.reconstructed(model, _shown(model, patches)).picture, ax)


def patches_whitened(model: Model, patches: ArrayLike, ax: Target = None) -> Figure:
    """The same patches, whitened, in pixel positions whatever the method."""
    return picture(patch_grids.whitened(model, _shown(model, patches)).picture, ax)


def power_spectrum(model: Model, patches: ArrayLike, ax: Target = None, *, label: str | None = None) -> Figure:
    """Radial power, before and after."""
    rows = _prepared(model, patches)
    white = model.to_layout(model.transform(rows, prepared=True))
    return charts.power_spectrum(model.normalize(rows, prepared=True), white, pictures.shape_of(model), ax, label)


def histogram(model: Model, patches: ArrayLike, ax: Target = None, *, label: str | None = None) -> Figure:
    """The whitened values beside a Gaussian."""
    return charts.histogram(model.transform(_prepared(model, patches), prepared=True), ax, label)


def whiteness(model: Model, patches: ArrayLike, ax: Target = None, *, label: str | None = None) -> Figure:
    """Each component's variance on these patches, and their error, against the limits of the verdict."""
    return charts.whiteness(model, model.whiteness(_prepared(model, patches), prepared=True), ax, label)


def scatter(model: Model, rows: ArrayLike, ax: Target = None) -> Figure:
    """Two features as given, rotated, reduced, PCA-whitened and ZCA-whitened. Five axes."""
    return table_charts.scatter(model, _prepared(model, rows), ax)


def box_plots(model: Model, rows: ArrayLike, ax: Target = None) -> Figure:
    """Each feature's spread, before and after. Two axes."""
    return table_charts.box_plots(model, _prepared(model, rows), ax)


def _shown(model: Model, patches: ArrayLike) -> Array:
    rows = _prepared(model, patches)
    return rows[pictures.shown_rows(model, len(rows))].astype(np.float64)


def _prepared(model: Model, patches: ArrayLike) -> Array:
    rows, _ = model._rows(patches)
    prepare, _ = model._preparing(patches, rows, None if isinstance(patches, Sample) else True)
    return prepare(rows)
