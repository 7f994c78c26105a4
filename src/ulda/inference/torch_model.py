"""Running a segmenter in PyTorch, at each of its scales."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from ulda.data.batch import to_tensor
from ulda.inference.attention import fastest_attention
from ulda.inference.model import Model, Shared
from ulda.inference.sizing import Size, Sizing
from ulda.io.images import Pixels
from ulda.models.backbone import Edits
from ulda.models.config import ModelConfig
from ulda.models.imported import Imported
from ulda.models.ops import resize, resize_antialiased, resize_portably
from ulda.models.segmenter import Features, Segmenter, digest
from ulda.runtime.devices import Runtime


def resized(
    sizing: Sizing, images: Tensor, size: Size | None = None, portably: bool = False
) -> Tensor:
    """At their working size, or at `size`."""
    size = size or sizing.working_size(*images.shape[-2:])
    if not sizing.antialias:
        return resize(images, size)
    way = resize_portably if portably else resize_antialiased
    return way(images, size, as_bytes=sizing.input_size is not None)


def views(sizing: Sizing, images: Tensor) -> Iterator[Tensor]:
    """Working images at each scale, largest first."""
    for scale in sorted(sizing.scales, reverse=True):
        view = sizing.view_size(scale, *images.shape[-2:])
        yield resize_portably(images, view) if scale < 0.5 else resize(images, view)


def pyramid(
    segmenter: Segmenter, sizing: Sizing, images: Tensor, edits: Edits | None = None
) -> list[Features]:
    return [segmenter.encode(view, edits) for view in views(sizing, images)]


def fuse(segmenter: Segmenter, features: Sequence[Features]) -> Tensor:
    """The mean of the scales' logits, at the finest one's size."""
    logits = [segmenter.decode(one).float() for one in features]
    if len(logits) == 1:
        return logits[0]
    sides: list[list[Any]] = [[x.shape[n] for x in logits] for n in (2, 3)]
    finest = [reduce(torch.sym_max, along) for along in sides]
    return reduce(torch.add, (resize(x, finest) for x in logits)) / len(logits)


class TorchModel(Model):
    def __init__(
        self, name: str, config: ModelConfig, segmenter: Segmenter, runtime: Runtime
    ) -> None:
        super().__init__(name, config, runtime.progress)
        # A user's network must give the masks that it gives in its own library.
        exact = runtime.automatic_precision and isinstance(segmenter, Imported)
        self.runtime = replace(runtime, precision="32") if exact else runtime
        self.segmenter = runtime.place(segmenter).eval().requires_grad_(False)
        # Unknown for a user's network until its first batch.
        self._accepts_batches = None if isinstance(segmenter, Imported) else True

    @cached_property
    def backbone_digest(self) -> str:
        return digest(self.segmenter.encoder)

    @cached_property
    def _encoder_key(self) -> str:
        """The same weights give other maps to another decoder, or with another activation."""
        segmenter = self.segmenter
        return repr((self.backbone_digest, segmenter.architecture, segmenter.normalisation))

    def arithmetic(self) -> str:
        return self.runtime.precision

    def coarse_logits(
        self, pixels: Pixels, size: Size, shared: Shared | None = None, edits: Edits | None = None
    ) -> Tensor:
        return self._run_network(pixels[None], size, shared, edits)

    def compute_batch_logits(
        self, images: Pixels, size: Size, shared: Shared | None = None, edits: Edits | None = None
    ) -> Tensor:
        """In one pass, unless that has failed before, or has changed an image's logits.

        A batch can exceed the device's memory. A user's network can also have a fixed batch size,
        or use statistics of the whole batch.
        """
        if len(images) > 1 and self._accepts_batches is not False:
            try:
                logits = self._run_network(images, size, shared, edits)
                self._accepts_batches = self._accepts_batches or self._matches_single_images(
                    logits, images, size, edits
                )
            except Exception:  # an error that the batch size did not cause is raised again below
                self._accepts_batches = False
            if self._accepts_batches:
                return logits
        return super().compute_batch_logits(images, size, shared, edits)

    def _matches_single_images(
        self, logits: Tensor, images: Pixels, size: Size, edits: Edits | None
    ) -> bool:
        """Compares both ends of the batch, since one image can have all of its extreme values."""
        expected = super().compute_batch_logits(images[[0, -1]], size, None, edits)
        tolerance = 1e-3 if self.runtime.precision == "32" else 2e-2
        return len(logits) == len(images) and bool(
            (logits[[0, -1]] - expected).norm() <= tolerance * expected.norm()
        )

    @torch.inference_mode()
    def _run_network(
        self, images: Pixels, size: Size, shared: Shared | None, edits: Edits | None
    ) -> Tensor:
        sizing = self.sizing
        key = None if shared is None else (self._encoder_key, sizing, self.runtime.precision)
        shared = {} if shared is None else shared
        with self.runtime.applied(), self.runtime.autocast(), fastest_attention(self.runtime):
            if key not in shared:
                inputs = resized(sizing, to_tensor(images, self.runtime.device), size)
                shared[key] = pyramid(self.segmenter, sizing, inputs, edits)
            return fuse(self.segmenter, shared[key])
