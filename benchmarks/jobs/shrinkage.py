"""How close to 1 the components' variances come on new data, after a fit on few samples."""

import time
from dataclasses import dataclass

import numpy as np
from sklearn.covariance import OAS, LedoitWolf

import patchwhite as pw

SAMPLES_PER_DIMENSION = (0.5, 1, 2, 10)
DRAWS, NEW_ROWS = 3, 40_000


def shrunk(rows):
    return pw.fit_matrix(rows, shrinkage=True)


def peer(estimator):
    """Its whitening needs the eigenvectors too."""

    def fit(rows):
        covariance = estimator(store_precision=False).fit(rows).covariance_
        np.linalg.eigh(covariance)
        return covariance

    return fit


PEERS = {"LedoitWolf": peer(LedoitWolf), "OAS": peer(OAS)}


@dataclass
class Comparison:
    job: str
    samples: list[np.ndarray]
    new_covariance: np.ndarray

    def run(self):
        contenders = {"patchwhite": shrunk, "plain": pw.fit_matrix} | PEERS
        seconds, misses = dict.fromkeys(contenders, np.inf), []
        for rows in self.samples:
            fits = {}
            for name, contender in contenders.items():
                start = time.perf_counter()
                fits[name] = contender(rows)
                seconds[name] = min(seconds[name], time.perf_counter() - start)
            misses.append(self._misses(fits))
        means = {name: np.mean([each[name] for each in misses]) for name in contenders}
        return {"job": self.job, "ours": seconds["patchwhite"], "seconds": seconds, "misses": means}

    def _misses(self, fits):
        """The root mean square log of the variances. All contenders keep the sample's eigenvectors."""
        model = fits["patchwhite"]
        vectors = model.components
        assumed = {name: np.vecdot(vectors @ fits[name], vectors) for name in PEERS}
        assumed |= {name: fits[name].eigenvalues[: model.rank] for name in ("patchwhite", "plain")}
        true = np.vecdot(vectors @ self.new_covariance, vectors)
        with np.errstate(divide="ignore"):
            return {name: np.sqrt(np.mean(np.log(true / each) ** 2)) for name, each in assumed.items()}


def simulated(eigenvalues, count):
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.standard_normal((len(eigenvalues),) * 2))[0]
    return random.standard_normal((count, len(eigenvalues))) * np.sqrt(eigenvalues) @ rotation


def populations(inputs):
    """Each has rows enough for the samples and for the new data, in a random order."""

    def crops(**settings):
        drawn = pw.sample(inputs.data / "photos/bsds", count=2 * NEW_ROWS, shuffle=True, **settings)
        return drawn.patches.astype(np.float64)

    yield "32x32 gray thumbnails", crops(patch_size=32, downscale=4)
    yield "16x16 RGB crops", crops(patch_size=16, color="rgb")
    yield "16x16 gray patches", pw.remove_mean(crops(patch_size=16))
    yield "Gaussian, eigenvalues 1/k", simulated(1 / np.arange(1, 257), 2 * NEW_ROWS)
    yield "Gaussian, 10 strong directions", simulated(np.where(np.arange(256) < 10, 50, 1), 2 * NEW_ROWS)


def comparisons(inputs):
    for name, rows in populations(inputs):
        width, new_covariance = rows.shape[1], np.cov(rows[-NEW_ROWS:].T)
        for share in SAMPLES_PER_DIMENSION:
            count = int(share * width)
            yield Comparison(f"{name}, {count:,} x {width:,}", np.split(rows[: DRAWS * count], DRAWS), new_covariance)
