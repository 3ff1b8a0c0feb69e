"""Targets, remembered splits, and feeding a stored result to PyTorch."""

from functools import partial
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import patchwhite as pw
from benchmarks.inputs import files_in
from benchmarks.race import Race
from patchwhite.torch import as_dataset


def races(inputs):
    yield from target_races(inputs)
    yield from loader_races(inputs)
    yield from split_races(inputs)


def target_races(inputs):
    maps = [image // 32 for image in inputs.gray]
    yield with_targets("1M 16x16 from memory, with label maps", inputs.gray, maps, count=10**6)
    small = [image[::2, ::2].copy() for image in inputs.gray]
    yield with_targets("200k 16x16 from memory, with targets of twice the size", small, inputs.gray, 2, count=200_000)

    photos = inputs.copies("photos/bsds", 1000)
    folder = saved_maps(inputs.scratch / "maps", files_in(photos))
    yield with_targets("200k 16x16 from 1,000 JPEGs, with palette PNGs", photos, folder, count=200_000)
    tiny = saved_tiles(inputs)
    folder = saved_maps(inputs.scratch / "tiny-maps", files_in(tiny))
    yield with_targets("100k 6x6 from 10,000 32x32 PNGs, with palette PNGs", tiny, folder, side=6, count=100_000)


def with_targets(job, images, targets, scale=1, side=16, **settings):
    def apart():
        pw.sample(targets, patch_size=scale * side, **settings)
        return pw.sample(images, patch_size=side, **settings)

    together = partial(pw.sample, images, targets=targets, patch_size=side, **settings)
    return Race(job, together, baselines={"each sampled alone": apart})


def saved_tiles(inputs):
    folder = inputs.scratch / "training-tiles"
    if not folder.exists():
        folder.mkdir()
        for index, tile in enumerate(inputs.stack[:10_000]):
            iio.imwrite(folder / f"{index:05}.png", tile)
    return folder


def saved_maps(folder, files):
    folder.mkdir()
    for file in files:
        with Image.open(file) as image:
            indices = Image.fromarray(np.asarray(image.convert("L").reduce(8).resize(image.size)) // 32)
        indices.putpalette(list(range(256)) * 3)
        indices.save(folder / f"{Path(file).stem}_labels.png")
    return folder


class OverMemoryMaps(Dataset):
    """As users write it."""

    def __init__(self, folder, shape, other):
        self.patches, self.shape = np.load(folder / "patches.npy", mmap_mode="r"), shape
        self.others = other and np.load(folder / f"{other}.npy", mmap_mode="r")
        self.other = other

    def __len__(self):
        return len(self.patches)

    def __getitem__(self, index):
        patch = torch.from_numpy(self.patches[index].reshape(self.shape).transpose(2, 0, 1).copy())
        if self.other == "targets":
            target = self.others[index]
            return patch, torch.from_numpy((target.transpose(2, 0, 1) if target.ndim == 3 else target).copy())
        return (patch, int(self.others[index])) if self.other else patch


def loader_races(inputs):
    def epoch(dataset):
        return lambda: sum(1 for _ in DataLoader(dataset, batch_size=256, shuffle=True))

    gray, labels = inputs.gray, np.arange(len(inputs.stack)) % 10
    for title, images, count, settings in (
        ("16x16 gray", gray, 200_000, {}),
        ("6x6 RGB with labels", inputs.stack, 200_000, {"color": "rgb", "patch_size": 6, "labels": labels}),
        ("32x32 gray with label maps", gray, 100_000, {"patch_size": 32, "targets": [each // 32 for each in gray]}),
        ("32x32 RGB with labels", inputs.stack, 50_000, {"color": "rgb", "patch_size": 32, "labels": labels}),
        ("96x96 RGB with targets", inputs.rgb, 5000, {"color": "rgb", "patch_size": 96, "targets": inputs.rgb}),
    ):
        stored = pw.sample(images, count=count, out=inputs.out, overwrite=True, **settings)
        other = next((name for name in ("labels", "targets") if name in settings), None)
        by_hand = OverMemoryMaps(inputs.out, stored.tiles.shape[1:], other)
        job = f"as_dataset, {count // 1000}k {title} from disk"
        yield Race(job, epoch(as_dataset(stored)), {"dataset over the memory map": epoch(by_hand)})
    inputs.clear()


def split_races(inputs):
    settings = {"patch_size": 6, "count": 100_000}
    for title, images in (("10,000 32x32 PNGs", saved_tiles(inputs)), ("50,000 32x32 images in memory", inputs.stack)):
        model = pw.fit(images, split=(0.8, 0.2), **settings)
        plain = {"no split": partial(pw.run, images, model=model, **settings)}
        yield Race(f"a remembered split of {title}", partial(plain["no split"], split=(0.8, 0.2)), baselines=plain)
