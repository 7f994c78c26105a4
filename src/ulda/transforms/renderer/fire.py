"""Fires: their positions, their light, and the shapes of their flames and smoke."""

from typing import NamedTuple

import torch
from torch import Tensor

from ulda.transforms.renderer.context import Context, Uniform
from ulda.transforms.renderer.layout import Geometry
from ulda.transforms.renderer.ops import draw_gaussians, linear_step

_FIRE_COUNT = 4
RANDOM_VARIABLES = {
    "fire_x": Uniform(0.02, 0.98, _FIRE_COUNT),
    "fire_y": Uniform(0.2, 0.9, _FIRE_COUNT),
    "fire_scale": Uniform(0.35, 1, _FIRE_COUNT),
    "fire_width": Uniform(0.4, 1.3, _FIRE_COUNT),
    "smoke_drift": Uniform(-0.25, 0.25),
}


class FireSources(NamedTuple):
    """The bases and sizes (N, 1, K, 1) of K fires."""

    y: Tensor
    x: Tensor
    height: Tensor
    width: Tensor


def sample_fire_sources(context: Context, geometry: Geometry) -> FireSources:
    """Fires burn at the far edge of the ground, and are larger where that edge is nearer."""
    x, y, height = context["fire_x"], context["fire_y"], 0.2 * context["fire_scale"]
    if geometry.horizon is not None:
        edge = geometry.contact_y[:, :, 0, :, None]
        y = edge.gather(2, (x * edge.shape[2]).long()).clamp_(max=0.85)
        height = height * (y - geometry.horizon).mul_(2).add_(0.7)
    return FireSources(y, x, height, height * context["fire_width"])


def draw_firelight(context: Context, fires: FireSources) -> Tensor:
    power = context["flames"] * context["fire_scale"]
    light = draw_gaussians(
        context.frame, fires.y, fires.x, 2 * fires.height, 2.5 * fires.width, power
    )
    return torch.cat([2.2 * light, 0.55 * light, 0.06 * light], 1)


def draw_smoke_plumes(context: Context, fires: FireSources) -> Tensor:
    """A density on the frame grid: three puffs above each fire, which widen and drift."""
    y = torch.cat([fires.y.sub(fires.height, alpha=rise) for rise in (1, 2.2, 3.8)], 2)
    x = torch.cat([fires.x.add(context["smoke_drift"], alpha=a) for a in (0.1, 0.5, 1.2)], 2)
    radius = torch.cat([scale * fires.height for scale in (0.7, 1.1, 1.6)], 2)
    return draw_gaussians(context.frame, y, x, radius, radius, context["smoke"])


def draw_flames(context: Context, fires: FireSources, turbulence: Tensor) -> tuple[Tensor, Tensor]:
    """The opacity and the radiance of the flames, on the overlay grid."""
    y = torch.cat([fires.y.sub(fires.height, alpha=rise) for rise in (0.2, 0.7)], 2)
    height = torch.cat([0.3 * fires.height, 0.75 * fires.height], 2)
    width = torch.cat([fires.width, 0.6 * fires.width], 2)
    x = torch.cat([fires.x] * 2, 2)
    envelope = draw_gaussians(context.overlay, y, x, height, width, context["flames"].sqrt())
    heat = envelope.clamp_(max=1.1).mul_((0.38 * turbulence).add_(1)).sub_(0.38).clamp_(min=0)
    squared = heat.square()
    radiance = torch.cat(
        [0.45 + 2.5 * heat, 0.035 + 1.1 * squared, 0.005 + 0.22 * squared * squared], 1
    )
    return linear_step(heat, 0, 0.25), radiance
