"""Adding a teacher to a task: its targets, its labels for unlabelled frames, and two loss terms."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ulda.data.dataset import Split
from ulda.inference.model import Model
from ulda.inference.torch_model import TorchModel
from ulda.io.images import Pixels
from ulda.models.features import FeatureExtractor, select_coarse_maps
from ulda.models.segmenter import EncoderDecoder
from ulda.runtime.seeding import seeded
from ulda.training.finetuning import Finetuning
from ulda.training.losses import FeatureLoss, PredictionLoss
from ulda.training.pipeline import DataSource
from ulda.training.task import Components
from ulda.training.teacher import CropTeacher
from ulda.training.teacher_cache import TeacherCacheBuilder


def add_teacher(
    components: Components,
    finetuning: Finetuning,
    teacher: Model,
    class_order: Sequence[int],
    unlabelled_frames: Iterable[Pixels],
    cache_directory: Path,
    uses_targets: bool = True,
) -> tuple[Components, int]:
    """The components with the teacher's, and the number of unlabelled frames that it labelled.

    Without `uses_targets`, those labels are all that the teacher gives.
    """
    run, settings = finetuning.run, finetuning.run.settings.distill
    builder = TeacherCacheBuilder(run, cache_directory, class_order)
    # First, since these frames are the likeliest to be refused.
    unlabelled = builder.cache_unlabelled(teacher, unlabelled_frames)
    added, channel_count = Components(), 0
    needs_targets = uses_targets and bool(settings.predictions or settings.features)
    crop_teacher = _build_crop_teacher(finetuning, teacher, class_order) if needs_targets else None
    if crop_teacher:
        added.clean_transforms.append(crop_teacher)
        targets = crop_teacher.compute_targets(finetuning.create_blank_images())
        channel_count = targets.features.shape[1]
    elif needs_targets:
        single_scale = _keep_single_scale(teacher)

        def cache_source(source: DataSource, name: str) -> DataSource:
            assert isinstance(source.frames, Split)
            return replace(source, frames=builder.cache_labelled(single_scale, source.frames, name))

        sources = [cache_source(x, f"source-{n}") for n, x in enumerate(components.sources)]
        train_frames = components.train_frames or DataSource(run.source.split)
        added.train_frames = cache_source(train_frames, "labelled")
        components = replace(components, sources=sources)
        channel_count = len(added.train_frames.frames.read(0)[-1])
    if unlabelled:
        run.runtime.progress.say(
            f"The teacher labelled {len(unlabelled)} distinct frame(s), "
            "so the result is not zero-shot."
        )
        unlabelled = replace(unlabelled, reads_targets=needs_targets and not crop_teacher)
        added.sources.append(DataSource(unlabelled, settings.unlabelled_share, shows_target=True))

    if needs_targets and settings.predictions:
        added.losses["predictions"] = PredictionLoss(run.runtime.world, settings.predictions)
    if settings.features and channel_count and (widths := _count_coarse_channels(finetuning)):
        with seeded(run.seed, "projections"):
            loss = FeatureLoss(run.runtime.world, settings.features, widths, channel_count)
        added.losses["features"] = loss
        added.parameter_groups.append(
            {"params": [*loss.parameters()], "lr": settings.projection_lr}
        )
    return components + added, len(unlabelled)


def _build_crop_teacher(
    finetuning: Finetuning, teacher: Model, class_order: Sequence[int]
) -> CropTeacher | None:
    """None where targets are cached: an imported network may take whole frames only."""
    run = finetuning.run
    is_built_in = isinstance(teacher, TorchModel) and isinstance(teacher.segmenter, EncoderDecoder)
    if run.settings.distill.cache_teacher or not is_built_in:
        return None
    assert isinstance(teacher, TorchModel)
    teacher_height, _ = teacher.sizing.working_size(run.source.height, run.source.width)
    zoom = teacher_height / (run.source.height * run.settings.scale)
    return CropTeacher(teacher, class_order, round(zoom, 2))


def _keep_single_scale(teacher: Model) -> Model:
    """Beside true labels, further scales are not worth their time."""
    if not isinstance(teacher, TorchModel):
        return teacher
    config = teacher.config.sized((min(teacher.sizing.scales, key=lambda x: abs(x - 1)),))
    return TorchModel(teacher.name, config, teacher.segmenter, teacher.runtime)


@torch.no_grad()
def _count_coarse_channels(finetuning: Finetuning) -> list[int]:
    extractor = FeatureExtractor(finetuning.run.runtime.place(finetuning.segmenter).eval())
    images = finetuning.create_blank_images()
    maps = select_coarse_maps(extractor(images).features, images.shape[2:])
    extractor.remove_hook()
    finetuning.set_training_modes()
    return [x.shape[1] for x in maps]
