"""The renderer's CPU time on one thread, as a ratio to Albumentations' weather.

    python benchmarks/rendering.py [--rounds 10] [--data DATA]

It times night, fog, rain and snow on 480x360 frames, from bytes to bytes and with the jitter of
training: one frame at a time, and as a batch. The frames are synthetic, or DATA's first ones.
"""

import argparse
import statistics
import time
from collections import defaultdict

import numpy as np
import torch
from PIL import Image
from synthetic_weather import conditions as build_albumentations

from ulda.data.batch import Batch, to_bytes, to_tensor
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import CLASSES, draw_scene
from ulda.runtime.allocator import reuse_freed_memory
from ulda.transforms.class_roles import find_class_roles
from ulda.transforms.condition_files import load_condition
from ulda.transforms.conditions import RenderConditions
from ulda.transforms.renderer.layout import Scenery

SIZE, BATCH_SIZE = (480, 360), 8
METHODS = ("Albumentations", "ulda, one frame", "ulda, a batch")


def load_frames(data):
    if data is None:
        class_names, frames = CLASSES, [draw_scene(n, SIZE) for n in range(BATCH_SIZE)]
    else:
        dataset = open_dataset(data)
        split, class_names = dataset.split("train"), [c.name for c in dataset.classes]
        frames = [map(Image.fromarray, split.read(n)) for n in range(BATCH_SIZE)]
    arrays = [[np.array(x.resize(SIZE, Image.Resampling.NEAREST)) for x in pair] for pair in frames]
    images, masks = map(np.stack, zip(*arrays, strict=True))
    return (
        images,
        masks,
        Scenery.of(find_class_roles({name: name for name in class_names}), class_names),
    )


def render_frames(transform, images, masks, rng_keys, batch_size):
    for start in range(0, len(images), batch_size):
        rows = slice(start, start + batch_size)
        batch = Batch(to_tensor(images[rows]), torch.from_numpy(masks[rows]).long(), rng_keys[rows])
        to_bytes(transform.transform_batch(batch).images)


def main(data, rounds):
    images, masks, scenery = load_frames(data)
    peers, timings = build_albumentations(), defaultdict(list)
    for name, peer in peers.items():
        transform = RenderConditions(load_condition(name).sample_parameters(256, 0)[None], scenery)
        for index in range(rounds + 1):
            rng_keys = torch.arange(BATCH_SIZE) + index * BATCH_SIZE
            times = [time.process_time()]
            for image in images:
                peer(image=image)
            times.append(time.process_time())
            for batch_size in (1, BATCH_SIZE):
                render_frames(transform, images, masks, rng_keys, batch_size)
                times.append(time.process_time())
            if index:  # the first round is a warm-up
                for method, seconds in zip(METHODS, np.diff(times), strict=True):
                    timings[method, name].append(1000 * seconds / BATCH_SIZE)

    print(f"{'ms per frame':16}", *(f"{name:>7}" for name in (*peers, "mean", "ratio")))
    rows = {m: [statistics.mean(timings[m, name]) for name in peers] for m in METHODS}
    for method, row in rows.items():
        cells = (f"{value:7.1f}" for value in (*row, statistics.mean(row)))
        print(f"{method:16}", *cells, f"{sum(row) / sum(rows[METHODS[0]]):7.2f}")


if __name__ == "__main__":
    import cv2

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--rounds", type=int, default=10)
    reuse_freed_memory()  # as the commands do
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    main(**vars(parser.parse_args()))
