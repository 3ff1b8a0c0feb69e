"""Whitening whole images."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Unpack

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine import limits
from patchwhite._engine.threads import Engine, engine_for
from patchwhite._images.filters import center_weights, common_gain, correlate, one_over_f_filter, variance_of
from patchwhite._io.catalog import Catalog, Inputs, channel_count, is_path, survey
from patchwhite._io.folder import FILTERED, output_folder
from patchwhite._io.intensity import Level
from patchwhite._io.prepare import prepare, sampled_size
from patchwhite._io.records import rescale_tiff, write_config, write_tiff
from patchwhite._io.source import Source, UnreadableError
from patchwhite._report import BEFORE_AFTER, preview_of
from patchwhite.model import Model
from patchwhite.settings import Settings, in_stages, resolve

Filter = Callable[[Array, Array | None, int | None], Array]
FILTER_SETTINGS = [*in_stages("read"), "mask", "nodata", "workers"]
LARGE = 2**22  # pixels: larger images go one at a time, with the threads inside each
SHOWN = 3


class Image(NamedTuple):
    name: str
    source: Source
    place: int

    def read(self, settings: Settings) -> tuple[Array, Array | None]:
        """The (height, width, channels) intensities, and which pixels are valid."""
        stack = prepare(self.source, np.array([self.place]), settings)
        return stack.intensities()[0], None if stack.valid is None else stack.valid[0]


class Filtered(NamedTuple):
    variance: float
    level: Level
    preview: tuple[Array, Array] | None


def one_over_f(images: Inputs, **settings: Unpack[Settings]) -> Any:
    """Olshausen and Field's whitening: the filter f exp(-(f / 0.4)^4), with f in cycles per pixel.

    One common factor brings the images' mean variance to 0.1. The reading settings apply. One image gives
    one array, a stack gives a stack, and a list or a folder gives a list.

    >>> white = one_over_f(np.random.default_rng(0).random((40, 50)))
    >>> white.shape, round(float(white.var()), 3)
    ((40, 50), 0.1)
    """
    job = resolve(settings, {"on_error": "stop"})
    with engine_for(job | {"scheduler": None}) as engine:
        catalog = survey(images, job, sort=False)
        inner = _share_threads(engine, catalog)
        white = engine.each(lambda image: one_over_f_filter(*image.read(job), inner), _images(catalog), "filtering")
        gain = common_gain(engine.each(variance_of, white, "scaling"))
    white = [np.multiply(each, gain, out=each)[..., 0 if each.shape[2] == 1 else slice(None)] for each in white]
    if isinstance(images, np.ndarray):
        return np.stack(white) if len(white) > 1 or images.ndim == 4 else white[0]
    return white[0] if len(white) == 1 and is_path(images) and Path(str(images)).is_file() else white


def filter_files(
    inputs: Inputs, job: Settings, model: Model | None, out: Path, overwrite: bool, figures: bool
) -> dict[str, Any]:
    """Filter each image to a float32 TIFF, by a model or else by 1/f. Returns the summary."""
    apply = _model_filter(model) if model else one_over_f_filter
    records = ["config.toml"] + ["model.npz"] * bool(model) + [BEFORE_AFTER] * figures
    with output_folder(out, overwrite, records) as folder, engine_for(job) as engine:
        catalog = survey(inputs, job)
        folder.protect(source.name for source in catalog.sources)
        images = _images(catalog)
        files = dict(zip((image.name for image in images), _file_names(images), strict=True))
        folder.claim(files.values())
        channels = channel_count(catalog, job)
        if model:
            model.check_channels(channels)
        pixels = catalog.per_image(sampled_size(catalog.shapes[:, 1:3], job).prod(axis=1))
        limits.check_disk(4 * channels * int(pixels.sum()), folder.path, "use downscale, or a larger disk")
        inner = _share_threads(engine, catalog)
        shown = {image.name for image in images[:SHOWN] if figures}

        def filter_one(image: Image) -> Filtered | UnreadableError:
            return _filter_to(folder.new / files[image.name], image, job, apply, inner, image.name in shown)

        results = dict(zip(files, engine.each(filter_one, images, "filtering"), strict=True))
        done = {name: each for name, each in results.items() if isinstance(each, Filtered)}
        failed = {name: each.reason for name, each in results.items() if isinstance(each, UnreadableError)}
        unreadable = catalog.without(failed).unreadable
        if model is None:
            gain = common_gain([each.variance for each in done.values()])
            engine.each(partial(rescale_tiff, gain=gain), [folder.new / files[name] for name in done], "scaling")
        else:
            model.check_scale(sum((each.level for each in done.values()), Level()))
            model.save(folder.new / "model.npz")
        if previews := {name: each.preview for name, each in done.items() if each.preview}:
            from patchwhite._report.charts import write_before_after

            write_before_after(folder.new / BEFORE_AFTER, previews)
        settings = {name: value for name, value in job.items() if name in FILTER_SETTINGS}
        write_config(settings | {"one_over_f": not model}, folder.new / "config.toml", applied=bool(model))
        summary = {
            "n_images": len(done),
            "filter": "model" if model else "1/f",
            "outputs": {name: files[name] for name in done},
            "skipped": [{"source": name, "reason": reason} for name, reason in unreadable.items()],
        }
        return folder.finish(summary)


def _filter_to(
    path: Path, image: Image, job: Settings, apply: Filter, workers: int | None, shown: bool
) -> Filtered | UnreadableError:
    try:
        before, valid = image.read(job)
    except UnreadableError as error:
        if job["on_error"] == "stop":
            raise
        return UnreadableError(error.name, error.reason)
    after = apply(before, valid, workers)
    write_tiff(path, after, rgb=job["color"] == "rgb")
    preview = (preview_of(before), preview_of(after)) if shown else None
    return Filtered(variance_of(after) if apply is one_over_f_filter else 0, Level.of_image(before, valid), preview)


def _model_filter(model: Model) -> Filter:
    weight, bias = center_weights(model)
    return lambda image, valid, workers: correlate(image, valid, weight, bias, workers)


def _images(catalog: Catalog) -> list[Image]:
    places = ((source, place) for source in catalog.sources for place in range(source.shape[0]))
    return [Image(name, *place) for name, place in zip(catalog.names(), places, strict=True)]


def _share_threads(engine: Engine, catalog: Catalog) -> int:
    """How many threads work within each image; the engine is left with those that work across them."""
    if catalog.firsts[-1] > 1 and catalog.shapes[:, 1:3].prod(axis=1).max() <= LARGE:
        return 1
    within, engine.workers = engine.workers, 1
    return within


def _file_names(images: list[Image]) -> Iterator[str]:
    """Paths that mirror the inputs' folders. Names that would still collide keep their old suffix too."""
    paths = [Path(os.path.normpath(Path(image.source.name).absolute())) for image in images]
    root = os.path.commonpath([path.parent for path in paths])
    numbers = [image.name.removeprefix(image.source.name).strip("[]") for image in images]
    digits = max(map(len, numbers))
    tails = [f"-{number.zfill(digits)}" if number else "" for number in numbers]
    stems = [f"{path.relative_to(root).with_suffix('')}{tail}" for path, tail in zip(paths, tails, strict=True)]
    uses, taken = Counter(stem.lower() for stem in stems), set()
    for stem, path in zip(stems, paths, strict=True):
        name = stem + path.suffix * (uses[stem.lower()] > 1)
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        yield PurePath(FILTERED, f"{name}.tif").as_posix()
