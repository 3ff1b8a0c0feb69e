"""Whiteness on data that the checked fit did not see.

Without a test split, some images are set aside. Their moments are taken out of the fit's, the rest is fitted again,
and new patches of them are whitened by that. The job's own model still has every image.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine.job import Job
from patchwhite._engine.passes import Sampled
from patchwhite._engine.rereading import fresh_patches, moments_of
from patchwhite._engine.sinks import Examples
from patchwhite._errors import PatchwhiteError
from patchwhite._moments import Moments
from patchwhite._whiteness import Check, MeasuredOn, Whiteness, coefficient_method, whiteness_of
from patchwhite.model import Model, fit_model

FOLDS = 4
MOST_IMAGES = 200  # in a fold, unless they hold too few patches
CHEAP_PIXELS, CHEAP_COUNT, CHEAP_WIDTH = 3_000_000, 200_000, 1024
SMALL_FIT = 20  # patches per dimension


class Fold(NamedTuple):
    rest: Moments
    """Of the fit without what is set aside."""
    held: Array
    others: Array
    """Which of the new patches are set aside, and which share no pixel with those."""


def check_whiteness(job: Job, sampled: Sampled, model: Model) -> Check:
    """The model's whiteness on the best unseen patches that the job has."""
    count = min(8192, max(2048, 2**21 // len(model.mean)))
    usable, splits = job.capacities > 0, job.splits()
    unseen: dict[MeasuredOn, Array | None] = {
        "applied": np.flatnonzero(usable) if job.reader.fitted else None,
        "test split": splits.get("test"),
        "val split": splits.get("val"),
    }
    for measured_on, images in unseen.items():
        if images is not None and (new := fresh_patches(job, _enough_of(images[usable[images]], count, job), count)):
            return Check(measured_on, _n_images(new), [whiteness_of(model, new.patches)])
    train = splits["train"][usable[splits["train"]]]
    set_aside = _by_images if len(train) > 1 else _by_regions
    checked = set_aside(job, sampled, model, train, count)
    if checked and checked.folds:
        return checked
    return Check("fitted", _n_images(sampled.examples), [whiteness_of(model, sampled.examples.patches)])


def _by_images(job: Job, sampled: Sampled, model: Model, images: Array, count: int) -> Check | None:
    parts = min(FOLDS, len(images))
    if job.catalog.is_one_stack:
        # The neighbours in one stack may be frames of one scene, so they stay together.
        groups = np.array_split(images, parts)
    else:
        ranked = images[np.argsort(_contrasts(sampled.examples, job.catalog.n_images, model)[images], kind="stable")]
        # Dealt back and forth, so that each group has images of every contrast.
        places = np.arange(len(images)) % (2 * parts)
        groups = [np.sort(ranked[np.minimum(places, 2 * parts - 1 - places) == part]) for part in range(parts)]
    groups = [_enough_of(group, count, job) for group in (groups if _all_folds(job, sampled, model) else groups[1:2])]
    if not (new := fresh_patches(job, np.sort(np.concatenate(groups)), count)):
        return None
    masks = ((group, np.isin(new.positions[:, 0], group)) for group in groups)
    folds = (
        Fold(model._statistics.moments - moments_of(job, sampled, model, group), held, ~held) for group, held in masks
    )
    return Check("other images", _n_images(new), list(_measured(model, new.patches, folds)))


def _by_regions(job: Job, sampled: Sampled, model: Model, image: Array, count: int) -> Check | None:
    """The check on strips of one image. No patch of a checked fit shares a pixel with a patch that checks it."""
    every_fold = _all_folds(job, sampled, model)
    if not (new := fresh_patches(job, image, count if every_fold else FOLDS * count)):
        return None
    sides = job.sampler.grid.patch[-2:]
    axis = int(np.argmax(np.ptp(new.positions[:, -2:], axis=0) / sides)) - 2
    starts = new.positions[:, axis]
    edges = np.quantile(starts, np.linspace(0, 1, FOLDS + 1), method="lower") + np.eye(FOLDS + 1, dtype=int)[-1]
    # A fit on all positions cannot be divided within an image, so a large sample stands in for it.
    many = fresh_patches(job, image, 2**24 // len(model.mean)) if job.sampling.fit_on_all else None

    def fold(start: int, stop: int) -> Fold:
        near = partial(_within, axis, start - sides[axis] + 1, stop + sides[axis] - 1)
        if many:
            rest = _moments(model, many.patches[~near(many.positions)])
        else:
            rest = model._statistics.moments - moments_of(job, sampled, model, image, near)
        return Fold(rest, _within(axis, start, stop, new.positions), ~near(new.positions))

    folds = (fold(*edges[at : at + 2]) for at in (range(FOLDS) if every_fold else [1]))
    return Check("other region", 1, list(_measured(model, new.patches, folds)))


def _measured(model: Model, patches: Array, folds: Iterable[Fold]) -> Iterator[Whiteness]:
    """The whiteness of each fold, but for those that leave too little to fit."""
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


def _all_folds(job: Job, sampled: Sampled, model: Model) -> bool:
    """Whether every part is set aside in turn. A few photographs may be unlike the rest, so that is best."""
    catalog, width = job.catalog, len(model.mean)
    pixels = catalog.per_image(math.prod(layout.extent) for layout in catalog.layouts).sum()
    count = sampled.plan.count if sampled.plan else model.n_samples
    cheap = pixels <= CHEAP_PIXELS and count <= CHEAP_COUNT
    return width <= CHEAP_WIDTH and (cheap or _is_small(model))


def _is_small(model: Model) -> bool:
    return model.n_samples < SMALL_FIT * len(model.mean)


def _enough_of(images: Array, count: int, job: Job) -> Array:
    """The images or, if they are very many, some from all over that have `count` patches."""
    needed = count * len(images) // max(1, int(job.capacities[images].sum()))
    return images[:: max(1, len(images) // max(MOST_IMAGES, needed))]


def _contrasts(examples: Examples, n_images: int, model: Model) -> Array:
    """Each image's mean square after whitening; a typical one where no example came from it."""
    white, owners = model.transform(examples.patches, prepared=True), examples.positions[:, 0]
    energies = np.vecdot(white, white)
    counts = np.bincount(owners, minlength=n_images)
    return np.where(counts, np.bincount(owners, energies, n_images) / np.maximum(counts, 1), np.median(energies))


def _within(axis: int, start: int, stop: int, positions: Array) -> Array:
    return (start <= positions[:, axis]) & (positions[:, axis] < stop)


def _moments(model: Model, patches: Array) -> Moments:
    return Moments.of_matrix(model.normalize(patches, prepared=True), np.float64) if len(patches) else Moments.none()


def _n_images(examples: Examples) -> int:
    return len(set(examples.positions[:, 0].tolist()))
