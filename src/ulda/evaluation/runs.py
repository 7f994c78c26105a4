"""Grouping frames into runs of neighbours, which are nearer to independent than frames are."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ulda.io.video import is_video

FEWEST_RUNS, MOST_RUNS = 5, 20
"""More runs would narrow an interval by under 7%, and shorter ones are more alike."""


def _parts(file: Path) -> list[str]:
    """A name's text and numbers in turn, with text first and last."""
    return re.split(r"(\d+)", file.stem)


def _in_time(file: Path) -> tuple[Path, list[str]]:
    """Sorts frame_9 before frame_10."""
    return file.parent, [part.zfill(24) for part in _parts(file)]


def _recordings(files: Sequence[Path]) -> Iterator[tuple[Path, list[str]]]:
    """For each frame, its video, or its folder and its name without its last number.

    `files` are sorted by folder. An ending that all of a folder's images have, such as
    `_leftImg8bit`, holds no frame number.
    """
    for folder, group in groupby(files, lambda file: file.parent):
        names = [(file, _parts(file)) for file in group]
        endings = zip(*(parts[::-1] for file, parts in names if not is_video(file)), strict=False)
        shared = next((n for n, column in enumerate(endings) if len(set(column)) > 1), 0)
        counter = -(shared | 1) - 1
        for file, parts in names:
            yield (file, []) if is_video(file) else (folder, parts[:counter] + parts[counter + 1 :])


def runs_of(files: Sequence[Path]) -> NDArray[np.intp]:
    """The run of each frame, numbered from 0. A video is listed once for each of its frames.

    The number of runs is the cube root of the frames': with the square root, runs are too short
    for intervals to cover. With enough recordings, none is cut, so that what a whole recording has
    in common counts as chance too. With few, a cut moves to a recording's end only if that is near.
    """
    count = len(files)
    order = sorted(range(count), key=lambda index: _in_time(files[index]))
    recordings = list(_recordings([files[index] for index in order]))
    ends = np.array([0, *(n for n in range(1, count) if recordings[n] != recordings[n - 1]), count])
    wanted = min(count, MOST_RUNS, max(FEWEST_RUNS, round(count ** (1 / 3))))
    even = np.arange(1, wanted) * count // wanted
    nearest = ends[np.abs(ends - even[:, None]).argmin(1)]
    # A few frames beside one long recording do not make several recordings.
    enough = round(count**2 / (np.diff(ends) ** 2).sum()) >= FEWEST_RUNS
    moves = enough | (np.abs(nearest - even) < count // wanted / 2)
    cuts = np.setdiff1d(np.where(moves, nearest, even), [0, count])
    runs = np.empty(count, np.intp)
    runs[order] = cuts.searchsorted(np.arange(count), side="right")
    return runs
