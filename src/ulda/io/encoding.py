"""Writing frames as an H.264 video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ulda.errors import import_extra
from ulda.io.video import Frame


@contextmanager
def encoding(path: Path, rate: Fraction, time_base: Fraction) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that adds a frame to an MP4 file. The first frame decides the size.

    Any failure to encode is an `OSError`, as one to write is.
    """
    av = import_extra("av", "video")
    # Untagged, players would guess the colour matrix from the size.
    colors = {"colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709"}
    options = {"crf": "20", "preset": "veryfast", "bf": "0", **colors}
    with av.open(str(path.absolute()), "w") as target:
        stream = target.add_stream("libx264", rate=rate, options=options)
        stream.time_base = stream.cctx.time_base = time_base
        reformatter = av.video.reformatter.VideoReformatter()

        def mux(picture: Any) -> None:
            for packet in stream.encode(picture):
                packet.duration = packet.duration or max(1, round(1 / (rate * time_base)))
                target.mux(packet)

        def add(frame: Frame) -> None:
            padding = [(0, side % 2) for side in frame.pixels.shape[:2]]  # H.264 needs even sides
            even = np.pad(frame.pixels, [*padding, (0, 0)], "edge")
            if not stream.cctx.is_open:
                stream.cctx.height, stream.cctx.width = even.shape[:2]
            picture = reformatter.reformat(
                av.VideoFrame.from_ndarray(even, format="rgb24"),
                stream.cctx.width,
                stream.cctx.height,
                "yuv420p",
                dst_colorspace="itu709",
                dst_color_range="MPEG",
            )
            picture.pts, picture.time_base = round(frame.seconds / time_base), time_base
            mux(picture)

        try:
            yield add
            mux(None)
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from error
