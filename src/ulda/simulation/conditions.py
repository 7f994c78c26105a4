"""One prompt of a simulation, as something to show whole frames under."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from ulda.config.settings import Share, as_list
from ulda.data.batch import Batch, to_bytes, to_tensor
from ulda.errors import UldaError
from ulda.io.images import Pixels
from ulda.models.backbone import Edits
from ulda.runtime.devices import to_device
from ulda.simulation.pin import pin
from ulda.simulation.random_style import RandomStyle
from ulda.simulation.stored import Simulation
from ulda.transforms.conditions import RenderConditions


@dataclass(frozen=True)
class SimulatedCondition:
    simulation: Simulation
    prompt: int
    device: torch.device | None = None
    """Where frames are rendered."""
    severity: float | None = 1
    """With None, it varies from frame to frame as in training."""
    _renderers: dict[tuple[str, ...], RenderConditions] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """By class names, so that the textures are moved to the device once."""

    @property
    def name(self) -> str:
        return self.simulation.config.prompts[self.prompt].name

    def __call__(
        self, image: Pixels, mask: Pixels, classes: Sequence[str], seed: int
    ) -> tuple[Pixels, Pixels, Edits | None]:
        if not self.simulation.has_scene:
            style = RandomStyle(self.simulation, self.prompt)
            mu, sigma, _ = style.sample_styles(torch.tensor([seed]))
            share = 1 if self.severity is None else self.severity

            def restyle(f: Tensor) -> Tensor:
                return f.lerp(pin(f, mu.to(f.device), sigma.to(f.device)).to(f.dtype), share)

            return image, mask, {"layer1": restyle}
        labels = to_device(torch.tensor(mask[None]), self.device).long()
        batch = Batch(
            to_tensor(image[None], self.device),
            labels,
            to_device(torch.tensor([seed]), self.device),
        )
        if (key := tuple(classes)) not in self._renderers:
            self._renderers[key] = self.simulation.build_renderer(
                classes, prompt=self.prompt, severity=self.severity
            ).to(batch.images.device)
        rendered = self._renderers[key].transform_batch(batch)
        return to_bytes(rendered.images)[0], rendered.labels[0].byte().cpu().numpy(), None


def parse_severities(given: str | float | Iterable[float]) -> list[float]:
    """In rising order, each once."""
    with suppress(ValidationError):
        if levels := TypeAdapter(list[Share]).validate_python(as_list(given)):
            return sorted(set(levels))
    raise UldaError(
        f"Bad severity {given!r}. Give numbers from 0 (the clean frame) to 1 (the condition as "
        "fitted), as in --severity 0.5."
    )


def conditions_of(
    simulation: Simulation, device: torch.device | None = None
) -> list[SimulatedCondition]:
    prompts = range(len(simulation.config.prompts))
    return [SimulatedCondition(simulation, prompt, device) for prompt in prompts]
