"""Synthetic labelled street scenes, for the demo and the tests."""

from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageDraw, ImageFilter

from ulda.data.classes import CITYSCAPES_CLASSES
from ulda.io.writing import save_picture, write

CLASSES = ("sky", "building", "vegetation", "road", "sidewalk", "pole", "car", "person")
SIZE = (320, 224)
CONDITIONS = {"train": "day", "day": "day", "night": "night", "fog": "fog"}


class _Street:
    """Paints a picture, its labels and its depth together. Coordinates run from 0 to 1."""

    def __init__(self, size: tuple[int, int], rng: np.random.Generator) -> None:
        self.size, self.rng = size, rng
        self.layers = [Image.new(mode, size) for mode in ("RGB", "L", "F")]

    def paint(
        self, shape: str, points: list[float], name: str, color: tuple[float, ...], depth: float
    ) -> None:
        xy = (np.reshape(points, (-1, 2)) * self.size).ravel().tolist()
        tint = np.clip(np.array(color) + self.rng.normal(0, 6, 3), 0, 255).astype(int)
        for layer, fill in zip(self.layers, (tuple(tint), CLASSES.index(name), depth), strict=True):
            getattr(ImageDraw.Draw(layer), shape)(xy, fill=fill)

    def block(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        name: str,
        color: tuple[float, ...],
        depth: float,
        shape: str = "rectangle",
    ) -> None:
        """A shape that stands on the point (x, y)."""
        self.paint(shape, [x - width / 2, y - height, x + width / 2, y], name, color, depth)


def draw_scene(
    seed: int, size: tuple[int, int], condition: str = "day"
) -> tuple[Image.Image, Image.Image]:
    rng = np.random.default_rng(seed)
    street, between = _Street(size, rng), rng.uniform
    horizon, centre = between(0.45, 0.58), between(0.35, 0.65)
    street.paint("rectangle", [0, 0, 1, 1], "sky", (between(130, 190), 195, 240), 1.5)
    for x in np.arange(0, 1.1, 0.13):
        tall, wall = (
            between(0.1, 0.25) + 0.4 * abs(x - centre),
            tuple(between(0.6, 1.2) * np.array([170, 145, 125])),
        )
        street.block(x, horizon + 0.01, 0.14, tall, "building", wall, 0.8)
        for up in np.arange(0.04, tall - 0.04, 0.06):
            for side in (-0.035, 0.025):
                street.block(x + side, horizon - up, 0.025, 0.03, "building", (60, 75, 95), 0.8)
    street.paint("rectangle", [0, horizon, 1, 1], "sidewalk", (175, 168, 160), 0)
    street.paint(
        "polygon",
        [centre - 0.04, horizon, centre + 0.04, horizon, 1.05, 1, -0.05, 1],
        "road",
        (85, 85, 90),
        0,
    )
    for near in np.arange(0.1, 1, 0.2):
        x, y = centre + (0.5 - centre) * near, horizon + near * (1 - horizon)
        street.block(x, y, 0.015 * near, 0.06 * near, "road", (235, 235, 225), 0)

    for near in np.sort(between(0.15, 0.85, 10)):
        kind, y, depth = (
            str(rng.choice(["car", "person", "pole", "vegetation"])),
            horizon + near * (1 - horizon),
            1 - near,
        )
        across = between(-0.3, 0.3) if kind == "car" else rng.choice([-1, 1]) * between(0.6, 0.8)
        x, color = centre + (0.5 - centre + across) * near, tuple(between(20, 220, 3))
        if kind == "car":
            street.block(x, y, 0.27 * near, 0.06 * near, kind, (25, 25, 25), depth)
            street.block(x, y - 0.04 * near, 0.32 * near, 0.15 * near, kind, color, depth)
            street.block(x, y - 0.19 * near, 0.25 * near, 0.1 * near, kind, (50, 70, 85), depth)
        elif kind == "person":
            street.block(x, y, 0.06 * near, 0.2 * near, kind, (45, 50, 75), depth)
            street.block(x, y - 0.18 * near, 0.085 * near, 0.17 * near, kind, color, depth)
            street.block(
                x,
                y - 0.34 * near,
                0.05 * near,
                0.08 * near,
                kind,
                (215, 170, 140),
                depth,
                shape="ellipse",
            )
        elif kind == "pole":
            street.block(x, y, 0.008 + 0.02 * near, 0.9 * near, kind, (110, 115, 120), depth)
        else:
            street.block(x, y, 0.04 * near, 0.45 * near, kind, (90, 65, 40), depth)
            street.block(
                x,
                y - 0.35 * near,
                0.3 * near,
                0.45 * near,
                kind,
                (55, 120, 50),
                depth,
                shape="ellipse",
            )

    picture, mask, depths = street.layers[0], street.layers[1], np.asarray(street.layers[2])
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.6)), float)
    ground = np.clip((1 - np.linspace(0, 1, size[1]))[:, None] / (1 - horizon), 0, 1)
    distance = np.where(depths > 0, depths, ground)[..., None]
    if condition == "night":
        pixels *= np.array([0.4, 0.33, 0.27]) * np.exp(-1.6 * distance)
    elif condition == "fog":
        pixels = 205 + (pixels - 205) * np.exp(-0.5 - 2 * distance)
    pixels += rng.normal(0, 4, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def write_scenes(
    folder: Path, train: int = 48, held_out: int = 8, size: tuple[int, int] = SIZE
) -> Path:
    """A data set that trains by day and is scored by day, at night and in fog. Returns its YAML."""
    for number, (split, condition) in enumerate(CONDITIONS.items()):
        for index in range(train if split == "train" else held_out):
            scene = draw_scene(len(CONDITIONS) * index + number, size, condition)
            for kind, picture in zip(("images", "masks"), scene, strict=True):
                save_picture(picture, folder / split / kind / f"{index:03}.png")
    colors = {c.name: list(c.color) for c in CITYSCAPES_CLASSES}
    description = {
        "classes": [
            {"name": name, "values": [n], "color": colors[name]} for n, name in enumerate(CLASSES)
        ],
        "splits": {
            name: {"images": f"{name}/images", "masks": f"{name}/masks"} for name in CONDITIONS
        },
    }
    write(
        folder / "dataset.yaml",
        yaml.safe_dump(description, sort_keys=False, default_flow_style=None),
    )
    return folder / "dataset.yaml"
