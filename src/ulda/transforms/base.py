"""The contracts of batch transforms and feature transforms."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ulda.data.batch import Batch


class BatchTransform(nn.Module):
    """Samples its random values first, and is then a pure function of tensors.

    On an accelerator, and under `torch.compile`, neither method may read a tensor's value on the
    host or copy one from it: constants are buffers, and shapes do not depend on the data. That
    lets the trainer capture a step. In eager mode on a CPU, work without effect may be skipped.
    """

    def sample_parameters(self, rng_keys: Tensor) -> dict[str, Tensor]:
        """All the random values for a batch. Row n depends on `rng_keys[n]` alone."""
        return {}

    def forward(self, batch: Batch, parameters: dict[str, Tensor]) -> Batch:
        raise NotImplementedError

    def transform_batch(self, batch: Batch) -> Batch:
        return self(batch, self.sample_parameters(batch.rng_keys))


class FeatureTransform(nn.Module):
    """Changes the features at one of a segmenter's named points, under the same rules."""

    layer = "layer1"

    def forward(self, features: Tensor, rng_keys: Tensor) -> Tensor:
        raise NotImplementedError


class ApplyToSources(BatchTransform):
    """Lets `transform` change the images and labels of some data sources only."""

    def __init__(self, transform: BatchTransform, source_indices: Sequence[int]) -> None:
        super().__init__()
        self.transform, self.source_indices = transform, tuple(source_indices)

    def forward(self, batch: Batch, parameters: dict[str, Tensor]) -> Batch:
        assert batch.source_indices is not None
        is_selected = torch.stack([batch.source_indices == n for n in self.source_indices]).any(0)
        if not batch.images.is_cpu or torch.compiler.is_compiling():
            changed = self.transform.transform_batch(batch)
            return batch._replace(
                images=torch.where(is_selected[:, None, None, None], changed.images, batch.images),
                labels=torch.where(is_selected[:, None, None], changed.labels, batch.labels),
            )
        if not len(rows := is_selected.nonzero()[:, 0]):
            return batch
        changed = self.transform.transform_batch(batch.select_rows(rows))
        images, labels = batch.images.clone(), batch.labels.clone()
        images[rows], labels[rows] = changed.images, changed.labels
        return batch._replace(images=images, labels=labels)
