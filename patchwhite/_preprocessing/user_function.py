"""The step that a user writes: `preprocess`.

Neither a function's name nor its code tells all that it does: it may close over a matrix, or read a global. So
functions are also told apart by what they make of some fixed test images, which a model file can keep too. The tests
are run on a copy, since a function may have a state.
"""

import math
import threading
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from patchwhite._arrays import Array, Shape, from_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._preprocessing.image_steps import ImageStep
from patchwhite.settings import name_of

TEST_SIDES = (48, 48)
CALLS = 4  # on each test image: a function whose answers differ is random
N_SUMS = 16
TOLERANCE = 1e-5  # for float32, and for another machine's rounding
_one_call_at_a_time = threading.RLock()


class Response(msgspec.Struct, frozen=True):
    """What a function makes of the test images."""

    shape: Shape
    """Of those images."""
    sums: tuple[tuple[float, ...], ...]
    """For each, some weighted sums of the result; none if the function fails on it."""

    def matches(self, other: Response) -> bool:
        return len(self.sums) == len(other.sums) and all(map(_are_close, self.sums, other.sums, strict=True))


@dataclass(frozen=True, eq=False)
class UserFunction(ImageStep, setting="preprocess"):
    preprocess: Any
    """The function, or only its name if the step comes from a file."""
    response: Response | None = None
    """None if the function is random or cannot be copied, or was saved before models kept this."""
    digest: bytes | None = None
    """Of the function's pickle, by which a copy of a random one is known."""
    reuses_buffer: bool = True
    """Whether it may write each result into the same memory."""
    channels: int | None = None
    """How many it gives, once that is known."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserFunction) or self.name != other.name:
            return False
        both_at_hand = callable(self.preprocess) and callable(other.preprocess)
        if both_at_hand and _code_and_numbers(self.preprocess) != _code_and_numbers(other.preprocess):
            return False
        ours, theirs = self.response, other.response
        if ours and theirs and ours.shape == theirs.shape and any(ours.sums + theirs.sums):
            return ours.matches(theirs)
        if both_at_hand:
            return self.preprocess == other.preprocess or (self.digest is not None and self.digest == other.digest)
        return True  # the name is all that is known

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return name_of(self.preprocess) if callable(self.preprocess) else self.preprocess

    def require_same(self, other: UserFunction) -> None:
        """Raise if a function of this name is not this function."""
        if self.name == other.name and self != other:
            raise PatchwhiteError(f"preprocess stands for two different functions, both called {self.name}: use one")

    def tried(self, shapes: Iterable[Shape]) -> UserFunction:
        """The step with its response to test images of the first of these (h, w, c) shapes that it takes."""
        from patchwhite._preprocessing.copying import copy_of

        try:
            copy, digest = copy_of(self.preprocess)
        except Exception:  # it holds a lock, say, or an open file
            return self
        response, reuses_buffer = None, True
        for shape in shapes:
            response, reuses_buffer = _try(copy, shape)
            if response is None or any(response.sums):
                break
        return replace(self, response=response, reuses_buffer=reuses_buffer, digest=digest)

    def apply(self, image: Array) -> Array:
        return np.asarray(from_tensor(self.preprocess(image)))

    def _apply_to(self, image: Array, name: str) -> Array:
        try:
            if self.reuses_buffer:
                with _one_call_at_a_time:
                    made = self.apply(image).copy()
            else:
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


def _try(function: Any, shape: Shape) -> tuple[Response | None, bool]:
    """A function's response, unless its answers vary, and whether it may write them into the same memory."""
    sums: list[tuple[float, ...]] = []
    shares_memory, repeats = [], True
    for image in _test_images(shape):
        results, answers = [], []
        try:
            # What the function has to say of these images is nothing to the user.
            with _one_call_at_a_time, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                for _ in range(CALLS):
                    results.append(np.asarray(from_tensor(function(image.copy()))))
                    answers.append(_weighted_sums(results[-1]))
        except Exception:  # if it fails on a real image too, that is reported with the image's name
            sums.append(())
            continue
        sums.append(answers[0])
        repeats = repeats and all(_are_close(answers[0], answer) for answer in answers)
        shares_memory += [np.may_share_memory(results[0], later) for later in results[1:]]
    return Response(shape, tuple(sums)) if repeats else None, any(shares_memory) or not shares_memory


def _code_and_numbers(function: Any) -> object:
    """A function's bytecode, and the numbers that it holds. They may differ in what no test image brings out."""
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    held = [
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *code.co_consts,
    ]
    return code.co_code, code.co_names, [repr(each) for each in held if isinstance(each, int | float)]


def _scrambled(count: int) -> Array:
    """Numbers in (0, 1] that look random, and are exactly the same in every float type, version and machine."""
    places = np.arange(1, count + 1, dtype=np.uint64)
    scrambled: Array = ((places * places * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(48)) + 1) / 2**16
    return scrambled


def _test_images(shape: Shape) -> list[Array]:
    """Intensities in 0-1, counts of every size up to 65,536, and values of both signs with zeros and holes.

    They are float32 whatever a job's `dtype` is, so that a function has one response.
    """
    fractions = _scrambled(math.prod(shape)).reshape(shape)
    counts = np.floor(np.exp2(16 * fractions))
    signed = (fractions[::-1] - 0.5) * counts
    signed[::5, ::3] = 0
    signed[:1, 1::7] = np.nan
    return [image.astype(np.float32) for image in (fractions, counts, signed)]


def _weighted_sums(result: Array) -> tuple[float, ...]:
    """A few numbers that change with any of the result's values. Large values are compressed, so small ones count."""
    values = np.nan_to_num(np.arcsinh(result.astype(np.float64).ravel()), nan=-1, posinf=-1, neginf=-1)
    return tuple(np.bincount(np.arange(len(values)) % N_SUMS, values * _scrambled(2 * len(values))[1::2]).tolist())


def _are_close(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return len(one) == len(other) and math.dist(one, other) <= TOLERANCE * math.hypot(*one)
