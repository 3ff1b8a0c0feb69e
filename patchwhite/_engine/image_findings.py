"""What in a job's images silently spoils its fit.

These run for every job. So each looks at what is at hand, and reads images again only to confirm a suspicion.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine.job import Job
from patchwhite._engine.passes import Sampled
from patchwhite._engine.rereading import fresh_patches, moments_of
from patchwhite._errors import some_of
from patchwhite._findings import Finding, keyword_and_flag
from patchwhite._fitting import Fit
from patchwhite._inputs.catalog import Catalog
from patchwhite._moments import Moments
from patchwhite._preprocessing.image_steps import Standardize
from patchwhite._preprocessing.pixel_steps import LinearLight, Log
from patchwhite._preprocessing.scale import pixel_type
from patchwhite._preprocessing.step import nonlinear

DOMINANT = 10  # times the others' variance; among ordinary photographs, the busiest has about 5
FAR = 20  # times the spread of the other pixels
UNKNOWN_IMAGES = (
    "The model's split knows none of these images by its name or its pixels. If they are the model's own in another "
    "form and order, some that it was fitted on are now held out: give them as they were given to the fit."
)


def findings_of_images(job: Job, sampled: Sampled, fit: Fit) -> list[Finding]:
    findings = []
    if not job.reader.fitted:
        # A fill also makes its image dominate, and is the more useful thing to hear.
        findings.append(_fill(job, sampled, fit) or _dominant_image(job, sampled, fit))
    if not job.catalog.is_recognized:
        findings.append(Finding("unknown_images", UNKNOWN_IMAGES))
    if not job.preprocessing.find(LinearLight):
        findings.append(_mixed_profiles(job.catalog))
    return [finding for finding in findings if finding]


def _mixed_profiles(catalog: Catalog) -> Finding | None:
    if len({layout.profile for layout in catalog.layouts}) < 2:
        return None
    counts: Counter[str | None] = Counter()
    firsts = {layout.profile: layout for layout in reversed(catalog.layouts)}
    for layout, count in zip(catalog.layouts, np.bincount(catalog.kinds, catalog.counts), strict=True):
        counts[layout.profile] += int(count)
    groups = [
        f"{count:,} in {profile or 'sRGB or none'} (as {catalog.first_of(firsts[profile]).name})"
        for profile, count in counts.most_common()
    ]
    return Finding(
        "mixed_profiles",
        f"The images mix color profiles or gammas, so one value means different light: {some_of(groups)}. "
        f"{keyword_and_flag('linear', True)} decodes each by its own curve; for other primaries, "
        "convert them to one profile.",
    )


def _fill(job: Job, sampled: Sampled, fit: Fit) -> Finding | None:
    """The finding of a stored value that many pixels of an image have, far from all its others."""
    for image in _may_hold_a_fill(job, sampled, fit._statistics.moments):
        new = fresh_patches(job, np.array([image]), max(64, 2**19 // job.sampler.width))
        if new is None:
            continue
        for values in new.patches.reshape(-1, job.reader.channels).T:
            for end, extreme in (("low", values.min()), ("high", values.max())):
                # Shrinking and the sum behind gray leave rounding on a constant.
                same = np.isclose(values, extreme, rtol=1e-5, atol=0)
                low, high = _bulk(values[~same])
                if same.mean() > 0.001 and max(low - extreme, extreme - high) > FAR * (high - low) > 0:
                    seen = float(sampled.ranges[sampled.ranges["image"] == image][end][0])
                    return _fill_finding(job, image, seen, float(extreme), float(same.mean()))
    return None


def _may_hold_a_fill(job: Job, sampled: Sampled, moments: Moments) -> Iterator[int]:
    """The images to look at. Only floats and deep integers have room for a fill, and only they have ranges."""
    ranges, patches = sampled.ranges, sampled.examples.patches
    if not len(ranges) or job.preprocessing.find(Log):
        return
    lowest, highest = ranges[ranges["low"].argmin()], ranges[ranges["high"].argmax()]
    if nonlinear(job.preprocessing.reading):
        # Such steps hide the scale, so only the values that fills usually have are suspect.
        yield from {int(each["image"]) for each, end in ((lowest, "low"), (highest, "high")) if abs(each[end]) >= 999}
        return
    low, high = _bulk(patches[:: -(-len(patches) // 256), :: max(1, patches.shape[1] // 3)].ravel())
    reach = FAR * (high - low)
    if lowest["low"] < low - reach:
        yield int(lowest["image"])
    if highest["high"] > high + reach:
        yield int(highest["image"])
    # A thin fill may slip between the pixels that were looked at, but it shows in the variance.
    if moments.scatter.trace() / moments.count / len(moments.mean) > 4 * (high - low) ** 2 > 0:
        yield from np.unique(ranges["image"])[:: -(-len(ranges) // 64)].tolist()


def _bulk(values: Array) -> tuple[float, float]:
    """The range of most values. The two extremes do not count, however many have them."""
    ordered = np.sort(values)
    inner = ordered[(ordered[0] < ordered) & (ordered < ordered[-1])] if len(values) else values
    return (float(inner[len(inner) // 10]), float(inner[-1 - len(inner) // 10])) if len(inner) else (0, 0)


def _fill_finding(job: Job, image: int, seen: float, prepared: float, share: float) -> Finding:
    """`seen` is the extreme of the image's range, and `prepared` that of its patches."""
    layout = job.catalog.image(image)[0].layout
    full_scale = job.reader.full_scales[pixel_type(layout.dtype, layout.full_scale)]
    if nonlinear(job.preprocessing.reading) or np.isclose(seen, prepared, rtol=1e-4):
        digits = 9 if layout.dtype.itemsize < 8 else 15
        value = float(f"{seen * full_scale:.{digits}g}")
    else:
        value = float(f"{prepared * full_scale:.6g}")
    stored = int(value) if value.is_integer() and abs(value) < 2**53 else value
    return Finding(
        "undeclared_fill",
        f"An undeclared fill: {100 * share:.2g}% of the sampled pixels of {job.catalog.name_of(image)} are {stored}, "
        "far from all its others, and their edges swamp the fit. "
        f"If they are not data, set {keyword_and_flag('nodata', stored)}.",
    )


def _dominant_image(job: Job, sampled: Sampled, fit: Fit) -> Finding | None:
    whole = fit._statistics.moments
    image = _may_dominate(job, sampled, whole)
    if image is None:
        return None
    part = moments_of(job, sampled, image)
    if not 0 < part.count < whole.count:
        return None
    about_mean = part.scatter.trace() + part.count * np.sum((part.mean - whole.mean) ** 2)
    share = min(1, float(about_mean / whole.scatter.trace()))
    if share <= 0.5 or share * (whole.count - part.count) < DOMINANT * (1 - share) * part.count:
        return None
    remedy = "leave this one out"
    if not job.preprocessing.find(Standardize):
        remedy += f", or give each the same weight with {keyword_and_flag('standardize', True)}"
    return Finding(
        "dominant_image",
        f"One image supplies {share:.0%} of the variance, from {100 * part.count / whole.count:.2g}% of the patches: "
        f"{job.catalog.name_of(image)}. Check the images' scales; {remedy}.",
    )


def _may_dominate(job: Job, sampled: Sampled, moments: Moments) -> int | None:
    """The image that seems to, by the examples."""
    if job.catalog.n_images < 2:
        return None
    some = slice(None, None, -(-len(sampled.examples.patches) // 1024))
    rows, owners = job.preprocessing.normalize(sampled.examples.patches[some]), sampled.examples.positions[some, 0]
    if job.is_split:
        fitted = np.isin(owners, job.splits()["train"])
        rows, owners = rows[fitted], owners[fitted]
    rows = rows - moments.mean.astype(rows.dtype)
    energies = np.vecdot(rows, rows)
    if len(sampled.ranges) and 4 * energies.sum() * moments.count < moments.scatter.trace() * len(rows):
        # No example came from where the variance is.
        widest = np.argmax(sampled.ranges["high"] - sampled.ranges["low"])
        return int(sampled.ranges["image"][widest])
    totals = np.bincount(owners, energies, 1)
    image = int(totals.argmax())
    own, rest, count = totals[image], totals.sum() - totals[image], np.count_nonzero(owners == image)
    return image if own > 0.7 * rest and own * (len(rows) - count) > 0.7 * DOMINANT * rest * count else None
