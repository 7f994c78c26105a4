"""Convolutions rearranged to do less work for the same result."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

BAND = 64


def rearranges(x: Tensor) -> bool:
    """The rearranged forms trade arithmetic for many small calls, which suits only a CPU.

    Their control flow also depends on the input's size, which an exported graph must not.
    """
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


def conv3x3(x: Tensor, weight: Tensor, dilation: int = 1) -> Tensor:
    """A padded 3x3 convolution, in the form that is fastest for its shapes."""
    if rearranges(x) and dilation > 2:
        pixels, taps = x.permute(0, 2, 3, 1), weight.permute(0, 2, 3, 1)
        return _WithoutPadding.apply(pixels, taps, dilation).permute(0, 3, 1, 2)
    return F.conv2d(x, weight, None, 1, dilation, dilation)


class _WithoutPadding(torch.autograd.Function):
    """On the feature map of a crop, most of ASPP's taps fall outside the map, and are skipped.

    The gradient is written out because autograd's would fill a whole map for each tap.
    """

    @staticmethod
    def taps(height: int, width: int, dilation: int) -> Iterator[tuple[Any, ...]]:
        """Indices of each tap in the weights, and of the pixels that it reads and adds to."""

        def spans(length: int) -> list[tuple[int, slice, slice]]:
            early, late = slice(0, length - dilation), slice(dilation, length)
            outer = [(0, early, late), (2, late, early)] * (dilation < length)
            return [(1, slice(None), slice(None)), *outer]

        for down, across in product(spans(height), spans(width)):
            yield tuple((slice(None), *pair) for pair in zip(down, across, strict=True))

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx: Any, pixels: Tensor, weight: Tensor, dilation: int) -> Tensor:
        """Channels come last in the pixels and the weights."""
        ctx.save_for_backward(pixels, weight)
        ctx.taps = list(_WithoutPadding.taps(pixels.shape[1], pixels.shape[2], dilation))
        out = pixels.new_zeros(*pixels.shape[:3], len(weight), dtype=weight.dtype)
        for tap, read, written in ctx.taps:
            out[written] += F.linear(pixels[read].contiguous(), weight[tap])
        return out

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        pixels, weight = ctx.saved_tensors
        of_pixels, of_weight = (
            torch.zeros_like(x, dtype=weight.dtype) if needed else None
            for x, needed in zip((pixels, weight), ctx.needs_input_grad, strict=False)
        )
        for tap, read, written in ctx.taps:
            part = gradient[written].contiguous()
            if of_pixels is not None:
                of_pixels[read] += part @ weight[tap]
            if of_weight is not None:
                of_weight[tap] = part.flatten(0, 2).T @ pixels[read].flatten(0, 2)
        return of_pixels, of_weight, None


def _resized_and_summed(taps: Tensor, size: int) -> Tensor:
    """From (N, length, 3, C) to (N, size, C): resize, shift by -1, 0 and 1, and add the three."""
    identity = torch.eye(taps.shape[1], dtype=torch.float64, device=taps.device)[None]
    matrix = F.pad(F.interpolate(identity, size, mode="linear")[0], (1, 1)).to(taps.dtype)
    matrix, taps = matrix.unfold(1, 3, 1).transpose(0, 1).flatten(1), taps.flatten(1, 2)
    if size <= 2 * BAND:
        return torch.bmm(matrix.expand(len(taps), -1, -1), taps)
    bands = []
    for band in matrix.split(BAND):  # each reads only the part of the input that is near it
        near = band.any(0).nonzero()
        used = slice(int(near[0]), int(near[-1]) + 1)
        bands.append(torch.bmm(band[:, used].expand(len(taps), -1, -1), taps[:, used]))
    return torch.cat(bands, 1)


def resized_conv(x: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
    """A padded 3x3 convolution of `resize(x, size)`, with the channels mixed before the resize."""
    batch, _, height, width = x.shape
    mixed = F.linear(x.permute(0, 2, 3, 1), weight.permute(2, 3, 0, 1).flatten(0, 2))
    rows = mixed.view(batch, height, width, 3, -1).transpose(2, 3)
    rows = _resized_and_summed(rows.reshape(-1, width, 3, len(weight)), size[1])
    out = _resized_and_summed(rows.view(batch, height, 3, -1), size[0])
    return out.view(batch, *size, -1).permute(0, 3, 1, 2)
