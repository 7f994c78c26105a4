"""Every drawn annotation is painted, or named in a message."""

import base64

import numpy as np
import pytest
from pycocotools import mask as tools
from trees import box, class_names, mask_of, pixels_of

SQUARE = np.ravel(box(4, 4, 14, 14)).tolist()


def coco(tree, images=({},), annotations=({},), categories=({"id": 1, "name": "cone"},)):
    tree.image("images/a.jpg")
    image = {"file_name": "a.jpg", "width": 40, "height": 32}
    annotation = {"image_id": 1, "category_id": 1, "segmentation": [SQUARE]}
    content = {
        "images": [image | {"id": n} | own for n, own in enumerate(images, 1)],
        "annotations": [annotation | {"id": n} | own for n, own in enumerate(annotations, 70)],
        "categories": categories,
    }
    tree.text("result.json", content)


def labelme(tree, shape=None, **keys):
    tree.image("a.jpg")
    shapes = [{"label": "cone", "points": box(4, 4, 13, 13)} | (shape or {})]
    tree.text("a.json", {"shapes": shapes, "imagePath": "a.jpg"} | keys)


def yolo(tree, row, name="a.txt"):
    tree.text("data.yaml", "train: images\nnames: [cone]")
    tree.image("images/a.jpg")
    tree.text(f"labels/{name}", row)


@pytest.mark.parametrize(
    "changes",
    [
        {"annotations": [{"image_id": "1", "category_id": 1.0}]},
        {"annotations": [{"segmentation": SQUARE}]},
        {"annotations": [{"segmentation": [[], SQUARE, [1, 2]]}]},
        {"images": [{"width": "40", "height": 32.0}]},
        {"images": [{"width": None, "height": 0}]},
        {"images": [{"file_name": "..\\media\\upload\\%61.jpg"}]},
        {"categories": [{"id": 1, "name": "cone"}, {"id": 2, "name": "cone"}]},
        {"categories": [{"id": 0, "name": "__background__"}, {"id": 1, "name": "cone"}]},
        {
            "categories": [
                {"id": 0, "name": "works", "supercategory": "none"},
                {"id": 1, "name": "cone", "supercategory": "works"},
            ]
        },
    ],
)
def test_harmless_oddities_in_coco(tree, changes):
    coco(tree, **changes)
    dataset = tree.opened("coco", train=1)
    assert class_names(dataset) == ["background", "cone"]
    assert pixels_of(dataset, "cone") == 100


def test_what_coco_leaves_out_is_named(tree):
    unopened = {"file_name": "b.jpg", "width": None, "height": None}
    coco(tree, [{}, unopened], [{}, {"segmentation": [[30, 20, 30, 25]]}])
    tree.image("images/b.jpg")
    tree.image("images/c.jpg")
    assert pixels_of(tree.opened("coco", train=1), "cone") == 100
    for said in ("71 of a.jpg", "without labels (1): b.jpg", "In no split (1)", "c.jpg"):
        assert said in tree.notes("coco")


def test_compressed_runs_are_read_as_pycocotools_reads_them(tree):
    region = np.random.default_rng(0).random((32, 40)) < np.linspace(-0.5, 1.5, 40)
    counts = tools.encode(np.asfortranarray(region, np.uint8))["counts"].decode()
    coco(tree, annotations=[{"segmentation": {"size": [32, 40], "counts": counts}}])
    assert (mask_of(tree.opened("coco", train=1), "train") == region).all()


def outline(shape):
    return {"annotations": [{"segmentation": shape}]}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"images": [{}, {}]}, "a.jpg twice"),
        ({"images": [{}, {"file_name": "cam2/a.jpg"}]}, "a.jpg twice"),
        ({"images": [{}, {"id": 1, "file_name": "b.jpg"}]}, "image ID 1 to both a.jpg and b.jpg"),
        ({"images": [{"width": "wide"}]}, "images.0.width is 'wide'"),
        ({"annotations": [{}, {"image_id": 9}]}, "not under 'images': 9"),
        ({"annotations": [{"category_id": 9}]}, "category ID '9'"),
        ({"categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}, "both 'a' and 'b'"),
        (outline([]), "has no outline"),
        (outline([[0.1, 0.1, 0.9, 0.1, 0.5, 0.9]]), "not fractions"),
        (outline([[50, 50, 60, 50, 60, 60]]), "lies outside"),
        (outline([SQUARE[:-1]]), "not pairs"),
        (outline({"size": [32, 40], "counts": [5, 5]}), "do not add up"),
        (outline({"size": [32, 40], "counts": "Pooo"}), "do not add up"),
    ],
)
def test_coco_labels_that_would_miss_the_mask(tree, changes, said):
    coco(tree, **changes)
    assert said in tree.said("coco")


def test_two_files_for_one_image(tree):
    coco(tree)
    tree.text("annotations.json", (tree.root / "result.json").read_text())
    assert "is labelled by both" in tree.said("coco")


@pytest.mark.parametrize(
    "value", [None, float("nan"), float("inf"), 1e8, -1e8, 10**400, "x"], ids=range(7)
)
def test_a_wild_coordinate_names_its_annotation(tree, value):
    coco(tree, **outline([[value, *SQUARE[1:]]]))
    assert "Annotation 70 of a.jpg" in tree.said("coco")
    labelme(tree, {"points": [[value, 4], [9, 4], [9, 9]]})
    assert "Shape 1 (cone) of" in tree.said("labelme")


def test_labelme_with_only_the_embedded_image(tree):
    labelme(tree)
    photo = tree.root / "a.jpg"
    expected, _ = tree.opened("labelme", train=1).split("train").read(0)
    labelme(tree, imageData=base64.b64encode(photo.read_bytes()).decode(), imageWidth="40")
    photo.unlink()
    image, mask = tree.opened("labelme", train=1).split("train").read(0)
    assert (image == expected).all()
    assert mask.sum() == 100


def test_labelme_files_that_belong_elsewhere(tree):
    labelme(tree, imagePath="b.jpg")
    assert pixels_of(tree.opened("labelme", train=1), "cone") == 100  # both were renamed
    tree.image("b.jpg")
    tree.text("b.json", {"objects": []})
    assert "imagePath is another, b.jpg" in tree.said("labelme")
    assert "b.json is not a valid labelme file: add the key 'shapes'" in tree.said("labelme")


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("0 4 4 14 4 14 14", "from 0 to 1"),
        ("0 .1 .1 .9 .1 .1 .9 .87", "confidence"),
        ("0 .5 .5 .2 .2", "is a box"),
        ("0 .5 .5 .2 .2 .87", "is a box"),
        ("0 .5 .5 .2 .2 .4 .4 2 .6 .6 2", "Keypoints"),
        ("0 0,1 0,1 0,9 0,1 0,1 0,9", "commas"),
        ("0 nan .1 .9 .1 .1 .9", "not all numbers"),
        ("3 .1 .1 .9 .1 .1 .9", "does not list: 3"),
    ],
)
def test_yolo_rows_that_are_not_polygons(tree, row, said):
    yolo(tree, row)
    assert said in tree.said("ultralytics")
    assert "a.txt" in tree.said("ultralytics")


@pytest.mark.parametrize(
    ("name", "said"), [("a.xml", "is a .xml file"), ("a.jpg.txt", "no such image")]
)
def test_a_yolo_label_under_another_name_is_not_taken_for_no_objects(tree, name, said):
    yolo(tree, "0 .1 .1 .9 .1 .1 .9", name)
    assert said in tree.said("ultralytics")
