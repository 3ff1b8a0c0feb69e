"""The settings of one job: from its config, its keywords and the model it applies."""

import os
from collections.abc import Mapping
from typing import Any

from patchwhite._errors import PatchwhiteError
from patchwhite._io.config import Config, read_arguments, read_config
from patchwhite._io.model_file import model_settings
from patchwhite.model import Model, load
from patchwhite.settings import MATRIX_NAMES, Settings, checked, resolve

ModelOrFile = Model | str | os.PathLike[str]

# These describe the files at hand, so a job may change them. The rest of a model's settings define it.
ADJUSTABLE = ("axes", "variable", "max_value", "downscale", "dtype")


def as_model(model: ModelOrFile) -> Model:
    return model if isinstance(model, Model) else load(model)


def applied_model(model: ModelOrFile | None, config: Config) -> Model | None:
    """The model that was given, or else the one that the config names."""
    model = read_arguments(config).model if model is None else model
    return None if model is None else as_model(model)


def image_settings(config: Config, given: Mapping[str, Any], model: Model | None = None) -> Settings:
    if model is None:
        return resolve(read_config(config), given)
    if model.patch_shape is None:
        raise PatchwhiteError("this model was fitted on a matrix: apply it with `table` or model.transform")
    return _under(model, read_config(config), checked(given))


def matrix_settings(config: Config, given: Mapping[str, Any], model: Model | None = None) -> Settings:
    """A config's image settings are passed over, so that one preset serves both kinds of data."""
    for name in checked(given):
        if name not in MATRIX_NAMES:
            raise PatchwhiteError(f"{name} applies to images, not to a matrix")
    configured = {name: value for name, value in read_config(config).items() if name in MATRIX_NAMES}
    return resolve(configured, given, matrix=True) if model is None else _under(model, configured, checked(given))


def _under(model: Model, configured: dict[str, Any], given: dict[str, Any]) -> Settings:
    own = model_settings(model.settings)
    fixed = own.keys() - ADJUSTABLE
    for name, value in (configured | given).items():
        if name in fixed and value not in (None, own[name]):
            raise PatchwhiteError(
                f"{name} = {value!r} and the model contradict each other: it was fitted with {name} = "
                f"{own[name]!r}. Leave {name} out, or make a model that has it"
            )
    return resolve(own, *({name: layer[name] for name in layer if name not in fixed} for layer in (configured, given)))
