"""Time, peak memory and arithmetic of one piece of work."""

import ctypes
import gc
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

_STATUS = Path("/proc/self/status")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak above what was in use before. On a CPU, only Linux reports it."""
    operations: float


def clock(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _memory(device, peak):
    if device.type == "cuda":
        read = torch.cuda.max_memory_allocated if peak else torch.cuda.memory_allocated
        return read(device) / 2**20
    if not _STATUS.exists():
        return float("nan")
    return (
        int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", _STATUS.read_text())[1]) / 1024
    )


def _reset_peak(device):
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif _STATUS.exists():
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def measure(work, device, repeats):
    """The median of `repeats` calls, after one that warms up and counts the operations."""
    _reset_peak(device)
    before, times = _memory(device, peak=False), []
    with FlopCounterMode(display=False) as counter:
        work()
    for _ in range(repeats):
        start = clock(device)
        work()
        times.append(clock(device) - start)
    peak = _memory(device, peak=True) - before
    return Cost(statistics.median(times), peak, counter.get_total_flops())


def matrix_rate(device, dtype):
    """Operations a second in a large product, by the better of the matrix and convolution code."""
    side = 8192 if device.type == "cuda" else 1536
    a = torch.randn(side, side, device=device, dtype=dtype)
    maps, kernel = a.view(1, 16, -1, side).permute(0, 3, 1, 2), a[..., None, None]
    products = (lambda: a @ a, lambda: torch.conv2d(maps, kernel))
    return 2 * side**3 / min(measure(product, device, 5).seconds for product in products)
