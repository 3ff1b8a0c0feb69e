"""A fit as the named arrays of its file, and back."""

import json
import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Fit, Statistics
from patchwhite._moments import Moments
from patchwhite._moments.factored import Factored
from patchwhite._moments.rounding import Rounding
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.patch_steps import Window
from patchwhite._preprocessing.scale import IntensityScale
from patchwhite._preprocessing.step import nonlinear, step_names
from patchwhite._preprocessing.user_function import Response, UserFunction
from patchwhite._resolving import resolve
from patchwhite._split_record import ENTRY, SPLITS, SplitRecord
from patchwhite.settings import model_settings, recorded, with_channels
from patchwhite.stages.pca import Basis, FitOptions

Fields = dict[str, Any]


def _common_fields(fit: Fit) -> Fields:
    return {
        "eigenvalues": fit.eigenvalues,
        "components": fit.components,
        "whitening": fit.whitening,
        "dewhitening": fit.dewhitening,
        "n_components": fit.n_components,
        "n_samples": fit.n_samples,
        "patch_shape": np.array(fit.patch_shape or (), np.int64),
        "settings": json.dumps(recorded(model_settings(fit.settings))),
    }


def saved_fields(fit: Fit) -> Fields:
    """What a .npz file holds."""
    statistics, scale, window = fit._statistics, fit._preprocessing.scale, fit._preprocessing.find(Window)
    scatter = statistics.moments.anonymous().scatter
    optional: Fields = {"scatter_factor": scatter.factor} if isinstance(scatter, Factored) else {"scatter": scatter}
    if statistics.rounding.decimal_steps is not None:
        optional["decimal_steps"] = statistics.rounding.decimal_steps
    if statistics.split_record:
        optional["split_record"] = statistics.split_record.entries
    function = fit._preprocessing.find(UserFunction)
    if function and function.response:
        optional["preprocess_response"] = msgspec.json.encode(function.response).decode()
    return (
        _common_fields(fit)
        | optional
        | {
            "mean": fit.mean,
            "rank": fit.rank,
            "eigenvectors": fit.basis.eigenvectors,
            "scale": fit.basis.scale,
            "sample_mean": statistics.moments.mean,
            "precision": statistics.rounding.values,
            "product_precision": statistics.rounding.products,
            "intensity_scale": json.dumps(scale.record() if scale else None),
            "window": window.weights if window else np.ones(len(fit.mean)),
            "feature_names": np.array(statistics.feature_names, str),
            "classes": np.array(statistics.classes, str),
        }
    )


def exported_fields(fit: Fit, prepared: bool) -> Fields:
    """What a .mat file holds. It raises if one matrix cannot stand for the steps, unless the input is `prepared`."""
    preprocessing = fit._preprocessing
    steps = nonlinear((*preprocessing.reading, *preprocessing.normalizing))
    if steps and not prepared:
        raise PatchwhiteError(
            f"this model's {step_names(steps)} is not linear, so the matrix of a .mat file does not equal it: "
            "to take that step yourself in MATLAB, pass prepared=True"
        )
    return _common_fields(fit) | {
        # With the linear steps folded in, MATLAB's users need not repeat them.
        "whitening": preprocessing.fold(fit.whitening),
        "mu": preprocessing.preimage(fit.mean),  # `mean` would hide MATLAB's function
        "max_value": _only_full_scale(preprocessing),
        "patch_shape": np.array([fit.patch_shape or ()], float),
        "numerical_rank": float(fit.rank),
        "n_components": float(fit.n_components),
        "n_samples": float(fit.n_samples),
    }


def _only_full_scale(preprocessing: Preprocessing) -> float:
    """What all the fitted pixels were divided by; NaN if that depended on their type."""
    if preprocessing.scale is None:
        return 1.0
    full_scales = list(preprocessing.scale.full_scales.values())
    return full_scales[0] if len(full_scales) == 1 else preprocessing.max_value or math.nan


def from_fields(fields: Fields) -> Fit:
    """The fit that was saved as these arrays. It raises if they do not fit together."""
    record = json.loads(fields["intensity_scale"].item())
    scale = None if record is None else IntensityScale.from_record(record)
    settings = resolve(json.loads(fields["settings"].item()), matrix=scale is None)
    shape = None
    if fields["patch_shape"].size:
        shape = with_channels(fields["patch_shape"].tolist(), settings)
    preprocessing = (
        replace(Preprocessing.of(settings, shape), scale=scale)
        if scale
        else Preprocessing(shape, color=settings["color"])
    )
    function = preprocessing.find(UserFunction)
    if function and "preprocess_response" in fields:
        response = msgspec.json.decode(fields["preprocess_response"].item(), type=Response)
        if len(response.shape) != 3 or min(response.shape) < 1:
            raise ValueError("its preprocess_response has no image's shape")
        preprocessing = preprocessing.with_function(replace(function, response=response))
    scatter = Factored(fields["scatter_factor"]) if "scatter_factor" in fields else fields["scatter"]
    statistics = Statistics(
        moments=Moments(int(fields["n_samples"]), fields["sample_mean"], scatter),
        rounding=Rounding(
            float(fields["precision"]), float(fields["product_precision"]), decimal_steps=fields.get("decimal_steps")
        ),
        preprocessing=preprocessing,
        feature_names=tuple(fields["feature_names"].tolist()),
        classes=tuple(map(str, fields["classes"].tolist())),
        split_record=SplitRecord(fields["split_record"]) if "split_record" in fields else None,
    )
    whole = Basis(fields["mean"], fields["scale"], fields["eigenvalues"], fields["eigenvectors"], slice(None))
    fit = Fit(settings, FitOptions.of(settings).cut(whole), statistics, (fields["whitening"], fields["dewhitening"]))
    _check_shapes(fit, fields)
    _check_ranges(fit)
    return fit


def _check_shapes(fit: Fit, fields: Fields) -> None:
    shape = fit._preprocessing.shape
    size = math.prod(shape) if shape else len(fields["sample_mean"])
    expected = dict.fromkeys(["mean", "sample_mean", "eigenvalues", "scale"], (size,)) | {
        "eigenvectors": (np.count_nonzero(fit.eigenvalues), size),
        "whitening": (fit._n_outputs, size),
        "dewhitening": (size, fit._n_outputs),
    }
    if "scatter_factor" in fields:
        expected["scatter_factor"] = (len(fields["scatter_factor"]), size)
    else:
        expected["scatter"] = (size, size)
    if "decimal_steps" in fields:
        expected["decimal_steps"] = (size,)
    for name, wanted in expected.items():
        if fields[name].shape != wanted or fields[name].dtype != np.float64 or not np.isfinite(fields[name]).all():
            raise ValueError(f"its {name} does not fit the other arrays, or is not finite")
    record = fit._statistics.split_record
    if record and (record.entries.dtype != ENTRY or not np.isin(record.splits, range(len(SPLITS))).all()):
        raise ValueError("its split_record is no record of splits")
    names = fit._statistics.feature_names
    if len(names) not in (0, size) or not all(isinstance(name, str) for name in names):
        raise ValueError("its feature_names do not fit its features")


def _check_ranges(fit: Fit) -> None:
    """Raise unless all is in range that is later divided by, or has its root or log taken."""
    statistics, preprocessing = fit._statistics, fit._preprocessing
    below_one = [statistics.rounding.values, statistics.rounding.products]
    positive = [fit.n_samples, 2**63 - fit.n_samples, *fit.basis.scale, *fit.eigenvalues[: fit.rank]]
    positive += [*(preprocessing.shape or ()), *below_one, *(1 - each for each in below_one)]
    not_negative = [*statistics.moments.scatter.diagonal(), *-np.diff(fit.eigenvalues)]
    if scale := preprocessing.scale:
        largest = float(np.finfo(preprocessing.dtype).max)
        positive += [*scale.full_scales.values(), 1 if scale.floor is None else scale.floor]
        not_negative += [scale.level.rows, scale.level.power, scale.level.peak]
        not_negative += [largest - each for each in scale.full_scales.values()]
    if not (all(0 < value < math.inf for value in positive) and all(value >= 0 for value in not_negative)):
        raise ValueError("a count, a scale or a variance is out of range")
