"""Small images go through in batches, and are read once. Neither changes a result."""

import io
import os
import pickle
import struct
import tempfile
import threading
import zipfile
import zlib
from collections import Counter, UserList

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from helpers import close, cut, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps

import patchwhite as pw
from patchwhite._engine import job, plan
from patchwhite._inputs import batch, spool
from patchwhite._inputs.spool import Spool

RAW = {"patch_size": 3, "max_value": 1, "color": "rgb"}


def encoded(image, format="png", **options):
    return encoded_picture(Image.fromarray(image), format, **options)


def encoded_picture(picture, format, **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def written(folder, files, suffix=".png"):
    folder.mkdir(exist_ok=True)
    for number, data in enumerate(files):
        (folder / f"{number:04}{suffix}").write_bytes(data)
    return folder


def small_images(rng, count, sides=(8,), channels=(3,)):
    shapes = [(rng.choice(sides), rng.choice(sides), rng.choice(channels)) for _ in range(count)]
    return [rng.integers(0, 256, shape, np.uint8).squeeze() for shape in shapes]


OPTIONS = [
    {},
    {"border": 1},
    {"stride": 2, "count": None},
    {"log": True},
    {"standardize": True},
    {"downscale": 1.5},
    {"preprocess": np.flipud},
    {"min_contrast": 0.25},
    {"nodata": 7},
    {"mask": True},
    {"mask": True, "border": 1},
    {"nodata": 7, "border": 2, "log": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda each: "-".join(each) or "plain")
@settings(max_examples=15)
@given(
    seed=st.integers(0, 99),
    sides=st.sampled_from([(8, 11, 12), (9,)]),
    channels=st.lists(st.sampled_from([1, 3, 4]), min_size=1, max_size=2),
    form=st.sampled_from(["png", "jpeg", "list", "generator", "dataset"]),
)
def test_batches_give_what_single_images_give(seed, sides, channels, form, options):
    rng = np.random.default_rng(seed)
    images = small_images(rng, 12, sides, [min(each, 3) if form == "jpeg" else each for each in channels])
    options = {"patch_size": 3, "count": 30, "seed": seed, "color": "rgb", "dtype": "float64"} | options
    if "mask" in options:
        options["mask"] = [rng.random(image.shape[:2]) < 0.95 for image in images]
    inputs = {"list": list, "generator": iter, "dataset": UserList}.get(
        form, lambda each: [encoded(one, form) for one in each]
    )
    together = pw.sample(inputs(images), **options)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(batch, "STACK_PIXELS", 1)
        patched.setattr(spool, "MOST_KEPT", 0)
        alone = pw.sample(inputs(images), **options)
    assert np.array_equal(together.positions, alone.positions)
    np.testing.assert_allclose(together.patches, alone.patches, rtol=0, atol=1e-12)


@pytest.mark.parametrize("sides", [(8,), (5, 8, 11)])
def test_a_folder_is_opened_once_and_drawn_from_once(rng, tmp_path, monkeypatch, sides):
    images = small_images(rng, 300, sides)
    folder, opened, batches = written(tmp_path / "in", map(encoded, images)), Counter(), []
    open_file, read = os.open, batch.Batch.read
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.update([os.fsdecode(path)]) or open_file(path, *rest))
    monkeypatch.setattr(batch.Batch, "read", lambda each: batches.append(each) or read(each))
    drawn = pw.sample(folder, count=1500, **RAW)
    assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))
    assert [opened[str(file)] for file in folder.iterdir()] == [1] * 300
    assert len(batches) == 1


def test_a_dataset_is_asked_once_for_each_small_item(rng):
    images, asked = small_images(rng, 50), []

    class Counting(UserList):
        def __getitem__(self, index):
            asked.append(index)
            return Image.fromarray(self.data[index])

    pw.run(Counting(images), patch_size=3)
    assert asked == list(range(50))


@pytest.mark.parametrize("format", ["png", "jpeg", "bmp", "ppm", "tiff", "webp"])
def test_damaged_files_among_like_ones_are_each_named(rng, tmp_path, format):
    files, bad = [encoded(image, format) for image in small_images(rng, 40, [24])], [0, 17, 18, 39]
    folder = written(tmp_path / "in", [data[:-150] if at in bad[1:] else data for at, data in enumerate(files)])
    with refused(r"cannot read .*0017\.png"):
        pw.sample(folder, **RAW)
    (folder / "0000.png").write_bytes(files[0][:-150])
    drawn = pw.sample(folder, on_error="skip", count=200, **RAW)
    assert [int(each["source"][-8:-4]) for each in drawn.skipped] == bad
    good = [data for at, data in enumerate(files) if at not in bad]
    assert np.array_equal(drawn.patches, pw.sample(good, count=200, **RAW).patches)


def test_listing_inflates_little_of_a_zipped_jpeg(rng, tmp_path, monkeypatch):
    (image,) = small_images(rng, 1, [600])
    data, inflated, read = encoded(image, "jpeg"), [], zipfile.ZipExtFile.read
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jpg", data)
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *given: inflated.append(read(*given)) or inflated[-1])
    drawn = pw.sample(tmp_path / "a.zip", count=50, **RAW)
    assert np.array_equal(drawn.patches, cut([iio.imread(data)], drawn.positions, 3, 3))
    assert 0 < sum(map(len, inflated)) < 0.1 * len(data)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_one_changed_bit_in_a_zipped_picture_is_found(rng, tmp_path, method):
    images, path = small_images(rng, 3), tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        for number, image in enumerate(images):
            with archive.open(f"{number}.bmp", "w", force_zip64=number == 0) as member:
                member.write(encoded(image, "bmp"))
        last = archive.filelist[2].header_offset
    data = bytearray(b"as a self-extracting archive begins" + path.read_bytes())
    data[last] ^= 1  # near the end of the second picture
    path.write_bytes(data)
    drawn = pw.sample(path, stride=1, on_error="skip", **RAW)
    assert [each["source"][-5:] for each in drawn.skipped] == ["1.bmp"]
    assert np.array_equal(drawn.patches, cut(images[::2], drawn.positions, 3, 3))


@pytest.mark.parametrize("kind", ["picture", "array", "tensor"])
def test_like_items_are_read_as_each_would_be_alone(rng, kind):
    images = small_images(rng, 6)
    if kind == "picture":
        items = [*map(Image.fromarray, images)]
        items[3].info["exif"] = turned_exif()
        images[3] = images[3][::-1, ::-1]
    elif kind == "array":
        items = [np.asfortranarray(image) for image in images]
    else:
        items = [pytest.importorskip("torch").from_numpy(image).permute(2, 0, 1).contiguous() for image in images]
    for inputs in (iter(items), items):
        drawn = pw.sample(inputs, stride=1, **RAW)
        assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def turned_exif():
    exif = Image.Exif()
    exif[274] = 3
    return exif.tobytes()


def test_a_png_that_begins_like_its_neighbour_may_end_otherwise(rng):
    (image,) = small_images(rng, 1)
    plain = encoded(image)
    turned = plain[:-12] + chunk(b"eXIf", turned_exif()[6:]) + plain[-12:]
    drawn = pw.sample([plain, turned, plain], stride=1, **RAW)
    assert np.array_equal(drawn.patches, cut([image, image[::-1, ::-1], image], drawn.positions, 3, 3))


def test_a_jpeg_whose_header_goes_on_after_a_thumbnail(rng):
    (image,) = small_images(rng, 1)
    plain = encoded(image, "jpeg")
    thumbnail, exif = (
        marker + struct.pack(">H", len(body) + 2) + body
        for marker, body in [(b"\xff\xed", plain), (b"\xff\xe1", turned_exif())]
    )
    scan = plain.index(b"\xff\xda")
    files = [plain[:scan] + thumbnail + extra + plain[scan:] for extra in (b"", exif)]
    drawn, decoded = pw.sample(files, stride=1, **RAW), iio.imread(plain)
    assert np.array_equal(drawn.patches, cut([decoded, decoded[::-1, ::-1]], drawn.positions, 3, 3))


def test_a_transparent_color_holds_for_its_own_file_alone(rng):
    images = small_images(rng, 6)
    images[3][4, 4] = images[2][4, 4] = 9
    files = [encoded(image, **({"transparency": (9, 9, 9)} if at == 3 else {})) for at, image in enumerate(images)]
    assert np.bincount(pw.sample(files, stride=1, **RAW).positions[:, 0]).tolist() == [36, 36, 36, 27, 36, 36]


def test_a_fourth_band_may_be_alpha_in_one_file_and_not_in_the_next(rng, tmp_path):
    images = rng.integers(1, 256, (2, 8, 8, 4), np.uint8)
    images[:, 4, 4, 3] = 0
    (tmp_path / "0.png").write_bytes(encoded(images[0]))
    tifffile.imwrite(tmp_path / "1.tif", images[1], photometric="minisblack", planarconfig="contig")
    drawn = pw.sample(tmp_path, stride=1, **RAW | {"color": "bands"})
    assert np.bincount(drawn.positions[:, 0]).tolist() == [27, 36]
    assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))


def test_under_a_model_each_file_has_the_log_floor_of_its_own_steps(rng):
    coarse, fine = (rng.integers(0, 4, (8, 8), np.uint16) * step for step in (257 * 80, 1))
    model = pw.fit(rng.integers(0, 256, (40, 40), np.uint8), log=True, patch_size=3)
    files = [encoded(coarse), encoded(fine)]
    both = pw.sample(files, model=model, stride=1).patches
    assert np.array_equal(both[:36], pw.sample(files[0], model=model, stride=1).patches)
    assert both[36:].min() < both[:36].min()


@given(
    st.lists(st.binary(min_size=1, max_size=50).map(lambda data: data * 100), min_size=1, max_size=30),
    st.booleans(),
    st.randoms(),
)
def test_a_spool_gives_back_what_it_was_given(pieces, private, random):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(spool, "WINDOW", 6000)
        writer = Spool(private)
        files = [(writer.add("a", data).address, data) for data in pieces]
        reader = writer if private else pickle.loads(pickle.dumps(writer))
        random.shuffle(files)
        assert all(reader.bytes_at(*address) == data for address, data in files)


def test_a_job_puts_no_name_into_the_temporary_folder(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(spool, "WINDOW", 1000)
    seen = []

    def images():
        yield from small_images(rng, 50)
        seen.extend(tmp_path.iterdir())

    assert len(pw.sample(images(), count=50, **RAW)) == 50
    assert not seen or os.name == "nt"  # where the system removes it as the process ends


def test_only_a_generator_needs_a_temporary_folder(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(spool, "WINDOW", 1000)
    images = small_images(rng, 50)
    for inputs in (written(tmp_path / "in", map(encoded, images)), UserList(images)):
        drawn = pw.sample(inputs, count=200, **RAW)
        assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))
    with refused("generator's images.*Set TMPDIR"):
        pw.sample(iter(images), **RAW)


@pytest.mark.parametrize("mode", ["L", "P", "1"])
def test_each_of_many_like_masks_serves_its_own_image(rng, tmp_path, mode):
    images, masks = small_images(rng, 30, [24]), rng.random((30, 24, 24)) < 0.97
    folder, mask_folder = written(tmp_path / "in", map(encoded, images)), written(tmp_path / "masks", [])
    for number, mask in enumerate(masks):
        Image.fromarray(mask).convert(mode).save(mask_folder / f"{number:04}.png")
    drawn = pw.sample(folder, mask=str(mask_folder), count=600, **RAW)
    assert np.array_equal(drawn.positions, pw.sample(images, mask=list(masks), count=600, **RAW).positions)
    data = (mask_folder / "0011.png").read_bytes()
    (mask_folder / "0011.png").write_bytes(data[:-40] + bytes(28) + data[-12:])
    with refused(r"cannot read the mask .*0011\.png"):
        pw.sample(folder, mask=str(mask_folder), on_error="skip", count=600, **RAW)


def test_an_opened_picture_is_named_by_its_file(rng, tmp_path):
    (tmp_path / "bad.png").write_bytes(encoded(small_images(rng, 1)[0])[:-60])
    with Image.open(tmp_path / "bad.png") as picture, refused(r"cannot read .*bad\.png"):
        pw.sample([picture], **RAW)


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_glob_of_zarr_folders(rng, tmp_path, ending):
    pytest.importorskip("zarr").save(tmp_path / "a.zarr", small_images(rng, 1)[0])
    assert len(pw.sample(f"{tmp_path}/*.zarr{ending}", **RAW)) == 36


def test_a_parquet_record_without_bytes_is_not_read_by_another_field(rng, tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    image, mask = map(encoded, small_images(rng, 2))
    parquet.write_table(pyarrow.table({"image": [{"image_bytes": image, "mask_bytes": mask}]}), tmp_path / "a.parquet")
    with refused("column 'image' is null"):
        pw.sample(tmp_path / "a.parquet", **RAW)


@given(seed=st.integers(0, 999), format=st.sampled_from(["bmp", "ppm"]), mode=st.sampled_from(["RGB", "L", "P", "1"]))
def test_uncompressed_pictures_are_what_pillow_sees(seed, format, mode):
    images = small_images(np.random.default_rng(seed), 8, (5, 7))
    mode = "L" if (format, mode) == ("ppm", "P") else mode
    files = [encoded_picture(Image.fromarray(image).convert(mode), format) for image in images]
    seen = [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data in files]
    drawn = pw.sample(files, stride=1, patch_size=3, color="rgb", dtype="float64")
    np.testing.assert_allclose(255 * drawn.patches, cut(seen, drawn.positions, 3, 3))


def test_a_bmp_from_the_top_down_with_a_wrong_size_and_no_last_padding(rng):
    (image,) = small_images(rng, 1, [5])
    data = encoded(image[::-1], "bmp")
    data = data[:2] + struct.pack("<I", 10**6) + data[6:22] + struct.pack("<i", -5) + data[26:-1]
    drawn = pw.sample([data, data], stride=1, **RAW)
    assert np.array_equal(drawn.patches, cut([image, image], drawn.positions, 3, 3))


def tiff(image, **options):
    tifffile.imwrite(file := io.BytesIO(), image, **options)
    return file.getvalue()


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    dtype=st.sampled_from(["u1", "u2", "i2", "u4", "f2", "f4", "f8"]),
    channels=st.sampled_from([1, 2, 3, 5]),
    options=st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "lzw", "zlib", "packbits", "zstd"]),
            "predictor": st.booleans(),
            "byteorder": st.sampled_from("<>"),
            "tile": st.sampled_from([None, (16, 16)]),
            "rowsperstrip": st.sampled_from([None, 3]),
            "metadata": st.sampled_from([None, {}]),
        }
    ),
)
def test_small_tiffs_give_the_values_that_were_written(seed, dtype, channels, options):
    rng = np.random.default_rng(seed)
    images = [(100 * rng.random((rng.choice([9, 20]), 18, channels))).astype(dtype) for _ in range(5)]
    options["predictor"] &= options["compression"] is not None
    options |= {
        "photometric": "rgb" if channels == 3 else "minisblack",
        "planarconfig": "contig" if channels > 1 else None,
    }
    files = [tiff(image.squeeze(), **options) for image in images]
    drawn = pw.sample(files, stride=3, patch_size=3, color="bands", max_value=1, dtype="float64")
    assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))


def test_like_tiffs_are_parsed_once_wherever_on_earth_they_lie(rng, tmp_path, monkeypatch):
    images, parsed, parse = small_images(rng, 20), [], tifffile.TiffFile
    files = [tiff(image, compression="lzw", extratags=[(33922, "d", 6, rng.random(6))]) for image in images]
    monkeypatch.setattr(tifffile, "TiffFile", lambda *given, **named: parsed.append(1) or parse(*given, **named))
    drawn = pw.sample(written(tmp_path / "in", files, ".tif"), stride=1, **RAW)
    assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))
    assert len(parsed) == 1


@pytest.mark.parametrize("what", ["msk", "aux.xml", "nodata", "second page", "absent strip"])
def test_a_tiff_that_looks_like_its_neighbours_may_hold_more_or_less(rng, tmp_path, what):
    images, plain = (
        rng.integers(10, 256, (3, 8, 8), np.uint8),
        {"metadata": None, "rowsperstrip": 4, "compression": "lzw"},
    )
    images[:, 4, 4] = 9
    folder, counts = written(tmp_path / "in", [tiff(image, **plain) for image in images], ".tif"), [36, 27, 36]
    odd = folder / "0001.tif"
    if what == "msk":
        tifffile.imwrite(f"{odd}.msk", np.uint8(images[1] != 9))
    elif what == "aux.xml":
        (folder / "0001.tif.aux.xml").write_text("<NoDataValue>9</NoDataValue>")
    elif what == "nodata":
        tifffile.imwrite(odd, images[1], extratags=[(42113, "s", 0, "9")], **plain)
    elif what == "second page":
        tifffile.imwrite(odd, images[1], append=True, **plain)
        images, counts = images[[0, 1, 1, 2]], [36] * 4
    else:
        with tifffile.TiffFile(odd, mode="r+") as opened:
            for code in (273, 279):
                (tag := opened.pages.first.tags[code]).overwrite((tag.value[0], 0))
        images[1, 4:], counts = 0, [36] * 3
    drawn = pw.sample(folder, stride=1, patch_size=3, max_value=1)
    assert np.bincount(drawn.positions[:, 0]).tolist() == counts
    assert np.array_equal(drawn.patches, cut(images, drawn.positions, 3, 3))


@given(seed=st.integers(0, 999), lossless=st.booleans())
def test_webps_are_what_pillow_sees(seed, lossless):
    images = small_images(np.random.default_rng(seed), 8, (5, 7), (3, 4))
    files = [encoded(np.maximum(image, 1), "webp", lossless=lossless) for image in images]
    drawn = pw.sample(files, stride=1, **RAW)
    seen = [np.asarray(Image.open(io.BytesIO(data)))[..., :3] for data in files]
    assert np.array_equal(drawn.patches, cut(seen, drawn.positions, 3, 3))


@pytest.mark.parametrize(
    ("copies", "form", "settings", "shared"),
    [
        (200, "array", {"count": 2000}, False),
        (200, "array", {"count": 2000, "log": True}, True),
        (4, "array", {"count": 100_000}, True),
        (14, "jpeg", {"count": 200}, True),
        (14, "ppm", {"count": 200}, False),
    ],
)
def test_threads_are_started_only_for_work_that_they_can_share(camera, monkeypatch, copies, form, settings, shared):
    monkeypatch.undo()
    image, threads, read = np.tile(camera, (1, 2)), set(), batch.Batch.read
    image = image if form == "array" else encoded(camera, form)
    monkeypatch.setattr(batch.Batch, "read", lambda *given: threads.add(threading.current_thread()) or read(*given))
    pw.fit([image] * copies, patch_size=8, workers=2, **settings)
    assert (threads != {threading.current_thread()}) == shared


def test_masks_alone_tell_the_positions_inside_the_borders_of_unlike_images(rng, monkeypatch):
    images, read, batches = small_images(rng, 20, (6, 9, 12)), batch.Batch.read, []
    masks = [rng.random(image.shape[:2]) < 0.97 for image in images]
    inside = [sliding_window_view(mask[1:-1, 1:-1], (3, 3)).all(axis=(2, 3)) for mask in masks]
    monkeypatch.setattr(batch.Batch, "read", lambda each: batches.append(each) or read(each))
    drawn = pw.sample(images, mask=masks, border=1, **RAW)
    assert drawn.positions.tolist() == [[at, *(corner + 1)] for at in range(20) for corner in np.argwhere(inside[at])]
    assert len(batches) == 1


@pytest.mark.parametrize("form", [list, iter, UserList])
def test_like_images_of_which_one_has_no_label_are_refused(rng, form):
    first, second, third = small_images(rng, 3)
    with refused(r"array\[1\] has no label"):
        pw.sample(form([(first, 0), second, (third, 1)]), **RAW)


@pytest.mark.parametrize("levels", [[0, 255], [255, 0], [0, 1], [0, 1, 2], [0, 128, 255], range(16)])
def test_a_bmp_with_a_short_gray_palette_shows_that_palette(rng, levels):
    picture = Image.fromarray(indices := rng.integers(0, len(levels), (8, 8), np.uint8))
    picture.putpalette(np.repeat(levels, 3).tolist())
    data = encoded_picture(picture, "bmp")
    drawn = pw.sample([data, data], stride=1, patch_size=3, max_value=1)
    close(drawn.patches, cut([np.array(levels)[indices]] * 2, drawn.positions, 3, 3), 1e-4)


def test_a_truncated_webp_is_found_though_it_gives_no_patch(rng):
    files = [encoded(image, "webp") for image in small_images(rng, 20, [24])]
    files[7] = files[7][:-50]
    (skipped,) = pw.sample(files, on_error="skip", count=1, **RAW).skipped
    assert skipped == {"source": "array[7]", "reason": "it is truncated"}


@pytest.mark.parametrize("tile", [None, (32, 32)])
def test_a_changed_bit_in_a_deflated_tiff_never_gives_other_pixels(rng, camera, tile):
    image = camera[100:164, 200:264]
    data = tiff(image, compression="zlib", tile=tile)
    for place in rng.integers(len(data) // 2, len(data), 60):
        damaged = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        drawn = pw.sample([data, damaged], on_error="skip", patch_size=64, max_value=1)
        assert (drawn.patches == image.ravel()).all()


def test_an_uncompressed_tiff_with_a_short_strip_is_refused_beside_whole_ones(rng):
    whole = tiff(small_images(rng, 1)[0], rowsperstrip=2)
    with tifffile.TiffFile(short := io.BytesIO(whole)) as opened:
        opened.pages.first.tags[279].overwrite((20, 48, 48, 48))
    with refused(r"cannot read array\[1\]"):
        pw.sample([whole, short.getvalue()], **RAW)


@pytest.mark.parametrize("format", ["png", "jpeg"])
@pytest.mark.parametrize("sides", [(8,), (5, 8, 11)])
def test_turned_pictures_are_each_upright(rng, format, sides):
    exif = Image.Exif()
    exif[274] = 6
    files = [encoded(image, format, exif=exif) for image in small_images(rng, 10, sides)]
    seen = [np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) for data in files]
    drawn = pw.sample(files, **RAW)
    assert np.array_equal(drawn.patches, cut(seen, drawn.positions, 3, 3))


def test_a_picture_that_comes_back_smaller_is_not_padded_in_silence(rng, monkeypatch):
    monkeypatch.setattr(spool, "MOST_KEPT", 0)
    files, smaller, asked = [*map(encoded, small_images(rng, 3))], encoded(small_images(rng, 1, [7])[0]), Counter()

    class Shrinking(UserList):
        def __getitem__(self, index):
            asked[index] += 1
            return smaller if index == 1 and asked[index] > 1 else self.data[index]

    with refused(r"array\[1\].*size that its header gives"):
        pw.sample(Shrinking(files), count=9, **RAW)


@pytest.mark.parametrize("form", ["list", "stack", "clips"])
def test_a_pickled_task_keeps_the_images_and_masks_that_it_reads(rng, monkeypatch, form):
    images, masks = rng.integers(0, 256, (12, 9, 10), np.uint8), rng.random((12, 9, 10)) < 0.98
    settings = {"patch_size": 3, "count": 60, "mask": masks}
    if form == "clips":
        settings |= {"patch_size": (2, 3, 3), "axes": "THW"}
    inputs, run_task = list(images) if form == "list" else images, job.run_task
    monkeypatch.setattr(plan, "SMALLEST_TASK", 400)
    expected = pw.sample(inputs, **settings)
    monkeypatch.setattr(job, "run_task", lambda *given: run_task(*given[:2], pickle.loads(pickle.dumps(given[2]))))
    drawn = pw.sample(inputs, **settings)
    assert np.array_equal(drawn.positions, expected.positions)
    assert np.array_equal(drawn.patches, expected.patches)


def test_a_stack_of_many_bands_is_no_larger_than_one_of_few(monkeypatch):
    chips, sizes, read = [np.ones((64, 64, 12), np.uint16)] * 200, [], batch.Batch.read
    monkeypatch.setattr(batch.Batch, "read", lambda each: sizes.append(len(each.images)) or read(each))
    pw.sample(chips, patch_size=2, color="bands", count=200)
    assert sum(sizes) == 200
    assert batch.STACK_BYTES / 2 < max(sizes) * chips[0].nbytes <= batch.STACK_BYTES
