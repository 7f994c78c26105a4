"""Folders as annotation tools and download pages really leave them."""

import numpy as np
import pytest
from helpers import photo, save, stripes
from PIL import Image
from trees import class_names, mask_of, names_at, pixels_of

TRIANGLE = "0 .1 .1 .9 .1 .1 .9\n"
LEFT, RIGHT = (8, 8), (39, 31)


@pytest.mark.parametrize("prefix", ["", "./", "data/", "/home/ann/cones/", "C:\\cones\\"])
def test_ultralytics_lists_of_images(tree, prefix):
    tree.text("data.yaml", "path: .\nTrain: Train.txt\nval: val.txt\ntest: null\nnames: {0: cone}")
    tree.text("Train.txt", f"{prefix}images/day/a.jpg\n{prefix}images/empty/b.jpg\n")
    tree.text("val.txt", f"{prefix}images/day/c.jpg\n")
    for name in ("day/a", "day/c", "day/forgotten"):
        tree.image(f"images/{name}.jpg")
        tree.text(f"labels/{name}.txt", TRIANGLE)
    tree.image("images/empty/b.jpg")
    dataset = tree.opened("ultralytics", train=2, val=1)
    assert names_at(dataset, "train", LEFT, RIGHT) == ["cone", "background"]
    assert "forgotten.txt" in tree.notes("ultralytics")
    assert "c.txt" not in tree.notes("ultralytics")
    (tree.root / "images/day/c.jpg").unlink()
    assert "lists day/c.jpg" in tree.said("ultralytics")


def test_roboflow_yolo_with_its_own_name_in_the_paths_and_no_validation_set(tree):
    tree.text(
        "data.yaml",
        "train: cones-1/train/images\nval: cones-1/valid/images\nnc: 1\nnames: [cone]\n"
        "roboflow: {version: 1}",
    )
    tree.image("train/images/a.jpg")
    tree.text("train/labels/a.txt", TRIANGLE)
    assert names_at(tree.opened("ultralytics", train=1), "train", LEFT) == ["cone"]


def test_a_missing_split_is_not_taken_for_another_folder(tree):
    tree.text("data.yaml", "train: images\nval: valid/images\nnames: [cone]")
    tree.image("images/a.jpg")
    tree.text("labels/a.txt", TRIANGLE)
    assert "puts the val images in 'valid/images'" in tree.said("ultralytics")


def test_label_studio_yolo(tree):
    tree.text("classes.txt", "cone\nBackground\ncone\n")
    tree.image("images/a.jfif")
    tree.text("labels/a.txt", TRIANGLE.replace("0 ", "2.0 "))
    dataset = tree.opened("ultralytics", train=1)
    assert class_names(dataset) == ["cone", "background"]
    assert names_at(dataset, "train", LEFT, RIGHT) == ["cone", "background"]


def test_one_name_with_masks_means_binary_masks(tree):
    tree.text("data.yaml", "train: images/train\nmasks_dir: masks\nnames: {0: crack}")
    tree.pair("images/train/a.jpg", "masks/train/a.png", stripes(0, 1))
    assert names_at(tree.opened("ultralytics", train=1), "train", LEFT, RIGHT) == [
        "background",
        "crack",
    ]


@pytest.mark.parametrize(("line", "task"), [("kpt_shape: [3, 2]", "pose"), ("task: obb", "obb")])
def test_an_ultralytics_file_of_another_task(tree, line, task):
    tree.text("data.yaml", f"train: images\nnames: [cone]\n{line}")
    assert f"for the task '{task}'" in tree.said("ultralytics")


def voc_mask(*indices):
    picture = Image.fromarray(stripes(*indices))
    palette = np.zeros((256, 3), np.uint8)
    palette[[1, 2, 7, 255]] = [128, 0, 0], [0, 128, 0], [128, 128, 128], [224, 224, 192]
    picture.putpalette(palette.tobytes())
    return picture


@pytest.mark.parametrize("mode", ["P", "RGB"])
@pytest.mark.parametrize("masks", ["SegmentationClass", "SegmentationClassPNG"])
def test_voc_from_labelme(tree, mode, masks):
    tree.text("class_names.txt", "_background_\ncone\npost")
    tree.pair("JPEGImages/a.jpg", f"{masks}/a.png", voc_mask(0, 1, 2, 255).convert(mode))
    tree.text("SegmentationClass/a.npy", "")
    dataset = tree.opened("voc", train=1)
    assert class_names(dataset) == ["background", "cone", "post"]
    assert (mask_of(dataset, "train") == stripes(0, 1, 2, 255)).all()


def test_the_voc_benchmark(tree):
    lists = {"train": "2007_1", "val": "2008_2", "trainval": "2007_1\n2008_2", "test": "2009_3"}
    for split, names in lists.items():
        tree.text(f"ImageSets/Segmentation/{split}.txt", names)
    for name in ("2007_1", "2008_2"):
        tree.pair(f"JPEGImages/{name}.jpg", f"SegmentationClass/{name}.png", voc_mask(0, 7, 255))
    tree.image("JPEGImages/2009_3.jpg")
    dataset = tree.opened("voc", train=1, val=1, test=1)
    assert names_at(dataset, "val", LEFT, (20, 0), RIGHT) == ["background", "car", None]


def test_voc_folders_with_other_classes_need_their_names(tree):
    tree.pair("JPEGImages/a.jpg", "SegmentationClass/a.png", voc_mask(0, 1))
    assert "looks like the voc layout" in tree.said()
    assert "no class_names.txt" in tree.said("voc")


def test_cvat_with_a_border_a_bare_frame_and_a_mask_in_no_subset(tree):
    tree.text("labelmap.txt", "background:0,0,0::\ncone:128,0,0::\ncone:0,128,0::\n")
    tree.text("ImageSets/Segmentation/default.txt", "a\nbare\n")
    for name in ("a", "stray"):
        tree.pair(f"JPEGImages/{name}.jpg", f"SegmentationClass/{name}.png", voc_mask(0, 1, 2, 255))
    tree.image("JPEGImages/bare.jpg")
    assert (mask_of(tree.opened("cvat", train=1), "train") == stripes(0, 1, 1, 255)).all()
    assert "without labels (1): bare.jpg" in tree.notes("cvat")
    assert "stray.png" in tree.notes("cvat")


def test_a_cvat_label_may_lack_a_colour_but_not_have_a_garbled_one(tree):
    tree.text("labelmap.txt", "background:::\ncone:::\n")
    tree.pair("JPEGImages/a.jpg", "SegmentationClass/a.png", voc_mask(0, 1))
    assert pixels_of(tree.opened("cvat", train=1), "cone") == 640
    tree.text("labelmap.txt", "background:0,0,0::\ncone:128;0;0::\n")
    assert "has the line 'cone:128;0;0::'" in tree.said("cvat")


@pytest.mark.parametrize(
    ("table", "subset", "values"),
    [("", "train", (7, 26)), ("0 0 0 background\n1 1 1 road\n9 9 9 car\n", "default", (1, 2))],
)
def test_cvat_as_cityscapes(tree, table, subset, values):
    if table:
        tree.text("label_colors.txt", table)
    tree.pair(
        f"imgsFine/leftImg8bit/{subset}/a_leftImg8bit.png",
        f"gtFine/{subset}/a_gtFine_labelIds.png",
        stripes(*values),
    )
    assert names_at(tree.opened("cityscapes", train=1), "train", LEFT, RIGHT) == ["road", "car"]


@pytest.mark.parametrize("subset", ["train", "default"])
def test_cvat_as_camvid(tree, subset):
    tree.pair(f"{subset}/a.png", f"{subset}annot/a.png", stripes((9, 0, 1), (0, 0, 0), (2, 5, 2)))
    assert "no label_colors.txt" in tree.said("camvid")
    tree.text("label_colors.txt", "0 0 0 Void\n9 0 1 traffic cone\n2 5 2 Road\n")
    found = names_at(tree.opened("camvid", train=1), "train", LEFT, (20, 0), RIGHT)
    assert found == ["traffic cone", None, "Road"]


@pytest.mark.parametrize(("drive", "split"), [("0016E5", "train"), ("0001TP", "dusk")])
def test_one_drive_of_camvid(tree, drive, split):
    tree.text("label_colors.txt", "9 0 1\tCar\n2 5 2\tRoad\n")
    colors = stripes((9, 0, 1), (2, 5, 2))
    tree.pair(f"701_StillsRaw_full/{drive}_1.png", f"LabeledApproved_full/{drive}_1_L.png", colors)
    assert pixels_of(tree.opened("camvid", **{split: 1}), "Car", split) == 640


def test_bdd100k_as_published(tree):
    for name in ("sound", "turned", "orphan"):
        tree.pair(f"10k/val/{name}.jpg", f"labels/val/{name}_train_id.png", stripes(0, 13))
    save(tree.root / "10k/val/turned.jpg", photo(32, 40))
    (tree.root / "10k/val/orphan.jpg").rename(tree.root / "10k/val/bare.jpg")
    assert pixels_of(tree.opened("bdd100k", val=1), "car", "val") == 640
    for name in ("turned.jpg", "orphan_train_id.png", "bare.jpg"):
        assert name in tree.notes("bdd100k")
