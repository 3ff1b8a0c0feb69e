"""Which patches are drawn."""

from collections import Counter

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import close, cut, refused
from hypothesis import assume, given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite._engine import passes, plan
from patchwhite._engine.rereading import fresh_patches, moments_of
from patchwhite._inputs.batch import Batch
from patchwhite._moments import Moments
from patchwhite._options import open_job
from patchwhite._resolving import resolve

sizes = st.tuples(st.integers(1, 14), st.integers(1, 14))


@pytest.fixture
def three(rng):
    return [rng.random((side, side)) for side in (10, 4, 2)]


@given(st.lists(sizes, min_size=1, max_size=6), st.tuples(st.integers(1, 4), st.integers(1, 4)), st.data())
def test_the_count_is_exact_and_each_row_is_its_position(shapes, patch, data):
    seed, border, workers = (data.draw(st.integers(low, high)) for low, high in [(0, 99), (0, 1), (1, 4)])
    rng = np.random.default_rng(seed)
    images = [rng.random(shape) for shape in shapes]
    masks = [rng.random(shape) > data.draw(st.sampled_from([0, 0.03, 0.3])) for shape in shapes]
    usable = {
        (index, top, left)
        for index, mask in enumerate(masks)
        for top in range(border, mask.shape[0] - border - patch[0] + 1)
        for left in range(border, mask.shape[1] - border - patch[1] + 1)
        if mask[top : top + patch[0], left : left + patch[1]].all()
    }
    assume(usable)
    count = data.draw(st.integers(1, len(usable)))
    settings = {"patch_size": patch, "count": count, "seed": seed, "border": border, "mask": masks, "dtype": "float64"}
    drawn = pw.sample(images, **settings)

    positions = set(map(tuple, drawn.positions.tolist()))
    assert len(positions) == len(drawn) == count
    assert positions <= usable
    assert np.array_equal(drawn.patches, cut(images, drawn.positions, *patch))
    assert (np.diff(drawn.positions[:, 0]) >= 0).all()
    given_by, held_by = Counter(each[0] for each in positions), Counter(each[0] for each in usable)
    assert all(given_by[image] >= max(given_by.values()) - 1 or given_by[image] == held_by[image] for image in held_by)

    with pytest.MonkeyPatch.context() as tiny_tasks:
        for name in ("SMALLEST_TASK", "LARGEST_TASK", "WORK_PER_DECODE"):
            tiny_tasks.setattr(plan, name, 1)
        assert np.array_equal(pw.sample(images, workers=workers, **settings).positions, drawn.positions)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_every_position_is_equally_likely(count):
    image = np.arange(16.0).reshape(4, 4)
    draws = [pw.sample(image, patch_size=2, count=count, seed=seed).patches[:, 0] for seed in range(900)]
    times = Counter(np.concatenate(draws).tolist())
    assert len(times) == 9
    assert all(abs(seen - 100 * count) < 45 for seen in times.values())


def test_what_small_images_cannot_give_comes_from_the_others(three):
    result = pw.run(three, patch_size=3, count=40)
    assert np.bincount(result.positions[:, 0], minlength=3).tolist() == [36, 4, 0]
    assert result.summary["skipped"] == [{"source": "array[2]", "reason": "too small for a patch"}]
    assert len(pw.sample(three, patch_size=3)) == 68
    with refused("only 68 patches exist"):
        pw.sample(three, patch_size=3, count=69)


@pytest.mark.parametrize("hole", ["nan", "inf", "mask", "nodata", "transparent", "masked array"])
def test_one_bad_pixel_leaves_55_positions(rng, hole):
    image, settings, bad = rng.random((10, 10)), {}, np.arange(100).reshape(10, 10) == 55
    if hole == "mask":
        settings = {"mask": ~bad}
    elif hole == "transparent":
        image = np.dstack([image * 255] * 3 + [~bad * 255]).astype(np.uint8)
    elif hole == "masked array":
        image = np.ma.array(image, mask=bad)
    else:
        image[bad], settings = (-9999, {"nodata": -9999}) if hole == "nodata" else (float(hole), {})
    assert len(pw.sample(image, patch_size=3, **settings)) == 55
    assert pw.fit(image, patch_size=3, fit_on="all", **settings).n_samples == 55
    assert np.isfinite(pw.run(image, patch_size=3, log=True, standardize=True, **settings).patches).all()
    with refused("only 55 patches exist"):
        pw.sample(image, patch_size=3, count=70, **settings)


def test_masks_from_files(tmp_path, camera):
    for folder in ("photos/a", "photos/b", "photos/masks/a", "photos/masks/b"):
        (tmp_path / folder).mkdir(parents=True)
    photos, masks, half = tmp_path / "photos", tmp_path / "photos/masks", np.zeros((40, 40), np.uint8)
    half[:20] = 1
    for folder, mask in (("a", half), ("b", half[::-1])):
        iio.imwrite(photos / folder / "one.jpg", camera[:40, :40])
        iio.imwrite(masks / folder / "one.png", mask)
    drawn = pw.sample(photos, mask=masks, patch_size=4)
    assert len(drawn.sources) == 2
    assert np.array_equal(drawn.positions[:, 1] >= 20, drawn.positions[:, 0] == 1)

    with refused(r"no usable position in .*one\.jpg"):
        pw.sample(photos, mask=masks, patch_size=21)
    iio.imwrite(photos / "two.png", camera[:40, :40])
    with refused(r"no mask for .*two\.png"):
        pw.sample(photos, mask=masks)
    iio.imwrite(masks / "two.png", half[:30])
    with refused(r"two\.png is 30x40, but .*two\.png is 40x40"):
        pw.sample(photos, mask=masks)


def test_mask_arrays_follow_the_order_given(tmp_path, camera):
    for name in "ab":
        iio.imwrite(tmp_path / f"{name}.png", camera[:20, :20])
    drawn = pw.sample([tmp_path / "b.png", tmp_path / "a.png"], mask=[np.ones((20, 20)), np.zeros((20, 20))])
    assert {drawn.sources[index] for index in drawn.positions[:, 0]} == {str(tmp_path / "b.png")}


def test_min_contrast_draws_exactly_the_lively_patches(cat):
    image = cat[:60, :70]
    every = pw.sample(image, color="rgb", patch_size=(5, 7), stride=1)
    lively = pw.sample(image, color="rgb", patch_size=(5, 7), min_contrast=0.1)
    assert 0 < len(lively) < len(every)
    assert np.array_equal(lively.positions, every.positions[every.patches.std(axis=1) >= 0.1])


def test_stride_covers_the_last_row_and_column():
    ramp = np.arange(110.0).reshape(10, 11)
    drawn = pw.sample(ramp, patch_size=4, stride=3)
    assert drawn.positions[:, 1:].tolist() == [[top, left] for top in (0, 3, 6) for left in (0, 3, 6, 7)]
    close(pw.reassemble(drawn.patches, drawn.positions, ramp.shape, patch_size=4), ramp)


def test_files_arrays_and_stacks_give_the_same_bytes_in_any_order(tmp_path, rng):
    stack = rng.integers(0, 256, (5, 20, 24), np.uint8)
    for folder, order in (("forward", range(5)), ("backward", range(4, -1, -1))):
        (tmp_path / folder).mkdir()
        for index in order:
            iio.imwrite(tmp_path / folder / f"{index}.png", stack[index])
    files = sorted((tmp_path / "forward").iterdir())
    assert pw.sample(files[::-1], patch_size=4).sources == [str(file) for file in files[::-1]]
    expected = pw.run(stack, patch_size=4, count=333).patches
    for inputs in (list(stack), tmp_path / "forward", tmp_path / "backward", files, str(tmp_path / "b*/*.png")):
        assert np.array_equal(pw.run(inputs, patch_size=4, count=333).patches, expected)


def test_an_image_is_decoded_once_or_not_at_all(images, tmp_path, monkeypatch):
    decoded, original = [], Batch.read
    monkeypatch.setattr(Batch, "read", lambda batch: decoded.extend(batch.images.tolist()) or original(batch))
    pw.run(images, count=4)
    assert len(decoded) == len(set(decoded)) == 4
    decoded.clear()
    pw.run(images, count=3000, out=tmp_path, figures=False)
    assert len(decoded) == len(set(decoded)) == 6


@pytest.mark.parametrize("fit_on", ["sample", "all"])
def test_the_moments_of_each_image_are_its_part_of_the_fit(images, fit_on):
    settings = resolve({"patch_size": 3, "count": 5000, "fit_on": fit_on, "dtype": "float64"})
    with open_job(images, settings) as job:
        statistics, drawn = passes.measure(job, n_examples=1)
        whole = statistics.moments
        parts = Moments.pooled(moments_of(job, drawn, image) for image in range(6))
        fresh = fresh_patches(job, np.array([1, 4]), 600)
    assert parts.count == whole.count
    close(parts.scatter, whole.scatter)
    assert set(fresh.positions[:, 0]) == {1, 4}
    assert len(fresh.patches) == 600


def test_fresh_patches_of_images_that_turn_out_to_have_holes(rng):
    images = rng.random((3, 20, 20))
    images[0], images[1, 5:] = np.nan, np.nan
    with open_job(list(images), resolve({"patch_size": 4})) as job:
        fresh = fresh_patches(job, np.arange(3), 300)
    assert np.bincount(fresh.positions[:, 0]).tolist() == [0, 2 * 17, 100]
    close(fresh.patches, cut(images, fresh.positions, 4, 4))


def test_a_mask_is_never_borrowed_from_another_subfolder(tmp_path, camera):
    for name in ("scenes/2020/B4.png", "scenes/2021/B4.png", "masks/2020/B4.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        iio.imwrite(tmp_path / name, camera[:20, :20])
    for inputs in ("scenes", "scenes/2021"):
        with refused(r"no mask for .*2021.B4\.png"):
            pw.sample(tmp_path / inputs, mask=tmp_path / "masks")
    assert len(pw.sample(tmp_path / "scenes/2020", mask=tmp_path / "masks")) == 25


def test_an_empty_mask_costs_no_second_pass(images, monkeypatch):
    decoded, original = [], Batch.read
    masks = [np.full(iio.improps(file).shape[:2], at != 2) for at, file in enumerate(sorted(images.glob("*.png")))]
    monkeypatch.setattr(Batch, "read", lambda batch: decoded.extend(batch.images.tolist()) or original(batch))
    pw.run(images, mask=masks, count=3000)
    assert sorted(decoded) == [0, 1, 3, 4, 5]


def test_each_picture_counts_once(tmp_path, camera, command):
    (tmp_path / "in").mkdir()
    iio.imwrite(tmp_path / "in/a.png", camera[:40])
    (tmp_path / "in/link.png").symlink_to("a.png")
    (tmp_path / "in/raw.dng").write_bytes(b"not read")
    assert pw.sample(["in", "in/link.png", tmp_path / "in/a.png"], count=5).sources == ["in/a.png"]
    command("filter", "in", "--one-over-f", "-o", "in", "--no-figures")
    assert pw.sample("in", count=5).sources == ["in/a.png"]
    assert pw.run("in", count=500).summary["passed_over"] == {".dng": 1}


def test_a_fit_on_all_of_very_few_valid_positions(rng):
    empty, sparse = np.full((2, 1500, 1500), np.nan, np.float32)
    sparse[:30, :30] = rng.random((30, 30))
    assert pw.fit([empty, empty, sparse], patch_size=4, fit_on="all").n_samples == 27 * 27
