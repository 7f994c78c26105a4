"""Unlabelled frames, taken evenly from images and videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulda.errors import UldaError
from ulda.io.images import Pixels, read_image
from ulda.io.video import is_video, open_video
from ulda.runtime.progress import Progress


@dataclass(frozen=True)
class Still:
    pixels: Pixels
    file: Path
    index: int | None = None
    """In a video, counted from 0."""
    seconds: float | None = None


def sampled_frames(
    files: Sequence[Path], most: int, bit_depth: int | None, progress: Progress
) -> Iterator[Still]:
    """Up to `most` frames, in order. An image counts for as much as a second of video.

    A file that cannot be read is passed over with a warning, unless none can.
    """
    failures: list[UldaError] = []
    weights = {}
    for file in files:
        try:
            weights[file] = _weights(file)
        except UldaError as error:
            failures.append(error)
    chosen, found = _spread(list(weights.values()), most), False
    with progress.bar("Unlabelled frames", sum(map(len, chosen))) as advance:
        for file, indices in zip(weights, chosen, strict=True):
            try:
                for still in read_stills(file, indices, bit_depth) if indices else ():
                    found = True
                    yield still
                    advance()
            except UldaError as error:
                failures.append(error)
    if failures and not found:
        raise failures[0]
    for failure in failures:
        progress.warn(str(failure))


def _weights(file: Path) -> np.ndarray:
    if not is_video(file):
        return np.ones(1)
    with open_video(file) as video:
        return np.full(max(1, video.count_packets()), float(1 / video.rate))


def _spread(weights: Sequence[np.ndarray], most: int) -> list[set[int]]:
    """For each file, the frames at `most` even steps along the summed weights."""
    if sum(map(len, weights)) <= most:
        return [set(range(len(own))) for own in weights]
    ends = np.concatenate(weights).cumsum()
    taken = np.zeros(len(ends), bool)
    taken[ends.searchsorted((np.arange(most) + 0.5) * ends[-1] / most)] = True
    by_file = np.split(taken, np.cumsum([len(own) for own in weights])[:-1])
    return [set(np.flatnonzero(own).tolist()) for own in by_file]


def read_stills(file: Path, indices: set[int], bit_depth: int | None) -> Iterator[Still]:
    """An image, or the frames of a video at `indices`."""
    if not is_video(file):
        yield Still(read_image(file, bit_depth), file)
        return
    with open_video(file, bit_depth) as video:
        # The video comes first, so that it is read to its end and reports any damage.
        for frame, index in zip(video.frames(indices), sorted(indices), strict=False):
            yield Still(frame.pixels, file, index, float(frame.seconds))
