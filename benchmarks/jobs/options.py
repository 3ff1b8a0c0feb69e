"""What each option costs, on 500,000 gray 12x12 patches."""

import cv2
import numpy as np
from skimage.filters import window

import patchwhite as pw
from benchmarks import peers
from benchmarks.agreement import fitted
from benchmarks.race import Race

SIZE, COUNT = 12, 500_000


def races(inputs):
    images = inputs.gray
    model = pw.fit(images, patch_size=SIZE, count=COUNT)
    mean, matrix = (255 * model.mean).astype(np.float32), (model.whitening.T / 255).astype(np.float32)

    def race(job, script, **settings):
        settings = {"patch_size": SIZE} | ({} if "stride" in settings else {"count": COUNT}) | settings
        return Race(job, lambda: pw.run(images, **settings), {"script": script})

    def cut(pictures=images, **options):
        return peers.cut(pictures, SIZE, COUNT, **options)

    def logs():
        return [np.log(np.maximum(image, np.float32(0.5))) for image in images]

    def halves():
        return [
            cv2.resize(image.astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for image in images
        ]

    table = (((np.arange(256) / 255 + 0.055) / 1.055) ** 2.4).astype(np.float32)

    def standardized():
        return [(each := image.astype(np.float32)) / each.std() for image in images]

    yield race("500k 12x12, no option", lambda: peers.script(cut()))
    yield race("with masks", lambda: peers.script(cut(masks=inputs.masks)), mask=inputs.masks)
    yield race("with contrast", lambda: peers.script(cut(), contrast=10), contrast=10 / 255**2)
    yield race("with log", lambda: peers.script(cut(logs())), log=True)
    yield race("with standardize", lambda: peers.script(cut(standardized())), standardize=True)
    yield race("with linear", lambda: peers.script(cut([table[image] for image in images])), linear=True)
    yield race(
        "with preprocess",
        lambda: peers.script(cut([np.sqrt(image, dtype="f4") for image in images])),
        preprocess=np.sqrt,
    )
    yield race("with window", lambda: peers.windowed(cut(), window("hann", (SIZE, SIZE))), window="hann")
    yield race("with downscale, box", lambda: peers.script(cut(halves())), downscale=2, resample="box")
    yield race("with stride 4 (570k)", lambda: peers.script(peers.cut_strided(images, SIZE, 4)), stride=4)
    yield race("with a saved model", lambda: peers.applied(cut(), mean, matrix), model=model)
    yield Race(
        "fit alone",
        lambda: pw.fit(images, patch_size=SIZE, count=COUNT),
        {"script": lambda: fitted(None, peers.zca(peers.normalize(cut()))[1])},
    )
    yield Race(
        "sample alone", lambda: pw.sample(images, patch_size=SIZE, count=COUNT, max_value=1).patches, {"script": cut}
    )
