"""A loaded model, which turns an image of any size into a mask.

PyTorch is imported only by what returns a tensor, so that an exported file runs without it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from ulda.data.classes import Class
from ulda.errors import UldaError
from ulda.inference.sizing import Size, Sizing
from ulda.inference.tiles import Tile, tiles_of
from ulda.io.depth import check_bit_depth
from ulda.io.files import PathLike
from ulda.io.images import ImageLike, Pixels, read_image
from ulda.models.config import ModelConfig
from ulda.runtime.progress import Progress

if TYPE_CHECKING:
    from torch import Tensor

    from ulda.models.backbone import Edits

Shared = dict[Hashable, Any]
"""Features of one batch, kept so that models with the same backbone compute them once."""


class Model:
    frames_at_once = 1
    """How many threads should call `mask` to keep the processor busy."""

    def __init__(self, name: str, config: ModelConfig, progress: Progress) -> None:
        self.name, self.config, self.progress = name, config, progress
        self.sizing = Sizing.of(config)
        self._explained: set[str] = set()

    def __str__(self) -> str:
        return self.name

    @property
    def classes(self) -> tuple[Class, ...]:
        """In the order of the indices that `predict` returns."""
        return self.config.classes

    @property
    def head(self) -> str:
        return self.config.heads[0]

    def arithmetic(self) -> str:
        """What decides its masks and is not in its config."""
        raise NotImplementedError

    def predict(self, image: ImageLike, *, bit_depth: int | None = None) -> Pixels:
        """Class indices (height, width) for a path, a PIL image or an RGB uint8 array.

        `bit_depth` says how many bits of a 16-bit image are used.
        """
        check_bit_depth(bit_depth)
        return self.mask(read_image(image, bit_depth))

    def mask(self, pixels: Pixels) -> Pixels:
        return self.labels(pixels).cpu().numpy()

    def labels(
        self, pixels: Pixels, shared: Shared | None = None, edits: Edits | None = None
    ) -> Tensor:
        """Class indices as bytes, on the model's device."""
        labels, logit_sum = self.predict_batch(pixels[None], shared, edits)
        self.require_finite(logit_sum)
        return labels[0]

    def predict_batch(
        self, images: Pixels, shared: Shared | None = None, edits: Edits | None = None
    ) -> tuple[Tensor, Tensor]:
        """Labels (N, H, W) for `images` (N, H, W, 3), and the sum of their logits.

        Both stay on the model's device. The caller passes the sum to `require_finite`, which
        synchronises with the device.
        """
        from ulda.inference.decisions import argmax

        return self._decode_tiles(argmax, images, shared, edits)

    def confident(self, pixels: Pixels, shared: Shared | None = None) -> tuple[Tensor, Tensor]:
        """The labels, and the probability that the model gives to each, from 0 to 255."""
        from ulda.inference.decisions import argmax_and_probability

        def decide(logits: Tensor, size: Size) -> Tensor:
            return argmax_and_probability(logits, self.probabilities(logits), size)

        (labels, probability), logit_sum = self._decode_tiles(decide, pixels[None], shared, None)
        self.require_finite(logit_sum)
        return labels[0], probability[0]

    def probabilities(self, logits: Tensor) -> Tensor:
        """An imported network may give them itself, in place of logits."""
        from torch.nn.functional import normalize

        given = self.config.probed.probabilities
        return normalize(logits.clamp(min=0), p=1) if given else logits.softmax(1)

    def _decode_tiles(
        self,
        decode: Callable[[Tensor, Size], Tensor],
        images: Pixels,
        shared: Shared | None,
        edits: Edits | None,
    ) -> tuple[Tensor, Tensor]:
        """`decode` of each tile's logits, pasted together, and the sum of all the logits."""
        tiles, output, logit_sums = self.tiles(images[0]), None, []
        for tile in tiles:
            crops = tile.of(images)
            logits = self.compute_batch_logits(
                crops, tile.size, shared if len(tiles) == 1 else None, edits
            )
            logit_sums.append(logits.sum())
            decoded = decode(logits, crops.shape[1:3])
            if len(tiles) == 1:
                return decoded, logit_sums[0]
            if output is None:
                output = decoded.new_empty(*decoded.shape[:-2], *images.shape[1:3])
            tile.paste(decoded, output)
        assert output is not None
        return output, sum(logit_sums[1:], logit_sums[0])

    def require_finite(self, logits: Any) -> None:
        if not math.isfinite(logits.sum()):
            raise UldaError(f"{self.name} gave logits that are not finite. Try --precision 32.")

    def tiles(self, pixels: Pixels) -> list[Tile]:
        """The parts in which it sees an image: one, unless the image is too large."""
        own = pixels.shape[0], pixels.shape[1]
        tiles = tiles_of(self.sizing, own)
        self._explain(own, self.sizing.working_size(*own), len(tiles) == 1)
        return tiles

    def _explain(self, own: Size, working: Size, whole: bool) -> None:
        """Say, once for each way, what is done with an image that is not taken as it is."""
        if self.sizing.input_size:
            way = "That is its input size."
        elif self.sizing.mosaic:
            way = "It is taken for a mosaic, whose objects are as large as in training."
        else:
            way = (
                "It is taken for a camera frame, like those of training. "
                "If it is a mosaic of such frames, or a part of one, pass --mosaic."
            )
        if (own != working or not whole) and way not in self._explained:
            self._explained.add(way)
            self.progress.say(
                f"{self.name} sees an image of {own[1]}x{own[0]} at {working[1]}x{working[0]}"
                f"{'' if whole else ', in tiles'}. {way}"
            )

    def logits(self, pixels: Pixels) -> Tensor:
        """Of shape (1, classes, height, width), for an image that needs no tiles."""
        from ulda.models.ops import resize

        size = self.sizing.working_size(*pixels.shape[:2])
        return resize(self.coarse_logits(pixels, size), pixels.shape[:2])

    def compute_batch_logits(
        self, images: Pixels, size: Size, shared: Shared | None = None, edits: Edits | None = None
    ) -> Tensor:
        """`coarse_logits` for `images` of shape (N, H, W, 3). This default runs them one by one."""
        import torch

        if len(images) == 1:
            return self.coarse_logits(images[0], size, shared, edits)
        return torch.cat([self.coarse_logits(image, size, None, edits) for image in images])

    def coarse_logits(
        self, pixels: Pixels, size: Size, shared: Shared | None = None, edits: Edits | None = None
    ) -> Tensor:
        """Logits at any resolution, for pixels that the network is to see at `size`."""
        raise NotImplementedError


ModelLike = PathLike | Model
"""A model folder, Hub id or exported file, or what `load` or `wrap` returned."""
