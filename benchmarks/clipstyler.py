"""CLIPstyler's time for one image and step: one image at a time, and batched.

    python benchmarks/clipstyler.py [--device cuda] [--side 512] [--patches 64] [--steps 8]

The networks have their real sizes and random weights, so nothing is downloaded. The first row is
the loop of version 0.5.0, which cuts and warps each patch with its own torchvision call.
"""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from measuring import clock
from random_weights import write_clip, write_timm
from torchvision.transforms import v2

from ulda.models.timm_backbone import TimmBackbone
from ulda.runtime.devices import Runtime
from ulda.simulation.clip import IMAGE_SIDE, VitClip
from ulda.simulation.styler.objective import RATE, Styler
from ulda.simulation.styler.patches import DISTORTION, PATCH_SIDE
from ulda.simulation.styler.unet import UNet

VIT_B_32 = {"image_size": 224, "layers": 12, "width": 768, "patch_size": 32}
WARMUP_STEPS = 2


class InterpolatingClip(VitClip):
    def images(self, images):
        images = F.interpolate(images, (IMAGE_SIDE, IMAGE_SIDE), mode="bicubic")
        return F.normalize(self.model.visual((images - self.mean) / self.std).float(), dim=-1)


class SequentialStyler(Styler):
    def optimise(self, x, directions, steps, seeds):
        unet = self.runtime.place(UNet())
        optimizer = torch.optim.Adam(unet.parameters(), RATE)
        crop = v2.RandomCrop(min(PATCH_SIDE, *x.shape[-2:]))
        warp = v2.RandomPerspective(DISTORTION, p=1, fill=None)
        original, content = self._embed(x), self._content(x)
        for _ in range(steps):
            y = unet(x)
            patches = torch.cat([warp(crop(y)) for _ in range(self.patches)])
            loss = self.compute_losses(y, patches, original, content, directions)
            optimizer.zero_grad()
            loss.sum().backward()
            optimizer.step()
            yield loss, y


def measure_step(styler, batch_size, side, steps):
    """Seconds for each image and step."""
    device = styler.runtime.device
    images = torch.rand(batch_size, 3, side, side, device=device)
    directions = torch.randn(batch_size, 32, device=device)
    iterator = styler.optimise(images, directions, WARMUP_STEPS + steps, range(batch_size))
    for step, _ in enumerate(iterator, 1):
        if step == WARMUP_STEPS:
            start = clock(device)
    return (clock(device) - start) / steps / batch_size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--patches", type=int, default=64)
    parser.add_argument("--steps", type=int, default=8)
    arguments = parser.parse_args()
    runtime, side = Runtime.choose(arguments.device), arguments.side
    with tempfile.TemporaryDirectory() as directory:
        write_clip(Path(directory, "vit_base_patch32_clip_224.openai"), VIT_B_32)
        write_timm(Path(directory, "resnet18.a1_in1k"))
        content = TimmBackbone.pretrained("resnet18.a1_in1k", directory, as_backbone=False)
        shared = (runtime.place(content).requires_grad_(False), arguments.patches, runtime)
        sequential = SequentialStyler(InterpolatingClip(directory, runtime), *shared)
        batched = Styler(VitClip(directory, runtime), *shared)
    rows = [("One call for each patch", sequential, 1)]
    sizes = sorted({1, batched.choose_batch_size(side, side)})
    rows += [("Batched", batched, size) for size in sizes]
    print(f"{side}x{side}, {arguments.patches} patches, {runtime.description()}")
    print(
        "| Loop | Images | ms for each image and step | Seconds for 200 steps |\n|---|---|---|---|"
    )
    with runtime.applied():
        for name, styler, batch_size in rows:
            seconds = measure_step(styler, batch_size, side, arguments.steps)
            print(f"| {name} | {batch_size} | {1000 * seconds:.1f} | {200 * seconds:.1f} |")
    if runtime.device.type == "cuda":
        print(f"Peak memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


if __name__ == "__main__":
    main()
