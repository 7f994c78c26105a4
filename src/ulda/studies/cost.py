"""A rough estimate of a run's time: its arithmetic, over the device's measured throughput."""

import time

import torch
from torch.nn import functional

from ulda.config.defaults import CLIP_BACKBONE, MOBILE_BACKBONE
from ulda.config.settings import LoopSettings, Settings
from ulda.data.checks import Source
from ulda.methods.clipstyler import ClipStyler, ClipStylerSettings
from ulda.methods.poda import Poda
from ulda.methods.ulda import Ulda
from ulda.runtime.devices import Runtime
from ulda.simulation.scene.settings import SceneSettings

_FORWARD_FLOPS_PER_PIXEL = {
    CLIP_BACKBONE: (3e5, 1e5),
    "dinov2-s": (2.5e5, 5e4),
    "dinov2-b": (9e5, 5e4),
    "dinov2-l": (3.2e6, 5e4),
    MOBILE_BACKBONE: (1e4, 1e4),
}
"""Of the backbone and of the head."""
_OTHER_NETWORK = (1e5, 5e4)
_MEMORY_BOUND_FLOPS_PER_PIXEL = 8e4
"""Cropping, rendering and the loss, as the arithmetic that takes as long."""
_BACKBONE_PASSES = {"head": 1, "adapters": 2, "all": 3}
_CLIP_FLOPS_PER_PIXEL, _CLIP_FLOPS_PER_IMAGE = 2.4e5, 9e9
_STYLER_FLOPS_PER_PIXEL = 1e6
_PROBE_SECONDS = 0.3
_GPU_UTILIZATION = 0.3
"""The assumed fraction of a large convolution's throughput. A CPU reaches about all of it."""


def estimate_training_flops(
    loop: LoopSettings, backbone: str, source: Source, scale: float
) -> float:
    """For one head."""
    backbone_flops, head_flops = _FORWARD_FLOPS_PER_PIXEL.get(backbone, _OTHER_NETWORK)
    reuse = loop.reuse if loop.tune == "head" else 1
    encoding = _BACKBONE_PASSES[loop.tune] * backbone_flops + _MEMORY_BOUND_FLOPS_PER_PIXEL
    width, height = source.crop_size(loop.crop, scale)
    return loop.steps * loop.batch_size * width * height * (encoding / reuse + 3 * head_flops)


def estimate_simulation_flops(
    method: object, settings: Settings, source: Source, prompt_count: int, sentence_count: int
) -> float:
    """Any method that is not known here counts as a search over the renderer's parameters."""
    stage = settings.simulate
    width, height = source.crop_size(stage.crop, settings.scale)
    step_count = stage.images * stage.steps * prompt_count
    if isinstance(method, ClipStyler):
        patches = settings[ClipStylerSettings].patches * _CLIP_FLOPS_PER_IMAGE
        return 2 * step_count * (patches + width * height * _STYLER_FLOPS_PER_PIXEL)
    if isinstance(method, Ulda | Poda):
        return 2 * step_count * width * height * _CLIP_FLOPS_PER_PIXEL
    image_flops = _CLIP_FLOPS_PER_IMAGE + 224**2 * _MEMORY_BOUND_FLOPS_PER_PIXEL
    return settings[SceneSettings].candidates * sentence_count * image_flops


def measure_flops_per_second(runtime: Runtime) -> float:
    images, weight = (
        torch.ones(shape, device=runtime.device).contiguous(memory_format=torch.channels_last)
        for shape in ((1 if runtime.device.type == "cpu" else 64, 256, 64, 64), (256, 256, 3, 3))
    )
    durations, deadline = list[float](), time.perf_counter() + _PROBE_SECONDS
    with runtime.autocast():
        while len(durations) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            functional.conv2d(images, weight, padding=1)[0, 0, 0, 0].item()
            durations.append(time.perf_counter() - start)
    flops = 2 * images[:, 0].numel() * weight.numel()
    utilization = 1 if runtime.device.type == "cpu" else _GPU_UTILIZATION
    return utilization * runtime.world.size * flops / min(durations)
