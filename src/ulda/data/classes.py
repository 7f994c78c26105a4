"""Classes, their colours, and matching two lists of them by name."""

import colorsys
import unicodedata
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ulda.errors import UldaError, listed

IGNORE = 255
MAX_CLASSES = 255

Byte = Annotated[int, Field(ge=0, le=255)]
Color = tuple[Byte, Byte, Byte]


def normalised(text: str) -> str:
    """One spelling for accents, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", text)


class Class(BaseModel):
    """A class as a model knows it: `text` is what CLIP is told, `color` is for pictures."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    name: str = Field(min_length=1)
    text: str
    color: Color


def default_color(index: int) -> Color:
    """Hues a golden angle apart, so that neighbours in the list differ."""
    red, green, blue = colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.8, (0.95, 0.7)[index // 3 % 2])
    return round(255 * red), round(255 * green), round(255 * blue)


def positions(
    model_classes: Sequence[Class], data_classes: Sequence[Class], model: str, data: str
) -> list[int]:
    """For each of the model's classes, its index among the data set's."""
    ours, theirs = [c.name for c in model_classes], [c.name for c in data_classes]
    if set(ours) != set(theirs):
        raise UldaError(
            f"The classes of {model} and {data} differ. "
            f"Only in the model: {listed((n for n in ours if n not in theirs), 30) or 'none'}. "
            f"Only in the data: {listed((n for n in theirs if n not in ours), 30) or 'none'}. "
            "In the data's YAML file, use the model's names: merge classes by listing their "
            "values under one name, move a value to 'ignore' to drop it, and give a class that "
            "the data lacks 'values: []'. For FORMAT:FOLDER data, "
            "'ulda check DATA --describe FILE.yaml' writes that file."
        )
    return [theirs.index(name) for name in ours]


# Name, label ID and colour, in train-ID order.
_CITYSCAPES: list[tuple[str, int, Color]] = [
    ("road", 7, (128, 64, 128)),
    ("sidewalk", 8, (244, 35, 232)),
    ("building", 11, (70, 70, 70)),
    ("wall", 12, (102, 102, 156)),
    ("fence", 13, (190, 153, 153)),
    ("pole", 17, (153, 153, 153)),
    ("traffic light", 19, (250, 170, 30)),
    ("traffic sign", 20, (220, 220, 0)),
    ("vegetation", 21, (107, 142, 35)),
    ("terrain", 22, (152, 251, 152)),
    ("sky", 23, (70, 130, 180)),
    ("person", 24, (220, 20, 60)),
    ("rider", 25, (255, 0, 0)),
    ("car", 26, (0, 0, 142)),
    ("truck", 27, (0, 0, 70)),
    ("bus", 28, (0, 60, 100)),
    ("train", 31, (0, 80, 100)),
    ("motorcycle", 32, (0, 0, 230)),
    ("bicycle", 33, (119, 11, 32)),
]
CITYSCAPES_CLASSES = tuple(
    Class(name=name, text=name, color=color) for name, _, color in _CITYSCAPES
)
CITYSCAPES_LABEL_IDS = tuple(label_id for _, label_id, _ in _CITYSCAPES)
