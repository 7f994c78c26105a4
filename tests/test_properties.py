"""Whatever a label file or a dataset file holds, the result is masks or a UldaError.

For a longer, random run, set ULDA_FUZZ to the number of examples, and cap the memory.
"""

import copy
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from helpers import stripes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from trees import Tree, box

from ulda import UldaError
from ulda.data.dataset import open_dataset

EXAMPLES = int(os.environ.get("ULDA_FUZZ", 0))
examples = settings(
    max_examples=EXAMPLES or 80,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

WORDS = ["", ".", "..", "~x", "a", "a.jpg", "images", "masks", "background", "1", "255", "n" * 300]
WORDS += ["circle", "mask", "line", "point", "rectangle", "coco", "yolo", "labelme", "no-mask"]
numbers = st.integers(-5, 50) | st.floats(-50, 450) | st.floats() | st.integers()
scalars = st.none() | st.booleans() | numbers | st.sampled_from(WORDS)
# No slash: a path such as / would have the whole disk listed.
scalars |= st.text(st.characters(exclude_characters="/\\~"), max_size=6)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=10,
)


def places(content):
    keys = content if isinstance(content, dict) else range(len(content))
    for key in keys:
        yield content, key
        if isinstance(content[key], dict | list):
            yield from places(content[key])


@st.composite
def spoilt(draw, sound):
    """A sound file with a few of its values replaced or removed."""
    content = copy.deepcopy(sound)
    for _ in range(draw(st.integers(0, 3))):
        if found := list(places(content)):
            holder, key = found[draw(st.integers(0, len(found) - 1))]
            if draw(st.integers(0, 4)):
                holder[key] = draw(scalars | anything)
            else:
                del holder[key]
    return json.dumps(content)


def masks_read(layout, files):
    """How many masks the files give, each of them checked."""
    count = 0
    with tempfile.TemporaryDirectory() as folder:
        tree = Tree(Path(folder) / "data")
        tree.pair("images/a.jpg", "masks/a.png", stripes(0, 1))
        for name, content in files.items():
            tree.text(name, content, encoding="utf-8")
        dataset = open_dataset(f"{layout}:{tree.root}" if layout else tree.root)
        for name in filter(dataset.is_labelled, dataset.description.splits):
            for sample in dataset.scan(name)[0].samples:
                image, mask = sample.read(dataset.encoding)
                assert (mask.dtype, mask.shape) == (np.uint8, image.shape[:2])
                assert set(np.unique(mask)) <= {*range(len(dataset.classes)), 255}
                count += 1
    return count


def assert_masks_or_refusal(layout, files):
    with suppress(UldaError):
        masks_read(layout, files)


SHAPES = [
    {"label": "a", "points": box(2, 2, 9, 9)[:count], "shape_type": kind}
    for kind, count in [("polygon", 3), ("circle", 2), ("rectangle", 2), ("linestrip", 2)]
]
LABELME = {"shapes": SHAPES, "imagePath": "a.jpg", "imageWidth": 40, "imageData": None}
OUTLINES = [
    [[2, 2, 9, 2, 9, 9]],
    {"size": [32, 40], "counts": [80, 1200]},
    {"size": [32, 40], "counts": "`2`U1"},
]
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 32}],
    "categories": [{"id": 1, "name": "a", "supercategory": "b"}],
    "annotations": [{"image_id": 1, "category_id": 1, "segmentation": s} for s in OUTLINES],
}
PART = {"images": "images", "masks": "masks", "mask_format": "image", "mask_suffix": ""}
PART |= {"list_file": "", "include": ["*"], "names": ["a"], "leave_out": [], "resize_masks": False}
DATASET = {
    "classes": [{"name": "a", "values": [0, [1, 2, 3]]}, {"name": "b", "values": [1]}],
    "ignore": [255],
    "bit_depth": 12,
    "splits": {"train": [PART]},
}
ULTRALYTICS = {"train": ["images"], "val": "a.txt", "names": {"0": "a", "1": "b"}, "path": "."}
ULTRALYTICS |= {"nc": 2, "masks_dir": "masks", "label_mapping": {"7": 1}}


def test_the_files_are_sound_before_they_are_spoilt():
    assert masks_read("labelme", {"images/a.json": LABELME}) == 1
    assert masks_read("coco", {"result.json": COCO}) == 1
    assert masks_read("", {"dataset.yaml": DATASET}) == 1
    assert masks_read("ultralytics", {"data.yaml": ULTRALYTICS, "a.txt": "./images/a.jpg"}) == 2


@examples
@given(spoilt(LABELME))
def test_labelme(text):
    assert_masks_or_refusal("labelme", {"images/a.json": text})


@examples
@given(spoilt(COCO))
def test_coco(text):
    assert_masks_or_refusal("coco", {"result.json": text})


@examples
@given(st.lists(st.lists(st.floats(-0.5, 1.5), max_size=10) | st.lists(scalars), max_size=3))
def test_yolo_rows(rows):
    text = (
        "\n".join(" ".join(map(str, [0, *row])) for row in rows).encode(errors="replace").decode()
    )
    part = {"images": "images", "masks": "labels", "mask_format": "yolo"}
    content = DATASET | {"ignore": ["background"], "splits": {"train": part}}
    assert_masks_or_refusal("", {"dataset.yaml": json.dumps(content), "labels/a.txt": text})


@examples
@given(spoilt(DATASET) | st.text("classes:[]{}&*!-,'\"\\U0 \n", max_size=30))
def test_the_dataset_file(text):
    assert_masks_or_refusal("", {"dataset.yaml": text})


@examples
@given(spoilt(ULTRALYTICS))
def test_the_ultralytics_file(text):
    assert_masks_or_refusal("ultralytics", {"data.yaml": text, "a.txt": "./images/a.jpg"})
