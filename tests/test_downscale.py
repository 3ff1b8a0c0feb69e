"""Shrinking makes up no texture, and loses no more than a hole touches."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import close, pixels
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.transform import resize_local_mean

import patchwhite as pw

METHODS = ["triangle", "box", "nearest"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("resample", METHODS)
@pytest.mark.parametrize("factor", [1.7, 2, 3, 11.3])
@pytest.mark.parametrize("level", [0.3, 77 / 255, 0.999])
def test_a_flat_image_stays_flat(dtype, resample, factor, level):
    settings = {"downscale": factor, "resample": resample, "dtype": dtype}
    flat = np.full((211, 173), level)
    assert np.ptp(pixels(flat, **settings)) == 0
    assert not pixels(flat, standardize=True, **settings).any()
    assert not pixels(flat, log=True, standardize=True, **settings).any()


def has_weight(method, length, small, source, place):
    """In exact arithmetic."""
    step = Fraction(length, small)
    if method == "triangle":
        return abs(source + Fraction(1, 2) - (place + Fraction(1, 2)) * step) < step
    if method == "box":
        return source < (place + 1) * step and place * step < source + 1
    return source == int((place + Fraction(1, 2)) * step)


@pytest.mark.parametrize(("resample", "factor"), [("triangle", 2), ("triangle", 1.7), ("box", 1.7), ("nearest", 1.5)])
@pytest.mark.parametrize("across", [False, True])
def test_a_hole_costs_only_what_it_has_weight_in(rng, resample, factor, across):
    small = int(47 / factor)
    for hole in range(47):
        image = rng.random((47, 31), np.float32)
        image[hole] = np.nan
        drawn = pw.sample(image.T if across else image, downscale=factor, resample=resample, patch_size=1, stride=1)
        expected = {place for place in range(small) if not has_weight(resample, 47, small, hole, place)}
        assert set(drawn.positions[:, 1 + across].tolist()) == expected


@given(st.integers(6, 60), st.integers(6, 60), st.floats(1.01, 5).filter(lambda x: x % 1), st.integers(0, 9))
def test_the_values_are_those_of_pillow_and_scikit_image(height, width, factor, seed):
    image = np.random.default_rng(seed).random((height, width), np.float32)
    for dtype in ("float32", "float64"):
        small = pixels(image, downscale=factor, dtype=dtype)[0, ..., 0]
        close(small, Image.fromarray(image).resize(small.shape[::-1], Image.Resampling.BILINEAR))
        close(
            pixels(image, downscale=factor, dtype=dtype, resample="box")[0, ..., 0],
            resize_local_mean(image.astype(float), small.shape),
        )
