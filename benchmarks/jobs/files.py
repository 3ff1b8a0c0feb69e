"""`run` from files, and to them."""

import numpy as np

import patchwhite as pw
from benchmarks import peers
from benchmarks.inputs import files_in
from benchmarks.limits import limit
from benchmarks.race import Race


def races(inputs):
    yield race("200k 16x16 from 1,000 small JPEGs", inputs.copies("photos/bsds", 1000), 200_000)
    yield race("100k 16x16 from 20 large JPEGs", inputs.copies("photos/large", 20), 100_000)
    yield race("200k 16x16 from 96 RGB PNGs", inputs.copies("photos/kodak", 96), 200_000)
    yield race("200k 16x16 from 96 16-bit LZW TIFFs", inputs.tiffs, 200_000)
    yield race("200k 16x16 from 100 .iml files", inputs.copies("vanhateren", 100), 200_000, peers.van_hateren)
    yield race("50 patches from each of 200 .iml files", inputs.copies("vanhateren", 200), 10_000, peers.van_hateren)

    few = files_in(inputs.kodak_folder)[:10]
    yield Race(
        "10k 12x12 from 10 PNGs (small)",
        lambda: pw.run(few, patch_size=12, count=10_000),
        {"script": lambda: peers.script(peers.cut(few, 12, 10_000, read=peers.opencv))},
    )

    stack = inputs.scratch / "stack.npy"
    np.save(stack, inputs.stack)
    yield Race(
        "400k 6x6 RGB from a .npy stack",
        lambda: pw.run(stack, color="rgb", patch_size=6, count=400_000),
        {"script": lambda: peers.script(peers.cut_stack(np.load(stack, mmap_mode="r"), 6, 400_000))},
    )

    def script_to_disk():
        inputs.out.mkdir()
        np.save(inputs.out / "patches.npy", peers.script(peers.cut(inputs.gray, 16, 10**6)).rows)

    yield Race(
        "1M 16x16 gray, to disk",
        lambda: pw.run(inputs.gray, count=10**6, out=inputs.out, figures=False),
        {"script": script_to_disk},
        before=inputs.clear,
    )


def race(job, folder, count, read=peers.opencv):
    files = files_in(folder)
    others = {
        "script": lambda: peers.script(peers.cut(files, 16, count, read=read)),
        "threaded script": lambda: peers.threaded_script(files, 16, count, read),
    }
    fastest = limit(
        pw.fit(folder, count=count), count, files=files, fit=np.uint8 if files[0].endswith(".jpg") else np.float32
    )
    return Race(job, lambda: pw.run(folder, count=count), others, fastest)
