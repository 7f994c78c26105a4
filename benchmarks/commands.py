"""Time each command on small and large synthetic inputs, on the command line and in Python.

    python benchmarks/commands.py EMPTY_FOLDER

Each runs in a new process. The Python column leaves out the imports, which a program pays once.
"""

import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
from workloads import PROMPTS

import ulda
from ulda.data.synthetic import draw_scene, write_scenes
from ulda.io.writing import save_picture

SMALL, BACKBONES = (128, 96), ("dinov2-s", "clip-rn50", "timm:resnet18")
# A child's peak counts its parent's memory, so a small process starts each command.
_METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
_FLAGS = {"prompts": "prompt", "splits": "split"}


def command_line(name, *inputs, **options):
    """Seconds, and peak resident megabytes as Linux reports them."""
    words = [sys.executable, "-m", "ulda", name, *map(str, inputs)]
    for key, value in options.items():
        words += [
            f"--{_FLAGS.get(key, key)}={v}" for v in (value if isinstance(value, list) else [value])
        ]
    start = time.monotonic()
    done = subprocess.run([sys.executable, "-c", _METER, *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Failed: {' '.join(words)}\n{done.stderr}")
    return time.monotonic() - start, int(done.stdout.split()[-1]) / 1024


def row(title, name, *inputs, python=True, **options):
    seconds, megabytes = command_line(name, *inputs, **options)
    inside = ""
    if python:
        function, start = getattr(ulda, name), time.monotonic()
        function(*inputs, **options, overwrite=True)
        inside = f"{time.monotonic() - start:.1f}"
    print(f"| `{name}` | {title} | {seconds:.1f} | {megabytes:,.0f} | {inside} |", flush=True)


def write_video(path, frames):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate=10, width=SMALL[0], height=SMALL[1])
        for index in range(frames):
            pixels = np.array(draw_scene(index // 10, SMALL)[0])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        file.mux(stream.encode())


def main(root):
    import open_clip  # noqa: F401  (with timm, the slow imports)

    few, many = (write_scenes(root / str(count), count, 1, SMALL) for count in (100, 1000))
    for name, size in (("small", (480, 360)), ("4K", (3840, 2160))):
        save_picture(draw_scene(0, size)[0], root / f"{name}.jpg")
    write_video(root / "minute.mp4", 600)
    print("| Command | Input | Seconds | Peak MB | Seconds in Python |\n|---|---|--:|--:|--:|")
    row("1,000 frames", "check", many)
    models = {name: root / name.replace(":", "-") for name in BACKBONES}
    for name, model in models.items():
        row(f"`{name}`, 10 steps", "train", many, backbone=name, steps=10, out=model)
        row(f"`{name}`, 480x360", "predict", model, root / "small.jpg", out=model / "small")
        row(f"`{name}`, 4K", "predict", model, root / "4K.jpg", out=model / "4K", python=False)
    model = models[BACKBONES[0]]
    row("100 frames", "eval", model, data=few, splits="train")
    row("1,000 frames", "eval", model, data=many, splits="train", python=False)
    row(
        "1,000 frames",
        "predict",
        model,
        many.parent / "train/images",
        out=root / "masks",
        python=False,
    )
    row(
        "a minute at 10 frames a second",
        "predict",
        model,
        root / "minute.mp4",
        out=root / "film",
        python=False,
    )
    twenty = [
        f"{prompt} {place}"
        for place in ("in town", "on a motorway", "by a farm", "uphill")
        for prompt in PROMPTS[:5]
    ]
    for prompts in (twenty[:1], twenty):
        out, one = root / f"adapted-{len(prompts)}", len(prompts) == 1
        title = f"{len(prompts)} prompt{'s' * (not one)}, `quick`"
        row(title, "adapt", model, few, prompts=prompts, recipe="quick", out=out, python=one)
    row(f"`{BACKBONES[0]}`", "export", model, out=root / "model.onnx", python=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
