"""CLIP's embeddings of the frames and the rendered candidates, cached on disk between runs."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ulda.data.batch import Batch, to_tensor
from ulda.errors import UldaError
from ulda.io.files import as_path
from ulda.io.images import Pixels, read_image
from ulda.io.writing import write
from ulda.models.weights import read_tensors
from ulda.runtime.devices import to_device
from ulda.runtime.seeding import keyed
from ulda.simulation.clip import IMAGE_SIDE
from ulda.simulation.fitting import Stage1
from ulda.transforms import renderer
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.render import render_conditions

TEMPLATE_COUNT = 2
_BATCH_SIZES = {"cpu": 4, "cuda": 128}


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ulda")
    return as_path(os.environ.get("ULDA_CACHE") or default) / "embeddings"


def crop_to_square(pixels: Pixels, resampling: Image.Resampling) -> Pixels:
    """The centre of an image or mask, at CLIP's input size."""
    return np.array(ImageOps.fit(Image.fromarray(pixels), (IMAGE_SIDE, IMAGE_SIDE), resampling))


def embed_fixed_texts(job: Stage1, texts: Sequence[str]) -> Tensor:
    """For the sentences that every fit compares with."""
    key = ["texts", texts, TEMPLATE_COUNT]
    return _load_or_compute(job, key, lambda: job.clip.texts(texts, TEMPLATE_COUNT).cpu())


def embed_frames(job: Stage1, frames: Batch) -> Tensor:
    return _load_or_compute(job, [frames.images], lambda: _embed_images(job, frames.images).cpu())


def embed_photographs(job: Stage1, paths: Iterable[Path]) -> Tensor:
    embeddings = []
    for group in batched(paths, _BATCH_SIZES[job.runtime.device.type]):
        crops = [crop_to_square(read_image(path), Image.Resampling.BILINEAR) for path in group]
        embeddings.append(_embed_images(job, to_tensor(np.stack(crops), job.runtime.device)))
    return torch.cat(embeddings).cpu()


def embed_candidates(job: Stage1, frames: Batch, scenery: Scenery, parameters: Tensor) -> Tensor:
    """Of candidate n rendered on frame n modulo the frame count."""
    world, device = job.runtime.world, job.runtime.device

    def compute_embeddings() -> Tensor:
        groups = torch.arange(len(parameters)).split(_BATCH_SIZES[device.type])
        rng_keys = torch.tensor([keyed(job.seed, index) for index in range(len(parameters))])
        shard, embeddings = world.shard(groups), []
        for indices in job.runtime.progress.track(shard, "Trying conditions", len(shard)):
            batch = frames.select_rows(indices % len(frames.images))
            batch = batch._replace(rng_keys=to_device(rng_keys[indices], device))
            rendered = render_conditions(batch, scenery, parameters[indices])
            embeddings.append(_embed_images(job, rendered.images))
        return torch.cat(world.all_gather([group.cpu() for group in embeddings]))

    key = [frames.images, frames.labels, parameters, scenery, job.seed, _hash_renderer_source()]
    return _load_or_compute(job, key, compute_embeddings)


def _embed_images(job: Stage1, images: Tensor) -> Tensor:
    with job.runtime.autocast():
        return job.clip.images(images)


@cache
def _hash_renderer_source() -> str:
    paths = sorted(Path(renderer.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _load_or_compute(job: Stage1, key: list[object], compute: Callable[[], Tensor]) -> Tensor:
    """A missing, damaged or unwritable cache entry only costs time."""
    runtime, digest = job.runtime, hashlib.sha256()
    for part in (*key, job.clip.fingerprint, runtime.device.type, runtime.precision):
        is_tensor = isinstance(part, Tensor)
        digest.update(part.cpu().numpy().tobytes() if is_tensor else repr(part).encode())  # type: ignore[attr-defined]
    path = get_cache_directory() / f"{digest.hexdigest()}.safetensors"

    def read_entry() -> Tensor | None:
        with suppress(UldaError):
            return read_tensors(path).get("embeddings")
        return None

    if (embeddings := runtime.world.rank_zero(read_entry)) is None:
        embeddings = compute()
        if runtime.world.rank == 0:
            with suppress(UldaError):
                write(path, safetensors.torch.save({"embeddings": embeddings.contiguous()}))
    return embeddings
