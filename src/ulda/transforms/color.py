"""Colour jitter."""

import torch
from torch import Tensor

from ulda.data.batch import Batch, brightness
from ulda.runtime.random_values import sample_uniform
from ulda.transforms.base import BatchTransform


class ColorJitter(BatchTransform):
    """Random brightness, contrast and saturation, in a random order for each image."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def sample_parameters(self, rng_keys: Tensor) -> dict[str, Tensor]:
        ranks, amounts = sample_uniform(rng_keys, "jitter", (2, 3, 1, 1, 1)).unbind(1)
        return {"order": ranks.argsort(1), "factors": 1 + self.strength * (2 * amounts - 1)}

    def forward(self, batch: Batch, parameters: dict[str, Tensor]) -> Batch:
        images = batch.images.contiguous()
        for step in range(3):
            kind, factor = parameters["order"][:, step], parameters["factors"][:, step]
            grey = brightness(images)
            neutral = torch.addcmul((kind == 1) * grey.mean((2, 3), keepdim=True), grey, kind == 2)
            images = neutral.lerp(images, factor).clamp_(0, 1)
        return batch._replace(images=images.contiguous(memory_format=torch.channels_last))
