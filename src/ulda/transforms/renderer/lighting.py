"""Daylight, lamps and other light sources. Light is smooth, so it is computed on the frame grid."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from ulda.transforms.renderer.context import Context, Uniform
from ulda.transforms.renderer.fire import FireSources, draw_firelight
from ulda.transforms.renderer.layout import Geometry
from ulda.transforms.renderer.ops import (
    LOG2_E,
    Grid,
    build_colors,
    compute_mean,
    draw_gaussians,
    linear_step,
    multiply_add,
)

_LAMP_COUNT, _POOL_COUNT, _VEHICLE_COUNT, _SIGN_COUNT, _RAY_COUNT = 12, 6, 6, 4, 2

RANDOM_VARIABLES = {
    "lamp_color_choice": Uniform(0, 1, _POOL_COUNT + _LAMP_COUNT),
    "lamp_warmth": Uniform(-0.4, 0.8, _POOL_COUNT + _LAMP_COUNT),
    "pool_y": Uniform(0, 1, _POOL_COUNT),
    "pool_x": Uniform(0, 1, _POOL_COUNT),
    "pool_radius": Uniform(0.15, 0.45, _POOL_COUNT),
    "pool_amplitude": Uniform(0.2, 1, _POOL_COUNT),
    "street_base": Uniform(0.05, 0.5),
    "street_x": Uniform(0.3, 0.7),
    "street_decay": Uniform(-8, 0),
    "wall_log_gain": Uniform(-2.5, -0.5),
    "wall_decay": Uniform(-9, -2),
    "beam_y": Uniform(0.35, 0.8),
    "beam_x": Uniform(0.4, 0.6),
    "beam_height": Uniform(0.25, 0.5),
    "beam_width": Uniform(0.2, 0.55),
    "beam_blue": Uniform(-0.4, 0.15),
    "window_blue": Uniform(-0.5, 0.3),
    "mottle_strength": Uniform(0, 0.35),
    "lamp_nearness": Uniform(0, 1, _LAMP_COUNT),
    "lamp_y_offset": Uniform(-0.06, 0.01, _LAMP_COUNT),
    "lamp_x_offset": Uniform(-0.55, 0.55, _LAMP_COUNT),
    "lamp_amplitude": Uniform(0, 1, _LAMP_COUNT),
    "tail_light_phase": Uniform(0, 2 * torch.pi),
    "headlamp_blue": Uniform(-0.6, 0.15),
    "vehicle_light_y": Uniform(0.4, 0.65),
    "vehicle_light_spacing": Uniform(0.26, 0.4, _VEHICLE_COUNT),
    "vehicle_light_amplitude": Uniform(0.1, 0.8, _VEHICLE_COUNT),
    "sign_red": Uniform(-1.4, 1.4, _SIGN_COUNT),
    "sign_blue": Uniform(-1.4, 1.4, _SIGN_COUNT),
    "sign_power": Uniform(-0.1, 0.5, _SIGN_COUNT),
    "halo_log_gain": Uniform(-1.2, 0.8),
    "ray_angle": Uniform(0, torch.pi),
    "ray_angle_offset": Uniform(-0.5, 0.5, _RAY_COUNT),
    "ray_gain": Uniform(0, 0.25),
    "glare_y": Uniform(0.3, 1),
    "glare_x": Uniform(0.1, 0.9),
    "glare_radius": Uniform(0.7, 1.3),
}


class PointLights(NamedTuple):
    """K small lights. Positions and radii are (N, 1, K, 1), and `power` is (N, 3, K, 1)."""

    y: Tensor
    x: Tensor
    radius: Tensor
    power: Tensor


class Colors(NamedTuple):
    """Each is (N, 3, K, 1), of luma 1."""

    daylight: Tensor
    sky: Tensor
    air: Tensor
    street: Tensor
    lamps: Tensor
    beam: Tensor
    windows: Tensor
    signs: Tensor


class Lighting(NamedTuple):
    ground: Tensor
    upright: Tensor
    sky_gain: Tensor
    sky_color: Tensor
    air: Tensor
    """(N, 3, 1, 1): the radiance of an opaque layer of haze."""
    window_color: Tensor
    glow: Tensor | None
    """The light that the air and the lens scatter around each source. None with no source."""
    points: PointLights | None


def compute_lighting(context: Context, geometry: Geometry, fires: FireSources | None) -> Lighting:
    colors = _build_light_colors(context)
    exposure = 6 * context["exposure"]
    ambient = (
        colors.daylight * exposure.addcmul(context["falloff"], geometry.distance, value=-4).exp2_()
    )
    ground, upright, glows = ambient, ambient, []
    sky_gain = exposure.add(context["sky_exposure"], alpha=6).exp2_().expand_as(geometry.distance)
    air = colors.daylight * (0.9 * exposure).exp2_()
    if context.is_active("clouds"):
        clouds = linear_step(
            context["coarse_clouds"].add(context["fine_clouds"], alpha=0.5), -1.8, 1.5
        )
        sky_gain = sky_gain * clouds.mul_(-1.6 * context["clouds"]).exp_()
    if context.is_active("headlight"):
        beam = _draw_headlight(context, geometry, colors.beam)
        ground, upright = ground.add(beam, alpha=0.5), upright.add(beam, alpha=0.35)
    if fires and context.is_active("flames"):
        firelight = draw_firelight(context, fires)
        ground, upright = ground + firelight, upright + firelight
        glows.append(0.07 * firelight)
    points = None
    if context.is_active("lamps", "signals"):
        points = _sample_point_lights(context, geometry, colors)
    if points:
        glows.append(_draw_halos(context, points, geometry.horizon is not None))
    if context.is_active("glare"):
        glows.append(_draw_glare(context, geometry, colors.street))
    glow = reduce(torch.add, glows) if glows else None
    if context.is_active("lamps"):
        street = _draw_street_light(context, geometry, colors)
        ground, upright = (
            ground + street,
            upright.addcmul(street, _compute_wall_gain(context, geometry)),
        )
        # No real night sky is smooth: the glass scatters unevenly, and the sensor leaves blotches.
        mottle = context["mottle"].add(context["white_noise"], alpha=0.7)
        mottle = mottle.mul_(context["mottle_strength"] * context["lamps"]).exp_()
        sky_gain, glow = sky_gain * mottle, None if glow is None else glow * mottle
        air = air.addcmul(compute_mean(ground), context["lamps"], value=0.03)
    air = air * colors.air * (3 * context["air_brightness"]).exp2_().mul_(0.55)
    return Lighting(
        ground, upright, sky_gain, colors.daylight * colors.sky, air, colors.windows, glow, points
    )


def _build_light_colors(context: Context) -> Colors:
    # Most lamps have the street's colour. The others range from blue to orange.
    lamps = context["lamp_red"], context["lamp_blue"]
    if context.is_active("lamps"):
        choice, warmth = context["lamp_color_choice"], context["lamp_warmth"]
        has_street_color = torch.cat(
            [choice[:, :, :_POOL_COUNT] > 0.15, choice[:, :, _POOL_COUNT:] > 0.35], 2
        )
        lamps = (
            lamps[0].where(has_street_color, 0.4 * warmth),
            lamps[1].where(has_street_color, -warmth),
        )
    return Colors(
        *build_colors(
            *(
                (context[f"{name}red"], context[f"{name}blue"])
                for name in ("", "sky_", "air_", "lamp_")
            ),
            lamps,
            (-0.4 * context["beam_blue"], context["beam_blue"]),
            (-0.3 * context["window_blue"], context["window_blue"]),
            (context["sign_red"], context["sign_blue"]),
        )
    )


def _draw_street_light(context: Context, geometry: Geometry, colors: Colors) -> Tensor:
    """A uniform part, and pools under the lamps. A distant pool is flatter and smaller."""
    y, height, width = context["pool_y"], context["pool_radius"], context["pool_radius"]
    if (horizon := geometry.horizon) is not None:
        height, width = height * multiply_add(y, 0.6, 0.3), width * multiply_add(y, 1.6, 0.6)
        y = horizon.addcmul(1 - horizon, y.square())
    power = colors.lamps[:, :, :_POOL_COUNT] * context["pool_amplitude"].square()
    pools = draw_gaussians(context.frame, y, context["pool_x"], height, width, power)
    profile = (context.frame.x - context["street_x"]).square_().mul_(context["street_decay"]).exp_()
    return pools.addcmul_(context["street_base"], colors.street).mul_(profile * context["lamps"])


def _compute_wall_gain(context: Context, geometry: Geometry) -> Tensor:
    """Lamps shine downwards: a wall gets a fraction of the ground's light, less with height."""
    log_gain = context["wall_log_gain"].add(context["wall_light"], alpha=0.7).clamp_(max=0.26)
    if geometry.horizon is not None:
        height = (geometry.horizon - context.frame.y).add_(0.05).clamp_(min=0)
        log_gain.addcmul_(context["wall_decay"], height)
    return log_gain.exp_()


def _draw_headlight(context: Context, geometry: Geometry, color: Tensor) -> Tensor:
    horizon = 0.1 if geometry.horizon is None else geometry.horizon
    depth = 1 - horizon
    y, height = horizon + depth * context["beam_y"], depth * context["beam_height"]
    power = context["headlight"] * color
    return draw_gaussians(context.frame, y, context["beam_x"], height, context["beam_width"], power)


def _sample_point_lights(
    context: Context, geometry: Geometry, colors: Colors
) -> PointLights | None:
    groups = []
    if context.is_active("signals") and context.may_have_any(geometry.roles.vehicles):
        groups += _sample_vehicle_lights(context, geometry.roles.vehicles)
    if context.is_active("signals") and context.may_have_any(geometry.roles.signs):
        groups.append(_sample_sign_lights(context, geometry.roles.signs, colors.signs))
    if context.is_active("lamps") and geometry.horizon is not None:
        # The nearer a street lamp is, the higher, larger and further from the centre it appears.
        nearness = context["lamp_nearness"] ** 2.5
        y = context["lamp_y_offset"].addcmul(geometry.horizon, 1 - nearness)
        x = multiply_add(nearness, 0.3, 0.7).mul_(context["lamp_x_offset"]).add_(0.5)
        power = context["lamps"] * context["lamp_amplitude"].square()
        groups.append(
            PointLights(
                y, x, multiply_add(nearness, 0.012, 0.004), power * colors.lamps[:, :, _POOL_COUNT:]
            )
        )
    if not groups:
        return None
    return PointLights(*(torch.cat(parts, 2) for parts in zip(*groups, strict=True)))


def _sample_cells(context: Context, weights: Tensor, maps: Tensor, count: int) -> Tensor:
    """The values (N, C, count, 1) of `maps` at random cells, which favour high `weights`."""
    indices = (weights * context["white_noise"].exp()).flatten(2).topk(count).indices
    return maps.flatten(2).gather(2, indices.expand(-1, maps.shape[1], -1))[..., None]


def _sample_vehicle_lights(context: Context, vehicles: Tensor) -> list[PointLights]:
    """The left and the right lights of random vehicles, small ones as well as large."""
    y, x, aspect = context.frame
    outside = vehicles < 0.5
    both = torch.cat([outside, outside.flip(2, 3)], 1)
    starts = torch.cat([(both * y).cummax(2).values, (both * x).cummax(3).values], 1)
    starts, ends = starts[:, ::2], 1 - starts[:, 1::2].flip(2, 3)
    sizes = (ends - starts).clamp_(min=0)
    interior = context.blur(vehicles, 1).pow_(3).mul_(~outside)
    weights = interior / (sizes[:, :1] * sizes[:, 1:]).add_(0.01).sqrt_()
    cells = _sample_cells(context, weights, torch.cat([starts, sizes, interior], 1), _VEHICLE_COUNT)
    top, left, height, width, interior = cells.chunk(5, 1)

    center_x, light_y = left.add(width, alpha=0.5), top.addcmul(height, context["vehicle_light_y"])
    # Adjacent vehicles form one run of cells, so the height limits the spacing.
    offset = context["vehicle_light_spacing"] * width.minimum(1.5 * height / aspect)
    is_tail = context["tail_light_phase"].add(center_x, alpha=5).sin_() > -0.3
    blue = context["headlamp_blue"]
    [color] = build_colors(
        (torch.where(is_tail, 1.5, -0.35 * blue), torch.where(is_tail, -0.1, blue))
    )
    amplitude = context["vehicle_light_amplitude"].square() * context["signals"]
    radius, power = (
        multiply_add(height, 0.025, 0.003).clamp_(max=0.011),
        color * (amplitude * interior),
    )
    return [PointLights(light_y, x, radius, power) for x in (center_x - offset, center_x + offset)]


def _sample_sign_lights(context: Context, signs: Tensor, colors: Tensor) -> PointLights:
    interior = context.blur(signs, 1).pow_(3).mul_(signs)
    maps = torch.cat(torch.broadcast_tensors(context.frame.y, context.frame.x, interior), 1)
    y, x, interior = _sample_cells(context, interior, maps, _SIGN_COUNT).chunk(3, 1)
    power = context["sign_power"].clamp(min=0) * context["signals"] * (interior > 0.2)
    return PointLights(y, x, multiply_add(interior, 0.002, 0.003), power * colors)


def draw_point_lights(
    grid: Grid, points: PointLights, radius_scales: Sequence[float], gains: Sequence[float]
) -> Tensor:
    """Concentric Gaussians around each light, one for each radius scale and gain."""
    y, x = (torch.cat([position] * len(gains), 2) for position in points[:2])
    radius = torch.cat([scale * points.radius for scale in radius_scales], 2)
    power = torch.cat([gain * points.power for gain in gains], 2)
    return draw_gaussians(grid, y, x, radius, radius, power)


def _draw_halos(context: Context, points: PointLights, has_rays: bool) -> Tensor:
    gain = context["halo_log_gain"].exp() * multiply_add(context["haze"].clamp(max=1), 3, 1)
    halos = draw_point_lights(context.frame, points, (5, 12, 35), (0.06, 0.02, 0.005)).mul_(gain)
    return halos.addcmul_(_draw_rays(context, points), context["ray_gain"]) if has_rays else halos


def _draw_rays(context: Context, points: PointLights) -> Tensor:
    """The streaks that smears on a windscreen produce through the strongest lights."""
    table = torch.cat(points, 1)
    # `x` breaks the tie between a vehicle's two lights, which `topk` would break arbitrarily.
    strength = points.power[:, 1:2] * points.radius
    strongest = strength.addcmul(strength, points.x, value=0.01).topk(_RAY_COUNT, 2).indices
    table = table.gather(2, strongest.expand(-1, table.shape[1], -1, -1))
    y, x, radius = table[:, :3].transpose(1, 2).chunk(3, 2)
    dy, dx = context.frame.y - y, (context.frame.x - x) * context.frame.aspect
    angle = (context["ray_angle"] + context["ray_angle_offset"]).transpose(1, 2)
    cos, sin = angle.cos(), angle.sin()
    along = (dx * cos).addcmul(dy, sin).abs_()
    across = (dy * cos).addcmul(dx, sin, value=-1).div_(multiply_add(along, 0.12, 0.008))
    rays = (
        across.square_().addcdiv_(along, radius, value=1 / 7).clamp_(max=20).mul_(-LOG2_E).exp2_()
    )
    return (table[:, 3:, :, 0] @ rays.flatten(2)).unflatten(2, rays.shape[2:])


def _draw_glare(context: Context, geometry: Geometry, color: Tensor) -> Tensor:
    y = context["glare_y"] if geometry.horizon is None else context["glare_y"] * geometry.horizon
    source = PointLights(y, context["glare_x"], context["glare_radius"], context["glare"] * color)
    return draw_point_lights(context.frame, source, (0.05, 0.16, 0.5), (4, 0.7, 0.15))
