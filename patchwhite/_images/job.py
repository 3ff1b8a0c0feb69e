"""The jobs on whole images."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Unpack

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array
from patchwhite._engine.threads import Threads
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import UnreadableError
from patchwhite._images.filters import CUTOFF, OneOverF, common_gain, correlate, one_over_f_filter, variance_of
from patchwhite._inputs.batch import Batch
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.datasets import is_path, is_single
from patchwhite._inputs.images import InputOptions, open_images
from patchwhite._inputs.memory import is_array
from patchwhite._inputs.on_error import Skipped
from patchwhite._inputs.preview import choose_slabs
from patchwhite._inputs.reader import ImageReader
from patchwhite._inputs.scale_check import check_scale
from patchwhite._inputs.walk import Inputs
from patchwhite._options import running
from patchwhite._outputs.folder import FILTERED, output_folder
from patchwhite._outputs.records import georeferencing, rescale_tiff, write_config, write_tiff
from patchwhite._preprocessing.scale import joined_ranges
from patchwhite._preprocessing.stack import Stack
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


class Filtered(NamedTuple):
    """What is kept of an image that has been written."""

    variance: float | None
    """None if it is not needed, or if the image has no data."""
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
    chosen = resolve(settings)
    if chosen["on_error"] == "skip":
        raise PatchwhiteError("on_error would hide which image each result belongs to: leave it out")
    with running(chosen["workers"]) as executor:
        catalog, reader = _open_whole(images, chosen, None)
        inner_workers = _share_threads(executor, catalog)

        def filter_one(batch: Batch) -> tuple[Array, Array]:
            stack = reader.read(batch).without_border(chosen["border"])
            return one_over_f_filter(how.cutoff, stack, inner_workers), _ranges_of(stack)

        white, ranges = zip(*executor.each(filter_one, _one_by_one(catalog), "filtering"), strict=True)
        check_scale(catalog, reader, joined_ranges(list(ranges)))
        gain = how.gain or common_gain(executor.each(variance_of, white, "scaling"))
    for each in white:
        each *= gain
    result = _shaped_like(images, [each[..., 0] if each.shape[2] == 1 else each for each in white])
    return (result, gain) if return_gain else result


def _shaped_like(given: Inputs, filtered: list[Array]) -> Array | list[Array]:
    """One array for one image, a stack for a stack, and else the list."""
    if is_path(given):
        return filtered[0] if len(filtered) == 1 and os.path.isfile(given) else filtered
    if len(filtered) == 1 and is_single(given) and getattr(given, "ndim", 0) < 4:
        return filtered[0]
    return np.stack(filtered) if is_array(given) else filtered


def filter_files(
    inputs: Inputs, settings: Settings, how: Model | OneOverF, out: Path, overwrite: bool, figures: bool
) -> dict[str, Any]:
    """Filter each image to a float32 TIFF, by a model or else by 1/f. Returns the summary."""
    model, records = None, ["config.toml"]
    if isinstance(how, Model):
        model, apply = how, partial(correlate, *how._center_filters())
        records.append("model.npz")
    else:
        apply = partial(one_over_f_filter, how.cutoff)
    if figures:
        records.append(BEFORE_AFTER)
    with output_folder(out, overwrite, records) as folder, running(settings["workers"]) as executor:
        catalog, reader = _open_whole(inputs, settings, model)
        batches = _one_by_one(catalog)
        files = list(_file_names(batches))
        folder.protect(source.name for source in catalog)
        folder.claim(files)
        pixels = catalog.per_image(reader.extents(np.array(layout.extent)).prod() for layout in catalog.layouts)
        limits.check_disk(4 * reader.channels * int(pixels.sum()), folder.path, "use downscale, or a larger disk")

        work = _FileFilter(reader, apply, settings["border"], _share_threads(executor, catalog), figures, model is None)
        results = executor.each(
            work, list(zip(batches, (folder.new / file for file in files), strict=True)), "filtering"
        )
        done = {image: each for image, each in enumerate(results) if isinstance(each, Filtered)}
        skipped = catalog.without([each for each in results if isinstance(each, Skipped)]).skipped
        check_scale(catalog, reader, joined_ranges([each.ranges for each in done.values()]))

        of_filter: dict[str, Any] = {}
        if isinstance(how, OneOverF):
            gain = how.gain or common_gain([each.variance for each in done.values()])
            of_filter = {"cutoff": how.cutoff, "gain": gain}
            executor.each(partial(rescale_tiff, gain=gain), [folder.new / files[image] for image in done], "scaling")
        else:
            how.save(folder.new / "model.npz")
        names = _distinct(list(catalog.names()))
        if previews := {names[image]: each.preview for image, each in done.items() if each.preview}:
            from patchwhite._report.charts import write_before_after

            write_before_after(folder.new / BEFORE_AFTER, previews)
        in_force = {name: value for name, value in settings.items() if name in FILTER_SETTINGS}
        write_config(in_force | {"one_over_f": not model} | of_filter, folder.new / "config.toml", applied=bool(model))
        return folder.finish(
            {
                "n_images": len(done),
                "filter": "model" if model else "1/f",
                **of_filter,
                "outputs": {names[image]: files[image] for image in done},
                "skipped": [{"source": each.name, "reason": each.reason} for each in skipped],
                "passed_over": dict(catalog.passed_over),
            }
        )


@dataclass(frozen=True)
class _FileFilter:
    """Reads one image, filters it, and writes it to its file."""

    reader: ImageReader
    apply: Callable[[Stack, int], Array]
    border: int
    workers: int
    with_previews: bool
    with_variance: bool

    def __call__(self, task: tuple[Batch, Path]) -> Filtered | Skipped:
        batch, path = task
        preprocessing = self.reader.preprocessing
        try:
            stack = self.reader.read(batch).without_border(self.border)
        except UnreadableError as error:
            return self.reader.on_error.handle(error, batch.first_id)
        after = self.apply(stack, self.workers)
        tags = georeferencing(batch.source.file) if preprocessing.downscale == 1 else []
        write_tiff(path, after, tags, rgb=preprocessing.color == "rgb")
        preview = None
        if self.with_previews and batch.images[0] < SHOWN:
            preview = stack.conversion(preview_of(stack.pixels[0])), preview_of(after)
        return Filtered(variance_of(after) if self.with_variance else None, _ranges_of(stack), preview)


def _open_whole(inputs: Inputs, settings: Settings, model: Model | None) -> tuple[Catalog, ImageReader]:
    """The images, each to be decoded whole. A config's settings for patches are passed over."""
    no_patches = {"patch_size": 1, "min_contrast": 0, "contrast": None, "epsilon": 0}
    no_training_set = {"labels": False, "split": None, "targets": None}
    catalog, reader = open_images(inputs, InputOptions.of({**settings, **no_patches, **no_training_set}, model))
    return choose_slabs(catalog), reader


def _one_by_one(catalog: Catalog) -> list[Batch]:
    return [Batch.of(catalog, [image]) for image in range(catalog.n_images)]


def _ranges_of(stack: Stack) -> Array:
    return joined_ranges([]) if stack.ranges is None else stack.ranges


def _distinct(names: list[str]) -> list[str]:
    """The names, with a number after each that has come before.

    >>> _distinct(["a", "b", "a"])
    ['a', 'b', 'a (2)']
    """
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return distinct


def _share_threads(executor: Threads, catalog: Catalog) -> int:
    """How many threads work within each image; the executor is left with those that work across them."""
    if catalog.n_images > 1 and max(np.prod(layout.extent) for layout in catalog.layouts) <= LARGE:
        return 1
    within = executor.workers
    executor.workers = 1
    return within


def _file_names(batches: list[Batch]) -> Iterator[str]:
    """Paths that mirror the inputs' folders. Names that would still collide keep their old suffix too."""
    paths = [Path(os.path.normpath(Path(batch.source.name).absolute())) for batch in batches]
    root = os.path.commonpath([path.parent for path in paths])
    numbers = ["" if each.source.first is None else str(each.source.first + each.places[0]) for each in batches]
    digits = max(map(len, numbers))
    tails = [f"-{number.zfill(digits)}" if number else "" for number in numbers]
    stems = [f"{path.relative_to(root).with_suffix('')}{tail}" for path, tail in zip(paths, tails, strict=True)]
    uses, taken = Counter(stem.lower() for stem in stems), set()
    for stem, path in zip(stems, paths, strict=True):
        name = stem + path.suffix if uses[stem.lower()] > 1 else stem
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        yield PurePath(FILTERED, f"{name}.tif").as_posix()
