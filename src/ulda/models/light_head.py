"""Light decoders: coarse features say what is there, and local contrast says where it ends."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.models.backbone import Head
from ulda.models.ops import resize

WIDTH = 256
NEIGHBOURHOOD = 14


def _block(channels_in: int, channels: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(channels_in, channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def local_contrast(images: Tensor) -> Tensor:
    """Edges without exposure, cast or haze, which a small network would learn to rely on."""

    def local_mean(x: Tensor) -> Tensor:
        return resize(F.avg_pool2d(x, NEIGHBOURHOOD), x.shape[-2:])

    level = (images.clamp(min=0) + 0.02).log()
    detail = level - local_mean(level)
    return detail / (local_mean((detail * detail).mean(1, keepdim=True)) + 0.003).sqrt()


class _Decoder(Head):
    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout2d(0.1)
        self.project = nn.ModuleList(nn.Conv2d(count, WIDTH, 1, bias=False) for count in channels)
        self.coarse = nn.Conv2d(WIDTH, classes, 1)

    def projected(self, maps: Sequence[Tensor]) -> Tensor:
        first, *rest = (conv(self.dropout(x)) for conv, x in zip(self.project, maps, strict=True))
        return sum((resize(x, first.shape[-2:]) for x in rest), first)


class Stride2Head(_Decoder):
    """Corrects the coarse logits at stride 4, and those at stride 2."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__(channels, classes)
        self.norm, self.context = nn.BatchNorm2d(WIDTH), _block(WIDTH, WIDTH)
        self.unfold = nn.Conv2d(WIDTH, 4 * 4 * 32, 1)
        self.edges2, self.edges4 = _block(3, 16, 2), _block(16, 32, 2)
        self.mix4 = nn.Sequential(_block(64, 48), _block(48, 48))
        self.classify4, self.narrow = nn.Conv2d(48, classes, 1), nn.Conv2d(48, 16, 1)
        self.classify2 = nn.Sequential(_block(16, 16), nn.Conv2d(16, classes, 1))

    def forward(self, images: Tensor, *maps: Tensor) -> Tensor:
        x = self.norm(self.projected(maps)).relu()
        context = x + self.context(x)
        edges2 = self.edges2(local_contrast(images.float()))
        edges4 = self.edges4(edges2)
        size2, size4 = edges2.shape[-2:], edges4.shape[-2:]
        unfolded = resize(F.pixel_shuffle(self.unfold(context), 4), size4)
        x = self.mix4(torch.cat([unfolded, edges4], 1))
        logits = self.classify4(x) + resize(self.coarse(context), size4)
        x = (resize(self.narrow(x), size2) + edges2).relu()
        return self.classify2(x) + resize(logits, size2)


class Stride4Head(_Decoder):
    """The decoder that format-1 model folders hold."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__(channels, classes)
        self.context = nn.Sequential(nn.BatchNorm2d(WIDTH), nn.ReLU(), _block(WIDTH, WIDTH))
        self.unfold = nn.Conv2d(WIDTH, 2 * 2 * 64, 1)
        self.detail = nn.Sequential(_block(1, 16, 2), _block(16, 32, 2))
        self.fine = nn.Sequential(_block(96, 64), nn.Conv2d(64, classes, 1))

    def forward(self, images: Tensor, *maps: Tensor) -> Tensor:
        context = self.context(self.projected(maps))
        detail = self.detail(local_contrast(images.float().mean(1, keepdim=True)))
        size = detail.shape[-2:]
        unfolded = resize(F.pixel_shuffle(self.unfold(context), 2), size)
        return self.fine(torch.cat([unfolded, detail], 1)) + resize(self.coarse(context), size)
