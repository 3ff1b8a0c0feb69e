"""Videos and animations give their frames exactly, in any order."""

import io
import sys
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import pytest
from helpers import close, pixels, refused
from PIL import Image, ImageSequence

import patchwhite as pw
from patchwhite._formats import describe_file, playback
from patchwhite._formats.files import on_disk
from patchwhite._formats.source import ReadOptions

LUMA, RGB = ReadOptions(luma=True, clips=True), ReadOptions("rgb", clips=True)


pytestmark = pytest.mark.usefixtures("open_files")


@pytest.fixture(scope="module")
def pan(cat):
    return np.stack([cat[100:148, 100 + 2 * step : 164 + 2 * step] for step in range(40)])


def write(path, frames, codec, pixel_format, given="rgb24", times=None, prepare=None, muxer=None, **options):
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, 25, options=options)
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.time_base = pixel_format, Fraction(1, 25)
        frames = [av.VideoFrame.from_ndarray(each, given) for each in frames]
        encoder.height, encoder.width = frames[0].height, frames[0].width
        if prepare:
            prepare(stream)
        for index, frame in enumerate(frames):
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def source_of(path, options):
    (source,) = describe_file(on_disk(path), options)
    return source


def every_frame(path, options):
    source = source_of(path, options)
    frames = source.read(np.arange(source.layout.shape[0])).pixels
    assert frames.dtype == source.layout.dtype
    return frames


@pytest.mark.parametrize(
    ("pixel_format", "given", "channels", "bits"),
    [
        ("gray", "gray", (), 8),
        ("gray16le", "gray16le", (), 16),
        ("bgr0", "rgb24", (3,), 8),
        ("bgra", "rgba", (4,), 8),
        ("gbrp10le", "gbrp10le", (3,), 10),
    ],
)
@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_a_lossless_video_is_its_array(tmp_path, rng, suffix, pixel_format, given, channels, bits):
    frames = rng.integers(1, 2**bits, (5, 18, 22, *channels), "u2" if bits > 8 else "u1")
    path = write(tmp_path / f"a.{suffix}", frames, "ffv1", pixel_format, given)
    for options in (LUMA, RGB):
        close(every_frame(path, options), frames.reshape(5, 18, 22, -1), 0)
    close(pixels(path, color="bands"), frames.reshape(5, 18, 22, -1) / (2**bits - 1))


CODECS = {
    "b-frames.mp4": ("libx264", {"g": "8", "bf": "3"}),
    "open-gop.mkv": ("libx264", {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0"}),
    "refresh.mp4": ("libx264", {"x264-params": "keyint=8:intra-refresh=1"}),
    "hevc.mov": ("libx265", {"x265-params": "keyint=8:log-level=none"}),
    "vp9.webm": ("libvpx-vp9", {"g": "8", "cpu-used": "8"}),
    "vp8.webm": ("libvpx", {"g": "8", "auto-alt-ref": "1"}),
    "mpeg4.avi": ("mpeg4", {"g": "8"}),
    "b-frames.avi": ("libx264", {"g": "8", "bf": "3"}),
    "stream.mts": ("libx264", {"g": "8"}),
    "mpeg2.mpg": ("mpeg2video", {"g": "8", "bf": "2"}),
}


@pytest.mark.parametrize("name", CODECS)
def test_any_run_of_frames_is_exact(tmp_path, rng, pan, name):
    codec, options = CODECS[name]
    times = np.cumsum(rng.integers(1, 6, len(pan))).tolist()  # a variable frame rate
    path = write(tmp_path / name, pan, codec, "yuv420p", times=times, **options)
    with av.open(str(path)) as container:
        luma = np.stack([frame.to_ndarray()[:48] for frame in container.decode(video=0)])
    expected, source = np.rint((luma - 16.0).clip(0, 219) * 255 / 219)[..., None], source_of(path, LUMA)
    assert source.layout.shape == (40, 48, 64, 1)
    for start in (33, *rng.integers(0, 37, 12), 36, 0):
        close(source.read(np.arange(start, start + 4)).pixels, expected[start : start + 4], 0)
    close(source.read(np.array([1, 17, 39])).pixels, expected[[1, 17, 39]], 0)


def test_frames_that_an_edit_list_hides_are_left_out(tmp_path, pan):
    path = write(tmp_path / "a.mp4", pan, "libx264", "yuv420p", times=list(range(-5, 35)), g="8", crf="5")
    frames = every_frame(path, RGB)
    assert np.abs(frames - pan[5:].astype(int)).mean() < 2
    close(source_of(path, RGB).read(np.array([20])).pixels[0], frames[20], 0)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le", "yuv422p10le"])
def test_black_and_white_whatever_the_range_and_depth(tmp_path, pixel_format):
    levels = [0, 64, 128, 255]
    frames = [np.full((16, 16, 3), level, np.uint8) for level in levels]
    path = write(tmp_path / "a.mkv", frames, "libx264", pixel_format, qp="0")
    assert source_of(path, LUMA).layout.full_scale == (1023 if "10" in pixel_format else 255)
    for color in ("gray", "rgb"):
        close(pixels(path, color=color).mean(axis=(1, 2, 3)), np.divide(levels, 255), 0.005)


def test_colors_follow_the_streams_matrix(tmp_path):
    red709 = np.broadcast_to(np.array([63, 102, 240], np.uint8)[:, None, None], (3, 16, 16)).copy()

    def tag(stream):
        stream.codec_context.colorspace = 1

    path = write(tmp_path / "a.mp4", [red709], "libx264", "yuv444p", "yuv444p", prepare=tag, qp="0")
    close(every_frame(path, RGB)[0, 0, 0], [255, 0, 0], 1)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_tags(tmp_path, pan, turns, mirrored):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = write(tmp_path / "a.mov", pan[:2], "png", "rgb24", prepare=tag)
    expected = np.rot90(pan[:2], turns, (1, 2))
    close(every_frame(path, RGB), expected[:, :, ::-1] if mirrored else expected, 0)


def test_the_headers_frame_count_is_not_trusted(tmp_path, pan):
    path = write(tmp_path / "a.avi", pan, "ffv1", "bgr0")
    data = bytearray(path.read_bytes())
    for place in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        assert data[place] == 40
        data[place] = 99
    path.write_bytes(data)
    close(every_frame(path, RGB), pan, 0)
    close(every_frame(write(tmp_path / "live.mkv", pan, "ffv1", "bgr0", muxer={"live": "1"}), RGB), pan, 0)


@pytest.mark.parametrize("name", ["a.mp4", "faststart.mp4", "frag_keyframe.mp4", "a.mkv", "a.avi", "a.mts"])
def test_a_truncated_video_is_refused(tmp_path, pan, name):
    muxer = None if name.startswith("a.") else {"movflags": name[:-4]}
    path = write(tmp_path / name, pan, "libx264", "yuv420p", muxer=muxer, g="8", crf="5")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 + 1])
    with refused(f"{name}: it is truncated"):
        pw.sample(path, count=1)


def test_a_video_names_its_extra_and_a_search_passes_it_over(tmp_path, pan, monkeypatch):
    path = write(tmp_path / "a.mp4", pan[:2], "libx264", "yuv420p")
    with refused(r"passed over 1 \.mp4"):
        pw.sample(tmp_path)
    monkeypatch.setitem(sys.modules, "av", None)
    with refused(r"a\.mp4 is a video, which needs the 'video' extra"):
        pw.sample(path)


def write_animation(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_an_animation_is_a_clip_or_its_first_frame(tmp_path, pan, suffix):
    path = write_animation(tmp_path / f"a.{suffix}", pan[:6], speed=10)
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        expected = np.stack([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)])
    source = source_of(path, RGB)
    for run in ([3, 4, 5], [0, 2], [2, 3]):
        close(source.read(np.array(run)).pixels[..., :3], expected[run], 0)
    close(pixels(path, color="rgb"), expected[:1] / 255)


@pytest.mark.parametrize("shape", [(2, 64, 80, 3), (3, 8, 10), (8, 8, 3, 3)])
@pytest.mark.parametrize("suffix", ["avif", "png"])
def test_a_deep_animation(tmp_path, rng, shape, suffix):
    frames, path = rng.integers(0, 1024, shape, np.uint16), tmp_path / f"a.{suffix}"
    avif = suffix == "avif"
    path.write_bytes(
        imagecodecs.avif_encode(frames, 100, bitspersample=10, speed=10) if avif else imagecodecs.apng_encode(frames)
    )
    close(every_frame(path, RGB), frames.reshape(*shape[:3], -1), 0)
    close(pixels(path, color="bands"), frames.reshape(*shape[:3], -1)[:1] / (1023 if avif else 65535))


@pytest.mark.parametrize("name", ["a.gif", "a.mp4", "a.mpg"])
def test_overlapping_runs_decode_each_frame_once(tmp_path, pan, monkeypatch, name):
    path, decoded = tmp_path / name, []
    write_animation(path, pan) if name == "a.gif" else write(path, pan, "mpeg2video", "yuv420p")
    monkeypatch.setattr(playback, "next", lambda *given: decoded.extend(given[1:]) or next(*given), raising=False)
    source = source_of(path, RGB)
    for start in range(0, 36, 2):
        source.read(np.arange(start, start + 6))
    assert len(decoded) == 40
