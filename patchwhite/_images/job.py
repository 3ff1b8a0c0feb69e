"""The jobs on whole images."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Unpack

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array
from patchwhite._engine import executor_for
from patchwhite._engine.threads import Threads
from patchwhite._formats.source import Source, UnreadableError
from patchwhite._images.filters import CUTOFF, OneOverF, common_gain, correlate, one_over_f_filter, variance_of
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.datasets import is_path, is_single
from patchwhite._inputs.images import Images
from patchwhite._inputs.memory import is_array
from patchwhite._inputs.on_error import Skipped
from patchwhite._inputs.reader import Reading, Stack
from patchwhite._inputs.survey import Inputs
from patchwhite._outputs.folder import FILTERED, output_folder
from patchwhite._outputs.records import georeferencing, rescale_tiff, write_config, write_tiff
from patchwhite._preprocessing.scale import RANGE
from patchwhite._report import BEFORE_AFTER, preview_of
from patchwhite._resolving import refuse_others, resolve
from patchwhite.model import Model
from patchwhite.settings import Settings, documenting, in_stages

FILTER_SETTINGS = [
    *(name for name in in_stages("read") if name != "labels"),
    "border",
    "mask",
    "nodata",
    "workers",
    "dtype",
]
LARGE = 2**22  # pixels: larger images go one at a time, with the threads inside each
SHOWN = 3


class Image(NamedTuple):
    number: int
    source: Source
    place: int

    @property
    def name(self) -> str:
        return self.source.name_of(self.place)

    def read(self, reading: Reading) -> tuple[Stack, Array]:
        """With its range. The border is no part of the picture, so it counts as missing."""
        stack = reading(self.source, np.array([self.place])).without_border(reading.settings["border"])
        ranges = np.zeros(0, RANGE) if stack.ranges is None else stack.ranges
        ranges["image"] = self.number
        return stack, ranges


class Filtered(NamedTuple):
    variance: float
    ranges: Array
    preview: tuple[Array, Array] | None


@documenting(name for name in FILTER_SETTINGS if name != "on_error")
def one_over_f(
    images: Inputs,
    *,
    cutoff: float = CUTOFF,
    gain: float | None = None,
    return_gain: bool = False,
    **settings: Unpack[Settings],
) -> Any:
    """Olshausen and Field's whitening: the filter f exp(-(f / cutoff)^4), with f in cycles per pixel.

    One common `gain` brings the images' mean variance to 0.1, unless you give it. With `return_gain`, the result
    comes with its gain, so that test images can get the scale of the training images. One image gives one array, a
    stack gives a stack, and a list or a folder gives a list. Pixels that are not data or are in the border become NaN.

    >>> white = one_over_f(np.random.default_rng(0).random((40, 50)))
    >>> white.shape, round(float(white.var()), 3)
    ((40, 50), 0.1)
    """
    refuse_others(settings, FILTER_SETTINGS, "does not apply to the 1/f filter")
    how = OneOverF(cutoff, gain)
    if (job := resolve(settings))["on_error"] == "skip":
        refuse_others(settings, set(settings) - {"on_error"}, "would hide which image each result belongs to")
    with executor_for(job) as executor:
        opened = Images.open(images, job | {"labels": False}).whole().looked_at()
        inner = _share_threads(executor, opened.catalog)

        def filter_one(image: Image) -> tuple[Array, Array]:
            stack, ranges = image.read(opened.reading)
            return one_over_f_filter(how.cutoff, stack, inner), ranges

        white, ranges = zip(*executor.each(filter_one, _images(opened.catalog), "filtering"), strict=True)
        opened.check_scales(np.concatenate(ranges))
        gain = how.gain or common_gain(executor.each(variance_of, white, "scaling"))
    scaled = [np.multiply(each, gain, out=each)[..., 0 if each.shape[2] == 1 else slice(None)] for each in white]
    single = len(scaled) == 1 and is_single(images) and getattr(images, "ndim", 0) < 4
    result: Any = scaled[0] if single and (not is_path(images) or os.path.isfile(images)) else scaled
    result = np.stack(result) if is_array(images) and not single else result
    return (result, gain) if return_gain else result


def filter_files(
    inputs: Inputs, job: Settings, how: Model | OneOverF, out: Path, overwrite: bool, figures: bool
) -> dict[str, Any]:
    """Filter each image to a float32 TIFF, by a model or else by 1/f. Returns the summary."""
    model = how if isinstance(how, Model) else None
    apply = (
        partial(correlate, *how._center_filters()) if isinstance(how, Model) else partial(one_over_f_filter, how.cutoff)
    )
    records = ["config.toml"] + ["model.npz"] * bool(model) + [BEFORE_AFTER] * figures
    with output_folder(out, overwrite, records) as folder, executor_for(job) as executor:
        opened = (
            Images.open(inputs, job | {"labels": False, "patch_size": 1}, model._fitted() if model else None)
            .whole()
            .looked_at()
        )
        catalog, reading, images = opened.catalog, opened.reading, _images(opened.catalog)
        folder.protect(source.name for source in catalog)
        files = list(_file_names(images))
        folder.claim(files)
        pixels = catalog.per_image(reading.extents(np.array(layout.extent)).prod() for layout in catalog.layouts)
        limits.check_disk(4 * reading.channels * int(pixels.sum()), folder.path, "use downscale, or a larger disk")
        work = partial(_filter_to, reading, apply, _share_threads(executor, catalog), SHOWN * figures)
        tasks = [(image, folder.new / file) for image, file in zip(images, files, strict=True)]
        results = executor.each(work, tasks, "filtering")
        done = {images[at].name: (files[at], each) for at, each in enumerate(results) if isinstance(each, Filtered)}
        failed = [each for each in results if isinstance(each, Skipped)]
        unreadable = catalog.without(failed).skipped
        opened.check_scales(np.concatenate([each.ranges for _, each in done.values()]))
        own: dict[str, Any] = {}
        if isinstance(how, OneOverF):
            gain = how.gain or common_gain([each.variance for _, each in done.values()])
            own = {"cutoff": how.cutoff, "gain": gain}
            executor.each(partial(rescale_tiff, gain=gain), [folder.new / file for file, _ in done.values()], "scaling")
        else:
            how.save(folder.new / "model.npz")
        if previews := {name: each.preview for name, (_, each) in done.items() if each.preview}:
            from patchwhite._report.charts import write_before_after

            write_before_after(folder.new / BEFORE_AFTER, previews)
        settings = {name: value for name, value in job.items() if name in FILTER_SETTINGS}
        write_config(settings | {"one_over_f": not model} | own, folder.new / "config.toml", applied=bool(model))
        summary = {
            "n_images": len(done),
            "filter": "model" if model else "1/f",
            **own,
            "outputs": {name: file for name, (file, _) in done.items()},
            "skipped": [{"source": name, "reason": reason} for name, reason, _ in unreadable],
            "passed_over": dict(catalog.passed_over),
        }
        return folder.finish(summary)


def _filter_to(
    reading: Reading, apply: "partial[Array]", workers: int | None, shown: int, task: tuple[Image, Path]
) -> Filtered | Skipped:
    image, path = task
    try:
        stack, ranges = image.read(reading)
    except UnreadableError as error:
        return reading.on_error.handle(error, image.source.first_id)
    after = apply(stack, workers)
    tags = georeferencing(image.source.file) if reading.settings["downscale"] == 1 else []
    write_tiff(path, after, tags, rgb=reading.settings["color"] == "rgb")
    preview = (stack.scaling(preview_of(stack.pixels[0])), preview_of(after)) if image.number < shown else None
    return Filtered(variance_of(after) if apply.func is one_over_f_filter else 0, ranges, preview)


def _images(catalog: Catalog) -> list[Image]:
    places = ((source, place) for source in catalog for place in range(source.layout.shape[0]))
    return [Image(number, *place) for number, place in enumerate(places)]


def _share_threads(executor: Threads, catalog: Catalog) -> int:
    """How many threads work within each image; the executor is left with those that work across them."""
    if catalog.n_images > 1 and max(np.prod(layout.extent) for layout in catalog.layouts) <= LARGE:
        return 1
    within, executor.workers = executor.workers, 1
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
