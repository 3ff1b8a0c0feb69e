"""From pixels to rows: which way in must give the rows of `run`, and which must refuse."""

import importlib.util
from functools import partial

import numpy as np
import pytest
import scipy.io
from helpers import METHODS, close, cut, refused
from hypothesis import given, settings
from hypothesis import strategies as st

import patchwhite as pw

STORAGES = {
    "uint8": (lambda x: x, None),
    "uint16": (lambda x: x.astype(np.uint16) * 257, None),
    "12 bits": (lambda x: x.astype(np.uint16) * 16, 4080),
    "12 bits, undeclared": (lambda x: x.astype(np.uint16) * 16, None),
    "int32": (lambda x: x.astype(np.int32), 255),
    "fractions": (lambda x: x / 255, None),
    "float counts": (lambda x: x.astype(float), 255),
}
NODATA = 30  # in 8 bits, a value that the picture has
STEPS = {
    "linear": True,
    "preprocess": np.sqrt,
    "log": True,
    "standardize": True,
    "nodata": NODATA,
    "remove_mean": "none",
    "contrast": 0.01,
    "window": "gaussian",
}

ON_IMAGES = {"preprocess", "standardize"}
NOT_LINEAR = {"linear", "preprocess", "log", "standardize", "contrast"}
REFUSED_UNDER = {
    "run": set(),
    "Sample": set(),
    "filter_image": {"contrast"},
    "transform": ON_IMAGES,
    "Whiten": ON_IMAGES,
    "WhitenPatches": ON_IMAGES,
    "WhiteningConv2d": ON_IMAGES | {"contrast"},
    "conv_weights": NOT_LINEAR,
    "export": NOT_LINEAR,
}
"""Each way must refuse under any of these steps, and must answer under all others."""
LAYERS = ["Whiten", "WhitenPatches", "WhiteningConv2d"]
WAYS = [way for way in REFUSED_UNDER if way not in LAYERS or importlib.util.find_spec("torch")]


def rows_by(way, model, image, positions, max_value, folder):
    """The whitened rows at these positions. Of `filter_image`, only the column of the middle pixel."""
    patches = cut([image], positions, 4, 4).reshape(-1, 4, 4)
    if way == "run":
        return pw.run(image, model=model, positions=positions).patches
    if way == "Sample":
        return model.transform(pw.sample(image, model=model, positions=positions))
    if way == "filter_image":
        return model.filter_image(image)[positions[:, 1] + 2, positions[:, 2] + 2, None]
    if way == "transform":
        return model.transform(patches, prepared=False)
    if way == "conv_weights":
        weight, bias = model.conv_weights()
        full_scale = max_value or {"uint8": 255, "uint16": 65535}.get(image.dtype.name, 1)
        return patches.reshape(-1, 16) / full_scale @ weight.reshape(-1, 16).T + bias
    if way == "export":
        model.save(folder / "model.mat")
        m = scipy.io.loadmat(folder / "model.mat")
        white = (patches.swapaxes(1, 2).reshape(-1, 16) / m["max_value"] - m["mu"].T) @ m["whitening"].T
        return white.reshape(-1, 4, 4).swapaxes(1, 2).reshape(-1, 16) if model.keeps_layout else white
    import torch

    from patchwhite import torch as layers

    return getattr(layers, way)(model, prepared=False)(torch.from_numpy(patches[:, None].copy())).flatten(1).numpy()


def check_nodata(rows_on_nodata, steps, method):
    """A matrix that is handed out cannot know of it."""
    for way in set(WAYS) - {"conv_weights", "export", "filter_image"}:
        with refused("not linear|needs each whole image" if REFUSED_UNDER[way] & steps else "nodata"):
            rows_on_nodata(way)
    if "contrast" not in steps and method.startswith("zca"):
        assert np.isnan(rows_on_nodata("filter_image")).all()


def check_every_way(camera, folder, steps, storage="uint8", method="zca", some=slice(None), **more):
    picture, (store, max_value) = camera[330:430, 60:200], STORAGES[storage]
    image, chosen = store(picture), {name: STEPS[name] for name in steps} | more
    if "nodata" in steps:
        chosen["nodata"] = store(np.array(NODATA, np.uint8)).item()
    common = {"patch_size": 4, "count": 2000, "relative_epsilon": 1e-3, "dtype": "float64"}
    if storage == "12 bits, undeclared" and steps & {"linear", "contrast"}:  # they ask what white is
        max_value = 65535
    result = pw.run(image, max_value=max_value, method=method, **chosen, **common)
    model, positions = result.model, result.positions[some]

    def check(way, pixels):
        if REFUSED_UNDER[way] & steps or (way == "filter_image" and not method.startswith("zca")):
            with refused("not linear|needs each whole image|no filter centered"):
                rows_by(way, model, pixels, positions, max_value, folder)
        else:
            expected = result.patches[some, 10:11] if way == "filter_image" else result.patches[some]
            close(rows_by(way, model, pixels, positions, max_value, folder), expected)

    for way in WAYS:
        check(way, image)
    if "nodata" in steps:
        top, left = np.argwhere(picture[:-4, :-4] == NODATA)[0]
        check_nodata(
            partial(
                rows_by,
                model=model,
                image=image,
                positions=np.array([[0, top, left]]),
                max_value=max_value,
                folder=folder,
            ),
            steps,
            method,
        )
    elif storage != "12 bits, undeclared":  # the same picture in another type of known depth
        others = [picture, picture.astype(np.uint16) * 257] if max_value is None else [picture]
        for way in set(WAYS) - {"conv_weights", "export"}:
            for other in others:
                check(way, other)


@pytest.mark.parametrize("step", [None, *STEPS])
def test_each_step_on_each_way_in(camera, tmp_path, step):
    check_every_way(camera, tmp_path, {step} - {None})


@settings(max_examples=120)
@given(
    st.sets(st.sampled_from(list(STEPS)), max_size=4),
    st.sampled_from(list(STORAGES)),
    st.sampled_from(METHODS),
    st.sampled_from([1, 2, 64, 600]),
    st.integers(0, 1400),
    st.booleans(),
)
def test_steps_together_in_any_storage_and_batch(camera, tmp_path_factory, steps, storage, method, count, first, zero):
    more = {"contrast": 0} if zero and "contrast" in steps else {}
    folder = tmp_path_factory.mktemp("export")
    check_every_way(camera, folder, steps, storage, method, slice(first, first + count), **more)
