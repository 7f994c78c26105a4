"""From PyTorch's logits at any resolution to a decision for each pixel."""

import torch
from torch import Tensor

from ulda.inference.sizing import MOST_LOGITS, Size
from ulda.models.ops import resize


def argmax(logits: Tensor, size: Size) -> Tensor:
    """Labels (N, H, W), from a few classes at a time to bound the memory of the resized logits."""
    at_once = max(1, MOST_LOGITS // 8 // (len(logits) * size[0] * size[1]))
    best, labels = resize(logits[:, :at_once], size).max(1)
    for first in range(at_once, logits.shape[1], at_once):
        values, found = resize(logits[:, first : first + at_once], size).max(1)
        best, labels = best.maximum(values), labels.where(best >= values, found + first)
    return labels.byte()


def argmax_and_probability(logits: Tensor, probabilities: Tensor, size: Size) -> Tensor:
    top = resize(probabilities.amax(1, keepdim=True), size)[:, 0]
    return torch.stack([argmax(logits, size), (255 * top).round().byte()])
