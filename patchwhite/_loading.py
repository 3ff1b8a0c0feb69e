"""Models from their files."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._outputs.model_file import read_model
from patchwhite._preprocessing.user_function import TEST_SIDES, UserFunction
from patchwhite.model import Model
from patchwhite.settings import name_of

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
    fit = read_model(file / "model.npz" if os.path.isdir(file) else file)
    return Model(fit.settings, fit.basis, fit._statistics, fit._saved_matrices)


def as_model(model: ModelOrFile, preprocess: Callable[[Array], Array] | None = None) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise PatchwhiteError(f"a {type(model).__name__} is no model: give result.model, a model file or a folder")
    return load(model, preprocess=preprocess)
