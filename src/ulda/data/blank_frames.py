"""Detecting frames that show no scene: black, uniform, or sensor noise alone."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ulda.data.duplicates import find_border_cells
from ulda.io.images import Pixels

THUMBNAIL_SIZE = (32, 24)
MIN_CONTRAST = 0.3
"""In 8-bit levels of the thumbnail, in which noise has mostly averaged out."""
MIN_RELATIVE_CONTRAST = 0.004
"""Of the mean level, since the fit of a vignette leaves a residual in proportion to it."""
MIN_CORRELATION = 0.3
HIGH_CONTRAST, MIN_CORRELATION_AT_HIGH_CONTRAST = 8, 0.12
"""Noise keeps this contrast only in a tiny frame. Thin poles lower a scene's correlation."""
_CLIPPED_PERCENT = 4
"""Of cells at each end of the range, so that a time stamp or a hot pixel is not a scene."""


def make_thumbnail(pixels: Pixels) -> NDArray[np.float32]:
    """Cell means of shape (3, 24, 32). They are not rounded, so a very dark scene survives."""
    channels = Image.fromarray(pixels).split()
    planes = [c.convert("F").resize(THUMBNAIL_SIZE, Image.Resampling.BOX) for c in channels]
    return np.stack([np.asarray(plane) for plane in planes])


@cache
def _get_shading_basis() -> NDArray[np.float64]:
    """Orthonormal columns that span the gradients and vignettes over a thumbnail."""
    axes = (np.linspace(-1, 1, side) for side in THUMBNAIL_SIZE)
    x, y = (axis.ravel() for axis in np.meshgrid(*axes))
    surfaces = [x**0, x, y, x * x, x * y, y * y, x**4, (x * y) ** 2, y**4]
    return np.linalg.qr(np.stack(surfaces, 1))[0]


def _clip_outliers(cells: np.ndarray) -> np.ndarray:
    bounds = np.percentile(cells, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT], 1, keepdims=True)
    return cells.clip(*bounds)


def measure_structure(thumbnail: NDArray[np.float32]) -> tuple[float, float]:
    """The contrast, and the correlation of adjacent cells, after subtracting any vignette.

    The correlation is the lower of the two axes', since row noise is correlated along one.
    """
    cells, basis = _clip_outliers(thumbnail.reshape(3, -1)), _get_shading_basis()
    residual = _clip_outliers(cells - cells @ basis @ basis.T).reshape(thumbnail.shape)
    variance = float(np.square(residual).mean())
    difference = max(float(np.square(np.diff(residual, axis=axis)).mean()) for axis in (1, 2))
    return variance**0.5, 1 - difference / (2 * variance) if variance else 0


def is_blank(pixels: Pixels) -> bool:
    """Independent of brightness: adjacent cells of a scene are correlated, and of noise are not."""
    thumbnail = make_thumbnail(pixels)
    # The edge of a black border would outweigh a scene of low contrast.
    is_border = find_border_cells(pixels).reshape(thumbnail.shape[1:])
    thumbnail[:, is_border] = thumbnail[:, ~is_border].mean(1, keepdims=True)
    contrast, correlation = measure_structure(thumbnail)
    if contrast >= HIGH_CONTRAST:
        return correlation < MIN_CORRELATION_AT_HIGH_CONTRAST
    min_contrast = max(MIN_CONTRAST, MIN_RELATIVE_CONTRAST * float(thumbnail.mean()))
    return contrast < min_contrast or correlation < MIN_CORRELATION
