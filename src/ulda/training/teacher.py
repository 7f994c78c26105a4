"""A teacher's targets: for each crop as it is cut, or for a whole frame in a compact form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.data.batch import Batch, TeacherTargets
from ulda.data.classes import IGNORE
from ulda.inference.model import Model
from ulda.inference.sizing import Size
from ulda.inference.tiles import Tile
from ulda.inference.torch_model import TorchModel
from ulda.io.images import Pixels
from ulda.models.features import FeatureExtractor, select_coarse_maps
from ulda.models.ops import resize
from ulda.runtime.seeding import keyed
from ulda.training.pipeline import FEATURE_STRIDE, PROBABILITY_STRIDE
from ulda.transforms.base import BatchTransform

CACHED_CHANNELS = 128
"""A random projection to so many channels keeps the angles between features nearly as they were."""


class CropTeacher(BatchTransform):
    """Runs a built-in network on every crop, enlarged by `zoom` to the size that it knows."""

    class_order: Tensor

    def __init__(self, teacher: TorchModel, class_order: Sequence[int], zoom: float) -> None:
        super().__init__()
        self.segmenter, self.runtime, self.zoom = teacher.segmenter, teacher.runtime, zoom
        self.register_buffer("class_order", torch.tensor(class_order, device=self.runtime.device))

    def compute_targets(self, images: Tensor) -> TeacherTargets:
        size = images.shape[2:]
        if self.zoom != 1:
            images = resize(images, [round(side * self.zoom) for side in size])
        with self.runtime.autocast():
            maps = self.segmenter.encode(images)
            logits = self.segmenter.decode(maps).float()
        probabilities = resize(logits, [side // PROBABILITY_STRIDE for side in size]).softmax(1)
        features = resize(maps[-1].float(), [side // FEATURE_STRIDE for side in size])
        return TeacherTargets(probabilities[:, self.class_order], F.normalize(features))

    def forward(self, batch: Batch, parameters: dict[str, Tensor]) -> Batch:
        return batch._replace(teacher_targets=self.compute_targets(batch.images))


class FrameTargets(NamedTuple):
    """Maps (channels, height, width) that cover the whole frame."""

    probabilities: np.ndarray
    """Bytes, 255 for certainty."""
    features: np.ndarray
    """Directions, as signed bytes. It has no channels if the teacher shows no features."""

    def compute_labels(self, size: Size, confidence: float) -> Pixels:
        """The teacher's mask, without its pixels of lower confidence; those are at most half."""
        probabilities = torch.from_numpy(self.probabilities)[None]
        present = probabilities.argmax(1).unique()
        top, labels = resize(probabilities[:, present].float(), size)[0].max(0)
        is_doubtful = top < top.median().clamp(max=255 * confidence)
        return present[labels].masked_fill(is_doubtful, IGNORE).byte().numpy()


@torch.inference_mode()
def compute_frame_targets(
    teacher: Model, pixels: Pixels, class_order: Sequence[int]
) -> FrameTargets:
    """`class_order` has the teacher's index for each of the student's classes."""
    tiles, working_size = teacher.tiles(pixels), teacher.sizing.working_size(*pixels.shape[:2])
    outputs = (_run_on_tile(teacher, pixels, tile) for tile in tiles)
    probabilities, features = zip(*outputs, strict=True)

    def join_tiles(maps: Sequence[Tensor], stride: int) -> Tensor:
        cells = [max(1, round(side / stride)) for side in working_size]
        return _stitch_maps(maps, tiles, pixels.shape[:2], cells)

    soft = 255 * join_tiles(probabilities, PROBABILITY_STRIDE)[list(class_order)]
    soft_bytes = soft.round().byte().cpu().numpy()
    if any(tile_features is None for tile_features in features):
        return FrameTargets(soft_bytes, np.zeros((0, 1, 1), np.int8))
    directions = F.normalize(join_tiles(features, FEATURE_STRIDE), p=torch.inf, dim=0)
    return FrameTargets(soft_bytes, (127 * directions).round().char().cpu().numpy())


def _run_on_tile(teacher: Model, pixels: Pixels, tile: Tile) -> tuple[Tensor, Tensor | None]:
    extractor = FeatureExtractor(teacher.segmenter) if isinstance(teacher, TorchModel) else None
    try:
        logits = teacher.coarse_logits(tile.of(pixels), tile.size)
    finally:
        if extractor:
            extractor.remove_hook()
    teacher.require_finite(logits)
    probabilities = teacher.probabilities(logits)
    if not (maps := select_coarse_maps(extractor.latest_maps if extractor else (), tile.size)):
        return probabilities, None
    deepest, generator = maps[-1].float(), torch.Generator().manual_seed(keyed("projection"))
    projection = torch.randn(CACHED_CHANNELS, deepest.shape[1], 1, 1, generator=generator)
    return probabilities, F.conv2d(deepest, projection.to(deepest.device))


def _stitch_maps(
    maps: Sequence[Tensor], tiles: Sequence[Tile], size: Size, cells: Sequence[int]
) -> Tensor:
    """The tiles' maps as one of `cells`, for an image of `size`."""

    def scale_spans(spans: Sequence[slice]) -> list[slice]:
        return [
            slice(span.start * count // side, -(-span.stop * count // side))
            for span, count, side in zip(spans, cells, size, strict=True)
        ]

    whole = maps[0].new_empty(maps[0].shape[1], *cells)
    for tile_map, tile in zip(maps, tiles, strict=True):
        small = Tile(scale_spans(tile.seen), scale_spans(tile.own), tile.size)
        small.paste(resize(tile_map, [span.stop - span.start for span in small.seen])[0], whole)
    return whole
