"""The settings that all methods share. Each says which stages it belongs to."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from ulda.config import defaults
from ulda.errors import UldaError


def as_list(value: Any) -> Any:
    """Lets a list be written as one value, or with commas between."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]").split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=10**7)]
BatchSize = Annotated[int, Field(ge=1, le=1024)]
Crop = Annotated[int, Field(ge=32, le=4096)]
Scale = Annotated[float, Field(ge=0.05, le=4)]
Scales = Annotated[tuple[Scale, ...], BeforeValidator(as_list), Field(min_length=1, max_length=8)]
ScalesLike = str | float | Iterable[float]
SizeLike = str | tuple[int, int]
_Side = Annotated[int, Field(ge=32, le=16384)]
Names = Literal["auto"] | Annotated[tuple[str, ...], BeforeValidator(as_list)]


@dataclass(frozen=True)
class Stages:
    """In a setting's annotation: the stages whose result it decides, if not its section's."""

    names: tuple[str, ...]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Section(Strict):
    """The settings whose names start with `key`."""

    key: ClassVar[str]
    stages: ClassVar[tuple[str, ...]]

    def list_explicit_values(self) -> dict[str, Any]:
        """The values that were given to its constructor, by dotted key."""
        prefix = f"{self.key}." if self.key else ""
        return flattened(self.model_dump(exclude_unset=True), prefix)

    def of_stages(self, stages: Collection[str]) -> dict[str, Any]:
        """The values, nested, that decide the result of any of these stages."""
        values, found = self.model_dump(mode="json"), {}
        for name, field in type(self).model_fields.items():
            own = next((m.names for m in field.metadata if isinstance(m, Stages)), self.stages)
            if isinstance(section := getattr(self, name), Section):
                found[name] = section.of_stages(stages)
            elif set(own) & set(stages):
                found[name] = values[name]
        return {name: value for name, value in found.items() if value != {}}


S = TypeVar("S", bound=Section)


class LoopSettings(Section):
    """One run of the training loop. The defaults are the paper's source training."""

    key = "train"
    stages = ("train",)

    steps: Count = 200_000
    batch_size: BatchSize = 2
    crop: Crop = 768
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: Weight = 0.1
    weight_decay: Weight = 1e-4
    warmup: Share = 0
    jitter: Share = 0.5
    zoom_out: Annotated[float, Field(ge=0.1, le=1)] = 1
    zoom_in: Annotated[float, Field(ge=1, le=10)] = 1
    class_centred: Share = 0
    dice: Weight = 0
    norm_momentum: Share = 0.1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    reuse: Count = 1
    tune: Literal["head", "adapters", "all"] = "head"
    freeze_depthwise: bool = False
    freeze_backbone_norm: bool = False
    backbone_lr: Weight = 0.02
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1
    rank: Annotated[int, Field(ge=1, le=256)] = 8


class AdaptSettings(LoopSettings):
    key = "adapt"
    stages = ("adapt",)

    keep: Share = 0
    labelled_share: Annotated[Share, Stages(("labelled",))] = 0.25
    check: Annotated[bool, Stages(())] = True


_WITH_TEACHER = Stages(("distill", "teacher"))


class DistillSettings(LoopSettings):
    key = "distill"
    stages = ("distill",)

    clean: Share = 0.35
    predictions: Annotated[Weight, _WITH_TEACHER] = 0.5
    features: Annotated[Weight, _WITH_TEACHER] = 2
    projection_lr: Annotated[Weight, _WITH_TEACHER] = 2e-3
    unlabelled_share: Annotated[Share, _WITH_TEACHER] = 0.3
    unlabelled_frames: Annotated[Count, _WITH_TEACHER] = 10_000
    difference: Annotated[Weight, _WITH_TEACHER] = 0.15
    confidence: Annotated[Share, _WITH_TEACHER] = 0.7
    cache_teacher: Annotated[bool, _WITH_TEACHER] = True


class TeacherSettings(Section):
    """The teacher that `adapt` trains."""

    key = "teacher"
    stages = ("teacher",)

    default: bool = False
    backbone: str = defaults.BACKBONE
    source_steps: Count = 2000
    steps: Count = 1000
    soft_targets: bool = True


class ScoreSettings(Section):
    """The scores that `adapt` ends with. They decide no weight, so they may change on resuming."""

    key = "score"
    stages = ()

    enabled: bool = True
    frames: Count = 1000
    synthetic_frames: Annotated[int, Field(ge=0, le=10**7)] = 32


class CacheSettings(Section):
    """Limits of the cache of decoded frames, which change no result."""

    key = "cache"
    stages = ()

    memory_gb: Literal["auto"] | Weight = "auto"
    disk_gb: Weight = 32


class SimulateSettings(Section):
    """Stage 1. The defaults are the paper's."""

    key = "simulate"
    stages = ("simulate",)

    steps: Count = 100
    images: Count = 200
    batch_size: BatchSize = 2
    crop: Crop = 768
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: Weight = 1
    projector_lr: Weight = 0.001
    scene: Weight = 1
    region: Weight = 1
    pixel: Weight = 0.5
    domain_consistency: Weight = 20
    within_domain: Weight = 0
    segmentation: Weight = 1
    check_prompts: bool = True


class Settings(Section):
    """`methods.Settings` adds the methods' own sections."""

    key = ""
    stages = ("train",)

    scale: Annotated[Scale, Stages(("train", "simulate", "adapt", "distill"))] = 1
    mosaic: Annotated[bool, Stages(("train", "simulate", "adapt", "distill"))] = False
    local_start: Annotated[bool, Stages(("train", "distill"))] = False
    round_size: Annotated[bool, Stages(("train", "distill"))] = False
    checkpoint_every: Annotated[Count, Stages(())] = 1000
    capture: Annotated[bool, Stages(())] = True
    cache: CacheSettings = CacheSettings()
    train: LoopSettings = LoopSettings()
    adapt: AdaptSettings = AdaptSettings(steps=2000, batch_size=8, lr=0.01)
    teacher: TeacherSettings = TeacherSettings()
    score: ScoreSettings = ScoreSettings()
    simulate: SimulateSettings = SimulateSettings()
    distill: DistillSettings = DistillSettings(steps=20_000, batch_size=8, lr=0.01, tune="all")

    def __getitem__(self, section: type[S]) -> S:
        return getattr(self, section.key)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with new values for dotted keys."""
        content = self.model_dump()
        for key, value in changes.items():
            section, _, name = key.rpartition(".")
            (content[section] if section else content)[name] = value
        return self.model_validate(content)

    def flat(self) -> dict[str, Any]:
        return flattened(self.model_dump(mode="json"))


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        inner = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if inner else {f"{prefix}{key}": value}
    return flat


def parse_scales(scales: ScalesLike | None) -> tuple[float, ...] | None:
    try:
        return None if scales is None else TypeAdapter(Scales).validate_python(scales)
    except ValidationError as error:
        raise UldaError(
            f"Bad scales {scales!r}. Give up to 8 numbers from 0.05 to 4, as in --scales 1,0.5."
        ) from error


def parse_size(size: SizeLike) -> tuple[int, int]:
    """Width and height."""
    sides = re.split(r"\s*[x×X,]\s*", size.strip()) if isinstance(size, str) else size  # noqa: RUF001
    try:
        return TypeAdapter(tuple[_Side, _Side]).validate_python(sides)
    except ValidationError as error:
        raise UldaError(
            f"Bad size {size!r}. Give a width and a height from 32 to 16384, as in --size 640x360."
        ) from error
