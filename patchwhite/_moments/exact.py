"""Exact moments of 8-bit rows. Integer products lose no direction to rounding, and are often faster than float32."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import numpy as np

from patchwhite._arrays import Array, spans
from patchwhite._moments import Moments

MOST_ROWS = 2**16  # so many products of two bytes fit in 32 bits
WORD = 4
# Instruction sets, as NumKong names them.
WITH_BYTE_DOT_PRODUCTS = {"icelake", "alder", "sierra", "neonsdot"}
AVX2 = "haswell"
# With AVX2 alone, integer products take 1.5 times as long as float32 ones. Bytes need no converting or centering,
# and for narrow rows that saves more than the products lose.
WIDEST_FOR_AVX2 = 128


def is_fast(width: int) -> bool:
    """Whether rows of this width are quicker to fit and whiten as bytes than as float32, on this processor."""
    at_hand = _instruction_sets()
    return bool(at_hand & WITH_BYTE_DOT_PRODUCTS) or (AVX2 in at_hand and width <= WIDEST_FOR_AVX2)


@cache
def _instruction_sets() -> set[str]:
    if not find_spec("numkong"):  # it has no wheel for some platforms
        return set()
    import numkong

    return {name for name, present in numkong.get_capabilities().items() if present}


@dataclass
class ByteProducts:
    """The summed products of every two columns of bytes, with a column of ones among them. Add two to merge them."""

    sums: Array | None = None
    """With the columns as `_transposed` orders them. Only the upper triangle counts."""

    def add(self, block: Array) -> None:
        """Take in these rows."""
        import numkong

        for rows in spans(len(block), MOST_ROWS):
            products = np.asarray(numkong.dots_symmetric(_transposed(block[rows])))
            if self.sums is None:
                self.sums = products.astype(np.int64)
            else:
                self.sums += products

    def __add__(self, other: ByteProducts) -> ByteProducts:
        if self.sums is None:
            return other
        if other.sums is None:
            return self
        return ByteProducts(self.sums + other.sums)

    def moments(self, full_scale: float = 1.0) -> Moments:
        """The moments of the rows divided by `full_scale`.

        >>> ByteProducts(np.array([[10, 4], [0, 2]])).moments()
        Moments(count=2, mean=array([2.]), scatter=array([[2.]]))
        """
        if self.sums is None:
            return Moments.none()
        width, count = len(self.sums) - 1, int(self.sums[-1, -1])
        order = np.arange(width) if width % WORD else np.arange(width).reshape(WORD, -1).T.ravel()
        upper, sums = self.sums[:-1, :-1].astype(float), self.sums[order, -1].astype(float)
        scatter = np.where(np.tri(width, dtype=bool), upper.T, upper).take(order, 0).take(order, 1)
        # About the nearest whole mean, every term is still a whole number, so nothing cancels but what should.
        shift = np.rint(sums / count)
        rest = sums - count * shift
        scatter -= np.stack([shift, rest], axis=1) @ np.stack([sums, shift])
        scatter -= np.outer(rest, rest / count)
        return Moments(count, sums / count / full_scale, np.divide(scatter, full_scale**2, out=scatter))


def _transposed(rows: Array) -> Array:
    """The columns as rows, and then a row of ones. NumPy moves four bytes as fast as one, and parts them quickly."""
    count, width = rows.shape
    columns = np.empty((width + 1, count), np.uint8)
    columns[-1] = 1
    if width % WORD:
        columns[:-1] = rows.T
        return columns
    words = np.empty(count * width // WORD + 1, "<u4")
    words[:-1].reshape(-1, count)[...] = np.ascontiguousarray(rows).view("<u4").T
    for byte, part in enumerate(columns[:-1].reshape(WORD, -1)):
        part[...] = np.ndarray(len(part), "<u4", words, byte)  # the cast keeps each word's first byte
    return columns
