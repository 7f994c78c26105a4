"""Predicting many files, and carrying on past a bad one."""

from collections.abc import Sequence

from ulda.data.pictures import mask_picture, overlay
from ulda.errors import UldaError
from ulda.inference.model import Model
from ulda.inference.results import Results
from ulda.inference.tasks import Task
from ulda.inference.video import predict_video
from ulda.io.images import Pixels, read_image
from ulda.runtime.prefetch import mapped, prefetched
from ulda.runtime.progress import Progress


def predict_all(
    model: Model, tasks: Sequence[Task], results: Results, bit_depth: int | None, progress: Progress
) -> dict[Task, str]:
    """Do every task that can be done, and return why each of the others failed."""
    failures: dict[Task, str] = {}
    left = [task for task in tasks if not results.is_done(task)]
    if len(left) < len(tasks):
        progress.say(f"{len(tasks) - len(left)} of {len(tasks)} files are done already.")

    def read(task: Task) -> tuple[Task, Pixels | None]:
        try:
            return task, read_image(task.source, bit_depth)
        except UldaError as error:
            failures[task] = str(error)
            return task, None

    def save(result: tuple[Task, Pixels, Pixels]) -> None:
        task, pixels, mask = result
        results.save(task, mask_picture(mask, model.classes), task.mask)
        results.save(task, overlay(pixels, mask, model.classes), task.overlay)

    if images := [task for task in left if not task.is_video]:
        loaded = progress.track(prefetched(read, images, ahead=2), "Predicting", len(images))
        readable = ((task, pixels) for task, pixels in loaded if pixels is not None)
        predicted = mapped(lambda one: (*one, model.mask(one[1])), readable, model.frames_at_once)
        for _ in prefetched(save, predicted, ahead=2):
            pass
    for task in (task for task in left if task.is_video):
        try:
            predict_video(model, task, results, bit_depth, progress)
        except UldaError as error:
            failures[task] = str(error)
    return failures
