"""Grids of captioned pictures."""

from collections.abc import Sequence
from contextlib import suppress

from PIL import Image, ImageDraw, ImageOps

from ulda.data.dataset import Dataset
from ulda.data.pictures import font, overlay
from ulda.errors import UldaError

CELL_WIDTH, GAP, LINE = 360, 6, 24
FRAMES_PER_SPLIT = 4

Row = tuple[str | list[str], Sequence[Image.Image]]
"""Pictures, with one caption for them all or one for each."""


def grid(
    rows: Sequence[Row], legend: Sequence[tuple[str, tuple[int, int, int]]] = ()
) -> Image.Image:
    """Rows of pictures, each under its caption, and a colour legend below them."""
    fitted = [
        (caption, [ImageOps.contain(p, (CELL_WIDTH, CELL_WIDTH)) for p in row])
        for caption, row in rows
    ]
    heights = [LINE + max((p.height for p in row), default=0) + GAP for _, row in fitted]
    columns = max(1, *(len(row) for _, row in fitted))
    across = 2 * columns
    size = (
        GAP + columns * (CELL_WIDTH + GAP),
        sum(heights) + LINE * -(-len(legend) // across) + GAP,
    )
    sheet, letters, top = Image.new("RGB", size, "white"), font(15), 0
    draw = ImageDraw.Draw(sheet)
    for (caption, row), height in zip(fitted, heights, strict=True):
        for column, text in enumerate([caption] if isinstance(caption, str) else caption):
            draw.text((GAP + column * (CELL_WIDTH + GAP), top + 4), text, "black", letters)
        for column, picture in enumerate(row):
            sheet.paste(picture, (GAP + column * (CELL_WIDTH + GAP), top + LINE))
        top += height
    for index, (name, color) in enumerate(legend):
        x, y = GAP + index % across * (CELL_WIDTH + GAP) // 2, top + index // across * LINE
        draw.rectangle((x, y + 4, x + 16, y + 20), color, "black")
        draw.text((x + 22, y + 3), name[:18], "black", letters)
    return sheet


def contact_sheet(dataset: Dataset) -> Image.Image:
    """A few frames of each split with their labels laid over them. Unreadable ones are left out."""
    rows: list[Row] = []
    for name in filter(dataset.is_labelled, dataset.description.splits):
        split, pictures = dataset.scan(name)[0], []
        for index in split.spread(FRAMES_PER_SPLIT):
            with suppress(UldaError):
                pictures.append(overlay(*split.read(index), dataset.classes, legend=False))
        rows.append((f"{name}: {len(split)} images", pictures))
    return grid(
        rows or [("No labelled split", [])],
        [*((c.name, c.color) for c in dataset.classes), ("(ignored)", (0, 0, 0))],
    )
