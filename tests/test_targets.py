"""Targets are cut where the patches are, and keep their stored values. The oracle is plain slicing."""

import pickle
import shutil

import imageio.v3 as iio
import numpy as np
import png
import pytest
import scipy.io
import tifffile
import zarr
from helpers import contents, refused
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import patchwhite as pw
from patchwhite._engine import loop, sampler, slabs
from patchwhite._formats.png import PngReader


def sliced(targets, positions, patch, scale=1):
    scales = [1] * (len(patch) - 2) + [scale] * 2
    windows = (
        (image, [slice(at * by, (at + side) * by) for at, side, by in zip(start, patch, scales, strict=True)])
        for image, *start in positions
    )
    return np.array([targets[image][*window] for image, window in windows])


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.array_equal(actual, expected, equal_nan=expected.dtype.kind == "f")


def saved(folder, arrays, write=iio.imwrite, suffix="png"):
    folder.mkdir(exist_ok=True)
    for at, array in enumerate(arrays):
        write(folder / f"{at:02}.{suffix}", array)
    return folder


@given(
    st.lists(st.tuples(st.integers(5, 12), st.integers(5, 12)), min_size=4, max_size=9),
    st.integers(1, 3),
    st.sampled_from([(), (2,), (3,), (4,)]),
    st.sampled_from(["u1", "i2", "i8", "f4", "?"]),
    st.sampled_from([{}, {"count": 20}, {"stride": 3}, {"border": 1}, {"fit_on": "all"}, {"min_contrast": 0.15}]),
    st.booleans(),
)
def test_any_targets_at_any_positions(sizes, scale, channels, dtype, settings, shuffled):
    rng = np.random.default_rng(len(sizes))
    images = [rng.random(size) for size in sizes]
    targets = [rng.integers(0, 99, (scale * height, scale * width, *channels)).astype(dtype) for height, width in sizes]
    settings = settings | {"patch_size": (2, 3), "shuffle": shuffled, "split": (0.5, 0.5) if shuffled else None}
    result, plain = pw.run(images, targets=targets, **settings), pw.run(images, **settings)
    assert np.array_equal(result, plain)
    for part in (result, *result.splits.values()):
        assert_same(part.targets, sliced(targets, part.positions, (2, 3), scale))


def with_palette(indices, colors=256):
    picture = Image.fromarray(indices)
    picture.putpalette([level for at in range(colors) for level in (at * 128 % 255, 255 - at, 40)])
    return picture


def interlaced(path, indices):
    with path.open("wb") as file:
        png.Writer(*indices.shape[::-1], palette=[(9, 0, 0)] * 3, bitdepth=2, interlace=True).write(file, indices)


WRITERS = {
    "gray.png": iio.imwrite,
    "palette.png": lambda path, indices: with_palette(indices).save(path),
    "few-colors.png": lambda path, indices: with_palette(indices, 3).save(path),
    "transparent.png": lambda path, indices: with_palette(indices).save(path, transparency=0),
    "keyed-gray.png": lambda path, indices: Image.fromarray(indices).save(path, transparency=0),
    "two-bits.png": lambda path, indices: png.from_array(indices, "L;2").save(path),
    "interlaced.png": interlaced,
    "palette.gif": lambda path, indices: with_palette(indices).save(path, optimize=False),
    "palette.bmp": lambda path, indices: with_palette(indices).save(path),
    "palette.tif": lambda path, indices: with_palette(indices).save(path),
    "inverted.tif": lambda path, indices: tifffile.imwrite(path, indices, photometric="miniswhite"),
    "nodata.tif": lambda path, indices: tifffile.imwrite(path, indices, extratags=[(42113, "s", 0, "0", True)]),
    "array.npy": np.save,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_label_maps_as_programs_save_them(tmp_path, rng, kind):
    maps = [rng.integers(3, size=(10 + at, 13), dtype=np.uint8) for at in range(3)]
    images = saved(tmp_path / "images", [rng.integers(256, size=each.shape, dtype=np.uint8) for each in maps])
    drawn = pw.sample(images, targets=saved(tmp_path / "maps", maps, WRITERS[kind], kind[-3:]), patch_size=4)
    assert_same(drawn.targets, sliced(maps, drawn.positions, (4, 4)))


def test_pil_images_and_bilevel_files(tmp_path, rng):
    maps, images = rng.integers(2, size=(2, 9, 9), dtype=np.uint8), list(rng.random((2, 9, 9)))
    bilevel = [Image.fromarray(each > 0) for each in maps]
    files = sorted(saved(tmp_path, bilevel, lambda path, picture: picture.save(path)).iterdir())
    for targets in (list(map(with_palette, maps)), bilevel, files):
        drawn = pw.sample(images, targets=targets, patch_size=4)
        assert_same(drawn.targets, sliced(maps, drawn.positions, (4, 4)))


def test_no_step_touches_them(tmp_path, rng, cat):
    steps = {"log": True, "standardize": True, "linear": True, "max_value": 300, "nodata": 7, "dtype": "float64"}
    deep = rng.integers(2**16, size=(*cat.shape[:2], 4), dtype=np.uint16) * (cat[..., :1] > 99)
    png.from_array(deep.reshape(len(deep), -1), "RGBA;16").save(tmp_path / "deep.png")
    holed = np.where(cat > 99, np.nan, cat).astype(np.float16)
    for given_as, expected in ((tmp_path / "deep.png", deep), (holed, holed), (cat.astype(">u2"), cat.astype("u2"))):
        result = pw.run(cat, targets=given_as, patch_size=3, count=500, **steps)
        assert_same(result.targets, sliced([expected], result.positions, (3, 3)))


@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("form", ["stack", "channels first", "tensor", "npy", "tif", "mat", "zarr", "zip"])
def test_a_stack_of_targets(tmp_path, rng, count, form):
    inputs = saved(tmp_path / "images", rng.integers(256, size=(count, 8, 8), dtype=np.uint8))
    maps, path = rng.integers(9, size=(count, 8, 8), dtype=np.uint8), tmp_path / f"maps.{form}"
    if form in ("channels first", "tensor"):
        maps = rng.integers(9, size=(count, 8, 8, 5), dtype=np.uint8)
    targets = {
        "stack": lambda: maps,
        "channels first": lambda: np.moveaxis(maps, -1, 1),
        "tensor": lambda: pytest.importorskip("torch").from_numpy(maps).movedim(-1, 1),
        "npy": lambda: np.save(path, maps) or path,
        "tif": lambda: tifffile.imwrite(path, maps, photometric="minisblack") or path,
        "mat": lambda: scipy.io.savemat(path, {"maps": np.dstack(maps)}) or path,
        "zarr": lambda: zarr.array(maps),
        "zip": lambda: shutil.make_archive(tmp_path / "maps", "zip", saved(tmp_path / "maps", maps)),
    }[form]()
    drawn = pw.sample(inputs, targets=targets, patch_size=4)
    assert_same(drawn.targets, sliced(maps, drawn.positions, (4, 4)))


def test_super_resolution_from_one_folder(images):
    settings = {"targets": images / "c*.png", "downscale": 2, "patch_size": 5, "count": 900, "color": "rgb"}
    inputs = [images / "chelsea.png", images / "coffee.png"]
    drawn = pw.sample(inputs, resample="box", **settings)
    means = drawn.targets.reshape(-1, 5, 2, 5, 2, 3).mean(axis=(2, 4)) / 255
    assert np.allclose(drawn.tiles, means, atol=1e-6)
    with refused(r'chelsea\.png is 300x451, but .* sampled at 150x225.*resample "box"'):
        pw.sample(inputs, **settings)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_clips(tmp_path, rng, channels):
    clips, targets = rng.random((2, 7, 10, 12)), rng.integers(9, size=(2, 7, 20, 24, *channels), dtype=np.uint8)
    files = saved(tmp_path / "clips", clips, np.save, "npy"), saved(tmp_path / "maps", targets, np.save, "npy")
    for inputs, given_as in ((clips, targets), (list(clips), list(targets)), files):
        drawn = pw.sample(inputs, targets=given_as, patch_size=(2, 3, 4), count=200, shuffle=True)
        assert_same(drawn.targets, sliced(targets, drawn.positions, (2, 3, 4), 2))
    assert drawn.tiles.shape == (200, 2, 3, 4, 1)


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_large_images_and_targets_are_read_in_pieces(tmp_path, rng, monkeypatch, count, suffix):
    monkeypatch.setattr(sampler, "LARGE", 1000)
    monkeypatch.setattr(slabs, "SLAB_PIXELS", 5000)
    maps = rng.integers(9, size=(2, 300, 260), dtype=np.uint8)
    write = iio.imwrite if suffix == "png" else lambda path, array: tifffile.imwrite(path, array, tile=(32, 32))
    targets = saved(tmp_path / "maps", maps, write, suffix)
    drawn = pw.sample(saved(tmp_path / "in", maps[:, ::2, ::2], np.save, "npy"), targets=targets, count=count)
    assert_same(drawn.targets, sliced(maps, drawn.positions, (16, 16), 2))


def test_each_target_is_decoded_once(tmp_path, rng, monkeypatch):
    images, decoded, decode = rng.integers(256, size=(3, 400, 400), dtype=np.uint8), [], PngReader.decode
    targets = saved(tmp_path, images)
    monkeypatch.setattr(PngReader, "decode", lambda self, files: decoded.extend(files) or decode(self, files))
    pw.run(list(images), targets=targets, count=9000)
    assert len(decoded) == 3


def test_a_task_travels_with_its_own_targets_alone(rng, monkeypatch):
    images, targets = rng.random((2, 40, 200, 200))
    sizes, run_task = [], loop.run_task

    def as_on_a_cluster(sampler, work, task):
        sizes.append(len(sent := pickle.dumps(task)))
        return run_task(pickle.loads(pickle.dumps(sampler)), work, pickle.loads(sent))

    monkeypatch.setattr("patchwhite._engine.job.run_task", as_on_a_cluster)
    drawn = pw.sample(images, targets=targets, count=40_000)
    assert_same(drawn.targets[::99], sliced(targets, drawn.positions[::99], (16, 16)))
    assert len(sizes) > 1
    assert sum(sizes) < 1.2 * (images.nbytes + targets.nbytes)


@pytest.mark.parametrize("kind", ["npy", "zarr"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_on_disk_as_in_memory(tmp_path, rng, kind, shuffle):
    images, targets = rng.random((6, 60, 60)), rng.integers(999, size=(6, 180, 180, 2), dtype=np.int16)
    settings = {"targets": targets, "patch_size": 8, "count": 9000, "split": (0.5, 0.5), "shuffle": shuffle}
    result = pw.run(images, out=tmp_path, format=kind, figures=False, **settings)
    assert_same(np.load(tmp_path / "targets.npy"), pw.run(images, **settings).targets)
    test = result.splits["test"]
    assert_same(test.targets, sliced(targets, test.positions, (8, 8), 3))


def test_the_command_and_its_config(command, tmp_path, rng):
    maps = rng.integers(256, size=(4, 20, 20), dtype=np.uint8)
    saved(saved(tmp_path / "in", 255 - maps) / "maps", maps)
    (tmp_path / "a.csv").write_text("00,a\n01,b\n02,a\n03,b\n")
    flags = ["--targets", "in/maps", "--labels", "a.csv", "--patch-size", 4]
    assert "1,156 patches of 4x4 from 4 images" in command("sample", "in", *flags, "-o", "out")
    drawn = pw.load_result("out")
    assert_same(drawn.targets, sliced(maps, drawn.positions, (4, 4)))
    command("sample", "in", "-c", "out/config.toml", "-o", "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")
    command("fit", "in", "-c", "out/config.toml", "-o", "model", "--no-figures")
    assert pw.load("model").n_samples == 1156
    with refused("targets go with patches"):
        pw.fit("in", targets="in/maps")


@pytest.mark.parametrize("size", [0, 70])
def test_a_damaged_image_takes_its_target_along_but_a_damaged_target_stops_the_job(tmp_path, rng, size):
    maps = rng.integers(256, size=(5, 9, 9), dtype=np.uint8)
    images, targets = saved(tmp_path / "in", 255 - maps), saved(tmp_path / "maps", maps)
    for folder in (images, targets):
        (folder / "02.png").write_bytes((folder / "02.png").read_bytes()[:size])
    for given_as in (targets, maps):
        drawn = pw.sample(images, targets=given_as, on_error="skip", patch_size=4, max_value=1)
        assert_same(drawn.targets, (255 - drawn.tiles[..., 0]).astype(np.uint8))
    data = (targets / "03.png").read_bytes()
    (targets / "03.png").write_bytes(data[:-40] + bytes(28) + data[-12:] if size else b"")
    with refused(r"cannot read the target .*03\.png"):
        pw.sample(images, targets=targets, on_error="skip", patch_size=4)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.zeros((20, 21), "u1"), r"01\.npy is 20x21, but .*01\.png is sampled at 10x10: give it 20x20"),
        (np.zeros((10, 10), "u1"), r"01\.npy is 10x10"),
        (np.zeros((20, 20), "u2"), r"00\.npy has 1 channel.* of uint8 and .*01\.npy has 1 channel.* of uint16"),
        (np.zeros((20, 20, 3), "u1"), r"01\.npy has 3 channel"),
        (np.zeros((2, 20, 20, 1), "u1"), r"01\.npy has 2 image"),
    ],
)
def test_a_target_that_does_not_fit_is_named_before_any_decoding(tmp_path, monkeypatch, second, message):
    images = saved(tmp_path / "in", np.zeros((2, 10, 10), np.uint8))
    monkeypatch.delattr(PngReader, "decode")
    with refused(message):
        pw.run(images, targets=saved(tmp_path / "maps", [np.zeros((20, 20), "u1"), second], np.save, "npy"))


def test_the_pages_of_a_file_do_not_share_a_target(tmp_path, rng):
    def pages(path, arrays):
        for array in arrays:
            tifffile.imwrite(path, array, append=True)

    maps = [rng.integers(256, size=(side, side), dtype=np.uint8) for side in (9, 12)]
    images = saved(tmp_path / "in", [maps], pages, "tif")
    drawn = pw.sample(images, targets=saved(tmp_path / "maps", [maps], pages, "tif"), patch_size=4)
    assert_same(drawn.targets, sliced(maps, drawn.positions, (4, 4)))
    with refused(r"has 1 image.*has 2"):
        pw.sample(images, targets=saved(tmp_path / "one", [maps[:1]], pages, "tif"), patch_size=4)


def test_too_few_targets_or_none(tmp_path, rng):
    images = saved(tmp_path, rng.integers(256, size=(3, 9, 9), dtype=np.uint8))
    for targets, message in (
        (np.zeros((2, 9, 9)), r"2 targets for 3 images, so .*02\.png has none"),
        ([], r"0 targets for 3 images"),
        (tmp_path / "absent", "targets: no such file or folder"),
        (np.zeros((3, 4, 4)), "that size, or a whole multiple"),
        (5, "targets"),
        (set(images.iterdir()), "no order"),
    ):
        with refused(message):
            pw.sample(images, targets=targets, patch_size=2)
