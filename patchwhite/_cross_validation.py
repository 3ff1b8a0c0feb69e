"""A fit on all folds but one, beside the fold that it did not see. Shrinkage and whiteness are both read from this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from patchwhite._arrays import Array
from patchwhite._moments import Moments
from patchwhite._moments.factored import Symmetric, mapped
from patchwhite._moments.rounding import Rounding
from patchwhite._threads import SMALL_ALGEBRA, on_threads
from patchwhite.stages.pca import Basis, FitOptions, NoVarianceError, decompose


@dataclass(frozen=True)
class HeldOut:
    """One fold, and the fit without it."""

    basis: Basis
    """Of the other folds, with no cut."""
    products: Symmetric
    """The mean products of the fold's rows, about that basis's mean."""
    count: int


@dataclass(frozen=True)
class CrossValidation:
    """The folds of a fit, with all that it takes to fit them again."""

    folds: Sequence[Moments]
    """None of them is empty."""
    basis: Basis
    """Of all the folds."""
    rounding: Rounding
    options: FitOptions
    clear: Callable[[Array], Array]
    """Takes directions that are known to have no variance out of a matrix's rows."""

    def each[Made](
        self, measure: Callable[[HeldOut], Made], workers: int | None, *, only_last: bool = False
    ) -> list[Made]:
        """What `measure` makes of each fold, but for those that leave nothing to fit."""

        def hold_out(fold: int) -> list[Made]:
            held_out = self._hold_out(fold)
            return [measure(held_out)] if held_out else []

        folds = [len(self.folds) - 1] if only_last else range(len(self.folds))
        if len(self.basis.mean) > SMALL_ALGEBRA:  # one eigensolver then has all cores, and much memory
            return [made for fold in folds for made in hold_out(fold)]
        return [made for some in on_threads(hold_out, folds, workers) for made in some]

    def _hold_out(self, fold: int) -> HeldOut | None:
        held = self.folds[fold]
        rest = Moments.pooled(each for at, each in enumerate(self.folds) if at != fold)
        if rest.count <= self.options.ddof:
            return None
        covariance = mapped(rest.covariance(self.options.center, self.options.ddof), self.clear)
        try:
            basis = decompose(rest, covariance, self.rounding, self.options)
        except NoVarianceError:
            return None
        # A feature that varies in this fold alone has no scale in the others.
        varies = self.rounding.varying(covariance.diagonal(), rest)
        basis = replace(basis, scale=np.where(varies, basis.scale, self.basis.scale))
        return HeldOut(basis, mapped(held.about(basis.mean), self.clear), held.count)
