"""Races against peers and against the machine's limit: `python -m benchmarks`."""

import os

# These pin OpenBLAS to an older kernel, and are read when NumPy is imported.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
