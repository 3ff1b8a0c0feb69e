"""`preprocess` functions are told apart by what they do."""

import copy
import threading
import time
from functools import partial

import numpy as np
import pytest
from helpers import close, cut, refused

import patchwhite as pw

SMALL = {"color": "rgb", "patch_size": 3, "count": 1000}
A, B = np.eye(3) + 0.1, np.eye(3)[::-1] + 0.1


def mix(image, matrix):
    return image @ matrix


def jittered(image, rng):
    return image + rng.normal(0, 0.01, image.shape)


class Mixer:
    def __init__(self, matrix):
        self.matrix = matrix.copy()

    def __call__(self, image):
        return image @ self.matrix


def flat_field(matrix):
    """It takes only images of the cat's size."""
    return lambda image: image @ matrix / np.ones((300, 451, 1))


MAKERS = {
    "partial": lambda matrix: partial(mix, matrix=matrix.copy()),
    "closure": lambda matrix: lambda image: image @ matrix,
    "object": Mixer,
    "method": lambda matrix: Mixer(matrix).__call__,
    "one size": flat_field,
    "only above 1": lambda matrix: lambda image: np.minimum(image, 1000 * matrix[0, 0]),
    "only below 0": lambda matrix: lambda image: np.maximum(image, -matrix[0, 0]),
    "only in holes": lambda matrix: lambda image: np.nan_to_num(image, nan=matrix[0, 0]),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_functions_of_one_name(cat, tmp_path, maker):
    make = MAKERS[maker]
    one, same, other = (pw.fit(cat, preprocess=make(matrix), **SMALL) for matrix in (A, A, B))
    files = [tmp_path / f"{name}.npz" for name in ("one", "same", "other")]
    for model, file in zip((one, same, other), files, strict=True):
        model.save(file)

    assert pw.merge([one, same]).n_samples == pw.merge(files[:2]).n_samples == 2000
    loaded = pw.load(files[0], preprocess=make(A))
    close(loaded.transform(pw.sample(cat, preprocess=make(A), **SMALL)), pw.run(cat, model=one, count=1000), 1e-4)

    for models in ([one, other], [files[0], files[2]], [one, files[2]]):
        with refused("two different functions"):
            pw.merge(models)
    with refused("another function called"):
        pw.load(files[0], preprocess=make(B))
    with refused("two different functions"):
        pw.run(cat, model=one, preprocess=make(B))
    with refused("another function of that name"):
        one.transform(pw.sample(cat, preprocess=make(B), **SMALL))


def test_a_sample_that_was_read_with_another_function(camera):
    with refused("preprocess = square, and the model's images with sqrt"):
        pw.fit(camera, preprocess=np.sqrt, patch_size=3).transform(
            pw.sample(camera, preprocess=np.square, patch_size=3)
        )


def test_one_function_that_has_changed_since_the_fit(cat):
    mixer = Mixer(A)
    before = pw.fit(cat, preprocess=mixer, **SMALL)
    mixer.matrix = B
    with refused("two different functions"):
        pw.merge([before, pw.fit(cat, preprocess=mixer, **SMALL)])
    with refused("two different functions"):
        pw.run(cat, model=before)


def test_a_random_function_is_known_by_itself(cat, rng, tmp_path):
    def noisy(image):
        return image + rng.normal(0, 0.01, image.shape)

    model = pw.fit(cat, preprocess=noisy, out=tmp_path, figures=False, **SMALL)
    for each in (model, tmp_path):
        assert len(pw.run(cat, model=each, preprocess=noisy, count=9)) == 9


def test_the_float_type_makes_no_other_function(cat):
    models = [pw.fit(cat, preprocess=partial(mix, matrix=A), dtype=dtype, **SMALL) for dtype in ("float32", "float64")]
    assert pw.merge(models).n_samples == 2000
    overflowing = pw.fit(cat, preprocess=np.exp, **SMALL)
    assert len(pw.run(cat, model=overflowing, dtype="float64", count=9)) == 9


def test_closures_that_differ_beyond_the_test_images(cat):
    def blanking(first_row):
        return lambda image: np.where(np.arange(len(image))[:, None, None] < first_row, image, 0)

    with refused("two different functions"):
        pw.merge([pw.fit(cat, preprocess=blanking(row), **SMALL) for row in (100, 180)])


def test_a_function_with_a_state_sees_only_the_users_images(camera):
    peaks = []

    def by_running_peak(image):
        peaks.append(image.max())
        return image / max(peaks)

    drawn = pw.sample(camera, preprocess=by_running_peak, patch_size=2, count=99)
    assert set(peaks) == {1}
    close(drawn.patches, cut([camera / 255], drawn.positions, 2, 2))


def test_a_function_that_cannot_be_copied(camera):
    lock = threading.Lock()

    def locked(image):
        with lock:
            return image**2

    assert len(pw.run(camera, model=pw.fit(camera, preprocess=locked, patch_size=2), count=9)) == 9


def test_a_copy_of_a_random_function_is_the_same(cat, rng):
    model = pw.fit(cat, preprocess=partial(jittered, rng=rng), **SMALL)
    assert pw.merge([model, copy.deepcopy(model)]).n_samples == 2000


@pytest.mark.parametrize("container", [np.array, list])
@pytest.mark.parametrize("n_buffers", [1, 2])
def test_a_function_that_returns_the_same_buffers(rng, container, n_buffers):
    images = rng.random((20, 600, 600), np.float32)
    buffers = [np.empty((600, 600, 1), np.float32) for _ in range(n_buffers)]

    def doubled(image):
        buffers.append(buffer := buffers.pop(0))
        np.multiply(image, 2, out=buffer)
        time.sleep(0.002)  # for another thread to get in
        return buffer

    drawn = pw.sample(container(images), preprocess=doubled, patch_size=2, count=200, workers=4)
    assert np.array_equal(drawn.patches, 2 * cut(images, drawn.positions, 2, 2))


def test_the_class_of_a_function_is_left_as_it_is(camera):
    class Square:
        def __call__(self, image):
            return image**2

    method = Square.__call__
    pw.sample(camera, preprocess=Square(), count=9)
    assert Square.__call__ is method
