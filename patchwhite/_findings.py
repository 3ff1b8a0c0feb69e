"""What silently spoils a fit, each with its remedy. The findings that need the images are in the engine."""

from typing import Literal, NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import some_of
from patchwhite._fitting import Fit
from patchwhite._moments.rounding import EPS64
from patchwhite._whiteness import describe_range, epsilon_dominates
from patchwhite.stages.pca import degrees_of_freedom

OUTWEIGHED = 100  # the ratio of two columns' variances that suggests different units

Code = Literal[
    "too_few_samples",
    "fewer_components",
    "large_epsilon",
    "lost_channel",
    "lost_columns",
    "already_white",
    "undeclared_fill",
    "dominant_image",
    "mixed_profiles",
    "unknown_images",
    "table_reading",
]


class Finding(NamedTuple):
    code: Code
    text: str
    """For the user. Programs go by the code."""


def keyword_and_flag(name: str, value: object) -> str:
    """A setting in both its spellings, to be pasted.

    >>> keyword_and_flag("relative_epsilon", 0.1), keyword_and_flag("linear", True)
    ('relative_epsilon=0.1 (--relative-epsilon 0.1)', 'linear=True (--linear)')
    """
    flag = "--" + name.replace("_", "-")
    if value is True:
        return f"{name}=True ({flag})"
    written = f'"{value}"' if isinstance(value, str) else repr(value)
    return f"{name}={written} ({flag} {value})"


def findings_of(fit: Fit, n_positions: int | None = None) -> list[Finding]:
    """`n_positions` is how many patches the fit's images have, if that is known."""
    checks = (_fewer_than_asked, _large_epsilon, _lost_channel, _lost_columns, _already_white)
    findings = [_too_few(fit, n_positions), *(check(fit) for check in checks)]
    return [finding for finding in findings if finding]


def has_more_patches(fit: Fit, n_positions: int | None) -> bool:
    """Whether `fit_on="all"` would give the fit many more patches, as far as is known."""
    if not fit._statistics.of_images or fit.settings["fit_on"] == "all":
        return False
    return n_positions is None or n_positions >= 2 * fit.n_samples


def _too_few(fit: Fit, n_positions: int | None) -> Finding | None:
    if fit._options.shrinkage or not fit._has_few_samples:
        return None
    count, size = fit.n_samples, len(fit.mean)
    things = "patches" if fit._statistics.of_images else "rows"
    limit = f"the rank is at most {degrees_of_freedom(count, fit._options.center):,}, and " if count <= size else ""
    fault = f"with {count:,} for {size:,} dimensions, {limit}new data may not come out white"
    remedy = f"{keyword_and_flag('shrinkage', True)}, which sets the gains for new data"
    if has_more_patches(fit, n_positions):
        remedy = f"{keyword_and_flag('fit_on', 'all')}, which uses every patch and writes no more, or with {remedy}"
    return Finding("too_few_samples", f"Too few {things}: {fault}. Fit with {remedy}.")


def _fewer_than_asked(fit: Fit) -> Finding | None:
    asked = fit._options.components
    if not asked or asked <= fit.rank:
        return None
    text = f"components is {asked:,}, but only {fit.rank:,} directions have any variance, so no more are kept."
    return Finding("fewer_components", text)


def _large_epsilon(fit: Fit) -> Finding | None:
    aims = fit._aims
    if not epsilon_dominates(aims):
        return None
    return Finding(
        "large_epsilon",
        f"Little is whitened: epsilon ({fit.epsilon:.3g}) is above {np.count_nonzero(aims < 0.5):,} of the "
        f"{len(aims):,} kept eigenvalues, and holds the variances at {describe_range(aims)} in place of 1. "
        f"Lower it, or use {keyword_and_flag('relative_epsilon', 0.01)} instead, which suits any scale.",
    )


def _count_channels(fit: Fit) -> int:
    return fit._preprocessing.shape[-1] if fit._preprocessing.shape else 1


def _mixes(fit: Fit) -> dict[str, tuple[float, ...]]:
    """By name, the weights of each channel and, if there are two or three, of the opponent axes."""
    count = _count_channels(fit)
    channels = [tuple(row) for row in np.eye(count)]
    if fit._preprocessing.color == "rgb" and count == 3:
        names = ["the red channel", "the green channel", "the blue channel", "red-green color", "blue-yellow color"]
    else:
        names = [f"band {place + 1}" for place in range(count)]
        names += ["band 1 less band 2 (red-green, in RGB or LMS)", "bands 1 and 2 less band 3 (blue-yellow)"]
    if count == 2:
        names[2] = "the difference of the two bands"
    opponents: dict[int, list[tuple[float, ...]]] = {2: [(1, -1)], 3: [(1, -1, 0), (0.5, 0.5, -1)]}
    return dict(zip(names, channels + opponents.get(count, []), strict=False))


def _lost_channel(fit: Fit) -> Finding | None:
    if fit.n_components == fit.rank or len(mixes := _mixes(fit)) == 1:
        return None
    variances = _variances_along(fit, np.array(list(mixes.values())))
    totals = variances.sum(axis=0)
    present = totals > 1e-9 * totals.max()
    held = np.cumsum(variances[:, present], axis=0) / totals[present]
    # What skip_components drops was asked for by number, and no larger cut brings it back.
    shares = held[fit.basis.kept.stop - 1]
    if not (lost := shares < 0.5).any():
        return None
    names = [f"{name}: {share:.0%} kept" for name, share in zip(np.array([*mixes])[present], shares, strict=True)]
    of_channels = totals[: _count_channels(fit)]
    uneven = of_channels.max() > 100 * of_channels.min()
    needed = int(np.argmax(held[:, lost].min(axis=1) >= 0.9)) + 1
    remedy = f"{keyword_and_flag('components', needed)} in place of this cut keeps at least 90%"
    if fit._preprocessing.color == "bands" and fit._statistics.of_images and uneven:
        remedy += f"; if the bands' units differ, use {keyword_and_flag('standardize', True)}"
    losses = some_of(np.array(names)[lost].tolist(), 5)
    return Finding("lost_channel", f"The cut loses most of the variance of {losses}. {remedy}.")


def _lost_columns(fit: Fit) -> Finding | None:
    """The finding of a cut that keeps a matrix's columns of large units, and little else."""
    if fit.patch_shape or fit._options.standardize or fit.basis.kept.stop == fit.rank:
        return None
    values, squares = fit.eigenvalues[: fit.rank], fit.basis.eigenvectors**2
    variances, stop = values @ squares, fit.basis.kept.stop
    is_small = (variances > EPS64 * variances.max()) & (OUTWEIGHED * variances < variances.max())
    lost = is_small & (values[:stop] @ squares[:stop] < variances / 2)
    if not lost.any() or variances.max() < variances.sum() / 4:
        return None
    names = fit._statistics.feature_names or [f"column {place + 1}" for place in range(len(variances))]
    method = "zca-cor" if fit.keeps_layout else "pca-cor"
    return Finding(
        "lost_columns",
        f"The cut follows the columns' units: {names[variances.argmax()]} has {variances.max() / variances.sum():.1%} "
        f"of the variance, and most is lost of {some_of([names[place] for place in np.flatnonzero(lost)], 5)}. "
        f"If the units differ, {keyword_and_flag('method', method)} gives each column the same weight.",
    )


def _already_white(fit: Fit) -> Finding | None:
    # Sampling alone spreads equal eigenvalues between the Marchenko-Pastur edges, (1 +- root)^2.
    root = 0.0 if fit._options.shrinkage else np.sqrt(fit.rank / fit.n_samples)
    spread = fit.eigenvalues[0] / fit.eigenvalues[fit.rank - 1]
    if fit.rank < 2 or root > 0.5 or spread > 1.25 * ((1 + root) / (1 - root)) ** 2:
        return None
    return Finding(
        "already_white",
        f"The input is already close to white: its largest eigenvalue is only {spread:.2f} times its smallest. "
        "Whitening will do little more than rescale it.",
    )


def _variances_along(fit: Fit, mixes: Array) -> Array:
    """(rank, mixes): the variance that each component gives each mix of channels, a row of `mixes`."""
    vectors = fit.basis.eigenvectors * fit.basis.scale
    mixed = (vectors.reshape(-1, mixes.shape[1]) @ mixes.T).reshape(fit.rank, -1, len(mixes))
    if mixed.shape[1] > 1:
        # A patch's mean is so strong that it is always kept, and would hide the loss of all detail.
        # But a small patch's mean color is about all the detail that color has in a photograph.
        mixed -= mixed.mean(axis=1, keepdims=True) * ((mixes.sum(axis=1) != 0) | (mixed.shape[1] >= 64))
    variances: Array = np.einsum("cpm,cpm->cm", mixed, mixed) * fit.eigenvalues[: fit.rank, None]
    return variances
