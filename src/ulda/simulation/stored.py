"""A simulation: what stage 1 found for each prompt, and its two files."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, model_validator
from torch import Tensor

from ulda.data.classes import Class
from ulda.errors import UldaError, listed
from ulda.io.files import PathLike
from ulda.io.writing import atomic
from ulda.models.config import ModelConfig
from ulda.models.stored import Prompt, Record
from ulda.transforms.class_roles import Roles, find_class_roles
from ulda.transforms.conditions import RenderConditions, Severity
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.parameters import PARAMETERS

GALLERY = "stylised"


class SimulationConfig(Record):
    KIND = "simulation"
    FORMAT = 2
    JSON_FILE = "simulation.json"
    TENSOR_FILE = "simulation.safetensors"

    method: str
    prompts: tuple[Prompt, ...] = Field(min_length=1)
    classes: tuple[Class, ...]
    backbone_digest: str = ""
    """Of the backbone whose features the styles belong to, if there are styles."""
    roles: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The names of the classes that the scene model takes for sky, ground and so on."""
    horizon: bool = True
    matches: tuple[float | None, ...] = ()
    """How well the scene model matched each prompt. None for a condition that needed no fit."""
    interpretations: tuple[str | None, ...] = ()
    """The kinds and degrees that each sentence was drawn as, such as "night + heavy fog"."""
    seen_images: tuple[str, ...] = ()
    """Digests of the example photographs that steered the fit. With any, it is not zero-shot."""
    shares: tuple[float, ...] = ()
    """Each prompt's share of the rendered crops. With none, they are equal."""
    run: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, content: dict[str, Any]) -> dict[str, Any]:
        return {"roles": {r: content[r] for r in ("sky", "ground") if r in content}} | content


SIMULATION_FILES = (SimulationConfig.JSON_FILE, SimulationConfig.TENSOR_FILE)


def refuse_model_folder(folder: Path, option: str) -> None:
    """An adapted model's simulation is the record of how it was made."""
    if (folder / ModelConfig.JSON_FILE).exists():
        raise UldaError(f"{folder} holds a model, not a simulation. Choose another {option}.")


@dataclass(frozen=True)
class Simulation:
    """The tensors, of which any kind may be absent, all start with (prompts, samples):

    `styles.mu` and `styles.sigma`, with a last axis of channels; `scene.NAME` for each parameter
    of the scene model. `gallery.checksums` for CLIPstyler's images. With prompts alone: their
    embeddings in `prompts`, and after ULDA's stage 2, `rectifier.mu` and `rectifier.sigma`.
    """

    config: SimulationConfig
    tensors: dict[str, Tensor]
    gallery: Path | None = None
    """The folder of stylised images, if it has any."""

    @property
    def has_styles(self) -> bool:
        return "styles.mu" in self.tensors

    @property
    def has_scene(self) -> bool:
        return "scene.exposure" in self.tensors

    def require_scene(self, use: str) -> None:
        if not self.has_scene:
            raise UldaError(
                f"A '{self.config.method}' simulation changes CLIP's features, not images, so it "
                f"cannot {use}. Simulate with --method ulda-plus."
            )

    def require_classes(self, classes: Sequence[Class], origin: object, model: str) -> None:
        """Refuse a model that has other classes than the simulation was fitted with, if any."""
        ours, theirs = ({c.name for c in group} for group in (self.config.classes, classes))
        if ours and ours != theirs:
            raise UldaError(
                f"The simulation {origin} was fitted with other classes than {model} has. "
                f"Only in the simulation: {listed(sorted(ours - theirs), 30) or 'none'}. "
                f"Only in the model: {listed(sorted(theirs - ours), 30) or 'none'}. "
                "Simulate again with this model and its data."
            )

    def scene_parameters(self) -> Tensor:
        """A parameter that a stored simulation lacks is 0, at which it has no effect."""
        absent = torch.zeros_like(self.tensors["scene.exposure"])
        return torch.stack([self.tensors.get(f"scene.{name}", absent) for name in PARAMETERS], -1)

    def find_roles(self, class_names: Sequence[str]) -> Roles:
        """The stored roles, and for any class that the fit did not see, those of its name."""
        stored = self.config.roles
        known = {c.name for c in self.config.classes}.union(*stored.values())
        added = find_class_roles({name: name for name in class_names if name not in known})
        return {role: (*stored.get(role, ()), *names) for role, names in added.items()}

    def build_renderer(
        self,
        class_names: Sequence[str],
        *,
        probability: float = 1.0,
        prompt: int | None = None,
        severity: Severity = None,
    ) -> RenderConditions:
        """A batch transform for the prompt of index `prompt`, or with None for all by their shares.

        `class_names` names the indices of the labels that it will receive.
        """
        conditions, shares = self.scene_parameters(), self.config.shares
        return RenderConditions(
            conditions if prompt is None else conditions[prompt, None],
            Scenery.of(self.find_roles(class_names), class_names, self.config.horizon),
            weights=torch.tensor(shares) if shares and prompt is None else None,
            probability=probability,
            severity=severity,
        )

    def with_config(self, **changes: Any) -> "Simulation":
        return replace(self, config=self.config.model_copy(update=changes))

    def with_learned(self, learned: dict[str, Tensor]) -> "Simulation":
        """With what this stage 2 learned, in place of what an earlier one did."""
        fitted = {k: v for k, v in self.tensors.items() if not k.startswith("rectifier.")}
        return replace(self, tensors=fitted | learned)

    def save(self, folder: Path) -> None:
        if self.gallery and self.gallery != folder / GALLERY:
            with atomic(folder / GALLERY) as partial:
                shutil.copytree(self.gallery, partial)
        self.config.write(folder, {name: tensor.clone() for name, tensor in self.tensors.items()})

    @classmethod
    def load(cls, name: PathLike) -> "Simulation":
        folder = SimulationConfig.locate(name)
        config, tensors = SimulationConfig.read(folder)
        if any(
            len(each) != len(config.prompts)
            for each in (*tensors.values(), config.shares or config.prompts)
        ):
            raise UldaError(
                f"{folder / config.JSON_FILE} lists other prompts than were simulated. "
                "Restore it from a copy."
            )
        gallery = folder / GALLERY if "gallery.checksums" in tensors else None
        if gallery and not gallery.is_dir():
            raise UldaError(f"The simulation's images in {gallery} are missing. Simulate again.")
        return cls(config, tensors, gallery)
