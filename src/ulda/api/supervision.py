"""What a run learns from beside the train split: a teacher, and real frames of the target."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ulda.api.inputs import DataInput, FileInput, Input
from ulda.data.blank_frames import is_blank
from ulda.data.checks import measured_source
from ulda.data.classes import Class, positions
from ulda.data.dataset import Dataset, Split, open_dataset
from ulda.data.footage import sampled_frames
from ulda.data.frame_fingerprints import (
    compute_frame_fingerprints,
    parse_frame_record,
    record_training_frames,
)
from ulda.errors import UldaError, listed
from ulda.inference.model import Model
from ulda.inference.tasks import find_inputs
from ulda.io.files import PathLike, as_path, several
from ulda.io.video import is_video
from ulda.models.config import ModelConfig
from ulda.runtime.progress import Progress
from ulda.training.distillation import add_teacher
from ulda.training.finetuning import Finetuning
from ulda.training.pipeline import DataSource
from ulda.training.task import Components


class Supervision:
    def __init__(
        self,
        dataset: Dataset,
        unlabelled: PathLike | Iterable[PathLike],
        labelled: PathLike | None,
        progress: Progress,
    ) -> None:
        """`dataset` is the source data, whose bit depth the unlabelled frames are read with."""
        paths = [as_path(path) for path in several(unlabelled)]
        self.unlabelled_files = [file for file, _ in find_inputs(paths, progress)] if paths else []
        self.labelled_data = None if labelled is None else open_dataset(labelled)
        self.bit_depth, self.progress = dataset.description.bit_depth, progress
        self.labelled_split: Split | None = None
        self.teacher: Model | None = None
        self.uses_teacher_targets = True
        self.unlabelled_count = 0

    def declare_inputs(self) -> dict[str, Input]:
        labelled = DataInput(None)
        if self.labelled_data:
            labelled = DataInput(self.labelled_data, (_choose_split(self.labelled_data),))
        return {"unlabelled": FileInput(self.unlabelled_files), "labelled": labelled}

    def check_inputs(self, classes: Sequence[Class], model_name: str, train_split: Split) -> None:
        """Refuse unusable frames before a teacher is trained for them."""
        if self.labelled_data:
            dataset = self.labelled_data.in_order_of(classes, model_name)
            source = measured_source(dataset, self.progress, _choose_split(dataset))
            self.labelled_split = source.split
            if {*compute_frame_fingerprints(source.split)} <= {
                *compute_frame_fingerprints(train_split)
            }:
                raise UldaError(
                    f"Every frame of '{source.split.name}' in --labelled {dataset.origin} "
                    "is in the source data already. Give a data set whose 'train' split, or only "
                    "split, has the frames of the target."
                )
        if self.unlabelled_files:
            next(sampled_frames(self.unlabelled_files, 8, self.bit_depth, Progress(quiet=True)))

    def extend_components(
        self,
        components: Components,
        finetuning: Finetuning,
        classes: Sequence[Class],
        cache_directory: Path,
    ) -> Components:
        settings = finetuning.run.settings
        if self.labelled_split:
            source = DataSource(self.labelled_split, settings.adapt.labelled_share, True)
            components += Components(sources=[source])
        if not (teacher := self.teacher):
            return components
        files, frame_limit = self.unlabelled_files, settings.distill.unlabelled_frames
        stills = sampled_frames(files, frame_limit, self.bit_depth, self.progress) if files else ()
        components, self.unlabelled_count = add_teacher(
            components,
            finetuning,
            teacher,
            positions(classes, teacher.classes, "the student", teacher.name),
            (still.pixels for still in stills if not is_blank(still.pixels)),
            cache_directory,
            self.uses_teacher_targets,
        )
        if files and not self.unlabelled_count:
            raise UldaError(
                f"Every frame taken from --unlabelled {listed(files, 3)} is blank or only noise. "
                "Give frames that show a scene, or leave out --unlabelled."
            )
        return components

    def describe_training(
        self, train_split: Split, parents: Sequence[ModelConfig]
    ) -> dict[str, Any]:
        """The `ModelConfig` fields that say what the result and its parent models have seen."""
        labelled = [self.labelled_split] if self.labelled_split else []
        images = [file for file in self.unlabelled_files if not is_video(file)]
        known = parse_frame_record("".join(parent.training_frames for parent in parents))
        new_count = sum(len({*compute_frame_fingerprints(split)} - known) for split in labelled)
        inherited_count = max(parent.labelled_frames for parent in parents)
        return {
            "seen_images": tuple(dict.fromkeys(x for one in parents for x in one.seen_images)),
            "unlabelled_frames": self.unlabelled_count + sum(x.unlabelled_frames for x in parents),
            "labelled_frames": max(sum(map(len, labelled)), new_count + inherited_count),
            "training_frames": record_training_frames(
                [train_split, *labelled], [parent.training_frames for parent in parents], images
            ),
        }


def _choose_split(dataset: Dataset) -> str:
    names = [name for name in dataset.description.splits if dataset.is_labelled(name)]
    if "train" in names or len(names) == 1:
        return "train" if "train" in names else names[0]
    raise UldaError(
        f"--labelled {dataset.origin} has no labelled split 'train', and "
        f"{f'several others: {listed(names)}' if names else 'no other'}. "
        "Name the split to learn from 'train' in its dataset file."
    )
