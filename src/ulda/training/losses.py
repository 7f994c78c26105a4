"""Loss terms, each over the whole batch however many processes share it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.data.batch import Batch
from ulda.data.classes import IGNORE
from ulda.models.features import SegmenterOutput, select_coarse_maps
from ulda.models.ops import resize
from ulda.runtime.distributed import World

MATCHED_MAP_COUNT = 2


def compute_masked_mean(values: Tensor, is_counted: Tensor, world: World) -> Tensor:
    sums = torch.stack([(values * is_counted).sum(), is_counted.sum().float()])
    total, count = world.all_reduce(sums)
    return total / count.clamp(min=1)


def segmentation_loss(
    logits: Tensor, labels: Tensor, dice: float, world: World, weights: Tensor | None = None
) -> Tensor:
    """Cross-entropy over the labelled pixels, plus `dice` times a soft Dice loss.

    Dice counts each class in the batch equally, as mIoU does. With no labelled pixel, both are 0.
    """
    log_p = logits.log_softmax(1)
    valid = labels != IGNORE
    entropies = F.nll_loss(log_p, labels, ignore_index=IGNORE, reduction="none")
    loss = compute_masked_mean(entropies if weights is None else entropies * weights, valid, world)
    if not dice:
        return loss

    def sum_by_class(values: Tensor) -> Tensor:
        # Row by row, so that a GPU's threads do not all add to the same few cells.
        rows = values.new_zeros(*labels.shape[:2], IGNORE + 1).scatter_add(2, labels, values)
        return rows.sum((0, 1))[: logits.shape[1]]

    predicted = (log_p.exp() * valid[:, None]).sum((0, 2, 3))
    true, hit, predicted = world.all_reduce(
        torch.stack(
            [sum_by_class(torch.ones_like(entropies)), sum_by_class((-entropies).exp()), predicted]
        )
    )
    missed = (1 - 2 * hit / (predicted + true + 1)) * (true > 0)
    return loss + dice * missed.sum() / (true > 0).sum().clamp(min=1)


class LossTerm(nn.Module):
    def __init__(self, world: World, weight: float = 1) -> None:
        super().__init__()
        self.world, self.weight = world, weight

    def forward(self, output: SegmenterOutput, batch: Batch) -> Tensor:
        raise NotImplementedError


class SegmentationLoss(LossTerm):
    def __init__(self, world: World, dice: float) -> None:
        super().__init__(world)
        self.dice = dice

    def compute_pixel_weights(self, output: SegmenterOutput, logits: Tensor) -> Tensor | None:
        """For the cross-entropy, given the logits at the labels' size."""
        return None

    def forward(self, output: SegmenterOutput, batch: Batch) -> Tensor:
        logits, size = output.logits, batch.labels.shape[1:]
        if logits.shape[2:] != size:
            logits = resize(logits, size)
        weights = self.compute_pixel_weights(output, logits)
        return segmentation_loss(logits, batch.labels, self.dice, self.world, weights)


class PredictionLoss(LossTerm):
    """The KL divergence from the teacher's probabilities, over the labelled pixels."""

    def forward(self, output: SegmenterOutput, batch: Batch) -> Tensor:
        assert batch.teacher_targets
        expected = batch.teacher_targets.probabilities
        size = expected.shape[2:]
        is_labelled = (batch.labels != IGNORE)[:, None].float()
        is_labelled = F.interpolate(is_labelled, size, mode="nearest-exact")[:, 0]
        log_p = resize(output.logits, size).log_softmax(1)
        divergence = F.kl_div(log_p, expected, reduction="none").sum(1)
        return self.weight * compute_masked_mean(divergence, is_labelled, self.world)


class FeatureLoss(LossTerm):
    """The cosine distance from the teacher's features to a projection of the deepest maps."""

    def __init__(
        self, world: World, weight: float, student_channels: Sequence[int], teacher_channels: int
    ) -> None:
        super().__init__(world, weight)
        self.projections = nn.ModuleList(
            nn.Conv2d(count, teacher_channels, 1) for count in student_channels[-MATCHED_MAP_COUNT:]
        )

    def forward(self, output: SegmenterOutput, batch: Batch) -> Tensor:
        assert batch.teacher_targets
        expected = batch.teacher_targets.features
        maps = select_coarse_maps(output.features, batch.labels.shape[1:])[-MATCHED_MAP_COUNT:]
        projected = [
            resize(project(x).float(), expected.shape[2:])
            for project, x in zip(self.projections, maps, strict=True)
        ]
        cosines = (F.normalize(torch.stack(projected).sum(0)) * expected).sum(1)
        return self.weight * compute_masked_mean(1 - cosines, expected.any(1), self.world)
