"""The same patches under a range of cuts and epsilons, for the report's sliders."""

from typing import Any

import numpy as np

from patchwhite.arrays import Array
from patchwhite.report import pictures
from patchwhite.report.page import Picture
from patchwhite.stages.spectrum import components_for
from patchwhite.stages.whitening import Whitening

VARIANCES = (0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
RELATIVE_EPSILONS = (0.0, 0.001, 0.01, 0.1, 1.0)
VALUES = 26_000  # in each of up to 42 views


def explorer(model: Whitening, normalized: Array) -> dict[str, Any]:
    """A view for each cut and epsilon. The model's own are among them, and are where the sliders start."""
    patches = pictures.shown_patches(model, normalized, VALUES, most=36)
    patches = patches[: max(1, 2 * VALUES // len(model.mean))]
    settings, values, basis = model.settings, model.eigenvalues, model.spectrum.eigenvectors
    mean = float(values.mean())

    own_cut = f"--variance {settings['variance']:g}" if settings["variance"] else f"--components {model.kept.stop}"
    cuts = {f"--variance {share:g}": components_for(values, share) for share in VARIANCES} | {own_cut: model.kept.stop}
    own_epsilon = (
        f"--epsilon {model.epsilon:g}" if settings["epsilon"] else _relative_flag(settings["relative_epsilon"])
    )
    epsilons = {_relative_flag(share): share * mean for share in RELATIVE_EPSILONS} | {own_epsilon: model.epsilon}
    cut_flags, epsilon_flags = sorted(cuts, key=cuts.__getitem__), sorted(epsilons, key=epsilons.__getitem__)
    coefficients = (patches - model.mean) / model.spectrum.scale @ basis.T
    method = "--method zca " * (settings["method"] == "cholesky")

    def view(cut: str, epsilon: str) -> dict[str, Any]:
        kept = slice(model.kept.start, cuts[cut])
        white = coefficients[:, kept] / np.sqrt(values[kept] + epsilons[epsilon]) @ basis[kept]
        return {
            "src": Picture.of(pictures.draw(model, white)).src,
            "k": len(basis[kept]),
            "share": f"{values[kept].sum() / values.sum():.2%}",
            "epsilon": f"{epsilons[epsilon]:.3g}",
            "flags": f"{method}{cut} {epsilon}",
        }

    return {
        "raw": Picture.of(pictures.raw(model, patches)),
        "views": [[view(cut, epsilon) for epsilon in epsilon_flags] for cut in cut_flags],
        "cut": cut_flags.index(own_cut),
        "epsilon": epsilon_flags.index(own_epsilon),
    }


def _relative_flag(share: float) -> str:
    return f"--relative-epsilon {share:g}"
