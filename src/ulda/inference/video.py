"""Segmenting a video frame by frame, holding only a few frames at once."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, count

import numpy as np

from ulda.data.pictures import mask_picture, overlay
from ulda.errors import UldaError
from ulda.inference.model import Model
from ulda.inference.results import Results
from ulda.inference.tasks import Task
from ulda.io.encoding import encoding
from ulda.io.images import Pixels, opened
from ulda.io.ownership import write_signed
from ulda.io.video import Frame, IncompleteVideo, open_video
from ulda.io.writing import atomic
from ulda.runtime.prefetch import mapped, prefetched
from ulda.runtime.progress import Progress


def predict_video(
    model: Model, task: Task, results: Results, bit_depth: int | None, progress: Progress
) -> None:
    """Write each frame's mask, then their times and an overlay video with the input's timing.

    One thread decodes ahead of the network, and another writes behind it. A resumed run decodes
    from the start, and reads the masks that it has in place of running the network.
    """
    times: list[str] = []
    cut: list[IncompleteVideo] = []

    def decode(_: int) -> Frame | None:
        try:
            return next(frames, None)
        except IncompleteVideo as error:
            cut.append(error)
            return None

    def predict(numbered: tuple[int, Frame]) -> tuple[int, Frame, Pixels]:
        index, frame = numbered
        if task.frame_mask(index) not in results.kept:
            return index, frame, model.mask(frame.pixels)
        with opened(task.frame_mask(index)) as mask:
            return index, frame, np.array(mask)

    def write(result: tuple[int, Frame, Pixels]) -> None:
        index, frame, mask = result
        if task.frame_mask(index) not in results.kept:
            results.save(task, mask_picture(mask, model.classes), task.frame_mask(index))
        times.append(f"{index},{float(frame.seconds):.6f}\n")
        add(Frame(np.asarray(overlay(frame.pixels, mask, model.classes)), frame.seconds))

    with open_video(task.source, bit_depth) as video:
        frames: Iterator[Frame] = iter(video)
        frames = chain([next(frames)], frames)  # earlier results go only if there will be new ones
        results.clear(task)
        with atomic(task.overlay) as partial:
            with (
                encoding(partial, video.rate, video.time_base) as add,
                closing(prefetched(decode, count(), ahead=1)) as decoded,
            ):
                shown = progress.track(iter(decoded.__next__, None), task.source.name, video.length)
                predicted = mapped(predict, enumerate(shown), model.frames_at_once)
                for _ in prefetched(write, predicted, ahead=1):
                    pass
            write_signed(task.times, "frame,seconds\n" + "".join(times))
            results.sign(task, partial, task.overlay, complete=not cut)
    if cut:
        raise UldaError(f"{cut[0]} The masks of those frames are kept in {task.mask}.")
