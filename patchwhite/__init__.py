"""Natural images to whitened patches: sample, remove each patch's mean, run PCA, whiten, and look.

import patchwhite as pw

result = pw.run("photos/", patch_size=16, count=100_000)
result.patches, result.positions, result.model
"""

from patchwhite.errors import PatchwhiteError
from patchwhite.model import Model, load
from patchwhite.pipeline.matrices import fit_matrix
from patchwhite.pipeline.patches import fit, run, sample
from patchwhite.pipeline.results import Result, Sample
from patchwhite.pipeline.whole_images import one_over_f
from patchwhite.settings import Settings
from patchwhite.stages.grid import grid
from patchwhite.stages.reassemble import reassemble
from patchwhite.version import __version__

__all__ = [
    "Model",
    "PatchwhiteError",
    "Result",
    "Sample",
    "Settings",
    "__version__",
    "fit",
    "fit_matrix",
    "grid",
    "load",
    "one_over_f",
    "reassemble",
    "run",
    "sample",
]
