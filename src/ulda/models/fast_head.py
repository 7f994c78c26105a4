"""A decoder for real time: a narrow top-down path of plain convolutions, which runtimes do best."""

from collections.abc import Sequence

from torch import Tensor, nn

from ulda.models.backbone import Head
from ulda.models.ops import resize

WIDTHS = (32, 64, 128)
"""At strides 4, 8 and 16."""


def _layer(channels_in: int, channels: int, side: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(channels_in, channels, side, padding=side // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class FastHead(Head):
    """Reads the maps at strides 4 to 32, and gives logits at stride 4."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        *finer, deepest = channels
        self.dropout, top = nn.Dropout2d(0.1), WIDTHS[-1]
        self.context = nn.Sequential(_layer(deepest, top), nn.ReLU(), _layer(top, top, 3))
        self.lateral = nn.ModuleList(map(_layer, finer, WIDTHS))
        self.mix = nn.ModuleList(_layer(width, width, 3) for width in WIDTHS)
        self.narrow = nn.ModuleList(map(_layer, WIDTHS[1:], WIDTHS))
        self.classify = nn.Conv2d(WIDTHS[0], classes, 1)
        self.coarse = nn.Conv2d(WIDTHS[1], classes, 1)

    def _merged(self, level: int, above: Tensor, own: Tensor) -> Tensor:
        x = (self.lateral[level](own) + resize(above, own.shape[-2:])).relu()
        return (x + self.mix[level](x)).relu()

    def forward(self, images: Tensor, *maps: Tensor) -> Tensor:
        x16 = self._merged(2, self.context(self.dropout(maps[3])), maps[2])
        x8 = self._merged(1, self.narrow[1](x16), maps[1])
        x4 = self._merged(0, self.narrow[0](x8), maps[0])
        return self.classify(x4) + resize(self.coarse(x8), x4.shape[-2:])
