"""Time `adapt` on a GPU, with loading and rendering, against three references in the same run.

    mkdir baseline && git archive 53a674f src | tar -x -C baseline    # version 0.5.0
    python benchmarks/gpu.py --baseline baseline/src

It uses random weights, synthetic 2048x1024 frames and no network, and is sized for 5 minutes on
an H100. Without `--baseline`, that column is left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from measuring import clock
from PIL import Image
from random_weights import write_timm
from synthetic_weather import conditions

import ulda
from ulda.api.torch_models import open_segmenter
from ulda.data.synthetic import CLASSES, draw_scene, write_scenes
from ulda.training.trainer import Trainer

DISTINCT_FRAME_COUNT = 32
WORKER_COUNT = 8
BASELINE_SCRIPT = """
import sys, time, torch, ulda
from pathlib import Path
from ulda.data.dataset import open_dataset
from ulda.models.stored import Prompt
from ulda.simulation.scene.parameters import PARAMETERS
from ulda.simulation.scene.prior import random_conditions
from ulda.simulation.stored import Simulation, SimulationConfig
from ulda.training.supervised import Supervised

data, out, device, crop, steps, *models = sys.argv[1:]
roles = dict(sky=["sky"], ground=["road", "sidewalk"], road=["road"], vehicles=["car"])
config = SimulationConfig(
    method="ulda-plus", prompts=[Prompt(name="all", text="all")],
    classes=open_dataset(data).classes, roles=roles,
)
values = random_conditions(256, 0)[None]
Simulation(config, {f"scene.{k}": values[..., n] for n, k in enumerate(PARAMETERS)}).save(Path(out))
times, before_step = [], Supervised.before_step

def record_time(task, step):
    if step in (int(steps) // 3, int(steps) - 1):
        device == "cpu" or torch.cuda.synchronize()
        times.append((step, time.perf_counter()))
    before_step(task, step)

Supervised.before_step = record_time
for index, model in enumerate(models):
    settings = {"adapt.check": False, "adapt.crop": int(crop), "adapt.batch_size": 8}
    ulda.adapt(model, data, simulation=out, steps=int(steps), out=f"{out}-{index}",
               device=device, settings=settings)
    print((times[-1][1] - times[-2][1]) / (times[-1][0] - times[-2][0]))
"""


def write_data(directory, frame_count, size):
    """The frames are hard links to a few distinct PNG files, and each is decoded separately."""
    description = write_scenes(directory, train=1, held_out=1, size=size)

    def write_frame(index):
        for kind, image in zip(("images", "masks"), draw_scene(index, size), strict=True):
            image.save(path := directory / f"{kind}-{index}.png", compress_level=3)
            for copy in range(index + 1, frame_count, DISTINCT_FRAME_COUNT):
                os.link(path, directory / "train" / kind / f"{copy:05}.png")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_frame, range(min(frame_count, DISTINCT_FRAME_COUNT))))
    return description


def link_subset(data, directory, frame_count):
    for kind in ("images", "masks"):
        (directory / "train" / kind).mkdir(parents=True)
        for path in sorted((data.parent / "train" / kind).iterdir())[:frame_count]:
            os.link(path, directory / "train" / kind / path.name)
    text = data.read_text()
    (directory / data.name).write_text(text[: text.index("  day:")])
    return directory / data.name


def write_models(directory, data, options):
    network = smp.DeepLabV3Plus("tu-mobilenetv3_large_100", 5, None, classes=len(CLASSES))
    network.save_pretrained(directory / "smp")
    imported = ulda.import_checkpoint(
        directory / "smp", classes=data, normalize="imagenet", out=directory / "mobilenet"
    )
    built_in = ulda.train(data, out=directory / "dinov2-b", steps=1, **options)
    return {"MobileNet": imported, "dinov2-b": built_in}


def time_steps(steps, device, warmup_count, step_count):
    for _ in islice(steps, warmup_count):
        pass
    start = clock(device)
    for _ in islice(steps, step_count):
        pass
    return (clock(device) - start) / step_count


class _Timed(Exception):
    pass


def time_ulda_step(model, data, out, step_count, options):
    """`adapt` itself, stopped once its steps are timed. The frames are cached by then."""

    def time_trainer(trainer, *_):
        steps, device = trainer.iterate_steps(), trainer.run.runtime.device
        raise _Timed(time_steps(steps, device, step_count // 3, step_count))

    fit, Trainer.fit = Trainer.fit, time_trainer
    try:
        ulda.adapt(model, data, teacher="none", out=out, **options)
    except _Timed as timed:
        return timed.args[0]
    finally:
        Trainer.fit = fit


class AlbumentationsFrames(torch.utils.data.Dataset):
    """The weather comes after the crop, where it is cheapest."""

    def __init__(self, data, crop):
        weather = conditions().values()
        import albumentations as a

        self.paths = sorted((data.parent / "train/images").iterdir())
        self.transform = a.Compose(
            [
                a.RandomSizedCrop((round(crop / 1.5), round(crop / 0.75)), (crop, crop)),
                a.HorizontalFlip(),
                a.ColorJitter(0.4, 0.4, 0.4, 0, p=1),
                a.OneOf([a.Sequential(effect.transforms, p=1) for effect in weather], p=0.75),
            ]
        )

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        path = self.paths[index % len(self.paths)]
        image, mask = (
            np.array(Image.open(x)) for x in (path, path.parents[1] / "masks" / path.name)
        )
        result = self.transform(image=image, mask=mask)
        return result["image"], result["mask"]


def build_plain_step(model, device):
    """Cross-entropy and AdamW on the weights that `adapt` trains."""
    network, config = open_segmenter(model, None)
    network.to(device, memory_format=torch.channels_last).train().requires_grad_(True)
    if not config.is_imported:
        network.encoder.eval().requires_grad_(False)
    trained = [p for p in network.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True, capturable=device.type == "cuda")

    def run_step(images, labels):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, device.type == "cuda"):
            loss = F.cross_entropy(network(images), labels, ignore_index=255)
        loss.backward()
        optimizer.step()

    return run_step


def time_plain_loop(model, data, crop, device, step_count):
    run_step, is_cuda = build_plain_step(model, device), device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        AlbumentationsFrames(data, crop),
        8,
        num_workers=WORKER_COUNT * is_cuda,
        pin_memory=is_cuda,
        multiprocessing_context="fork" if is_cuda else None,
    )

    def iterate_steps():
        for batch in loader:
            images, labels = (x.to(device, non_blocking=True) for x in batch)
            yield run_step(images.permute(0, 3, 1, 2) / 255, labels.long())

    # The warm-up empties the loader's queue, which fills while the first step runs.
    return time_steps(iterate_steps(), device, step_count // 2, step_count // 2)


def time_bare_step(model, crop, device, step_count):
    run_step = build_plain_step(model, device)
    images = torch.rand(8, crop, crop, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(len(CLASSES), (8, crop, crop), device=device)
    if device.type != "cuda":
        return time_steps((run_step(images, labels) for _ in iter(int, 1)), device, 1, step_count)
    for _ in range(3):
        run_step(images, labels)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run_step(images, labels)
    return time_steps((graph.replay() for _ in iter(int, 1)), device, 5, step_count)


def time_baseline_steps(source_directory, models, data, out, arguments):
    words = [data, out, arguments.device, arguments.crop, arguments.steps, *models]
    paths = [str(source_directory), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-c", BASELINE_SCRIPT, *map(str, words)]
    return list(map(float, subprocess.check_output(command, env=environment).split()))


def compare_steps(models, data, directory, arguments, options):
    device, crop, step_count = torch.device(arguments.device), arguments.crop, arguments.steps
    sized = options["settings"] | {"adapt.crop": crop, "adapt.batch_size": 8, "adapt.steps": 10**4}
    baselines = [None] * len(models)
    if arguments.baseline:
        out = directory / "baseline"
        baselines = time_baseline_steps(arguments.baseline, models.values(), data, out, arguments)
    print("| A step, in ms | ulda | Version 0.5.0 | Plain loop | Bare network, captured |")
    print("|---|--:|--:|--:|--:|")
    for (name, model), baseline in zip(models.items(), baselines, strict=True):
        out = directory / f"{name}-steps"
        seconds = time_ulda_step(model, data, out, step_count, options | {"settings": sized})
        plain = time_plain_loop(model, data, crop, device, step_count)
        bare = time_bare_step(model, crop, device, step_count)
        cells = [f"{1e3 * x:.1f} ({x / seconds:.1f}x)" if x else "" for x in (baseline, plain)]
        cells.append(f"{1e3 * bare:.1f} (ulda takes {seconds / bare:.2f}x)")
        print(f"| {name} | {1e3 * seconds:.1f} | {' | '.join(cells)} |", flush=True)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="The src directory of version 0.5.0.")
    parser.add_argument("--only", choices=["steps", "whole"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=3000)
    parser.add_argument("--crop", type=int, default=512, help="Frames are 4 by 2 crops large.")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args(words)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if not (weights := arguments.weights):
            write_timm((weights := directory / "weights") / "vit_base_patch14_dinov2.lvd142m")
        # Random weights are near chance, for which an imported network is otherwise refused.
        options = {"device": arguments.device, "weights": weights}
        options["settings"] = {"adapt.check": False}
        size = (4 * arguments.crop, 2 * arguments.crop)
        data = write_data(directory / "data", arguments.frames, size)
        subset = link_subset(data, directory / "subset", DISTINCT_FRAME_COUNT)
        models = write_models(directory, subset, options)
        if arguments.only != "whole":
            compare_steps(models, subset, directory, arguments, options)
        for name, model in models.items() if arguments.only != "steps" else ():
            start = time.perf_counter()
            ulda.adapt(model, data, out=directory / f"{name}-adapted", **options)
            seconds = time.perf_counter() - start
            print(f"The whole adapt of {name}, on {arguments.frames} frames: {seconds:.0f} s")


if __name__ == "__main__":
    main()
