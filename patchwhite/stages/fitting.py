"""The one way from moments to a whitening. Every kind of fit differs only in how it gets its moments."""

import numpy as np

from patchwhite.arrays import Array
from patchwhite.errors import PatchwhiteError
from patchwhite.settings import Settings
from patchwhite.stages.spectrum import EPS64, Rounding, Spectrum, decompose, kept_range
from patchwhite.stages.whitening import Evidence, Whitening, added_variance, normalizer_for
from patchwhite.threads import algebra_threads

UNEVEN = 1e4  # the ratio of two columns' variances from which precision is checked


def fit_whitening(evidence: Evidence, settings: Settings, spectrum: Spectrum | None = None) -> Whitening:
    """Run PCA, unless its `spectrum` is known, then make the cut and build the two matrices."""
    with algebra_threads(len(evidence.moments.mean)):
        spectrum = spectrum or _spectrum(evidence, settings, settings["method"].endswith("-cor"))
        if not spectrum.rank:
            raise PatchwhiteError(_no_variance(evidence))
        if evidence.shape is None:
            _check_scales(evidence, settings, spectrum)
        build = _cholesky if settings["method"] == "cholesky" else _from_eigenvectors
        return Whitening(settings, evidence, spectrum, *build(spectrum, settings))


def covariance_of(evidence: Evidence, settings: Settings) -> Array:
    moments, ddof = evidence.moments, settings["ddof"]
    if moments.count <= ddof:
        raise PatchwhiteError(f"ddof is {ddof}, so the fit needs more than {moments.count} sample(s)")
    about_zero = 0 if settings["center"] else np.outer(moments.mean, moments.count * moments.mean)
    covariance = (moments.scatter + about_zero) / (moments.count - ddof)
    # Mean removal makes exact null directions. Projecting clears the rounding out of them.
    return normalizer_for(settings, evidence.shape).fold_both_sides(covariance)


def _spectrum(evidence: Evidence, settings: Settings, standardize: bool) -> Spectrum:
    moments = evidence.moments
    power = moments.scatter.diagonal() / moments.count + moments.mean**2
    if evidence.shape and settings["contrast"] is None:
        # The values were rounded while they still had their patch's mean in them.
        power = power + evidence.level.typical**2 * (settings["remove_mean"] != "none")
    products = float(np.finfo(settings["dtype"]).eps) if evidence.shape else EPS64
    rounding = Rounding(products, evidence.precision**2 * power)
    most = moments.count - settings["center"]
    return decompose(covariance_of(evidence, settings), rounding, most, standardize=standardize)


def _from_eigenvectors(spectrum: Spectrum, settings: Settings) -> tuple[Array, Array]:
    kept = kept_range(spectrum, settings)
    basis = spectrum.eigenvectors[kept]
    spread = np.sqrt(spectrum.eigenvalues[kept] + added_variance(spectrum, settings))
    if settings["method"].startswith("pca"):
        forward, back = basis / spread[:, None], basis.T * spread
    else:
        # As a matrix times its own transpose, ZCA is exactly symmetric and takes half the work.
        shrunk, grown = basis / np.sqrt(spread)[:, None], basis * np.sqrt(spread)[:, None]
        forward, back = shrunk.T @ shrunk, grown.T @ grown
    return forward / spectrum.scale, back * spectrum.scale[:, None]


def _cholesky(spectrum: Spectrum, settings: Settings) -> tuple[Array, Array]:
    size, basis = len(spectrum.eigenvalues), spectrum.eigenvectors
    epsilon = added_variance(spectrum, settings)
    if spectrum.rank < size and epsilon <= size * EPS64 * spectrum.eigenvalues[0]:
        raise PatchwhiteError(
            f"method 'cholesky' needs full rank, but the data have rank {spectrum.rank} of {size} "
            "(removing the patch mean always costs one): set epsilon or relative_epsilon, or use 'zca'"
        )
    covariance = (basis.T * spectrum.eigenvalues[: spectrum.rank]) @ basis
    lower = np.linalg.cholesky(covariance + epsilon * np.eye(size))
    inverse = np.tril(np.linalg.inv(lower))
    if spectrum.rank == size:
        return inverse, lower
    varying = basis.T @ basis
    return inverse @ varying, varying @ lower


def _check_scales(evidence: Evidence, settings: Settings, spectrum: Spectrum) -> None:
    """Refuse a matrix whose small columns drown in the rounding of its large ones."""
    variances = evidence.moments.scatter.diagonal()
    variances = variances[variances > 0]
    if settings["method"].endswith("-cor") or not len(variances):
        return
    if variances.max() < UNEVEN * variances.min():
        return
    kept, epsilon = kept_range(spectrum, settings), added_variance(spectrum, settings)
    wanted = settings["components"] or (len(spectrum.eigenvalues) if settings["variance"] == 1 else 0)
    lost = not epsilon and spectrum.rank < min(wanted, _spectrum(evidence, settings, True).rank)

    values, basis = spectrum.eigenvalues[kept], spectrum.eigenvectors[kept]
    gains = (values + epsilon) ** -0.5
    errors = (basis @ covariance_of(evidence, settings) @ basis.T - np.diag(values)) * np.outer(gains, gains)
    if lost or np.abs(errors).max() > 1e-6:
        raise PatchwhiteError(
            f"the columns' scales differ by a factor of {np.sqrt(variances.max() / variances.min()):.1g}, "
            f"too much for method '{settings['method']}' to whiten accurately: use 'zca-cor' or 'pca-cor', "
            "which standardize each column first"
        )


def _no_variance(evidence: Evidence) -> str:
    if evidence.moments.count == 1:
        return "there is no variance in 1 sample: a fit needs at least two"
    if evidence.shape:
        return (
            "there is no variance to whiten: after normalizing, every patch is the same. "
            "Check that the images are not constant, and that patch_size is above 1"
        )
    return "there is no variance to whiten: every row is the same"
