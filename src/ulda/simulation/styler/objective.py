"""CLIPstyler's loss, and its optimisation for a batch of independent images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.runtime.devices import Runtime
from ulda.simulation.clip import VitClip
from ulda.simulation.styler.patches import sample_patches
from ulda.simulation.styler.unet import build_unets

if TYPE_CHECKING:
    from ulda.models.timm_backbone import TimmBackbone

SOURCE_TEXT = "a Photo"
WEIGHTS = {"whole": 500, "patch": 9000, "content": 150, "variation": 0.002}
THRESHOLD = 0.7
RATE, HALVED_EVERY = 5e-4, 100
_VGG_19_LAYERS = ("features.21", "features.30")  # conv4_2 and conv5_2
MAX_BATCH_SIZE = 16
_BYTES_PER_PIXEL, _BYTES_PER_PATCH = 8000, 40_000_000
"""Upper estimates of the activations that a step keeps, in float32 and with VGG-19."""


def directional_loss(embeddings: Tensor, original: Tensor, direction: Tensor) -> Tensor:
    """For each embedding, 1 - cos(its move from the original, the move between the texts)."""
    return 1 - F.cosine_similarity(embeddings - original, direction, dim=-1)


def patch_loss(losses: Tensor) -> Tensor:
    """Patches that already follow the text count as 0, so that they are not overdone."""
    return (losses * (losses >= THRESHOLD)).mean(-1)


def total_variation(y: Tensor) -> Tensor:
    """Of each image."""
    differences = (
        y.diff(dim=3),
        y.diff(dim=2),
        y[..., 1:, 1:] - y[..., :-1, :-1],
        y[..., 1:, :-1] - y[..., :-1, 1:],
    )
    return torch.stack([torch.linalg.vector_norm(d, dim=(1, 2, 3)) for d in differences]).sum(0)


def content_layers(network: "TimmBackbone") -> list[str]:
    """The paper's layers of VGG-19, or another network's at the same strides, 8 and 16."""
    if network.name == "vgg19":
        return list(_VGG_19_LAYERS)
    return [network.stages[stride] for stride in (8, 16)]


@dataclass(frozen=True)
class Styler:
    clip: VitClip
    content: "TimmBackbone"
    patches: int
    runtime: Runtime

    def _embed(self, images: Tensor) -> Tensor:
        with self.runtime.autocast(unscaled_gradients=True):
            return self.clip.images(images)

    def _content(self, image: Tensor) -> list[Tensor]:
        maps = []

        def note(x: Tensor) -> Tensor:
            maps.append(x.to(torch.float32, copy=True))  # an in-place ReLU may follow
            return x

        network = self.content
        with (
            network.hooked(dict.fromkeys(content_layers(network), note)),
            self.runtime.autocast(unscaled_gradients=True),
        ):
            network.network.forward_features(network.normalised(image))
        return maps

    def compute_losses(
        self,
        y: Tensor,
        patches: Tensor,
        original: Tensor,
        content: list[Tensor],
        directions: Tensor,
    ) -> Tensor:
        """The loss of each stylised image `y`. `original` and `content` are of its source."""
        patch_embeddings = self._embed(patches).unflatten(0, (len(y), -1))
        patch_losses = directional_loss(patch_embeddings, original[:, None], directions[:, None])
        pairs = zip(self._content(y), content, strict=True)
        terms = {
            "whole": directional_loss(self._embed(y), original, directions),
            "patch": patch_loss(patch_losses),
            "content": torch.stack([(a - b).square().mean((1, 2, 3)) for a, b in pairs]).sum(0),
            "variation": total_variation(y),
        }
        return torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum(0)

    def optimise(
        self, x: Tensor, directions: Tensor, steps: int, seeds: Sequence[int]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """At each step, the loss and the stylised version of each image of `x` (N, 3, H, W).

        Each image has its own U-Net, direction and seed. The losses are summed and Adam works
        element by element, so a result does not depend on the rest of the batch.
        """
        unets = self.runtime.place(build_unets(seeds))
        optimizer = torch.optim.Adam(unets.parameters(), RATE, fused=True)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, HALVED_EVERY, 0.5)
        patches = sample_patches(
            torch.tensor(seeds, device=x.device), steps, self.patches, *x.shape[-2:]
        )
        original, content = self._embed(x), self._content(x)
        for step in range(steps):
            y = unets(x)
            losses = self.compute_losses(y, patches.extract(y, step), original, content, directions)
            optimizer.zero_grad()
            losses.sum().backward()
            optimizer.step()
            schedule.step()
            yield losses.detach(), y.detach()

    def choose_batch_size(self, width: int, height: int) -> int:
        """As many images as fill half of a GPU's memory. A CPU gains nothing from a batch."""
        if self.runtime.device.type != "cuda":
            return 1
        memory = torch.cuda.get_device_properties(self.runtime.device).total_memory
        image_bytes = _BYTES_PER_PIXEL * width * height + _BYTES_PER_PATCH * self.patches
        return max(1, min(MAX_BATCH_SIZE, memory // 2 // image_bytes))
