"""Model files: .npz to keep, .mat for MATLAB and Octave."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import IO, Any

import numpy as np

from patchwhite._errors import PatchwhiteError
from patchwhite._io.folder import replacing
from patchwhite._io.intensity import Level
from patchwhite._moments import Moments
from patchwhite.settings import Settings, in_stages, resolve
from patchwhite.stages.pca import Spectrum
from patchwhite.stages.whiten import Evidence, Whitening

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
