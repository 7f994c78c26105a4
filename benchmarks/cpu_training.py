"""The CPU time of `train`, `adapt` and `distill` on one thread, as a ratio to another version's.

    python benchmarks/cpu_training.py BASELINE_SRC [--steps 30]

See gpu.py for how to get the source of version 0.5.0. The weights are random and the frames
synthetic, at 480x360. The two versions run at the same time, so that they meet the same load.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import segmentation_models_pytorch as smp
from random_weights import write_timm

import ulda
from ulda.data.synthetic import CLASSES, write_scenes

SCRIPT = """
import sys, time, ulda
from ulda.runtime.allocator import reuse_freed_memory

reuse_freed_memory()
out, steps = sys.argv[1], int(sys.argv[2])
options = {"weights": "weights", "device": "cpu"}
settings = {"adapt.check": False} | ({"score.enabled": False} if out == "current" else {})
ulda.import_checkpoint("smp", classes="data", normalize="imagenet", out=f"{out}/imported")
ulda.train("data", backbone="mobile", steps=1, out=f"{out}/warm-up", **options)
for run_command in (
    lambda: ulda.train("data", backbone="dinov2-s", steps=steps, out=f"{out}/a", **options),
    lambda: ulda.adapt(f"{out}/imported", "data", simulation="simulation", steps=steps,
                       out=f"{out}/b", settings=settings, **options),
    lambda: ulda.distill(f"{out}/b", "data", steps=steps, out=f"{out}/c", **options),
):
    start = time.process_time()
    run_command()
    print(time.process_time() - start)
"""
TITLES = ("`train`, `dinov2-s`", "`adapt`, an imported MobileNet", "`distill` into `mobile`")


def write_inputs(directory):
    data = write_scenes(directory / "data", train=16, held_out=1, size=(480, 360))
    for name in ("vit_small_patch14_dinov2.lvd142m", "mobilenetv3_large_100.ra_in1k"):
        write_timm(directory / "weights" / name)
    network = smp.DeepLabV3Plus("tu-mobilenetv3_large_100", 5, None, classes=len(CLASSES))
    network.save_pretrained(directory / "smp")
    conditions, picture = ["night", "dusk", "fog", "rain", "snow"], directory / "preview.png"
    ulda.preview(data, conditions=conditions, out=picture, save=directory / "simulation")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    sources = {"current": Path(ulda.__file__).parents[1], "baseline": arguments.baseline.resolve()}
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", SCRIPT, version, str(arguments.steps)],
                cwd=name,
                env=os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
            )
            for version, source in sources.items()
        ]
        seconds = [map(float, process.communicate()[0].split()) for process in processes]
    print("| CPU seconds | This version | Baseline | Ratio |\n|---|--:|--:|--:|")
    for title, current, baseline in zip(TITLES, *seconds, strict=True):
        print(f"| {title} | {current:.1f} | {baseline:.1f} | {current / baseline:.2f} |")


if __name__ == "__main__":
    main()
