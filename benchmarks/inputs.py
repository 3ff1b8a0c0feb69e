"""The benchmarks' inputs, made from public photographs when first needed."""

import os
import shutil
from functools import cached_property
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import tifffile


class Inputs:
    def __init__(self, data: Path, scratch: Path):
        self.data, self.scratch = data, scratch
        self.out = scratch / "out"

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)

    @property
    def kodak_folder(self):
        return self.data / "photos/kodak"

    @cached_property
    def rgb(self):
        return [cv2.imread(str(file), cv2.IMREAD_COLOR_RGB) for file in sorted(self.kodak_folder.iterdir())]

    @cached_property
    def gray(self):
        return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in self.rgb]

    @cached_property
    def bands(self):
        """Seven uint16 bands: three of one photograph, three of another, and the gray of a third."""
        wide = [image if len(image) == 512 else image.swapaxes(0, 1) for image in self.rgb]
        return [np.dstack([a, b, c[..., 1]]).astype(np.uint16) * 257 for a, b, c in zip(*[iter(wide)] * 3, strict=True)]

    @cached_property
    def masks(self):
        """A disc in each gray photograph."""
        grids = (np.ogrid[: image.shape[0], : image.shape[1]] for image in self.gray)
        return [np.hypot(rows - rows.mean(), columns - columns.mean()) < 300 for rows, columns in grids]

    @cached_property
    def stack(self):
        """50,000 tiles of 32x32x3, the size of CIFAR-10."""
        random = np.random.default_rng(0)
        corners = zip(cycle(self.rgb), random.integers(0, 480, (50_000, 2)))
        return np.array([image[top : top + 32, left : left + 32] for image, (top, left) in corners])

    def tiles(self, count, side):
        """(count, side, side, 3), of the photographs at a quarter of their size, so that each holds a little scene."""
        random = np.random.default_rng(0)
        shrunk = [cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) for image in self.rgb]
        corners = zip(cycle(shrunk), random.integers(0, 128 - side + 1, (count, 2)))
        return np.array([image[top : top + side, left : left + side] for image, (top, left) in corners])

    def pictures(self, name, images, suffix):
        """A folder with a file for each image."""
        folder = self.scratch / name
        folder.mkdir()
        for index, image in enumerate(images):
            cv2.imwrite(str(folder / f"{index:05}{suffix}"), image[..., ::-1] if image.ndim == 3 else image)
        return folder

    def copies(self, source, count):
        """A folder of `count` links to the files of a folder of the public data."""
        folder = self.scratch / f"{Path(source).name}-{count}"
        if not folder.exists():
            originals = shutil.copytree(self.data / source, self.scratch / f".{folder.name}")
            for index, file in zip(range(count), cycle(sorted(originals.iterdir()))):
                link = folder / f"{index // 1000}" / f"{index}{file.suffix}"
                link.parent.mkdir(parents=True, exist_ok=True)
                os.link(file, link)
        return folder

    @cached_property
    def tiffs(self):
        """96 gray 16-bit LZW files."""
        folder = self.scratch / "tiffs"
        folder.mkdir()
        for index, image in enumerate(self.gray * 4):
            tifffile.imwrite(folder / f"{index}.tif", image.astype(np.uint16) * 257, compression="lzw")
        return folder

    @cached_property
    def table(self):
        path, names = self.scratch / "table.csv", ",".join("abcdefghijklmnopqrst")
        np.savetxt(path, correlated(200_000, 20, np.float64), "%.6f", ",", header=names, comments="")
        return path

    @cached_property
    def photograph(self):
        """A JPEG of 24 megapixels."""
        image = cv2.imread(str(min((self.data / "photos/large").iterdir())))
        cv2.imwrite(str(self.scratch / "24mp.jpg"), cv2.resize(image, (6000, 4000)))
        return self.scratch / "24mp.jpg"


def correlated(rows, width, dtype):
    random = np.random.default_rng(0)
    mixing = np.eye(width) + random.standard_normal((width, width)) / (4 * width**0.5)
    return random.standard_normal((rows, width), dtype) @ mixing.astype(dtype) + 1


def files_in(folder):
    return sorted(str(file) for file in folder.rglob("*") if file.is_file())
