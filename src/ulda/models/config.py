"""What a model folder's `config.json` says."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ulda.config.defaults import CLIP_BACKBONE
from ulda.config.settings import Scale, Scales, SizeLike, parse_size
from ulda.data.classes import MAX_CLASSES, Class
from ulda.models.stored import Prompt, Record

ONLY_HEAD = "default"
DISTILLED = "distilled"
"""The `method` of a student."""
MOST_SIDE = 16384
GRAPH_FILE = "model.onnx"
"""What runs a wrapped module's folder, which cannot hold the module's code."""

Normalisation = dict[str, tuple[float, float, float]]
"""The `mean` and `std` of values from 0 to 1, in the order of the network's input channels."""
ChannelOrder = Literal["rgb", "bgr", "grey"]


def normalisation_of(mean: Any, std: Any, unit: float = 1) -> Normalisation:
    """From one number or three each, in multiples of `unit`."""
    values = unit * np.array([np.broadcast_to(np.array(v, float), 3) for v in (mean, std)])
    if not (np.isfinite(values).all() and values[1].min() > 0):
        raise ValueError(f"{mean} and {std} are not a mean and a standard deviation")
    return {"mean": tuple(values[0].tolist()), "std": tuple(values[1].tolist())}


NORMALISATIONS = {
    "imagenet": normalisation_of((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "none": normalisation_of(0, 1),
    "0.5,0.5,0.5/0.5,0.5,0.5": normalisation_of(0.5, 0.5),
}


class InputSize(BaseModel):
    """The size that every image is resized to, with each side then rounded up to `multiple`."""

    model_config = ConfigDict(frozen=True)

    width: int = Field(ge=1, le=MOST_SIDE)
    height: int = Field(ge=1, le=MOST_SIDE)
    keep_shape: bool = False
    """Whether the two are limits for the shorter and the longer side."""
    multiple: int = Field(default=1, ge=1)
    antialias: bool = True
    """True as in Pillow, or False as in OpenCV's linear resize."""

    @classmethod
    def parse(cls, size: SizeLike) -> Self:
        width, height = parse_size(size)
        return cls(width=width, height=height)


class Probed(BaseModel):
    """What importing found of a network's input and output. It is stored in `architecture`."""

    multiple: int = 1
    """Its input's sides are padded to multiples of this."""
    least_side: int = 1
    """They are also padded to at least this."""
    one_size: bool = False
    """Whether it runs at its `input_size` alone."""
    contiguous: bool = False
    """Whether it cannot take features channels-last, as when it reshapes them with `view`."""
    probabilities: bool = False
    """Whether it gives those in place of logits."""
    channel_order: ChannelOrder = "rgb"
    output_key: str | None = None
    """The name of its semantic map among its outputs. None takes `out`, `logits` or the first."""
    training_output_key: str | None = None
    """That name in training mode, where it differs."""


PARENTS = ("source", "student", "teacher")
"""The keys under which one lineage holds others."""


class ModelConfig(Record):
    KIND = "model"
    FORMAT = 3
    JSON_FILE = "config.json"
    TENSOR_FILE = "model.safetensors"

    classes: tuple[Class, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    backbone: str
    architecture: dict[str, Any]
    normalisation: Normalisation
    heads: tuple[str, ...] = Field(default=(ONLY_HEAD,), min_length=1)
    """Head `n` of this list owns the tensors `heads.n.*`; the backbone's are `backbone.*`.

    An imported network has a whole copy for each head, `networks.n.*`.
    """
    scale: Scale = 1
    least_side: int = Field(default=0, ge=0)
    """The shorter side of the training frames at `scale`, or 0 if it is not known."""
    mosaic: bool = False
    input_size: InputSize | None = None
    scales: Scales = (1,)
    small_side: int = Field(default=0, ge=0)
    """Unless 0, scales above 1 are only for frames whose working side is below this."""
    size_multiple: int = Field(default=1, ge=1, le=64)
    tile: int = Field(ge=256)
    method: str
    prompts: tuple[Prompt, ...] = ()
    seen_images: tuple[str, ...] = ()
    """Digests of the target images that a one-shot method saw. Scores leave them out."""
    unlabelled_frames: int = Field(default=0, ge=0)
    """The user's unlabelled frames that it or its teachers learnt from. Above 0: not zero-shot."""
    labelled_frames: int = Field(default=0, ge=0)
    """The same, of labelled frames of the target."""
    training_frames: str = ""
    """Fingerprints of the labelled frames that it or its parents learnt from, concatenated."""
    run: dict[str, Any] = Field(default_factory=dict)
    """The seed, the settings and the inputs that made it."""
    source: dict[str, Any] | None = None
    """The `lineage` of the model that it was adapted from, or of its teacher.

    A student that started from a model has that one's too, under the further key `student`.
    An adapted model has its teacher's under `teacher`.
    """

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.format_version == 1 and self.backbone != CLIP_BACKBONE:
            self.architecture = self.architecture | {"decoder": "stride-4"}
        self.format_version = self.FORMAT
        return self

    @property
    def is_imported(self) -> bool:
        return ":" in self.backbone and not self.backbone.startswith("timm:")

    @property
    def is_zero_shot(self) -> bool:
        return not (self.unlabelled_frames or self.labelled_frames or self.seen_images)

    @property
    def probed(self) -> Probed:
        return Probed.model_validate(self.architecture)

    def lineage(self) -> dict[str, Any]:
        """The `source` of a model that is made from this one."""
        return self.model_dump(mode="json", include={"method", "prompts", "run", "source"})

    def sized(self, scales: tuple[float, ...] | None, mosaic: bool = False) -> Self:
        """With what the user gave, if anything. Their scales hold for images of every size."""
        given = {"scales": scales, "small_side": 0} if scales else {}
        return self.model_copy(update=given | {"mosaic": self.mosaic or mosaic})
