"""How long a model takes from an RGB array to a mask, and how much memory its process needs."""

import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulda.inference.model import Model

SIZE = (480, 360)
WARM_UP, LEAST_RUNS = 2, 5


@dataclass(frozen=True)
class Timing:
    model: str
    size: tuple[int, int]
    """Width and height."""
    ms: float
    """The median."""
    ms_p95: float
    fps: float
    peak_mb: int | None
    """Of the whole process, without a GPU's memory. Windows does not report it."""
    runs: int
    zero_shot: bool


def timed(model: Model, size: tuple[int, int] | None, seconds: float) -> Timing:
    """By default at the size that the model demands, if it does."""
    if size is None:
        fixed = model.sizing.input_size
        size = (fixed.width, fixed.height) if fixed and not fixed.keep_shape else SIZE
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    for _ in range(WARM_UP):
        model.predict(pixels)
    marks = [time.perf_counter()]
    while len(marks) <= LEAST_RUNS or marks[-1] - marks[0] < seconds:
        model.predict(pixels)
        marks.append(time.perf_counter())
    median, slow = np.percentile(1000 * np.diff(marks), (50, 95)).round(2).tolist()
    rate, zero_shot = round(1000 / median, 2), model.config.is_zero_shot
    return Timing(model.name, size, median, slow, rate, _peak_mb(), len(marks) - 1, zero_shot)


def _peak_mb() -> int | None:
    if sys.platform == "win32":
        return None
    status = Path("/proc/self/status")  # Linux's `getrusage` counts the parent's peak too
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(peak[1]) // 2**10
    import resource

    unit = 1 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 2**20
