"""Copying a function together with all that it closes over."""

import hashlib
import io
import pickle
from typing import Any

import cloudpickle
import numpy as np

MOST_BYTES = 2**26  # a larger array is shared with the copy


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out classes, whose methods cloudpickle would replace with its copies, and large arrays."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, type) or (isinstance(value, np.ndarray) and value.nbytes > MOST_BYTES):
            self.shared[id(value)] = value
            return id(value)
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self.shared = shared

    def persistent_load(self, key: int) -> Any:
        return self.shared[key]


def copy_of(function: Any) -> tuple[Any, bytes]:
    """A copy whose calls leave the function's own state alone, and a digest that tells equal ones in this process."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(function)
    return _Unpickler(file.getvalue(), pickler.shared).load(), hashlib.sha256(file.getvalue()).digest()
