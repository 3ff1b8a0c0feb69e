"""A model as the named arrays of its file, and back."""

import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Statistics
from patchwhite._moments import Moments
from patchwhite._moments.rounding import Rounding
from patchwhite._preprocessing.scale import IntensityScale
from patchwhite._resolving import resolve
from patchwhite.settings import (
    model_settings,
    nonlinear_steps,
    patch_size,
    recorded,
)
from patchwhite.stages.pca import Basis

if TYPE_CHECKING:
    from patchwhite.model import Model


def _described(model: "Model") -> dict[str, Any]:
    names = "eigenvalues components whitening dewhitening n_components n_samples"
    return {name: getattr(model, name) for name in names.split()} | {
        "patch_shape": np.array(model.patch_shape or (), np.int64),
        "settings": json.dumps(recorded(model_settings(model.settings))),
    }


def saved_fields(model: "Model") -> dict[str, Any]:
    statistics = model._statistics
    return _described(model) | {
        "mean": model.mean,
        "rank": model.rank,
        "eigenvectors": model.basis.eigenvectors,
        "scale": model.basis.scale,
        "sample_mean": statistics.moments.mean,
        "scatter": statistics.moments.scatter,
        "precision": statistics.rounding.values,
        "product_precision": statistics.rounding.products,
        "intensity_scale": json.dumps(statistics.scale and asdict(statistics.scale)),
        "window": np.ones(len(model.mean)) if model._normalizer.window is None else model._normalizer.window,
        "feature_names": np.array(statistics.feature_names, str),
        "classes": np.array(statistics.classes, str),
    }


def exported_fields(model: "Model", prepared: bool) -> dict[str, Any]:
    steps = nonlinear_steps(model.settings, "read", "normalize")
    if steps and not prepared:
        raise PatchwhiteError(
            f"this model's {' and '.join(steps)} is not linear, so the matrix of a .mat file does not equal it: "
            "to take that step yourself in MATLAB, pass prepared=True"
        )
    scale = model._statistics.scale
    whites = {white for kind, white in scale.whites.items() if len(scale.whites) == 1} if scale else {1.0}
    fields = _described(model)
    return fields | {
        # With the linear steps folded in, MATLAB's users need not repeat them.
        "whitening": model._normalizer.fold(model.whitening),
        "mu": model._normalizer.raw_mean(model.mean),  # `mean` would hide MATLAB's function
        "max_value": whites.pop() if whites else model.settings["max_value"] or math.nan,
        "patch_shape": fields["patch_shape"][None].astype(float),
        "numerical_rank": float(model.rank),
        "n_components": float(model.n_components),
        "n_samples": float(model.n_samples),
    }


def from_fields(make: type["Model"], fields: dict[str, Any]) -> "Model":
    scale = msgspec.json.decode(fields["intensity_scale"].item(), type=IntensityScale | None)
    settings = resolve(json.loads(fields["settings"].item()), matrix=scale is None)
    sides = len(patch_size(settings))
    shape = (*fields["patch_shape"].tolist(), 1)[: sides + 1] if fields["patch_shape"].size else None
    moments = Moments(int(fields["n_samples"]), fields["sample_mean"], fields["scatter"])
    precisions = float(fields["precision"]), float(fields["product_precision"])
    names, classes = tuple(fields["feature_names"].tolist()), tuple(map(str, fields["classes"].tolist()))
    statistics = Statistics(moments, Rounding(*precisions), shape, scale, names, classes)
    whole = Basis(fields["mean"], fields["scale"], fields["eigenvalues"], fields["eigenvectors"], slice(None))
    basis = whole.cut(settings["variance"], settings["components"], settings["skip_components"])
    model = make(settings, basis, fields["whitening"], fields["dewhitening"], statistics)

    size = math.prod(shape) if shape else len(moments.mean)
    outputs = size if model.keeps_layout else model.n_components
    expected = dict.fromkeys(["mean", "sample_mean", "eigenvalues", "scale"], (size,)) | {
        "scatter": (size, size),
        "eigenvectors": (np.count_nonzero(basis.eigenvalues), size),
        "whitening": (outputs, size),
        "dewhitening": (size, outputs),
    }
    for name, wanted in expected.items():
        if fields[name].shape != wanted or fields[name].dtype != np.float64 or not np.isfinite(fields[name]).all():
            raise ValueError(f"its {name} does not fit the other arrays, or is not finite")
    _check_ranges(model)
    return model


def _check_ranges(model: "Model") -> None:
    """Of a model from a file: whatever is later divided by, or has its root or log taken."""
    statistics, scale = model._statistics, model._statistics.scale
    positive = [
        model.n_samples,
        2**63 - model.n_samples,
        *model.basis.scale,
        *model.eigenvalues[: model.rank],
        *(statistics.shape or ()),
    ]
    positive += [each * (1 - each) for each in (statistics.rounding.values, statistics.rounding.products)]  # below 1
    not_negative = [*statistics.moments.scatter.diagonal(), *-np.diff(model.eigenvalues)]
    if scale:
        room = float(np.finfo(model.settings["dtype"]).max)
        positive += [*scale.whites.values(), 1 if scale.floor is None else scale.floor]
        not_negative += [
            scale.level.rows,
            scale.level.power,
            scale.level.peak,
            *(room - w for w in scale.whites.values()),
        ]
    if not (all(0 < value < math.inf for value in positive) and all(value >= 0 for value in not_negative)):
        raise ValueError("a count, a scale or a variance is out of range")
    names = statistics.feature_names
    if len(names) not in (0, len(model.mean)) or not all(isinstance(name, str) for name in names):
        raise ValueError("its feature_names do not fit its features")
