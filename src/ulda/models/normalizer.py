"""The first layer of every network: from RGB values of 0 to 1 to what it was trained on."""

import torch
from torch import Tensor, nn

from ulda.models.config import ChannelOrder, Normalisation

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""ITU-R BT.601, as in Pillow's and OpenCV's conversions to grey."""


class Normalizer(nn.Module):
    """Its constants are buffers, which move with the network and stay out of its state dict."""

    statistics: Tensor
    """The mean and the standard deviation, of shape (2, channels, 1, 1)."""
    luma_weights: Tensor

    def __init__(self, normalisation: Normalisation, channel_order: ChannelOrder = "rgb") -> None:
        """`normalisation` is in `channel_order`. For `grey`, its three values are averaged."""
        super().__init__()
        self.normalisation, self.channel_order = normalisation, channel_order
        statistics = torch.tensor([normalisation["mean"], normalisation["std"]]).float()
        if channel_order == "grey":
            statistics = statistics.mean(1, keepdim=True)
            weights = torch.tensor(_LUMA_WEIGHTS)[:, None, None]
            self.register_buffer("luma_weights", weights, persistent=False)
        self.register_buffer("statistics", statistics[..., None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.channel_order == "bgr":
            images = images.flip(1)
        elif self.channel_order == "grey":
            images = (images * self.luma_weights).sum(1, keepdim=True)
        return (images - self.statistics[0]) / self.statistics[1]

    def invert(self, normalised: Tensor) -> Tensor:
        """Values from 0 to 1 again, still in `channel_order`."""
        return normalised * self.statistics[1] + self.statistics[0]
