"""Grids of some prepared patches: as they are, after the cut, and whitened."""

from collections.abc import Sequence

from patchwhite._arrays import Array
from patchwhite._preprocessing.patch_steps import RemoveMean
from patchwhite._report.grids import Sheet, draw
from patchwhite.model import Model


def raw(model: Model, patches: Array, notes: Sequence[str] = ()) -> Sheet:
    return draw(model, _about_own_mean(model, model.normalize(patches, prepared=True)), notes)


def reconstructed(model: Model, patches: Array, notes: Sequence[str] = ()) -> Sheet:
    return draw(model, _about_own_mean(model, model.inverse_transform(model.transform(patches, prepared=True))), notes)


def whitened(model: Model, patches: Array, notes: Sequence[str] = ()) -> Sheet:
    return draw(model, model.to_layout(model.transform(patches, prepared=True)), notes)


def _about_own_mean(model: Model, rows: Array) -> Array:
    """The rows without their means. If the model leaves those in, every tile would be brighter than mid-gray."""
    return rows if model._preprocessing.find(RemoveMean) else rows - rows.mean(axis=1, keepdims=True)
