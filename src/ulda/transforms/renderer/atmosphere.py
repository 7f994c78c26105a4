"""Haze, precipitation, reflections on wet ground, and clouds of spray, dust, smoke and flame."""

from typing import NamedTuple

import torch
from torch import Tensor

from ulda.transforms.renderer.context import Context, Uniform, define_texture_variables
from ulda.transforms.renderer.fire import FireSources, draw_flames, draw_smoke_plumes
from ulda.transforms.renderer.layout import Geometry, Layout
from ulda.transforms.renderer.lighting import Lighting, draw_point_lights
from ulda.transforms.renderer.ops import (
    LOG2_E,
    compute_luma,
    draw_gaussians,
    linear_step,
    multiply_add,
)
from ulda.transforms.renderer.resampling import (
    sample_map,
    stack_coordinates,
)

RANDOM_VARIABLES = {
    **define_texture_variables("particle", Uniform(0.9, 2.2), 0.6),
    **define_texture_variables("turbulence", Uniform(0.7, 1.5), 0.5),
    "air_gradient": Uniform(-0.7, 0.15),
    "near_haze": Uniform(0, 0.22),
    "reflection_scale": Uniform(0.6, 1),
    "reflectance": Uniform(0.1, 0.75),
    "reflection_length": Uniform(0.03, 0.1),
    "spray_veil": Uniform(0, 0.9),
    "dust_on_ground": Uniform(0, 1),
    "dust_shading": Uniform(0, 0.11),
    "smoke_log_albedo": Uniform(-3.2, -0.2),
}


class Overlay(NamedTuple):
    """A layer on the overlay grid, composited as `radiance * transmittance + emission`.

    A map that is uniform has a height and a width of 1.
    """

    emission: Tensor
    transmittance: Tensor

    def add_emission(self, radiance: Tensor) -> "Overlay":
        """Overwrites `radiance` (N, 3, H, W)."""
        return Overlay(radiance.add_(self.emission), self.transmittance)

    def composite(self, radiance: Tensor, opacity: Tensor) -> "Overlay":
        """This overlay behind a layer of the given radiance."""
        transmittance = self.transmittance.addcmul(self.transmittance, opacity, value=-1)
        return Overlay(self.emission.lerp(radiance, opacity), transmittance)


def apply_haze(
    context: Context, x: Tensor, geometry: Geometry, layout: Layout, lighting: Lighting
) -> tuple[Tensor, Tensor | None]:
    """Koschmieder's haze. Also returns its transmittance."""
    if layout.distance is None:
        return x, None
    haze = context["haze"]
    density = haze * multiply_add(haze, -2 * LOG2_E, -0.5 * LOG2_E)
    veil = density * context["near_haze"] * linear_step(haze, 0.5, 1.2)  # on the nearest objects
    banks = context.crop_to_coarse(context["banks"])[0].mul_(0.15).exp_().mul_(density)
    [banks] = context.upsample(banks)
    optical_depth = banks * layout.distance
    sky = layout.sky
    sky.select_rows(optical_depth).addcmul_(sky.select_rows(banks), sky.values, value=2)
    transmittance = optical_depth.add_(veil).clamp_(min=-25).exp2_()
    air = lighting.air
    if geometry.horizon is not None:
        air = air * ((context.full.y - 0.4) * context["air_gradient"]).exp_()
    return torch.lerp(air, x, transmittance, out=x), transmittance


def draw_overlay(
    context: Context,
    geometry: Geometry,
    layout: Layout,
    lighting: Lighting,
    fires: FireSources | None,
    frame_radiance: Tensor | None,
    haze_transmittance: Tensor | None,
) -> Overlay:
    """Everything that adds light in front of the surfaces, from back to front."""
    glow = None if lighting.glow is None else context.crop_to_overlay(lighting.glow)[0]
    overlay = Overlay(torch.zeros_like(lighting.air), torch.ones_like(context["haze"]))
    if frame_radiance is not None and context.is_active("wet"):
        reflections = _draw_reflections(context, geometry, lighting, frame_radiance)
        ground = layout.ground.pad_rows(layout.ground.values, context.size[0])
        reflections.mul_(context.subsample(ground))
        if haze_transmittance is not None:
            reflections.mul_(context.subsample(haze_transmittance))
        overlay = overlay._replace(emission=reflections)
    if context.is_active("spray"):
        overlay = overlay.composite(*_draw_spray(context, geometry, lighting))
    if context.is_active("dust"):
        overlay = overlay.composite(*_draw_dust(context, geometry, lighting))
    for name, texture in (
        ("flakes", context.constants.flake_texture),
        ("streaks", context.constants.streak_texture),
    ):
        if context.is_active(name):
            opacity = sample_map(texture, context["particle_coordinates"]).mul_(context[name])
            overlay = overlay.composite(1.5 * lighting.air, opacity)
    if points := lighting.points:
        points = points._replace(power=points.power / (1 + context["haze"]))
        overlay = overlay.add_emission(
            draw_point_lights(context.overlay, points, (1, 2.2), (8, 0.4))
        )
    if fires and context.is_active("smoke"):
        overlay = overlay.composite(*_draw_smoke(context, geometry, lighting, fires, glow))
    if fires and context.is_active("flames"):
        coordinates = context["turbulence_coordinates"]
        stretched = stack_coordinates(
            3 * coordinates[:, None, ..., 0], 1.5 * coordinates[:, None, ..., 1]
        )
        turbulence = sample_map(context.constants.turbulence_texture[:1], stretched)
        opacity, radiance = draw_flames(context, fires, turbulence)
        overlay = overlay.composite(radiance, opacity)
    return overlay if glow is None else overlay.add_emission(glow)


def _draw_reflections(
    context: Context, geometry: Geometry, lighting: Lighting, frame_radiance: Tensor
) -> Tensor:
    """Wet ground mirrors the frame above its far edge, smeared and broken by ripples."""
    water = sample_map(context.constants.water_texture, context["ground_coordinates"])
    puddles, ripples = water.split(1, 1)
    if geometry.horizon is None:
        mirror = frame_radiance.mean((2, 3), keepdim=True) * (1 + 0.2 * ripples)
    else:
        y, x, _ = context.overlay
        edge = context.constants.blur_horizontally(geometry.contact_y[:, :, :1], 4)
        edge = sample_map(edge, stack_coordinates(multiply_add(x, 2, -1), y[:, :, :1]))
        mirror_y = edge.addcmul(edge - y, context["reflection_scale"]).add_(ripples, alpha=0.03)
        coordinates = stack_coordinates(x.add(ripples, alpha=0.004), mirror_y.clamp_(min=0))
        # Haze hides the distant objects in the reflection too.
        source = frame_radiance.clamp(max=4).lerp_(lighting.air, context["haze"].clamp(max=1))
        source = context.constants.blur_vertically(source, 2)
        mirror = sample_map(source, multiply_add(coordinates, 2, -1))
        if points := lighting.points:
            length = context["reflection_length"]
            center_y = (
                (points.y - geometry.horizon)
                .abs_()
                .mul_(0.7)
                .add_(points.y.maximum(geometry.horizon) + 1.3 * length)
            )
            streaks = draw_gaussians(
                context.overlay, center_y, points.x, length, 1.3 * points.radius, points.power
            )
            mirror.addcmul_(streaks, (ripples + 1.5).clamp_(min=0), value=1.5)
    reflectance = (
        linear_step(puddles, -1.8, 1).add_(0.15).mul_(context["reflectance"] * context["wet"])
    )
    return mirror.mul_(reflectance)


def _convert_to_opacity(optical_depth: Tensor) -> Tensor:
    return 1 - optical_depth.clamp_(0, 20).mul_(-LOG2_E).exp2_()


def _draw_spray(context: Context, geometry: Geometry, lighting: Lighting) -> tuple[Tensor, Tensor]:
    """Mist where vehicles meet the ground, and in the distance."""
    roles = geometry.roles
    vehicles, ground = context.blur(torch.cat([roles.vehicles, roles.ground], 1), 4).split(1, 1)
    density = context.blur(geometry.distance.add(vehicles, alpha=5).mul_(ground), 2)
    density = density.addcmul_(geometry.distance.sqrt(), context["spray_veil"])
    [density] = context.crop_to_overlay(density * context["spray"])
    optical_depth = (0.3 * context["turbulence"]).exp_().mul_(density)
    return 1.1 * lighting.air, _convert_to_opacity(optical_depth)


def _draw_dust(context: Context, geometry: Geometry, lighting: Lighting) -> tuple[Tensor, Tensor]:
    """Billows that thicken with distance, and sand that drifts over the ground in bands."""
    distance, ground = context.crop_to_overlay(
        *context.blur(torch.cat([geometry.distance, geometry.roles.ground], 1), 4).split(1, 1)
    )
    bands = sample_map(context.constants.turbulence_texture[:1], 4 * context["ground_coordinates"])
    bands = bands.add_(0.4).clamp_(min=0).mul_(ground).mul_(context["dust_on_ground"])
    optical_depth = (
        (0.45 * context["turbulence"]).exp_().mul_(distance + 0.15).add_(bands, alpha=0.5)
    )
    radiance = lighting.air * (context["dust_shading"] * context["billows"]).exp_()
    return radiance, _convert_to_opacity(optical_depth.mul_(1.3 * context["dust"]))


def _draw_smoke(
    context: Context,
    geometry: Geometry,
    lighting: Lighting,
    fires: FireSources,
    glow: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Plumes from black to pale grey, which the fires light from below."""
    background = context.blur(geometry.distance, 4).mul_(0.25 * context["smoke"])
    [density] = context.crop_to_overlay(draw_smoke_plumes(context, fires) + background)
    optical_depth = (0.65 * context["turbulence"]).exp_().mul_(density).square_().mul_(3)
    color = lighting.air.lerp(compute_luma(lighting.air), 0.6) * context["smoke_log_albedo"].exp()
    if glow is not None:
        color = color.add(glow, alpha=0.8)
    radiance = color * (0.35 * context["billows"]).exp_()
    return radiance, _convert_to_opacity(optical_depth)
