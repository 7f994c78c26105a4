"""The stylised crops as a small data set: `prompt-N/K.png`, with their labels in `masks/K.png`."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from ulda.data.batch import to_bytes
from ulda.data.checks import Source, measured_source
from ulda.data.classes import IGNORE, Class
from ulda.data.dataset import SOURCE_SPLIT, Dataset
from ulda.data.description import Description
from ulda.errors import UldaError
from ulda.io.files import reading
from ulda.io.images import Pixels
from ulda.io.writing import write
from ulda.models.checkpoints import require_finite
from ulda.runtime.progress import Progress
from ulda.runtime.seeding import keyed
from ulda.simulation.clip import VitClip
from ulda.simulation.fitting import Stage1
from ulda.simulation.stored import GALLERY, Simulation
from ulda.simulation.styler.objective import SOURCE_TEXT, Styler

_STAGE = "stylised"


def _files(folder: Path, prompt: int, crop: int) -> tuple[Path, Path]:
    return folder / f"prompt-{prompt}/{crop:05}.png", folder / f"masks/{crop:05}.png"


def _keep(folder: Path, finished: Sequence[tuple[int, int, Pixels, Pixels]]) -> list[int]:
    """Write each image and mask, and return a checksum of each pair."""
    checksums = []
    for prompt, crop, *pictures in finished:
        checksum = 0
        for path, pixels in zip(_files(folder, prompt, crop), pictures, strict=True):
            Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
            write(path, buffer.getvalue())
            checksum = zlib.crc32(buffer.getvalue(), checksum)
        checksums.append(checksum)
    return checksums


def _styler(job: Stage1, name: str, patches: int) -> Styler:
    from ulda.models.timm_backbone import TimmBackbone  # timm takes seconds to import

    content = TimmBackbone.pretrained(name, job.weights, as_backbone=False)
    if not {8, 16} <= content.stages.keys():
        raise UldaError(
            f"clipstyler.content is {name}, which has no stages at strides 8 and 16. "
            "Choose a convolutional network, such as resnet18.a1_in1k."
        )
    content = job.runtime.place(content).requires_grad_(False)
    clip = VitClip(job.weights, job.runtime)
    return Styler(clip, content, patches, job.runtime)


def fill_gallery(job: Stage1, method: str, content: str, patches: int) -> Simulation:
    """Stylise each crop for each prompt. An interrupted run keeps the images that it finished."""
    assert job.checkpoints.folder
    folder, settings = job.checkpoints.folder / GALLERY, job.settings.simulate
    styler = _styler(job, content, patches)
    texts = styler.clip.texts([SOURCE_TEXT, *(prompt.text for prompt in job.prompts)])
    crops = job.style_crops()
    pairs = [(p, crop) for p in range(len(job.prompts)) for crop in range(settings.images)]
    checksums: list[int] = (job.checkpoints.load(_STAGE) or {}).get("checksums", [])
    world, batch_size = job.runtime.world, styler.choose_batch_size(*crops.size)
    steps = [
        -(-len(world.shard(part)) // batch_size) * settings.steps for part in (pairs, checksums)
    ]

    def stylise(batch_pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int, Pixels, Pixels]]:
        prompt_indices, crop_indices = zip(*batch_pairs, strict=True)
        [batch] = crops.batches(crop_indices, len(crop_indices), job.runtime.device)
        directions = texts[1:][list(prompt_indices)] - texts[0]
        seeds = list(map(keyed, batch.rng_keys.tolist(), prompt_indices))
        for _, y in styler.optimise(batch.images, directions, settings.steps, seeds):  # noqa: B007
            advance()
        require_finite(y, where="while stylising", setting="simulate.steps")
        masks = batch.labels.byte().cpu().numpy()
        return list(zip(prompt_indices, crop_indices, to_bytes(y), masks, strict=True))

    with job.runtime.progress.bar("Stylising", *steps) as advance:
        while turn := pairs[len(checksums) : len(checksums) + world.size * batch_size]:
            finished = stylise(shard) if (shard := world.shard(turn)) else []
            checksums += world.rank_zero(partial(_keep, folder, world.all_gather(finished)))
            job.checkpoints.save(_STAGE, {"checksums": checksums})
    tensors = {"gallery.checksums": torch.tensor(checksums).view(len(job.prompts), -1)}
    return replace(job.result(method, tensors), gallery=folder)


def gallery_source(simulation: Simulation, prompt: int, classes: Sequence[Class]) -> Source:
    """One prompt's images as training data, with labels in the order of `classes`."""
    folder = simulation.gallery
    assert folder
    for crop, expected in enumerate(simulation.tensors["gallery.checksums"][prompt].tolist()):
        image, mask = _files(folder, prompt, crop)
        with reading(image):
            if zlib.crc32(image.read_bytes() + mask.read_bytes()) != expected:
                raise UldaError(
                    f"The stylised image {prompt}/{image.name} or its mask has changed. "
                    "Simulate again."
                )
    content = {
        "classes": [
            {"name": c.name, "values": [n]} for n, c in enumerate(simulation.config.classes)
        ],
        "ignore": [IGNORE],
        "splits": {SOURCE_SPLIT: {"images": f"prompt-{prompt}", "masks": "masks"}},
    }
    dataset = Dataset(str(folder), folder, Description.parse(content, str(folder)))
    return measured_source(dataset.in_order_of(classes, "the model"), Progress(quiet=True))
