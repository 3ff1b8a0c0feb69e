"""The one error that bad input raises, and the pieces its messages share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class PatchwhiteError(ValueError):
    """Bad input. The message names the file or setting, and the remedy."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import of an optional package into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the '{extra}' extra ({error.name} is not installed): "
            f'in the patchwhite checkout, run pip install ".[{extra}]"'
        ) from error


class MissingExtraError(PatchwhiteError, ImportError):
    """An optional feature was used without the packages behind it."""


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few names, for a message that must stay short."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def format_shape(shape: Sequence[int]) -> str:
    """A size as people write it: 16x16x3."""
    return "x".join(map(str, shape))


def import_zarr() -> Any:
    with needs_extra("dask", "Zarr"):
        import zarr
    return zarr
