"""Masks as pictures, in their classes' colours."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ulda.data.classes import Class
from ulda.io.images import Pixels

LEGEND_SHARE = 0.15
"""The most of a picture's height that its legend covers."""
_LETTERS = 18


def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, since Pillow's own has no accents."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def mask_picture(mask: Pixels, classes: Sequence[Class]) -> Image.Image:
    """A palette image whose indices are the mask's. Ignored pixels are black."""
    picture = Image.fromarray(mask)
    # A full palette keeps the PNG at 8 bits; some readers misread packed ones.
    picture.putpalette(bytes(part for c in classes for part in c.color).ljust(768, b"\0"))
    return picture


def overlay(
    image: Pixels, mask: Pixels, classes: Sequence[Class], legend: bool = True
) -> Image.Image:
    """The image and its mask, half and half, with a legend over the foot if a line of it fits."""
    colors = mask_picture(mask, classes)
    picture = Image.blend(Image.fromarray(image), colors.convert("RGB"), 0.5)
    if legend:
        _draw_legend(picture, colors, classes)
    return picture


def _draw_legend(picture: Image.Image, mask: Image.Image, classes: Sequence[Class]) -> None:
    """Every class, so that a video's legend stands still, or else the largest in this mask."""
    size = max(10, min(picture.size) // 45)
    keys, line = [_key(c, size) for c in classes], _key(classes[0], size).height
    room = int(LEGEND_SHARE * picture.height / line)
    lines = _wrapped(keys, picture.width)
    if len(lines) > room:
        areas = mask.histogram()[: len(classes)]
        largest = sorted((n for n, area in enumerate(areas) if area), key=lambda n: -areas[n])
        lines = _wrapped([keys[n] for n in largest], picture.width)[:room]
    for number, row in enumerate(lines):
        left, top = 0, picture.height - (len(lines) - number) * line
        for key in row:
            picture.paste(key, (left, top))
            left += key.width


def _wrapped(keys: Sequence[Image.Image], width: int) -> list[list[Image.Image]]:
    lines: list[list[Image.Image]] = []
    left = 0
    for key in keys:
        if key.width > left:
            lines.append([])
            left = width
        lines[-1].append(key)
        left -= key.width
    return lines


@lru_cache(maxsize=1024)
def _key(cls: Class, size: int) -> Image.Image:
    """A class's swatch and name. Lettering costs more than the rest of an overlay."""
    letters, name, line = font(size), cls.name[:_LETTERS], round(1.5 * size)
    key = Image.new("RGB", (line + round(letters.getlength(name)) + size // 2, line), "black")
    draw, margin = ImageDraw.Draw(key), size // 4
    draw.rectangle((margin, margin, line - margin - 1, line - margin - 1), cls.color, "white")
    draw.text((line, line // 2), name, "white", letters, anchor="lm")
    return key
