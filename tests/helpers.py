"""Plain NumPy oracles, which share no code with the package."""

import ast
import re

import av
import numpy as np
import pytest

import patchwhite as pw

TOY = np.array([[2.0, 0], [-2, 0], [0, 1], [0, -1]])
METHODS = ["zca", "pca", "zca-cor", "pca-cor", "cholesky"]
LUMA = [0.299, 0.587, 0.114]


def refused(pattern):
    return pytest.raises(pw.PatchwhiteError, match=pattern)


def close(actual, expected, atol=1e-6):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def gray(image):
    return (image @ LUMA if image.ndim == 3 else image) / 255


def cut(images, positions, height, width):
    return np.array([images[i][top : top + height, left : left + width].ravel() for i, top, left in positions])


def every_patch(image, height, width):
    places = np.ndindex(1, image.shape[0] - height + 1, image.shape[1] - width + 1)
    return cut([image], places, height, width)


def without_mean(rows):
    return rows - rows.mean(axis=1, keepdims=True)


def covariance(rows):
    return np.atleast_2d(np.cov(np.asarray(rows, float).T, bias=True))


def pixels(inputs, **settings):
    """The (n, h, w, c) images as the package reads them, through the public interface. Unusable pixels are NaN."""
    drawn = pw.sample(inputs, **{"patch_size": 1, "stride": 1, "dtype": "float64"} | settings)
    images = np.full((*drawn.positions.max(axis=0) + 1, drawn.shape[1]), np.nan)
    images[tuple(drawn.positions.T)] = drawn.patches
    return images


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_video(path, frames, codec, form):
    """Of gray frames."""
    with av.open(path, "w") as video:
        stream = video.add_stream(codec, 25, width=frames[0].shape[1], height=len(frames[0]), pix_fmt=form)
        for frame in [*(av.VideoFrame.from_ndarray(np.ascontiguousarray(each), "gray") for each in frames), None]:
            video.mux(stream.encode(frame))


def scenes(seed, count, side=96, slope=1):
    """Stationary Gaussian images with the falling spectrum of natural ones."""
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)).clip(1 / side)
    images = np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(seed).standard_normal((count, side, side))) / frequencies**slope
    )
    return list(0.5 + 0.1 * images.real / images.real.std())


def remedy_in(text, name):
    """The setting that a message advises."""
    return {name: ast.literal_eval(re.search(rf"{name}=(\S+) \(--", text)[1])}
