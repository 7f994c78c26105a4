"""What an adaptation method must say."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from ulda.config.defaults import CLIP_BACKBONE
from ulda.config.recipes import Job
from ulda.config.settings import Section, Settings
from ulda.data.classes import Class
from ulda.errors import UldaError, listed
from ulda.models.backbone import Backbone
from ulda.models.segmenter import Segmenter
from ulda.simulation.fitting import Stage1
from ulda.simulation.stored import Simulation
from ulda.training.run import Run
from ulda.training.task import Components


@dataclass(frozen=True)
class AdaptContext:
    """What a method is given to train one head."""

    run: Run
    segmenter: Segmenter
    """The source model, on the device."""
    classes: tuple[Class, ...]
    simulation: Simulation | None = None
    prompt: int | None = None
    """The prompt that this head is for, if each has its own."""
    target: Tensor | None = None
    """A one-shot method's image (1, 3, H, W), at the model's working size."""


class Method:
    name: ClassVar[str]
    simulates: ClassVar[bool] = True
    """Whether it has a stage 1, and so needs prompts."""
    points: ClassVar[tuple[str, ...]] = ()
    """The backbone points that it cannot do without."""
    needs_clip: ClassVar[bool] = False
    """Whether those must be CLIP's own features."""
    head_per_prompt: ClassVar[bool] = False
    one_shot: ClassVar[bool] = False
    """Whether it sees one unlabelled target image."""
    subfolders: ClassVar[tuple[str, ...]] = ()
    """Those that its simulation adds to an output folder, each with a final slash."""
    sections: ClassVar[tuple[type[Section], ...]] = ()
    """Its own settings."""

    def build_recipe(self, job: Job) -> list[Section]:
        """Where it departs from the recipe: sections that are given only the values that differ."""
        return []

    def settings_used(self, settings: Settings, *stages: str) -> dict[str, Any]:
        """The nested values that decide its result in these stages."""
        stages = tuple(stage for stage in stages if self.simulates or stage != "simulate")
        read = {*Settings.model_fields, *(section.key for section in self.sections)}
        return {key: value for key, value in settings.of_stages(stages).items() if key in read}

    def check_backbone(
        self, backbone: str, model: str, points: Collection[str] = Backbone.points
    ) -> None:
        if self.needs_clip and backbone != CLIP_BACKBONE:
            need = "works on CLIP's features"
        elif missing := [point for point in self.points if point not in points]:
            need = f"changes the features at {listed(missing)}"
        else:
            return
        raise UldaError(
            f"The method {self.name} {need}, and {model} has the backbone {backbone}. "
            f"Use --method ulda-plus, or train with --backbone {CLIP_BACKBONE}."
        )

    def simulate(self, job: Stage1, segmenter: Segmenter) -> Simulation:
        """Stage 1."""
        raise NotImplementedError

    def build_components(self, context: AdaptContext) -> Components:
        """What stage 2 adds to plain supervised training."""
        return Components()
