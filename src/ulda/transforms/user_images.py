"""A user's image or batch as RGB floats, and back in its own type, layout and dtype."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ulda.data.batch import brightness
from ulda.errors import UldaError

_MAX_VALUES = {torch.uint8: 255, torch.uint16: 65535}
_DIRECT_PIL_MODES = ("RGB", "RGBA", "L", "I;16")
_RANGE_TOLERANCE = 0.01


class UserImage:
    """A PIL image, an array ([N,] H, W, C) or a tensor (..., C, H, W), with 1, 3 or 4 channels.

    A grey image may lack the channel axis. A fourth channel is alpha, and is kept as it is.
    """

    def __init__(self, image: Any) -> None:
        self.original = image
        if isinstance(image, Image.Image):
            if image.mode in ("I", "F"):
                raise UldaError(f"The image has PIL's mode {image.mode}. Convert it to RGB or L.")
            image = np.array(image if image.mode in _DIRECT_PIL_MODES else image.convert("RGB"))
        self._is_array, self._shape = isinstance(image, np.ndarray), tuple(image.shape)
        pixels = _convert_array(image) if self._is_array else image.detach().as_subclass(Tensor)
        if pixels.ndim == 2:
            pixels = pixels[None]
        elif self._is_array and pixels.ndim > 2:
            pixels = pixels.movedim(-1, -3)
        is_supported = pixels.is_floating_point() or pixels.dtype in _MAX_VALUES
        if not (
            is_supported and pixels.ndim > 2 and pixels.shape[-3] in (1, 3, 4) and pixels.numel()
        ):
            layout = "(H, W, 3)" if self._is_array else "(3, H, W)"
            raise UldaError(
                f"The image is {image.dtype} of shape {self._shape}. Pass RGB as {layout}, or grey "
                "with 1 channel, as uint8 or as floats from 0 to 1. A batch adds a first axis."
            )
        self.pixels = pixels.reshape(-1, *pixels.shape[-3:])
        """(N, C, H, W), in the original dtype."""
        if pixels.is_floating_point():
            low, high = torch.stack(pixels.aminmax()).tolist()
            if not -_RANGE_TOLERANCE <= low <= high <= 1 + _RANGE_TOLERANCE:
                raise UldaError(
                    f"The image is {image.dtype} with values from {low:.3g} to {high:.3g}. "
                    "Pass uint8, or floats from 0 to 1, before normalising."
                )

    def to_rgb(self, rows: Tensor | slice) -> Tensor:
        """float32 from 0 to 1, of shape (rows, 3, H, W)."""
        max_value = _MAX_VALUES.get(self.pixels.dtype)
        pixels = self.pixels[rows, :3].float()
        return (pixels / max_value if max_value else pixels.clamp(0, 1)).expand(-1, 3, -1, -1)

    def replace_rows(self, rows: Tensor | slice, rgb: Tensor) -> Any:
        """A copy of the original, with `rgb` in the given rows."""
        values = brightness(rgb) if self.pixels.shape[1] == 1 else rgb
        if max_value := _MAX_VALUES.get(self.pixels.dtype):
            values = (values * max_value).round_()
        pixels = self.pixels.clone()
        pixels[rows, :3] = values.to(pixels.dtype)
        if not self._is_array:
            tensor, original_type = pixels.reshape(self._shape), type(self.original)
            return (
                tensor if original_type is torch.nn.Parameter else tensor.as_subclass(original_type)
            )
        array = pixels.movedim(1, -1).reshape(self._shape).contiguous().numpy()
        return Image.fromarray(array) if isinstance(self.original, Image.Image) else array


def _convert_array(array: np.ndarray) -> Tensor:
    if array.dtype.kind not in "biuf":
        raise UldaError(f"The image array has the dtype {array.dtype}. Pass uint8 or floats.")
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
