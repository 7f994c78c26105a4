"""Reading a video frame by frame, as a player shows it."""

import struct
from collections.abc import Container, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ulda.errors import UldaError, import_extra
from ulda.io.containers import is_cut
from ulda.io.depth import to_8_bits
from ulda.io.images import Pixels, read_image

VIDEO_EXTENSIONS = frozenset(
    {".mp4", ".mov", ".qt", ".m4v", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".wmv", ".asf", ".flv", ".ogv"}
    | {".mxf", ".dv", ".dav", ".nut", ".y4m", ".ivf", ".m2v", ".mjpg", ".mjpeg"}
    | {".h264", ".264", ".avc", ".h265", ".265", ".hevc"}
)

# Code points of ITU-T H.273.
_BT709, _UNSPECIFIED = 1, 2
_HDR_TRANSFERS = {16, 18}  # PQ and HLG
_WIDE_PRIMARIES = {9, 11, 12}  # BT.2020, DCI-P3 and Display P3


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_EXTENSIONS


class Frame(NamedTuple):
    pixels: Pixels
    seconds: Fraction
    """0 for the first frame, and always later than the frame before."""


class IncompleteVideo(UldaError):
    """Raised after the last frame that could be read, if others could not."""


class Video:
    """An iterable of upright RGB frames with square pixels, in standard dynamic range."""

    def __init__(self, path: Path, container: Any, bit_depth: int | None) -> None:
        self._bit_depth = bit_depth
        self._av, self._container = import_extra("av", "video"), container
        self.path, self._stream = path, container.streams.best("video")
        if self._stream is None or self._stream.cctx is None:
            raise UldaError(f"{path} has no video stream that can be decoded. Leave it out.")
        stream = self._stream
        bare = container.format.flags & self._av.format.Flags.no_timestamps.value
        self.rate = Fraction((not bare and stream.average_rate) or stream.guessed_rate or 25)
        self.time_base = Fraction(stream.time_base)
        """Each frame's time is a multiple of it."""
        self.length: int | None = stream.frames or None
        """The number of frames, if the file states it."""
        self._damaged = False
        cropping = stream.cctx.coded_side_data.get("frame_cropping", bytes(16))
        self._crop_margins = struct.unpack_from("<4I", cropping)
        """The container's top, bottom, left and right. The decoder applies the codec's own."""

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def count_packets(self) -> int:
        """About the number of frames, found without decoding. It uses the video up."""
        return sum(packet is not None for packet in self._packets())

    def frames(self, only: Container[int] | None = None) -> Iterator[Frame]:
        """All, or those of these indices: the rest are decoded but not converted."""
        reformatter = self._av.video.reformatter.VideoReformatter()  # it keeps its colour tables
        interval, last, count = max(1, round(1 / (self.rate * self.time_base))), None, 0
        for frame in self._decoded():
            # AVI gives reordered frames their packets' times, which then run backwards.
            stamp = frame.dts if self._container.format.name == "avi" else frame.pts
            if stamp is None or (last is not None and stamp <= last):
                stamp = 0 if last is None else last + interval
            if last is None:
                matrix, start = _display_matrix(frame), stamp
            last, count = stamp, count + 1
            if only is None or count - 1 in only:
                pixels = _upright(self._rgb(frame, reformatter), *matrix)
                yield Frame(read_image(pixels), (stamp - start) * self.time_base)
        if not count:
            raise UldaError(f"{self.path} has no frame that can be decoded. Replace or remove it.")
        if is_cut(self.path, self._container.format.name):
            problem = f"is cut short, and ends after {count} frames"
        elif self._damaged:
            problem = f"is cut short or damaged in places, and gave {count} frames"
        else:
            return
        raise IncompleteVideo(f"{self.path} {problem}. Copy it again from its source.")

    def _decoded(self) -> Iterator[Any]:
        """Like a player, it goes on past what it cannot decode."""
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except self._av.FFmpegError:
                frames, self._damaged = [], True
            self._damaged |= any(frame.is_corrupt for frame in frames)
            yield from frames

    def _packets(self) -> Iterator[Any]:
        try:
            yield from (packet for packet in self._container.demux(self._stream) if packet.size)
        except self._av.FFmpegError:
            self._damaged = True
        yield None  # for the frames that the decoder still holds

    def _rgb(self, frame: Any, reformatter: Any) -> Pixels:
        width = round(frame.width * Fraction(self._stream.sample_aspect_ratio or 1))
        standard = frame.color_trc not in _HDR_TRANSFERS
        standard &= frame.color_primaries not in _WIDE_PRIMARIES
        target = {} if standard else {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
        if frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576):
            frame.colorspace = _BT709  # as players assume of HD video; FFmpeg's default is BT.601
        channels = frame.format.components
        deep = channels[0].bits == 16 and (frame.format.is_rgb or len(channels) == 1)
        try:
            converted = reformatter.reformat(
                frame, width, format="rgb48le" if deep else "rgb24", **target
            )
        except self._av.FFmpegError as error:
            raise UldaError(
                f"The colours of {self.path} cannot be converted to RGB ({error.strerror}). "
                "Convert it to H.264 with BT.709 colours."
            ) from error
        pixels = _crop(converted.to_ndarray(), width / frame.width, *self._crop_margins)
        return to_8_bits(pixels, self._bit_depth, self.path) if deep else pixels


def _crop(pixels: Pixels, stretch: float, top: int, bottom: int, left: int, right: int) -> Pixels:
    """The margins count pixels before the horizontal `stretch`. Impossible ones are ignored."""
    height, width = pixels.shape[:2]
    left, right = round(left * stretch), round(right * stretch)
    if top + bottom >= height or left + right >= width:
        return pixels
    return pixels[top : height - bottom, left : width - right]


def _display_matrix(frame: Any) -> tuple[int, int, int, int]:
    """Phones store a video on its side or mirrored. A player shows (x, y) at (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return a, b, c, d


def _upright(pixels: Pixels, a: int, b: int, c: int, d: int) -> Pixels:
    if abs(b) + abs(c) > abs(a) + abs(d):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.flip(pixels, tuple(axis for axis, step in enumerate((d, a)) if step < 0))


@contextmanager
def open_video(path: Path, bit_depth: int | None = None) -> Iterator[Video]:
    """`bit_depth` says how many bits of 16-bit grey or RGB frames are used, as for an image."""
    av = import_extra("av", "video")
    try:
        container = av.open(str(path.resolve()))  # FFmpeg would take `a:b.mp4` for an address
    except av.FFmpegError as error:
        raise UldaError(
            f"{path} is damaged, cut short or not a video ({error.strerror}). Replace or remove it."
        ) from error
    with container:
        yield Video(path, container, bit_depth)
