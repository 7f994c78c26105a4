"""torchvision's `RandomCrop` and `RandomPerspective`, for all patches of a batch in one call."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.runtime.random_values import convert_to_index, sample_uniform

PATCH_SIDE, DISTORTION = 128, 0.5


class Patches(NamedTuple):
    """The leading axes of both tensors are (steps, images, patches)."""

    side: int
    offsets: Tensor
    """(..., 2): the left and top of each crop."""
    homographies: Tensor
    """(..., 3, 3): from a pixel of the warped patch to its position in the crop."""

    def extract(self, images: Tensor, step: int) -> Tensor:
        """(images * patches, 3, side, side). What lies outside a crop is black."""
        side, (height, width) = self.side, images.shape[-2:]
        centers = torch.arange(side, device=images.device) + 0.5
        h = self.homographies[step][..., None, None]
        x, y, w = (
            h[:, :, :, 0] * centers + h[:, :, :, 1] * centers[:, None] + h[:, :, :, 2]
        ).unbind(2)
        positions = torch.stack([x / w, y / w], -1)
        inside = positions.clamp(0.5, side - 0.5)
        weights = (1 - (positions - inside).abs()).clamp(min=0).prod(-1)
        x, y = (inside + self.offsets[step][:, :, None, None]).unbind(-1)
        grid = torch.stack([x * (2 / width) - 1, y * (2 / height) - 1], -1)
        sampled = F.grid_sample(images, grid.flatten(1, 2), align_corners=False)
        patches = sampled.unflatten(2, (-1, side)).transpose(1, 2) * weights[:, :, None]
        return patches.flatten(0, 1)


def solve_homographies(sources: Tensor, targets: Tensor) -> Tensor:
    """The (..., 3, 3) matrices that map four `sources` to four `targets`, each (..., 4, 2)."""
    points = F.pad(sources.double(), (0, 1), value=1)
    zeros, targets = torch.zeros_like(points), targets.double()
    equations = [
        torch.cat([points, zeros, -targets[..., :1] * sources], -1),
        torch.cat([zeros, points, -targets[..., 1:] * sources], -1),
    ]
    solution = torch.linalg.solve_ex(torch.cat(equations, -2), targets.mT.flatten(-2)).result
    return F.pad(solution, (0, 1), value=1).unflatten(-1, (3, 3)).float()


def sample_patches(
    rng_keys: Tensor, step_count: int, patch_count: int, height: int, width: int
) -> Patches:
    """The patches of every step. Those of image n depend on `rng_keys[n]` alone."""
    side = min(PATCH_SIDE, height, width)
    uniform = sample_uniform(rng_keys, "patches", (step_count, patch_count, 5, 2)).transpose(0, 1)
    offsets = convert_to_index(uniform[..., 4, :], rng_keys.new_tensor([width, height]) - side + 1)
    insets = convert_to_index(uniform[..., :4, :], int(DISTORTION * (side // 2)) + 1)
    unit_square = rng_keys.new_tensor([[0, 0], [1, 0], [1, 1], [0, 1]])
    corners = (unit_square * (side - 1)).expand_as(insets)
    moved_corners = corners + (1 - 2 * unit_square) * insets
    return Patches(side, offsets, solve_homographies(moved_corners, corners))
