"""Natural images to whitened patches: sample, remove each patch's mean, run PCA, whiten, and look.

import patchwhite as pw

result = pw.run("photos/", patch_size=16, count=100_000)
result.patches, result.positions, result.model
"""

from patchwhite._errors import PatchwhiteError
from patchwhite._images.job import one_over_f
from patchwhite._images.reassemble import reassemble
from patchwhite._loading import load, load_result
from patchwhite._version import __version__
from patchwhite._whiteness import Whiteness
from patchwhite.api import fit, fit_matrix, merge, run, sample
from patchwhite.model import Model
from patchwhite.results import Result, Sample
from patchwhite.settings import Settings
from patchwhite.stages.draw import grid
from patchwhite.stages.normalize import remove_mean
from patchwhite.stages.pca import Basis, pca
from patchwhite.stages.whiten import zca

__all__ = [
    "Basis",
    "Model",
    "PatchwhiteError",
    "Result",
    "Sample",
    "Settings",
    "Whiteness",
    "__version__",
    "fit",
    "fit_matrix",
    "grid",
    "load",
    "load_result",
    "merge",
    "one_over_f",
    "pca",
    "reassemble",
    "remove_mean",
    "run",
    "sample",
    "zca",
]
