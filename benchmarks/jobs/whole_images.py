"""Every patch at once: the all-patch fit, filters, reassembly and grids."""

import cv2
import numpy as np
from scipy import fft
from skimage.util import montage
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import patchwhite as pw
from benchmarks import peers
from benchmarks.agreement import Fitted
from benchmarks.race import Race


def races(inputs):
    for name, images in (("6 photographs", inputs.gray[:6]), ("all of Kodak", inputs.gray)):
        others = {"scikit-learn": lambda images=images: fit_every_patch(images)}  # it needs 12 GB
        yield Race(f"all-patch fit, {name}", lambda images=images: pw.fit(images, fit_on="all"), others, same_rows=True)

    image = inputs.gray[0]
    every = pw.sample(image, patch_size=8, stride=1)
    others = {"scikit-learn": lambda: reconstruct_from_patches_2d(every.patches.reshape(-1, 8, 8), image.shape)}
    job = "reassemble, every 8x8 patch of an image"
    yield Race(job, lambda: pw.reassemble(every.patches, every.positions, image.shape, 8), others)

    model, large = pw.fit(inputs.gray), peers.opencv(str(inputs.photograph))
    kernel = model.conv_weights()[0][8 * 16 + 8, 0] / 255
    others = {"OpenCV": lambda: cv2.filter2D(large, cv2.CV_32F, kernel)}
    yield Race("filter_image, 24 megapixels", lambda: model.filter_image(large), others)
    yield Race("one_over_f, 24 megapixels", lambda: pw.one_over_f(large), {"script": lambda: one_over_f(large)})

    tiles = pw.run(inputs.gray, count=4096).patches.reshape(-1, 16, 16)
    others = {"scikit-image": lambda: [montage(tiles.copy(), rescale_intensity=True, padding_width=1)]}
    yield Race("grid, 4,096 tiles", lambda: [pw.grid(tiles)], others)


def fit_every_patch(images):
    x = np.concatenate([extract_patches_2d(image, (16, 16)) for image in images], dtype=np.float32)
    pca = PCA(0.99, svd_solver="covariance_eigh", copy=False).fit(peers.normalize(x.reshape(len(x), -1)))
    return Fitted(None, pca.explained_variance_ratio_)


def one_over_f(image):
    down, across = (each.astype(np.float32) for each in (fft.fftfreq(len(image)), fft.rfftfreq(image.shape[1])))
    f = np.hypot(down[:, None], across)
    spectrum = fft.rfft2(image.astype(np.float32), workers=-1)
    spectrum *= f * np.exp(-np.square(np.square(f / 0.4)))
    white = fft.irfft2(spectrum, image.shape, workers=-1)
    white *= np.sqrt(0.1 / white.var())
    return white
