"""Score a model on a split at its own size and enlarged, and time the network on each.

python benchmarks/frame_size.py MODEL DATA [--split day] [--times 4]
"""

import argparse
import tempfile
import time
from pathlib import Path

import yaml
from PIL import Image

import ulda
from ulda.data.dataset import open_dataset
from ulda.runtime.allocator import reuse_freed_memory


def enlarged_copy(data, name, times, folder):
    dataset = open_dataset(data)
    split = dataset.split(name)
    for index in range(len(split)):
        ways = (Image.Resampling.BICUBIC, Image.Resampling.NEAREST)
        for kind, pixels, way in zip(("images", "masks"), split.read(index), ways, strict=True):
            (folder / kind).mkdir(exist_ok=True)
            picture = Image.fromarray(pixels).resize([times * n for n in pixels.shape[1::-1]], way)
            picture.save(folder / kind / f"{index}.png", compress_level=1)
    classes = [{"name": c.name, "values": [n]} for n, c in enumerate(dataset.classes)]
    splits = {name: {"images": "images", "masks": "masks"}}
    content = {"classes": classes, "ignore": [255], "splits": splits}
    (folder / "dataset.yaml").write_text(yaml.safe_dump(content))
    return folder


def main(model, data, split, times):
    model, seconds = ulda.load(model), []

    def timed(part):
        def run(*inputs):
            start, result = time.thread_time(), part(*inputs)
            seconds.append(time.thread_time() - start)
            return result

        return run

    network = model.segmenter
    network.encode, network.decode = timed(network.encode), timed(network.decode)
    with tempfile.TemporaryDirectory() as folder:
        for size, frames in ((1, data), (times, enlarged_copy(data, split, times, Path(folder)))):
            seconds.clear()
            [score] = ulda.eval(model, data=frames, splits=split)
            each = sum(seconds) / score.images
            print(f"{size}x: {score.miou:.1f} mIoU, {each:.3f} s of the main thread in the network")


if __name__ == "__main__":
    reuse_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="day")
    parser.add_argument("--times", type=int, default=4)
    main(**vars(parser.parse_args()))
