"""Models and results from their files."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._outputs.folder import written_files
from patchwhite._outputs.model_file import read_model
from patchwhite._outputs.result_folder import ResultFolder
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.user_function import TEST_SIDES, Response, UserFunction
from patchwhite._split_record import SPLITS, TRAIN, SplitRecord
from patchwhite.model import Model
from patchwhite.results import Result, Sample
from patchwhite.settings import name_of, with_channels

ModelOrFile = Model | str | os.PathLike[str]


def load(path: str | os.PathLike[str], *, preprocess: Callable[[Array], Array] | None = None) -> Model:
    """Read a model from its .npz file, or from the output folder that holds it.

    A file does not hold the code of its `preprocess` function, so that must be given again.
    """
    model = load_without_function(path)
    saved = model._preprocessing.find(UserFunction)
    wanted = saved.name if saved else None
    given = name_of(preprocess) if preprocess else None
    if given != wanted:
        remedy = (
            f"in Python, pass that function again, as in load(path, preprocess={wanted})" if wanted else "leave it out"
        )
        raise PatchwhiteError(f"{path} was fitted with preprocess = {wanted}, not {given}: {remedy}")
    if saved is None:
        return model
    colors = 1 if model._preprocessing.color == "gray" else 3
    shape = saved.response.shape if saved.response else (*TEST_SIDES, colors)
    function = UserFunction(preprocess).tried([shape])
    if function != saved:
        raise PatchwhiteError(
            f"{path} was fitted with another function called {wanted}, which gave other results: "
            "pass that one as preprocess, or fit again"
        )
    statistics = replace(model._statistics, preprocessing=model._preprocessing.with_function(function))
    return replace(model, settings=model.settings | {"preprocess": preprocess}, _statistics=statistics)


def load_without_function(path: str | os.PathLike[str]) -> Model:
    """The model in a file, with only the name of any `preprocess`. That is enough to merge it."""
    file = Path(os.path.expanduser(path))
    file = file / "model.npz" if os.path.isdir(file) else file
    fit = read_model(file)
    statistics = fit._statistics
    if statistics.split_record is None and file.name == "model.npz":
        statistics = replace(statistics, split_record=_split_in_folder(file.parent, fit.n_samples))
    return Model(fit.settings, fit.basis, statistics, fit._saved_matrices)


def _split_in_folder(path: Path, n_fitted: int) -> SplitRecord | None:
    """A model of version 2 has no record of its split, but the folder of its run tells which images were held out."""
    if "positions.npy" not in written_files(path):
        return None
    folder = ResultFolder(path)
    if not folder.splits or folder.summary.get("n_fitted") != n_fitted or folder.applied_model:
        return None
    record, positions = SplitRecord.of(folder.names).with_splits(TRAIN), folder.mapped("positions.npy")
    with folder.reading():
        for name, rows in folder.splits.items():
            record.splits[positions[rows, 0]] = SPLITS.index(name)
    return record


def load_result(folder: str | os.PathLike[str], *, preprocess: Callable[[Array], Array] | None = None) -> Sample:
    """The `Result` of `run`, or the `Sample` of `sample`, that wrote this folder. Its arrays are memory-mapped.

    A model with `preprocess` needs that function again only to read other images.
    """
    stored = ResultFolder(Path(os.path.expanduser(folder)))
    if not stored.has_patches:
        raise PatchwhiteError(f"{folder} holds no patches, which only run and sample write: for its model, use load")
    with stored.reading():
        fields: dict[str, Any] = stored.arrays().as_fields() | {
            "classes": stored.summary.get("classes"),
            "skipped": stored.summary["skipped"],
            "_names": stored.names,
            "_extents": stored.extents,
            "_splits": stored.splits,
            "_preprocessing": _preprocessing_of(stored),
        }
        if not stored.is_whitened:
            return Sample(**fields)
        model = load(stored.path, preprocess=preprocess) if preprocess else load_without_function(stored.path)
        folds = None if stored.applied_model else ()
        return Result(**fields, model=model, summary=stored.summary, _folds=folds, _workers=None)


def _preprocessing_of(folder: ResultFolder) -> Preprocessing:
    """How its images were read."""
    shape = with_channels(folder.summary["patch_shape"], folder.settings)
    preprocessing = Preprocessing.of(folder.settings, shape)
    function, response = preprocessing.find(UserFunction), folder.summary.get("preprocess_response")
    if function and response:
        return preprocessing.with_function(replace(function, response=msgspec.json.decode(response, type=Response)))
    return preprocessing


def as_model(model: ModelOrFile, preprocess: Callable[[Array], Array] | None = None) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise PatchwhiteError(f"a {type(model).__name__} is no model: give result.model, a model file or a folder")
    return load(model, preprocess=preprocess)
