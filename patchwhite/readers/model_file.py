"""Reading model.npz."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from patchwhite.errors import PatchwhiteError
from patchwhite.settings import resolve
from patchwhite.stages.level import Level
from patchwhite.stages.moments import Moments
from patchwhite.stages.spectrum import Spectrum
from patchwhite.stages.whitening import Evidence, Whitening

MODEL_VERSION = 1


def read_model(path: Path) -> Whitening:
    if not path.is_file():
        raise PatchwhiteError(f"no such model file: {path}")
    if path.suffix == ".mat":
        raise PatchwhiteError(f"{path} is an export for MATLAB: load the model's .npz file")
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            if version <= MODEL_VERSION:
                return _consistent(_model(archive))
    except MemoryError:
        raise
    except Exception as error:
        raise PatchwhiteError(
            f"{path} is damaged, or is not a patchwhite model ({error}): restore it, or fit it again"
        ) from error
    raise PatchwhiteError(
        f"{path} has format version {version}, and this patchwhite reads up to {MODEL_VERSION}: upgrade patchwhite"
    )


def _model(archive: Any) -> Whitening:
    shape = archive["patch_shape"].tolist()
    rows, power, peak = archive["level"].tolist()
    evidence = Evidence(
        Moments(int(archive["n_samples"]), archive["sample_mean"], archive["scatter"]),
        float(archive["precision"]),
        (shape[0], shape[1], shape[2] if len(shape) > 2 else 1) if shape else None,
        Level(int(rows), power, peak),
        tuple(archive["feature_names"].tolist()),
    )
    spectrum = Spectrum(archive["eigenvalues"], archive["eigenvectors"], archive["scale"])
    settings = resolve(json.loads(archive["settings"].item()), matrix=not shape)
    return Whitening(settings, evidence, spectrum, archive["whitening"], archive["dewhitening"])


def _consistent(model: Whitening) -> Whitening:
    moments, spectrum = model.evidence.moments, model.spectrum
    size = int(np.prod(model.evidence.shape)) if model.evidence.shape else len(moments.mean)
    outputs = size if model.keeps_layout else model.n_components
    expected = [
        (moments.mean, (size,)),
        (moments.scatter, (size, size)),
        (spectrum.eigenvalues, (size,)),
        (spectrum.eigenvectors, (np.count_nonzero(spectrum.eigenvalues), size)),
        (spectrum.scale, (size,)),
        (model.whitening, (outputs, size)),
        (model.dewhitening, (size, outputs)),
    ]
    if not all(array.shape == shape and np.isfinite(array).all() for array, shape in expected):
        raise ValueError("its arrays do not fit together, or are not finite")
    return model
