"""The speed of exported files: in `bench`, and of the first as a command, on an image and a video.

    python benchmarks/predicting.py FAST.onnx [OTHER.onnx ...] --frames FOLDER [--seconds 60]

The video pans across the folder's images, a second each, at 25 frames a second. Run it on a quiet
machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

import ulda
from ulda.io.encoding import encoding
from ulda.io.files import find_files
from ulda.io.images import IMAGE_EXTENSIONS, read_image
from ulda.io.video import Frame
from ulda.reports.timings import print_timings

RATE = 25


def write_inputs(images, size, seconds, folder):
    with encoding(folder / "drive.mp4", Fraction(RATE), Fraction(1, RATE)) as add:
        for second in range(seconds):
            picture = Image.fromarray(read_image(images[second % len(images)])).resize(size)
            for n in range(RATE):
                add(Frame(np.roll(picture, 2 * n, 1), second + Fraction(n, RATE)))
    picture.save(folder / "one.jpg")


def whole_process(model, source, out):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "ulda", "predict", model, source, "--out", out], check=True
    )
    return time.perf_counter() - start


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--frames", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=60)
    given = parser.parse_args(words)
    timings = ulda.bench(given.models, seconds=min(3, given.seconds))
    first, images = timings[0], find_files(given.frames, IMAGE_EXTENSIONS)
    with tempfile.TemporaryDirectory() as name:
        write_inputs(images, first.size, given.seconds, folder := Path(name))
        once = [whole_process(first.model, folder / "one.jpg", folder / str(n)) for n in range(5)]
        video = whole_process(first.model, folder / "drive.mp4", folder / "video")
    print_timings(timings)
    rate = given.seconds * RATE / video
    print(f"ulda predict on one image, the whole process: {statistics.median(once):.2f} s")
    print(f"On video: {rate:.1f} frames a second, {rate / first.fps:.0%} of bench's")


if __name__ == "__main__":
    main()
