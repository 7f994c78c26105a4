"""What its scales and the unfused attention save a DINOv2 model, from an array to a mask.

    python benchmarks/default_model.py MODEL [--size 480x360] [--repeats 5]

The ways take turns, so that a machine's changing speed affects them alike.
"""

import argparse
import statistics
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import ulda
from ulda.config.settings import parse_size
from ulda.data.synthetic import draw_scene
from ulda.inference import torch_model
from ulda.runtime.allocator import reuse_freed_memory

ATTENTION = {"PyTorch's": lambda _: nullcontext(), "ulda's": torch_model.fastest_attention}
SCALES = ("1,1.5", "1,1.25")


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--size", type=parse_size, default="480x360")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    given = parser.parse_args(words)
    clock = time.process_time if given.cpu_time else time.perf_counter
    loaded, pixels = ulda.load(given.model), np.array(draw_scene(0, given.size)[0])
    models = {scales: ulda.load(loaded, scales=scales) for scales in SCALES}
    seconds = {(scales, name): [] for scales in SCALES for name in ATTENTION}
    for _ in range(1 + given.repeats):
        for (scales, name), times in seconds.items():
            with patch.object(torch_model, "fastest_attention", ATTENTION[name]):
                start = clock()
                models[scales].predict(pixels)
                times.append(clock() - start)
    medians = {way: statistics.median(times[1:]) for way, times in seconds.items()}
    first = next(iter(medians.values()))
    print(f"On {loaded.runtime.description()}\n")
    print("| Scales | Attention | Seconds | Speed |\n|---|---|--:|--:|")
    for (scales, name), median in medians.items():
        print(f"| {scales} | {name} | {median:.2f} | {first / median:.2f}x |")


if __name__ == "__main__":
    reuse_freed_memory()
    main()
