"""Writing a model: .npz to keep, .mat for MATLAB and Octave."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import IO, Any

import numpy as np

from patchwhite.errors import PatchwhiteError
from patchwhite.readers.model_file import MODEL_VERSION
from patchwhite.settings import Settings, in_stages
from patchwhite.stages.whitening import Whitening
from patchwhite.writers.files import replacing

# How the data were read and whitened, but not which of them were drawn, or where the work ran.
MODEL_SETTINGS = [
    *(name for name in in_stages("read", "normalize", "PCA", "whiten") if name != "on_error"),
    "patch_size",
    "dtype",
]


def model_settings(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in MODEL_SETTINGS}


def write_model(model: Whitening, path: Path) -> None:
    write = {".npz": _write_npz, ".mat": _write_mat}.get(path.suffix.lower())
    if write is None:
        raise PatchwhiteError(f"cannot save a model as {path}: the name must end in .npz or .mat")
    with replacing(path) as file:
        write(model, file)


def _attributes(model: Whitening) -> dict[str, Any]:
    names = "eigenvalues components mean whitening dewhitening n_components rank n_samples"
    return {name: getattr(model, name) for name in names.split()} | {
        "patch_shape": np.array(model.patch_shape or (), np.int64),
        "settings": json.dumps(model_settings(model.settings)),
        "format_version": MODEL_VERSION,
    }


def _write_npz(model: Whitening, file: IO[bytes]) -> None:
    evidence = model.evidence
    np.savez(
        file,
        **_attributes(model),
        eigenvectors=model.spectrum.eigenvectors,
        scale=model.spectrum.scale,
        sample_mean=evidence.moments.mean,
        scatter=evidence.moments.scatter,
        precision=evidence.precision,
        level=astuple(evidence.level),
        feature_names=np.array(evidence.feature_names, str),
    )


def _write_mat(model: Whitening, file: IO[bytes]) -> None:
    """Features go in the order of MATLAB's `patch(:)`, and vectors are columns."""
    from scipy.io import savemat

    size = len(model.mean)
    features = np.arange(size).reshape(model.evidence.shape or size).ravel(order="F")
    outputs = features if model.keeps_layout else np.arange(model.n_components)
    fields = _attributes(model)
    mean = fields.pop("mean")[features]  # as a variable, it would hide MATLAB's function
    fields |= {
        "mu": mean,
        "components": model.components[:, features].T,
        # With mean removal folded in, MATLAB's users need not repeat it.
        "whitening": model.normalizer.fold(model.whitening)[np.ix_(outputs, features)],
        "dewhitening": model.dewhitening[np.ix_(features, outputs)],
        "patch_shape": fields["patch_shape"][None].astype(float),
        "numerical_rank": float(fields.pop("rank")),
        "n_components": float(model.n_components),
        "n_samples": float(model.n_samples),
    }
    savemat(file, fields, oned_as="column")
