"""Where and how a task is trained."""

from dataclasses import dataclass
from functools import cached_property

import torch

from ulda.config.settings import LoopSettings, Settings
from ulda.data.checks import Source
from ulda.data.frame_cache import FrameCache
from ulda.models.checkpoints import Checkpoints
from ulda.runtime.devices import Runtime

_GIGABYTE = 10**9
_HOST_CACHE_GB = 2
_DEVICE_CACHE_FRACTION = 0.4


@dataclass(frozen=True)
class Run:
    stage: str
    """The name of its section of the settings."""
    source: Source
    settings: Settings
    seed: int
    runtime: Runtime
    checkpoints: Checkpoints

    @property
    def loop(self) -> LoopSettings:
        return getattr(self.settings, self.stage)

    @property
    def crop_size(self) -> tuple[int, int]:
        """Width and height."""
        return self.source.crop_size(self.loop.crop, self.settings.scale)

    @cached_property
    def frame_cache(self) -> FrameCache:
        limits, device = self.settings.cache, self.runtime.device
        if limits.memory_gb != "auto":
            memory_bytes = limits.memory_gb * _GIGABYTE
        elif device.type == "cuda":
            memory_bytes = _DEVICE_CACHE_FRACTION * torch.cuda.mem_get_info(device)[0]
        else:
            memory_bytes = _HOST_CACHE_GB * _GIGABYTE
        disk_bytes = limits.disk_gb * _GIGABYTE / self.runtime.world.size
        return FrameCache(device, int(memory_bytes), int(disk_bytes), self.checkpoints.folder)
