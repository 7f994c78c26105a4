"""Time ulda against the written-out equations and a peer, in one run, and print a table.

    python benchmarks/speed.py [--only stage1,predict] [--random-weights] [--device cuda]

The peer is segmentation_models.pytorch's DeepLabV3+ on ResNet-50, as it comes, if installed.
`convergence` runs 100 steps of stage 1, so it runs only if --only names it.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
import workloads
from measuring import clock, matrix_rate, measure
from random_weights import TINY_RESNET, write_clip

from ulda.runtime.allocator import reuse_freed_memory
from ulda.runtime.devices import TYPES

WORK = {
    "stage1": workloads.stage1_step,
    "train": workloads.source_step,
    "stage2": workloads.stage2_step,
    "predict": workloads.prediction,
}


def compare(bench, names, repeats):
    """Print the table, and return the seconds by work and contender."""
    device, runtime, seconds = bench.device, bench.runtime, {}
    rates = {key: matrix_rate(device, TYPES[key]) for key in {"32", runtime.precision}}
    print(f"{runtime.description()}, {torch.get_num_threads()} threads; {bench.sizes}")
    print(", ".join(f"{rate / 1e9:,.0f} GFLOP/s at precision {key}" for key, rate in rates.items()))
    print(
        "\n| Work | By | Seconds | Peak MB | Speed against the baseline | Share of the matrix "
        "rate |"
    )
    print("|---|---|--:|--:|--:|--:|")
    for name in filter(names.__contains__, WORK):
        for who, work in WORK[name](bench):
            cost = measure(work, device, repeats)
            seconds[name, who] = cost.seconds
            rate = rates[runtime.precision if who == "ulda" else "32"]
            # PyTorch cannot see into ONNX Runtime, and miscounts the peer's grouped convolutions.
            counted = who in ("baseline", "ulda")
            share = f"{cost.operations / cost.seconds / rate:.0%}" if counted else ""
            ratio = seconds[name, "baseline"] / cost.seconds
            print(
                f"| {name} | {who} | {cost.seconds:.3g} | {cost.megabytes:,.0f} | {ratio:.2f}x | "
                f"{share} |",
                flush=True,
            )
    if "scene" in names:
        start = clock(device)
        workloads.scene_fit(bench)
        print(f"\nScene fit: {clock(device) - start:.1f} s for {len(bench.prompts)} prompts")
    if "convergence" in names:
        report_convergence(bench, seconds["stage1", "baseline"] / seconds["stage1", "ulda"])
    return seconds


def report_convergence(bench, step_ratio):
    goal, tried = workloads.convergence(bench)
    print(f"\n{bench.sizes.steps} SGD steps reach {goal}", flush=True)
    for steps, losses in enumerate(tried):
        for name in [name for name in goal if losses[name] <= goal[name]]:
            ratio = step_ratio * bench.sizes.steps / max(1, steps)
            print(f"{steps} of Adam's reach that {name} loss, {ratio:.1f}x the baseline: {losses}")
            del goal[name]
        if not goal:
            return
    print(f"As many of Adam's reach only {losses}")


def arguments(description, sizes, device):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", choices=workloads.SIZES, default=sizes)
    parser.add_argument("--device", default=device)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    return parser


def random_weights(folder, sizes):
    write_clip(folder / "weights/resnet50_clip.openai", TINY_RESNET if sizes == "tiny" else None)
    return folder / "weights"


def main(words=None):
    parser = arguments(__doc__, "cpu", "auto")
    parser.add_argument("--only", default=",".join([*WORK, "scene"]))
    parser.add_argument("--random-weights", action="store_true", help="needs no network")
    parser.add_argument("--model", help="a clip-rn50 model folder, in place of a random head")
    parser.add_argument("--data", help="its data, in place of synthetic frames")
    parser.add_argument("--crops", type=int, help="in stage 1")
    parser.add_argument("--prompts", type=int, help="in stage 1, up to 6")
    given = parser.parse_args(words)
    names = set(given.only.split(",")) | ({"stage1"} if "convergence" in given.only else set())
    if strangers := names - {*WORK, "scene", "convergence"}:
        parser.error(f"--only has {strangers}; choose from {[*WORK, 'scene', 'convergence']}")
    changes = {key: value for key in ("crops", "prompts") if (value := getattr(given, key))}
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), {"device": given.device, "precision": given.precision}
        if given.random_weights:
            options["weights"] = random_weights(folder, given.sizes)
        sizes = replace(workloads.SIZES[given.sizes], **changes)
        bench = workloads.Bench(folder, sizes, options, given.model, given.data)
        return compare(bench, names, given.repeats)


if __name__ == "__main__":
    reuse_freed_memory()  # as the commands do, for every contender
    main()
