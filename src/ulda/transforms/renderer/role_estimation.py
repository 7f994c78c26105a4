"""Heuristic roles for pixels that have no label, from a thumbnail of a street scene."""

import torch
from torch import Tensor

from ulda.transforms.renderer.constants import Constants
from ulda.transforms.renderer.ops import compute_mean, linear_step


def estimate_roles(thumbnails: Tensor, border: Tensor, constants: Constants) -> Tensor:
    """Soft masks (N, 6, H, W) of sky, ground, road, foliage, buildings and vehicles."""
    y, x, height, width = constants.y, constants.x, *thumbnails.shape[-2:]
    red, blue = thumbnails[:, :1], thumbnails[:, 2:]
    # Colours are relative to the road ahead, which cancels the camera's white balance.
    log_colors = (thumbnails + 0.06).log_()
    ahead = log_colors[:, :, 3 * height // 4 : 9 * height // 10, width // 3 : 2 * width // 3]
    relative = log_colors - compute_mean(ahead)
    lightness = relative.mean(1, keepdim=True)
    chroma = relative - lightness
    edges = (lightness - lightness.roll(1, 3)).abs_()
    greenness = chroma[:, 1:2].sub(chroma[:, 2:], alpha=0.5)
    texture, greenness = constants.blur(torch.cat([edges, greenness], 1), 1).chunk(2, 1)

    # Sky is bright, smooth, not warm in colour, and mostly connected to the top of the frame.
    brightest = blue[:, :, : height // 2].amax((2, 3), keepdim=True).clamp(min=0.5)
    sky = linear_step((blue / brightest).add_((blue - red).clamp_(max=0.15)), 0.68, 0.85)
    connected = constants.blur(sky.maximum(border), 2).cummin(2).values
    sky = sky * linear_step(connected.sub_(texture).sub_(y, alpha=0.5), -0.3, 0.1)
    sky = sky * linear_step(y, 0.62, 0.5)

    # Ground extends upwards from the bottom of the frame until obstacles accumulate: pixels that
    # are darker than the road ahead, differ from it in hue, or have vertical edges.
    hue = chroma.abs_().mean(1, keepdim=True)
    obstacles = (-0.25 - lightness).clamp_(min=0).add_(hue, alpha=4).add_(texture, alpha=2)
    obstacles = obstacles.sub_(0.3).clamp_(min=0).mul_(1 - border)
    weights = linear_step(y.sub((x - 0.5).abs(), alpha=0.45), 0.85, 0.45)
    blocked = constants.blur(obstacles.mul_(weights).flip(2).cumsum(2).flip(2), 1)
    ground = linear_step(blocked.addcmul_(linear_step(y, 0.62, 0.42), weights, value=2), 2, 1)

    upright = (1 - ground).mul_(1 - sky)
    foliage = upright * linear_step(greenness, 0.04, 0.12)
    remainder = upright - foliage
    vehicles = remainder * linear_step(y, 0.45, 0.55) * linear_step(greenness, 0.05, 0)
    road = ground * linear_step(weights, 1.1, 0.7)
    return torch.cat([sky, ground, road, foliage, remainder - vehicles, vehicles], 1)
