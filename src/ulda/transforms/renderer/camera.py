"""From radiance to pixels: the lens, the exposure, the tone curve, the sensor and the codec."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.transforms.renderer.atmosphere import Overlay
from ulda.transforms.renderer.constants import DCT_BLOCK
from ulda.transforms.renderer.context import Context, Uniform, define_texture_variables
from ulda.transforms.renderer.curves import apply_curve
from ulda.transforms.renderer.ops import (
    GAMMA,
    compute_luma,
    compute_mean,
    draw_gaussians,
    linear_step,
)
from ulda.transforms.renderer.resampling import (
    downsample_mean,
    sample_map,
    stack_coordinates,
    upsample_bilinear,
)

_DROP_COUNT = 14
RANDOM_VARIABLES = {
    **define_texture_variables("droplet", Uniform(0.7, 1.6), 0.3),
    "drop_y": Uniform(0, 1, _DROP_COUNT),
    "drop_x": Uniform(0, 1, _DROP_COUNT),
    "drop_radius": Uniform(0.015, 0.05, _DROP_COUNT),
    "film_bias": Uniform(-1, 1),
    "dirt_bias": Uniform(-0.5, 0.4),
    "dirt_albedo": Uniform(0.08, 0.5),
    "dirt_warmth": Uniform(0.2, 0.7),
}


def compute_metered_gain(context: Context, before: Tensor, after: Tensor) -> Tensor:
    """Auto-exposure, which compensates a fraction `gain` of the light that the frame has lost."""
    levels = compute_mean(
        torch.cat([compute_luma(before), compute_luma(after)], 1).clamp_(1e-6, 1).sqrt_()
    )
    return (levels[:, :1] / levels[:, 1:]) ** (2 * context["gain"])


def apply_lens(
    context: Context, x: Tensor, overlay: Overlay, frame_radiance: Tensor | None
) -> tuple[Overlay, Tensor]:
    """Defocus, forward motion blur, and water and dirt on the glass.

    Also returns the fraction of each overlay pixel through which the scene remains visible.
    """
    visibility = overlay.transmittance
    if context.is_active("blur", "motion", "drops", "windscreen"):
        pooled = downsample_mean(x, context.stride)
        blurred = pooled.mul_(overlay.transmittance).add_(overlay.emission)
        if context.is_active("motion", "drops", "windscreen"):
            identity = _build_identity_coordinates(blurred)
        weight = context["blur"]
        if context.is_active("motion"):
            # The smear is radial and symmetric, so that nothing moves away from its label.
            dy, dx = context.overlay.y - 0.5, context.overlay.x - 0.5
            length = 0.024 * context["motion"]
            shift = stack_coordinates(dx * length, dy * length)
            smeared = sample_map(blurred, identity + shift).add_(
                sample_map(blurred, identity - shift)
            )
            blurred = blurred.lerp_(smeared.mul_(0.5), 2 / 3)
            eccentricity = dy.square_() + dx.square_()
            weight = weight.addcmul(eccentricity, context["motion"], value=5).clamp_(max=1)
        overlay = overlay.composite(blurred, weight)
        if context.is_active("drops", "windscreen"):
            defocused = downsample_mean(blurred, 2)
            if context.is_active("windscreen"):
                overlay = overlay.composite(*_draw_wet_windscreen(context, defocused, identity))
            if context.is_active("drops"):
                overlay = overlay.composite(*_draw_drops(context, defocused, identity))
    if frame_radiance is not None and context.is_active("dirt"):
        radiance, opacity = _draw_dirt(context, frame_radiance)
        overlay, visibility = overlay.composite(radiance, opacity), visibility * (1 - opacity)
    return overlay, visibility


def _build_identity_coordinates(maps: Tensor) -> Tensor:
    rows, columns = (
        torch.linspace(1 / n - 1, 1 - 1 / n, n, device=maps.device) for n in maps.shape[2:]
    )
    coordinates = stack_coordinates(columns.view(1, 1, 1, -1), rows.view(1, 1, -1, 1))
    return coordinates.expand(len(maps), -1, -1, -1)


def _draw_wet_windscreen(
    context: Context, defocused: Tensor, identity: Tensor
) -> tuple[Tensor, Tensor]:
    """Many small droplets that refract the scene, and patches of film that blur it."""
    coordinates = context.compute_texture_coordinates(context.overlay, "droplet")
    droplets, slopes = sample_map(context.constants.droplet_texture, coordinates).split([1, 2], 1)
    film = linear_step(context["turbulence"] + context["film_bias"], -0.5, 1)
    refracted = sample_map(defocused, identity.add(slopes.flip(1).permute(0, 2, 3, 1), alpha=0.12))
    radiance = refracted.addcmul_(refracted, slopes[:, :1], value=-0.9).clamp_(min=0)
    return radiance, droplets.maximum(film).mul_(context["windscreen"])


def _draw_drops(context: Context, defocused: Tensor, identity: Tensor) -> tuple[Tensor, Tensor]:
    """A large drop is a lens, which shows the scene above it out of focus."""
    radius = context["drop_radius"]
    drops = draw_gaussians(
        context.overlay,
        context["drop_y"],
        context["drop_x"],
        1.2 * radius,
        radius,
        torch.ones_like(radius),
    )
    source = F.avg_pool2d(defocused, 4, ceil_mode=True)
    coordinates = stack_coordinates(
        identity[:, None, ..., 0], identity[:, None, ..., 1].sub(drops, alpha=0.3)
    )
    return sample_map(source, coordinates).mul_(1.1), linear_step(drops, 0.25, 0.5).mul_(
        context["drops"]
    )


def _draw_dirt(context: Context, frame_radiance: Tensor) -> tuple[Tensor, Tensor]:
    """A translucent film, and splashes of mud whose centres are opaque above `dirt` 0.75."""
    [smears] = context.crop_to_overlay(context["smears"].add(context["dirt_bias"]))
    thickness = smears.add_(context["turbulence"], alpha=0.55)
    opacity = (
        linear_step(thickness, 0.3, 1.6).mul_(1.2).add_(linear_step(thickness, -1.5, 1), alpha=0.15)
    )
    warmth = context["dirt_warmth"]
    color = torch.cat([1 + warmth, 1 - 0.1 * warmth, 1 - warmth], 1)
    radiance = color * (compute_mean(frame_radiance[:, 1:2]) * context["dirt_albedo"])
    return radiance * (0.15 * context["billows"]).exp_(), opacity.mul_(context["dirt"]).clamp_(
        max=1
    )


def apply_sensor(context: Context, x: Tensor, is_grey: Tensor) -> Tensor:
    """Saturation, the tone curve with crushed blacks, noise, compression and 8-bit rounding.

    Samples with `is_grey` come from a monochrome camera, and get equal channels.
    """
    if context.is_active("saturation") or context.may_have_any(is_grey):
        x = x.lerp_(compute_luma(x), torch.where(is_grey, 1, -context["saturation"]))
    exponent = (0.5 * context["contrast"]).exp_().div_(GAMMA)
    curve = (context.constants.log2_curve * exponent).exp2_()
    if context.is_active("crush"):
        black = 0.08 * context["crush"]
        curve.sub_(black).div_(1 - black)
    x = apply_curve(x, curve.mul_(255))
    if context.is_active("noise"):
        # Luminance grain, and coarser chroma blotches. Large images repeat one tile.
        grain, blotches = context["grain_noise"], context["chroma_noise"]
        blotches = upsample_bilinear(blotches.where(~is_grey, blotches[:, :1]), grain.shape[-2:])
        tile = grain.add(blotches, alpha=0.7).mul_(255 * 0.025 * context["noise"])
        height, width = context.size
        strip = torch.cat([tile] * -(-width // tile.shape[3]), 3)
        for top in range(0, height, strip.shape[2]):
            x[:, :, top : top + strip.shape[2]].add_(strip[:, :, : height - top, :width])
    if context.is_active("compression"):
        x = x.add_(_compute_compression_error(context, compute_luma(x)))
    return x.clamp_(0, 255).round_().div_(255)


def _compute_compression_error(context: Context, luma: Tensor) -> Tensor:
    """The error of quantising each block's DCT coefficients, the higher frequencies more."""
    height, width = context.size
    if height % DCT_BLOCK or width % DCT_BLOCK:
        luma = F.pad(luma, (0, -width % DCT_BLOCK, 0, -height % DCT_BLOCK), mode="replicate")
    basis, count, padded_width = context.constants.dct_basis, luma.shape[0], luma.shape[3]
    steps = (context["compression"] * context.constants.dct_steps).add_(1e-9)
    steps = steps.tile(padded_width // DCT_BLOCK)
    # The transform is separable: along each block's rows, then along its columns.
    strips = (count, -1, DCT_BLOCK, padded_width)
    rows = luma.reshape(-1, 2 * DCT_BLOCK) @ context.constants.paired_dct_basis
    coefficients = (basis @ rows.view(strips)).div_(steps)
    error = basis.T @ coefficients.round().sub_(coefficients).mul_(steps)
    error = error.view_as(rows) @ context.constants.paired_inverse_dct_basis
    return error.view(luma.shape)[..., :height, :width]
