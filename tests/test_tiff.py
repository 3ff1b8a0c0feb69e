"""TIFFs that other programs wrote give the pixels and the valid positions that those programs read."""

import itertools
import logging
import pickle
import uuid
import warnings

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from helpers import close, pixels, refused
from PIL import Image

import patchwhite as pw
from patchwhite._formats import describe_file, tiff_plain
from patchwhite._formats.files import on_disk
from patchwhite._formats.source import ReadOptions

BANDS = ReadOptions("bands")
CLIPS = ReadOptions(clips=True)


@pytest.fixture(autouse=True)
def _quiet(open_files):
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)


@pytest.fixture(autouse=True, params=[0, tiff_plain.MOST_BYTES], ids=["as large", "as small"])
def _either_way(request, monkeypatch):
    monkeypatch.setattr(tiff_plain, "MOST_BYTES", request.param)


@pytest.fixture
def photo(camera):
    return np.maximum(camera[100:164, 200:280], 1)


def by_gdal(path, planes, mask=None, internal=True, colormap=None, **profile):
    count, height, width = planes.shape
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal),
        rasterio.open(path, "w", "GTiff", width, height, count, dtype=planes.dtype.name, **profile) as file,
    ):
        file.write(planes)
        if colormap:
            file.write_colormap(1, colormap)
        if mask is not None:
            file.write_mask(mask)
        if profile.get("tiled"):
            file.build_overviews([2])


def usable(stored):
    valid = np.isfinite(stored.pixels).all(axis=3) & (True if stored.valid is None else stored.valid)
    return valid & (stored.pixels[..., -1] != 0) if stored.alpha else valid


def some_region(rng, extent):
    return tuple(slice(*sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in extent)


@pytest.mark.parametrize("seed", range(80))
def test_as_gdal_reads_it_whole_and_in_regions(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.tif"
    dtype = rng.choice(["uint8", "uint16", "int16", "uint32", "int32", "float32", "float64"])
    count, (height, width) = rng.choice([1, 2, 3, 5]), rng.integers(17, 70, 2)
    planes, hole = rng.integers(0, 100, (count, height, width)).astype(dtype), rng.random((height, width)) < 0.1
    profile = {
        "compress": rng.choice(["none", "lzw", "lzw", "deflate", "zstd", "packbits", "lerc", "lerc_deflate"]),
        "interleave": rng.choice(["pixel", "band"]),
        "endianness": rng.choice(["little", "big"]),
        "bigtiff": rng.choice(["yes", "no"]),
    } | ({"tiled": True, "blockxsize": 32, "blockysize": 16} if seed % 2 else {"blockysize": rng.integers(1, 30)})
    if profile["compress"] in ("lzw", "deflate", "zstd"):
        profile["predictor"] = rng.choice([1, 3 if "float" in dtype else 2])
    if "lerc" in profile["compress"]:
        profile["endianness"] = "little"
    marking = rng.choice(["nothing", "nodata", "mask", "sidecar", "alpha", "nan"])
    if marking == "nodata":
        planes[rng.integers(count), hole] = profile["nodata"] = 255 if "u" in dtype else -9999
    elif marking in ("mask", "sidecar"):
        profile |= {"mask": ~hole, "internal": marking == "mask"}
    elif marking == "alpha" and count == 2 and dtype in ("uint8", "uint16"):
        profile["alpha"], planes[1] = "yes", ~hole * np.iinfo(dtype).max
    elif marking == "nan" and "float" in dtype:
        planes[rng.integers(count), hole] = np.nan
    by_gdal(path, planes, **profile)
    with rasterio.open(path) as file:
        expected = np.moveaxis(file.read(), 0, -1)[None]
        valid = file.read_masks().all(axis=0) & np.isfinite(expected).all(axis=3)

    (source,) = pickle.loads(pickle.dumps(describe_file(on_disk(path), BANDS)))
    assert source.layout.chunks or tiff_plain.MOST_BYTES
    assert source.layout.all_valid <= valid.all()
    for region in (None, *(some_region(rng, (height, width)) for _ in range(4))):
        stored, part = source.read(np.array([0]), region), (slice(None), *(region or ()))
        assert stored.pixels.dtype == source.layout.dtype == expected.dtype
        np.testing.assert_array_equal(stored.pixels, expected[part])
        np.testing.assert_array_equal(usable(stored), valid[part])


@pytest.mark.parametrize(
    ("dtype", "tag", "fill"),
    [
        ("i2", "32767", 32767),
        ("i2", "9999", 9999),
        ("i2", "-9999.0", -9999),
        ("u2", " 65535 ", 65535),
        ("i8", "9007199254740993", 9007199254740993),
        ("f4", "-3.4028234663852886e+38", np.finfo("f4").min),
        ("f4", "-3.40282e+38", np.finfo("f4").min),
        ("f4", "0,1", 0.1),
        ("u1", "-9999", None),
        ("i2", "nan", None),
        ("i2", "none", None),
    ],
)
def test_nodata_in_every_spelling(tmp_path, photo, dtype, tag, fill):
    image = photo.astype(dtype)
    image[:, :20], image[30, 50] = fill or 7, 0
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, tag, True)])
    assert len(pw.sample(tmp_path, stride=1)) == 49 * (45 if fill else 65)


def test_bands_taken_as_images_keep_their_nodata(tmp_path, photo):
    planes = np.stack([photo] * 5)
    planes[0, :, :20] = 0
    by_gdal(tmp_path / "a.tif", planes, nodata=0, interleave="band", compress="lzw")
    assert len(pw.sample(tmp_path, stride=1, axes="NHW")) == 49 * (45 + 4 * 65)


def test_nodata_noted_beside_the_file(tmp_path, photo):
    image = photo.clip(1)
    image[:, :20] = 0
    tifffile.imwrite(tmp_path / "a.tif", image)
    band = '<PAMRasterBand band="1"><NoDataValue>0.00000000000000E+00</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert len(pw.sample(tmp_path, stride=1)) == 49 * 45


def test_a_sidecar_is_no_image(tmp_path, photo):
    by_gdal(tmp_path / "a.tif", photo[None], mask=np.tile(np.arange(80) >= 20, (64, 1)), internal=False)
    assert len(pw.sample(sorted(tmp_path.iterdir()), stride=1)) == 49 * 45
    assert len(pw.sample(photo, mask=tmp_path / "a.tif.msk", stride=1)) == 49 * 45


def test_absent_tiles_and_lerc_alpha(tmp_path, photo):
    planes = np.stack([photo] * 3 + [np.full_like(photo, 255)])
    planes[:, :, :32] = 0
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    by_gdal(tmp_path / "sparse.tif", planes[:1], nodata=0, sparse_ok=True, compress="lzw", **tiles)
    by_gdal(tmp_path / "lerc.tif", planes, compress="lerc", **tiles)
    for path in tmp_path.iterdir():
        close(pixels(path)[0, ..., 0], np.where(planes[0], photo / 255, np.nan))


def test_only_the_tiles_under_a_region_are_decoded(tmp_path, photo, monkeypatch):
    monkeypatch.setattr(tiff_plain, "MOST_BYTES", 0)
    path = tmp_path / "a.tif"
    for compression in ("lzw", "zlib"):
        tifffile.imwrite(path, photo, tile=(16, 16), compression=compression)
        with tifffile.TiffFile(path) as file:
            spoiled = file.pages[0].dataoffsets[0]
        path.write_bytes(path.read_bytes()[:spoiled] + b"\xff" * 8 + path.read_bytes()[spoiled + 8 :])
        (source,) = describe_file(on_disk(path), BANDS)
        assert source.layout.chunks == (16, 16)
        close(source.read(np.array([0]), np.s_[10:50, 16:80]).pixels[0, ..., 0], photo[10:50, 16:])
        with refused("cannot read"):
            source.read(np.array([0]))


def test_a_palette_mask_means_the_same_in_every_region(tmp_path):
    indices, colormap = np.zeros((32, 32), np.uint8), np.zeros((3, 256), np.uint16)
    indices[20:], colormap[0, 0] = 1, 65535
    tifffile.imwrite(tmp_path / "a.tif", indices, colormap=colormap, tile=(16, 16))
    (source,) = describe_file(on_disk(tmp_path / "a.tif"), BANDS)
    assert source.read(np.array([0]), np.s_[0:16, 0:16]).marked().all()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_display_lut_is_not_data(tmp_path, rng, channels):
    planes, lut = rng.integers(0, 256, (channels, 9, 11), np.uint8), rng.integers(0, 65536, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, colormap=lut, metadata={"axes": "CYX"})
    close(pixels(tmp_path, color="bands")[0], np.moveaxis(planes, 0, -1) / 255)


def write_ome_set(folder, stack, axis, metadata_in):
    names = [f"{'cadbe'[index]}.ome.tif" for index in range(len(stack))]
    ids = [f"urn:uuid:{uuid.UUID(int=index)}" for index in range(len(stack))]
    sizes = {"Z": 1, "C": 1, "T": 1, axis: len(stack), "Y": stack.shape[1], "X": stack.shape[2]}
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
        + " ".join(f'Size{name}="{size}"' for name, size in sizes.items())
        + ">"
        + "".join(
            f'<TiffData First{axis}="{at}" IFD="0" PlaneCount="1"><UUID FileName="{name}">{ids[at]}</UUID></TiffData>'
            for at, name in enumerate(names)
        )
        + "</Pixels></Image>"
    )
    xml = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'
    if metadata_in == "set.companion.ome":
        (folder / metadata_in).write_text(xml.format("urn:uuid:1", image))
    for name, own, plane in zip(names, ids, stack, strict=True):
        body = image if metadata_in in (None, name) else f'<BinaryOnly MetadataFile="{metadata_in}" UUID="urn:uuid:1"/>'
        tifffile.imwrite(folder / name, plane, description=xml.format(own, body), metadata=None)


@pytest.mark.parametrize("axis", ["Z", "C"])
@pytest.mark.parametrize("metadata_in", [None, "c.ome.tif", "d.ome.tif", "set.companion.ome"])
def test_an_ome_set_gives_each_plane_once(tmp_path, rng, axis, metadata_in):
    stack = rng.integers(0, 256, (5, 9, 11), np.uint8)
    write_ome_set(tmp_path, stack, axis, metadata_in)
    expected = (stack[..., None] if axis == "Z" else np.moveaxis(stack, 0, -1)[None]) / 255
    for inputs in (tmp_path, *tmp_path.glob("*.tif")):
        close(pixels(inputs, color="bands"), expected)
    (tmp_path / "b.ome.tif").unlink()
    with refused(r"lacks b\.ome\.tif"):
        pixels(tmp_path, color="bands")


def test_ome_significant_bits(tmp_path, photo):
    tifffile.imwrite(tmp_path / "a.ome.tif", photo * np.uint16(16), metadata={"SignificantBits": 12})
    close(pixels(tmp_path)[0, ..., 0], photo * 16.0 / 4095)


@pytest.mark.parametrize("metadata", [None, {}])
def test_previews_are_left_and_other_pages_kept(tmp_path, photo, metadata):
    half = photo[::2, ::2]
    files = {
        "thumbnail first": ([(half, {"subfiletype": 1}), (photo, {})], [photo]),
        "unmarked SubIFDs": ([(photo, {"subifds": 2}), (half, {}), (half[::3, ::3], {})], [photo]),
        "picture in a SubIFD": ([(half, {"subifds": 1, "subfiletype": 1}), (photo, {})], [photo]),
        "unrelated half": ([(photo, {}), (~half, {}), (~photo, {})], [photo, ~half, ~photo]),
        "only a preview": ([(half, {"subfiletype": 1})], [half]),
    }
    for name, (pages, expected) in files.items():
        with tifffile.TiffWriter(tmp_path / f"{name}.tif") as file:
            for page, tags in pages:
                file.write(page, metadata=metadata, **tags)
        drawn = pw.sample(tmp_path / f"{name}.tif", patch_size=1, stride=1)
        close(drawn.patches[:, 0], np.concatenate([each.ravel() for each in expected]) / 255)


def as_pillow_reads(path):
    with Image.open(path) as image:
        rgba = np.asarray(image.convert("RGBA"))
    return np.where(rgba[..., 3:] > 0, rgba[..., :3] / 255, np.nan)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("extras", [(1,), (2,), (0,), (2, 0), (1, 0, 0)])
def test_extra_samples_as_pillow_reads_them(tmp_path, rng, extras, compression):
    image = rng.integers(1, 256, (9, 11, 3 + len(extras)), np.uint8)
    image[4, 5, 3] = image[2, 2, -1] = 0
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb", extrasamples=extras, compression=compression)
    close(pixels(tmp_path, color="rgb")[0], as_pillow_reads(tmp_path / "a.tif"))
    assert np.isnan(pixels(tmp_path, color="bands")[0, 4, 5]).tolist() == [extras[0] != 0] * image.shape[2]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr"])
def test_every_mode_that_pillow_writes(tmp_path, cat, mode, compression):
    image = Image.fromarray(cat[90:120, 150:190]).convert(mode.replace("PA", "P")).convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(np.tri(30, 40, 20, np.uint8) * 200))
    image.save(tmp_path / "a.tif", compression=compression)
    rgba = np.asarray(image.convert("RGBA"))
    close(pixels(tmp_path, color="rgb")[0], np.where(rgba[..., 3:], rgba[..., :3] / 255, np.nan))


def test_ycbcr_jpeg_planar_or_not(tmp_path, cat):
    image = cat[64:128, 128:208]
    planes = np.moveaxis(np.asarray(Image.fromarray(image).convert("YCbCr")), -1, 0)
    tags = {"compression": "jpeg", "photometric": "ycbcr", "planarconfig": "separate", "subsampling": (1, 1)}
    strips = (imagecodecs.jpeg_encode(np.ascontiguousarray(plane), level=98) for plane in planes)
    tifffile.imwrite(tmp_path / "a.tif", strips, shape=planes.shape, dtype="u1", rowsperstrip=64, **tags)
    by_gdal(tmp_path / "b.tif", np.moveaxis(image, -1, 0), compress="jpeg", photometric="ycbcr", jpeg_quality=98)
    assert np.abs(pixels(tmp_path, color="rgb") - image / 255).mean(axis=(1, 2, 3)).max() < 0.01


def test_each_page_has_its_own_orientation(tmp_path, photo):
    square = photo[:, :64]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for orientation in (1, 3, 6):
            file.write(square, extratags=[(274, "H", 1, orientation)], metadata=None)
    close(pixels(tmp_path)[..., 0], np.stack([square, np.rot90(square, 2), np.rot90(square, -1)]) / 255)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_bare_cube_is_read_as_its_array(tmp_path, rng, compression):
    cube = rng.integers(0, 256, (50, 40, 35), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", cube, compression=compression)
    close(pixels(tmp_path, color="bands")[0], cube / 255)
    for axes in ("CHW", "NHW", "HWN"):
        close(pixels(tmp_path, color="bands", axes=axes), pixels(cube, color="bands", axes=axes))


@pytest.mark.parametrize(
    "paging",
    [{"photometric": "rgb", "planarconfig": "separate"}, {"volumetric": True, "tile": (2, 16, 16)}],
    ids=["planes", "volume"],
)
def test_a_page_with_three_axes_is_read_as_its_array(tmp_path, rng, paging):
    cube = rng.integers(0, 256, (3, 40, 35), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", cube, compression="zlib", **{"photometric": "minisblack"} | paging)
    close(pixels(tmp_path, color="bands", axes="HWC")[0], cube / 255)


@pytest.mark.parametrize("writer", ["one by one", "plain", "ome", "imagej", "volume", "volume in planes"])
def test_a_stack_is_one_layout_for_clips(tmp_path, rng, writer):
    stack, path = rng.integers(0, 256, (6, 20, 22, 3), np.uint8), tmp_path / "a.tif"
    if writer in ("one by one", "plain"):
        for page, compression in zip(stack, itertools.cycle([None, "lzw"])):
            tifffile.imwrite(path, page, append=True, compression=compression, metadata={} if "one" in writer else None)
    elif writer == "volume":
        tifffile.imwrite(path, stack, volumetric=True, tile=(4, 16, 16), compression="zlib")
    elif writer == "volume in planes":
        tifffile.imwrite(path, np.moveaxis(stack, -1, 0), volumetric=True, photometric="rgb", planarconfig="separate")
    else:
        tifffile.imwrite(path, stack, metadata={"axes": "TYXS"}, **{writer: True})
    (source,) = describe_file(on_disk(path), CLIPS)
    assert source.layout.shape == stack.shape
    close(source.read(np.array([1, 2, 5]), np.s_[3:19, 2:21]).pixels, stack[[1, 2, 5], 3:19, 2:21])


@pytest.mark.parametrize("writer", ["ome", "imagej"])
def test_time_and_depth_are_no_clip(tmp_path, writer):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((2, 5, 9, 9), "u1"), metadata={"axes": "TZYX"}, **{writer: True})
    assert len(pixels(tmp_path)) == 10
    with refused("both T and Z"):
        describe_file(on_disk(tmp_path / "a.tif"), CLIPS)
    assert len(pw.sample(tmp_path, patch_size=(4, 9, 9), stride=1, axes="NTHW")) == 2 * 2


def test_like_pages_keep_their_own_palettes_and_masks(tmp_path, rng):
    indices, colormaps = rng.integers(0, 256, (9, 11), np.uint8), rng.integers(0, 65536, (2, 3, 256), np.uint16)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file, tifffile.TiffWriter(tmp_path / "b.tif") as masked:
        for colormap in colormaps[[0, 0, 1, 1, 0]]:
            file.write(indices, colormap=colormap, metadata=None)
            masked.write(indices, metadata=None)
        masked.write(np.tri(9, 11, dtype=bool), subfiletype=4, photometric="mask", metadata=None)
    close(pixels(tmp_path / "a.tif", color="rgb"), colormaps[[0, 0, 1, 1, 0]].swapaxes(1, 2)[:, indices] / 65535)
    assert np.isfinite(pixels(tmp_path / "b.tif")).sum(axis=(1, 2, 3)).tolist() == [99, 99, 99, 99, 45]


@pytest.mark.parametrize("truncate", [False, True])
def test_a_cut_imagej_stack_is_refused(tmp_path, photo, truncate):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.stack([photo] * 9), imagej=True, truncate=truncate, metadata={"axes": "ZYX"})
    assert len(pixels(path)) == 9
    path.write_bytes(path.read_bytes()[:30_000])
    with refused("truncated"):
        pw.sample(path)


def test_the_decoder_logs_to_other_callers_only(tmp_path, photo, caplog):
    tifffile.imwrite(tmp_path / "a.tif", photo, extratags=[(42113, "s", 0, "odd", True)])
    with caplog.at_level(logging.WARNING):
        pw.sample(tmp_path, count=9)
        assert not caplog.records
        tifffile.imread(tmp_path / "a.tif")
        assert caplog.records


def test_a_filtered_geotiff_keeps_its_place_on_the_map(tmp_path, photo, command):
    import rasterio

    place = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 80, 64, 1, dtype=photo.dtype, **place) as file:
        file.write(photo[None])
    command("filter", "a.tif", "--one-over-f", "-o", "out")
    with rasterio.open(tmp_path / "out/images/a.tif") as file:
        assert {"crs": file.crs, "transform": file.transform} == place
        assert np.isnan(file.nodata)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "lzma"])
@pytest.mark.parametrize("pieces", [{"rowsperstrip": 16}, {"tile": (16, 16)}], ids=["strips", "tiles"])
@pytest.mark.parametrize("shape", [(48, 32), (48, 40, 32)], ids=["picture", "bare array"])
def test_a_short_piece_is_refused_and_not_padded(tmp_path, rng, caplog, compression, pieces, shape):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, rng.integers(1, 256, shape, np.uint8), compression=compression, **pieces)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages.first
        short = tifffile.TIFF.COMPRESSORS[page.compression](bytes(range(1, 100)))
        tiff.filehandle.seek(page.dataoffsets[0])
        tiff.filehandle.write(short)
        page.tags[325 if page.is_tiled else 279].overwrite((len(short), *page.databytecounts[1:]))
    caplog.set_level(logging.CRITICAL, "tifffile")
    with refused("cannot read .*a.tif"):
        pixels(path, color="bands")


@pytest.fixture
def hyperstack(rng):
    return rng.integers(0, 256, (3, 2, 8, 9), np.uint8)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_imagej_stack_that_lacks_planes_is_refused(tmp_path, hyperstack, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, hyperstack, imagej=True, metadata={"axes": "ZCYX"}, compression=compression)
    path.write_bytes(path.read_bytes().replace(b"slices=3", b"slices=4"))
    with refused("truncated"):
        pixels(path, color="bands")


@pytest.mark.parametrize("lost", [1, 100, 300])
def test_a_small_cut_imagej_stack_of_one_page_is_refused(tmp_path, hyperstack, lost):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, hyperstack, imagej=True, metadata={"axes": "ZCYX"}, truncate=True)
    path.write_bytes(path.read_bytes()[:-lost])
    with refused("truncated"):
        pixels(path, color="bands")


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_plane_that_keeps_its_stacks_description_is_a_picture(tmp_path, hyperstack, compression):
    description = tifffile.imagej_description(hyperstack.shape, "ZCYX")
    Image.fromarray(hyperstack[1, 0]).save(tmp_path / "a.tif", description=description, compression=compression)
    close(pixels(tmp_path)[0, ..., 0], hyperstack[1, 0] / 255)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"SizeC", b"Sizec"),
        lambda data: data.replace(b"</Image>", b"</Imagx>"),
        lambda data: data[:-20],
    ],
    ids=["no size", "broken XML", "cut"],
)
def test_damaged_ome_metadata_do_not_turn_channels_into_images(tmp_path, hyperstack, damage):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, hyperstack, metadata={"axes": "ZCYX"})
    path.write_bytes(damage(path.read_bytes()))
    with refused("damaged|truncated"):
        pixels(path, color="bands")
