"""The logits and the encoder's feature maps of any segmenter, built in or imported."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ulda.models.backbone import Edits
from ulda.models.segmenter import Features, Segmenter

COARSE_STRIDES = (7, 48)
"""The range that counts as coarse, with room for padding and for a ViT's patches."""


class SegmenterOutput(NamedTuple):
    logits: Tensor
    """In float32, at the decoder's resolution."""
    features: Features
    """The encoder's maps, deepest last. Empty for a network that shows none."""


class FeatureExtractor(nn.Module):
    """A segmenter with one hook on its encoder, from construction until `remove_hook`."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter, self.latest_maps = segmenter, list[Tensor]()
        self._hook = segmenter.encoder.register_forward_hook(self._record_maps)

    def _record_maps(self, _module: nn.Module, _inputs: Any, output: Any) -> None:
        maps = [x for x in tree_leaves(output) if isinstance(x, Tensor) and x.ndim == 4]
        self.latest_maps = maps or self.latest_maps

    def remove_hook(self) -> None:
        self._hook.remove()

    def forward(self, images: Tensor, feature_transforms: Edits | None = None) -> SegmenterOutput:
        logits = self.segmenter.decode(self.segmenter.encode(images, feature_transforms))
        maps, self.latest_maps = self.latest_maps, []
        return SegmenterOutput(logits.float().contiguous(), tuple(maps))


def select_coarse_maps(maps: Sequence[Tensor], image_size: Sequence[int]) -> list[Tensor]:
    low, high = COARSE_STRIDES
    return [
        x
        for x in maps
        if all(low * n <= side <= high * n for n, side in zip(x.shape[2:], image_size, strict=True))
    ]
