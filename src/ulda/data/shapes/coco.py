"""COCO's JSON files, with polygons or run-length encodings."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ulda.data.description import label_value
from ulda.data.masks import Encoding
from ulda.data.shapes import outlines
from ulda.errors import UldaError, import_extra, listed
from ulda.io.files import read_json
from ulda.io.images import Pixels, Size

Id = Annotated[str, BeforeValidator(lambda raw: str(raw).removesuffix(".0"))]
"""1, 1.0 and "1" are one ID."""


class Category(outlines.Record):
    id: Id
    name: str
    supercategory: str | None = None


class Entry(outlines.Record):
    id: Id
    file_name: str
    width: outlines.Side = None
    height: outlines.Side = None


class Annotation(outlines.Record):
    id: object = None
    image_id: Id
    category_id: Id = ""
    segmentation: object = None

    def polygons(self) -> list[Any]:
        shape = self.segmentation if isinstance(self.segmentation, list) else []
        return shape if not shape or isinstance(shape[0], list) else [shape]


class _Content(outlines.Record):
    images: list[Entry]
    categories: list[Category]
    annotations: list[Annotation] = Field(default_factory=list)


class _Runs(outlines.Record):
    size: tuple[int, int]
    counts: list[int] | str


def _is_sliver(polygon: object) -> bool:
    """One or two points, which enclose nothing."""
    return isinstance(polygon, list) and len(polygon) <= 4 and list not in map(type, polygon)


def _unpacked(text: str) -> Iterator[int]:
    """Compressed run lengths. pycocotools reads them unchecked, past the end of a cut string."""
    counts, value, shift = list[int](), 0, 0
    for code in (ord(letter) - 48 for letter in text):
        if not 0 <= code < 64 or shift > 60:
            return
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (code >> 4) << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            yield counts[-1]
            value = shift = 0


class CocoFile:
    def __init__(self, path: Path) -> None:
        content = _Content.parse(read_json(path), "COCO file", path)
        self.path, self.entries, self.categories = path, content.images, content.categories
        self.labels = {c.id: label_value(c.name) for c in content.categories}
        self.annotations: dict[str, list[Annotation]] = defaultdict(list)
        for annotation in content.annotations:
            self.annotations[annotation.image_id].append(annotation)

    def used_categories(self) -> set[str]:
        return {a.category_id for group in self.annotations.values() for a in group}

    def problems(self) -> Iterator[str]:
        """The IDs that are repeated or that match nothing."""
        for category in self.categories:
            if (other := self.labels[category.id]) != label_value(category.name):
                yield (
                    f"{self.path} gives the category ID {category.id} to both '{category.name}' "
                    f"and '{other}'. Give each its own."
                )
        by_id: dict[str, Entry] = {}
        for entry in self.entries:
            if (first := by_id.setdefault(entry.id, entry)) is not entry:
                yield (
                    f"{self.path} gives the image ID {entry.id} to both {first.file_name} and "
                    f"{entry.file_name}. Give each image one entry, with an ID of its own."
                )
        if unmatched := [key for key in self.annotations if key not in by_id]:
            yield (
                f"{self.path} has annotations for image IDs that are not under 'images': "
                f"{listed(unmatched)}. Add those images, or remove the annotations."
            )

    def slivers(self, entry: Entry) -> Iterator[str]:
        """The annotations that have an outline, but none with an area."""
        for annotation in self.annotations.get(entry.id, ()):
            if any(polygons := annotation.polygons()) and all(map(_is_sliver, polygons)):
                yield f"{annotation.id} of {entry.file_name}"

    def paint(self, entry: Entry, size: Size, encoding: Encoding) -> Pixels:
        """Instances from large to small, since the format gives overlaps no order."""
        tools, (width, height) = import_extra("pycocotools.mask", "coco"), size
        outlines.check_size((entry.width, entry.height), size, f"{entry.file_name} in {self.path}")
        mask, regions = np.array(outlines.canvas(size, encoding, self.path)), []
        for annotation in self.annotations.get(entry.id, ()):
            what = f"Annotation {annotation.id} of {entry.file_name} in {self.path}"
            if isinstance(annotation.segmentation, dict):
                parts = [self._runs(annotation.segmentation, size, what)]
            else:
                parts = self._polygons(annotation, size, what)
            if annotation.category_id not in self.labels:
                raise UldaError(
                    f"{what} has the category ID {annotation.category_id!r}, which is not under "
                    "'categories'. Add it there, or correct the ID."
                )
            if parts:
                region = tools.merge(tools.frPyObjects(parts, height, width))
                regions.append((region, self.labels[annotation.category_id]))
        for region, label in sorted(regions, key=lambda pair: -int(tools.area(pair[0]))):
            mask[tools.decode(region) > 0] = encoding.index(label, self.path)
        return mask

    @staticmethod
    def _runs(shape: object, size: Size, what: str) -> dict[str, Any]:
        runs = _Runs.parse(shape, "run-length encoding", what)
        outlines.check_size((runs.size[1], runs.size[0]), size, what)
        counts = list(_unpacked(runs.counts)) if isinstance(runs.counts, str) else runs.counts
        if sum(counts) != size[0] * size[1] or min(counts) < 0:
            raise UldaError(
                f"{what} has run lengths that do not add up to its {size[0]}x{size[1]} image. "
                "Export it again."
            )
        return {"size": size[::-1], "counts": counts}

    @staticmethod
    def _polygons(annotation: Annotation, size: Size, what: str) -> list[Any]:
        if not any(annotation.polygons()):
            raise UldaError(
                f"{what} has no outline. Export instance segmentations, not boxes, keypoints or "
                "panoptic segments, or remove it."
            )
        polygons = [outlines.pixel_points(p, size, what) for p in annotation.polygons() if p != []]
        polygons = [points for points in polygons if len(points) > 2]
        if polygons:
            outlines.check_polygon(np.concatenate(polygons), size, what)
        return [points.ravel().tolist() for points in polygons]
