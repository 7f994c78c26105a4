"""The reflectance of surfaces, and the radiance that leaves them under the lighting."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ulda.transforms.renderer.constants import COARSE_SIZE, GROUND_TEXTURE_SIDE
from ulda.transforms.renderer.context import Context, Uniform
from ulda.transforms.renderer.curves import apply_curve
from ulda.transforms.renderer.layout import Geometry, Layout, RowMask
from ulda.transforms.renderer.lighting import Lighting
from ulda.transforms.renderer.ops import (
    LOG2_E,
    compute_mean,
    linear_step,
    multiply_add,
)
from ulda.transforms.renderer.resampling import (
    downsample_mean,
    resize_nearest,
    sample_map,
    stack_coordinates,
    upsample_bilinear,
)

_LOG_MID_GREY = math.log(0.13)

RANDOM_VARIABLES = {
    "vanishing_x": Uniform(0.35, 0.65),
    "road_curvature": Uniform(-0.02, 0.02),
    "ground_offset": Uniform(-2, 2, 2),
    "ground_scale": Uniform(1.6 / GROUND_TEXTURE_SIDE, 2.5 / GROUND_TEXTURE_SIDE),
    "material_log_gain": Uniform(-0.52, 0.52, 4),
    "material_log_tint": Uniform(-0.28, 0.28, 12),
    "grain_gain": Uniform(-1, 0.2),
    "patch_gain": Uniform(0, 0.25),
    "wear_gain": Uniform(0, 0.12),
    "seam_gain": Uniform(-2, 0.6),
    "paint_bias": Uniform(-1.5, 0.5),
    "paint_gain": Uniform(0.37, 0.88),
    "paint_yellowness": Uniform(-1, 1),
    "snow_depth": Uniform(1.6, 3),
    "snow_clearing": Uniform(-0.6, 2.8),
    "snow_albedo": Uniform(0.62, 1),
    "snow_on_foliage": Uniform(0, 1),
    "snow_on_vehicles": Uniform(-0.2, 0.8),
    "snow_on_walls": Uniform(-0.8, -0.1),
    "foliage_shading": Uniform(0.2, 0.85),
    "sign_reflectance": Uniform(0, 0.6),
    "thing_lighting": Uniform(-0.4, 1),
    "wire_width": Uniform(0.008, 0.025),
    "wire_reflectance": Uniform(0.02, 0.15),
    "room_bias": Uniform(-1.2, 0.2),
    "shop_power": Uniform(0, 1),
    "pane_power": Uniform(0.1, 0.7),
}


def compute_ground_coordinates(context: Context, geometry: Geometry) -> Tensor:
    """Texture coordinates on the ground plane, in perspective, for the overlay grid."""
    y, x, aspect = context.overlay
    across, along = (x - context["vanishing_x"]) * aspect, y
    if geometry.horizon is not None:
        along = 0.4 / (y - geometry.horizon).clamp_(min=0.02)
        across = across.addcmul(context["road_curvature"], along) * along
    scale, (left, top) = context["ground_scale"], context["ground_offset"].split(1, 2)
    return stack_coordinates(left.addcmul(across, scale), top.addcmul(along, scale))


def compute_reflectance(
    context: Context, images: Tensor, layout: Layout
) -> tuple[Tensor, Tensor | None]:
    """The linear reflectance, and the local log contrast if an effect needs it.

    Overwrites `images`.
    """
    level, thumbnail_level = (
        apply_curve(luma, context.constants.level_curve)
        for luma in (layout.luma, layout.thumbnail_luma)
    )
    coarse_level = downsample_mean(thumbnail_level, 2)
    local_level = _blur_weighted(context, coarse_level, 1.001 - layout.coarse.sky, 4)
    if context.is_active("overcast"):
        shade, lift = _estimate_shading(
            context, level, thumbnail_level, coarse_level, local_level, layout
        )
        log_gain = _exclude_sky(shade, layout)
        layout.ground.select_rows(log_gain).add_(lift, alpha=0.85)
        # Shadows are lit by the blue sky, so they lose their colour with it.
        lift = layout.ground.pad_rows(lift, context.size[0])
        layout.sky.select_rows(lift).addcmul_(layout.sky.values, context["overcast"])
        images.lerp_(layout.luma, lift.clamp_(max=0.85))
    else:
        log_gain = torch.zeros_like(level)
    ground = layout.ground
    ground.select_rows(log_gain).addcmul_(ground.values, context["ground_exposure"], value=1.2)
    detail = None
    if context.is_active("paving", "cover", "windows"):
        detail = level.sub_(context.upsample(local_level)[0])
        if context.is_active("paving"):
            _apply_paving(context, images, log_gain, detail, layout)
    x = apply_curve(images, context.constants.linear_curve).mul_(log_gain.mul_(LOG2_E).exp2_())
    if detail is not None and context.is_active("cover"):
        x = _apply_snow(context, x, detail, layout, _exclude_objects(context, images, layout))
    return x, detail


def apply_lighting(
    context: Context,
    x: Tensor,
    detail: Tensor | None,
    geometry: Geometry,
    layout: Layout,
    lighting: Lighting,
) -> Tensor:
    """Converts the reflectance `x` in place to the radiance before the atmosphere."""
    x = x.mul_(_compute_illumination(context, geometry, layout, lighting))
    if detail is not None and context.is_active("windows"):
        # Lit panes are the dark details of a daytime wall.
        [rooms] = context.crop_to_coarse(context["rooms"])
        rooms = linear_step(rooms + context["room_bias"], 0.4, 0.7).mul_(layout.coarse.buildings)
        panes = linear_step(detail, -0.35, -0.8).mul_(context.upsample(rooms)[0])
        color = lighting.window_color * (context["windows"] * context["pane_power"])
        x.addcmul_(_exclude_sky(panes, layout), color)
    return x


def _exclude_sky(maps: Tensor, layout: Layout) -> Tensor:
    """Multiplies `maps` in place by 1 - `layout.sky`."""
    part = layout.sky.select_rows(maps)
    part.addcmul_(part, layout.sky.values, value=-1)
    return maps


def _blur_weighted(context: Context, values: Tensor, weights: Tensor, radius: int) -> Tensor:
    totals = context.blur(torch.cat([values * weights, weights], 1), radius)
    return totals[:, :-1] / totals[:, -1:]


def _estimate_shading(
    context: Context,
    level: Tensor,
    thumbnail_level: Tensor,
    coarse_level: Tensor,
    local_level: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    """The log gains that even out the sunlight, and that lift shadows in the ground's rows."""
    # The level of the lit ground, as a mean that is weighted towards bright pixels.
    weights = coarse_level.clamp(max=-1.5).exp2_().mul_(layout.coarse.ground.square().add_(1e-4))
    sums = torch.cat([coarse_level * weights, weights], 1)
    sums = context.blur(sums, 12).add_(compute_mean(sums))
    lit_level = sums[:, :1] / sums[:, 1:]
    # A self-guided filter keeps a shadow's edge and drops the texture, which so survives the lift.
    centered = thumbnail_level - _LOG_MID_GREY  # because TF32 products are imprecise
    moments = torch.cat([centered, centered.square()], 1)
    mean, mean_square = context.blur(moments, 1, to_coarse=True).chunk(2, 1)
    variance = mean_square.addcmul(mean, mean, value=-1).clamp_(min=0)
    mean = mean + _LOG_MID_GREY
    slope = variance / (variance + 0.04)
    shade = (_LOG_MID_GREY - local_level.lerp(lit_level, layout.coarse.ground)).clamp_(-1.5, 1.2)
    [shade], ground = context.upsample(shade.mul_(0.6 * context["overcast"])), layout.ground
    slope, offset = context.upsample(
        slope, (lit_level - mean).addcmul_(slope, mean), rows=ground.rows
    )
    lift = offset.addcmul_(slope, ground.select_rows(level), value=-1).clamp_(0, 2.2)
    return shade, lift.mul_(ground.values.pow(3)).mul_(context["overcast"])


def _sample_ground_texture(context: Context, texture: Tensor) -> Sequence[Tensor]:
    return sample_map(texture, context["ground_coordinates"]).split(1, 1)


def _apply_paving(
    context: Context, images: Tensor, log_gain: Tensor, detail: Tensor, layout: Layout
) -> None:
    """Adds grain, patches, wear, seams and rails to `log_gain`, and paint to `images`."""
    patches, lines, blocks = _sample_ground_texture(context, context.constants.paving_texture)
    road = upsample_bilinear(layout.coarse.road, context.overlay_size)
    seams = linear_step(lines, -1.5, -1.9).mul_(road)
    wear = (patches * context["patch_gain"]).addcmul_(lines, context["wear_gain"])
    wear.addcmul_(seams, context["seam_gain"].clamp(min=-1.4))
    paint = linear_step(lines.minimum(blocks + context["paint_bias"]), 0.3, 0.5).mul_(road)
    wear, paint = context.upsample(wear, paint, rows=layout.ground.rows)
    images, log_gain, detail = (layout.ground.select_rows(x) for x in (images, log_gain, detail))
    amount = layout.ground.values * context["paving"]
    log_gain.addcmul_(wear.addcmul_(detail.clamp(-0.3, 0.3), context["grain_gain"]), amount)
    gain, yellowness = context["paint_gain"], context["paint_yellowness"].clamp(min=0)
    paint_color = torch.cat([gain + 0.25 * yellowness, gain, gain - (gain + 0.35) * yellowness], 1)
    images.addcmul_(images * paint_color, amount.mul_(paint))


def _exclude_objects(context: Context, images: Tensor, layout: Layout) -> RowMask:
    """The ground mask, without the pixels near an object that differ in colour from the ground.

    The guided filter spreads the ground over small objects, which snow would then hide.
    """
    proximity = layout.coarse.things.add(layout.coarse.vehicles, alpha=2).clamp_(max=1)
    weights = (layout.coarse.ground * (1 - proximity)).square_().add_(1e-4)
    colors = _blur_weighted(context, resize_nearest(images, COARSE_SIZE), weights, 4)
    ground = layout.ground
    colors, proximity = context.upsample(colors, context.blur(proximity, 2), rows=ground.rows)
    differences = colors.sub_(ground.select_rows(images)).abs_().sum(1, keepdim=True)
    is_object = linear_step(differences, 0.08, 0.3).mul_(proximity)
    return RowMask(ground.values.addcmul(ground.values, is_object, value=-1), ground.rows)


def _apply_snow(
    context: Context, x: Tensor, detail: Tensor, layout: Layout, ground: RowMask
) -> Tensor:
    """White ground with dark tracks on the road, and snow on the upward faces of objects."""
    lanes, ruts, drifts = _sample_ground_texture(context, context.constants.snow_texture)
    roles = layout.coarse
    road = upsample_bilinear(roles.road, context.overlay_size)
    tracks = lanes.add(ruts, alpha=0.6).sub_(context["snow_clearing"])
    depth = context["snow_depth"].add(drifts, alpha=0.3).addcmul_(tracks, road)
    relief = (
        multiply_add(drifts, 0.05, 1).addcmul_(ruts, road, value=0.08).mul_(context["snow_albedo"])
    )
    clumps = sample_map(context.constants.clump_texture, context["particle_coordinates"])

    # Upward faces reflect the sky, so they are an object's bright details. Roofs collect most.
    roofs = (roles.vehicles - roles.vehicles.roll(3, 2)).clamp_(min=0)
    bias = context["snow_on_walls"].lerp(context["snow_on_foliage"], roles.foliage)
    bias = bias.lerp(context["snow_on_vehicles"] * (1 + roofs) - 0.3, roles.vehicles)
    [on_ground] = context.upsample(
        multiply_add(depth, 0.5, 0.2).add_(clumps, alpha=0.12), rows=ground.rows
    )
    on_objects, albedo = context.upsample(
        upsample_bilinear(bias, context.overlay_size).add_(clumps, alpha=0.33), relief
    )
    [frost] = context.upsample(roles.foliage * multiply_add(context["snow_on_foliage"], 0.15, 0.04))
    on_ground = on_ground.add_(ground.select_rows(detail), alpha=0.2).clamp_(0, 0.97).square_()
    on_objects = on_objects.add_(detail, alpha=0.8).clamp_(0, 0.92)
    amount = frost.addcmul_(on_objects, on_objects).clamp_(max=0.92)
    ground.select_rows(amount).lerp_(on_ground, ground.values)
    albedo = albedo.addcmul_(albedo, detail.clamp(-1.5, 0.3), value=0.22)
    return x.lerp_(albedo, _exclude_sky(amount, layout).mul_(context["cover"]))


def _compute_illumination(
    context: Context, geometry: Geometry, layout: Layout, lighting: Lighting
) -> Tensor:
    """The factor (N, 3, H, W) from reflectance to radiance."""
    roles = layout.coarse
    if context.is_active("lamps", "headlight", "windows"):
        upright, ground = context.crop_to_coarse(lighting.upright, lighting.ground)
    else:  # all surfaces receive the same light
        [upright], ground = context.crop_to_coarse(lighting.upright), None
    if ground is not None and context.is_active("lamps"):
        # Leaves shade each other. Poles, people and cars stand among the lamps, and are lit.
        shading = context["foliage_shading"] * context["lamps"]
        upright = upright.addcmul(upright, shading * roles.foliage, value=-1)
        exposure = context["thing_lighting"].clamp(min=0) * context["lamps"]
        upright = upright.lerp(
            ground.lerp(compute_mean(lighting.ground), 0.5), exposure * roles.things
        )
    if context.is_active("headlight"):
        upright = upright.addcmul(context["sign_reflectance"] * context["headlight"], roles.signs)
    if context.is_active("windows"):
        at_street_level = linear_step(context.frame.y - geometry.contact_y, -0.3, -0.1)
        [shops] = context.crop_to_coarse(linear_step(context["shops"], 0.6, 1.1) * at_street_level)
        power = lighting.window_color * (context["windows"] * context["shop_power"])
        upright = upright.addcmul(power, shops * roles.buildings)
    maps = [upright] if ground is None else [upright, ground]
    if context.is_active("materials"):
        # Another town has other stone, paint and leaves: a gain and a tint for each role.
        log_tints = (
            context["material_log_tint"].reshape(-1, 3, 4) + context["material_log_gain"][..., 0]
        )
        log_tints = (
            log_tints * (context["materials"] * multiply_add(context["cover"], -0.85, 1))[..., 0]
        )
        masks = torch.cat([roles.ground, roles.road, roles.foliage, roles.buildings], 1)
        tint = (log_tints @ masks.flatten(2)).exp_().view_as(upright)
        maps = [light * tint for light in maps]

    [light], mask = context.upsample(maps[0]), layout.ground
    if ground is not None or context.is_active("wet"):
        ground = maps[-1]
        if context.is_active("wet"):
            is_bare = 1 - context["cover"] * multiply_add(roles.road, -0.5, 1)
            ground = ground.addcmul(ground, context["wet"] * is_bare, value=-0.65)
        mask.select_rows(light).lerp_(context.upsample(ground, rows=mask.rows)[0], mask.values)
    if geometry.horizon is not None:
        _add_sky_light(context, _exclude_sky(light, layout), layout.sky, lighting)
    return light


def _add_sky_light(context: Context, light: Tensor, sky: RowMask, lighting: Lighting) -> None:
    light, weights = sky.select_rows(light), sky.values
    if context.is_active("wires"):
        # The zeros of smooth noise are long, thin curves. They are dark by day and lit at night.
        [curves] = context.crop_to_coarse(context["wire_curves"])
        [curves] = context.upsample(curves / context["wire_width"], rows=sky.rows)
        wires = curves.abs_().sub_(1).clamp_(max=0).mul_(-context["wires"]).mul_(weights)
        light.addcmul_(wires, context["wire_reflectance"] * compute_mean(lighting.ground))
        weights = weights - wires
    if context.is_active("lamps", "clouds"):
        [gain] = context.upsample(*context.crop_to_thumbnail(lighting.sky_gain), rows=sky.rows)
        light.addcmul_(gain.mul_(weights), lighting.sky_color)
    else:
        light.addcmul_(weights, lighting.sky_color * lighting.sky_gain[:, :, :1, :1])


def estimate_frame_radiance(
    context: Context, linear_thumbnails: Tensor, geometry: Geometry, lighting: Lighting
) -> Tensor:
    """A simplified `apply_lighting` of the whole frame, for metering and for reflections."""
    roles = geometry.roles
    ground = lighting.ground * (1.2 * context["ground_exposure"]).exp_()
    light = lighting.upright.lerp(ground, roles.ground)
    light = light.lerp_(lighting.sky_color * lighting.sky_gain, roles.sky)
    radiance = light.mul_(linear_thumbnails)
    return radiance if lighting.glow is None else radiance.add_(lighting.glow)
