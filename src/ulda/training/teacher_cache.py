"""A teacher's results on disk, a file for each frame. A resumed run does only the rest."""

import io
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from ulda.data.classes import IGNORE
from ulda.data.dataset import Split
from ulda.data.duplicates import distinct
from ulda.errors import UldaError
from ulda.inference.model import Model
from ulda.io.images import Pixels
from ulda.io.writing import picture_bytes, write
from ulda.runtime.prefetch import prefetched
from ulda.training.run import Run
from ulda.training.teacher import FrameTargets, compute_frame_targets


@dataclass(frozen=True)
class TeacherCache:
    """A `FrameReader` of frames with a teacher's targets."""

    directory: Path
    indices: Sequence[int] = ()
    split: Split | None = None
    """Where the images and labels are, unless the teacher labelled them."""
    reads_targets: bool = True

    @property
    def name(self) -> str:
        return self.split.name if self.split else "unlabelled"

    def __len__(self) -> int:
        return len(self.indices)

    def get_path(self, frame_index: int) -> Path:
        return self.directory / f"{frame_index:06}.npz"

    def save_frame(self, frame_index: int, targets: FrameTargets, **arrays: np.ndarray) -> None:
        np.savez_compressed(
            buffer := io.BytesIO(), allow_pickle=False, **targets._asdict(), **arrays
        )
        write(self.get_path(frame_index), buffer.getvalue())

    def read(self, index: int) -> tuple[np.ndarray, ...]:
        path = self.get_path(frame_index := self.indices[index])
        frame = self.split.read(frame_index) if self.split else None
        try:
            with np.load(path) as arrays:
                frame = frame or (
                    np.array(Image.open(io.BytesIO(arrays["jpeg"]))),
                    arrays["labels"],
                )
                return *frame, *(
                    arrays[name] for name in FrameTargets._fields if self.reads_targets
                )
        except (OSError, EOFError, KeyError, ValueError, BadZipFile, zlib.error) as error:
            raise UldaError(
                f"{path} is missing or damaged. Delete it if it is there, then --resume."
            ) from error


class TeacherCacheBuilder:
    def __init__(self, run: Run, directory: Path, class_order: Sequence[int]) -> None:
        """Processes share the frames, and all write to `directory`."""
        self.run, self.directory, self.class_order = run, directory, class_order
        self.settings, self.world = run.settings.distill, run.runtime.world
        self._has_checkpoint = False

    def _compute_targets(self, teacher: Model, pixels: Pixels) -> FrameTargets:
        targets = compute_frame_targets(teacher, pixels, self.class_order)
        if not self._has_checkpoint:  # a run with no checkpoint is removed when it fails
            self.run.checkpoints.save("teacher", {})
            self._has_checkpoint = True
        return targets

    def cache_labelled(self, teacher: Model, split: Split, name: str) -> TeacherCache:
        """No more frames than the student will see crops."""
        cache, loop = TeacherCache(self.directory / name), self.run.loop
        chosen = split.spread(loop.steps * loop.batch_size)
        own_indices, is_usable = self.world.shard(chosen), []

        def read_if_needed(index: int) -> tuple[int, Pixels | None]:
            if cache.get_path(index).exists():
                return index, None
            image, mask = split.read(index)
            return index, image if (mask != IGNORE).any() else None

        frames = prefetched(read_if_needed, own_indices, ahead=2)
        for index, image in self.run.runtime.progress.track(frames, "Teacher", len(own_indices)):
            if image is not None:
                cache.save_frame(index, self._compute_targets(teacher, image))
            is_usable.append(cache.get_path(index).exists())
        pairs = zip(chosen, self.world.all_gather(is_usable), strict=True)
        if not (indices := [index for index, has_labels in pairs if has_labels]):
            raise UldaError(
                f"None of the {len(chosen)} frames taken from '{split.name}' has a labelled pixel. "
                "Leave out the frames without labels, or raise --steps."
            )
        return TeacherCache(cache.directory, indices, split)

    def cache_unlabelled(self, teacher: Model, frames: Iterable[Pixels]) -> TeacherCache:
        """Near-duplicates are skipped, and the rest get the teacher's labels."""
        cache, frame_count = TeacherCache(self.directory / "unlabelled"), 0

        def iterate_results() -> Iterator[tuple[int, Pixels, FrameTargets]]:
            nonlocal frame_count
            for index, pixels in enumerate(distinct(frames, self.settings.difference)):
                frame_count = index + 1
                if (
                    index % self.world.size == self.world.rank
                    and not cache.get_path(index).exists()
                ):
                    yield index, pixels, self._compute_targets(teacher, pixels)

        def save_result(result: tuple[int, Pixels, FrameTargets]) -> None:
            index, pixels, targets = result
            image = self._reduce_to_working_size(pixels)
            labels = targets.compute_labels(image.size[::-1], self.settings.confidence)
            jpeg = np.frombuffer(picture_bytes(image, ".jpg"), np.uint8)
            cache.save_frame(index, targets, jpeg=jpeg, labels=labels)

        deque(prefetched(save_result, iterate_results()), maxlen=0)
        self.world.all_gather([])  # so that every process's files exist
        return TeacherCache(cache.directory, range(frame_count))

    def _reduce_to_working_size(self, pixels: Pixels) -> Image.Image:
        image, side = Image.fromarray(pixels), self.run.source.side * self.run.settings.scale
        if not 0 < side < min(image.size):
            return image
        size = [max(1, round(length * side / min(image.size))) for length in image.size]
        return image.resize(size, Image.Resampling.BILINEAR)
