"""Plain matrices, the estimators, and a model applied to cut patches."""

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA

import patchwhite as pw
from benchmarks.inputs import correlated
from benchmarks.limits import limit
from benchmarks.race import Race
from patchwhite.sklearn import Whitener


def races(inputs):
    yield from fits()
    yield from transforms(inputs)


def pca(x, variance=None):
    return PCA(variance, whiten=True, svd_solver="covariance_eigh").fit_transform(x)


def in_batches(estimator, x, size):
    for start in range(0, len(x), size):
        estimator.partial_fit(x[start : start + size])
    return estimator.transform(x[:10_000])


def fits():
    x = correlated(10**6, 100, np.float64)
    fastest = limit(pw.fit_matrix(x), len(x), dtype=np.float64, fit=np.float64)
    job = "fit_matrix and transform, 1M x 100 float64"
    yield Race(job, lambda: pw.fit_matrix(x).transform(x), {"scikit-learn": lambda: pca(x)}, fastest)
    x = correlated(10**6, 256, np.float32)
    job, fastest = "Whitener, 1M x 256 float32, 99% cut", limit(pw.fit_matrix(x, method="pca", variance=0.99), len(x))
    yield Race(
        job, lambda: Whitener("pca", variance=0.99).fit_transform(x), {"scikit-learn": lambda: pca(x, 0.99)}, fastest
    )
    x = x[:200_000]
    others = {"IncrementalPCA": lambda: in_batches(IncrementalPCA(whiten=True), x, 5000)}
    yield Race("partial_fit, 40 batches of 5,000 x 256", lambda: in_batches(Whitener(), x, 5000), others, runs=1)
    x = correlated(1000, 10, np.float64)
    job = "fit_matrix and transform, 1,000 x 10 (small)"
    yield Race(job, lambda: pw.fit_matrix(x).transform(x), {"scikit-learn": lambda: pca(x)}, runs=15)


def transforms(inputs):
    model, x = pw.fit(inputs.gray), pw.sample(inputs.gray, count=10**6).patches
    mean, matrix, back = (each.astype(np.float32) for each in (model.mean, model.whitening.T, model.dewhitening.T))
    estimator = PCA(model.n_components, whiten=True).fit(x[::10])

    def script(rows):
        rows = rows - rows.mean(axis=1, keepdims=True)
        rows -= mean
        return rows @ matrix

    def script_back(rows):
        rows = rows @ back
        rows += mean
        return rows

    def one_by_one(transform):
        return lambda: [transform(x[index : index + 1]) for index in range(1000)]

    fastest = limit(model, len(x), fit=None)
    yield Race("transform, 1M 16x16", lambda: model.transform(x), {"script": lambda: script(x)}, fastest)
    others = {"script": one_by_one(script), "scikit-learn": one_by_one(estimator.transform)}
    yield Race("transform, 1 patch, 1,000 times (small)", one_by_one(model.transform), others)
    white = model.transform(x)
    job = "inverse_transform, 1M 16x16"
    yield Race(job, lambda: model.inverse_transform(white), {"script": lambda: script_back(white)}, fastest)
