"""The role and the distance of each pixel, estimated from the labels and the image.

A label's outline must not show in the rendered image, or a model would learn to read the label
from it. So each map passes through a guided filter, and has an edge only where the image has one.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.data.batch import THUMBNAIL, Frames, subsample_labels
from ulda.data.borders import find_border
from ulda.data.classes import IGNORE
from ulda.transforms.renderer.context import Context
from ulda.transforms.renderer.ops import compute_luma, compute_mean, linear_step, multiply_add
from ulda.transforms.renderer.resampling import (
    downsample_mean,
)
from ulda.transforms.renderer.role_estimation import estimate_roles

ROLES = ("sky", "ground", "road", "foliage", "buildings", "vehicles", "signs")
_GUIDE_EPSILON = 2e-3
_UNIFORM_DISTANCE = 0.5
_DEPTH_RANGE = 24
"""The horizon is this many times as far away as the ground at the bottom of the frame."""


class RoleMaps(NamedTuple):
    """Masks (N, 1, H, W) from 0 to 1."""

    sky: Tensor
    ground: Tensor
    road: Tensor
    foliage: Tensor
    buildings: Tensor
    vehicles: Tensor
    signs: Tensor
    things: Tensor
    """Any class but sky, ground, foliage and buildings."""


@dataclass(frozen=True)
class Scenery:
    """What the renderer knows about a data set."""

    roles: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each of `ROLES`, the indices of its classes."""
    horizon: bool = True
    """Whether the camera looks along the ground outdoors, and not down or at a room."""

    @classmethod
    def of(
        cls, roles: Mapping[str, Collection[str]], classes: Sequence[str], horizon: bool = True
    ) -> "Scenery":
        """`roles` holds class names, and `classes` the name of each label index."""
        indices = {r: [n for n, name in enumerate(classes) if name in roles[r]] for r in roles}
        return cls(indices, horizon)

    def build_role_table(self) -> Tensor:
        """A column for each label: its `RoleMaps` values, then whether its roles are estimated."""
        table = torch.zeros(len(RoleMaps._fields) + 1, IGNORE + 1)
        for index, role in enumerate(ROLES):
            table[index, list(self.roles.get(role, ()))] = 1
        *roles, is_unknown = table
        maps = RoleMaps(*roles)
        # In a label set as coarse as road and background, a class with no role can be anything.
        if not (maps.ground.any() and (maps.buildings + maps.foliage).any()):
            is_unknown.copy_(table.sum(0) == 0)
        is_unknown[IGNORE] = 1
        maps.things.copy_(maps.sky + maps.ground + maps.foliage + maps.buildings + is_unknown == 0)
        return table

    def maps(self, labels: Tensor) -> dict[str, Tensor]:
        """The labelled masks of `RoleMaps`, by name."""
        masks, _ = _look_up_roles(self.build_role_table().to(labels.device), labels)
        return dict(zip(RoleMaps._fields, masks.split(1, 1), strict=True))


class Geometry(NamedTuple):
    """Maps on the frame grid."""

    roles: RoleMaps
    estimated_roles: Tensor | None
    border: Tensor
    horizon: Tensor | None
    """(N, 1, 1, 1), from 0 at the top of the frame. None for a camera that sees no horizon."""
    distance: Tensor
    """From near 0 at the bottom of the frame to 1 at the horizon."""
    contact_y: Tensor
    """The y at which each pixel's object touches the ground."""


class RowMask(NamedTuple):
    """A full-resolution mask that is 0 outside `rows`, so that an effect can skip the others."""

    values: Tensor
    rows: slice

    def select_rows(self, full_map: Tensor) -> Tensor:
        """A view of the part of `full_map` that `values` covers."""
        return full_map[:, :, self.rows]

    def pad_rows(self, partial_map: Tensor, height: int) -> Tensor:
        """The inverse of `select_rows`, with zeros in the other rows."""
        if partial_map.shape[2] == height:
            return partial_map
        return F.pad(partial_map, (0, 0, self.rows.start, height - self.rows.stop))


class Layout(NamedTuple):
    """Maps of the crop."""

    coarse: RoleMaps
    """Filtered, on the coarse grid. `things` is dilated, to include thin poles."""
    thumbnail_luma: Tensor
    luma: Tensor
    sky: RowMask
    ground: RowMask
    distance: Tensor | None
    """None if no effect needs it."""


def _look_up_roles(role_table: Tensor, labels: Tensor) -> Sequence[Tensor]:
    """The stacked `RoleMaps` of `labels` (N, H, W), and the mask of unknown roles."""
    indices = labels.long().clamp(-1, IGNORE).bitwise_and_(IGNORE)  # -1 becomes IGNORE
    maps = role_table.index_select(1, indices.flatten()).view(-1, *labels.shape).transpose(0, 1)
    return maps.split_with_sizes([len(RoleMaps._fields), 1], 1)


def _add_estimates(labelled: Tensor, is_unknown: Tensor, estimated_roles: Tensor) -> None:
    labelled[:, : estimated_roles.shape[1]].addcmul_(is_unknown, estimated_roles)


def estimate_geometry(
    context: Context, frames: Frames, role_table: Tensor, has_horizon: bool
) -> Geometry:
    y = context.frame.y
    masks, is_unknown = _look_up_roles(role_table, frames.labels)
    roles = RoleMaps(*masks.split(1, 1))
    border = find_border(frames.images, roles.vehicles > 0)
    if not has_horizon:
        zeros = torch.zeros_like(border)
        roles = roles._replace(sky=zeros)
        return Geometry(roles, None, border, None, zeros + _UNIFORM_DISTANCE, zeros + y)

    # A few ignored pixels in a labelled frame get no estimate, nor do vehicles if any is labelled.
    is_unlabelled, estimated_roles = compute_mean(is_unknown - border) > 0.3, None
    if context.may_have_any(is_unlabelled):
        estimated_roles = estimate_roles(frames.images, border, context.constants) * is_unlabelled
        estimated_roles[:, -1:].mul_(1 - roles.vehicles.amax((2, 3), keepdim=True))
        _add_estimates(masks, is_unknown, estimated_roles)

    # An object is as far away as the nearest ground below it.
    contact_y = torch.where(roles.ground > 0.5, y, 1).flip(2).cummin(2).values.flip(2)
    horizon = context.constants.blur_horizontally(
        contact_y[:, :, :2].mean(2, keepdim=True), 1
    ).amin(3, keepdim=True)
    horizon = (horizon - 0.03).clamp_(0.1, 0.75)
    nearness = ((contact_y - horizon) / (1 - horizon)).clamp_(min=0)
    # Buildings and trees are behind the objects that occlude their base.
    is_background = (roles.buildings + roles.foliage).clamp_(max=1)
    background = context.blur(nearness, 12).minimum(context.blur(nearness, 4)).mul_(0.45)
    nearness = context.blur(nearness.lerp(background, is_background), 1)
    distance = multiply_add(nearness, _DEPTH_RANGE - 1, 1).reciprocal_().maximum(roles.sky)
    return Geometry(roles, estimated_roles, border, horizon, distance, contact_y)


def estimate_layout(
    context: Context, images: Tensor, labels: Tensor, role_table: Tensor, geometry: Geometry
) -> Layout:
    luma = compute_luma(images)
    thumbnail_luma = F.interpolate(luma, THUMBNAIL, mode="bilinear")
    masks, is_unknown = _look_up_roles(role_table, subsample_labels(labels))
    if geometry.estimated_roles is not None:
        _add_estimates(masks, is_unknown, *context.crop_to_thumbnail(geometry.estimated_roles))
    [distance] = context.crop_to_thumbnail(geometry.distance)

    # The masks from ground to signs are sharpened by the filter's output gain.
    maps = [multiply_add(masks[:, 1:-1], 1.4, -0.2), distance]
    slopes, offsets = _fit_guided_filter(context, thumbnail_luma, maps)
    filtered = offsets[:, :-1].addcmul(slopes[:, :-1], downsample_mean(thumbnail_luma, 2))
    nearby = context.blur(torch.cat([masks[:, :1], masks[:, 3:4], masks[:, -1:]], 1), 1)
    nearby_sky, nearby_foliage, things = (
        nearby[:, :1],
        nearby[:, 1:2],
        (3 * nearby[:, 2:]).clamp_(max=1),
    )
    sky_mask = torch.zeros_like(things) if geometry.horizon is None else masks[:, :1]
    coarse_sky, coarse_things = downsample_mean(torch.cat([sky_mask, things], 1), 2).chunk(2, 1)
    coarse = RoleMaps._make([coarse_sky, *filtered.clamp_(0, 1).split(1, 1), coarse_things])

    def apply_filter(index: int, min_value: float, rows: slice) -> Tensor:
        slope, offset = context.upsample(slopes[:, index, None], offsets[:, index, None], rows=rows)
        return offset.addcmul_(slope, luma[:, :, rows]).clamp_(min_value, 1)

    if geometry.horizon is None:
        sky = RowMask(torch.zeros_like(luma[:, :, :1]), slice(0, 1))
    else:
        # Sky is the label's interior, and equally bright pixels near it. That includes the sky
        # between twigs, and the bright fringe that a label leaves around a roof.
        above_horizon = linear_step(geometry.horizon - context.thumbnail.y, 0, 0.08)
        vicinity = (4 * nearby_sky).addcmul_(above_horizon, nearby_foliage, value=2).clamp_(max=1)
        interior = linear_step(nearby_sky, 0.65, 1).mul_(1 - things)  # a pale pole is not sky
        rows = context.find_nonzero_rows(vicinity)
        vicinity, interior = context.upsample(vicinity, interior, rows=rows)
        match = _match_sky_level(context, sky_mask, coarse_things, thumbnail_luma, luma, rows)
        sky = RowMask(match.mul_(vicinity).clamp_min_(interior), rows)
    full_distance = None
    if context.is_active("haze"):
        full_distance = apply_filter(-1, 1 / _DEPTH_RANGE, slice(None))
    # For a luma from 0 to 1, the filter's output is at most this bound.
    rows = context.find_nonzero_rows(slopes[:, :1].clamp(min=0).add_(offsets[:, :1]))
    ground = RowMask(apply_filter(0, 0, rows), rows)
    return Layout(coarse, thumbnail_luma, luma, sky, ground, full_distance)


def _fit_guided_filter(context: Context, guide: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    """He et al.'s filter: the coarse slopes and offsets of `inputs` as functions of `guide`."""
    maps = torch.cat([guide - 0.5, *inputs], 1)  # centred, because TF32 products are imprecise
    moments = context.blur(torch.cat([maps, maps * maps[:, :1]], 1), 4, to_coarse=True)
    means, products = moments.chunk(2, 1)
    covariances = products.addcmul(means, means[:, :1], value=-1)
    slopes = covariances[:, 1:] / covariances[:, :1].clamp(min=0).add_(_GUIDE_EPSILON)
    offsets = means[:, 1:].addcmul(slopes, means[:, :1] + 0.5, value=-1)
    return context.blur(torch.cat([slopes, offsets], 1), 2).chunk(2, 1)


def _match_sky_level(
    context: Context,
    sky_mask: Tensor,
    coarse_things: Tensor,
    thumbnail_luma: Tensor,
    luma: Tensor,
    rows: slice,
) -> Tensor:
    """From 0 for a pixel much darker than the sky around it, to 1 for one almost as bright."""
    sums = context.blur(torch.cat([sky_mask * thumbnail_luma, sky_mask], 1), 12, to_coarse=True)
    level = (sums[:, :1] + 0.009).div_(sums[:, 1:] + 0.01).add_(1e-3)
    negative_low = multiply_add(coarse_things, -0.3, -0.4)
    span = multiply_add(coarse_things, -0.22, 0.45)
    slope, offset = context.upsample(
        (span * level).reciprocal_(), negative_low.div_(span), rows=rows
    )
    return offset.addcmul_(luma[:, :, rows], slope).clamp_(0, 1)
