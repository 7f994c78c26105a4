"""Intersection over union, as the Cityscapes benchmark defines it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Confusion = NDArray[np.int64]
"""Pixel counts, with the true class down the rows and the predicted class across."""


def count_confusions(truth: Tensor, prediction: Tensor, class_count: int) -> Tensor:
    """A `Confusion` for each pair of masks (N, H, W), on their device, with no synchronisation.

    `bincount` would read its input's maximum back from a GPU. There, adjacent columns count into
    separate histograms, so that the atomic additions of a warp do not contend for one address.
    """
    batch_size, _, width = truth.shape
    histogram_count, bin_count = 1 if truth.is_cpu else 32, class_count**2 + 1
    offsets = torch.arange(width, device=truth.device) % histogram_count * bin_count
    bins = (truth.int() * class_count + prediction).clamp(max=bin_count - 1)  # last: ignored pixels
    indices = (bins + offsets).flatten(1)
    counts = indices.new_zeros(batch_size, histogram_count * bin_count)
    counts.scatter_add_(1, indices, indices.new_ones(()).expand_as(indices))
    totals = counts.view(batch_size, histogram_count, bin_count).sum(1)
    return totals[:, :-1].unflatten(1, (class_count, class_count))


def confusion(truth: Tensor, prediction: Tensor, classes: int) -> Confusion:
    """Of one pair of masks. Pixels whose truth is ignored count for nothing."""
    return count_confusions(truth[None], prediction[None], classes)[0].cpu().numpy()


def class_iou(matrix: Confusion) -> list[float | None]:
    """In percent. None for a class that is neither in the truth nor predicted."""
    hits = matrix.diagonal()
    unions = matrix.sum(0) + matrix.sum(1) - hits
    return [
        float(100 * hit / union) if union else None for hit, union in zip(hits, unions, strict=True)
    ]


def mean_iou(matrix: Confusion) -> float:
    known = [iou for iou in class_iou(matrix) if iou is not None]
    return sum(known) / len(known)


def labelled_miou(matrix: Confusion) -> float:
    """Over the labelled classes. In a few frames, one stray pixel of another would cost points."""
    pairs = zip(class_iou(matrix), matrix.sum(1), strict=True)
    return float(np.mean([iou or 0 for iou, labelled in pairs if labelled]))
