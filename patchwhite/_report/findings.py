"""What silently spoils a fit, each with its remedy.

These run for every job. So each looks at what is at hand, and reads images again only to confirm a suspicion.
"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import some_of
from patchwhite._preprocessing.scale import pixel_type
from patchwhite._report.diagnostics import variances_along
from patchwhite.settings import nonlinear_steps

if TYPE_CHECKING:
    from patchwhite._engine.passes import Job
    from patchwhite.model import Model

SAMPLES_PER_DIMENSION = 10
DOMINANT = 10  # times the others' variance; among ordinary photographs, the busiest has about 5
FAR = 20  # times the spread of the other pixels
# How the findings begin under which no verdict may reassure.
TOO_FEW, LITTLE, FILL, ONE_IMAGE = SPOILING = ("Too few", "Little is whitened", "An undeclared fill", "One image")


def setting(name: str, value: object) -> str:
    """As a keyword and as a flag, to be pasted.

    >>> setting("relative_epsilon", 0.1), setting("linear", True)
    ('relative_epsilon=0.1 (--relative-epsilon 0.1)', 'linear=True (--linear)')
    """
    return f"{name}={value!r} (--{name.replace('_', '-')}{'' if value is True else f' {value}'})"


def of_model(model: "Model") -> list[str]:
    checks = (_too_few, _fewer_than_asked, _large_epsilon, _lost_channel, _already_white)
    return [finding for check in checks if (finding := check(model))]


def of_images(job: "Job", model: "Model") -> list[str]:
    # A fill also makes its image dominate, and is the more useful thing to hear.
    fitted_here = job.examples is not None and not job.collection.images.fitted
    spoiled = (_fill(job, model) or _dominant_image(job, model)) if fitted_here else None
    return [finding for finding in (spoiled, _mixed_profiles(job)) if finding]


def enough_patches(model: "Model") -> int:
    """For variances within about 10% of 1 on photographs, as a round number."""
    return int(float(f"{max(400 * len(model.mean), 10 * model.n_samples):.0e}"))


def _too_few(model: "Model") -> str | None:
    count, size = model.n_samples, len(model.mean)
    if count >= SAMPLES_PER_DIMENSION * size:
        return None
    things, remedy = "rows", f"Use {SAMPLES_PER_DIMENSION * size:,} or more"
    if model._statistics.scale:
        things, remedy = "patches", f"Fit with {setting('count', enough_patches(model))}, on more images if need be"
    limit = f"the rank is at most {count - model.settings['center']:,}, and " if count <= size else ""
    fault = f"with {count:,} for {size:,} dimensions, {limit}new data will not come out white"
    return f"{TOO_FEW} {things}: {fault}. {remedy}."


def _fewer_than_asked(model: "Model") -> str | None:
    asked = model.settings["components"]
    if not asked or asked <= model.rank:
        return None
    return f"components is {asked:,}, but only {model.rank:,} directions have any variance, so no more are kept."


def _large_epsilon(model: "Model") -> str | None:
    values = model.eigenvalues[model.basis.kept]
    whitened = np.count_nonzero(values > model.epsilon)
    if 10 * whitened >= len(values):
        return None
    return (
        f"{LITTLE}: epsilon ({model.epsilon:.3g}) is above {len(values) - whitened:,} of the {len(values):,} kept "
        f"eigenvalues. Lower it, or use {setting('relative_epsilon', 0.01)} instead, which suits any scale."
    )


def _mixes(model: "Model") -> dict[str, tuple[float, ...]]:
    """Each channel and, of two or three, the opponent axes."""
    count = (model._statistics.shape or [1])[-1]
    channels = [tuple(row) for row in np.eye(count)]
    if model.settings["color"] == "rgb" and count == 3:
        names = ["the red channel", "the green channel", "the blue channel", "red-green color", "blue-yellow color"]
    else:
        names = [f"band {place + 1}" for place in range(count)]
        names += ["band 1 less band 2 (red-green, in RGB or LMS)", "bands 1 and 2 less band 3 (blue-yellow)"]
    if count == 2:
        names[2] = "the difference of the two bands"
    opponents: dict[int, list[tuple[float, ...]]] = {2: [(1, -1)], 3: [(1, -1, 0), (0.5, 0.5, -1)]}
    return dict(zip(names, channels + opponents.get(count, []), strict=False))


def _lost_channel(model: "Model") -> str | None:
    if model.n_components == model.rank or len(mixes := _mixes(model)) == 1:
        return None
    variances = variances_along(model, np.array(list(mixes.values())))
    totals = variances.sum(axis=0)
    present = totals > 1e-9 * totals.max()
    held = np.cumsum(variances[:, present], axis=0) / totals[present]
    # What skip_components drops was asked for by number, and no larger cut brings it back.
    shares = held[model.basis.kept.stop - 1]
    if not (lost := shares < 0.5).any():
        return None
    names = [f"{name}: {share:.0%} kept" for name, share in zip(np.array([*mixes])[present], shares, strict=True)]
    uneven = totals[: model._normalizer.channels].max() > 100 * totals[: model._normalizer.channels].min()
    needed = int(np.argmax(held[:, lost].min(axis=1) >= 0.9)) + 1
    remedy = f"{setting('components', needed)} in place of this cut keeps at least 90%"
    if model.settings["color"] == "bands" and model._statistics.scale and uneven:
        remedy += f"; if the bands' units differ, use {setting('standardize', True)}"
    return f"The cut loses most of the variance of {some_of(np.array(names)[lost].tolist(), 5)}. {remedy}."


def _already_white(model: "Model") -> str | None:
    # Sampling alone spreads equal eigenvalues between the Marchenko-Pastur edges, (1 +- root)^2.
    root = np.sqrt(model.rank / model.n_samples)
    spread = model.eigenvalues[0] / model.eigenvalues[model.rank - 1]
    if model.rank < 2 or root > 0.5 or spread > 1.25 * ((1 + root) / (1 - root)) ** 2:
        return None
    return (
        f"The input is already close to white: its largest eigenvalue is only {spread:.2f} times its smallest. "
        "Whitening will do little more than rescale it."
    )


def _mixed_profiles(job: "Job") -> str | None:
    catalog = job.collection.catalog
    if job.settings["linear"] or len({layout.profile for layout in catalog.layouts}) < 2:
        return None
    counts: Counter[str | None] = Counter()
    firsts = {layout.profile: layout for layout in reversed(catalog.layouts)}
    for layout, count in zip(catalog.layouts, np.bincount(catalog.kinds, catalog.counts), strict=True):
        counts[layout.profile] += int(count)
    groups = [
        f"{count:,} in {profile or 'sRGB or none'} (as {catalog.first_of(firsts[profile]).name})"
        for profile, count in counts.most_common()
    ]
    return (
        f"The images mix color profiles or gammas, so one value means different light: {some_of(groups)}. "
        f"{setting('linear', True)} decodes each by its own curve; for other primaries, convert them to one profile."
    )


def _fill(job: "Job", model: "Model") -> str | None:
    """A stored value that many pixels of an image have, far from all its others."""
    for image in _may_hold_a_fill(job, model):
        if not (new := job.fresh(np.array([image]), max(64, 2**19 // len(model.mean)))):
            continue
        for values in new.patches.reshape(-1, job.shape[-1]).T:
            for end, extreme in (("low", values.min()), ("high", values.max())):
                # Shrinking and the sum behind gray leave rounding on a constant.
                same = np.isclose(values, extreme, rtol=1e-5, atol=0)
                low, high = _bulk(values[~same])
                if same.mean() > 0.001 and max(low - extreme, extreme - high) > FAR * (high - low) > 0:
                    return _told_fill(job, image, end, float(extreme), float(same.mean()))
    return None


def _may_hold_a_fill(job: "Job", model: "Model") -> Iterator[int]:
    """Only floats and deep integers have room for one, and only they have `ranges`."""
    assert job.examples
    ranges, patches = job.ranges, job.examples.patches
    if not len(ranges) or job.settings["log"]:
        return
    lowest, highest = ranges[ranges["low"].argmin()], ranges[ranges["high"].argmax()]
    if _hides_scale(job):  # so only the values that fills usually have are suspect
        yield from {int(each["image"]) for each, end in ((lowest, "low"), (highest, "high")) if abs(each[end]) >= 999}
        return
    low, high = _bulk(patches[:: -(-len(patches) // 256), :: max(1, patches.shape[1] // 3)].ravel())
    reach = FAR * (high - low)
    if lowest["low"] < low - reach:
        yield int(lowest["image"])
    if highest["high"] > high + reach:
        yield int(highest["image"])
    # A thin fill may slip between the pixels that were looked at, but it shows in the variance.
    moments = model._statistics.moments
    if moments.scatter.trace() / moments.count / len(model.mean) > 4 * (high - low) ** 2 > 0:
        yield from np.unique(ranges["image"])[:: -(-len(ranges) // 64)].tolist()


def _hides_scale(job: "Job") -> bool:
    return bool(nonlinear_steps(job.settings, "read"))


def _bulk(values: Array) -> tuple[float, float]:
    """The range of most values. The two extremes do not count, however many have them."""
    ordered = np.sort(values)
    inner = ordered[(ordered[0] < ordered) & (ordered < ordered[-1])] if len(values) else values
    return (float(inner[len(inner) // 10]), float(inner[-1 - len(inner) // 10])) if len(inner) else (0, 0)


def _told_fill(job: "Job", image: int, end: str, prepared: float, share: float) -> str:
    collection = job.collection
    layout = collection.catalog.image(image)[0].layout
    white = collection.images.reading.whites[pixel_type(layout.dtype, layout.full_scale)]
    seen = float(job.ranges[job.ranges["image"] == image][end][0])
    exact = _hides_scale(job) or np.isclose(seen, prepared, rtol=1e-4)
    value = float(f"{seen * white:.{9 if layout.dtype.itemsize < 8 else 15}g}" if exact else f"{prepared * white:.6g}")
    stored = int(value) if value.is_integer() and abs(value) < 2**53 else value
    name = collection.catalog.name_of(image)
    return (
        f"{FILL}: {100 * share:.2g}% of the sampled pixels of {name} are {stored}, far from all its others, "
        f"and their edges swamp the fit. If they are not data, set {setting('nodata', stored)}."
    )


def _dominant_image(job: "Job", model: "Model") -> str | None:
    image, whole = _may_dominate(job, model), model._statistics.moments
    if image is None or not 0 < (part := job.moments_of(np.array([image]))).count < whole.count:
        return None
    about_mean = part.scatter.trace() + part.count * np.sum((part.mean - whole.mean) ** 2)
    share = min(1, float(about_mean / whole.scatter.trace()))
    if share <= 0.5 or share * (whole.count - part.count) < DOMINANT * (1 - share) * part.count:
        return None
    remedy = (
        "" if job.settings["standardize"] else f", or give each the same weight with {setting('standardize', True)}"
    )
    return (
        f"{ONE_IMAGE} supplies {share:.0%} of the variance, from {100 * part.count / whole.count:.2g}% of the patches: "
        f"{job.collection.catalog.name_of(image)}. Check the images' scales; leave this one out{remedy}."
    )


def _may_dominate(job: "Job", model: "Model") -> int | None:
    assert job.examples
    if job.collection.catalog.n_images < 2:
        return None
    some = slice(None, None, -(-len(job.examples.patches) // 1024))
    rows, owners = job.normalizer(job.examples.patches[some]), job.examples.positions[some, 0]
    moments = model._statistics.moments
    if len(splits := job.collection.splits) > 1:
        fitted = np.isin(owners, splits["train"])
        rows, owners = rows[fitted], owners[fitted]
    rows = rows - moments.mean.astype(rows.dtype)
    energies = np.vecdot(rows, rows)
    if len(job.ranges) and 4 * energies.sum() * moments.count < moments.scatter.trace() * len(rows):
        # No example came from where the variance is.
        return int(job.ranges["image"][np.argmax(job.ranges["high"] - job.ranges["low"])])
    totals = np.bincount(owners, energies, 1)
    image = int(totals.argmax())
    own, rest, count = totals[image], totals.sum() - totals[image], np.count_nonzero(owners == image)
    return image if own > 0.7 * rest and own * (len(rows) - count) > 0.7 * DOMINANT * rest * count else None
