"""Ultralytics' label files: on each row, a class and a polygon in fractions of the image."""

import re
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from ulda.data.description import label_value
from ulda.data.masks import Encoding
from ulda.data.shapes import outlines
from ulda.errors import UldaError
from ulda.io.files import is_file, read_lines
from ulda.io.images import Pixels, Size

_OVERHANG = 0.5
"""Converters leave points a little outside the image; pixels and keypoint flags lie further."""


def _row(line: str, path: Path) -> tuple[int | str, np.ndarray]:
    label, *cells = line.split()
    what = f"The row '{line[:40]}{'...' * (len(line) > 40)}' of {path}"
    if "," in line or ";" in line:
        raise UldaError(f"{what} has commas or semicolons. Write 0.5, with spaces between values.")
    if len(cells) in (4, 5):
        raise UldaError(f"{what} is a box, not a polygon. Export segmentation labels.")
    if len(cells) < 6:
        raise UldaError(f"{what} is too short. Write a class and three or more points.")
    if len(cells) % 2:
        raise UldaError(
            f"{what} has an odd number of values after its class. If the last is a confidence "
            "(save_conf) or a track ID, remove that column; keypoints cannot be used."
        )
    points = outlines.coordinates(cells, what)
    if (strays := points[np.abs(points - 0.5) > 0.5 + _OVERHANG]).size:
        raise UldaError(
            f"{what} has the coordinate {strays[0]:g}. Polygons are written from 0 to 1: divide "
            "pixels by the image's width and height. Keypoints cannot be used."
        )
    if (points.min(0) > 1).any() or (points.max(0) < 0).any():
        raise UldaError(f"{what} lies outside its image. Correct or remove it.")
    return label_value(re.sub(r"\.0*(e\+00)?$", "", label)), points


def paint_yolo(path: Path, size: Size, encoding: Encoding) -> Pixels:
    """Polygons from large to small. An image with no objects may have no file."""
    canvas = outlines.canvas(size, encoding, path)
    rows = [_row(line, path) for line in read_lines(path)] if is_file(path) else []
    for label, points in sorted(rows, key=lambda row: -outlines.area(row[1])):
        xy = (points * size).ravel().tolist()
        ImageDraw.Draw(canvas).polygon(xy, fill=encoding.index(label, path))
    return np.array(canvas)
