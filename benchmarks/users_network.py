"""Train a small network as a user would, in a plain PyTorch loop.

    python benchmarks/users_network.py CAMVID/train OUT [--steps 2000] [--seed 0] [--device cpu]
        [--weather none|albumentations|masks|no-masks] [--conditions NAME...]

The network is segmentation_models.pytorch's DeepLabV3+ on MobileNetV3-Large, with ImageNet's
normalisation. The folder has `images` and `masks`, in CamVid's 11 classes with 11 for void.

`--weather` changes 70% of the whole frames before they are cropped: with Albumentations' night,
fog, rain and snow, or with ulda's `RandomCondition`, which gets the masks or only the images.
"""

import argparse
import os
from pathlib import Path

import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

CLASSES, VOID = 11, 11
CLASS_NAMES = "sky building pole road sidewalk tree sign fence car pedestrian bicyclist".split()  # noqa: SIM905
WEATHER = ("none", "albumentations", "masks", "no-masks")
AUGMENT = v2.Compose(
    [
        v2.RandomResize(270, 540),
        v2.RandomCrop(256),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.4, 0.4, 0.4),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def build_albumentations(seed):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    night = [
        A.RandomBrightnessContrast((-0.6, -0.2), (-0.3, 0.1), brightness_by_max=False, p=1),
        A.RandomGamma((120, 260), p=1),
        A.ISONoise(p=0.5),
    ]
    weather = [A.RandomFog(p=1), A.RandomRain(p=1), A.RandomSnow(p=1)]
    either = A.Compose([A.OneOf([A.Compose(night), A.OneOf(weather, p=1)], p=0.7)], seed=seed)

    def transform(image, mask):
        pixels = either(image=image.permute(1, 2, 0).contiguous().numpy())["image"]
        return tv_tensors.Image(torch.from_numpy(pixels).permute(2, 0, 1))

    return transform


def build_weather(weather, seed, conditions):
    """A function from a whole frame and its mask to the frame."""
    if weather == "none":
        return lambda image, mask: image
    if weather == "albumentations":
        return build_albumentations(seed)
    from ulda.transforms import RandomCondition

    options = {"conditions": conditions} if conditions else {}
    transform = RandomCondition(**options, p=0.7, classes=CLASS_NAMES)
    if weather == "no-masks":
        return lambda image, mask: transform(image)
    return lambda image, mask: transform(image, mask.masked_fill(mask == VOID, 255))[0]


def train(folder, out, steps=2000, seed=0, weather="none", device="cpu", conditions=()):
    """The augmentation runs on the CPU, and the network on `device`."""
    add_weather, device = build_weather(weather, seed, conditions), torch.device(device)
    has_bfloat16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    torch.manual_seed(seed)
    frames = [
        (
            tv_tensors.Image(Image.open(path)),
            tv_tensors.Mask(Image.open(folder / "masks" / path.name)),
        )
        for path in sorted((folder / "images").glob("*.png"))
    ]
    network = smp.DeepLabV3Plus("tu-mobilenetv3_large_100", classes=CLASSES)
    network.to(device, memory_format=torch.channels_last).train()
    dice = smp.losses.DiceLoss("multiclass", ignore_index=VOID)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, pct_start=0.05)
    for step in range(steps):
        drawn = (frames[index] for index in torch.randint(len(frames), (4,)))
        crops = (AUGMENT(add_weather(image, mask), mask) for image, mask in drawn)
        images, masks = (torch.stack(column).to(device) for column in zip(*crops, strict=True))
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
            logits = network(images.contiguous(memory_format=torch.channels_last))
        logits, masks = logits.float().contiguous(), masks[:, 0].long()
        loss = F.cross_entropy(logits, masks, ignore_index=VOID) + dice(logits, masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    network.to("cpu", memory_format=torch.contiguous_format).save_pretrained(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weather", choices=WEATHER, default="none")
    parser.add_argument(
        "--conditions", nargs="+", default=(), help="By default, all built-in ones."
    )
    parser.add_argument("--device", default="cpu")
    train(**vars(parser.parse_args()))
