"""The DeepLabv3+ head of PØDA and ULDA."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.models.backbone import Head
from ulda.models.convolutions import conv3x3, rearranges, resized_conv
from ulda.models.ops import resize

DILATIONS = (6, 12, 18)
LOW_LEVEL_WIDTH = 48


class Block(nn.Module):
    """Convolution without bias, BatchNorm, ReLU."""

    def __init__(self, channels_in: int, channels: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.dilation = dilation
        self.conv = nn.Conv2d(channels_in, channels, kernel, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def activate(self, x: Tensor) -> Tensor:
        return self.norm(x).relu_()

    def forward(self, x: Tensor) -> Tensor:
        if self.conv.kernel_size == (3, 3):
            return self.activate(conv3x3(x, self.conv.weight, dilation=self.dilation))
        return self.activate(self.conv(x))


class DeepLabHead(Head):
    def __init__(self, low_channels: int, top_channels: int, classes: int, width: int) -> None:
        super().__init__()
        self.local = Block(top_channels, width)
        self.dilated = nn.ModuleList(Block(top_channels, width, 3, rate) for rate in DILATIONS)
        self.pooled = Block(top_channels, width)
        self.merge = Block(5 * width, width)
        self.dropout = nn.Dropout(0.1)
        self.low_level = Block(low_channels, LOW_LEVEL_WIDTH)
        self.decoder = Block(LOW_LEVEL_WIDTH + width, width, 3)
        self.classify = nn.Conv2d(width, classes, 1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    @torch.no_grad()
    def start_local(self) -> None:
        centre = F.pad(torch.ones(1, 1), (1, 1, 1, 1))
        for weight in self.dilated.parameters():
            if weight.ndim == 4:
                weight.mul_(centre.to(weight))
        self.pooled.norm.weight.fill_(0.01)  # not 0: ReLU would then pass it no gradient

    def forward(self, low: Tensor, top: Tensor) -> Tensor:
        local = self.local(top)
        pooled = self.pooled(top.mean((2, 3), keepdim=True)).expand_as(local)
        branches = [local, *(block(top) for block in self.dilated), pooled]
        context = self.dropout(self.merge(torch.cat(branches, 1)))
        return self.classify(self._decoded(self.low_level(low), context))

    def _decoded(self, low: Tensor, context: Tensor) -> Tensor:
        """The decoder convolves [low, resized context], which is the sum of two convolutions."""
        size, norm = low.shape[-2:], self.decoder.norm
        if not rearranges(low):
            return self.decoder(torch.cat([low, resize(context, size)], 1))
        weight, bias = self.decoder.conv.weight, None
        if not norm.training:  # folded, BatchNorm costs no pass over the largest map
            assert norm.running_mean is not None and norm.running_var is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = weight * scale.view(-1, 1, 1, 1), norm.bias - scale * norm.running_mean
        x = F.conv2d(low, weight[:, :LOW_LEVEL_WIDTH], bias, padding=1)
        x += resized_conv(context, weight[:, LOW_LEVEL_WIDTH:], size)
        return self.decoder.activate(x) if norm.training else x.relu_()
