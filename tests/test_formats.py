"""Odd files, PIL images, color profiles, files that are not on disk, and damaged headers."""

import io
import pickle
import struct
import sys
import zlib
from dataclasses import dataclass

import h5py
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import scipy.io
import tifffile
from helpers import LUMA, close, pixels, refused
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

import patchwhite as pw
from patchwhite._formats import describe_file, jpeg
from patchwhite._formats.files import File, on_disk
from patchwhite._formats.open_files import OpenFiles
from patchwhite._formats.pictures import describe_image
from patchwhite._formats.source import ReadOptions, decoding
from patchwhite._threads import on_threads

RGB, LINEAR, FIRST = ReadOptions("rgb"), ReadOptions("rgb", linear=True), np.array([0])


pytestmark = pytest.mark.usefixtures("open_files")


@pytest.fixture(scope="module")
def photo(cat):
    return np.ascontiguousarray(cat[80:144, 130:210])


@dataclass(frozen=True)
class Member:
    """A store without paths, as an archive is."""

    data: bytes

    def open(self, file):
        return io.BytesIO(self.data)

    def read(self, file):
        return self.data

    def path(self, file):
        return None


def source_of(data, options=RGB, name="a"):
    with decoding(name):
        (source,) = describe_file(File(name, Member(bytes(data))), options)
    return source


def read(data, options=RGB):
    source = source_of(data, options)
    stored = source.read(FIRST).pixels[0]
    assert stored.dtype == source.layout.dtype
    return stored


def saved(image, kind, **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def written(write, *arguments, **options):
    write(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def exif_of(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def with_chunk(png, kind, body, before=b"IDAT"):
    place = png.index(before) - 4
    return png[:place] + struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4) + png[place:]


JPEGS = {
    "baseline": lambda image: saved(image, "jpeg"),
    "progressive": lambda image: saved(image, "jpeg", progressive=True),
    "restarts": lambda image: saved(image, "jpeg", restart_marker_rows=1),
    "cmyk": lambda image: saved(Image.fromarray(image).convert("CMYK"), "jpeg"),
    "12 bits": lambda image: imagecodecs.jpeg_encode(image * np.uint16(16), bitspersample=12),
    "lossless": lambda image: imagecodecs.jpeg_encode(image, lossless=True),
}


@pytest.mark.parametrize(("kind", "strict"), [*((kind, True) for kind in JPEGS), ("baseline", False)])
def test_a_jpeg_without_its_middle_is_refused(cat, monkeypatch, kind, strict):
    if not strict:
        monkeypatch.setattr(jpeg, "simplejpeg", None)
    data = JPEGS[kind](cat)
    assert np.abs(read(data) / source_of(data).layout.full_scale - cat / 255).mean() < 0.02
    for options in (RGB, ReadOptions(luma=True)):
        with refused("cannot read a: it is truncated or damaged"):
            read(data[: len(data) // 3] + data[2 * len(data) // 3 :], options)


def test_a_progressive_jpeg_that_lost_a_scan_is_refused(cat):
    data = JPEGS["progressive"](cat)
    last_table = data.rindex(b"\xff\xc4")
    with refused("damaged"):
        read(data[:last_table] + data[data.rindex(b"\xff\xda") + 100 :])


@pytest.mark.parametrize("kind", ["baseline", "progressive"])
def test_padding_in_a_jpeg_is_harmless(photo, kind):
    for image in (photo, np.full_like(photo, 128)):
        data = JPEGS[kind](image)
        for padded in (data[:20] + b"\0\0\0" + data[20:], data[:-2] + b"\0" * 40 + data[-2:], data + b"trailer"):
            close(read(padded), np.asarray(Image.open(io.BytesIO(data))), 0)


def test_a_lossless_jpeg_as_gray(tmp_path, photo):
    (tmp_path / "a.jpg").write_bytes(JPEGS["lossless"](photo))
    close(pixels(tmp_path)[0, ..., 0], photo @ LUMA / 255)


@pytest.mark.parametrize("size", [1_200_000, 9_000_000])
def test_a_png_with_a_long_text(photo, size):
    for kind, body in ((b"tEXt", b"Note\0" + b"a" * size), (b"zTXt", b"Note\0\0" + zlib.compress(b"a" * size))):
        close(read(with_chunk(saved(photo, "png"), kind, body)), photo, 0)
    indexed = Image.fromarray(np.tri(8, dtype=np.uint8))
    indexed.putpalette([9, 9, 9, 200, 0, 0])
    close(source_of(with_chunk(saved(indexed, "png"), kind, body)).read(FIRST).marked()[0], np.tri(8))


def test_a_pngs_orientation_wherever_it_is(cat):
    exif, texts = exif_of(6).tobytes(), [PngImagePlugin.PngInfo() for _ in range(2)]
    texts[0].add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", zip=True)
    texts[1].add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    after = with_chunk(saved(cat, "png", compress_level=0), b"eXIf", exif[6:], b"IEND")
    assert after.count(b"IDAT") > 4
    for data in (after, *(saved(cat, "png", pnginfo=each, compress_level=0) for each in texts)):
        close(read(data), np.rot90(cat, -1), 0)


@pytest.mark.parametrize("kind", ["png", "gif", "bmp", "webp", "jpeg", "tiff", "jpeg2000", "avif"])
def test_pillows_pixel_limit_does_not_apply(photo, monkeypatch, kind):
    data = saved(photo, kind, disposal=2)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read(data).shape == photo.shape


@pytest.mark.parametrize("codecformat", ["jp2", "j2k"])
@pytest.mark.parametrize(
    ("dtype", "bits", "bands"), [("u1", 8, 1), ("u1", 8, 3), ("u2", 12, 3), ("u2", 16, 6), ("i2", 16, 1)]
)
def test_jpeg_2000(tmp_path, rng, codecformat, dtype, bits, bands):
    image = rng.integers(0, 2 ** min(bits, 15), (33, 40, bands)).astype(dtype)
    data = imagecodecs.jpeg2k_encode(image, codecformat=codecformat, bitspersample=bits, planar=False)
    (tmp_path / f"a.{codecformat}").write_bytes(data)
    close(pixels(tmp_path, color="bands")[0], image / (1 if dtype == "i2" else 2**bits - 1))
    close(read(data), image, 0)
    with refused("cannot read"):
        read(data[: len(data) // 2])


def test_jpeg_2000_keeps_its_values_and_has_its_profiles_curve(tmp_path, rng):
    image, profile = rng.integers(0, 256, (33, 40, 3), np.uint8), imagecodecs.cms_profile("adobergb")
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(image, codecformat="jp2", iccprofile=profile))
    close(pixels(tmp_path, color="rgb")[0], image / 255)
    close(pixels(tmp_path, color="rgb", linear=True)[0], (image / 255) ** (563 / 256), 1e-4)


@pytest.mark.parametrize(("mode", "space", "cause"), [("RGB", 14, "CIELAB"), ("RGBA", 12, "ink and opacity")])
def test_jpeg_2000_in_colors_that_cannot_be_read(cat, mode, space, cause):
    data = bytearray(written(Image.fromarray(cat).convert(mode).save, format="jpeg2000"))
    data[data.index(b"colr") + 10] = space
    with refused(cause):
        pw.sample(bytes(data))


@pytest.mark.parametrize(
    ("name", "advice"), [("a.nii", "nibabel"), ("a.nii.gz", "nibabel"), ("a.rda", "R data"), ("a.dng", "raw file")]
)
def test_other_formats_are_named(tmp_path, photo, name, advice):
    (tmp_path / name).write_bytes(saved(photo, "tiff") if name == "a.dng" else bytes(400))
    with refused(advice):
        pw.sample(tmp_path / name)


def heic(image, **options):
    return written(pillow_heif.from_pillow(Image.fromarray(image)).save, **options)


def test_heic_with_and_without_its_decoder(photo, monkeypatch):
    data = heic(photo, quality=-1, chroma=444, matrix_coefficients=0)
    close(read(data), photo, 0)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with refused("pip install pillow-heif"):
        read(data)


def shown(stored):
    """Colors, with NaN where there are none."""
    colors = stored.pixels[..., : stored.pixels.shape[3] - stored.alpha].astype(float)
    return np.where(stored.pixels[..., -1:] == 0, np.nan, colors) if stored.alpha else colors


MODES = ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "I;16", "I;16B", "I", "F"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_pil_image_gives_what_its_file_gives(photo, mode, orientation):
    image = Image.fromarray(photo).convert({"PA": "P", "I;16": "I", "I;16B": "I"}.get(mode, mode)).convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(np.tri(64, 80, dtype=np.uint8) * 255))
    image.info["exif"] = exif_of(orientation).tobytes()
    before, data = (image.tobytes(), image.mode, dict(image.info)), saved(image, "tiff", exif=exif_of(orientation))
    source = source_of(data)
    loaded = Image.open(io.BytesIO(data))
    loaded.load()
    for each in (image, Image.open(io.BytesIO(data)), loaded):
        layout, stored = describe_image(each, RGB)
        assert (layout.shape, layout.dtype) == (source.layout.shape, stored.pixels.dtype)
        close(shown(stored) / (layout.full_scale or 1), shown(source.read(FIRST)) / (source.layout.full_scale or 1))
    assert (image.tobytes(), image.mode, image.info) == before


def test_an_unloaded_pil_image_keeps_its_files_depth(tmp_path, rng, photo):
    deep = rng.integers(0, 65536, (9, 11, 3), np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    with Image.open(tmp_path / "a.png") as image:
        for _ in range(2):
            close(describe_image(image, RGB)[1].pixels[0], deep, 0)
    close(describe_image(image, RGB)[1].pixels[0], deep, 0)
    data, luma = saved(photo, "jpeg", exif=exif_of(8)), ReadOptions(luma=True)
    close(describe_image(Image.open(io.BytesIO(data)), luma)[1].pixels[0], read(data, luma), 0)
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    close(describe_image(turned, RGB)[1].pixels[0], read(data), 0)


def test_a_pil_image_is_the_frame_that_it_is_at(photo):
    data = saved(photo, "tiff", save_all=True, append_images=[Image.fromarray(~photo)])
    image = Image.open(io.BytesIO(data))
    close(describe_image(image, RGB)[1].pixels, photo[None], 0)
    image.seek(1)
    close(describe_image(image, RGB)[1].pixels, ~photo[None], 0)


def test_transparency_by_a_key(photo):
    for image in (Image.fromarray(photo).convert(mode) for mode in ("P", "L", "RGB")):
        image.info["transparency"] = image.getpixel((3, 2))
        expected = shown(source_of(saved(image, "png")).read(FIRST))
        assert np.isnan(expected[0, 2, 3]).all()
        close(shown(describe_image(image, RGB)[1]), expected)


def icc_with(*curves, name=b"Mine"):
    """sRGB's primaries, under these tone curves."""
    base = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = bytearray(base)
    tags = dict(zip((b"rTRC", b"gTRC", b"bTRC"), curves, strict=True))
    for tag, body in (tags | {b"desc": b"desc" + struct.pack(">4xI", len(name) + 1) + name + b"\0"}).items():
        struct.pack_into(">II", profile, base.index(tag, 128) + 4, len(profile), len(body))
        profile += body + bytes(-len(body) % 4)
    return len(profile).to_bytes(4) + bytes(profile[4:])


def parametric(kind, *values):
    return b"para" + struct.pack(f">4xH2x{len(values)}i", kind, *(round(65536 * each) for each in values))


def sampled(*values):
    return b"curv" + struct.pack(f">4xI{len(values)}H", len(values), *values)


RAMP = np.linspace(0, 1, 21, dtype=np.float32)[:, None].repeat(3, 1)
PROFILES = [
    icc_with(sampled(563), sampled(), sampled(*np.rint(65535 * np.linspace(0, 1, 99) ** 1.5).astype(int))),
    icc_with(parametric(0, 1.8), parametric(1, 2.0, 1.1, -0.1), parametric(2, 2.0, 1.0, -0.1, 0.05)),
    icc_with(*[parametric(3, 2.2, 0.9, 0.1, 0.2, 0.12)] * 2, parametric(4, 2.2, 0.9, 0.05, 0.2, 0.12, 0.02, 0.01)),
]


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp", "avif", "heic", "loaded"])
@pytest.mark.parametrize("profile", PROFILES, ids=range(3))
def test_icc_curves_as_little_cms_applies_them(photo, kind, profile):
    data = (
        heic(photo, icc_profile=profile)
        if kind == "heic"
        else saved(photo, kind.replace("loaded", "png"), icc_profile=profile)
    )
    layout = (
        describe_image(Image.open(io.BytesIO(data)).copy(), LINEAR)[0]
        if kind == "loaded"
        else source_of(data, LINEAR).layout
    )
    ramp = np.rint(RAMP[None] * 65535).astype(np.uint16)
    light = imagecodecs.cms_transform(
        ramp, profile, icc_with(*[sampled()] * 3), colorspace="rgb", intent=1, flags=0x100
    )
    close(pickle.loads(pickle.dumps(layout)).curve(RAMP), light[0] / 65535, 0.001)
    assert layout.curve(RAMP).dtype == np.float32
    plain = source_of(data).layout
    assert (plain.curve, plain.profile) == (None, "Mine")


def test_other_statements_of_the_curve(photo):
    png, srgb = saved(photo, "png"), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    gamma = with_chunk(png, b"gAMA", (50_000).to_bytes(4))
    for name, at_half, data in [
        ("gamma 2.0", 0.25, gamma),
        ("gamma 1.0", 0.5, with_chunk(png, b"gAMA", (100_000).to_bytes(4))),
        ("BT.2020 PQ", 0.009225, with_chunk(gamma, b"cICP", bytes([9, 16, 0, 1]))),
        ("HLG", 1 / 12, imagecodecs.avif_encode(photo, primaries=1, transfer=18, speed=10)),
        ("BT.709", 0.259589, heic(photo, color_primaries=1, transfer_characteristics=1)),
        (None, 0.5, written(tifffile.imwrite, photo[..., 0].astype("f4"))),
        (None, None, with_chunk(gamma, b"sRGB", b"\0")),
        (None, None, saved(photo, "jpeg", icc_profile=srgb)),
        (None, None, saved(photo, "jpeg", icc_profile=b"broken")),
        (None, None, png),
    ]:
        layout = source_of(data, LINEAR).layout
        assert layout.profile == name
        assert (layout.curve and layout.curve(RAMP)[10, 0]) == pytest.approx(at_half, abs=1e-5)
    assert source_of(bytes(2 * 1024 * 1536), LINEAR, "a.iml").layout.curve(RAMP) is RAMP


def hdf5(stream, array, attributes=(), **options):
    with h5py.File(stream, "w") as file:
        file.create_dataset("x", data=array, **options).attrs.update(attributes)


ARRAY_WRITERS = {
    "a.npy": np.save,
    "fortran.npy": lambda stream, array: np.save(stream, np.asfortranarray(array)),
    "a.npz": np.savez,
    "a.mat": lambda stream, array: scipy.io.savemat(stream, {"x": array}),
    "a.h5": hdf5,
    "gzip.h5": lambda stream, array: hdf5(stream, array, chunks=(4, 4, 4), compression="gzip"),
    "a.tif": lambda stream, array: tifffile.imwrite(stream, array, byteorder=">"),
    "lzw.tif": lambda stream, array: tifffile.imwrite(stream, array, compression="lzw", rowsperstrip=3),
}


@pytest.mark.parametrize("name", ARRAY_WRITERS)
@pytest.mark.parametrize("axes", ["NHW", "HWN"])
def test_parts_of_stacks_on_disk_or_not(tmp_path, rng, name, axes):
    stack, options = rng.integers(0, 65536, (13, 9, 11), np.uint16), ReadOptions(axes=axes)
    data = written(ARRAY_WRITERS[name], np.ascontiguousarray(np.einsum(f"NHW->{axes}", stack)))
    (tmp_path / name).write_bytes(data)
    sources = [source_of(data, options, name), *describe_file(on_disk(tmp_path / name), options)]
    assert len({source.layout for source in sources} | {pickle.loads(pickle.dumps(sources[0].layout))}) == 1
    for source in sources:
        for indices in ([0, 1, 3, 4, 12], [5, 6]):
            region = np.s_[2:7, 3:11] if source.layout.chunks else None
            close(source.read(np.array(indices), region).pixels[..., 0], stack[indices][:, *(region or ())], 0)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_an_hdf5_fill_value(tmp_path, photo, dtype):
    image = photo[..., 0].astype(dtype)
    image[:, :20] = fill = -999 if dtype == "i2" else -999.9
    hdf5(tmp_path / "a.h5", image, {"_FillValue": fill})
    assert len(pw.sample(tmp_path, stride=1)) == 49 * 45


def test_hdf5_links_and_matlab_logicals(tmp_path):
    hdf5(tmp_path / "other.h5", np.eye(5))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a/x"] = np.eye(5)
        file["soft"], file["z"], file["far"] = h5py.SoftLink("/a"), file["a/x"], h5py.ExternalLink("other.h5", "x")
        file["dangling"] = h5py.ExternalLink("gone.h5", "x")
    for variable in ("soft/x", "z", "/far"):
        close(pixels(tmp_path / "a.h5", variable=variable)[0, ..., 0], np.eye(5))
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=np.tri(5, dtype="u1").T).attrs["MATLAB_class"] = np.bytes_("logical")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    close(pixels(tmp_path / "a.mat")[0, ..., 0], np.tri(5))


def test_threads_share_an_array_that_loads_whole(rng):
    source = source_of(written(np.savez, rng.random((8, 200, 300))), name="a.npz")
    files = OpenFiles()
    with files.in_use():
        views = on_threads(lambda _: source.read(FIRST).pixels, range(8), 4)
    assert all(np.shares_memory(view, views[0]) for view in views)
    assert not files.shared


def fuzzed_files(image):
    tags = [(42113, "s", 0, "0", True), (274, "H", 1, 6, True)]
    yield from (
        saved(image, kind, exif=exif_of(6), icc_profile=PROFILES[1]) for kind in ("jpeg", "png", "webp", "avif")
    )
    yield from (saved(image, kind) for kind in ("gif", "bmp", "ppm", "jpeg2000"))
    yield saved(Image.fromarray(image).convert("P"), "tiff", compression="tiff_lzw")
    yield written(tifffile.imwrite, image, tile=(16, 16), compression="lzw", predictor=True, extratags=tags)
    yield written(tifffile.imwrite, np.stack([image] * 2), imagej=True)
    yield written(tifffile.imwrite, np.stack([image] * 2), ome=True, compression="zlib")
    yield written(np.save, image)


def test_a_damaged_header_gives_pixels_or_one_error(rng, photo, capfd):
    outcomes = {True: 0, False: 0}
    for whole in fuzzed_files(photo[:20, :24]):
        for _ in range(60):
            data = bytearray(whole)
            for place in rng.integers(-150, 350, rng.integers(1, 4)):
                data[place % len(data)] = rng.choice([0, 1, 2, 3, 255, rng.integers(256)])
            try:
                with decoding("a"):
                    sources = describe_file(File("a", Member(bytes(data))), LINEAR)
                for source in (each for each in sources if np.prod(each.layout.shape, dtype=float) < 1e6):
                    assert source.read(FIRST).pixels.dtype == source.layout.dtype
                    assert not source.layout.curve or source.layout.curve(RAMP).shape == RAMP.shape
                outcomes[True] += 1
            except pw.PatchwhiteError:
                outcomes[False] += 1
    assert min(outcomes.values()) > 100
    assert capfd.readouterr() == ("", "")
