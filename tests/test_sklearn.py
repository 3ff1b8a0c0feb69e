import numpy as np
import pytest
from helpers import METHODS, close, covariance
from sklearn.decomposition import FastICA, MiniBatchDictionaryLearning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import patchwhite as pw
from patchwhite.sklearn import PatchNormalizer, Whitener


@pytest.mark.parametrize(
    "estimator",
    [Whitener(), Whitener("pca-cor", variance=0.9), PatchNormalizer(), PatchNormalizer(contrast=0.1)],
    ids=str,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("method", METHODS[:4])
def test_batches_of_any_size_equal_one_fit(rng, method):
    x = rng.standard_normal((101, 6)) * np.arange(1, 7) + 100
    whole, batched = Whitener(method, variance=0.8).fit(x), Whitener(method, variance=0.8)
    for batch in np.split(x, [1, 4, 54]):
        batched.partial_fit(batch)
    close(batched.explained_variance_, whole.explained_variance_, 1e-10)
    close(batched.transform(x), whole.transform(x), 1e-10)


def test_a_pipeline_equals_run(cat):
    settings = {"color": "rgb", "patch_size": 4, "count": 3000}
    pipeline = make_pipeline(PatchNormalizer("channel", contrast=0.01, channels=3), Whitener(variance=0.99))
    white = pipeline.fit_transform(pw.sample(cat, **settings).patches)
    assert white.dtype == np.float32
    close(white, pw.run(cat, remove_mean="channel", contrast=0.01, **settings).patches, 1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_normalizer_validates_plain_floats(rng, bad):
    x = rng.random((5, 4))
    with pytest.raises(ValueError, match="expecting 4 features"):
        PatchNormalizer().fit(x).transform(x[:, :3])
    x[3, 2] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        PatchNormalizer("none").transform(x)


def test_feature_names_and_the_inverse(rng):
    x = rng.random((30, 3))
    assert Whitener().fit(x).get_feature_names_out(["a", "b", "c"]).tolist() == ["a", "b", "c"]
    assert Whitener("pca", components=2).fit(x).get_feature_names_out().tolist() == ["whitener0", "whitener1"]
    whitener = Whitener("cholesky").fit(x)
    close(whitener.inverse_transform(whitener.transform(x)), x)


def test_grid_search_finds_the_weak_direction(rng):
    x = rng.standard_normal((200, 3)) * [9, 5, 0.1]
    search = GridSearchCV(make_pipeline(Whitener("pca"), LogisticRegression()), {"whitener__variance": [0.9, 1.0]})
    assert search.fit(x, x[:, 2] > 0).best_params_ == {"whitener__variance": 1.0}


def test_before_ica_and_dictionary_learning(rng):
    sources = rng.laplace(size=(4000, 3))
    x = sources @ rng.random((3, 3))
    found = make_pipeline(Whitener("pca"), FastICA(whiten=False, random_state=0)).fit_transform(x)
    assert (np.abs(np.corrcoef(found.T, sources.T)[:3, 3:]).max(axis=1) > 0.99).all()
    close(covariance(found), np.eye(3))
    learner = MiniBatchDictionaryLearning(4, max_iter=2, random_state=0, transform_algorithm="threshold")
    assert make_pipeline(Whitener(), learner).fit_transform(x[:300]).shape == (300, 4)
