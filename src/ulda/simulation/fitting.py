"""What every stage-1 fit is given, and the resumable walk over its batches of crops."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ulda.config.settings import Settings
from ulda.data.batch import Batch
from ulda.data.checks import Source
from ulda.data.classes import Class
from ulda.data.crops import Crops
from ulda.io.files import PathLike
from ulda.models.checkpoints import Checkpoints, require_finite
from ulda.models.stored import Prompt
from ulda.runtime.devices import Runtime
from ulda.runtime.seeding import keyed
from ulda.simulation.clip import Clip
from ulda.simulation.prompts import require_english
from ulda.simulation.request import ConditionRequest
from ulda.simulation.stored import Simulation, SimulationConfig

PIXELS_AT_ONCE = {"cpu": 8 * 224**2, "cuda": 6 * 768**2}
"""How many image pixels go through CLIP and back together. This, and not the number of prompts,
sets the memory that a step needs."""


STEPS_BETWEEN_CHECKS = 10


@dataclass(frozen=True)
class Stage1:
    source: Source
    classes: tuple[Class, ...]
    request: ConditionRequest
    settings: Settings
    seed: int
    runtime: Runtime
    checkpoints: Checkpoints
    weights: PathLike | None
    is_preview: bool = False
    """Whether a sentence that cannot be drawn is kept, for the caller to mark and then refuse."""

    def __post_init__(self) -> None:
        if self.settings.simulate.check_prompts:
            require_english(self.request.sentences)

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        return self.request.prompts

    @cached_property
    def clip(self) -> Clip:
        return Clip(self.weights, self.runtime)

    def style_crops(self) -> Crops:
        """The crops to restyle: at the working size, with no jitter or flip."""
        scale = self.settings.scale
        size = self.source.crop_size(self.settings.simulate.crop, scale)
        return Crops(
            self.source.split,
            keyed(self.seed, "styles"),
            size,
            (scale, scale),
            flip=False,
            side=self.source.side,
        )

    def result(self, method: str, tensors: dict[str, Tensor], **details: Any) -> Simulation:
        config = SimulationConfig(
            method=method,
            prompts=self.prompts,
            classes=self.classes,
            seen_images=self.request.seen_images,
            **details,
        )
        return Simulation(config, tensors)


def domain_groups(domains: int, pixels_each: int, runtime: Runtime) -> list[slice]:
    """Groups that fit in memory, and are small enough for each process to get one."""
    fitting = PIXELS_AT_ONCE.get(runtime.device.type, PIXELS_AT_ONCE["cpu"]) // pixels_each
    size = max(1, min(fitting, -(-domains // runtime.world.size)))
    size = -(-domains // -(-domains // size))  # as even as their number allows
    return [slice(start, start + size) for start in range(0, domains, size)]


def fit_batches(
    job: Stage1,
    stage: str,
    crops: Crops,
    images: int,
    fit: Callable[[Batch], Iterator[tuple[Tensor, Tensor]]],
    blamed: str,
    carried: nn.Module | None = None,
) -> Tensor:
    """Run `fit` on each batch, and join its results (domains, crops, ...) along the crops.

    `fit` yields the loss and the result so far after each step. `carried` is what it changes
    from batch to batch, which is saved with the results. If it diverges, the error names the
    setting `blamed`.
    """
    settings, carried = job.settings.simulate, carried or nn.Module()
    results: list[Tensor] = []
    if saved := job.checkpoints.load(stage):
        results = saved["results"]
        carried.load_state_dict(saved["carried"])
    total = -(-images // settings.batch_size) * settings.steps
    remaining = range(len(results) * settings.batch_size, images)
    with job.runtime.progress.bar(
        f"Fitting {stage}", total, len(results) * settings.steps
    ) as advance:
        for batch in crops.batches(remaining, settings.batch_size, job.runtime.device):
            for step, (loss, result) in enumerate(fit(batch)):
                if step % STEPS_BETWEEN_CHECKS == 0 or step + 1 == settings.steps:
                    where = f"while fitting {stage}"
                    require_finite(loss, result, where=where, setting=blamed)
                    note = f"loss {float(loss):.3f}"
                advance(note)
            results.append(result.detach().cpu())
            job.checkpoints.save(stage, {"results": results, "carried": carried.state_dict()})
    return torch.cat(results, 1)
