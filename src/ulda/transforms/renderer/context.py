"""The inputs that every stage of one call of the renderer reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ulda.data.batch import THUMBNAIL, Frames
from ulda.transforms.renderer.constants import COARSE_SIZE, Constants
from ulda.transforms.renderer.ops import Grid, multiply_add
from ulda.transforms.renderer.resampling import (
    compute_pixel_centers,
    sample_map,
    stack_coordinates,
    upsample_bilinear,
)

_OVERLAY_ROWS = 180
_ROW_STEP_COUNT = 16


class Uniform(NamedTuple):
    """`size` independent uniform random variables for each sample."""

    min_value: float
    max_value: float
    size: int = 1


class Context:
    """Parameters, random variables and noise by name, and the grids on which stages compute.

    To keep the passes at full resolution few, each map uses the coarsest grid that resolves it:
    `frame` covers the whole frame at the thumbnail's size; `thumbnail` covers the crop at that
    size, and `coarse` at half of it; `overlay` covers the crop with about 180 rows; and `full` has
    the crop's pixels. Random maps are fixed to the frame, so a crop shows its part of the
    rendered frame.
    """

    def __init__(
        self,
        values: dict[str, Tensor],
        active_parameters: frozenset[str],
        constants: Constants,
        frames: Frames,
        size: Sequence[int],
        *,
        can_branch: bool,
    ) -> None:
        self.values, self.active_parameters, self.constants = values, active_parameters, constants
        self.blur, self.can_branch = constants.blur, can_branch
        self.size, self.stride = tuple(size), max(2, round(size[0] / _OVERLAY_ROWS))
        self.overlay_size = tuple(-(-side // self.stride) for side in size)
        aspect, device = frames.aspects.view(-1, 1, 1, 1), frames.aspects.device
        self.frame = Grid(constants.y[None, None], constants.x[None, None], aspect)

        sizes = (THUMBNAIL, COARSE_SIZE, self.overlay_size, self.size)
        heights, widths = zip(*sizes, strict=True)
        rows, columns = (
            torch.cat([compute_pixel_centers(count, device) for count in counts])
            for counts in (heights, widths)
        )
        left, top, right, bottom = frames.windows[..., None, None].chunk(4, 1)
        ys = top.lerp(bottom, rows[:, None]).split_with_sizes(heights, 2)
        xs = left.lerp(right, columns).split_with_sizes(widths, 3)
        self.thumbnail, coarse, self.overlay, self.full = (
            Grid(y, x, aspect) for y, x in zip(ys, xs, strict=True)
        )
        self._thumbnail_coordinates, self._coarse_coordinates = (
            multiply_add(stack_coordinates(grid.x, grid.y), 2, -1)
            for grid in (self.thumbnail, coarse)
        )

    def __getitem__(self, name: str) -> Tensor:
        """A parameter (N, 1, 1, 1), K random variables (N, 1, K, 1), or a noise map."""
        return self.values[name]

    def is_active(self, *names: str) -> bool:
        """Whether any of these parameters can be nonzero. Each effect is the identity at 0."""
        return not self.active_parameters.isdisjoint(names)

    def may_have_any(self, mask: Tensor) -> bool:
        """False only if the non-negative `mask` is all 0 and control flow may depend on it."""
        return not self.can_branch or bool(mask.amax())

    def find_nonzero_rows(self, crop_map: Tensor) -> slice:
        """Full-resolution rows, outside which the upsampled `crop_map` is not above 0."""
        if not self.can_branch:
            return slice(None)
        maxima = crop_map.amax((0, 1, 3)).tolist()
        indices = [index for index, value in enumerate(maxima) if value > 0] or [0]
        # Interpolation extends a row to its neighbours' centres. Rounding limits the cache keys.
        step, scale = math.ceil(self.size[0] / _ROW_STEP_COUNT), self.size[0] / len(maxima)
        start = math.floor((indices[0] - 0.5) * scale / step) * step
        stop = math.ceil((indices[-1] + 1.5) * scale / step) * step
        return slice(max(start, 0), min(stop, self.size[0]))

    def crop_to_thumbnail(self, *frame_maps: Tensor) -> Sequence[Tensor]:
        cropped = sample_map(_concatenate(frame_maps), self._thumbnail_coordinates)
        return _split_like(cropped, frame_maps)

    def crop_to_coarse(self, *frame_maps: Tensor) -> Sequence[Tensor]:
        cropped = sample_map(_concatenate(frame_maps), self._coarse_coordinates)
        return _split_like(cropped, frame_maps)

    def crop_to_overlay(self, *frame_maps: Tensor) -> Sequence[Tensor]:
        cropped = sample_map(_concatenate(frame_maps), self._thumbnail_coordinates)
        return _split_like(upsample_bilinear(cropped, self.overlay_size), frame_maps)

    def upsample(self, *crop_maps: Tensor, rows: slice | None = None) -> Sequence[Tensor]:
        """Maps of the crop, all on one grid, at full resolution and cut to `rows`."""
        stacked = upsample_bilinear(_concatenate(crop_maps), self.size, rows)
        return _split_like(stacked, crop_maps)

    def subsample(self, full_map: Tensor) -> Tensor:
        """A view of a full-resolution map on the overlay grid."""
        return full_map[..., :: self.stride, :: self.stride]

    def compute_texture_coordinates(self, grid: Grid, name: str) -> Tensor:
        """A random affine map of `grid`, from the variables of `define_texture_variables(name)`."""
        scale, (left, top) = self[f"{name}_scale"], self[f"{name}_offset"].split(1, 2)
        sheared = left.addcmul(grid.y, self[f"{name}_shear"])
        return stack_coordinates(
            sheared + grid.x * (scale * grid.aspect), top.addcmul(grid.y, scale)
        )


def define_texture_variables(name: str, scale: Uniform, max_shear: float) -> dict[str, Uniform]:
    """At scale 2, the frame's height spans the texture."""
    return {
        f"{name}_scale": scale,
        f"{name}_offset": Uniform(-2, 2, 2),
        f"{name}_shear": Uniform(-max_shear, max_shear),
    }


def _concatenate(maps: Sequence[Tensor]) -> Tensor:
    return maps[0] if len(maps) == 1 else torch.cat(list(maps), 1)


def _split_like(stacked: Tensor, maps: Sequence[Tensor]) -> Sequence[Tensor]:
    return [stacked] if len(maps) == 1 else stacked.split_with_sizes([x.shape[1] for x in maps], 1)
