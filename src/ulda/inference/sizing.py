"""The sizes at which a model looks at an image.

Sizes are reckoned in whole numbers and with no branch on them, so an exported graph finds the same.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from importlib import import_module
from numbers import Integral
from typing import Any

from ulda.models.config import InputSize, ModelConfig

SMALLEST_SIDE = 32
MOST_ENLARGED = 4
MOST_LOGITS = 400_000_000

Size = tuple[Any, Any]
"""Height and width, which are symbols while a graph is exported."""


@dataclass(frozen=True)
class Sizing:
    scale: float
    """The size at which training saw its frames, relative to their own."""
    side: int
    """The shorter side that they then had, or 0 if that is not known."""
    enlarge_to: int
    mosaic: bool
    """Whether an image's size says how much it shows, and not how sharp its camera is."""
    input_size: InputSize | None
    """The size that the network demands, which then decides alone."""
    scales: tuple[float, ...]
    """Relative to the working size."""
    multiple: int
    """Sides are rounded to this. A backbone drops the rest, which shifts its features."""
    tile: int
    """A working image with more pixels than a square of this side is cut into such squares."""

    @classmethod
    def of(cls, config: ModelConfig) -> "Sizing":
        scales, side = config.scales, config.least_side
        if config.small_side and (config.mosaic or side >= config.small_side):
            scales = tuple(scale for scale in scales if scale <= 1)
        tile = min(config.tile / max(scales), (MOST_LOGITS / len(config.classes)) ** 0.5)
        return cls(
            config.scale,
            side,
            0 if config.is_imported else side,  # a user's may know smaller frames too
            config.mosaic or not side,
            config.input_size,
            scales,
            config.size_multiple,
            int(tile),
        )

    @property
    def keeps_size(self) -> bool:
        return self.mosaic and self.scale == 1 and not self.input_size

    @property
    def antialias(self) -> bool:
        return not self.input_size or self.input_size.antialias

    def in_graph(self) -> "Sizing":
        """A graph cannot tell a tile from a frame, so it enlarges nothing of a tile's size."""
        return (
            replace(self, enlarge_to=min(self.enlarge_to, self.tile // 2))
            if self.scale <= 1
            else self
        )

    def working_size(self, height: Any, width: Any) -> Size:
        """A frame within an eighth of the training frames' size stays as it is."""
        if self.keeps_size:
            return height, width
        if self.input_size:
            return _demanded(self.input_size, height, width)
        shorter = sym_min(height, width)
        if not self.mosaic:
            large = sym_min(1, 8 * shorter // (9 * self.side + 1))
            small = sym_min(1, 7 * self.enlarge_to // (8 * shorter + 1))
            enlarged = sym_min(self.enlarge_to, MOST_ENLARGED * shorter)
            target = shorter + large * (self.side - shorter) + small * (enlarged - shorter)
        else:
            target = sym_max(_times(shorter, self.scale), sym_min(shorter, max(1, self.side)))
        return (height * target + shorter // 2) // shorter, (
            width * target + shorter // 2
        ) // shorter

    def view_size(self, scale: float, height: Any, width: Any) -> Size:
        """Of a working image at one of the scales."""
        cells = (_times(_times(side, scale), 1 / self.multiple) for side in (height, width))
        down, across = (sym_max(count * self.multiple, SMALLEST_SIDE) for count in cells)
        return down, across


def sym_min(a: Any, b: Any) -> Any:
    """Symbols are PyTorch's, so it is loaded if there are any."""
    return min(a, b) if _are_numbers(a, b) else import_module("torch").sym_min(a, b)


def sym_max(a: Any, b: Any) -> Any:
    return max(a, b) if _are_numbers(a, b) else import_module("torch").sym_max(a, b)


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, Integral) for value in values)


def _times(side: int, scale: float) -> int:
    over, under = Fraction(scale).limit_denominator(1000).as_integer_ratio()
    return (side * over + under // 2) // under


def _demanded(size: InputSize, height: Any, width: Any) -> Size:
    sides: list[Any] = [size.height, size.width]
    if size.keep_shape:  # as the image processors of transformers round
        shorter, longer = sym_min(height, width), sym_max(height, width)
        least, most = min(sides), max(sides)
        sides = [
            sym_min(n * least // shorter, (n * most + longer // 2) // longer)
            for n in (height, width)
        ]
    down, across = (
        sym_max(1, (n + size.multiple - 1) // size.multiple) * size.multiple for n in sides
    )
    return down, across
