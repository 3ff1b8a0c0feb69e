"""Clips, and sources that are read in pieces."""

import av
import imagecodecs
import numpy as np
import rasterio
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from rasterio.windows import Window

import patchwhite as pw
from benchmarks import peers
from benchmarks.limits import on_all_cores
from benchmarks.race import Footprint, Race

SIDE, TILE, FRAMES = 40_000, 256, 10_000


def races(inputs):
    clip = np.array([frame(inputs, index) for index in range(100)])
    yield Race(
        "500k 4x8x8 of a clip in memory",
        lambda: pw.run(clip, patch_size=(4, 8, 8), count=500_000),
        {"script": lambda: peers.script(cubes(clip, (4, 8, 8), 500_000))},
    )
    yield Race(
        "500k 16x16 of its frames",
        lambda: pw.run(clip, count=500_000),
        {"script": lambda: peers.script(cubes(clip, (1, 16, 16), 500_000))},
    )

    out = ["--no-figures", "-o", inputs.out, "--overwrite"]
    scene = write_scene(inputs)
    corners = pw.sample(scene, count=1000).positions[:, 1:]
    yield Race(
        "sample 1,000 of a 40,000 x 40,000 tiled TIFF",
        lambda: pw.sample(scene, count=1000, max_value=1).patches,
        {"rasterio": lambda: windows(scene, corners)},
        decoding_tiles(scene, corners),
    )
    yield Footprint("run, 100,000 patches of that TIFF", ["run", scene, *out])
    scene.unlink()
    yield Footprint(
        "run, 4x8x8 patches of a 10,000-frame 640x480 video",
        ["run", write_video(inputs), "--patch-size", "4x8x8", *out],
    )


def frame(inputs, index):
    """A pan across one photograph after another."""
    image = inputs.gray[index // 100 % 3]
    return image[index % 100 // 4 :][:480, index % 100 :][:, :640]


def cubes(clip, patch, count):
    windows, random = sliding_window_view(clip, patch), np.random.default_rng(0)
    frames, tops, lefts = (random.integers(0, length, count) for length in windows.shape[:3])
    return windows[np.sort(frames), tops, lefts].reshape(count, -1).astype(np.float32)


def write_scene(inputs):
    tiles = [imagecodecs.zlib_encode(image[128 : 128 + TILE, 128 : 128 + TILE].copy()) for image in inputs.gray]
    encoded = (tiles[index % len(tiles)] for index in range((-(-SIDE // TILE)) ** 2))
    path = inputs.scratch / "scene.tif"
    tifffile.imwrite(path, encoded, shape=(SIDE, SIDE), dtype="u1", tile=(TILE, TILE), compression="zlib", bigtiff=True)
    return path


def windows(path, corners):
    with rasterio.open(path) as scene:
        return np.array([scene.read(1, window=Window(left, top, 16, 16)).ravel() for top, left in corners], np.float32)


def decoding_tiles(path, corners):
    with tifffile.TiffFile(path) as file:
        offsets, sizes = file.pages[0].dataoffsets, file.pages[0].databytecounts
    cells = {tuple(cell) for shift in np.ndindex(2, 2) for cell in (corners + np.multiply(shift, 15)) // TILE}
    tiles = [row * -(-SIDE // TILE) + column for row, column in sorted(cells)]

    def work(core, cores):
        with open(path, "rb") as file:
            for tile in tiles[core::cores]:
                file.seek(offsets[tile])
                imagecodecs.deflate_decode(file.read(sizes[tile]), out=TILE * TILE)

    return on_all_cores(work)


def write_video(inputs):
    with av.open(path := inputs.scratch / "pan.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, {"preset": "ultrafast"}, width=640, height=480)
        for index in range(FRAMES):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame(inputs, index)), "gray")))
        video.mux(stream.encode())
    return path
