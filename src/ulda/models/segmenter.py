"""What ulda needs of a segmentation network, and its own kind: a backbone with a head."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ulda.models.backbone import Backbone, Edits, Head
from ulda.models.config import Normalisation
from ulda.models.ops import resize

Features = tuple[Tensor, ...]


class Segmenter(nn.Module, ABC):
    """From RGB images (N, 3, H, W) of 0 to 1 to logits. It normalises the images itself."""

    architecture: dict[str, Any]
    """What rebuilds it from a model folder."""

    normalisation: Normalisation

    tile: int
    """Images with more pixels than a square of this side are predicted in tiles."""

    encoder_name: str

    points: tuple[str, ...]
    """Where a method may read or edit its features."""

    @property
    def encoder(self) -> nn.Module:
        """The part that training only the head leaves as it is."""
        return self.get_submodule(self.encoder_name)

    @abstractmethod
    def encode(self, images: Tensor, edits: Edits | None = None) -> Features:
        """The work that does not change while only the head is trained."""

    @abstractmethod
    def decode(self, features: Features) -> Tensor:
        """Logits that cover the whole image, at any resolution."""

    def forward(self, images: Tensor, edits: Edits | None = None) -> Tensor:
        return resize(self.decode(self.encode(images, edits)), images.shape[-2:])


class EncoderDecoder(Segmenter):
    encoder_name = "backbone"

    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.backbone, self.head = backbone.requires_grad_(False).eval(), head
        self.points, self.tile = backbone.points, backbone.tile
        self.architecture = backbone.architecture()
        self.normalisation = {"mean": backbone.mean, "std": backbone.std}

    def encode(self, images: Tensor, edits: Edits | None = None) -> Features:
        return self.backbone(self.backbone.normalised(images), edits or {})

    def decode(self, features: Features) -> Tensor:
        return self.head(*features)


def digest(module: nn.Module) -> str:
    """Equal for two modules only if their weights are."""
    total = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        total.update(name.encode() + tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return total.hexdigest()
