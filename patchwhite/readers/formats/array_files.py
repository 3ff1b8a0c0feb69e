"""Images in .npy, .npz, .mat and HDF5 files."""

from dataclasses import dataclass

import numpy as np

from patchwhite.arrays import Array
from patchwhite.readers.axes import arrange, arranged_shape, axes_of
from patchwhite.readers.containers import Variable, find_variable
from patchwhite.readers.in_memory import array_source, has_alpha
from patchwhite.readers.source import Source, Stored, run_of
from patchwhite.settings import Settings


def describe(name: str, path: str, settings: Settings) -> list[Source]:
    variable = find_variable(name, path, settings["variable"])
    axes = axes_of(name, variable.shape, settings, matlab=path.lower().endswith(".mat"))
    shape = arranged_shape(variable.shape, axes)
    alpha = has_alpha(shape[3], variable.dtype, settings)
    return [array_source(name, shape, variable.dtype, VariableReader(variable, axes, alpha), alpha)]


@dataclass(frozen=True, slots=True)
class VariableReader:
    variable: Variable
    axes: str
    alpha: bool

    def __call__(self, indices: Array) -> Stored:
        index = tuple(run_of(indices) if axis == "N" else slice(None) for axis in self.axes)
        return Stored(arrange(np.asarray(self.variable.read(index)), self.axes), self.alpha)
