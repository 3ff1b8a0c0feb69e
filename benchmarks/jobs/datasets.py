"""Shuffling, archives, and streaming patches to PyTorch."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

import patchwhite as pw
from benchmarks import peers
from benchmarks.inputs import files_in
from benchmarks.race import Footprint, Race
from patchwhite.torch import PatchDataset


def races(inputs):
    def run(**settings):
        return lambda: pw.run(inputs.gray, figures=False, **settings)

    yield Race("shuffle, 1M 16x16", run(count=10**6, shuffle=True), baselines={"unshuffled": run(count=10**6)})
    on_disk = {"count": 2 * 10**6, "out": inputs.out}
    plain = {"unshuffled": run(**on_disk)}
    yield Race("shuffle, 2M 16x16 to disk", run(**on_disk, shuffle=True), baselines=plain, before=inputs.clear, runs=2)
    arguments = ["run", inputs.kodak_folder, "--count", 2 * 10**6, "--shuffle", "--no-figures", "-o", inputs.out]
    yield Footprint("run --shuffle, 2,000,000 16x16 patches of Kodak", [*arguments, "--overwrite"])

    folder = inputs.copies("photos/bsds", 1000)
    files, table = files_in(folder), inputs.scratch / "images.parquet"
    packed = {kind: shutil.make_archive(inputs.scratch / "images", kind, loose(inputs, files)) for kind in KINDS}
    pq.write_table(pa.table({"image": [Path(file).read_bytes() for file in files]}), table, row_group_size=100)
    for kind, path in (packed | {"Parquet": table}).items():
        loose_files = {"loose files": lambda: pw.run(folder, count=200_000)}
        job = f"200k 16x16 from 1,000 JPEGs in {KINDS.get(kind, kind)}"
        yield Race(job, lambda path=path: pw.run(path, count=200_000), baselines=loose_files)

    model = pw.fit(inputs.gray)
    yield streaming("PatchDataset, 200k from memory", model, inputs.gray, 200_000, 20_000)
    yield streaming("PatchDataset, 200k from 1,000 JPEGs", model, files, 200_000, 1000)


KINDS = {"zip": "a zip", "tar": "a tar", "gztar": "a tar.gz"}


def loose(inputs, files):
    """Copies, since an archive would hold links as links."""
    folder = inputs.scratch / "loose"
    if not folder.exists():
        folder.mkdir()
        for index, file in enumerate(files):
            shutil.copy(file, folder / f"{index:04}.jpg")
    return folder


class OnePatchAnItem(Dataset):
    def __init__(self, model, images, count):
        self.images, self.count, self.random = images, count, np.random.default_rng(0)
        self.mean, self.matrix = (each.astype(np.float32) for each in (255 * model.mean, model.whitening.T / 255))

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = self.images[index % len(self.images)]
        image = peers.opencv(image) if isinstance(image, str) else image
        top, left = self.random.integers(len(image) - 15), self.random.integers(image.shape[1] - 15)
        patch = image[top : top + 16, left : left + 16].astype(np.float32).ravel()
        return torch.from_numpy((patch - patch.mean() - self.mean) @ self.matrix).reshape(1, 16, 16)


class ReadyPatches(IterableDataset):
    def __init__(self, count):
        self.batch, self.batches = torch.zeros(1000, 1, 16, 16), count // 1000

    def __iter__(self):
        for _ in range(self.batches):
            yield from self.batch.unbind()


def streaming(job, model, images, count, theirs):
    """The peer gives fewer patches, and its time is scaled up."""

    def epoch(dataset):
        return lambda: sum(map(len, DataLoader(dataset, batch_size=256)))

    other = {"map-style dataset": epoch(OnePatchAnItem(model, images, theirs))}
    alone = {"the loader alone": epoch(ReadyPatches(count))}
    return Race(job, epoch(PatchDataset(model, images, count=count)), other, None, alone, peers_share=theirs / count)
