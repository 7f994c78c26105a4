"""Rendering a daytime image under other conditions, in the order in which light travels."""

import math

import torch
from torch import Tensor, nn

from ulda.data.batch import THUMBNAIL, Batch, Frames
from ulda.data.classes import IGNORE
from ulda.runtime.random_values import convert_to_index, sample_uniform
from ulda.transforms.renderer import atmosphere, camera, fire, lighting, surfaces
from ulda.transforms.renderer.atmosphere import Overlay
from ulda.transforms.renderer.constants import NOISE_FIELDS, NOISE_LATTICE, Constants
from ulda.transforms.renderer.context import Context
from ulda.transforms.renderer.curves import apply_curve
from ulda.transforms.renderer.layout import Scenery, estimate_geometry, estimate_layout
from ulda.transforms.renderer.parameters import PARAMETERS, find_active_parameters
from ulda.transforms.renderer.resampling import (
    is_eager_cpu,
    resize_nearest,
    sample_map,
    upsample_bilinear,
)

_RANDOM_VARIABLES = {
    name: variable
    for stage in (fire, lighting, surfaces, atmosphere, camera)
    for name, variable in stage.RANDOM_VARIABLES.items()
}
_VARIABLE_SIZES = [variable.size for variable in _RANDOM_VARIABLES.values()]
_NOISE_SHAPES = {
    "lattices": (len(NOISE_FIELDS), *NOISE_LATTICE),
    "grain_noise": (1, 136, 136),
    "chroma_noise": (3, 34, 34),
}
_NOISE_SIZES = [math.prod(shape) for shape in _NOISE_SHAPES.values()]
_MIN_VISIBILITY = 0.025
"""Below this transmittance, the scene changes a pixel by about one level of 255."""
_MAX_GREY_CHROMA = 2.5 / 255
_BORDER_TOLERANCE = 0.07


class Renderer(nn.Module):
    """Renders the effects of `active_parameters`. The other parameters must be 0."""

    role_table: Tensor
    variable_bounds: Tensor

    def __init__(self, scenery: Scenery, active_parameters: frozenset[str]) -> None:
        super().__init__()
        self.has_horizon, self.active_parameters = scenery.horizon, active_parameters
        self.constants = Constants()
        bounds = [v[:2] for v in _RANDOM_VARIABLES.values() for _ in range(v.size)]
        self.register_buffer("variable_bounds", torch.tensor(bounds).T, persistent=False)
        self.register_buffer("role_table", scenery.build_role_table(), persistent=False)

    def sample_noise(self, rng_keys: Tensor) -> dict[str, Tensor]:
        """The noise is a random window of a constant sequence, which is cheaper than sampling."""
        uniform = sample_uniform(rng_keys, "renderer", (sum(_VARIABLE_SIZES) + 1,))
        sequence, size = self.constants.normal_noise, sum(_NOISE_SIZES)
        starts = convert_to_index(uniform[:, -1:], len(sequence) - size)
        indices = starts + torch.arange(size, device=starts.device)
        min_values, max_values = self.variable_bounds
        return {
            "variables": min_values.lerp(max_values, uniform[:, :-1]),
            "noise": sequence.index_select(0, indices.flatten()).view_as(indices),
        }

    def forward(self, batch: Batch, parameters: dict[str, Tensor]) -> Batch:
        """`parameters` has `sample_noise`'s entries, `conditions` (N, P) and `is_rendered` (N,)."""
        device = batch.images.device
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            if is_eager_cpu(batch.images):
                images, labels = self._render_each_sample(batch, parameters)
            else:
                images, labels = self.render_static(batch, parameters)
        return batch._replace(images=images, labels=labels)

    def _render_each_sample(
        self, batch: Batch, parameters: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """One sample fits the CPU's cache, and needs only its own effects."""
        images = torch.empty_like(batch.images)
        labels, frames = batch.labels, batch.get_frames()
        for index, is_rendered in enumerate(parameters["is_rendered"].tolist()):
            row = slice(index, index + 1)
            if not is_rendered:
                images[row] = batch.images[row]
                continue
            with torch.inference_mode():
                image, is_occluded = self._render(
                    batch.images[row],
                    batch.labels[row],
                    Frames(*(tensor[row] for tensor in frames)),
                    {name: tensor[row] for name, tensor in parameters.items()},
                    find_active_parameters(parameters["conditions"][row]),
                    can_branch=True,
                )
            for channel in range(3):  # faster than one copy to the channels-last format
                images[index, channel] = image[0, channel]
            if is_occluded is not None:
                labels = labels.clone() if labels is batch.labels else labels
                labels[row].masked_fill_(is_occluded, IGNORE)
        return images, labels

    def render_static(self, batch: Batch, parameters: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The images and labels, by a sequence of operations that does not depend on the data."""
        images, is_occluded = self._render(
            batch.images,
            batch.labels,
            batch.get_frames(),
            parameters,
            self.active_parameters,
            can_branch=False,
        )
        labels = (
            batch.labels if is_occluded is None else batch.labels.masked_fill(is_occluded, IGNORE)
        )
        return images.contiguous(memory_format=torch.channels_last), labels

    def _build_context(
        self,
        frames: Frames,
        size: torch.Size,
        parameters: dict[str, Tensor],
        active_parameters: frozenset[str],
        *,
        can_branch: bool,
    ) -> Context:
        conditions = parameters["conditions"][..., None, None, None].unbind(1)
        variables = parameters["variables"][:, None, :, None].split_with_sizes(_VARIABLE_SIZES, 2)
        values = dict(
            zip((*PARAMETERS, *_RANDOM_VARIABLES), (*conditions, *variables), strict=True)
        )
        noise = parameters["noise"].split_with_sizes(_NOISE_SIZES, 1)
        for (name, shape), flat in zip(_NOISE_SHAPES.items(), noise, strict=True):
            values[name] = flat.unflatten(1, shape)
        fields = self.constants.noise_rows @ values["lattices"] @ self.constants.noise_columns
        values.update(zip(NOISE_FIELDS, fields[:, :, None].unbind(1), strict=True))
        values["white_noise"] = values["grain_noise"][..., : THUMBNAIL[0], : THUMBNAIL[1]]

        context = Context(
            values, active_parameters, self.constants, frames, size, can_branch=can_branch
        )
        if context.is_active("cover", "flakes", "streaks"):
            values["particle_coordinates"] = context.compute_texture_coordinates(
                context.overlay, "particle"
            )
        if context.is_active("spray", "dust", "smoke", "flames", "windscreen", "dirt"):
            coordinates = context.compute_texture_coordinates(context.overlay, "turbulence")
            names = (
                ["turbulence", "billows"]
                if context.is_active("dust", "smoke", "dirt")
                else ["turbulence"]
            )
            turbulence = sample_map(self.constants.turbulence_texture[: len(names)], coordinates)
            values.update(zip(names, turbulence.split(1, 1), strict=True))
            values["turbulence_coordinates"] = coordinates
        return context

    def _render(
        self,
        images: Tensor,
        labels: Tensor,
        frames: Frames,
        parameters: dict[str, Tensor],
        active_parameters: frozenset[str],
        *,
        can_branch: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """The images, and the mask (N, H, W) of occluded pixels if there can be any."""
        x = images.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        frames = frames._replace(images=frames.images.float().contiguous())
        context = self._build_context(
            frames, images.shape[-2:], parameters, active_parameters, can_branch=can_branch
        )
        geometry = estimate_geometry(context, frames, self.role_table, self.has_horizon)
        layout = estimate_layout(context, x, labels, self.role_table, geometry)
        if context.is_active("paving", "cover", "wet", "dust"):
            context.values["ground_coordinates"] = surfaces.compute_ground_coordinates(
                context, geometry
            )
        fires = (
            fire.sample_fire_sources(context, geometry)
            if context.is_active("smoke", "flames")
            else None
        )
        light = lighting.compute_lighting(context, geometry, fires)

        # Reflections and the exposure depend on the whole frame, which its thumbnail represents.
        frame_radiance = gain = None
        if context.is_active("gain", "wet", "dirt"):
            thumbnails = apply_curve(frames.images, self.constants.linear_curve)
            frame_radiance = surfaces.estimate_frame_radiance(context, thumbnails, geometry, light)
            if context.is_active("gain"):
                gain = camera.compute_metered_gain(context, thumbnails, frame_radiance)

        x, detail = surfaces.compute_reflectance(context, x, layout)
        x = surfaces.apply_lighting(context, x, detail, geometry, layout, light)
        x, haze_transmittance = atmosphere.apply_haze(context, x, geometry, layout, light)
        overlay = atmosphere.draw_overlay(
            context, geometry, layout, light, fires, frame_radiance, haze_transmittance
        )
        overlay, visibility = camera.apply_lens(context, x, overlay, frame_radiance)
        x = _apply_overlay(x, overlay, gain)
        chroma = frames.images.diff(dim=1).abs_().amax((1, 2, 3), keepdim=True)
        x = camera.apply_sensor(context, x, is_grey=chroma < _MAX_GREY_CHROMA)

        is_rendered, occluded_pixels = parameters["is_rendered"].view(-1, 1, 1, 1), None
        if context.is_active("haze", "spray", "dust", "smoke", "flames", "dirt", "glare"):
            if haze_transmittance is not None:  # fog in front of the sky is still sky
                layout.sky.select_rows(haze_transmittance).clamp_min_(layout.sky.values)
                visibility = visibility * context.subsample(haze_transmittance)
            is_occluded = visibility < _MIN_VISIBILITY
            if light.glow is not None and context.is_active("glare"):
                glow = light.glow.amin(1, keepdim=True)
                [glow] = context.crop_to_overlay(glow if gain is None else glow * gain)
                is_occluded = is_occluded | ((glow > 1) & (context["glare"] > 0))
            if context.may_have_any(is_occluded):
                is_occluded = (is_occluded & is_rendered).float()
                occluded_pixels = resize_nearest(is_occluded, context.size)[:, 0] > 0
        if context.may_have_any(geometry.border):
            is_unchanged = _find_border_pixels(context, geometry.border, layout.luma) | ~is_rendered
            x = torch.where(is_unchanged, images, x)
        return x, occluded_pixels


def _apply_overlay(x: Tensor, overlay: Overlay, gain: Tensor | None) -> Tensor:
    emission, transmittance = (
        layer if layer.shape[2:] == (1, 1) else upsample_bilinear(layer, x.shape[2:])
        for layer in (overlay if gain is None else (layer * gain for layer in overlay))
    )
    if emission.shape != x.shape:
        return x.mul_(transmittance).add_(emission)
    return emission.addcmul_(x, transmittance)


def _find_border_pixels(context: Context, frame_border: Tensor, luma: Tensor) -> Tensor:
    """The border's interior, and at its rim the pixels as dark as the crop's darkest.

    The test is relative, because colour jitter can have lifted the crop's black level.
    """
    # The thumbnail locates the rim to within a pixel, and interpolation spreads it by another.
    fraction = context.blur(frame_border, 2)
    tolerance = torch.where(fraction > 0.01, _BORDER_TOLERANCE, -_BORDER_TOLERANCE)
    [tolerance] = context.crop_to_thumbnail(tolerance + (fraction > 0.99))
    return luma < context.upsample(tolerance + luma.amin((2, 3), keepdim=True))[0]


def render_conditions(batch: Batch, scenery: Scenery, conditions: Tensor) -> Batch:
    """Row n of `batch` under exactly `conditions[n]`, with noise from `batch.rng_keys[n]`."""
    device = batch.images.device
    renderer = Renderer(scenery, find_active_parameters(conditions)).to(device)
    parameters = renderer.sample_noise(batch.rng_keys) | {
        "conditions": conditions.to(device),
        "is_rendered": torch.ones(len(conditions), dtype=torch.bool, device=device),
    }
    result: Batch = renderer(batch, parameters)
    return result
