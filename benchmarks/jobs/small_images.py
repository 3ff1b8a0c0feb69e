"""A few patches from each of many small images, in the forms that datasets come in."""

import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from PIL import Image

import patchwhite as pw
from benchmarks import peers
from benchmarks.inputs import files_in
from benchmarks.race import Race
from patchwhite._threads import usable_cores

IMAGES, EACH = 10_000, 10
RGB, GRAY = cv2.IMREAD_COLOR_RGB, cv2.IMREAD_GRAYSCALE


def races(inputs):
    yield from like_cifar(inputs)
    yield from other_shapes(inputs)
    yield from other_jobs(inputs)


def race(job, given, others, size=6, color="rgb", count=EACH * IMAGES, **settings):
    """`given` makes the input. The baseline shows whether a second worker helps."""

    def run(workers=None):
        return pw.run(given(), patch_size=size, count=count, color=color, workers=workers, **settings)

    return Race(job, run, others, baselines={"one worker": lambda: run(1)})


def from_stack(images, size=6):
    """Stack the images, cut once, and whiten."""
    return peers.script(peers.cut_stack(np.array(images), size, EACH * len(images)))


def on_threads(decode, items):
    """In long runs, so that the pool's own work does not show."""
    runs = [items[start : start + 250] for start in range(0, len(items), 250)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        return [image for images in pool.map(lambda run: [*map(decode, run)], runs) for image in images]


def scripts(items, decode, whiten=from_stack):
    """The peers that list some `items`, decode each, and whiten patches of them."""
    return {
        "script": lambda: whiten([*map(decode, items())]),
        "threaded script": lambda: whiten(on_threads(decode, items())),
    }


def folder_scripts(folder, flags=RGB, whiten=from_stack):
    return scripts(lambda: peers.listed(folder), lambda file: cv2.imread(file, flags), whiten)


def decoded(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), RGB)


class Pictures:
    """As torchvision's CIFAR10 gives its items."""

    def __init__(self, stack):
        self.stack = stack

    def __len__(self):
        return len(self.stack)

    def __getitem__(self, index):
        return Image.fromarray(self.stack[index]), index % 10


def like_cifar(inputs):
    stack = inputs.tiles(IMAGES, 32)
    jpegs, pngs = (inputs.pictures(suffix[1:], stack, suffix) for suffix in (".jpg", ".png"))
    yield race("10,000 32x32 JPEGs", lambda: jpegs, folder_scripts(jpegs))
    yield race("10,000 32x32 PNGs", lambda: pngs, folder_scripts(pngs))
    yield race("those JPEGs, to gray", lambda: jpegs, folder_scripts(jpegs, GRAY), color="gray")
    files = files_in(jpegs)
    yield race(
        "those JPEGs, as a list of names", lambda: files, scripts(lambda: files, lambda file: cv2.imread(file, RGB))
    )

    tar, archive = (shutil.make_archive(inputs.scratch / "small", kind, jpegs) for kind in ("tar", "zip"))

    def tar_members():
        with tarfile.open(tar) as members:
            return [members.extractfile(each).read() for each in members if each.isfile()]

    def zip_members():
        with zipfile.ZipFile(archive) as members:
            return [members.read(each) for each in members.infolist() if not each.is_dir()]

    yield race("those JPEGs in a tar", lambda: tar, scripts(tar_members, decoded))
    yield race("those JPEGs in a zip", lambda: archive, scripts(zip_members, decoded))

    table, cells = inputs.scratch / "small.parquet", [{"bytes": Path(file).read_bytes()} for file in files_in(pngs)]
    pq.write_table(pa.table({"image": cells, "label": np.arange(IMAGES) % 10}), table, row_group_size=1000)

    def parquet_cells():
        return pq.read_table(table)["image"].combine_chunks().field("bytes").to_pylist()

    yield race("those PNGs in Parquet", lambda: table, scripts(parquet_cells, decoded))

    dataset, arrays = Pictures(stack), list(stack)
    others = {"script": lambda: from_stack([np.asarray(dataset[index][0]) for index in range(IMAGES)])}
    yield race("a dataset of 10,000 32x32 PIL images", lambda: dataset, others)
    yield race("a generator of as many arrays", lambda: iter(stack), {"script": lambda: from_stack([*iter(stack)])})
    yield race("a list of as many arrays", lambda: arrays, {"script": lambda: from_stack(arrays)})


def other_shapes(inputs):
    stack = inputs.tiles(IMAGES, 64)
    # As in Tiny-ImageNet, one file in fifty is gray.
    tiny = inputs.pictures("tiny", [each if at % 50 else each[..., 1] for at, each in enumerate(stack)], ".jpg")
    others = folder_scripts(tiny, whiten=lambda images: from_stack(images, 8))
    yield race("10,000 64x64 JPEGs, some of them gray", lambda: tiny, others, size=8)

    digits = np.ascontiguousarray(stack[:, :28, :28, 1])
    folder = inputs.pictures("digits", digits, ".png")
    yield race("10,000 28x28 gray PNGs", lambda: folder, folder_scripts(folder, GRAY), color="gray")
    many = digits[np.arange(6 * IMAGES) % IMAGES]
    others = {"script": lambda: peers.script(peers.cut_stack(many, 6, EACH * len(many)))}
    yield race("a (60000, 28, 28) stack", lambda: many, others, color="gray", count=EACH * len(many))

    sides = np.random.default_rng(0).integers(24, 65, (IMAGES, 2))
    mixed = [image[:height, :width].copy() for image, (height, width) in zip(stack, sides, strict=True)]
    unlike = inputs.pictures("mixed", mixed, ".jpg")

    def one_by_one(images):
        return peers.script(peers.cut_each(images, 6, EACH))

    yield race("10,000 JPEGs of 24 to 64 pixels a side", lambda: unlike, folder_scripts(unlike, whiten=one_by_one))
    yield race("a list of arrays of those sizes", lambda: mixed, {"script": lambda: one_by_one(mixed)})

    for suffix in (".bmp", ".webp", ".tif"):
        some = inputs.pictures(suffix[1:], stack[:2000, :32, :32], suffix)
        yield race(f"2,000 32x32 {suffix} files", lambda some=some: some, folder_scripts(some), count=EACH * 2000)

    faces = inputs.pictures("faces", inputs.tiles(2000, 112)[:, :, :92, 1], ".pgm")
    yield race("2,000 92x112 .pgm files", lambda: faces, folder_scripts(faces, GRAY), color="gray", count=EACH * 2000)

    chips = inputs.scratch / "chips"
    chips.mkdir()
    for index, image in enumerate(stack[:2000]):
        bands = np.tile(image, 4) * np.uint16(9)
        tifffile.imwrite(chips / f"{index:05}.tif", bands, photometric="minisblack", planarconfig="contig")
    others = scripts(
        lambda: peers.listed(chips),
        lambda file: imagecodecs.tiff_decode(Path(file).read_bytes()),
        lambda images: from_stack(images, 4),
    )
    yield race("2,000 64x64 TIFFs of 12 bands", lambda: chips, others, size=4, color="bands", count=EACH * 2000)


def other_jobs(inputs):
    stack = inputs.tiles(IMAGES, 32)
    rows, columns = np.ogrid[:32, :32]
    centers = np.random.default_rng(0).integers(10, 22, (2, IMAGES, 1, 1))
    masks = np.hypot(rows - centers[0], columns - centers[1]) < 14

    def masked(images, masks):
        return peers.script(peers.cut_masked(np.array(images), np.array(masks), 6, EACH))

    yield race(
        "a stack of 10,000 32x32, with masks", lambda: stack, {"script": lambda: masked(stack, masks)}, mask=masks
    )
    pngs, mask_files = inputs.pictures("masked", stack, ".png"), inputs.pictures("masks", masks * np.uint8(255), ".png")

    def both(folder, flags):
        return on_threads(lambda file: cv2.imread(file, flags), peers.listed(folder))

    others = {"threaded script": lambda: masked(both(pngs, RGB), both(mask_files, GRAY))}
    yield race("10,000 32x32 PNGs, with a folder of masks", lambda: pngs, others, mask=str(mask_files))

    floats = stack / np.float32(255)

    def standardized():
        centered = floats - floats.mean(axis=(1, 2), keepdims=True)
        return peers.script(
            peers.cut_stack(centered / (centered.std(axis=(1, 2), keepdims=True) + 1e-6), 6, EACH * IMAGES)
        )

    yield race("that stack as floats, with standardize", lambda: floats, {"script": standardized}, standardize=True)

    large = list(inputs.gray) * 40
    others = {"script": lambda: peers.script(peers.cut(large, 8, EACH * len(large)))}
    yield race(
        "as few patches from 960 large arrays", lambda: large, others, size=8, color="gray", count=EACH * len(large)
    )

    scenes = inputs.tiles(2000, 48)[..., 1]
    clips = np.stack([scenes[:, shift : shift + 32, shift : shift + 32] for shift in range(16)], axis=1)
    others = {"script": lambda: peers.script(peers.cut_stack(clips, (4, 6, 6), EACH * IMAGES))}
    yield race("2,000 clips of 16x32x32", lambda: clips, others, size=(4, 6, 6), color="gray", axes="NTHW")
