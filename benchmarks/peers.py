"""The same jobs by other means, each in the fastest form that we could find for it."""

import os
from concurrent.futures import ThreadPoolExecutor

import cv2
import kornia
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d

from benchmarks.agreement import Fitted, fitted
from patchwhite._threads import usable_cores


def opencv(file):
    return cv2.imread(file, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)


def van_hateren(file):
    return np.fromfile(file, ">u2").reshape(1024, 1536)


def cut(images, size, count, *, read=None, masks=None, threads=1):
    """Float32 rows, an equal share from each image."""
    channels = 1 if read else np.atleast_3d(images[0]).shape[2]
    x = np.empty((count, size, size, channels), np.float32)
    bounds = np.arange(len(images) + 1) * count // len(images)

    def fill(index):
        random, rows = np.random.default_rng(index), x[bounds[index] : bounds[index + 1]]
        image = np.atleast_3d(read(images[index]) if read else images[index])
        windows = sliding_window_view(image, (size, size, channels))[:, :, 0]
        if masks is None:
            tops, lefts = (random.integers(0, length, len(rows)) for length in windows.shape[:2])
        else:
            usable = cv2.erode(masks[index].view(np.uint8), np.ones((size, size), np.uint8), anchor=(0, 0))
            places = np.flatnonzero(usable[: windows.shape[0], : windows.shape[1]])
            tops, lefts = np.divmod(random.choice(places, len(rows)), windows.shape[1])
        rows[:] = windows[tops, lefts]

    if threads == 1:
        list(map(fill, range(len(images))))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(len(images))))
    return x.reshape(count, -1)


def listed(folder):
    return sorted(entry.path for entry in os.scandir(folder))


def windows_of(stack, size):
    """(images, *positions, *patch), and then any channels."""
    patch = (size, size) if isinstance(size, int) else size
    windows = sliding_window_view(stack, patch, axis=tuple(range(1, 1 + len(patch))))
    return np.moveaxis(windows, 1 + len(patch), -1) if stack.ndim > 1 + len(patch) else windows


def cut_stack(stack, size, count):
    """In one indexing step."""
    random, windows = np.random.default_rng(0), windows_of(stack, size)
    corners = [random.integers(0, length, count) for length in windows.shape[1 : 1 + max(2, np.size(size))]]
    return windows[np.arange(count) * len(stack) // count, *corners].reshape(count, -1).astype(np.float32, copy=False)


def cut_each(images, size, each):
    """From images of unlike sizes: they are laid end to end, and all the patches' lines are gathered in one step."""
    shapes, pixels = np.array([image.shape for image in images]), np.concatenate(images, axis=None)
    heights, widths, channels = shapes.repeat(each, axis=0).T
    firsts = (shapes.prod(axis=1).cumsum() - shapes.prod(axis=1)).repeat(each)
    tops, lefts = np.random.default_rng(0).integers(0, [heights - size + 1, widths - size + 1])
    lines = (firsts + (tops * widths + lefts) * channels)[:, None] + np.arange(size) * (widths * channels)[:, None]
    return sliding_window_view(pixels, size * channels[0])[lines].reshape(len(lines), -1).astype(np.float32)


def cut_masked(stack, masks, size, each):
    """The masks are eroded as one tall picture."""
    count, height, width = masks.shape
    tall = cv2.erode(masks.view(np.uint8).reshape(-1, width), np.ones((size, size), np.uint8), anchor=(0, 0))
    usable = tall.reshape(masks.shape)[:, : height - size + 1, : width - size + 1] > 0
    places = np.flatnonzero(usable)
    bounds = np.searchsorted(places, np.arange(count + 1) * usable[0].size)
    chosen = places[np.random.default_rng(0).integers(bounds[:-1].repeat(each), bounds[1:].repeat(each))]
    return windows_of(stack, size)[np.unravel_index(chosen, usable.shape)].reshape(len(chosen), -1).astype(np.float32)


def cut_strided(images, size, stride):
    windows = [sliding_window_view(image, (size, size))[::stride, ::stride] for image in images]
    return np.concatenate([each.reshape(-1, size * size) for each in windows], dtype=np.float32)


def normalize(x, contrast=None):
    x -= x.mean(axis=1, keepdims=True)
    if contrast:
        x /= np.sqrt(np.einsum("ij,ij->i", x, x) / x.shape[1] + contrast)[:, None]
    return x


def zca(x):
    """The ZCA matrix after a 99% cut, and the eigenvalues. The mean is subtracted in place."""
    x -= np.ones(len(x), x.dtype) @ x / len(x)
    values, vectors = np.linalg.eigh((x.T @ x).astype(np.float64) / len(x))
    values, vectors = values[::-1], vectors[:, ::-1]
    k = np.searchsorted(np.cumsum(values), 0.99 * values.sum()) + 1
    return ((vectors[:, :k] / np.sqrt(values[:k])) @ vectors[:, :k].T).astype(x.dtype), values


def whitened(x):
    matrix, values = zca(x)
    return fitted(x @ matrix, values)


def script(x, contrast=None):
    """A tight float32 NumPy script, from the cut patches on."""
    return whitened(normalize(x, contrast))


def windowed(x, window):
    x = normalize(x)
    x *= window.ravel().astype(x.dtype)
    return whitened(x)


def regularized_zca(x):
    x -= np.ones(len(x), x.dtype) @ x / len(x)
    values, vectors = np.linalg.eigh((x.T @ x).astype(np.float64) / len(x))
    shrunk = (vectors * (values + 0.1 * values.mean()) ** -0.25).astype(x.dtype)
    return fitted(x @ (shrunk @ shrunk.T), values[::-1])


def wide_zca(x, relative_epsilon=0):
    """For fewer rows than columns: from the rows' products with each other, with no d x d matrix."""
    x -= x.mean(axis=0)
    values, left = np.linalg.eigh((x @ x.T).astype(np.float64) / len(x))
    values, left = values[:0:-1], left[:, :0:-1]
    vectors = (left / np.sqrt(len(x) * values)).T.astype(x.dtype) @ x  # with which other rows can be whitened
    gains = (values + relative_epsilon * values.sum() / x.shape[1]) ** -0.5
    return fitted((left * np.sqrt(len(x) * values) * gains).astype(x.dtype) @ vectors, values)


def applied(x, mean, matrix):
    x = normalize(x)
    x -= mean
    return x @ matrix


def threaded_script(files, size, count, read):
    return script(cut(files, size, count, read=read, threads=usable_cores()))


def scikit_learn(images, size, count, read=None):
    random, share = np.random.RandomState(0), -(-count // len(images))
    pictures = map(read, images) if read else images
    parts = [extract_patches_2d(image, (size, size), max_patches=share, random_state=random) for image in pictures]
    x = normalize(np.concatenate(parts, dtype=np.float32)[:count].reshape(count, -1))
    pca = PCA(0.99, svd_solver="covariance_eigh", copy=False).fit(x)
    x -= pca.mean_
    matrix = (pca.components_.T / np.sqrt(pca.explained_variance_)) @ pca.components_
    return Fitted(x @ matrix, pca.explained_variance_ratio_)


def with_kornia(x):
    """It makes no cut, so its result is another and is not compared."""
    rows = torch.from_numpy(x)
    rows -= rows.mean(dim=1, keepdim=True)
    return kornia.enhance.zca_whiten(rows, eps=1e-2)
