"""Patches in a Zarr array."""

from pathlib import Path
from typing import Any

import numpy as np

from patchwhite._arrays import Shape
from patchwhite._errors import PatchwhiteError, needs_extra
from patchwhite._outputs.folder import identity_of

with needs_extra("dask", "Zarr"):
    import zarr
    from zarr.storage import LocalStore, WrapperStore


def create_zarr(path: Path, shape: Shape, chunk_rows: int, dtype: np.dtype) -> Any:
    """Uncompressed: whitened values are as good as random."""
    return zarr.create_array(path, shape=shape, chunks=(chunk_rows, shape[1]), dtype=dtype, compressors=None)


def open_zarr(path: Path) -> Any:
    """For reading. A Zarr array is only a path, so it would change with its folder; this one notices."""
    return zarr.open_array(_Unchanged(LocalStore(path.absolute(), read_only=True)), mode="r")


class _Unchanged(WrapperStore[LocalStore]):
    def __init__(self, store: LocalStore) -> None:
        super().__init__(store)
        self._opened = identity_of(self._store.root / "zarr.json")

    async def get(self, *arguments: Any, **options: Any) -> Any:
        chunk = await super().get(*arguments, **options)
        if identity_of(self._store.root / "zarr.json") != self._opened:
            raise PatchwhiteError(f"{self._store.root} was replaced or removed after this result was made")
        return chunk
