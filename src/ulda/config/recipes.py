"""The recipes: the published settings, and two that are sized from the data and the device.

A recipe is a list of sections, each given only the values that differ from the paper's.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ulda.config import defaults
from ulda.config.settings import (
    AdaptSettings,
    DistillSettings,
    LoopSettings,
    ScoreSettings,
    Section,
    Settings,
    SimulateSettings,
    TeacherSettings,
)
from ulda.errors import unknown

RECIPES = ("quick", "standard", "paper")
SMALL_SIDE = 576
"""Larger frames get no closer look."""

NetworkKind = Literal["light", "clip", "mobile", "imported", "imported-transformer"]
"""`light` is DINOv2 or a timm backbone, with the light decoder."""


@dataclass(frozen=True)
class Job:
    """What a recipe is sized from."""

    recipe: str
    images: int
    width: int
    height: int
    gpu: bool
    backbone: str = defaults.BACKBONE
    scale: float | None = None
    """The scale that the model was trained at, if there is a model already."""
    imported_kind: Literal["imported", "imported-transformer"] | None = None

    @property
    def network(self) -> NetworkKind:
        if self.imported_kind:
            return self.imported_kind
        if self.backbone == defaults.CLIP_BACKBONE:
            return "clip"
        return "mobile" if self.backbone == defaults.MOBILE_BACKBONE else "light"


class TrainingLength(NamedTuple):
    epochs: int
    min_steps: int
    max_steps: int


def check_recipe(recipe: str) -> None:
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)


def _apply_to_all_stages(values: LoopSettings) -> list[Section]:
    explicit = values.model_dump(exclude_unset=True)
    return [section(**explicit) for section in (LoopSettings, AdaptSettings, DistillSettings)]


def _build_shared_sections() -> list[Section]:
    """What `quick` and `standard` have in common."""
    return [
        *_apply_to_all_stages(
            LoopSettings(
                optimizer="adamw",
                lr=2e-3,
                weight_decay=0.01,
                warmup=0.04,
                jitter=0.4,
                zoom_out=0.75,
                zoom_in=1.5,
                class_centred=0.5,
                dice=1,
            )
        ),
        Settings(local_start=True, round_size=True),
        AdaptSettings(lr=2e-4, norm_momentum=0),
        SimulateSettings(crop=224, optimizer="adamw", lr=0.02),
    ]


def _build_size_sections(job: Job) -> list[Section]:
    if job.recipe == "quick":
        return [
            *_apply_to_all_stages(LoopSettings(crop=160, batch_size=4, steps=100)),
            Settings(checkpoint_every=100),
            AdaptSettings(steps=40),
            DistillSettings(unlabelled_frames=32),
            SimulateSettings(images=2, steps=12),
            TeacherSettings(source_steps=100, steps=40),
            ScoreSettings(synthetic_frames=4),
        ]
    if job.gpu:
        return [
            *_apply_to_all_stages(LoopSettings(crop=512, batch_size=8)),
            Settings(checkpoint_every=500),
            LoopSettings(norm_momentum=0.02),
            DistillSettings(steps=20_000, unlabelled_frames=2000, cache_teacher=False),
            SimulateSettings(images=32, batch_size=4, steps=40),
        ]
    return [
        *_apply_to_all_stages(LoopSettings(crop=256, batch_size=4)),
        Settings(checkpoint_every=100),
        LoopSettings(norm_momentum=0.02),
        DistillSettings(steps=4000, unlabelled_frames=200),
        SimulateSettings(images=8, batch_size=4, steps=20),
        TeacherSettings(source_steps=600, steps=200, soft_targets=False),
        ScoreSettings(frames=200, synthetic_frames=8),
    ]


def _build_light_sections(job: Job) -> list[Section]:
    if job.recipe == "paper":
        return []
    sections = [*_apply_to_all_stages(LoopSettings(zoom_in=1.75)), AdaptSettings(lr=3e-4)]
    if job.recipe == "standard":
        sections += [*_apply_to_all_stages(LoopSettings(dropout=0.5))]
        sections += [AdaptSettings(lr=1.5e-3, keep=0.5)]
        if not job.gpu:  # the decoder is cheap beside its backbone
            sections += [LoopSettings(reuse=5), AdaptSettings(reuse=3)]
    return sections


def _build_mobile_sections(job: Job) -> list[Section]:
    """A backbone generalises only if it moves little, statistics included."""
    sections = _apply_to_all_stages(
        LoopSettings(
            tune="all",
            backbone_lr=0.1,
            norm_momentum=0.05,
            freeze_depthwise=not job.gpu,
            freeze_backbone_norm=True,
        )
    )
    if job.recipe == "standard":
        sections += [AdaptSettings(lr=1e-3, steps=1000), DistillSettings(backbone_lr=0.05)]
    return sections


def _build_imported_sections(job: Job) -> list[Section]:
    sections: list[Section] = [
        AdaptSettings(tune="all", backbone_lr=1),
        DistillSettings(lr=7e-4, backbone_lr=1, freeze_depthwise=not job.gpu),
    ]
    if job.recipe == "standard":
        sections += [
            AdaptSettings(lr=7e-4, norm_momentum=0.03, keep=0.25, freeze_depthwise=not job.gpu),
            AdaptSettings(steps=2000 if job.gpu else 1500),
            DistillSettings(steps=20_000 if job.gpu else 2000),
        ]
    if job.network == "imported-transformer":
        sections.append(DistillSettings(lr=1e-4))
        if job.recipe != "paper":
            sections.append(AdaptSettings(lr=6e-5))
    return sections


def build_recipe(job: Job) -> list[Section]:
    """Later sections win: the shared ones, then the sizes, then the network's."""
    sections = [] if job.recipe == "paper" else _build_shared_sections() + _build_size_sections(job)
    match job.network:
        case "clip":
            return sections
        case "light":
            return sections + _build_light_sections(job)
        case "mobile":
            return sections + _build_mobile_sections(job)
    return sections + _build_imported_sections(job)


def get_training_length(job: Job) -> TrainingLength:
    """Of `train` in the `standard` recipe."""
    if job.gpu:
        return TrainingLength(40, 2000, 20_000)
    if job.network == "mobile":
        return TrainingLength(15, 1000, 10_000)
    return TrainingLength(9, 600, 3600) if job.network == "light" else TrainingLength(6, 400, 2400)


def merge_sections(sections: Iterable[Section]) -> dict[str, Any]:
    return {key: value for s in sections for key, value in s.list_explicit_values().items()}


def resolve(job: Job, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's values as dotted keys, under `changes`."""
    values = merge_sections(build_recipe(job)) | {"scale": job.scale or 1}
    if crop := values.get("train.crop"):
        # A crop should show a good part of the scene, so large frames are shrunk to twice its side.
        fitting = 2 * max(256, crop, changes.get("train.crop", 0)) / min(job.width, job.height)
        values["scale"] = job.scale or min(1, max(0.05, round(fitting, 2)))
    if job.recipe == "standard":
        length = get_training_length(job)
        pixels = job.width * job.height * changes.get("scale", values["scale"]) ** 2
        crop_count = job.images * max(1, pixels / values["train.crop"] ** 2)
        steps = int(round(length.epochs * crop_count / values["train.batch_size"], -2))
        values["train.steps"] = steps = min(max(steps, length.min_steps), length.max_steps)
        values.setdefault("adapt.steps", max(200, steps // 6))
    return values | dict(changes)


def default_scales(job: Job, scale: float) -> tuple[float, ...]:
    """In small frames, poles and people are thinner than a ViT's patch, so it looks closer too."""
    small = min(job.width, job.height) * scale < 448
    closer = job.recipe == "standard" and job.backbone.startswith("dinov2") and small
    return (1, 1.25) if closer else (1,)
