"""Whiteness on data that the checked fit did not see.

Without a test split, some images are set aside. Their moments are taken out of the fit's, the rest is fitted again,
and new patches of them are whitened by that. The job's own model still has every image.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments
from patchwhite._report.diagnostics import Whiteness, coefficient_method, pooled, whiteness_of
from patchwhite.model import Model, fit_model

if TYPE_CHECKING:
    from patchwhite._engine.passes import Examples, Job

FOLDS = 4
MOST_IMAGES = 200  # in a fold, unless they hold too few patches
CHEAP_PIXELS, CHEAP_COUNT, CHEAP_WIDTH = 3_000_000, 200_000, 1024
SMALL_FIT = 20  # patches per dimension

Source = Literal["applied", "test split", "val split", "other images", "other region", "fitted"]


@dataclass(frozen=True)
class Check:
    source: Source
    n_images: int
    folds: list[Whiteness]

    @property
    def whiteness(self) -> Whiteness:
        return pooled(self.folds)


class Fold(NamedTuple):
    rest: Moments
    """Of the fit without what is set aside."""
    held: Array
    others: Array
    """Which of the new patches are set aside, and which share no pixel with those."""


def check(job: "Job", model: Model) -> Check:
    collection, count = job.collection, min(8192, max(2048, 2**21 // len(model.mean)))
    usable, splits = collection.capacities > 0, collection.splits
    unseen: dict[Source, Array | None] = {
        "applied": np.flatnonzero(usable) if collection.images.fitted else None,
        "test split": splits.get("test"),
        "val split": splits.get("val"),
    }
    for source, images in unseen.items():
        if images is not None and (new := job.fresh(_enough_of(images[usable[images]], count, job), count)):
            return Check(source, _n_images(new), [whiteness_of(model, new.patches)])
    train = splits["train"]
    checked = (_by_images if usable[train].sum() > 1 else _by_regions)(job, model, train[usable[train]], count)
    if checked and checked.folds:
        return checked
    assert job.examples
    return Check("fitted", _n_images(job.examples), [whiteness_of(model, job.examples.patches)])


def _by_images(job: "Job", model: Model, images: Array, count: int) -> Check | None:
    parts = min(FOLDS, len(images))
    if len(job.collection.catalog) == 1:
        # The neighbours in one stack may be frames of one scene, so they stay together.
        groups = np.array_split(images, parts)
    else:
        ranked = images[np.argsort(_contrasts(job, model)[images], kind="stable")]
        # Dealt back and forth, so that each group has images of every contrast.
        places = np.arange(len(images)) % (2 * parts)
        groups = [np.sort(ranked[np.minimum(places, 2 * parts - 1 - places) == part]) for part in range(parts)]
    groups = [_enough_of(group, count, job) for group in (groups if _all_folds(job, model) else groups[1:2])]
    if not (new := job.fresh(np.sort(np.concatenate(groups)), count)):
        return None
    masks = ((group, np.isin(new.positions[:, 0], group)) for group in groups)
    folds = (Fold(model._statistics.moments - job.moments_of(group), held, ~held) for group, held in masks)
    return Check("other images", _n_images(new), list(_measured(model, new.patches, folds)))


def _by_regions(job: "Job", model: Model, image: Array, count: int) -> Check | None:
    """Strips of one image. No patch of a checked fit shares a pixel with one that it is checked on."""
    every_fold = _all_folds(job, model)
    if not (new := job.fresh(image, count if every_fold else FOLDS * count)):
        return None
    sides = job.shape[-3:-1]
    axis = int(np.argmax(np.ptp(new.positions[:, -2:], axis=0) / sides)) - 2
    starts = new.positions[:, axis]
    edges = np.quantile(starts, np.linspace(0, 1, FOLDS + 1), method="lower") + np.eye(FOLDS + 1, dtype=int)[-1]
    # A fit on all positions cannot be divided within an image, so a large sample stands in for it.
    many = job.fresh(image, 2**24 // len(model.mean)) if job.settings["fit_on"] == "all" else None

    def fold(start: int, stop: int) -> Fold:
        near = partial(_within, axis, start - sides[axis] + 1, stop + sides[axis] - 1)
        if many:
            rest = _moments(model, many.patches[~near(many.positions)])
        else:
            rest = model._statistics.moments - job.moments_of(image, near)
        return Fold(rest, _within(axis, start, stop, new.positions), ~near(new.positions))

    folds = (fold(*edges[at : at + 2]) for at in (range(FOLDS) if every_fold else [1]))
    return Check("other region", 1, list(_measured(model, new.patches, folds)))


def _measured(model: Model, patches: Array, folds: Iterable[Fold]) -> Iterator[Whiteness]:
    """A fold that leaves too little to fit is passed over."""
    settings = model.settings | {"method": coefficient_method(model)}
    for rest, held, others in folds:
        if not (rest.count and held.any()):
            continue
        if _is_small(model):
            # With fewer patches than the model has, the checked fit would be another, and worse.
            spare, lacking = patches[others], model.n_samples - rest.count
            rest += _moments(model, spare[:: max(1, len(spare) // max(1, lacking))][: max(0, lacking)])
        with suppress(PatchwhiteError):
            yield whiteness_of(fit_model(replace(model._statistics, moments=rest), settings), patches[held])


def _all_folds(job: "Job", model: Model) -> bool:
    """A few photographs may be unlike the rest, so each part takes its turn where that costs little."""
    catalog, width = job.collection.catalog, len(model.mean)
    pixels = catalog.per_image(math.prod(layout.extent) for layout in catalog.layouts).sum()
    cheap = pixels <= CHEAP_PIXELS and job.counts(model)["n_patches"] <= CHEAP_COUNT
    return width <= CHEAP_WIDTH and (cheap or _is_small(model))


def _is_small(model: Model) -> bool:
    return model.n_samples < SMALL_FIT * len(model.mean)


def _enough_of(images: Array, count: int, job: "Job") -> Array:
    """Of very many images, some from all over that have `count` patches."""
    needed = count * len(images) // max(1, int(job.collection.capacities[images].sum()))
    return images[:: max(1, len(images) // max(MOST_IMAGES, needed))]


def _contrasts(job: "Job", model: Model) -> Array:
    """Each image's mean square after whitening; a typical one where no example came from it."""
    assert job.examples
    white, owners = model.transform(job.examples.patches, prepared=True), job.examples.positions[:, 0]
    energies, size = np.vecdot(white, white), job.collection.catalog.n_images
    counts = np.bincount(owners, minlength=size)
    return np.where(counts, np.bincount(owners, energies, size) / np.maximum(counts, 1), np.median(energies))


def _within(axis: int, start: int, stop: int, positions: Array) -> Array:
    return (start <= positions[:, axis]) & (positions[:, axis] < stop)


def _moments(model: Model, patches: Array) -> Moments:
    return Moments.of_matrix(model.normalize(patches, prepared=True), np.float64) if len(patches) else Moments.none()


def _n_images(examples: "Examples") -> int:
    return len(set(examples.positions[:, 0].tolist()))
