"""What is done with a model, and the layers over it."""

import kornia
import numpy as np
import torch
from scipy.stats import multivariate_normal
from sklearn.preprocessing import scale

import patchwhite as pw
from benchmarks import peers
from benchmarks.agreement import fitted
from benchmarks.race import Race
from patchwhite.sklearn import PatchNormalizer
from patchwhite.torch import Whiten, WhiteningConv2d, WhitenPatches


def races(inputs):
    for side in (16, 48):
        yield from handling(pw.fit(inputs.gray, patch_size=side, count=20_000), inputs.scratch)
    model, x = pw.fit(inputs.gray), pw.sample(inputs.gray, count=500_000).patches
    for rows in (x, x[:1000]):
        others = {
            "scikit-learn": lambda rows=rows: scale(rows, axis=1, with_std=False),
            "script": lambda rows=rows: rows - rows.mean(axis=1, keepdims=True),
        }
        yield Race(f"PatchNormalizer, {len(rows):,} x 256", lambda rows=rows: PatchNormalizer().transform(rows), others)
    whole = model.replace(variance=1.0)
    density = multivariate_normal(whole.mean, whole.dewhitening @ whole.dewhitening.T, allow_singular=True)
    others = {"SciPy": lambda: density.logpdf(peers.normalize(x[:200_000].astype(float)))}
    yield Race("score_samples, 200k", lambda: whole.score_samples(x[:200_000]), others)
    yield Race(
        "the five functions, 500k 16x16",
        lambda: five_functions(x),
        {"script": lambda: peers.script(x.copy())},
        same_rows=True,
    )
    yield from layers(inputs, model, x)


def five_functions(x):
    rows = pw.remove_mean(x)
    basis = pw.pca(rows)
    return fitted(pw.zca(rows, basis), basis.eigenvalues)


def handling(model, scratch):
    path, size = scratch / "model.npz", f"d = {len(model.mean):,}"
    model.save(path)
    arrays = loaded(path)
    yield Race(f"save, {size}", lambda: model.save(path), baselines={"np.savez": lambda: np.savez(path, **arrays)})
    yield Race(f"load, {size}", lambda: pw.load(path), baselines={"np.load": lambda: loaded(path)})
    solving = {"eigh": lambda: np.linalg.eigh(arrays["scatter"])}
    yield Race(f"replace, {size}", lambda: model.replace(variance=0.9).whitening, baselines=solving)
    yield Race(f"merge of 8, {size}", lambda: pw.merge([model] * 8).whitening, baselines=solving)


def loaded(path):
    with np.load(path) as archive:
        return dict(archive)


def layers(inputs, model, x):
    batches = torch.from_numpy(x[:200_000]).reshape(-1, 1, 16, 16).split(500)
    ours, theirs = Whiten(model), kornia.enhance.ZCAWhitening().fit(torch.cat(batches))
    others = {"kornia": lambda: [theirs(each - each.mean((1, 2, 3), keepdim=True)) for each in batches]}
    yield Race("torch Whiten, 400 batches of 500", lambda: [ours(each) for each in batches], others)

    first = pw.fit(inputs.stack, config="first-layer")
    images = (torch.from_numpy(inputs.stack[:10_240]).permute(0, 3, 1, 2) / 255).contiguous().split(256)
    weights = [torch.from_numpy(each) for each in first.conv_weights()]
    plain = {"conv2d": lambda: [torch.nn.functional.conv2d(each, *weights) for each in images]}
    for layer in (WhiteningConv2d(first), WhitenPatches(first)):
        job = f"torch {type(layer).__name__}, 40 batches of 256 CIFAR-sized images"
        yield Race(job, lambda layer=layer: [layer(each) for each in images], baselines=plain)
