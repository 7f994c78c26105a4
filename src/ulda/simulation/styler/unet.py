"""The residual U-Net that redraws an image. Several run at once, as grouped convolutions."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.models.weights import uninitialised
from ulda.runtime.seeding import seeded

WIDTHS = (16, 32, 64, 128)


def _build_convolution(
    in_channels: int, channels: int, kernel_size: int, groups: int, stride: int = 1
) -> nn.Conv2d:
    padding = (kernel_size - 1) // 2
    return nn.Conv2d(
        groups * in_channels, groups * channels, kernel_size, stride, padding, groups=groups
    )


class _Residual(nn.Module):
    def __init__(self, in_channels: int, channels: int, groups: int) -> None:
        super().__init__()
        self.skip = _build_convolution(in_channels, channels, 1, groups)
        self.body = nn.Sequential(
            _build_convolution(in_channels, channels, 3, groups),
            nn.InstanceNorm2d(groups * channels),
            nn.ReLU(),
            _build_convolution(channels, channels, 3, groups),
            nn.InstanceNorm2d(groups * channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu()


class UNet(nn.Module):
    """`count` independent networks. Network n maps image n, RGB from 0 to 1, at any size."""

    def __init__(self, count: int = 1) -> None:
        super().__init__()
        self.count, levels = count, list(pairwise(WIDTHS))
        self.first = _Residual(3, WIDTHS[0], count)
        self.down = nn.ModuleList(
            nn.Sequential(
                _build_convolution(fine, fine, 4, count, stride=2), _Residual(fine, coarse, count)
            )
            for fine, coarse in levels
        )
        self.up = nn.ModuleList(
            _Residual(coarse + fine, fine, count) for fine, coarse in levels[::-1]
        )
        self.last = _build_convolution(WIDTHS[0], 3, 1, count)

    def forward(self, images: Tensor) -> Tensor:
        maps = [self.first(images.flatten(0, 1)[None])]
        for level in self.down:
            maps.append(level(maps[-1]))
        x = maps.pop()
        for level in self.up:
            skip = maps.pop()
            parts = (F.interpolate(x, skip.shape[-2:]), skip)
            x = level(torch.cat([p.unflatten(1, (self.count, -1)) for p in parts], 2).flatten(1, 2))
        return self.last(x).sigmoid().reshape(images.shape)


def build_unets(seeds: Sequence[int]) -> UNet:
    """The initial weights of network n depend on `seeds[n]` alone."""
    states = []
    for seed in seeds:
        with seeded(seed, "unet"):
            states.append(UNet().state_dict())
    with uninitialised():
        unets = UNet(len(seeds))
    unets.load_state_dict({key: torch.cat([state[key] for state in states]) for key in states[0]})
    return unets
