"""Plain matrices, the estimators, and a model applied to cut patches."""

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA

import patchwhite as pw
from benchmarks import peers
from benchmarks.agreement import Fitted, fitted
from benchmarks.inputs import correlated
from benchmarks.limits import limit
from benchmarks.race import Race
from patchwhite.sklearn import Whitener


def races(inputs):
    yield from fits()
    yield from wide_fits(inputs)
    yield from transforms(inputs)


def pca(x, keep=None, solver="covariance_eigh"):
    estimator = PCA(keep, whiten=True, svd_solver=solver)
    return Fitted(estimator.fit_transform(x), estimator.explained_variance_ratio_)


def fit_and_transform(x, **settings):
    model = pw.fit_matrix(x, **settings)
    return fitted(model.transform(x), model.eigenvalues)


def whitener(x, **settings):
    estimator = Whitener("pca", **settings)
    return Fitted(estimator.fit_transform(x), estimator.explained_variance_ratio_)


def in_batches(estimator, x, size):
    for start in range(0, len(x), size):
        estimator.partial_fit(x[start : start + size])
    return Fitted(estimator.transform(x[:10_000]), estimator.explained_variance_ratio_)


def race(job, ours, theirs, fastest=None, runs=3):
    return Race(job, ours, {"scikit-learn": theirs}, fastest, runs=runs, same_rows=True)


def fits():
    x = correlated(10**6, 100, np.float64)
    fastest = limit(pw.fit_matrix(x), len(x), dtype=np.float64, fit=np.float64)
    yield race("fit_matrix and transform, 1M x 100 float64", lambda: fit_and_transform(x), lambda: pca(x), fastest)
    x = correlated(10**6, 256, np.float32)
    job, fastest = "Whitener, 1M x 256 float32, 99% cut", limit(pw.fit_matrix(x, method="pca", variance=0.99), len(x))
    yield race(job, lambda: whitener(x, variance=0.99), lambda: pca(x, 0.99), fastest)
    x = x[:200_000]
    others = {"IncrementalPCA": lambda: in_batches(IncrementalPCA(whiten=True), x, 5000)}
    job = "partial_fit, 40 batches of 5,000 x 256"
    yield Race(job, lambda: in_batches(Whitener(), x, 5000), others, runs=1, same_rows=True)
    x = correlated(20_000, 768, np.float32)
    fastest = limit(pw.fit_matrix(x, method="pca"), len(x))
    yield race("Whitener, 20,000 x 768 float32", lambda: whitener(x), lambda: pca(x), fastest)
    x = correlated(1000, 10, np.float64)
    yield race("fit_matrix and transform, 1,000 x 10 (small)", lambda: fit_and_transform(x), lambda: pca(x), runs=15)


def wide_fits(inputs):
    for dtype in ("float64", "float32"):
        x = (inputs.tiles(400, 64)[..., 1].reshape(400, -1) / 255).astype(dtype)
        job = f"Whitener, 400 x 4,096 {dtype} to 100 components"
        yield race(job, lambda x=x: whitener(x, components=100), lambda x=x: pca(x, 100, "full"))
    x = correlated(100, 2000, np.float64)
    job = "fit_matrix and transform, 100 x 2,000, ZCA"
    yield Race(job, lambda: fit_and_transform(x), {"script": lambda: peers.wide_zca(x.copy())}, same_rows=True)
    images = inputs.tiles(500, 64)
    others = {"script": lambda: peers.wide_zca(images.reshape(500, -1).astype(np.float32), 0.1)}
    job = "whole-image ZCA of 500 64x64 RGB images"
    yield Race(job, lambda: pw.run(images, config="whole-image", patch_size=64), others, same_rows=True)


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
