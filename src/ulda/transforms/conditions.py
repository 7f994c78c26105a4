"""The batch transform that renders each sample under a random condition."""

from contextlib import nullcontext

import torch
from torch import Tensor

from ulda.data.batch import Batch
from ulda.runtime.random_values import convert_to_index, sample_uniform
from ulda.transforms.base import BatchTransform
from ulda.transforms.renderer.jitter import JITTERED_PARAMETERS, NIGHT_PARAMETERS, ParameterJitter
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.parameters import (
    IS_APPEARANCE,
    MAX_VALUES,
    MIN_VALUES,
    PARAMETERS,
    find_active_parameters,
)
from ulda.transforms.renderer.render import Renderer
from ulda.transforms.renderer.resampling import is_eager_cpu

Severity = float | tuple[float, float] | None
_TRAINING_SEVERITY = (0.4, 2.4)
"""Clamped to 1, so 70% of the samples have the full severity."""


class RenderConditions(BatchTransform):
    """Renders a fraction `probability` of the samples, and returns the others unchanged.

    `conditions` (groups, samples, P) holds parameter vectors. A sample picks a group by `weights`,
    and then one of its vectors. Severity 0 is the clean frame and 1 the vector as it is. A number
    renders exactly that severity. A (min, max) range, or None for the default distribution, also
    jitters the parameters for training. Labels become `IGNORE` where the scene is fully occluded.
    """

    conditions: Tensor
    cumulative_weights: Tensor
    min_values: Tensor
    max_values: Tensor
    is_appearance: Tensor

    def __init__(
        self,
        conditions: Tensor,
        scenery: Scenery,
        *,
        weights: Tensor | None = None,
        probability: float = 1.0,
        severity: Severity = None,
    ) -> None:
        super().__init__()
        self.scenery, self.probability, self.severity = scenery, probability, severity
        weights = torch.ones(len(conditions)) if weights is None else weights
        for name, tensor in {
            "conditions": conditions.float(),
            "cumulative_weights": (weights.cumsum(0) / weights.sum())[:-1],
            "min_values": MIN_VALUES,
            "max_values": MAX_VALUES,
            "is_appearance": IS_APPEARANCE,
        }.items():
            self.register_buffer(name, tensor.clone(), persistent=False)
        self.jitter = None if isinstance(severity, int | float) else ParameterJitter()
        active = find_active_parameters(conditions)
        if self.jitter:
            active |= JITTERED_PARAMETERS | (NIGHT_PARAMETERS if "lamps" in active else set())
        self.renderer = Renderer(scenery, active)

    def sample_parameters(self, rng_keys: Tensor) -> dict[str, Tensor]:
        shape = (1 + ParameterJitter.UNIFORM_ROWS, len(PARAMETERS))
        uniform = sample_uniform(rng_keys, "conditions", shape)
        enabled, group, sample, level = uniform[:, 0, :4].unbind(1)
        group_count, sample_count, _ = self.conditions.shape
        indices = convert_to_index(sample, sample_count)
        if group_count > 1:
            indices = indices + sample_count * (group[:, None] > self.cumulative_weights).sum(1)
        conditions = self.conditions.flatten(0, 1).index_select(0, indices)
        if isinstance(self.severity, int | float):
            conditions = self._scale_severity(conditions, self.severity)
        elif self.jitter:
            low, high = self.severity or _TRAINING_SEVERITY
            severity = (low + (high - low) * level[:, None]).clamp(max=1)
            scales = severity * self.jitter.sample_scales(uniform[:, 1:])
            conditions = self._scale_severity(conditions, scales).clamp(max=self.max_values)
            conditions = self.jitter(conditions, uniform[:, 1:], (2.5 * severity).clamp(max=1))
        return self.renderer.sample_noise(rng_keys) | {
            "conditions": conditions.clamp(self.min_values, self.max_values),
            "is_rendered": enabled < self.probability,
        }

    def _scale_severity(self, conditions: Tensor, severity: float | Tensor) -> Tensor:
        return torch.where(self.is_appearance, conditions, severity * conditions)

    def transform_batch(self, batch: Batch) -> Batch:
        # Inference mode lowers the cost of the many small operations.
        with torch.inference_mode() if is_eager_cpu(batch.rng_keys) else nullcontext():
            parameters = self.sample_parameters(batch.rng_keys)
        return self(batch, parameters)

    def forward(self, batch: Batch, parameters: dict[str, Tensor]) -> Batch:
        return self.renderer(batch, parameters)
