"""Estimates of the stages of `adapt`, from two short measurements on the run's device."""

import time
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ulda.config.settings import LoopSettings
from ulda.models.segmenter import Segmenter
from ulda.training.run import Run

_TEACHER_OPERATIONS_PER_PIXEL = {"dinov2-s": 3.5e5, "dinov2-b": 1.2e6, "dinov2-l": 3.8e6}
"""Of a forward pass: twice the weights for each patch of 14x14, and the attention."""
_MATRIX_EFFICIENCY = 0.6
"""The fraction of a large matrix product's rate that a ViT reaches."""
_DECODER_COST = 0.3
"""Of training the light decoder, relative to the backbone's forward pass."""
_BACKWARD_COST = 2.5


class TimeEstimator:
    def __init__(self, run: Run, segmenter: Segmenter) -> None:
        self.run, self.segmenter = run, segmenter

    @torch.no_grad()
    def _measure_seconds(self, compute: Callable[[], Tensor]) -> float:
        """Of the second call, since the first chooses kernels."""
        with self.run.runtime.autocast():
            for _ in range(2):
                start = time.perf_counter()
                compute().sum().item()
        return (time.perf_counter() - start) / self.run.runtime.world.size

    @cached_property
    def network_seconds_per_pixel(self) -> float:
        runtime, (width, height) = self.run.runtime, self.run.crop_size
        count = 1 if runtime.device.type == "cpu" else self.run.loop.batch_size
        images = torch.zeros(count, height, width, 3, device=runtime.device).permute(0, 3, 1, 2)
        segmenter = runtime.place(self.segmenter).eval()
        return self._measure_seconds(lambda: segmenter(images)) / (count * height * width)

    @cached_property
    def teacher_seconds_per_pixel(self) -> float:
        device = self.run.runtime.device
        side = 768 if device.type == "cpu" else 8192
        matrix = torch.ones(side, side, device=device)
        rate = _MATRIX_EFFICIENCY * 2 * side**3 / self._measure_seconds(lambda: matrix @ matrix)
        known = _TEACHER_OPERATIONS_PER_PIXEL
        return known.get(self.run.settings.teacher.backbone, known["dinov2-b"]) / rate

    def estimate_training(self, loop: LoopSettings, seconds_per_pixel: float) -> float:
        width, height = self.run.source.crop_size(loop.crop, self.run.settings.scale)
        passes = 1 / loop.reuse + _DECODER_COST if loop.tune == "head" else 1 + _BACKWARD_COST
        return passes * loop.steps * loop.batch_size * width * height * seconds_per_pixel

    def estimate_prediction(self, frame_count: float, seconds_per_pixel: float) -> float:
        source = self.run.source
        pixel_count = source.width * source.height * self.run.settings.scale**2
        return frame_count * pixel_count * seconds_per_pixel
