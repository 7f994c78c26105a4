"""Tensor operations that the renderer's stages share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ulda.transforms.renderer.resampling import is_eager_cpu

_LUMA_WEIGHTS = (0.3, 0.59, 0.11)
_CPU_LUMA_WEIGHTS = torch.tensor([_LUMA_WEIGHTS])
GAMMA = 2.2
LOG2_E = math.log2(math.e)


class Grid(NamedTuple):
    """The positions of a map's pixels in each of N frames. Sizes are in frame heights."""

    y: Tensor
    """(N, 1, H, 1), from 0 at the frame's top to 1 at its bottom."""
    x: Tensor
    """(N, 1, 1, W), from 0 at the frame's left to 1 at its right."""
    aspect: Tensor
    """(N, 1, 1, 1): the frame's width over its height."""


def multiply_add(x: Tensor, scale: float, offset: float) -> Tensor:
    """`scale * x + offset`, in one kernel."""
    return torch.rsub(x, offset, alpha=-scale)


def linear_step(x: Tensor, start: float, end: float) -> Tensor:
    """0 at `start` and 1 at `end`, clamped beyond them."""
    return multiply_add(x, 1 / (end - start), start / (start - end)).clamp_(0, 1)


def compute_luma(x: Tensor) -> Tensor:
    if is_eager_cpu(x):  # one pass, which TF32 would make imprecise on a GPU
        return (_CPU_LUMA_WEIGHTS @ x.flatten(2)).view(-1, 1, *x.shape[2:])
    red, green, blue = x.chunk(3, 1)
    red_weight, green_weight, blue_weight = _LUMA_WEIGHTS
    return (red_weight * red).add_(green, alpha=green_weight).add_(blue, alpha=blue_weight)


def compute_mean(x: Tensor) -> Tensor:
    return x.mean((2, 3), keepdim=True)


def build_colors(*red_blue_pairs: tuple[Tensor, Tensor]) -> Sequence[Tensor]:
    """For each pair of log-chromaticities (N, 1, K, 1), colours (N, 3, K, 1) of luma 1.

    (0, 0) is white. The pairs are converted together, to save kernel launches.
    """
    red, blue = (torch.cat(parts, 2) for parts in zip(*red_blue_pairs, strict=True))
    channels = torch.cat([red, torch.zeros_like(red), blue], 1).mul_(2).exp_()
    counts = [pair[0].shape[2] for pair in red_blue_pairs]
    return (channels / compute_luma(channels)).split_with_sizes(counts, 2)


def draw_gaussians(
    grid: Grid, y: Tensor, x: Tensor, height: Tensor, width: Tensor, colors: Tensor
) -> Tensor:
    """The sum of K Gaussians. Centres and radii are (N, 1, K, 1), and `colors` (N, C, K, 1)."""
    offsets = torch.cat([(grid.y.mT - y) / height, (grid.x - x) * (grid.aspect / width)], 3)
    # The clamp keeps the products above the subnormal range, which is slow on a CPU.
    profiles = offsets.square_().clamp_(max=20).mul_(-LOG2_E).exp2_()
    rows, columns = profiles.split_with_sizes([grid.y.shape[2], grid.x.shape[3]], 3)
    weighted_rows = (rows * colors).mT
    return (weighted_rows.flatten(1, 2) @ columns[:, 0]).unflatten(1, weighted_rows.shape[1:3])
