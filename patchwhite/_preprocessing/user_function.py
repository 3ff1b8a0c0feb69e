"""The step that a user writes: `preprocess`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from patchwhite._arrays import Array, from_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._preprocessing.image_steps import ImageStep
from patchwhite.settings import name_of


@dataclass(frozen=True, eq=False)
class UserFunction(ImageStep, setting="preprocess"):
    preprocess: Any
    """The function, or only its name if the step comes from a file."""
    channels: int | None = None
    """How many it gives, once that is known."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserFunction) or self.name != other.name:
            return False
        both_known = callable(self.preprocess) and callable(other.preprocess)
        return not both_known or _essence(self.preprocess) == _essence(other.preprocess)

    @property
    def name(self) -> str:
        return name_of(self.preprocess) if callable(self.preprocess) else self.preprocess

    def __str__(self) -> str:
        return self.name

    def require_same(self, other: "UserFunction") -> None:
        """Raise if a function of this name is not this function."""
        if self.name == other.name and self != other:
            raise PatchwhiteError(f"preprocess stands for two different functions, both called {self.name}: use one")

    def apply(self, image: Array) -> Array:
        return np.asarray(from_tensor(self.preprocess(image)))

    def _apply_to(self, image: Array, name: str) -> Array:
        try:
            made = self.apply(image)
        except MemoryError:
            raise
        except Exception as error:
            raise PatchwhiteError(f"preprocess failed on {name}: {type(error).__name__}: {error}") from error
        shaped = made[..., None] if made.ndim == 2 else made
        same_size = shaped.shape[:-1] == image.shape[:-1] and shaped.size > 0
        if same_size and made.dtype.kind in "buif" and self.channels in (None, shaped.shape[-1]):
            return shaped
        raise PatchwhiteError(
            f"preprocess made {made.dtype} of shape {made.shape} from {name}: it must give numbers of the shape "
            f"({image.shape[0]}, {image.shape[1]}, {self.channels or 'channels'}), "
            "with the same channels for every image"
        )


def _essence(function: Any) -> object:
    """A function's code and the numbers that it closes over."""
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None)
    held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    held += [*(getattr(function, "__defaults__", None) or ()), *(code.co_consts if code else ())]
    return code and (code.co_code, code.co_names), [each for each in held if isinstance(each, int | float)]
