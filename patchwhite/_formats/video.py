"""Video, as a stack of its frames in the order shown. PyAV is used directly, since imageio seeks by frame rate."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from itertools import chain, dropwhile
from typing import IO, Any, NamedTuple

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import needs_extra
from patchwhite._formats.axes import turned_size, upright
from patchwhite._formats.files import File
from patchwhite._formats.metadata import boxes, by_codes
from patchwhite._formats.open_files import kept_open, remembered
from patchwhite._formats.playback import Playback
from patchwhite._formats.source import Layout, ReadOptions, Region, Stored

# No playlists, which would open other files and URLs.
CONTAINERS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,asf,flv,ogg,nut,yuv4mpegpipe,h264,hevc,ivf"
INDEXED_CONTAINERS = ("mov", "matroska", "avi", "yuv4mpegpipe")
ONE_FRAME_A_PACKET = ("h264", "hevc", "av1", "vp9", "ffv1", "mpeg4", "rawvideo", "png")  # and all intra-only codecs
SKIPPED_FRAME = 16  # bytes: in MPEG-4 part 2, so small a packet may give no frame
# EXIF's orientations, by the signs of a display matrix's a, b, c and d.
ORIENTATIONS = {(-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4, (0, 1, 1, 0): 5}
ORIENTATIONS |= {(0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8}
FULL_RANGE = 2


def describe(file: File, stream: IO[bytes], options: ReadOptions) -> list[Layout]:
    with needs_extra("video", f"{file.name} is a video, which"):
        import av  # noqa: F401
    if _stated_size(stream) > stream.seek(0, 2):
        raise ValueError("it is truncated")
    with _opened(file) as (container, video):
        frame = next(container.decode(video), None)
        if frame is None:
            raise ValueError("it has no frames")
    read = _reader(frame, options, seeks=(timeline := _timeline(file)) is not None)
    count = len(timeline.times) if timeline else sum(1 for _ in _from_start(file))
    shape = (count, *turned_size(frame.height, frame.width, read.orientation), (1 if read.gray else 3) + read.alpha)
    encoding = by_codes(frame.color_primaries, frame.color_trc)
    dtype = np.dtype("u2" if read.bits > 8 else "u1")
    return [
        Layout(
            shape,
            dtype,
            read,
            full_scale=2.0**read.bits - 1,
            all_valid=not read.alpha,
            curve=encoding.curve_for(options),
            profile=encoding.name,
        )
    ]


def _stated_size(stream: IO[bytes]) -> int:
    """Where the container says that it ends. FFmpeg plays what there is, and a header's frame count proves nothing."""
    head, size = stream.read(256), stream.seek(0, 2)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return max((end for kind, _, end in boxes(stream, 0, size) if kind in (b"mdat", b"moov", b"moof")), default=0)
    if head.startswith(b"RIFF"):  # a large AVI is several of these
        end = 0
        while stream.seek(end) < size and (riff := stream.read(8)).startswith(b"RIFF") and riff[4:] != b"\xff" * 4:
            end += 8 + int.from_bytes(riff[4:], "little")
        return end
    if head.startswith(b"\x1a\x45\xdf\xa3") and (start := head.find(b"\x18\x53\x80\x67") + 4) > 3:  # Matroska's segment
        width = 9 - head[start].bit_length()
        length = int.from_bytes(head[start : start + width]) - 2 ** (7 * width)
        return 0 if length == 2 ** (7 * width) - 1 else start + width + length  # all ones: written as a stream
    return -(-size // 188) * 188 if head[0:1] == head[188:189] == b"G" else 0  # MPEG-TS has packets of one size


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    import av

    try:
        with (
            file.open() as stream,
            av.open(stream, "r", container_options={"format_whitelist": CONTAINERS}) as container,
        ):
            videos = [each for each in container.streams.video if not each.disposition & each.disposition.attached_pic]
            if not videos or videos[0].codec_context is None:
                raise ValueError("it has no video stream that FFmpeg can decode")
            videos[0].codec_context.thread_count = 1  # each of our threads has a decoder of its own
            yield container, videos[0]
    except av.FFmpegError as error:
        raise ValueError(f"it is truncated, damaged or no video ({error.strerror})") from error


class Timeline(NamedTuple):
    times: Array
    """When each frame is shown."""
    keys: list[int]
    """The frames that decoding can start from."""


@remembered
def _timeline(file: File) -> Timeline | None:
    """From the packets, without decoding. None where they may not be the frames: those are counted, and not sought."""
    with _opened(file) as (container, video):
        codec, kind = video.codec_context.codec, container.format.name.split(",")[0]
        known = codec.intra_only or codec.canonical_name in ONE_FRAME_A_PACKET
        # An AVI has no times of showing, so its frames must come in order.
        if kind not in INDEXED_CONTAINERS or not known or (kind == "avi" and video.codec_context.has_b_frames):
            return None
        least, packets = SKIPPED_FRAME if codec.canonical_name == "mpeg4" else 0, []
        for packet in container.demux(video):
            if packet.is_corrupt:
                raise ValueError("it is truncated")
            if packet.size and (packet.pts is None or packet.size <= least):
                return None
            if packet.size:
                packets.append((packet.pts, packet.is_keyframe, packet.is_discard))
    times = np.sort([time for time, _, discarded in packets if not discarded])  # an edit list discards some
    if not len(times) or not packets[0][1] or packets[0][0] > times[0] or not np.diff(times).all():
        return None
    keys = np.searchsorted(times, [time for time, key, discarded in packets if key and not discarded])
    return Timeline(times, sorted({0, *keys.tolist()}))


def _from_start(file: File) -> Iterator[Any]:
    with _opened(file) as (container, video):
        yield from map(_whole, container.decode(video))


def _whole(frame: Any) -> Any:
    if frame.is_corrupt:
        raise ValueError("it is truncated or damaged")
    return frame


class _Player:
    """Gives the frames from a key frame on, and checks each against the timeline."""

    def __init__(self, file: File, timeline: Timeline | None, closing: ExitStack) -> None:
        self.file = file
        self.timeline = timeline
        self.closing = closing
        self.opened: Any = None

    def __call__(self, key: int) -> Iterator[Any]:
        if not self.timeline:
            yield from map(_whole, self._rewound())
            return
        times = self.timeline.times
        for time, frame in zip(times[key:].tolist(), self._from(key, self.timeline), strict=False):
            if frame.pts != time:
                raise ValueError("it is damaged: a frame is missing")
            yield _whole(frame)

    def _rewound(self) -> Iterator[Any]:
        self.closing.close()
        self.opened = container, video = self.closing.enter_context(_opened(self.file))
        frames: Iterator[Any] = container.decode(video)
        return frames

    def _from(self, key: int, timeline: Timeline) -> Iterator[Any]:
        """A seek may land late, or on a frame that needs earlier ones. Then an earlier key frame is tried."""
        time, earlier = int(timeline.times[key]), timeline.keys[1 : timeline.keys.index(key) + 1]
        for start in earlier[:-4:-1]:
            if not self.opened:
                self._rewound()
            container, video = self.opened
            container.seek(int(timeline.times[start]), stream=video)
            frames = dropwhile(lambda frame: frame.pts is not None and frame.pts < time, container.decode(video))
            if (first := next(frames, None)) and first.pts == time and not first.is_corrupt:
                return chain([first], frames)
        return dropwhile(lambda frame: frame.pts < time, self._rewound())


def _reader(frame: Any, options: ReadOptions, seeks: bool) -> VideoReader:
    form, matrix = frame.format, frame.side_data.get("DISPLAYMATRIX")
    alpha = any(component.is_alpha for component in form.components) and not form.has_palette
    bits = next((bits for bits in (8, 9, 10, 12, 14) if max(each.bits for each in form.components) <= bits), 16)
    gray = len(form.components) <= 2 and not (form.has_palette or alpha)
    luma = options.luma and not options.linear and not (form.is_rgb or form.has_palette or alpha)
    corners = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]] if matrix else np.ones(4)
    signs = tuple(np.rint(corners / max(np.abs(corners).max(), 1)).astype(int).tolist())
    bits = 16 if alpha and bits in (9, 14) else bits
    return VideoReader(gray or luma, alpha, bits, ORIENTATIONS.get(signs, 1), seeks)


@dataclass(frozen=True, slots=True)
class VideoReader:
    gray: bool
    alpha: bool
    bits: int
    orientation: int
    seeks: bool

    def __call__(self, file: File, indices: Array, region: Region | None) -> Stored:
        file.require_unchanged()
        with kept_open((file, self), partial(self._open, file)) as playback:
            return Stored(upright(playback.take(indices), self.orientation), self.alpha)

    @contextmanager
    def _open(self, file: File) -> Iterator[Playback]:
        from av.video.reformatter import VideoReformatter

        timeline = _timeline(file) if self.seeks else None
        with ExitStack() as closing:
            convert = partial(self._pixels, VideoReformatter())
            yield Playback(_Player(file, timeline, closing), convert, timeline.keys if timeline else (0,))

    def _pixels(self, reformatter: Any, frame: Any) -> Array:
        depth, name = f"{self.bits}le" if self.bits > 8 else "", frame.format.name
        full = frame.color_range == FULL_RANGE or name.startswith("yuvj")
        if self.gray:
            colored = len(frame.format.components) > 2
            if not re.fullmatch(rf"(gray|yuvj?4\d\dp){depth}", name):
                frame = reformatter.reformat(frame, format=("yuv444p" if colored else "gray") + depth)
            luma = self._plane(frame, 0)
            return (_full_range(luma, self.bits) if colored and not full else luma)[..., None]
        packed = "rgba" if self.alpha else "rgb24"
        frame = reformatter.reformat(
            frame, format=f"gbr{'a' * self.alpha}p{depth}" if depth else packed, interpolation=_precise()
        )
        if not depth:
            return np.asarray(frame.to_ndarray())
        return np.dstack([self._plane(frame, number) for number in (2, 0, 1, 3)[: 3 + self.alpha]])

    def _plane(self, frame: Any, number: int) -> Array:
        plane, dtype = frame.planes[number], np.dtype("<u2" if self.bits > 8 else "u1")
        return np.ndarray((frame.height, frame.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))


@cache
def _precise() -> int:
    """swscale's fast way from YUV to RGB is up to three levels too dark."""
    from av.video.reformatter import Interpolation

    return int(Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT)


def _full_range(luma: Array, bits: int) -> Array:
    """From limited range, whose black is 16 and white 235 in 8 bits. Integer arithmetic beats a lookup table."""
    black, white = 16 << bits - 8, 235 << bits - 8
    up, down = Fraction(2**bits - 1, white - black).as_integer_ratio()
    levels = np.subtract(luma.clip(black, white), black, dtype=np.min_scalar_type((white - black) * up + down))
    levels *= up
    levels += down // 2
    levels //= down
    return np.asarray(levels, luma.dtype)
