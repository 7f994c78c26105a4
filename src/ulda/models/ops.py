"""Bilinear resizing, as the networks and the scene model use it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    """A whole factor is given as one, for which an exported graph has a faster kernel."""
    if torch.compiler.is_exporting():
        pairs = list(zip(size, x.shape[-2:], strict=True))
        if all(type(new) is type(old) is int and not new % old for new, old in pairs):
            return F.interpolate(x, None, [new / old for new, old in pairs], "bilinear")
    return F.interpolate(x, size=tuple(size), mode="bilinear", align_corners=False)


def resize_antialiased(images: Tensor, size: Sequence[int], as_bytes: bool = False) -> Tensor:
    """As Pillow resizes. With `as_bytes`, in 8 bits, as the image processors of transformers do."""
    if images.shape[-2:] == tuple(size):
        return images
    x = (255 * images).round().byte().cpu() if as_bytes else images
    x = F.interpolate(x, tuple(size), mode="bilinear", antialias=True)
    return x.to(images.device) / 255 if as_bytes else x


def resize_portably(images: Tensor, size: Sequence[int], as_bytes: bool = False) -> Tensor:
    """The same from plain operators, since TensorRT refuses ONNX's own antialiasing."""
    x = (255 * images).round() if as_bytes else images
    for count in (size[1], size[0]):
        x = _filtered_rows(x.mT, count, as_bytes)
    return x / 255 if as_bytes else x


def _filtered_rows(x: Tensor, count: int, as_bytes: bool) -> Tensor:
    """So many rows, each a mean of the rows near it under a triangle."""
    length = x.shape[2]
    stride = x.new_ones(()) * length / count
    radius = stride.clamp(min=1)
    centres = (torch.arange(count, device=x.device) + 0.5) * stride - 0.5
    taps = torch.arange(2 + 2 * length // count, device=x.device)
    rows = (centres - radius).floor().long()[:, None] + 1 + taps
    weights = (1 - (rows - centres[:, None]).abs() / radius).clamp(min=0)
    weights = weights * ((rows >= 0) & (rows < length))
    near = x.index_select(2, rows.clamp(0, length - 1).flatten()).unflatten(2, rows.shape)
    weights = weights / weights.sum(1, keepdim=True)
    if not as_bytes:
        return (near * weights[..., None]).sum(3)
    unit = 2 ** (32767.5 / weights.max()).log2().floor()  # weights are 16-bit whole numbers there
    return ((near * (weights * unit + 0.5).floor()[..., None]).sum(3) / unit + 0.5).floor()
