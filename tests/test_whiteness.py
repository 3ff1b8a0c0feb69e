"""Whiteness, the folds that it is estimated from, and what the report says of it."""

import html
import json
import pickle
import re

import numpy as np
import pytest
from helpers import METHODS, close, covariance, cut, every_patch, gray, refused, remedy_in, scenes, without_mean
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite import _whiteness
from patchwhite._engine import passes, plan
from patchwhite._findings import Finding
from patchwhite._inputs.batch import Batch
from patchwhite._moments import Moments, folds
from patchwhite._options import open_job
from patchwhite._report import patches as report
from patchwhite._report import verdict
from patchwhite._resolving import resolve
from patchwhite._whiteness import measure


def with_covariance(matrix, count=20_000, seed=0):
    """Rows whose covariance is exactly this."""
    rows = np.random.default_rng(seed).standard_normal((count, len(matrix)))
    return np.linalg.qr(rows - rows.mean(axis=0))[0] * count**0.5 @ np.linalg.cholesky(matrix).T


def error_on(model, rows):
    """Of so many normalized rows that noise does not count."""
    white = (rows - model.mean) @ model.components.T * model.gains
    variances = np.linalg.eigvalsh(white.T @ white)
    return np.std(variances / variances.mean())


@pytest.fixture(scope="module")
def unit():
    """A model that only rotates."""
    return pw.fit_matrix(with_covariance(np.eye(8)))


@pytest.fixture(scope="module")
def usual():
    return pw.fit(scenes(0, 12), patch_size=8, count=30_000)


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """Runs with a report whose charts are not rendered. Gives the result, and the page's text by id."""
    monkeypatch.setattr(report, "pixels_of", lambda figure: np.zeros((1, 1), np.uint8))

    def run(images, job=pw.run, **settings):
        result = job(images, out=tmp_path, overwrite=True, **{"patch_size": 8} | settings)
        page = (tmp_path / "report.html").read_text("utf-8")
        parts = {"verdict": r'id="verdict">?(.*?)</div>', "white": r'id="white">(.*?)</section>', "all": "<main>(.*)"}
        found = {name: re.search(pattern, page, re.DOTALL)[1] for name, pattern in parts.items()}
        return result, {name: html.unescape(re.sub(r"<[^>]*>", "", part)) for name, part in found.items()}

    return run


# Measured


@pytest.mark.parametrize(
    ("error", "verdict", "limit"),
    [(0.245, "white", 0.25), (0.255, "roughly white", 0.25), (0.495, "roughly white", 0.5), (0.505, "not white", 0.5)],
)
@pytest.mark.parametrize("gain", [1, 1e-3, 40])
def test_each_limit_of_the_error_from_both_sides(unit, error, verdict, limit, gain):
    whiteness = unit.whiteness(with_covariance(gain * np.diag([1 + error, 1 - error] * 4)))
    assert whiteness.verdict == verdict
    close([np.hypot(whiteness.error, whiteness.noise), whiteness.gain / gain], [error, 1])
    assert float(re.search(r"error is ([\d.]+)", whiteness.reason)[1]) == pytest.approx(error, abs=0.006)
    assert str(limit) in whiteness.reason


@pytest.mark.parametrize(
    ("error", "noise", "verdict"),
    [
        (0.25, 0, "white"),
        (0.2501, 0, "roughly white"),
        (0.5, 0, "roughly white"),
        (0.5001, 0, "not white"),
        (0.1, 0.99, "white"),
        (0.1, 1.01, "not checked"),
        (1.99, 2, "not checked"),
        (2.01, 2, "not white"),
    ],
)
def test_at_the_limits_the_reason_agrees_with_the_verdict(error, noise, verdict):
    whiteness = pw.Whiteness(error, noise, np.eye(2), np.ones(2), count=99)
    number = float(re.search(r" is ([\d.]+),", whiteness.reason)[1])
    assert (whiteness.verdict, number) == (verdict, noise if verdict == "not checked" else error)


@pytest.mark.parametrize(
    ("aims", "little"),
    [([0.24] * 2, True), ([0.26] * 2, False), ([0.98] + [1e-6] * 9, True), ([0.981] + [1e-6] * 9, False)],
)
def test_each_limit_of_a_large_epsilon_from_both_sides(aims, little):
    assert _whiteness.epsilon_dominates(np.array(aims)) is little


def test_less_contrast_is_no_less_white(usual):
    dim = pw.sample([0.5 + 0.6 * (image - 0.5) for image in scenes(1, 12)], model=usual, count=20_000)
    whiteness = usual.whiteness(dim)
    assert (whiteness.verdict, whiteness.gain) == ("white", pytest.approx(0.36, abs=0.02))


def test_correlations_count_though_every_variance_is_right(unit):
    correlated = np.kron(np.eye(4), [[1, 0.54], [0.54, 1]])
    whiteness = unit.whiteness(with_covariance(correlated) @ unit.components)
    close(whiteness.covariance, correlated)
    close(whiteness.variances, np.ones(8))
    assert whiteness.verdict == "not white"


def test_the_noise_is_what_a_perfect_model_misses_by_on_heavy_tails(rng):
    def rows(count):
        return rng.standard_normal((count, 40)) * rng.lognormal(0, 0.4, (count, 1))

    perfect = pw.fit_matrix(with_covariance(np.eye(40)))
    samples = [rows(400) for _ in range(30)]
    measured = [perfect.whiteness(each) for each in samples]
    assert np.mean([each.noise for each in measured]) == pytest.approx(
        np.mean([error_on(perfect, each) for each in samples]), rel=0.03
    )
    assert {each.verdict for each in measured} == {"white"}
    assert {perfect.whiteness(rows(count)).verdict for count in (1, 2, 20)} == {"not checked"}


def test_what_cannot_be_measured(usual, unit):
    assert unit.whiteness(np.tile(unit.mean, (99, 1))).verdict == "not checked"
    with refused("no rows"):
        unit.whiteness(np.zeros((0, 8)))
    with refused("row 3, column 0"):
        unit.whiteness(np.pad(np.ones((3, 8)), ((0, 1), (0, 0)), constant_values=np.nan))
    with refused("whitened already"):
        usual.whiteness(pw.run(scenes(0, 1), model=usual, count=9))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("where", ["memory", "npy", "zarr"])
def test_under_a_model_or_a_split_the_rows_are_measured(tmp_path, method, where):
    images = scenes(0, 4) + scenes(1, 4, slope=0.6)
    chosen = {"patch_size": 4, "count": 4000, "split": (0.5, 0.25, 0.25), "shuffle": True}
    on_disk = {} if where == "memory" else {"out": tmp_path, "format": where, "figures": False, "overwrite": True}
    split = pw.run(images, method=method, relative_epsilon=0.05, **chosen, **on_disk)
    test = pw.sample(images, **chosen).splits["test"]
    pairs = [(split.whiteness, split.model.whiteness(test))]
    applied = pw.run(images[4:], model=split.model, count=999, **on_disk)
    pairs.append((applied.whiteness, split.model.whiteness(pw.sample(images[4:], model=split.model, count=999))))
    for ours, expected in pairs:
        close(ours.covariance, expected.covariance, 1e-4)
        close([ours.error, ours.noise, ours.count], [expected.error, expected.noise, expected.count], 1e-4)


def test_of_many_rows_some_from_all_over_are_measured(unit, monkeypatch):
    monkeypatch.setattr(measure, "WINDOW_VALUES", 800)
    white = with_covariance(np.eye(8), 60_000) * np.sqrt(np.linspace(0, 4, 60_000))[:, None]
    whiteness = measure.measure_written(unit, white)
    assert (whiteness.count, whiteness.gain) == (6000, pytest.approx(2, rel=0.05))


# Folds


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(sum), st.integers(1, 12), st.floats(0, 1e3))
def test_pooled_moments_are_those_of_all_rows(sizes, width, offset):
    rows = np.random.default_rng(0).standard_normal((sum(sizes), width)) + offset
    parts = np.split(rows, np.cumsum(sizes)[:-1])
    pooled = Moments.pooled(Moments.of_matrix(part, float) if len(part) else Moments.none() for part in parts)
    close(pooled.mean, rows.mean(axis=0), 1e-9)
    close(np.asarray(pooled.scatter) / pooled.count, covariance(rows), 1e-9)


def folds_of(images, shrinkage=False, **settings):
    with open_job(images, resolve({"patch_size": 3, "dtype": "float64"} | settings)) as job:
        return list(passes.measure(job, 1, shrinkage=shrinkage)[0].moments.folds)


@pytest.mark.parametrize("fit_on", ["sample", "all"])
@pytest.mark.parametrize("side", [12, 60])
@pytest.mark.parametrize("as_bytes", [True, False])
def test_folds_hold_whole_images_dealt_back_and_forth(camera, monkeypatch, fit_on, side, as_bytes):
    monkeypatch.setattr(plan, "SMALLEST_TASK", 500)
    images = [camera[30 * at :, 200:][:side, :side] for at in range(8)]
    found = folds_of(images if as_bytes else list(map(gray, images)), stride=1, fit_on=fit_on)
    assert len(found) == 4
    for at, fold in enumerate(found):
        rows = without_mean(np.concatenate([every_patch(gray(images[each]), 3, 3) for each in (at, 7 - at)]))
        assert fold.count == len(rows)
        close(fold.scatter / fold.count, covariance(rows), 1e-9)


@pytest.mark.parametrize("settings", [{"stride": 1}, {"fit_on": "all"}, {"fit_on": "all", "nodata": -1}])
@pytest.mark.parametrize(("strip", "step"), [((15, 60), (15, 0)), ((4, 150), (0, 150))], ids=["square", "low"])
def test_one_image_is_divided_into_strips(camera, settings, strip, step):
    height, width = np.add(strip, np.multiply(3, step)) + 6
    image = gray(np.tile(camera, 2)[100:, 200:][:height, :width])
    found = folds_of(image, axes="HW", border=2, **settings)
    for at, fold in zip(range(4), found, strict=True):
        places = np.add(list(np.ndindex(1, *strip)), [0, 2 + at * step[0], 2 + at * step[1]])
        rows = without_mean(cut([image], places, 3, 3))
        close(fold.scatter / fold.count, covariance(rows), 1e-9)


def test_wide_patches_keep_two_folds_unless_shrinkage_needs_ten(monkeypatch):
    monkeypatch.setattr(folds, "COSTLY_RANK", 8)
    images = scenes(0, 40, 12)
    assert [fold.count for fold in folds_of(images)] == [3000, 1000]
    assert len(folds_of(images, shrinkage=True)) == 10
    assert pw.run(images, patch_size=3).whiteness.count == 1000


# Estimated


@pytest.mark.parametrize(
    ("n_images", "side", "settings", "verdict"),
    [
        (12, 96, {"count": 30_000}, "white"),
        (12, 96, {"count": 500}, "roughly white"),
        (12, 96, {"count": 150}, "not white"),
        (12, 96, {"count": 150, "shrinkage": True}, "roughly white"),
        (12, 96, {"count": 70, "fit_on": "all"}, "white"),
        (12, 96, {"count": 500, "skip_components": 5, "method": "pca", "center": False}, "roughly white"),
        (900, 10, {"count": 5000}, "white"),
        (1, 256, {"count": 30_000}, "white"),
        (1, 256, {"count": 150}, "not white"),
        (1, 256, {"count": 70, "fit_on": "all"}, "white"),
    ],
    ids=str,
)
def test_the_estimate_is_the_error_on_other_images(n_images, side, settings, verdict):
    images = scenes(0, n_images + max(6, 400_000 // side**2), side)
    result = pw.run(images[:n_images], patch_size=8, **settings)
    others = pw.sample(images[n_images:], patch_size=8, count=30_000)
    error, whiteness = error_on(result.model, without_mean(others.patches)), result.whiteness
    assert (whiteness.verdict, whiteness.error) == (verdict, pytest.approx(error, abs=0.05, rel=0.2))
    assert whiteness.gain == pytest.approx(result.model.whiteness(others).gain, rel=0.15)


@pytest.mark.parametrize(("n_images", "count"), [(6, 20_000), (24, 2500), (24, 30_000)])
def test_the_estimate_holds_for_photographs(data, n_images, count):
    """On average: of so few images, a set may be more alike, or less typical, than anything in it shows."""
    files = sorted((data / "photos/bsds").glob("*.jpg"))
    everything = pw.sample(files, count=10_000)
    n_sets = len(files) // n_images
    results = [pw.run(files[first::n_sets][:n_images], count=count) for first in range(n_sets)]
    error = np.mean([result.model.whiteness(everything).error for result in results])
    assert np.mean([result.whiteness.error for result in results]) == pytest.approx(error, abs=0.05, rel=0.2)


@pytest.mark.parametrize("contrast", [0, 0.1])
def test_a_faint_image_does_not_decide_the_verdict(contrast):
    images = [0.5 + contrast * (stripes([1, 1], scenes(1, 1))[0] - 0.5), *scenes(0, 5)]
    assert pw.run(images, patch_size=8, count=20_000).whiteness.error < 0.15


def stripes(direction, images):
    return [image + 0.2 * np.sin(1.9 * np.tensordot(direction, np.indices(image.shape), 1)) for image in images]


@pytest.mark.parametrize("joined", [list, np.vstack])
def test_a_fold_is_new_to_the_fit_that_whitens_it(joined):
    """Each part has stripes of its own, which only a fit that saw them can whiten."""
    parts = [stripes(each, scenes(at, 1))[0] for at, each in enumerate([[1, 0], [0, 1], [1, 1], [1, -1]])]
    assert pw.run(joined(parts), patch_size=8, count=20_000).whiteness.verdict == "not white"


def test_the_frames_of_a_still_scene_are_not_new_to_each_other(rng):
    scene = np.vstack([stripes(each, scenes(0, 1, 24))[0] for each in [[1, 0], [0, 1], [1, 1], [1, -1]]])
    clip = scene + 0.01 * rng.standard_normal((20, *scene.shape))
    assert pw.run(clip, axes="THW", patch_size=(2, 6, 6), count=10_000).whiteness.verdict == "not white"


@pytest.mark.parametrize("shrinkage", [False, True])
def test_a_tiny_image_beside_a_large_one_is_no_fold(shrinkage):
    result = pw.run([*scenes(0, 1, 256), *scenes(1, 1, 9)], patch_size=8, count=1000, shrinkage=shrinkage)
    error = result.model.whiteness(pw.sample(scenes(2, 4, 256), patch_size=8, count=10_000)).error
    assert result.whiteness.error == pytest.approx(error, rel=0.2)


@pytest.mark.parametrize("shrinkage", [False, True])
@pytest.mark.parametrize("count", [3, 4, 5, 8])
def test_a_handful_of_patches_is_never_called_white(count, shrinkage):
    results = [pw.run(scenes(seed, 8, 32), patch_size=8, count=count, shrinkage=shrinkage) for seed in range(8)]
    assert {result.whiteness.verdict for result in results} <= {"not checked", "not white"}


def test_uneven_contrast_does_not_raise_the_expected_gain():
    assert pw.run([scenes(0, 1)[0], scenes(1, 1)[0] / 4], patch_size=4).whiteness.gain == pytest.approx(1, abs=0.1)


def test_each_split_has_its_own_whiteness():
    result = pw.run(scenes(0, 8), patch_size=4, count=8000, split=(0.625, 0.125, 0.25))
    train, val, test = (part.whiteness for part in result.splits.values())
    assert (train.noise, val.count, test.count, result.whiteness.error) == (0, 1000, 2000, test.error)


def test_images_that_are_sorted_by_class_carry_over():
    images = stripes([1, 0], scenes(0, 40, 32)) + stripes([0, 1], scenes(1, 40, 32))
    assert pw.run(images, patch_size=6, count=20_000).whiteness.error < 0.1


@pytest.mark.parametrize("settings", [{"count": 40, "variance": 1.0}, {"count": 20, "shrinkage": True}])
def test_an_estimate_has_all_components_though_its_folds_have_fewer(settings):
    result = pw.run(scenes(0, 12), patch_size=8, **settings)
    assert result.whiteness.covariance.shape == (result.model.n_components,) * 2
    assert result.whiteness.verdict == "not white"


def test_weak_directions_are_estimated_in_float64_too():
    images = scenes(0, 16, slope=4.5)
    chosen = {"patch_size": 4, "count": 20_000, "variance": 1.0, "remove_mean": "none"}
    result, exact = pw.run(images, **chosen), pw.run(images, dtype="float64", **chosen)
    assert result.model._statistics.rounding.products < 1e-15
    close(result.whiteness.variances, exact.whiteness.variances, 0.01)


def test_too_little_to_divide_is_not_checked():
    whiteness = pw.run(scenes(0, 1, 20), patch_size=8).whiteness
    assert (whiteness.verdict, np.isnan(whiteness.error)) == ("not checked", True)
    assert pw.run([scenes(0, 1)[0], np.full((96, 96), 0.5)], patch_size=4).whiteness.verdict == "not checked"


def test_the_estimate_reads_no_image_and_is_the_same_by_any_way(images, reported, monkeypatch):
    chosen = {"patch_size": 8, "count": 3000}
    in_memory = pickle.dumps(pw.run(images, workers=1, **chosen))
    read, original = [], Batch.read
    monkeypatch.setattr(Batch, "read", lambda *given: read.append(len(given[0].images)) or original(*given))
    result, _ = reported(images, **chosen)
    assert pickle.loads(in_memory).whiteness.error == result.whiteness.error == result.summary["whiteness"]["error"]
    assert sum(read) == 6


# The report


def test_the_page_answers_both_questions_and_repeats_the_verdict(reported, tmp_path):
    result, text = reported(scenes(0, 12), count=150)
    whiteness, figures = result.whiteness, json.loads((tmp_path / "summary.json").read_text())["whiteness"]
    assert "Are these patches white? Yes." in text["verdict"]
    assert f"What will happen to other images? Not white. {whiteness.reason}" in text["verdict"]
    assert f"Not white. {whiteness.reason}" in text["white"]
    assert (figures["gain"], figures["reason"]) == (whiteness.gain, whiteness.reason)
    low, high, mean = map(float, re.search(r"from (\S+) to (\S+), and their mean is (\S+)\.", text["white"]).groups())
    variances = whiteness.variances
    assert [low, high, mean] == pytest.approx([variances.min(), variances.max(), variances.mean()], rel=0.01)
    assert figures["would_help"] == ["patches", "shrinkage"]
    assert "count=" not in text["verdict"]
    cured = pw.run(scenes(0, 12), patch_size=8, count=150, **remedy_in(text["verdict"], "fit_on"))
    assert cured.whiteness.verdict == "white"


@pytest.mark.parametrize(("gain", "told"), [(0.78, True), (0.82, False), (1.23, False), (1.27, True)])
def test_a_notable_gain_is_told(unit, gain, told):
    check = verdict.Check(unit.whiteness(with_covariance(gain * np.eye(8))), "applied", 0.0)
    assert (f"average {gain:.2g} times" in verdict.in_words(check, unit, []).these) is told


@pytest.mark.parametrize(
    ("error", "from_count", "findings", "helps"),
    [
        (0.3, 0.12, [], ["images"]),
        (0.3, 0.13, [], ["images", "patches"]),
        (0.6, 0.19, [], ["images"]),
        (0.6, 0.42, [], ["images", "patches"]),
        (0.6, 0.43, [], ["patches"]),
        (0.6, 0.43, [Finding("dominant_image", "")], []),
    ],
)
def test_the_advice_follows_the_cause(usual, error, from_count, findings, helps):
    check = verdict.Check(pw.Whiteness(error, 0, np.eye(2), np.ones(2), 99), "other images", from_count, 9, True)
    assert verdict.summarize_check(check, usual, findings)["would_help"] == helps


def test_an_unchecked_run_records_no_error(reported, tmp_path):
    reported(scenes(0, 1, 20))
    figures = json.loads((tmp_path / "summary.json").read_text())["whiteness"]
    assert (figures["verdict"], figures["measured_on"], figures["error"]) == ("not checked", "fitted", None)


def test_a_finding_does_not_change_the_grade(reported):
    result, _ = reported(scenes(0, 12), count=600, components=2)
    assert "Too few" in result.summary["findings"][0]
    assert result.summary["whiteness"]["verdict"] == "white"


def test_a_huge_epsilon_is_named_as_the_cause(reported):
    assert pw.run(scenes(0, 6), patch_size=8, relative_epsilon=0.1).whiteness.verdict == "white"
    result, text = reported(scenes(0, 6), epsilon=0.03)
    assert (result.whiteness.verdict, result.summary["whiteness"]["would_help"]) == ("not white", ["epsilon"])
    variances = (result.patches @ result.model.components.T).var(axis=0)
    assert f"white? No. Epsilon is so large that their variances run from {variances.min():.2g}" in text["verdict"]
    assert result.whiteness.error == pytest.approx(variances.std() / variances.mean(), rel=0.02)


@pytest.mark.parametrize("job", [pw.run, pw.fit])
def test_the_test_split_is_what_is_checked(reported, tmp_path, job):
    images = scenes(0, 8)
    held = np.unique(pw.sample(images, patch_size=8, split=(0.75, 0.25), count=99).splits["test"].positions[:, 0])
    reported([image * (1 + (at in held)) for at, image in enumerate(images)], job, split=(0.75, 0.25), count=20_000)
    figures = json.loads((tmp_path / "summary.json").read_text())["whiteness"]
    assert (figures["measured_on"], figures["n_images"], figures["verdict"]) == ("test split", 2, "white")
    assert figures["gain"] == pytest.approx(4, rel=0.1)


def test_an_applied_model_is_blamed_only_for_its_own_fault(reported, usual):
    _, text = reported(scenes(0, 6), model=pw.fit(scenes(0, 6), patch_size=8, count=70), count=3000)
    assert "Are these patches white? Not white." in text["verdict"]
    assert "The fit had only 70 patches" in text["verdict"]
    assert "differ" not in text["verdict"]
    result, text = reported(scenes(1, 6, slope=0.3), model=usual, count=3000)
    assert result.summary["whiteness"]["would_help"] == ["images"]
    assert "These images differ" in text["verdict"]


def test_under_a_model_the_figures_show_the_written_rows_or_say_otherwise(reported, usual, monkeypatch):
    drawn, original = {}, report._charts
    monkeypatch.setattr(report, "_charts", lambda *given: drawn.update(original(*given)) or drawn)
    images = stripes([1, 1], scenes(1, 3))
    result, text = reported(images, model=usual, count=3000)
    close(drawn["covariance"].axes[1].images[0].get_array(), result.patches.T @ result.patches / 3000, 1e-3)
    spectrum, rotated = drawn["spectrum"].axes[0], usual.rotate(pw.sample(images, model=usual, count=3000))
    close(spectrum.lines[-1].get_ydata()[: usual.n_components], np.mean(rotated**2, axis=0))
    assert spectrum.get_title().startswith("Fitted data")
    data = dict(re.findall(r"^ *([A-Z][a-z ]+)\. .*?Data: (.*?)\.$", text["all"], re.MULTILINE | re.DOTALL))
    assert data["Covariance"] == "3,000 of this run's patches"
    for title in ("Spectrum", "Eigenvectors", "Whitening filters"):
        assert data[title] == "the 30,000 patches that the model was fitted on, not this run's"


def test_a_table_has_a_verdict_too(command, rng):
    np.save("a.npy", rng.standard_normal((100, 10)).cumsum(axis=1))
    np.save("b.npy", rng.standard_normal((500, 10)))
    assert "On new rows: roughly white. The error is 0.3" in command("table", "a.npy", "-o", "a")
    np.save("copies.npy", rng.standard_normal((40, 30)).repeat(10, axis=0))
    assert "On new rows: not white" in command("table", "copies.npy", "-o", "copies")
    reason = pw.load("a").whiteness(np.load("b.npy")).reason
    assert f"On these rows: not white. {reason}" in command("table", "b.npy", "-o", "b", "--model", "a")
