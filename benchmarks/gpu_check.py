"""Check a GPU's results against the CPU's, then run the speed benchmark at the paper's sizes.

    python benchmarks/gpu_check.py

It uses random weights and no network, and exits with 1 if a check fails.
"""

import sys
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import speed
import torch
import workloads
from random_weights import write_timm

import ulda
from ulda.methods import METHODS
from ulda.reports.timings import print_timings
from ulda.runtime.allocator import reuse_freed_memory
from ulda.simulation.pin import statistics
from ulda.simulation.scene.prior import random_conditions
from ulda.simulation.styles import SourceCrop
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.render import render_conditions

TOLERANCES = {"logits": 1e-3, "stage-1 loss": 1e-3, "stage-1 gradient": 2e-2, "render": 1e-2}
MIXED_TOLERANCE = 0.1
STEP_COUNT = 4
"""Enough for a step to be captured and replayed."""


def results(bench):
    with bench.runtime.applied():
        return _results(bench)


def _results(bench):
    batch, objective = bench.batch(2), bench.objective()
    with torch.no_grad(), bench.runtime.autocast():
        logits = bench.ours()(batch.images)
        low = objective.backbone.low_level(objective.backbone.normalised(batch.images))
    # Away from the start, which sits on the ReLU's kink.
    mu, sigma = (
        (own + 0.1).repeat(len(bench.prompts), 1, 1).requires_grad_() for own in statistics(low)
    )
    crops = [SourceCrop(f[None], labels) for f, labels in zip(low, batch.labels, strict=True)]
    loss = objective.backward(crops, mu, sigma)["total"]
    picture = render_conditions(
        batch, Scenery({"sky": [0], "ground": [3]}), random_conditions(2, 0)
    ).images
    values = (logits, loss, mu.grad, picture)
    return {name: value.float().cpu() for name, value in zip(TOLERANCES, values, strict=True)}


@contextmanager
def waits(device):
    """Collects a warning for each time that the host waits for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", ".*called a synchronizing CUDA operation")
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            if device.type == "cuda":
                torch.cuda.set_sync_debug_mode("default")


def check(folder, sizes, options):
    """Yield each check's name, its value and its limit."""
    small = replace(sizes, crop=min(sizes.crop, 224), prompts=2)
    cpu, exact, mixed = (
        workloads.Bench(folder / str(n), small, options | change)
        for n, change in enumerate(({"device": "cpu", "precision": 32}, {"precision": 32}, {}))
    )
    expected, ours, rounded = map(results, (cpu, exact, mixed))
    for name, value in expected.items():
        yield name, float((ours[name] - value).norm() / value.norm()), TOLERANCES[name]
    error = (rounded["logits"] - expected["logits"]).norm() / expected["logits"].norm()
    yield f"logits at precision {mixed.runtime.precision}", float(error), MIXED_TOLERANCE
    for name in ("stage1", "stage2"):
        step = dict(speed.WORK[name](mixed))["ulda"]
        step()
        with waits(mixed.device) as caught:
            step()
        yield f"waits for the device in a {name} step", len(caught), 0

    few = {"crop": small.crop, "batch_size": 2, "simulate.steps": 2, "simulate.images": 2}
    few["simulate.check_prompts"] = False  # random weights match no sentence
    few |= {"score.enabled": False, "scene.candidates": 16}
    for name, method in METHODS.items():
        if name != "clipstyler":  # which needs two more networks
            image = mixed.job.source.split.samples[0].image if method.one_shot else None
            prompts = workloads.PROMPTS[:1] if method.simulates else ()
            job = {"prompts": prompts, "target_image": image, "settings": few}
            out = ulda.adapt(
                mixed.model,
                mixed.data,
                method=name,
                steps=STEP_COUNT,
                out=folder / name,
                **job,
                **options,
            )
            yield f"mIoU after {name}", _miou_gap(out, mixed.data, options["device"]), 0.1

    frames = [sample.image for sample in mixed.job.source.split.samples[:2]]
    job = {"unlabelled": frames, "steps": STEP_COUNT, "settings": few}
    out = ulda.distill(folder / "ulda-plus", mixed.data, out=folder / "student", **job, **options)
    yield "mIoU after distill", _miou_gap(out, mixed.data, options["device"]), 0.1


def _miou_gap(model, data, device):
    first, second = (
        ulda.eval(model, data=data, splits="day", device=one, precision=32)[0].miou
        for one in ("cpu", device)
    )
    return abs(first - second)


def main(words=None):
    given = speed.arguments(__doc__, "paper", "cuda").parse_args(words)
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), workloads.SIZES[given.sizes]
        options = {"device": given.device, "precision": given.precision}
        options["weights"] = speed.random_weights(folder, given.sizes)
        write_timm(options["weights"] / "mobilenetv3_large_100.ra_in1k")
        passed = True
        for title, value, limit in check(folder, sizes, options):
            passed &= value <= limit
            print(
                f"{'ok    ' if value <= limit else 'FAILED'} {title}: {value:.2g} (limit {limit})"
            )
        student = ulda.load(folder / "student", device=given.device, precision=given.precision)
        print_timings(ulda.bench(student, seconds=given.repeats / 10))
        bench = workloads.Bench(folder / "speed", sizes, options)
        seconds = speed.compare(bench, [*speed.WORK], given.repeats)
        stage2 = 2000 * seconds["stage2", "ulda"]
        for title, steps in (
            ("the paper's stage 1", 100),
            ("the standard optimiser", bench.job.settings.simulate.steps),
        ):
            minutes = (100 * steps * seconds["stage1", "ulda"] + stage2) / 60
            print(
                f"200 crops and 2,000 head steps with {title}: {minutes:.1f} min, "
                "from the steps above"
            )
    return passed


if __name__ == "__main__":
    reuse_freed_memory()
    sys.exit(not main())
