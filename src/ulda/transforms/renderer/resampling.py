"""Resizing and sampling of maps. Two of PyTorch's CPU kernels have faster equivalents here."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_DENSE_WIDTH = 48
"""Up to this input width, a matrix product interpolates rows faster than `F.interpolate`."""


def is_eager_cpu(x: Tensor) -> bool:
    """Whether reading a value of `x` is free, so that control flow may depend on it."""
    return x.is_cpu and not torch.compiler.is_compiling()


def compute_pixel_centers(count: int, device: torch.device) -> Tensor:
    return torch.linspace(0.5 / count, 1 - 0.5 / count, count, device=device)


def stack_coordinates(x: Tensor, y: Tensor) -> Tensor:
    """Coordinates for `sample_map`, from maps that broadcast to (N, 1, H, W)."""
    return torch.cat(torch.broadcast_tensors(x, y), 1).permute(0, 2, 3, 1)


def sample_map(source: Tensor, coordinates: Tensor) -> Tensor:
    """`source` ([N,] C, h, w) spans coordinates from -1 to 1, and is mirrored beyond them."""
    source = source.expand(coordinates.shape[0], -1, -1, -1)
    return F.grid_sample(source, coordinates, padding_mode="reflection", align_corners=False)


def resize_nearest(x: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(x, tuple(size), mode="nearest-exact")


def upsample_bilinear(x: Tensor, size: Sequence[int], rows: slice | None = None) -> Tensor:
    """Equals `F.interpolate`, or these `rows` of its result.

    On a CPU, summing whole rows with `embedding_bag` is faster.
    """
    rows = slice(None) if rows is None else rows
    if not is_eager_cpu(x):
        return F.interpolate(x, tuple(size), mode="bilinear")[:, :, rows]
    count, channels, height, width = x.shape
    widened = _upsample_rows(x.reshape(-1, width), size[1])
    indices, offsets, weights = _build_row_weights(count * channels, height, size[0], rows)
    result = torch.embedding_bag(widened, indices, offsets, per_sample_weights=weights)[0]
    return result.view(count, channels, -1, size[1])


def _upsample_rows(rows: Tensor, width: int) -> Tensor:
    if rows.shape[1] <= _MAX_DENSE_WIDTH:
        return rows @ _build_column_weights(rows.shape[1], width)
    if width != 2 * rows.shape[1]:
        return F.interpolate(rows[None], width, mode="linear")[0]
    padded = torch.cat([rows[:, :1], rows, rows[:, -1:]], 1)
    # `complex` interleaves its arguments several times faster than `stack`.
    pairs = torch.complex(rows.lerp(padded[:, :-2], 0.25), rows.lerp(padded[:, 2:], 0.25))
    return pairs.view(rows.dtype)


@lru_cache(maxsize=64)
def _build_column_weights(input_width: int, output_width: int) -> Tensor:
    return F.interpolate(torch.eye(input_width)[None], output_width, mode="linear")[0]


@lru_cache(maxsize=256)
def _build_row_weights(
    map_count: int, input_rows: int, output_rows: int, rows: slice
) -> tuple[Tensor, ...]:
    positions = compute_pixel_centers(output_rows, torch.device("cpu")) * input_rows - 0.5
    positions = positions[rows].clamp(0, input_rows - 1)
    upper, fraction = positions.long(), positions.frac()
    indices = torch.stack([upper, (upper + 1).clamp(max=input_rows - 1)], 1).flatten()
    indices = (indices + input_rows * torch.arange(map_count)[:, None]).flatten()
    weights = torch.stack([1 - fraction, fraction], 1).flatten().repeat(map_count)
    return indices, torch.arange(0, len(indices), 2), weights


def downsample_mean(x: Tensor, stride: int) -> Tensor:
    """Equals `F.avg_pool2d`. On a CPU, adding strided views is faster."""
    if stride != 2 or x.shape[2] % 2 or x.shape[3] % 2 or not is_eager_cpu(x):
        return F.avg_pool2d(x, stride, ceil_mode=True)
    rows = x[:, :, ::2] + x[:, :, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)
