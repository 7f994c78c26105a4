"""Detection of a frame's black border: letterbox bars, or the corners outside a fisheye lens."""

import torch
from torch import Tensor

_MAX_BLACK_LEVEL = 10 / 255
_MAX_FRACTION_OF_MEAN = 0.2
"""In a dark frame the black level is lower, so that its content is not classified as border."""
_MIN_SIDE_FRACTION = 0.85
_LARGE_PERIMETER_FRACTION = 0.18


def find_border(thumbnails: Tensor, is_content: Tensor | None = None) -> Tensor:
    """For RGB `thumbnails` (N, 3, H, W) from 0 to 1, a mask (N, 1, H, W) with 1 on the border.

    A border pixel is connected to the frame's edge by a straight run of black pixels. A frame has
    a border only if black covers about one whole side, three corners, or two large ones, which a
    dark object at the edge does not. Pixels where the mask `is_content` is true are never border.
    """
    value = thumbnails.amax(1, keepdim=True)
    threshold = (_MAX_FRACTION_OF_MEAN * value.mean((2, 3), True)).clamp(max=_MAX_BLACK_LEVEL)
    is_black = value < threshold
    black = (is_black if is_content is None else is_black & ~is_content).float()
    height, width = black.shape[-2:]
    rows, columns = black[:, :, :: height - 1], black[..., :: width - 1]
    side_fraction = torch.cat([rows.mean(3), columns.mean(2)], 2).amax(2)
    perimeter_fraction = torch.cat([rows.flatten(2), columns.flatten(2)], 2).mean(2)
    min_corner_count = torch.where(perimeter_fraction >= _LARGE_PERIMETER_FRACTION, 2, 3)
    corner_count = rows[..., :: width - 1].sum((2, 3))
    has_border = (side_fraction >= _MIN_SIDE_FRACTION) | (corner_count >= min_corner_count)
    if has_border.is_cpu and not torch.compiler.is_compiling() and not has_border.any():
        return torch.zeros_like(black)
    both = torch.cat([black, black.flip(2, 3)], 1)
    forward, backward = both.cumprod(2).maximum(both.cumprod(3)).chunk(2, 1)
    return forward.maximum(backward.flip(2, 3)) * has_border[..., None, None]
