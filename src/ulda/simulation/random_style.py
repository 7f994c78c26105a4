"""A simulation's styles as a feature transform, which PØDA, ULDA and `ulda-plus` share."""

import torch
from torch import Tensor

from ulda.runtime.random_values import convert_to_index, sample_uniform
from ulda.simulation.pin import pin, statistics
from ulda.simulation.stored import Simulation
from ulda.transforms.base import FeatureTransform


class RandomStyle(FeatureTransform):
    mu: Tensor
    sigma: Tensor
    prompts: Tensor

    def __init__(
        self,
        simulation: Simulation,
        prompt: int | None = None,
        probability: float = 1,
        mix: bool = False,
    ) -> None:
        """A style of one `prompt`, or of any. `mix` blends it with the features' own statistics."""
        super().__init__()
        self.prompt, self.probability, self.mix = prompt, probability, mix
        for name, key in (("mu", "styles.mu"), ("sigma", "styles.sigma"), ("prompts", "prompts")):
            self.register_buffer(name, simulation.tensors[key], persistent=False)

    def sample_styles(self, rng_keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each key: mu, sigma, and the embedding of the prompt that they simulate."""
        values = sample_uniform(rng_keys, "style", (2,))
        prompts, crops = (convert_to_index(values[:, n], self.mu.shape[n]) for n in range(2))
        if self.prompt is not None:
            prompts = torch.full_like(prompts, self.prompt)
        return self.mu[prompts, crops], self.sigma[prompts, crops], self.prompts[prompts]

    def forward(self, features: Tensor, rng_keys: Tensor) -> Tensor:
        mu, sigma, _ = self.sample_styles(rng_keys)
        mean, std = source_statistics = statistics(features)
        if self.mix:
            weight = sample_uniform(rng_keys, "mix", mu.shape[1:])
            mu, sigma = mean.lerp(mu, weight), std.lerp(sigma, weight)
        styled = pin(features, mu, sigma, source_statistics)
        if self.probability == 1:
            return styled
        is_styled = sample_uniform(rng_keys, "styled", (1, 1, 1)) < self.probability
        return torch.where(is_styled, styled.to(features.dtype), features)
