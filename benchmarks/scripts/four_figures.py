"""The main job and its four basic figures, with scikit-learn and matplotlib: four_figures.py PHOTOS OUT"""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d


def save_grid(rows, path):
    tiles = (rows / np.abs(rows).max(axis=1, keepdims=True)).reshape(8, 8, 16, 16)
    picture = np.pad(tiles, ((0, 0), (0, 0), (0, 1), (0, 1))).swapaxes(1, 2).reshape(136, 136)
    imsave(path, picture.repeat(4, 0).repeat(4, 1), cmap="gray", vmin=-1, vmax=1)


photos, out = map(Path, sys.argv[1:])
images = [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in sorted(photos.iterdir())]
parts = [extract_patches_2d(image, (16, 16), max_patches=100_000 // len(images), random_state=0) for image in images]
x = np.concatenate(parts, dtype=np.float32).reshape(-1, 256)
x -= x.mean(axis=1, keepdims=True)
pca = PCA(0.99, svd_solver="covariance_eigh", copy=False).fit(x)
x -= pca.mean_
white = x @ ((pca.components_.T / np.sqrt(pca.explained_variance_)) @ pca.components_)

out.mkdir()
np.save(out / "patches.npy", white)
save_grid(pca.components_[:64], out / "eigenvectors.png")
save_grid(x[::1000][:64], out / "patches_raw.png")
save_grid(white[::1000][:64], out / "patches_whitened.png")
figure = Figure()
figure.subplots().semilogy(pca.explained_variance_)
figure.savefig(out / "spectrum.png")
