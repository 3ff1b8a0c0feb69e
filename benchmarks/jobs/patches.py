"""`run` on images in memory."""

import numpy as np

import patchwhite as pw
from benchmarks import peers
from benchmarks.limits import limit
from benchmarks.race import Race


def races(inputs):
    yield race("1M 16x16 gray", inputs.gray, 16, 10**6, every_peer=True)
    yield race("1M 8x8 gray", inputs.gray, 8, 10**6, every_peer=True)
    yield race("1M 8x8 RGB", inputs.rgb, 8, 10**6, "rgb", every_peer=True)
    for name, images, size, color in (
        ("16x16 gray", inputs.gray, 16, "gray"),
        ("8x8 gray", inputs.gray, 8, "gray"),
        ("8x8 RGB", inputs.rgb, 8, "rgb"),
    ):
        yield race(
            f"1M {name}, from floats",
            [image / np.float32(255) for image in images],
            size,
            10**6,
            color,
            every_peer=True,
        )
    yield Race(
        "whole-image ZCA of 50,000 32x32 RGB images",
        lambda: pw.run(inputs.stack, config="whole-image"),
        {"script": lambda: peers.regularized_zca(inputs.stack.reshape(50_000, -1).astype(np.float32))},
        runs=1,
        same_rows=True,
    )
    yield race("200k 32x32 gray", inputs.gray, 32, 200_000, every_peer=True)
    yield race("4M 2x2 RGB", inputs.rgb, 2, 4 * 10**6, "rgb")
    yield race("500k 5x5, 7 bands", inputs.bands, 5, 500_000, "bands")
    yield Race(
        "400k 6x6 RGB from a (50000, 32, 32, 3) stack",
        lambda: pw.run(inputs.stack, color="rgb", patch_size=6, count=400_000),
        {"script": lambda: peers.script(peers.cut_stack(inputs.stack, 6, 400_000))},
        limit(pw.fit(inputs.stack, color="rgb", patch_size=6), 400_000, fit=np.uint8),
    )
    small = race("10k 12x12 gray (small)", inputs.gray[:10], 12, 10_000)
    small.runs, small.limit = 15, None
    yield small


def race(job, images, size, count, color="gray", every_peer=False):
    others = {"script": lambda: peers.script(peers.cut(images, size, count))}
    if every_peer:
        others["scikit-learn"] = lambda: peers.scikit_learn(images, size, count)
    if every_peer and images[0].dtype == np.uint8:
        others["kornia"] = lambda: peers.with_kornia(peers.cut(images, size, count))
    fit = np.uint8 if images[0].dtype == np.uint8 else np.float32
    settings = {"patch_size": size, "count": count, "color": color}
    return Race(job, lambda: pw.run(images, **settings), others, limit(pw.fit(images, **settings), count, fit=fit))
