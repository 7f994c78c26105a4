"""Random noise on feature statistics: the "-G" source training, and the control with no text."""

import torch
from torch import Tensor

from ulda.methods.base import AdaptContext, Method
from ulda.runtime.random_values import sample_normal, sample_uniform
from ulda.simulation.pin import restyled, statistics
from ulda.training.task import Components
from ulda.transforms.base import FeatureTransform

NOISE_TO_SIGNAL = 0.1  # 20 dB
PERTURBATION, PERTURBATION_PROBABILITY = 0.25, 0.5


class StyleNoise(FeatureTransform):
    """Adds Gaussian noise to mean(f) and std(f), at a tenth of each one's root mean square."""

    def forward(self, features: Tensor, rng_keys: Tensor) -> Tensor:
        source_statistics = statistics(features)
        signal = torch.stack(source_statistics, 1)
        noise = sample_normal(rng_keys, "style noise", signal.shape[1:])
        level = NOISE_TO_SIGNAL * signal.square().mean(2, keepdim=True).sqrt()
        mu, sigma = (signal + level * noise).unbind(1)
        return restyled(features, mu, sigma, source_statistics)


class NormalizationPerturbation(FeatureTransform):
    """a * (f - mean(f)) + b * mean(f) on half of the crops, with a and b sampled around 1."""

    def forward(self, features: Tensor, rng_keys: Tensor) -> Tensor:
        mean, std = source_statistics = statistics(features)
        noise = sample_normal(rng_keys, "perturbation", (2, features.shape[1]))
        is_perturbed = sample_uniform(rng_keys, "perturbed", (1, 1)) < PERTURBATION_PROBABILITY
        a, b = (1 + PERTURBATION * noise * is_perturbed).unbind(1)
        return restyled(features, b * mean, a * std, source_statistics)


class Noise(Method):
    name = "noise"
    simulates = False
    points = ("layer1",)

    def build_components(self, context: AdaptContext) -> Components:
        return Components(feature_transforms=[NormalizationPerturbation()])
