from fractions import Fraction
from html.parser import HTMLParser
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from ulda import UldaError
from ulda.api.torch_models import open_segmenter
from ulda.data.batch import to_bytes
from ulda.methods import Settings
from ulda.methods.base import AdaptContext
from ulda.models.checkpoints import Checkpoints
from ulda.runtime.devices import Runtime
from ulda.training.run import Run

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
PROMPTS = ["driving at night", "a foggy road"]
TINY = {
    "crop": 64,
    "batch_size": 2,
    "train.steps": 4,
    "adapt.steps": 4,
    "distill.steps": 4,
    "distill.freeze_backbone_norm": False,  # random weights have no statistics to keep
    "simulate.steps": 2,
    "simulate.images": 2,
    "simulate.check_prompts": False,  # random weights match no sentence
    "scene.candidates": 8,
    "score.enabled": False,
    "teacher.steps": 2,
}


def with_settings(options, **changes):
    """`options` with more settings; a double underscore stands for the dot."""
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return options | {"settings": options["settings"] | dotted}


def stage2(model, settings=None, **given):
    """What a method is handed, for a task that is given its batches directly."""
    segmenter, config = open_segmenter(model, None)
    changed = Settings().changed(settings or {})
    run = Run("adapt", None, changed, 0, Runtime.choose("cpu", 32), Checkpoints())
    return AdaptContext(run, segmenter, config.classes, **given)


def cut_crop(crops, number):
    """One crop's pixels and labels."""
    [batch] = crops.batches([number], 1, torch.device("cpu"))
    return to_bytes(batch.images)[0], batch.labels[0].numpy()


def flags(options):
    """`options` as command-line arguments."""
    words = [f"--{key}={value}" for key, value in options.items() if key != "settings"]
    return words + [f"--set={key}={value}" for key, value in options["settings"].items()]


def same_weights(first, second, name="model.safetensors"):
    a, b = load_file(first / name), load_file(second / name)
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def refusal(function, *args, **kwargs):
    """The message with which a call is refused."""
    with pytest.raises(UldaError) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels))
    picture.save(path, **options)
    return path


def photo(width=40, height=32, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def write_video(
    path, stamps, time_base=Fraction(1, 25), *, frames=None, codec="libx264", prepare=None, **tags
):
    """Noise, or `frames`. `tags` are the encoder's attributes, and `prepare` gets the stream."""
    frames = frames or [photo(65, 47, seed) for seed in range(len(stamps))]
    frames = [av.VideoFrame.from_ndarray(f) if isinstance(f, np.ndarray) else f for f in frames]
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", container_options=options) as film:
        stream = film.add_stream(codec, rate=min(1 / time_base, 25))
        size = {"width": frames[0].width, "height": frames[0].height}
        for key, value in ({"pix_fmt": "yuv444p", "time_base": time_base} | size | tags).items():
            setattr(stream.cctx, key, value)
        stream.time_base = time_base
        if prepare:
            prepare(stream)
        for frame, stamp in zip(frames, stamps, strict=True):
            frame.pts, frame.time_base = stamp, time_base
            film.mux(stream.encode(frame))
        film.mux(stream.encode(None))
    return path


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_protected(path, command, *args, **options):
    """With or without `overwrite`, the command names `path`, offers no flag and changes nothing."""
    before = contents(path.parent)
    for overwrite in (False, True):
        message = refusal(command, *args, **options, overwrite=overwrite)
        assert str(path) in message
        assert "--overwrite" not in message
    assert contents(path.parent) == before


def stripes(*values, width=40, height=32, dtype=np.uint8):
    """A mask of equal vertical stripes, of numbers or of colours."""
    row = np.array(values, dtype)[np.arange(width) * len(values) // width]
    return np.repeat(row[None], height, axis=0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
