"""Model files: .npz to keep, .mat for MATLAB and Octave."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from patchwhite._arrays import Shape
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Fit
from patchwhite._outputs.folder import replacing
from patchwhite._outputs.model_fields import Fields, exported_fields, from_fields, saved_fields

# Version 3 is version 2 with optional arrays, each written only by a model that needs it.
MODEL_VERSION = 3


def save_model(fit: Fit, path: str | os.PathLike[str], prepared: bool) -> None:
    """Write a .npz file or a .mat file, as the name says."""
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    if suffix not in (".npz", ".mat"):
        raise PatchwhiteError(f"cannot save a model as {target}: the name must end in .npz or .mat")
    fields = exported_fields(fit, prepared) if suffix == ".mat" else saved_fields(fit)
    with replacing(target) as file:
        if suffix == ".mat":
            _write_mat(fields, fit._preprocessing.shape or fit.mean.shape, fit.keeps_layout, file)
        else:
            np.savez(file, format_version=MODEL_VERSION, **fields)


def read_model(path: Path) -> Fit:
    """The fit in a .npz file of any released version. Whatever makes no sense in it counts as damage."""
    if not os.path.isfile(path):
        raise PatchwhiteError(f"no such model file: {path}")
    if path.suffix == ".mat":
        raise PatchwhiteError(f"{path} is an export for MATLAB: load the model's .npz file")
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            if version <= MODEL_VERSION:
                fields = dict(archive)
                return from_fields(_from_version_1(fields) if version == 1 else fields)
    except Exception as error:
        raise PatchwhiteError(
            f"{path} is damaged, or is not a patchwhite model ({error}): restore it, or fit it again"
        ) from error
    raise PatchwhiteError(
        f"{path} has format version {version}, and this patchwhite reads up to {MODEL_VERSION}: upgrade patchwhite"
    )


def _from_version_1(fields: Fields) -> Fields:
    """The fields of version 2. Version 1 has no record of the pixels' type.

    So any type counts as the model's own, if its level allows.
    """
    settings, (rows, power, peak) = json.loads(fields["settings"].item()), fields["level"].tolist()
    fields = fields | {"classes": np.array((), str)}
    if not fields["patch_shape"].size:
        return fields | {"intensity_scale": np.array("null"), "product_precision": np.finfo(np.float64).eps}
    given, known = settings["max_value"], not (settings["log"] or settings["standardize"])
    full_scales = {"float": 1, "uint8": 255, "uint16": 65535} | dict.fromkeys(["int16", "int32", "int64", "uint32"], 1)
    full_scales = {kind: given or value for kind, value in full_scales.items()}
    if known and peak * (given or 255) > 256:
        del full_scales["uint8"]
    scale = {
        "whites": full_scales,
        "low": None,
        "high": peak if known else None,
        "floor": None,
        "level": {"rows": int(rows), "power": power, "peak": peak},
    }
    return fields | {"intensity_scale": np.array(json.dumps(scale)), "product_precision": fields["precision"]}


def _write_mat(fields: Mapping[str, Any], shape: Shape, keeps_layout: bool, file: IO[bytes]) -> None:
    """Features go in the order of MATLAB's `patch(:)`, and vectors are columns."""
    from scipy.io import savemat

    features = np.arange(len(fields["mu"])).reshape(shape).ravel(order="F")
    outputs = features if keeps_layout else np.arange(len(fields["whitening"]))
    arranged = {
        "mu": fields["mu"][features],
        "components": fields["components"][:, features].T,
        "whitening": fields["whitening"][np.ix_(outputs, features)],
        "dewhitening": fields["dewhitening"][np.ix_(features, outputs)],
        "format_version": MODEL_VERSION,
    }
    savemat(file, {**fields, **arranged}, oned_as="column")
