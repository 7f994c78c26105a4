"""The losses that align simulated features with text, for one crop.

Shapes: D domains, K classes present in the crop, P pixels, C feature channels and
E embedding values. The projector is affine, so no loss needs its E-wide output at each pixel.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.data.classes import IGNORE
from ulda.models.ops import resize

TEMPERATURE = 10


class Affine(NamedTuple):
    weight: Tensor
    """(D, C, E)"""
    bias: Tensor
    """(D, 1, E)"""


class Projectors(nn.Module):
    """For each domain, two linear layers with no activation, from features to CLIP's space."""

    def __init__(self, domains: int, channels: int, text_width: int) -> None:
        super().__init__()
        self.first = nn.ModuleList(nn.Linear(channels, 2 * channels) for _ in range(domains))
        self.second = nn.ModuleList(nn.Linear(2 * channels, text_width) for _ in range(domains))

    def forward(self, d: slice) -> Affine:
        pairs: list[tuple[Any, Any]] = list(zip(self.first, self.second, strict=True))[d]
        weight = torch.stack([F.linear(first.weight.T, second.weight) for first, second in pairs])
        return Affine(weight, torch.stack([second(first.bias[None]) for first, second in pairs]))


def scene_loss(embeddings: Tensor, prompts: Tensor) -> Tensor:
    """One minus the cosine of unit vectors (D, E), averaged."""
    return (1 - (embeddings * prompts).sum(-1)).mean()


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of logits (D, classes, h, w), summed over pixels and averaged over D."""
    logits, labels = (
        resize(logits.float().contiguous(), labels.shape),
        labels.expand(len(logits), -1, -1),
    )
    return F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="sum") / len(logits)


def prototypes(class_means: Tensor, projector: Affine) -> Tensor:
    """Unit prototypes (D, K, E) from each class's mean feature (D, K, C)."""
    return F.normalize(class_means @ projector.weight + projector.bias, dim=-1)


def region_loss(prototypes: Tensor, texts: Tensor) -> Tensor:
    """Each class's prototype should pick out its own text (D, K, E)."""
    logits = TEMPERATURE * prototypes @ texts.mT
    return -logits.log_softmax(-1).diagonal(dim1=1, dim2=2).mean()


def pixel_loss(pixels: Tensor, labels: Tensor, projector: Affine, texts: Tensor) -> Tensor:
    """Each labelled pixel (D, P, C) should pick out its class's text, which `labels` (P) index."""
    weight, bias = projector
    dots = pixels @ (weight @ texts.mT) + bias @ texts.mT
    squared_norm = (torch.baddbmm(2 * bias @ weight.mT, pixels, weight @ weight.mT) * pixels).sum(
        -1
    )
    norm = (squared_norm + bias.square().sum(-1)).clamp(min=1e-12).sqrt()
    logits = TEMPERATURE * dots / norm[..., None]
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(pixels)), ignore_index=IGNORE)


def within_domain_loss(prototypes: Tensor, texts: Tensor) -> Tensor:
    """Prototypes should resemble each other as their texts do, inside each domain."""
    return F.mse_loss(prototypes @ prototypes.mT, texts @ texts.mT)


def domain_consistency_loss(prototypes: Tensor, texts: Tensor) -> Tensor:
    """The same across all domains at once."""
    return within_domain_loss(prototypes.flatten(0, 1), texts.flatten(0, 1))
