"""Random crops. Each depends only on the seed and on its number in the run.

The host chooses each crop's window. The device resamples all of a batch's windows in one call.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import batched, chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ulda.data.batch import THUMBNAIL, Batch, Frames
from ulda.data.classes import IGNORE
from ulda.data.frame_cache import CachedFrame, FrameCache
from ulda.errors import UldaError
from ulda.io.images import Pixels
from ulda.runtime.devices import to_device
from ulda.runtime.prefetch import THREADS, prefetched
from ulda.runtime.seeding import keyed

ANCHOR_COUNT = 256
_CANDIDATE_COUNT = 8
"""Uniform windows that are tried before one is centred on an anchor."""
_PADDING_COLOR = (123, 117, 104)  # about the mean colour that backbones subtract


class FrameReader(Protocol):
    @property
    def name(self) -> str: ...
    def __len__(self) -> int: ...
    def read(self, index: int) -> tuple[np.ndarray, ...]:
        """An image and its class indices, then any maps (C, h, w) that cover the frame."""


class CropPlan(NamedTuple):
    cache_key: Hashable
    frame: CachedFrame
    pixels: Tensor
    """(h, w, 4): the window's RGB and class indices."""
    geometry: list[float]
    """The columns of `CropWindows.geometry`."""
    rng_key: int


class CropWindows(NamedTuple):
    """What a batch is cut from, with shapes that depend only on the settings."""

    pixels: Tensor
    """(N, H, W, 4) uint8: each window, in the top left corner."""
    thumbnails: Tensor
    geometry: Tensor
    """(N, 10): `Frames.windows`, the frame's aspect ratio, 1 if the crop is mirrored, the window's
    width and height, and the width and height that it covers in the crop."""
    rng_keys: Tensor


@dataclass(frozen=True, eq=False)
class Crops:
    split: FrameReader
    seed: int
    size: tuple[int, int]
    """Width and height."""
    zoom: tuple[float, float] = (1, 1)
    class_centred: float = 0
    """The fraction of crops centred on a uniformly chosen class, which favours rare ones."""
    flip: bool = True
    side: int = 0
    stretch: float = 1
    """As a `Source`'s, and applied before the zoom."""
    working_zoom: float | None = None
    """Frames are reduced to this zoom when they are decoded. By default, the largest."""
    cache: FrameCache = field(default_factory=FrameCache)

    def batches(
        self, numbers: Iterable[int], batch_size: int, device: torch.device
    ) -> Iterator[Batch]:
        plans = prefetched(self.plan_crop, numbers, ahead=2 * max(batch_size, THREADS))
        for group in batched(plans, batch_size):
            yield cut_crops(self.stage_windows(group, device), self.size)

    def plan_crop(self, number: int) -> CropPlan:
        """Choose a window that has labels. Each epoch visits every frame once."""
        frame_count, rng_key = len(self.split), keyed(self.seed, "crop", number)
        rng = np.random.default_rng(rng_key)
        first = _shuffle_epoch(self.seed, number // frame_count, frame_count)[number % frame_count]
        for index in map(int, chain([first], _iterate_substitutes(frame_count, rng))):
            cache_key = (self._cache_token, index)
            frame = self.cache.load_frame(cache_key, partial(self._decode_frame, index))
            if len(frame.anchors):
                return CropPlan(cache_key, frame, *self._choose_window(frame, rng), rng_key)
        raise UldaError(f"Every pixel of the split '{self.split.name}' is ignored. Check 'ignore'.")

    def stage_windows(self, plans: Sequence[CropPlan], device: torch.device) -> CropWindows:
        """Copy the windows to the device, and offer their frames to the cache."""
        width, height = self._max_window_size
        pixels = torch.zeros(len(plans), height, width, 4, dtype=torch.uint8, device=device)
        for row, plan in zip(pixels, plans, strict=True):
            self.cache.store_frame(plan.cache_key, plan.frame)
            row[: len(plan.pixels), : plan.pixels.shape[1]].copy_(to_device(plan.pixels, device))
        return CropWindows(
            pixels,
            torch.stack([to_device(plan.frame.arrays[1], device) for plan in plans]),
            to_device(torch.tensor([plan.geometry for plan in plans]), device),
            to_device(torch.tensor([plan.rng_key for plan in plans]), device),
        )

    @cached_property
    def _cache_token(self) -> Hashable:
        self.cache.readers.append(self.split)
        return id(self.split), self.side, self.stretch, self.working_zoom or self.zoom[1]

    @cached_property
    def _max_window_size(self) -> list[int]:
        reduction = (self.working_zoom or self.zoom[1]) / self.zoom[0]
        return [math.ceil(side * reduction) for side in self.size]

    def _compute_base_zoom(self, frame_size: np.ndarray) -> np.ndarray:
        return np.array([self.stretch, 1]) * (self.side / frame_size.min() if self.side else 1)

    def _decode_frame(self, index: int) -> CachedFrame:
        """Its arrays: the pixels, the thumbnail, and the reader's maps."""
        image, mask, *maps = self.split.read(index)
        full_size = np.array(mask.shape[::-1])
        factors = self._compute_base_zoom(full_size) * (self.working_zoom or self.zoom[1])
        size = np.clip(np.round(full_size * factors), 1, full_size).astype(int).tolist()
        pil_image = Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)
        pil_image.putalpha(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        pixels = np.array(pil_image)
        thumbnail = np.array(pil_image.resize(THUMBNAIL[::-1], Image.Resampling.NEAREST))
        anchors = _sample_anchors(pixels[..., 3], np.random.default_rng(index))
        arrays = tuple(map(torch.from_numpy, (pixels, thumbnail, *maps)))
        return CachedFrame(arrays, anchors, full_size)

    def _choose_window(
        self, frame: CachedFrame, rng: np.random.Generator
    ) -> tuple[Tensor, list[float]]:
        pixels, size = frame.arrays[0], np.array(self.size)
        frame_size = np.array([pixels.shape[1], pixels.shape[0]])
        base_zoom = self._compute_base_zoom(frame.full_size) * frame.full_size / frame_size
        zoom = math.exp(rng.uniform(math.log(self.zoom[0]), math.log(self.zoom[1])))
        # Zoom out no further than fills the crop; only a frame that is too small is padded.
        zooms = base_zoom * max(zoom, min((size / frame_size / base_zoom).max(), self.zoom[1]))
        limit = np.minimum(frame_size, self._max_window_size)
        window = np.round(size / zooms).astype(int).clip(1, limit)
        covered = np.where(window < frame_size, size, np.round(window * zooms).clip(1, size))

        corners = rng.integers(frame_size - window + 1, size=(_CANDIDATE_COUNT, 1, 2))
        offsets = frame.anchors - corners
        has_labels = ((offsets >= 0) & (offsets < window)).all(2).any(1)
        if rng.random() >= self.class_centred and has_labels.any():
            corner = corners[has_labels.argmax(), 0]
        else:
            anchor = frame.anchors[rng.integers(len(frame.anchors))]
            corner = (anchor - rng.integers(window)).clip(0, frame_size - window)

        edges = np.array([corner, corner + window * size / covered]) / frame_size
        if is_mirrored := self.flip and rng.random() < 0.5:
            edges[:, 0] = 1 - edges[::-1, 0]
        aspect = frame.full_size[0] / frame.full_size[1]
        geometry = [*edges.ravel(), aspect, is_mirrored, *window, *covered]
        (left, top), (right, bottom) = corner.tolist(), (corner + window).tolist()
        view = pixels[top:bottom, left:right]
        return view.contiguous() if view.is_cpu else view, list(map(float, geometry))


def cut_crops(windows: CropWindows, size: tuple[int, int]) -> Batch:
    """Resample each window to `size`, a width and a height. A pure function of tensors."""
    geometry, device = windows.geometry, windows.pixels.device
    is_mirrored = geometry[:, 5:6] > 0
    coordinates, is_inside = [], []
    for axis, length in enumerate(size):
        window, covered = geometry[:, 6 + axis, None], geometry[:, 8 + axis, None]
        centres = (torch.arange(length, device=device) + 0.5).expand(len(geometry), -1)
        if axis == 0:
            centres = torch.where(is_mirrored, length - centres, centres)
        positions = (centres * window / covered).clamp(min=0.5).minimum(window - 0.5)
        coordinates.append(2 * positions / windows.pixels.shape[2 - axis] - 1)
        is_inside.append(centres < covered)
    x, y = torch.broadcast_tensors(coordinates[0][:, None], coordinates[1][:, :, None])
    grid, is_valid = torch.stack([x, y], -1), is_inside[0][:, None] & is_inside[1][:, :, None]

    channels = windows.pixels.permute(0, 3, 1, 2).float()
    images = F.grid_sample(channels[:, :3], grid, align_corners=False).round_()
    labels = F.grid_sample(channels[:, 3:], grid, mode="nearest", align_corners=False)[:, 0]
    padding = torch.stack([images.new_full((1, 1), value) for value in _PADDING_COLOR])
    images = torch.where(is_valid[:, None], images, padding) / 255

    thumbnails = windows.thumbnails
    thumbnails = torch.where(is_mirrored[..., None, None], thumbnails.flip(2), thumbnails)
    frames = Frames(
        thumbnails[..., :3].permute(0, 3, 1, 2) / 255,
        thumbnails[..., 3].long(),
        geometry[:, :4],
        geometry[:, 4],
    )
    return Batch(
        images.contiguous(memory_format=torch.channels_last),
        labels.masked_fill_(~is_valid, IGNORE).long(),
        windows.rng_keys,
        frames,
    )


def cut_map(frame_map: Tensor, geometry: Tensor, size: Sequence[int]) -> Tensor:
    """One crop's window of a map (C, h, w) of its frame, at `size`. It is 0 outside the frame."""
    y, x = ((torch.arange(count, device=geometry.device) + 0.5) / count for count in size)
    cells = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    grid = 2 * torch.lerp(geometry[:2], geometry[2:4], cells)[None] - 1
    grid[..., 0] *= 1 - 2 * geometry[5]
    values = to_device(frame_map, geometry.device)[None].float()
    sampled = F.grid_sample(values, grid, padding_mode="border", align_corners=False)
    return sampled[0] * (grid.abs().amax(-1) <= 1)


def _sample_anchors(mask: Pixels, rng: np.random.Generator) -> np.ndarray:
    """From a subgrid of a large mask, unless that misses a class."""
    classes = np.flatnonzero(Image.fromarray(mask).histogram()[:IGNORE])
    stride = max(1, math.isqrt(mask.size // 2**16))
    subgrid, anchors = np.ascontiguousarray(mask[::stride, ::stride]), []
    for label in classes.tolist():
        for grid, step in ((subgrid, stride), (mask, 1)):
            if len(indices := np.flatnonzero(grid == label)):
                chosen = indices[rng.integers(len(indices), size=ANCHOR_COUNT // len(classes))]
                anchors.append(step * np.stack(np.unravel_index(chosen, grid.shape)[::-1], 1))
                break
    return np.concatenate(anchors or [np.empty((0, 2), int)]).astype(np.int32)


@lru_cache(maxsize=16)
def _shuffle_epoch(seed: int, epoch: int, frame_count: int) -> np.ndarray:
    return np.random.default_rng(keyed(seed, "epoch", epoch)).permutation(frame_count)


def _iterate_substitutes(frame_count: int, rng: np.random.Generator) -> Iterator[int]:
    """For a frame with no labelled pixel. They are shuffled only if one is needed."""
    yield from rng.permutation(frame_count)
