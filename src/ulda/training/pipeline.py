"""From data sources to training batches: mixing, cutting and transforming."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, batched
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.data.batch import Batch, TeacherTargets
from ulda.data.checks import Source
from ulda.data.crops import CropPlan, Crops, CropWindows, FrameReader, cut_crops, cut_map
from ulda.runtime.devices import to_device
from ulda.runtime.prefetch import THREADS, prefetched
from ulda.runtime.seeding import keyed
from ulda.training.run import Run
from ulda.transforms.base import BatchTransform

PROBABILITY_STRIDE, FEATURE_STRIDE = 4, 16
"""Of a teacher's targets."""
_GOLDEN_FRACTION = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class DataSource:
    frames: FrameReader
    weight: float = 1
    """Its fraction of each batch, relative to the other sources' weights."""
    shows_target: bool = False
    """Whether its frames show a target condition already, so that they are not rendered."""


class StagedBatch(NamedTuple):
    windows: CropWindows
    source_indices: Tensor
    teacher_targets: TeacherTargets | None


class DataPipeline(nn.Module):
    """`stage_batches` is the host's part of a step, and `forward` a pure function of tensors."""

    def __init__(
        self,
        run: Run,
        sources: Sequence[DataSource],
        transforms: Sequence[BatchTransform],
        framing: tuple[Source, float] | None = None,
    ) -> None:
        """`framing` is the data and the scale that size the crops, if not those of `run`."""
        super().__init__()
        self.run, self.transforms = run, nn.ModuleList(transforms)
        (source, scale), loop = framing or (run.source, run.settings.scale), run.loop
        self.crop_size, self.scale = source.crop_size(loop.crop, scale), scale
        self.weights = [data_source.weight for data_source in sources]
        self.crops = [
            Crops(
                data_source.frames,
                keyed(run.seed, run.stage, index),
                self.crop_size,
                zoom=(scale * loop.zoom_out, scale * loop.zoom_in),
                class_centred=loop.class_centred,
                side=source.side,
                stretch=source.stretch,
                working_zoom=scale,
                cache=run.frame_cache,
            )
            for index, data_source in enumerate(sources)
        ]

    def _iterate_samples(self, steps: range) -> Iterator[tuple[int, int]]:
        """The source index and crop number of each of this process's samples.

        Systematic sampling keeps each source's count in a batch within one of its exact fraction.
        """
        batch_size, counts = self.run.loop.batch_size, [0] * len(self.crops)
        bounds = [batch_size * total / sum(self.weights) for total in accumulate(self.weights)][:-1]
        own_rows = self.run.runtime.world.shard(range(batch_size))
        for step in range(steps.stop):
            offset = (step + 0.5) * _GOLDEN_FRACTION % 1
            for row in range(batch_size):
                index = bisect_right(bounds, row + offset)
                if step in steps and row in own_rows:
                    yield index, counts[index]
                counts[index] += 1

    def stage_batches(self, steps: range) -> Iterator[StagedBatch]:
        """This process's part of each step's batch."""

        def plan_sample(sample: tuple[int, int]) -> tuple[int, CropPlan]:
            return sample[0], self.crops[sample[0]].plan_crop(sample[1])

        runtime = self.run.runtime
        row_count = len(runtime.world.shard(range(self.run.loop.batch_size)))
        samples = prefetched(plan_sample, self._iterate_samples(steps), 2 * max(row_count, THREADS))
        for group in batched(samples, row_count):
            source_indices, plans = zip(*group, strict=True)
            windows = self.crops[0].stage_windows(plans, runtime.device)
            yield StagedBatch(
                windows,
                to_device(torch.tensor(source_indices), runtime.device),
                self._cut_cached_targets(plans, windows.geometry),
            )

    def _cut_cached_targets(
        self, plans: Sequence[CropPlan], geometry: Tensor
    ) -> TeacherTargets | None:
        def cut_maps(array_index: int, stride: int) -> Tensor:
            size = [side // stride for side in self.crop_size[::-1]]
            maps = [plan.frame.arrays[array_index] for plan in plans]
            return torch.stack([cut_map(*pair, size) for pair in zip(maps, geometry, strict=True)])

        if len(plans[0].frame.arrays) == 2:
            return None
        return TeacherTargets(
            F.normalize(cut_maps(2, PROBABILITY_STRIDE), p=1),
            F.normalize(cut_maps(3, FEATURE_STRIDE)),
        )

    @torch.no_grad()
    def forward(self, staged: StagedBatch) -> Batch:
        batch = cut_crops(staged.windows, self.crop_size)._replace(
            source_indices=staged.source_indices, teacher_targets=staged.teacher_targets
        )
        for transform in self.transforms:
            assert isinstance(transform, BatchTransform)
            batch = transform.transform_batch(batch)
        return batch._replace(images=batch.images.contiguous(memory_format=torch.channels_last))
