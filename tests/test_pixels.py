"""Files as people have them give the right pixels."""

import io

import h5py
import imagecodecs
import imageio.v3 as iio
import numpy as np
import png
import pytest
import scipy.io
import tifffile
from helpers import LUMA, close, pixels, refused
from PIL import Image, ImageOps

import patchwhite as pw


def write_png16(path, array):
    with path.open("wb") as file:
        writer = png.Writer(array.shape[1], array.shape[0], bitdepth=16, greyscale=array.ndim == 2)
        writer.write(file, array.reshape(len(array), -1).tolist())


def write_ppm16(path, array):
    path.write_bytes(b"P6\n%d %d\n65535\n" % array.shape[1::-1] + array.astype(">u2").tobytes())


def write_mat73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            file[name] = array.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize(
    ("name", "write"), [("a.png", write_png16), ("a.tif", tifffile.imwrite), ("a.ppm", write_ppm16)]
)
def test_16_bit_color(tmp_path, name, write):
    image = np.full((5, 6, 3), (1000, 1001, 255), np.uint16)
    write(tmp_path / name, image)
    close(pixels(tmp_path, color="rgb")[0], image / 65535, 1e-12)


def test_16_bit_gray(tmp_path):
    image = np.array([[0, 255, 256, 4095, 65535]], np.uint16)
    write_png16(tmp_path / "a.png", image)
    close(pixels(tmp_path)[0, ..., 0], image / 65535, 1e-12)
    close(pixels(tmp_path, max_value=4095)[0, ..., 0], image / 4095, 1e-12)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("shape", [(8, 10, 3), (8, 10)])
def test_deep_avif(tmp_path, rng, bits, shape):
    image = rng.integers(0, 2**bits, shape, np.uint16)
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(image, level=100, bitspersample=bits))
    close(pixels(tmp_path, color="rgb")[0], np.atleast_3d(image) * np.ones(3) / (2**bits - 1), 1e-12)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "gif", "ppm", "webp", "jpg", "avif"])
def test_a_level_is_the_same_in_gray_and_rgb_files(tmp_path, suffix):
    for mode in ("L", "RGB"):
        Image.new("L", (16, 16), 200).convert(mode).save(tmp_path / f"{mode}.{suffix}", lossless=True, quality=100)
    for color in ("gray", "rgb"):
        assert set(pixels(tmp_path, color=color, dtype="float32").flat) == {float(np.float32(200 / 255))}


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "ppm"])
def test_one_bit_files(tmp_path, rng, suffix):
    image = rng.random((7, 9)) > 0.5
    Image.fromarray(image).save(tmp_path / f"a.{suffix}")
    close(pixels(tmp_path)[0, ..., 0], image)


def test_gray_is_bt601_luma(tmp_path, cat):
    iio.imwrite(tmp_path / "a.jpg", cat, quality=95)
    close(pixels(cat)[0, ..., 0], cat @ LUMA / 255, 1e-12)
    close(pixels(tmp_path)[0, ..., 0], iio.imread(tmp_path / "a.jpg") @ LUMA / 255, 0.02)


@pytest.mark.parametrize("name", ["palette.png", "palette.gif", "palette.tif", "palette.bmp", "cmyk.jpg", "cmyk.tif"])
def test_palettes_and_cmyk_give_colors(tmp_path, name):
    red = Image.new("RGB", (8, 8), (255, 0, 0))
    red.convert("P" if "palette" in name else "CMYK").save(tmp_path / name)
    close(pixels(tmp_path, color="rgb")[0], np.asarray(red) / 255, 0.01)


def test_tiff_where_zero_is_white(tmp_path, camera):
    tifffile.imwrite(tmp_path / "a.tif", 255 - camera[:9], photometric="miniswhite")
    close(pixels(tmp_path)[0, ..., 0], camera[:9] / 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_orientation(tmp_path, cat, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(cat[:20, :30]).save(tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(io.BytesIO((tmp_path / f"a.{suffix}").read_bytes())) as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored))
    assert expected.shape[:2] == ((30, 20) if orientation > 4 else (20, 30))
    close(pixels(tmp_path, color="rgb")[0], expected / 255)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "avif", "jp2"])
def test_transparent_pixels_in_files(tmp_path, cat, suffix):
    image = np.dstack([cat[:10, :10], np.full((10, 10), 255, np.uint8)])
    image[5, 5, 3] = 0
    Image.fromarray(image).save(tmp_path / f"a.{suffix}", lossless=True, quality=100)
    assert len(pw.sample(tmp_path, patch_size=3)) == 55


@pytest.mark.parametrize("pages", [2, 3, 4, 5])
@pytest.mark.parametrize("writer", ["pillow", "whole", "lzw", "page by page", "imagej"])
def test_tiff_pages_are_images(tmp_path, rng, pages, writer):
    stack, path = rng.integers(0, 65536, (pages, 9, 11), np.uint16), tmp_path / "a.tif"
    if writer == "pillow":
        first, *rest = map(Image.fromarray, stack)
        first.save(path, save_all=True, append_images=rest)
    elif writer == "page by page":
        for page in stack:
            tifffile.imwrite(path, page, append=True)
    elif writer == "imagej":
        tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX"}, byteorder=">")
    else:
        tifffile.imwrite(path, stack, photometric="minisblack", compression="lzw" if writer == "lzw" else None)
    close(pixels(path)[..., 0], stack / 65535)
    few = pw.sample(path, patch_size=1, count=1)
    close(few.patches[0], [stack[tuple(few.positions[0])] / 65535])
    assert few.sources[-1].endswith(f"a.tif[{pages - 1}]")


@pytest.mark.parametrize("layout", ["contig", "separate", "bare", "imagej"])
def test_tiff_bands(tmp_path, rng, layout):
    image, path = rng.integers(0, 65536, (12, 14, 5), np.uint16), tmp_path / "a.tif"
    planes = np.moveaxis(image, -1, 0)
    if layout == "imagej":
        tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "CYX"})
    else:
        tags = {} if layout == "bare" else {"planarconfig": layout, "photometric": "minisblack"}
        tifffile.imwrite(path, planes if layout == "separate" else image, compression="lzw", **tags)
    close(pixels(path, color="bands")[0], image / 65535)
    with refused("axes" if layout == "bare" else '"bands"'):
        pixels(path)


def test_compressed_stacks_of_bands(tmp_path, rng):
    stack = rng.integers(0, 256, (4, 2, 9, 11), np.uint8)
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, compression="zlib", metadata={"axes": "TCYX"})
    close(pixels(tmp_path, color="bands"), stack.transpose(0, 2, 3, 1) / 255)


def test_a_geotiff_brings_its_nodata(tmp_path, rng):
    image = rng.integers(0, 999, (10, 10), np.int16)
    image[5, 5] = -9999
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, "-9999", True)])
    assert len(pw.sample(tmp_path, patch_size=3)) == 55


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif", "a.mpo", "pyramid.tif", "subifd.tif"])
def test_only_the_primary_picture_is_read(tmp_path, name):
    first, second = np.full((32, 32, 3), 200, np.uint8), np.full((32, 32, 3), 50, np.uint8)
    if name.endswith("tif"):
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(first, subifds=int(name == "subifd.tif"))
            file.write(second[:16, :16], subfiletype=1)
    else:
        Image.fromarray(first).save(tmp_path / name, save_all=True, append_images=[Image.fromarray(second)])
    close(pixels(tmp_path, color="rgb"), first[None] / 255, 0.01)


def test_mat_versions_agree(tmp_path, rng):
    stack = rng.standard_normal((512, 512, 10))
    scipy.io.savemat(tmp_path / "5.mat", {"IMAGESr": stack, "note": "text", "scale": 2})
    write_mat73(tmp_path / "73.mat", IMAGESr=stack)
    for name in ("5.mat", "73.mat"):
        close(pixels(tmp_path / name)[..., 0], np.moveaxis(stack, -1, 0), 0)


@pytest.mark.parametrize("axes", ["HWC", "CHW", "NHW", "HWN", "NHWC", "NCHW", "HWCN"])
@pytest.mark.parametrize("container", ["array", "npy", "npz", "h5", "mat"])
def test_every_layout_in_every_container(tmp_path, rng, axes, container):
    images = rng.integers(0, 256, (5 if "N" in axes else 1, 7, 9, 3 if "C" in axes else 1), np.uint8)
    array, path = np.einsum(f"NHWC->{axes}", images), tmp_path / f"a.{container}"
    if container == "h5":
        with h5py.File(path, "w") as file:
            file["group/x"], file["labels"] = array, np.arange(5)
    elif container == "mat":
        scipy.io.savemat(path, {"x": array, "labels": np.arange(5)})
    elif container != "array":
        np.save(path, array) if container == "npy" else np.savez_compressed(path, x=array, labels=np.arange(5))
    inputs = array if container == "array" else path
    close(pixels(inputs, axes=axes, color="bands"), images / 255)
    few = pw.sample(inputs, axes=axes, color="bands", patch_size=1, count=3)
    close(few.patches, images[tuple(few.positions.T)] / 255)


@pytest.mark.parametrize(
    ("shape", "count"), [((20, 30, 3), 1), ((10, 20, 30), 10), ((90, 28, 28), 90), ((9, 8, 8, 3), 9), ((9, 3, 8, 8), 9)]
)
def test_layouts_that_the_shape_tells(rng, shape, count):
    assert len(pw.sample(rng.random(shape), patch_size=2).sources) == count


def test_ambiguous_layouts_ask(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": np.zeros((16, 20, 3))})
    for inputs in (np.zeros((512, 512, 10)), np.zeros((3, 40, 40)), np.zeros((32, 32, 500)), tmp_path / "a.mat"):
        with refused("ambiguous: set axes"):
            pw.sample(inputs)
    with refused('"bands"'):
        pw.sample(np.zeros((40, 40, 4), np.uint16))


def test_several_variables_ask(tmp_path):
    np.savez(tmp_path / "a.npz", train=np.zeros((20, 20)), test=np.ones((20, 20)))
    with refused(r"set variable to one of train \(20x20\), test"):
        pw.sample(tmp_path)
    assert pw.sample(tmp_path, variable="test").patches.all()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    array = np.full((20, 20), Trap(), object)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", format_version=array)
    for read, name in ((pw.sample, "a.npy"), (pw.sample, "a.npz"), (pw.load, "a.npz")):
        with refused(name):
            read(tmp_path / name)


def test_van_hateren(tmp_path):
    (tmp_path / "a.iml").write_bytes(b"\1\2".ljust(2 * 1024 * 1536, b"\0"))
    assert pw.sample(tmp_path, patch_size=1, stride=2000, max_value=1).patches[0, 0] == 258
    (tmp_path / "b.imc").write_bytes(b"\1\2")
    with refused(r"b\.imc: it has 2 bytes"):
        pw.sample(tmp_path)


def test_misnamed_files_load_and_clutter_is_passed_over(tmp_path, camera):
    iio.imwrite(tmp_path / "a.JPEG", camera[:9], extension=".png")
    for name in ("._a.jpg", ".DS_Store", "notes.txt", "summary.json"):
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "loop").symlink_to(tmp_path)
    close(pixels(tmp_path)[..., 0], camera[None, :9] / 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "bmp", "ppm", "avif"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_truncated_files_stop_or_are_skipped(tmp_path, cat, suffix, share):
    iio.imwrite(tmp_path / "b.png", cat[::-1])
    expected = pw.run(tmp_path, count=900, patch_size=4)
    broken = tmp_path / f"a.{suffix}"
    # The comment holds an end mark, as a thumbnail does.
    Image.fromarray(cat).save(broken, comment=b"\xff\xd9")
    broken.write_bytes(broken.read_bytes()[: int(share * broken.stat().st_size)])
    with refused(f"cannot read .*a.{suffix}"):
        pw.run(tmp_path, count=900)
    result = pw.run(tmp_path, count=900, patch_size=4, on_error="skip")
    assert [entry["source"] for entry in result.summary["skipped"]] == [str(broken)]
    assert np.array_equal(result.patches, expected.patches)
    assert pw.fit(tmp_path, patch_size=4, fit_on="all", on_error="skip").n_samples == 297 * 448


def test_a_truncated_stack_loses_no_pages_silently(tmp_path, camera):
    path, page = tmp_path / "a.tif", Image.fromarray(camera)
    page.save(path, save_all=True, append_images=[page] * 4, compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with refused("truncated"):
        pw.sample(path)


def test_an_earlier_output_is_not_an_input(tmp_path, camera):
    iio.imwrite(tmp_path / "a.png", camera)
    pw.run(tmp_path, out=tmp_path / "out", count=100, patch_size=4)
    pw.run(tmp_path, out=tmp_path, count=100, patch_size=4, figures=False)
    for inputs in (tmp_path, tmp_path / "**/*.png", tmp_path / "*"):
        assert pw.sample(inputs, count=9).sources == [str(tmp_path / "a.png")]


def test_a_200_megapixel_picture_is_within_the_limits(tmp_path):
    Image.new("L", (16_320, 12_288), 90).save(tmp_path / "a.jpg")
    close(pw.sample(tmp_path, count=2).patches, np.full((2, 256), 90 / 255))


def test_log_is_finite_at_zero():
    image = np.array([[0, 1, 4, 255]], np.uint8)
    for each in (image, image / 255):
        close(pixels(each, log=True).ravel(), np.log(np.array([0.5, 1, 4, 255]) / 255))
    with refused("negative"):
        pixels(image - 1.0, log=True)


def test_standardize_uses_each_channels_valid_pixels(cat):
    image = cat[:50, :60] + 1e4
    image[3, 4] = np.nan
    expected = (image - np.nanmean(image, (0, 1))) / np.nanstd(image, (0, 1))
    close(pixels(image, color="rgb", standardize=True)[0], expected)


def test_downscale_is_anti_aliased_and_indexes_the_small_image():
    checks = np.indices((60, 90)).sum(axis=0) % 2
    close(pixels(checks, downscale=3)[0, ..., 0], np.full((20, 30), 0.5), 0.02)
    ramp = np.tile(np.arange(90.0), (60, 1))
    ramp[30, 45] = np.nan
    small = pixels(ramp, downscale=3)[0, ..., 0]
    close(small[2, 1:-1], np.arange(4, 88, 3), 1e-4)
    assert np.isnan(small[10, 15])
    assert np.isnan(small).sum() <= 9


def with_palette(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


MASK_WRITERS = {
    "boolean.tif": lambda path, mask: tifffile.imwrite(path, mask),
    "inverted.tif": lambda path, mask: tifffile.imwrite(path, mask * np.uint8(255), photometric="miniswhite"),
    "pillow.tif": lambda path, mask: Image.fromarray(mask).save(path),
    "colored.png": lambda path, mask: with_palette(mask, [68, 1, 84, 253, 231, 37]).save(path),
    "colored.tif": lambda path, mask: with_palette(mask, [68, 1, 84, 253, 231, 37]).save(path),
    "white-first.png": lambda path, mask: with_palette(~mask, [255, 255, 255, 0, 0, 0]).save(path),
    "lossy.jpg": lambda path, mask: Image.fromarray(mask * np.uint8(255)).save(path),
}


@pytest.mark.parametrize("name", MASK_WRITERS)
def test_masks_as_programs_save_them(tmp_path, camera, name):
    mask = np.tri(30, 40, dtype=bool)
    MASK_WRITERS[name](tmp_path / name, mask)
    drawn = pw.sample(camera[:30, :40], mask=tmp_path / name, patch_size=1)
    assert drawn.positions[:, 1:].tolist() == np.argwhere(mask).tolist()


def test_flattened_images_are_not_one_image():
    flat = np.broadcast_to(np.uint8(0), (10_000, 3072))
    with refused("reshape it"):
        pw.sample(flat)
    assert len(pw.sample(flat, axes="HW", count=5)) == 5


def test_axes_meant_for_arrays_leave_an_rgb_tiff_alone(tmp_path, cat):
    tifffile.imwrite(tmp_path / "a.tif", cat[:9, :8])
    close(pixels(tmp_path, color="rgb", axes="NHW")[0], cat[:9, :8] / 255)


@pytest.mark.parametrize("suffix", ["png", "gif", "tif"])
def test_an_all_white_palette_mask_hides_nothing(tmp_path, camera, suffix):
    with_palette(np.zeros((30, 40)), [255, 255, 255]).save(tmp_path / f"mask.{suffix}")
    assert len(pw.sample(camera[:30, :40], mask=tmp_path / f"mask.{suffix}", patch_size=1)) == 1200
