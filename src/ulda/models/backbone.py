"""What a backbone offers to heads and to methods."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ulda.models.normalizer import Normalizer

Edits = Mapping[str, Callable[[Tensor], Tensor]]
"""Functions that read or replace the features at a backbone's named points."""


def edited(features: Tensor, point: str, edits: Edits) -> Tensor:
    return edits[point](features) if point in edits else features


class Backbone(nn.Module):
    """Turns normalised images into the feature maps that its kind of head reads."""

    points: tuple[str, ...] = ("input", "layer1", "layer3", "layer4")
    """Where a method may edit features, named for a ResNet: early, late, and the last map."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    size_multiple = 1
    """Its features line up with the image only if the image's sides are multiples of this."""

    tile = 3072

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean, self.std = (mean[0], mean[1], mean[2]), (std[0], std[1], std[2])
        self.normalizer = Normalizer({"mean": self.mean, "std": self.std})

    def normalised(self, images: Tensor) -> Tensor:
        return self.normalizer(images)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments, so that a model folder can rebuild it offline."""
        raise NotImplementedError

    def new_head(self, classes: int) -> "Head":
        raise NotImplementedError

    def forward(self, images: Tensor, edits: Edits) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Head(nn.Module):
    """Turns a backbone's feature maps into class logits, at any resolution."""

    def start_local(self) -> None:
        """Zero the weights that look further than a small crop reaches.

        Such weights get little or no gradient from small crops. Left at random values, they
        would add noise once the head sees a whole image.
        """
