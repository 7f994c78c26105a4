"""What the formats of drawn shapes share: coordinates, stated sizes and an empty canvas."""

from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ulda.data.masks import BACKGROUND, Encoding
from ulda.errors import UldaError, explained
from ulda.io.images import Size

REACH = 10
"""How far a point may lie from the origin, in lengths of the image's longer side."""

Side = Annotated[int | None, BeforeValidator(lambda raw: raw or None)]
"""A stated width or height. Tools write null, 0 or nothing for one that they never learnt."""


class Record(BaseModel):
    """Part of a tool's JSON file. Numbers may be written as text, and the reverse."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, content: object, kind: str, what: object) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise UldaError(f"{what} is not a valid {kind}: {explained(error)}.") from error


def canvas(size: Size, encoding: Encoding, path: Path) -> Image.Image:
    return Image.new("L", size, encoding.index(BACKGROUND, path))


def area(points: np.ndarray) -> float:
    x, y = points.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def check_size(stated: tuple[int | None, int | None], size: Size, what: object) -> None:
    width, height = stated[0] or size[0], stated[1] or size[1]
    if (width, height) != size:
        raise UldaError(
            f"{what} was drawn on a {width}x{height} image, but the image is "
            f"{size[0]}x{size[1]}. Use the image that was labelled, turned the same way."
        )


def coordinates(raw: Any, what: str) -> np.ndarray:
    """Pairs of numbers, or a flat list of x and y in turn, as an array of shape (N, 2)."""
    try:
        points = np.array(raw, float)
    except (TypeError, ValueError, OverflowError):
        points = np.array(np.nan)
    if not np.isfinite(points).all() or not points.ndim:
        raise UldaError(
            f"{what} has coordinates that are not all numbers: {raw!r:.80}. Correct or remove it."
        )
    if not points.size or points.size % 2 or points.shape[1:] not in ((), (2,)):
        raise UldaError(
            f"{what} has coordinates that are not pairs of x and y: {raw!r:.80}. "
            "Correct or remove it."
        )
    return points.reshape(-1, 2)


def pixel_points(raw: Any, size: Size, what: str) -> np.ndarray:
    """Coordinates in pixels, near enough to the image for a rasteriser to be safe with them."""
    points = coordinates(raw, what)
    if (farthest := np.abs(points).max()) > REACH * max(size):
        raise UldaError(
            f"{what} has the coordinate {farthest:g}, far outside its {size[0]}x{size[1]} image. "
            "Correct or remove it."
        )
    return points


def check_polygon(points: np.ndarray, size: Size, what: str) -> None:
    """Refuse a polygon that cannot reach the mask."""
    if (points.min(0) > size).any() or (points.max(0) < 0).any():
        raise UldaError(
            f"{what} lies outside its {size[0]}x{size[1]} image. "
            "Use the image that was labelled, or remove the shape."
        )
    if points.min() >= 0 and points.max() <= 1 and area(points):
        raise UldaError(
            f"{what} has no coordinate above 1. Write pixels, not fractions of the image."
        )
