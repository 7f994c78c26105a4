"""Cutting an image into the overlapping parts that a network can take."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from ulda.inference.sizing import Size, Sizing
from ulda.io.images import Pixels


class Tile(NamedTuple):
    seen: Sequence[slice]
    """The rows and columns of the image that it shows."""
    own: Sequence[slice]
    """Those of them that it decides."""
    size: Size
    """At which the network sees it."""

    def of(self, pixels: Pixels) -> Pixels:
        """Of one image, or of each image of a batch."""
        rows, columns = self.seen
        return np.ascontiguousarray(pixels[..., rows, columns, :])

    def paste(self, result: Any, whole: Any) -> None:
        """Both are arrays or tensors, with rows and columns last."""
        spans = zip(self.own, self.seen, strict=True)
        inner = (slice(own.start - seen.start, own.stop - seen.start) for own, seen in spans)
        whole[..., *self.own] = result[..., *inner]


def _spans(length: int, side: int) -> list[tuple[slice, slice]]:
    """Along one axis, what each tile sees and the part of that which it decides."""
    margin = side // 16
    count = 1 if length <= side else math.ceil(length / (side - 2 * margin))
    edges = [length * n // count for n in range(count + 1)]
    return [
        (slice(max(0, a - margin), min(length, b + margin)), slice(a, b))
        for a, b in pairwise(edges)
    ]


def tiles_of(sizing: Sizing, image: Size) -> list[Tile]:
    """The working size is decided for the image, so every tile is resized by one factor."""
    (height, width), (down, across) = image, sizing.working_size(*image)
    whole = down * across <= sizing.tile**2 or sizing.input_size is not None
    side = max(image) if whole else max(1, sizing.tile * height // down)
    return [
        Tile(
            (y, x),
            (own_y, own_x),
            (round((y.stop - y.start) * down / height), round((x.stop - x.start) * across / width)),
        )
        for (y, own_y), (x, own_x) in product(_spans(height, side), _spans(width, side))
    ]
