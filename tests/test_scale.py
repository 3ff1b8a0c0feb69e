"""Pixels are brought to one intensity scale, or refused."""

import imageio.v3 as iio
import numpy as np
import pytest
import scipy.io
from helpers import close, cut, refused
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite._formats.source import Source

SMALL = {"patch_size": 4, "count": 2000}


def write_pgm(path, image, top):
    path.write_bytes(b"P5\n%d %d\n%d\n" % (*image.shape[::-1], top) + image.astype(">u2").tobytes())


@pytest.mark.parametrize("bits", [12, 14])
@pytest.mark.parametrize("count", [1, 64, 2000])
def test_a_declared_depth_is_the_models(tmp_path, camera, bits, count):
    image = camera.astype(np.uint16) << bits - 8
    write_pgm(tmp_path / "a.pgm", image, 2**bits - 1)
    result = pw.run(tmp_path / "a.pgm", out=tmp_path / "out", figures=False, **SMALL)
    model = pw.load(tmp_path / "out")
    close(model.transform(cut([image], result.positions[:count], 4, 4)), result.patches[:count], 1e-4)
    close(pw.run(image, model=model, count=2000).patches, result.patches, 1e-4)
    with refused("max_value"):
        pw.run(camera.astype(np.uint16) * 257, model=model)
    with refused("max_value"):
        model.transform(np.full(16, 65000, np.uint16))


def test_other_integers_are_brought_to_the_scale_or_refused(camera):
    deep, patch = camera.astype(np.uint16) * 16, np.s_[200:204, 200:204]
    model = pw.fit(deep, max_value=4080, **SMALL)
    close(model.transform(camera[patch]), model.transform(deep[patch]), 1e-4)
    for fitted, other in ((camera.astype(float), camera), (deep, camera), (camera, deep), (camera, camera.astype(int))):
        with refused("max_value"):
            pw.fit(fitted, **SMALL).transform(other[patch])
        with refused("max_value"):
            pw.run(other, model=pw.fit(fitted, **SMALL))
    model = pw.fit(camera, **SMALL)
    close(model.transform(deep[patch], max_value=4080), model.transform(camera[patch]), 1e-4)


@pytest.mark.parametrize("step", ["log", "standardize"])
@pytest.mark.parametrize("count", [1, 500])
def test_floats_that_could_be_pixels_ask(camera, step, count):
    model, pixels = pw.fit(camera, **SMALL, **{step: True}), pw.sample(camera, patch_size=4, count=count)
    for method in (model.transform, model.normalize, model.rotate, model.reconstruct):
        with refused("prepared=False or prepared=True"):
            method(pixels.patches)
    with refused(r"read with no step.*model=model"):
        model.transform(pixels)
    prepared = pw.sample(camera, model=model, count=500)
    close(model.transform(prepared.patches), model.transform(prepared), 0)
    if step == "standardize":
        with refused(r"run\(images, model=model\)"):
            model.transform(pixels.patches, prepared=False)


ODD_ONES = {"float": np.float32, "int16": np.int16, "12 bits": lambda x: x.astype(np.uint16) * 16}


@pytest.mark.parametrize("odd", ODD_ONES)
def test_one_image_on_another_scale_is_named_before_the_fit(camera, monkeypatch, odd):
    images = [camera[top : top + 60] for top in range(0, 440, 40)]
    reads, original = [], Source.read
    monkeypatch.setattr(Source, "read", lambda *arguments: reads.append(1) or original(*arguments))
    with refused(r"different intensity scales.*array\[5\]"):
        pw.run([*images[:5], ODD_ONES[odd](camera[100:170]), *images[5:]], **SMALL)
    assert len(reads) == 1


def test_counts_among_fractions_are_named(camera):
    with refused(r"array\[1\] \(whole float\)"):
        pw.run([camera / 255, camera.T.astype(float), camera[::-1] / 255], **SMALL)


def test_a_dark_photograph_among_bright_ones_is_fine(camera):
    dark, model = camera // 20, pw.fit(camera, **SMALL)
    for each in (dark, dark / 255, dark.astype(np.uint16) * 257):
        close(pw.run([camera, each], **SMALL).patches, pw.run([camera, dark], **SMALL).patches, 1e-3)
        assert len(pw.run([each, camera], model=model, count=99)) == 99
    assert len(pw.run([camera, camera.astype(float)], max_value=255, **SMALL)) == 2000


def test_a_model_does_not_impose_its_axes_or_variable(tmp_path, rng):
    own = rng.random((40, 64, 64))
    np.savez(tmp_path / "own.npz", x=own, y=own)
    np.savez(tmp_path / "other.npz", z=rng.random((100, 32, 32)))
    model = pw.fit(tmp_path / "own.npz", axes="HWN", variable="x", **SMALL)
    for inputs, count in ((tmp_path / "own.npz", 64), (tmp_path / "other.npz", 100), (rng.random((32, 32, 9)), 9)):
        assert len(pw.sample(inputs, model=model).sources) == count


def test_a_model_keeps_its_nodata(camera, tmp_path):
    image = camera[:64, :80].astype(np.int16)
    image[:, :20] = -9999
    pw.fit(image, nodata=-9999, out=tmp_path, figures=False)
    model = pw.load(tmp_path)
    assert len(pw.run(image, model=model)) == 49 * 45
    assert np.isnan(model.filter_image(image)[:, :20]).all()
    assert len(pw.run(camera[:64, :80], model=model, max_value=1)) == 49 * 65
    with refused("nodata"):
        pw.fit(camera, nodata=200, **SMALL).transform(camera[:4, :4])
    floats = pw.fit(image.clip(0) / 255, nodata=0, **SMALL)
    for patches in (np.zeros((1, 16), np.float32), pw.sample(image.clip(0) / 255, **SMALL)):
        with refused("nodata"):
            floats.transform(patches)


@pytest.mark.parametrize("nodata", [np.inf, -np.inf])
def test_no_number_is_near_an_infinite_nodata(camera, nodata):
    image = camera / 255
    model = pw.fit(image, nodata=nodata, **SMALL)
    assert np.array_equal(model.transform(image[:4, :4]), pw.fit(image, **SMALL).transform(image[:4, :4]))


@pytest.mark.parametrize("nodata", [-9999, 70_000, 0.5])
def test_a_nodata_that_no_pixel_can_have(camera, nodata):
    with refused("no pixel can have that value"):
        pw.sample(camera.astype(np.uint16), nodata=nodata)


def test_the_border_does_not_reach_a_filtered_image(camera, command):
    spoiled = camera.copy()
    spoiled[:4] = spoiled[:, -4:] = 255
    close(pw.one_over_f(spoiled, border=4), pw.one_over_f(camera, border=4), 0)
    iio.imwrite("a.png", spoiled)
    command("filter", "a.png", "--one-over-f", "-c", "van-hateren", "-o", "out")
    close(iio.imread("out/images/a.tif"), pw.one_over_f(camera, border=4, log=True))
    for name, value in {"method": "pca", "count": 5, "epsilon": 0.1, "on_error": "skip"}.items():
        with refused(name):
            pw.one_over_f(camera, **{name: value})


@pytest.mark.parametrize("steps", [{"log": True}, {"contrast": 0.01}, {"standardize": True}], ids=str)
def test_the_export_of_a_model_that_is_not_linear(camera, tmp_path, steps):
    model = pw.fit(camera, **SMALL, **steps)
    with refused("not linear.*prepared=True"):
        model.save(tmp_path / "a.mat")
    assert not list(tmp_path.iterdir())
    model.save(tmp_path / "a.mat", prepared=True)
    stored, sample = scipy.io.loadmat(tmp_path / "a.mat"), pw.sample(camera, model=model, count=1)
    column = model.normalize(sample).reshape(4, 4).reshape(-1, 1, order="F")
    close((stored["whitening"] @ (column - stored["mu"])).reshape(4, 4).T.ravel(), model.transform(sample)[0], 1e-4)


@pytest.mark.parametrize("shape", [(5000, 3072), (2000, 784), (64, 10_000), (1000, 256), (20_000, 108)])
def test_rows_are_not_one_tall_picture(shape):
    rows = np.broadcast_to(np.uint8(0), shape)
    with refused("fit_matrix or the table command"):
        pw.sample(rows)
    assert len(pw.sample(rows, axes="HW", count=5)) == 5


def test_a_sample_is_no_image_and_photographs_are(camera):
    with refused("fit_matrix"):
        pw.run(pw.sample(camera, count=300))
    for shape in [(2048, 3072), (1024, 1536), (4000, 3000), (1080, 1920), (300, 451)]:
        assert len(pw.sample(np.broadcast_to(np.uint8(0), shape), count=5)) == 5


def test_noise_and_removed_means_are_no_other_scale(camera, rng):
    model, patches = pw.fit(camera, patch_size=16), pw.sample(camera, count=500).patches
    close(model.transform(pw.remove_mean(patches)), model.transform(patches), 1e-3)
    noisy = camera / 255 + rng.normal(0, 75 / 255, camera.shape)
    assert len(model.transform(pw.sample(noisy, model=model, count=500))) == 500


@pytest.mark.parametrize(("fitted", "given"), [(255, 1), (65535, 4095)])
def test_many_dark_patches_are_refused_and_a_few_are_not(camera, fitted, given):
    dtype = np.uint16 if fitted > 255 else np.float32
    model = pw.fit((camera / 255 * fitted).astype(dtype), **SMALL)
    patches = (pw.sample(camera, patch_size=4, count=100).patches * given).astype(dtype)
    with refused("another intensity scale"):
        model.transform(patches)
    assert len(model.transform(patches[:99])) == 99


@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("count", [1, 500])
def test_values_that_are_not_finite_tell_nothing_of_the_scale(camera, hole, count):
    model, patches = pw.fit(camera, **SMALL), pw.sample(camera, patch_size=4, count=count).patches
    patches[0, 3] = hole
    with refused("row 0, column 3"):
        model.transform(patches)
    for on_another_scale in (255 * patches, patches - 2):
        with refused("another intensity scale"):
            model.normalize(on_another_scale)
    with refused("prepared=False or prepared=True"):
        pw.fit(camera, log=True, **SMALL).normalize(patches)


def test_patches_are_judged_by_the_rows_that_have_data(camera):
    patches = pw.sample(camera, patch_size=4, count=512).patches
    patches[::2] = np.nan
    with refused("another intensity scale"):
        pw.fit(camera, **SMALL).normalize(255 * patches)
    with refused("prepared=False or prepared=True"):
        pw.fit(camera, log=True, **SMALL).normalize(patches)
    with refused("row 0, column 0"):
        pw.fit(camera, log=True, **SMALL).transform(patches[::2])
    too_few_to_be_dark = patches[:198]
    assert len(pw.fit(camera.astype(np.float32), **SMALL).normalize(too_few_to_be_dark)) == 198


@given(
    background=st.sampled_from([np.nan, np.inf, 0.0]),
    shape=st.sampled_from([(12, 12), (300, 500), (1024, 1024)]),
    place=st.tuples(st.floats(0, 1), st.floats(0, 1)),
)
def test_a_little_data_anywhere_in_an_empty_image_tells_its_scale(background, shape, place):
    random = np.random.default_rng(0)
    image, full = np.full(shape, background, np.float32), random.random((64, 64), np.float32)
    top, left = (int(share * (side - 6)) for share, side in zip(place, shape, strict=True))
    image[top : top + 6, left : left + 6] = random.uniform(0.2, 1, (6, 6))
    model, everywhere = pw.fit(full, **SMALL), {"patch_size": 4, "fit_on": "all"}
    model.filter_image(image)
    with refused("another intensity scale"):
        model.filter_image(255 * image)
    with refused("another intensity scale"):
        pw.run(255 * full, model=pw.fit(image, **everywhere), count=100)
    with refused("different intensity scales"):
        pw.merge([model, pw.fit(255 * image, **everywhere)])


@pytest.mark.parametrize(("hidden", "n_empty"), [(0.9, 0), (0.99, 0), (0, 30)])
def test_missing_pixels_do_not_hide_values_below_zero(camera, hidden, n_empty):
    model, normalized = pw.fit(camera, **SMALL), np.random.default_rng(0).uniform(-1, 1, (512, 512))
    normalized[:, : int(hidden * 512)] = np.nan
    empty = np.full((64, 64), np.nan)
    with refused("they go down to"):
        pw.run([normalized, *[empty] * n_empty], model=model, count=500)


@pytest.fixture
def van_hateren(tmp_path, camera):
    """A dim file of linear counts, and its values."""
    counts = np.tile((camera / 255) ** 2 * 3000, (2, 3)).astype(">u2")
    counts.tofile(tmp_path / "a.iml")
    return tmp_path / "a.iml", counts


@pytest.mark.parametrize("linear", [True, False])
def test_a_log_model_of_photographs_on_linear_counts(camera, van_hateren, linear):
    (path, counts), model = van_hateren, pw.fit(camera, linear=linear, log=True, **SMALL)
    result = pw.run(path, model=model, count=2000)
    expected = np.log(np.maximum(cut([counts], result.positions, 4, 4), 0.5) / 65535)
    close(result.patches, model.transform(expected, prepared=True), 1e-3)
    if not linear:
        close(model.transform(cut([counts], result.positions, 4, 4)), result.patches, 1e-3)


def test_a_linear_log_model_of_linear_counts_on_photographs(camera, van_hateren):
    model = pw.fit(van_hateren[0], linear=True, log=True, **SMALL)
    bright = np.maximum(camera, 1)
    expected = model.transform(pw.sample(bright, linear=True, log=True, **SMALL))
    for image in (bright, bright / 255):
        close(pw.run(image, model=model, count=2000).patches, expected, 1e-3)
    with refused("max_value"):
        pw.run(bright.astype(float), model=model)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    "settings", [{"config": "coates"}, {"epsilon": 1e-3}, {"min_contrast": 0.01}, {"linear": True}], ids=str
)
def test_settings_in_intensities_ask_about_counts(cat, dtype, settings):
    counts, settings = cat.astype(dtype), settings | SMALL
    with refused("would take 1 for white: set max_value"):
        pw.run(counts, **settings)
    expected = pw.run(cat, **settings).patches
    close(pw.run(counts, max_value=255, **settings).patches, expected, 2e-3)
    close(pw.run(cat / 255, **settings).patches, expected, 2e-3)
    assert len(pw.run(counts, max_value=1, **settings)) == 2000
    with refused("would take 1 for white: set max_value"):
        pw.run(cat.astype(np.uint16) * 16, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"relative_epsilon": 0.1},
        {"epsilon": 0.1, "contrast": 0},
        {"epsilon": 0.1, "log": True},
        {"epsilon": 0.1, "method": "zca-cor"},
        {"contrast": 0.1, "min_contrast": 0.1, "standardize": True},
    ],
    ids=str,
)
def test_settings_that_suit_any_scale_do_not_ask(camera, settings):
    close(pw.run(camera.astype(float), **settings, **SMALL).patches, pw.run(camera, **settings, **SMALL).patches, 2e-3)


@pytest.mark.parametrize("count", [1, 500])
def test_bytes_as_floats_are_not_taken_for_linear_light(camera, count):
    result = pw.run(camera, linear=True, **SMALL)
    pixels = cut([camera / np.float32(255)], result.positions[:count], 4, 4)
    with refused("prepared=False or prepared=True"):
        result.model.transform(pixels)
    close(result.model.transform(pixels, prepared=False), result.patches[:count], 1e-4)
    close(result.model.transform(pw.sample(camera, linear=True, **SMALL).patches[:count]), result.patches[:count], 1e-4)
