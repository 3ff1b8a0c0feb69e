"""Public test files, against decoders other than the ones that the package uses."""

import array
import shutil
import subprocess
import sys

import numpy as np
import png
import pytest
from helpers import close, pixels
from PIL import Image, ImageOps

import patchwhite as pw


def program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return name


def by_pypng(path):
    """RGB in 0-1, with NaN where it is transparent."""
    reader = png.Reader(bytes=path.read_bytes())
    width, height, rows, info = reader.read()
    values = np.array(list(rows)).reshape(height, width, -1)
    if info.get("palette") and info["planes"] == 1:
        colors = np.array(info["palette"])[values[..., 0]] / 255
    else:
        colors = values / (2 ** info["bitdepth"] - 1)
        colors[(values == info.get("transparent", -1)).all(axis=2)] = np.nan
    if colors.shape[2] in (2, 4):
        colors = np.where(colors[..., -1:] > 0, colors[..., :-1], np.nan)
    return colors * np.ones(3)


def padded(image, shape):
    """`pixels` cannot see trailing rows and columns that are wholly transparent."""
    return np.pad(image, [(0, a - b) for a, b in zip(shape, image.shape, strict=True)], constant_values=np.nan)


def test_pngsuite(data):
    files = sorted((data / "formats/pngsuite").glob("*.png"))
    assert len(files) > 150
    for path in files:
        expected = by_pypng(path)
        expected = expected[::-1, ::-1] if path.stem == "exif2c08" and orientation(path) == 3 else expected
        close(padded(pixels(path, color="rgb")[0], expected.shape), expected, 1e-12)


def orientation(path):
    with Image.open(path) as image:
        return image.getexif().get(274)


def test_jpegs(data):
    files = [*(data / "formats/exif").glob("*.jpg"), *(data / "formats/jpeg").glob("*.jpg")]
    assert len(files) == 11
    for path in files:
        with Image.open(path) as image:
            expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        drawn = pw.sample(path, color="rgb", patch_size=50, stride=50)
        close(pw.reassemble(drawn, drawn.positions, expected.shape, 50), expected / 255)


def by_libtiff(path, scratch):
    """Each page as libtiff decodes it, upright, as RGB in 0-1."""
    command = [program("convert"), path, "-auto-orient", "-depth", "16", f"PNG48:{scratch}/{path.stem}-%d.png"]
    subprocess.run(command, check=True, capture_output=True)
    return [by_pypng(page) for page in sorted(scratch.glob(f"{path.stem}-*.png"))]


def test_tiffs(data, tmp_path):
    files = sorted((data / "formats/tiff").glob("*.tif"))
    assert len(files) == 14
    for path in files:
        pages = by_libtiff(path, tmp_path)
        if path.stem == "shapes_multi_size":
            drawn = pw.sample(path, color="rgb", patch_size=1, stride=1).patches
            close(drawn, np.concatenate([page.reshape(-1, 3) for page in pages]), 1e-4)
            continue
        expected = np.stack(pages)
        if path.stem == "shapes_hyper":
            bands = pixels(path, color="bands")
            close(bands[..., :3], expected, 1e-4)
            close(bands[0], raw_floats(path, tmp_path).reshape(72, 128, 7), 0)
        else:
            close(np.clip(pixels(path, color="rgb"), 0, 1), expected, 1e-4)


def raw_floats(path, scratch):
    """The samples of a float TIFF: libtiff lays them out plainly, right after the header."""
    plain = scratch / "plain.tif"
    subprocess.run([program("tiffcp"), "-L", "-c", "none", "-s", path, plain], check=True, capture_output=True)
    return np.fromfile(plain, "<f4", 72 * 128 * 7, offset=8)


def test_heic(data, tmp_path):
    files = sorted((data / "formats/heic").glob("*.heif"))
    assert len(files) == 3
    for path in files:
        subprocess.run([program("heif-convert"), path, tmp_path / "a.png"], check=True, capture_output=True)
        read = pixels(path, color="rgb")[0]
        # Versions of libheif interpolate chroma differently.
        assert np.abs(read - by_pypng(tmp_path / "a.png")).mean() < 0.003
        assert (len(np.unique(read)) > 256) == ("_8_" not in path.name) or path.name.startswith("L_")


def test_van_hateren(data):
    files = sorted((data / "vanhateren").glob("*.iml"))
    assert len(files) == 2
    for path in files:
        values = array.array("H", path.read_bytes())
        if sys.byteorder == "little":
            values.byteswap()
        close(pixels(path, max_value=1)[0, ..., 0], np.reshape(values, (1024, 1536)), 0)
