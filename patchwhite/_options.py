"""The settings of one job: from its config, its keywords and the model it applies."""

from collections.abc import Mapping
from typing import Any

from patchwhite._inputs.config import Config, read_config
from patchwhite._resolving import refuse_others, resolve, under_model
from patchwhite.model import Model, ModelOrFile, as_model
from patchwhite.settings import MATRIX_NAMES, Settings


def image_settings(
    config: Config, given: Mapping[str, Any], model: ModelOrFile | None = None, *, applies: bool = True
) -> tuple[Settings, Model | None]:
    """With the model that was given or, if the job `applies` models, the one that the config names."""
    configured, arguments = read_config(config)
    chosen = arguments.model if model is None and applies else model
    if chosen is None:
        return resolve(configured, given), None
    applied = as_model(chosen, given.get("preprocess"))
    return under_model(applied._fitted().settings, configured, given), applied


def matrix_settings(configured: Mapping[str, Any], given: Mapping[str, Any], model: Model | None = None) -> Settings:
    """A config's image settings are passed over, so that one preset serves both kinds of data."""
    refuse_others(given, MATRIX_NAMES, "applies to images, not to a matrix")
    configured = {name: value for name, value in configured.items() if name in MATRIX_NAMES}
    return resolve(configured, given, matrix=True) if model is None else under_model(model.settings, configured, given)
