"""Draw conditions.png: every built-in condition, on synthetic scenes.

python docs/pictures/conditions.py
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ulda.data.batch import Batch, to_bytes, to_tensor
from ulda.data.synthetic import CLASSES, draw_scene
from ulda.transforms.class_roles import find_class_roles
from ulda.transforms.condition_files import BUILTIN_CONDITIONS, load_condition
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.render import render_conditions

RENDER_SIZE, TILE_SIZE = (540, 360), (240, 160)
SCENE_SEEDS, COLUMN_COUNT, CAPTION_HEIGHT = (3, 8), 5, 26


def render_tiles():
    scenes = [draw_scene(seed, RENDER_SIZE) for seed in SCENE_SEEDS]
    images, masks = map(np.array, zip(*scenes, strict=True))
    batch = Batch(to_tensor(images), torch.from_numpy(masks).long(), torch.tensor(SCENE_SEEDS))
    scenery = Scenery.of(find_class_roles({name: name for name in CLASSES}), CLASSES)
    tiles = {"input (synthetic)": images}
    for name in BUILTIN_CONDITIONS:
        conditions = load_condition(name).sample_parameters(len(images), seed=0)
        tiles[name] = to_bytes(render_conditions(batch, scenery, conditions).images)
    return tiles


def main():
    tiles, (width, height) = render_tiles(), TILE_SIZE
    row_height = CAPTION_HEIGHT + len(SCENE_SEEDS) * height
    size = (COLUMN_COUNT * width, -(-len(tiles) // COLUMN_COUNT) * row_height)
    gallery = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(gallery), ImageFont.load_default(16)
    for index, (name, images) in enumerate(tiles.items()):
        left, top = index % COLUMN_COUNT * width, index // COLUMN_COUNT * row_height
        draw.text((left + 4, top + 4), name, "black", font)
        for row, image in enumerate(images):
            tile = Image.fromarray(image).resize((width - 2, height - 2), Image.Resampling.LANCZOS)
            gallery.paste(tile, (left + 1, top + CAPTION_HEIGHT + row * height))
    gallery.save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
