"""Passing over frames that show what a recent one did, as when the vehicle stands still."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch.nn.functional as F
from PIL import Image

from ulda.data import batch
from ulda.data.borders import find_border
from ulda.io.images import Pixels

THUMBNAIL = (32, 24)
REMEMBERED = 256
_LEAST_CONTRAST = 2
"""In grey levels, so that the noise of a blank frame does not count as content."""


def _compute_thumbnail(pixels: Pixels) -> np.ndarray:
    grey = Image.fromarray(pixels).convert("F").resize(THUMBNAIL, Image.Resampling.BOX)
    return np.asarray(grey).ravel()


def _normalize(values: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    """Each row without its exposure and contrast, both measured over the included cells."""
    mean = values.mean(-1, keepdims=True, where=is_included)
    deviation = values.std(-1, keepdims=True, where=is_included)
    return np.asarray((values - mean) / (deviation + _LEAST_CONTRAST))


def find_border_cells(pixels: Pixels) -> np.ndarray:
    """Whether each cell of the thumbnail touches the frame's black border."""
    small = Image.fromarray(pixels).resize(batch.THUMBNAIL[::-1], Image.Resampling.NEAREST)
    border = find_border(batch.to_tensor(np.array(small)[None]))
    cells = F.adaptive_max_pool2d(F.max_pool2d(border, 3, 1, 1), THUMBNAIL[::-1])
    # With every cell excluded, there would be nothing to compare.
    return np.asarray((cells > cells.min()).flatten().numpy())


def compute_signature(pixels: Pixels) -> np.ndarray:
    """Two rows of cells: the grey thumbnail, and 1 where a cell touches the black border."""
    return np.stack([_compute_thumbnail(pixels), find_border_cells(pixels)])


def compare_signatures(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The root mean square difference of each broadcast pair, relative to the frames' contrast.

    Exposure does not count, nor do the cells that are border in both frames of a pair.
    """
    pair = np.broadcast_arrays(first, second)
    is_included = pair[0][..., 1, :] * pair[1][..., 1, :] == 0
    first, second = (_normalize(signatures[..., 0, :], is_included) for signatures in pair)
    return np.asarray(np.sqrt(np.square(first - second).mean(-1, where=is_included)))


def distinct(frames: Iterable[Pixels], difference: float) -> Iterator[Pixels]:
    """The frames that differ from every recent one by this fraction of their own contrast."""
    recent: deque[np.ndarray] = deque(maxlen=REMEMBERED)
    for pixels in frames:
        signature = compute_signature(pixels)
        if not recent or compare_signatures(np.array(recent), signature).min() >= difference:
            recent.append(signature)
            yield pixels
