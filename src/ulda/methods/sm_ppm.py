"""SM-PPM: style mixing and patch-wise prototype matching, from one unlabelled target image."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.config.recipes import Job
from ulda.config.settings import AdaptSettings, Section
from ulda.methods.base import AdaptContext, Method
from ulda.models.features import SegmenterOutput
from ulda.models.ops import resize
from ulda.runtime.distributed import World
from ulda.runtime.random_values import sample_normal, sample_uniform
from ulda.simulation.pin import restyled, statistics
from ulda.training.losses import SegmentationLoss
from ulda.training.task import Components
from ulda.transforms.base import FeatureTransform

MIXED_POINTS = ("input", "layer3")
GRID = (4, 8)
STRAY = 0.1


def mixed_statistics(source: Tensor, target: Tensor, share: Tensor, noise: Tensor) -> Tensor:
    strayed = target + STRAY * noise * (target - source)
    return share * source + (1 - share) * strayed


def prototype_weights(top: Tensor, prototypes: Tensor, logits: Tensor) -> Tensor:
    """1 + conf * (1 - H), for unit prototypes (K, C)."""
    cosines = F.conv2d(F.normalize(top.float(), dim=1), prototypes[..., None, None])
    confidence = resize(cosines.float().amax(1, keepdim=True), logits.shape[-2:])[:, 0]
    entropy = torch.special.entr(logits.detach().softmax(1)).sum(1) / math.log(logits.shape[1])
    return 1 + confidence * (1 - entropy)


class StyleMixing(FeatureTransform):
    target_statistics: Tensor

    def __init__(self, layer: str, target_features: Tensor) -> None:
        super().__init__()
        self.layer = layer
        target_statistics = torch.stack(statistics(target_features), 1)
        self.register_buffer("target_statistics", target_statistics, persistent=False)

    def forward(self, features: Tensor, rng_keys: Tensor) -> Tensor:
        source_statistics, channel_count = statistics(features), features.shape[1]
        fraction = sample_uniform(rng_keys, f"{self.layer} fraction", (1, channel_count))
        noise = sample_normal(rng_keys, f"{self.layer} noise", (2, channel_count))
        source = torch.stack(source_statistics, 1)
        mixed = mixed_statistics(source, self.target_statistics, fraction, noise)
        return restyled(features, mixed[:, 0], mixed[:, 1], source_statistics)


class PrototypeWeightedLoss(SegmentationLoss):
    prototypes: Tensor

    def __init__(self, world: World, dice: float, target_features: Tensor) -> None:
        super().__init__(world, dice)
        prototypes = F.adaptive_avg_pool2d(target_features.float(), GRID)[0].flatten(1).T
        self.register_buffer("prototypes", F.normalize(prototypes, dim=1), persistent=False)

    def compute_pixel_weights(self, output: SegmenterOutput, logits: Tensor) -> Tensor:
        return prototype_weights(output.features[-1], self.prototypes, logits)


class SmPpm(Method):
    name = "sm-ppm"
    simulates = False
    points = MIXED_POINTS
    one_shot = True

    def build_recipe(self, job: Job) -> list[Section]:
        return [AdaptSettings(steps=500)] if job.recipe == "paper" else []

    @torch.no_grad()
    def build_components(self, context: AdaptContext) -> Components:
        assert context.target is not None
        components, run = Components(), context.run

        def add_mixing(layer: str, features: Tensor) -> Tensor:
            components.feature_transforms.append(StyleMixing(layer, features))
            return features

        recorders = {layer: partial(add_mixing, layer) for layer in MIXED_POINTS}
        deepest = context.segmenter.encode(context.target, recorders)[-1]
        loss = PrototypeWeightedLoss(run.runtime.world, run.loop.dice, deepest)
        components.losses["segmentation"] = loss
        return components
