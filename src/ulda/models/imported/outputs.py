"""Which of a network's outputs is its semantic map, and whether that holds probabilities."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ulda.data.synthetic import draw_scene
from ulda.errors import UldaError, listed
from ulda.models.ops import resize

_MAIN_OUTPUTS = ("out", "logits")
"""torchvision's and transformers' names. Their other heads have names that start with `aux`."""
_MAX_OVERSHOOT = 0.25
"""How far a bicubic resize may take probabilities beyond 0 and 1."""
_ZERO_TOLERANCE = 1e-3
"""Relative to the range of the scores."""


def flatten_outputs(result: Any, name: str = "") -> dict[str, Tensor]:
    """Every tensor that a network returned, by its dotted path of keys, fields and indices."""
    if isinstance(result, Tensor):
        return {name or "0": result}
    children: Any = ()
    if isinstance(result, Mapping):
        children = result.items()
    elif isinstance(result, tuple | list):
        children = zip(getattr(result, "_fields", range(len(result))), result, strict=True)
    elif dataclasses.is_dataclass(result):
        children = [(f.name, getattr(result, f.name)) for f in dataclasses.fields(result)]
    elif hasattr(result, "logits"):
        children = [("logits", result.logits)]
    return {
        path: tensor
        for key, child in children
        for path, tensor in flatten_outputs(child, f"{name}.{key}" if name else str(key)).items()
    }


def get_default_output(outputs: Mapping[str, Tensor]) -> Tensor:
    return next(outputs[name] for name in (*_MAIN_OUTPUTS, *outputs) if name in outputs)


def _count_map_channels(output: Tensor, image_size: Sequence[int]) -> list[int]:
    """The channel count of each layout (NHW, NCHW, NHWC) in which `output` is a map of the image.

    A table of boxes or queries has the rank of an NHW map, but not the image's aspect ratio.
    `output` is for one image, so a first axis of another length counts instances.
    """
    shape = tuple(output.shape[1:])
    if len(shape) not in (2, 3) or len(output) != 1 or not output.numel():
        return []
    layouts = [(1, *shape)] if len(shape) == 2 else [shape, (shape[2], *shape[:2])]
    may_be_table = len(shape) == 2 and output.is_floating_point()

    def is_map(height: int, width: int) -> bool:
        distortion = abs(math.log(height * image_size[1] / (width * image_size[0])))
        short_side = min(height, width)
        has_own_size = short_side >= 16 and max(height, width) <= 4 * short_side
        return distortion < 0.1 + 1 / short_side or (has_own_size and not may_be_table)

    return [channels for channels, height, width in layouts if is_map(height, width)]


def _is_table(name: str, output: Tensor) -> bool:
    """Whether an output that is no map lists instances. (1, K) can also be image-level scores."""
    return output.ndim == 3 or (output.ndim == 2 and (len(output) != 1 or "box" in name.lower()))


def select_output(
    outputs: Mapping[str, Tensor],
    image_size: Sequence[int],
    class_count: int,
    key: str | None,
    origin: str,
) -> str:
    """The name of the semantic map: `key`, or else the only output that can be it."""
    channels = {name: _count_map_channels(output, image_size) for name, output in outputs.items()}
    maps = [name for name in outputs if channels[name]]
    candidates = [
        name
        for name in maps
        if class_count in channels[name]
        or (1 in channels[name] and (class_count == 2 or not outputs[name].is_floating_point()))
    ]
    # Beside a table, a map may hold instance masks or prototypes, whatever its channel count.
    has_table = any(_is_table(name, outputs[name]) for name in outputs if name not in maps)
    main_heads = [name for name in candidates if not name.startswith("aux")]
    if key in maps:
        return str(key)
    if key is None and not has_table:
        if len(outputs) == len(maps) == 1:
            return maps[0]  # a wrong class count has its own message
        if len(main_heads) == 1 and (len(candidates) == 1 or main_heads[0] in _MAIN_OUTPUTS):
            return main_heads[0]
    shapes = listed((f"'{name}' {tuple(output.shape)}" for name, output in outputs.items()), 30)
    description = f"For an image of {image_size[1]}x{image_size[0]}, {origin} gives {shapes}."
    if key is not None:
        raise UldaError(f"{description} --key {key!r} names no semantic map among them.")
    if candidates:
        raise UldaError(
            f"{description} Choose its semantic map with --key NAME (key= in Python), from: "
            f"{listed(candidates, 30)}."
        )
    raise UldaError(
        f"{description} That has no semantic map of {class_count} classes. Check --classes. "
        "Boxes, instance prototypes and queries are not decoded: add a last step that gives "
        "(N, classes, h, w). If the network takes one size only, give that with --size WxH."
    )


def generate_probe_images(height: int, width: int) -> Iterator[Tensor]:
    """A scene, its negative, and random colours at three scales: the same on every call."""
    scene = torch.tensor(np.array(draw_scene(0, (192, 128))[0])).permute(2, 0, 1)[None] / 255
    generator = torch.Generator().manual_seed(0)
    colours = [torch.rand(1, 3, side, side, generator=generator).round() for side in (3, 12, 96)]
    return (resize(image, (height, width)) for image in (scene, 1 - scene, *colours))


def are_probabilities(scores: Tensor, origin: str) -> bool:
    """Judged by the range of `scores` (N, C, h, w), from varied images."""
    low, high = float(scores.min()), float(scores.max())
    if scores.shape[1] > 1 and bool(((scores.sum(1) - 1).abs() < 1e-3).all()):
        return low >= -_MAX_OVERSHOOT
    # Thresholded at 0, scaled or logarithmic probabilities would give every pixel one class.
    is_scaled = high > 1 + _MAX_OVERSHOOT and 0 < low < _ZERO_TOLERANCE * high
    is_logarithmic = low < -1 and _ZERO_TOLERANCE * low < high <= 0
    if scores.shape[1] == 1 and (is_scaled or is_logarithmic):
        raise UldaError(
            f"{origin} gives one channel with values from {low:.3g} to {high:.3g}, which approach "
            "0 and never cross it. If they are scaled or logarithmic probabilities, add a last "
            "step that gives probabilities from 0 to 1, or logits."
        )
    if high - low > 0.9:
        return low >= -_MAX_OVERSHOOT and high <= 1 + _MAX_OVERSHOOT
    return low >= -1e-4 and high <= 1.01  # int8 quantisation may round above 1
