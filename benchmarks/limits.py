"""What no program on these libraries can beat: the products and the decoding alone, on all cores."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numkong
import numpy as np
import tifffile

from benchmarks.peers import van_hateren
from patchwhite._moments import exact
from patchwhite._threads import one_blas_thread, usable_cores

DECODERS = {
    ".jpg": lambda file: imagecodecs.jpeg_decode(Path(file).read_bytes(), outcolorspace="GRAYSCALE"),
    ".png": lambda file: imagecodecs.png_decode(Path(file).read_bytes()),
    ".tif": lambda file: tifffile.imread(file, maxworkers=1),
    ".iml": van_hateren,
}


def limit(model, count, *, dtype=np.float32, fit=np.float32, files=()):
    """`x.T @ x` in the type `fit`, and the model's own whitening products, on one block that stays in cache."""
    factors = model._affine(dtype).product.factors
    width = len(factors[0])
    if fit == np.uint8 and not exact.is_fast(width):
        fit = np.float32
    block = np.random.default_rng(0).standard_normal((max(2048, 2**18 // width), width))

    def work(core, cores):
        for file in files[core::cores]:
            DECODERS[Path(file).suffix](file)
        x, wide = block.astype(dtype), np.abs(block).astype(fit or dtype)
        columns = np.ascontiguousarray(wide.T) if fit == np.uint8 else None
        outputs = [np.empty((len(x), factor.shape[1]), dtype) for factor in factors]
        for start in range(0, count // cores, len(x)):
            size = min(len(x), count // cores - start)
            if fit == np.uint8:
                numkong.dots_symmetric(columns)
            elif fit:
                wide[:size].T @ wide[:size]
            rows = x[:size]
            for factor, out in zip(factors, outputs, strict=True):
                rows = np.matmul(rows, factor, out=out[:size])

    return on_all_cores(work)


def on_all_cores(work):
    def run():
        cores = usable_cores()
        with one_blas_thread(), ThreadPoolExecutor(cores) as pool:
            list(pool.map(work, range(cores), [cores] * cores))

    return run
