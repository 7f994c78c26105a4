"""A batch of crops or frames, as device tensors of static shape."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ulda.io.images import Pixels
from ulda.runtime.devices import to_device

THUMBNAIL = (64, 96)
"""Height and width, whatever the frame's shape."""


class Frames(NamedTuple):
    """Thumbnails of the frames that a batch was cut from, mirrored where a crop is."""

    images: Tensor
    labels: Tensor
    windows: Tensor
    """(N, 4): each crop's left, top, right and bottom, in a frame that runs from 0 to 1."""
    aspects: Tensor
    """(N,): each frame's width over its height."""


class TeacherTargets(NamedTuple):
    """A teacher's outputs for each crop, at a lower resolution."""

    probabilities: Tensor
    features: Tensor
    """Unit vectors, or 0 where a crop is padded. It has no channels if the teacher has no maps."""


class Batch(NamedTuple):
    images: Tensor
    """RGB from 0 to 1, of shape (N, 3, H, W)."""
    labels: Tensor
    rng_keys: Tensor
    """(N,) int64: the key of every random value about a sample. See `runtime.random_values`."""
    frames: Frames | None = None
    """None where the images are whole frames."""
    source_indices: Tensor | None = None
    """(N,) int64: the data source of each sample, in training."""
    teacher_targets: TeacherTargets | None = None
    features: tuple[Tensor, ...] | None = None
    """The frozen backbone's output, where it is cached. It then replaces `images`."""

    def get_frames(self) -> Frames:
        if self.frames:
            return self.frames
        count, _, height, width = self.images.shape
        images = F.interpolate(self.images, THUMBNAIL, mode="nearest-exact")
        windows = (torch.arange(4, device=images.device) // 2).float().expand(count, 4)
        return Frames(
            images, subsample_labels(self.labels), windows, images.new_full([count], width / height)
        )

    def select_rows(self, indices: Sequence[int] | Tensor) -> "Batch":
        rows = to_device(torch.as_tensor(indices), self.images.device)
        return tree_map_only(Tensor, lambda tensor: tensor[rows], self)


def subsample_labels(labels: Tensor) -> Tensor:
    """`labels` (N, H, W) at the size `THUMBNAIL`, by nearest-neighbour sampling, as int64."""
    rows, columns = (
        torch.arange(side, 2 * count * side, 2 * side, device=labels.device) // (2 * count)
        for side, count in zip(labels.shape[1:], THUMBNAIL, strict=True)
    )
    return labels.index_select(1, rows).gather(2, columns.expand(len(labels), *THUMBNAIL)).long()


def to_tensor(pixels: Pixels, device: torch.device | None = None) -> Tensor:
    """Bytes of shape (N, H, W, 3) as channels-last floats of shape (N, 3, H, W)."""
    return to_device(torch.from_numpy(pixels), device).permute(0, 3, 1, 2) / 255


def to_bytes(images: Tensor) -> Pixels:
    """The reverse of `to_tensor`."""
    # A CPU converts float32 to uint8 four times as fast by way of int16.
    return (images * 255).round_().short().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def brightness(x: Tensor) -> Tensor:
    return 0.3 * x[:, :1] + 0.59 * x[:, 1:2] + 0.11 * x[:, 2:]
