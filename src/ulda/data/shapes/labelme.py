"""labelme's JSON files, and Sand-Fire's, which share their form."""

import base64
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from ulda.data.classes import IGNORE, normalised
from ulda.data.description import label_value
from ulda.data.masks import Encoding
from ulda.data.shapes import outlines
from ulda.errors import UldaError, listed
from ulda.io.files import is_file, read_json
from ulda.io.images import Pixels, Size, opened

_POLYGONS = ("polygon", "oriented_rectangle")
_FEWEST_POINTS = dict.fromkeys((*_POLYGONS, "point", "mask"), 1) | dict.fromkeys(
    ("rectangle", "circle", "line", "linestrip"), 2
)


class Shape(outlines.Record):
    label: str
    points: list[object]
    shape_type: str | None = None
    mask: str | None = None


class LabelmeFile(outlines.Record):
    shapes: list[Shape]
    image_path: str | None = Field(None, alias="imagePath")
    image_data: str | None = Field(None, alias="imageData")
    width: outlines.Side = Field(None, alias="imageWidth")
    height: outlines.Side = Field(None, alias="imageHeight")

    @classmethod
    def read(cls, path: Path) -> "LabelmeFile":
        return cls.parse(read_json(path), "labelme file", path)

    @property
    def image(self) -> PurePosixPath:
        """Relative to the JSON file."""
        return PurePosixPath((self.image_path or "").replace("\\", "/"))

    def named_shapes(self, path: Path) -> Iterator[tuple[Shape, str]]:
        for number, shape in enumerate(self.shapes, 1):
            yield shape, f"Shape {number} ({shape.label}) of {path}"


def _decoded(text: str | None, key: str, path: Path) -> bytes:
    try:
        return base64.b64decode(text or "")
    except ValueError as error:
        raise UldaError(f"'{key}' in {path} is not base64 text. Save the file again.") from error


def embedded_image(path: Path) -> bytes:
    """The photo that the file carries, or no bytes."""
    return _decoded(LabelmeFile.read(path).image_data, "imageData", path)


def paint_labelme(path: Path, size: Size, encoding: Encoding) -> Pixels:
    """Shapes in file order. Lines are 10 pixels wide and points have a radius of 5."""
    file, canvas = LabelmeFile.read(path), outlines.canvas(size, encoding, path)
    outlines.check_size((file.width, file.height), size, path)
    renamed = normalised(file.image.stem).lower() != normalised(path.stem).lower()
    if renamed and is_file(path.parent / file.image):
        raise UldaError(
            f"{path} is named after one image, but its imagePath is another, {file.image}. "
            "Rename the file or correct imagePath."
        )
    for shape, what in file.named_shapes(path):
        kind, index = shape.shape_type or "polygon", encoding.index(label_value(shape.label), path)
        if kind not in _FEWEST_POINTS:
            raise UldaError(f"{what} has the type {kind!r}. Use one of: {listed(_FEWEST_POINTS)}.")
        points = outlines.pixel_points(shape.points, size, what)
        if len(points) < _FEWEST_POINTS[kind]:
            raise UldaError(f"{what} is a {kind} with one point. Draw it again.")
        if kind in (*_POLYGONS, "rectangle"):
            outlines.check_polygon(points, size, what)
        if kind == "mask":
            with opened(path, _decoded(shape.mask, "mask", path)) as picture:
                bitmap = Image.fromarray(np.asarray(picture.convert("L")) > 0)
            canvas.paste(index, (int(points[0, 0]), int(points[0, 1])), bitmap)
        else:
            _draw(ImageDraw.Draw(canvas), kind, points, index)
    return np.array(canvas)


def _draw(draw: ImageDraw.ImageDraw, kind: str, points: np.ndarray, index: int) -> None:
    xy = points.ravel().tolist()
    if kind in _POLYGONS:
        draw.polygon(xy if len(points) > 1 else xy * 2, fill=index, outline=index)
    elif kind == "rectangle":
        draw.rectangle([*points.min(0), *points.max(0)], fill=index)
    elif kind in ("circle", "point"):
        radius = np.linalg.norm(points[1] - points[0]) if kind == "circle" else 5
        draw.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=index)
    else:
        draw.line(xy, fill=index, width=10)


def paint_sand_fire(path: Path, size: Size, encoding: Encoding) -> Pixels:
    """As ULDA's authors do: large to small, unknown labels skipped, integer points inside."""
    from matplotlib.path import Path as Outline

    mask = np.full(size[::-1], IGNORE, np.uint8)
    shapes = [
        (encoding.table[shape.label], outlines.pixel_points(shape.points, size, what))
        for shape, what in LabelmeFile.read(path).named_shapes(path)
        if shape.label in encoding.table
    ]
    for index, points in sorted(shapes, key=lambda shape: -outlines.area(shape[1])):
        left, top = np.floor(points.min(0)).clip(0, size).astype(int)
        right, bottom = (np.ceil(points.max(0)) + 1).clip(0, size).astype(int)
        y, x = np.mgrid[top:bottom, left:right].reshape(2, -1)
        inside = Outline(points).contains_points(np.c_[x, y])
        mask[y[inside], x[inside]] = index
    return mask
