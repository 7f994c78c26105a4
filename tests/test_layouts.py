"""Every FORMAT:FOLDER, on a small generated tree with that format's quirks."""

import numpy as np
import pytest
from helpers import photo, refusal, save, stripes
from PIL import Image
from trees import box, mask_of, names_at

import ulda
from ulda.data.dataset import open_dataset

LABEL_IDS, TRAIN_IDS = stripes(7, 26, 33, 0), stripes(0, 13, 18, 255)


def test_cityscapes(tree):
    for split in ("train", "val", "test"):
        key = f"{split}/ulm/ulm_000000_000019"
        tree.pair(
            f"leftImg8bit/{key}_leftImg8bit.png", f"gtFine/{key}_gtFine_labelIds.png", LABEL_IDS
        )
        save(tree.root / f"gtFine/{key}_gtFine_color.png", photo())
        save(tree.root / f"gtFine/{key}_gtFine_instanceIds.png", stripes(26001, dtype=np.uint16))
    dataset = tree.opened("cityscapes", train=1, val=1, test=1)
    assert (mask_of(dataset, "val") == TRAIN_IDS).all()
    assert "has no labels" in refusal(dataset.split, "test")
    assert f"cityscapes:{tree.root}" in refusal(open_dataset, f"acdc:{tree.root}")


def test_acdc(tree):
    for condition in ("fog", "night", "rain", "snow"):
        for split in ("train", "val"):
            key = f"{condition}/{split}/GOPR0351/GOPR0351_frame_000001"
            tree.pair(f"rgb_anon/{key}_rgb_anon.png", f"gt/{key}_gt_labelTrainIds.png", TRAIN_IDS)
            save(tree.root / f"gt/{key}_gt_invIds.png", stripes(1))
        tree.image(f"rgb_anon/{condition}/val_ref/GOPR0351/GOPR0351_frame_000001_rgb_ref_anon.png")
        tree.image(f"rgb_anon/{condition}/test/GOPR0352/GOPR0352_frame_000001_rgb_anon.png")
    dataset = tree.opened("acdc", fog=1, night=1, rain=1, snow=1, train=4, test=4)
    assert (mask_of(dataset, "night") == TRAIN_IDS).all()


def test_dark_zurich(tree):
    key = "val/night/GOPR0356/GOPR0356_frame_000321"
    tree.pair(f"rgb_anon/{key}_rgb_anon.png", f"gt/{key}_gt_labelTrainIds.png", TRAIN_IDS)
    tree.image("rgb_anon/val_ref/day/GOPR0356_ref/GOPR0356_frame_000321_ref_rgb_anon.png")
    assert (mask_of(tree.opened("dark-zurich", val=1), "val") == TRAIN_IDS).all()


def test_gta5(tree):
    for name, width in (("00001", 80), ("00002", 40)):
        mask = Image.fromarray(stripes(7, 26, 33, 34, width=width))
        mask.putpalette(photo(35, 1).tobytes())
        tree.pair(f"images/{name}.png", f"labels/{name}.png", mask)
    save(tree.root / "labels/00001_labelTrainIds.png", TRAIN_IDS)
    assert (mask_of(tree.opened("gta5", train=2), "train") == TRAIN_IDS).all()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/10k/val/a-b.jpg", "labels/sem_seg/masks/val/a-b.png"),
        ("seg/images/val/a-b.jpg", "seg/labels/val/a-b_train_id.png"),
    ],
)
def test_bdd100k(tree, image, mask):
    tree.pair(image, mask, TRAIN_IDS)
    assert (mask_of(tree.opened("bdd100k", val=1), "val") == TRAIN_IDS).all()


def test_sand_fire(tree):
    shapes = [
        ("car", box(4.5, 4.5, 9.5, 9.5)),
        ("road", box(-5, 2.5, 30.5, 99)),
        ("camel", box(20, 20, 25, 25)),
        ("ignore", box(11.5, 11.5, 14, 14)),
    ]
    tree.image("sand/imgs/1.jpg")
    tree.text(
        "sand/json/1.json",
        {"shapes": [{"label": name, "points": points} for name, points in shapes]},
    )
    tree.pair("fire/imgs/1.jpg", "fire/visualize/1_label.png", TRAIN_IDS)
    save(tree.root / "fire/visualize/1_color.png", photo())
    dataset = tree.opened("sand-fire", sand=1, fire=1)
    found = names_at(
        dataset, "sand", (5, 5), (4, 5), (22, 22), (12, 12), (0, 2), (30, 31), (31, 31)
    )
    assert found == ["car", "road", "road", None, None, "road", None]
    assert (mask_of(dataset, "sand") == 13).sum() == 25
    assert (mask_of(dataset, "fire") == TRAIN_IDS).all()


def test_camvid_keeps_dusk_out_of_training(tree):
    for split, keys in {
        "train": ["0001TP_1", "0016E5_1"],
        "val": ["0016E5_2"],
        "test": ["0001TP_2", "Seq05VD_f0"],
    }.items():
        for key in keys:
            tree.pair(f"{split}/{key}.png", f"{split}annot/{key}.png", stripes(0, 3, 11))
    dataset = tree.opened("camvid", train=1, val=1, test=1, dusk=2)
    assert dataset.split("train").samples[0].image.stem == "0016E5_1"
    assert names_at(dataset, "dusk", (0, 0), (39, 0)) == ["sky", None]


COLORS = stripes((128, 64, 128), (64, 0, 128), (0, 0, 0), (0, 0, 0))
STRAY_COLORS = stripes((128, 64, 128), (64, 0, 128), (0, 0, 0), (1, 2, 3))


def test_original_camvid(tree):
    tree.text("label_colors.txt", "64 0 128\tCar\n128 64 128\tRoad\n0 0 0\t\tVoid\n")
    for key in ("0001TP_1", "0006R0_f1", "Seq05VD_f02610"):
        mask = STRAY_COLORS if key == "Seq05VD_f02610" else COLORS
        tree.pair(f"701_StillsRaw_full/{key}.png", f"LabeledApproved_full/{key}_L.png", mask)
    assert (
        mask_of(tree.opened("camvid", train=1, test=1, dusk=1), "test") == stripes(1, 0, 255, 255)
    ).all()


def test_repackaged_camvid(tree):
    tree.text("class_dict.csv", "name,r,g,b\nCar,64, 0, 128\nRoad,128, 64, 128\nVoid,0, 0, 0\n")
    for key in ("0001TP_1", "0006R0_f1"):
        tree.pair(f"train/{key}.png", f"train_labels/{key}_L.png", COLORS)
    assert names_at(tree.opened("camvid", train=1, dusk=1), "train", (0, 0), (10, 0)) == [
        "Road",
        "Car",
    ]


def test_cvat(tree):
    labels = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nmy road:128,64,128::\n"
    tree.text("labelmap.txt", labels, encoding="utf-8-sig", newline="\r\n")
    tree.text("ImageSets/Segmentation/default.txt", "cam 1/a.1\n")
    tree.text("ImageSets/Segmentation/Validation.txt", "b\n")
    tree.pair(
        "JPEGImages/cam 1/a.1.jpg",
        "SegmentationClass/cam 1/a.1.png",
        stripes((0, 0, 0), (128, 64, 128)),
    )
    tree.pair("JPEGImages/b.jpg", "SegmentationClass/b.png", stripes(0, 1))
    save(tree.root / "SegmentationObject/b.png", stripes(5))
    dataset = tree.opened("cvat", train=1, validation=1)
    for split in ("train", "validation"):
        assert names_at(dataset, split, (0, 0), (39, 0)) == ["background", "my road"]


@pytest.mark.parametrize(
    "table",
    [
        "Pixel Value, Class\n0, background\n1, café\n",
        "\ufeffPixel Value;Class\r\n0;background\r\n1;café\r\n;\r\n",
        'My classes,,\n"Class","pixel value",\n"café",1.0,\n"background",0E+00,\n',
    ],
    ids=["exported", "spreadsheet", "rearranged"],
)
def test_roboflow(tree, table):
    for split in ("train", "valid"):
        tree.text(f"{split}/_classes.csv", table, encoding="utf-8")
        tree.pair(f"{split}/a_jpg.rf.12ab.jpg", f"{split}/a_jpg.rf.12ab_mask.png", stripes(0, 1))
    assert names_at(tree.opened("roboflow", train=1, valid=1), "valid", (0, 0), (39, 0)) == [
        "background",
        "café",
    ]


def test_labelme(tree):
    shapes = [
        {"label": "car", "points": box(2, 2, 6, 6)},
        {"label": "road", "points": [[20, 20], [4, 4]], "shape_type": "rectangle"},
        {"label": "sign", "points": [[30, 8], [33, 8]], "shape_type": "circle"},
        {"label": "__ignore__", "points": [[30, 25]], "shape_type": "point"},
    ]
    tree.image("a.jpg")
    tree.text(
        "a.json", {"shapes": shapes, "imagePath": "a.jpg", "imageWidth": 40, "imageHeight": 32}
    )
    found = names_at(
        tree.opened("labelme", train=1), "train", (3, 3), (5, 5), (31, 9), (30, 25), (0, 31)
    )
    assert found == ["car", "road", "sign", None, "background"]


def test_labelme_with_its_json_files_apart(tree):
    tree.image("images/a.jpg")
    tree.text(
        "labels/a.json",
        {"shapes": [{"label": "car", "points": box(2, 2, 6, 6)}], "imagePath": "..\\images\\a.jpg"},
    )
    assert names_at(tree.opened("labelme", train=1), "train", (3, 3)) == ["car"]


def test_labelme_in_several_batches_with_other_json_files(tree):
    for batch in ("one", "two"):
        tree.image(f"{batch}/img/a.jpg")
        shapes = [{"label": "car", "points": box(2, 2, 6, 6)}]
        tree.text(f"{batch}/json/a.json", {"shapes": shapes, "imagePath": "../img/a.jpg"})
    tree.text("one/json/notes [old].json", {"camera": "front"})
    assert len(tree.opened("labelme", train=2).classes) == 2


def test_coco(tree):
    from pycocotools import mask as tools

    corner = np.zeros((32, 40), np.uint8, order="F")
    corner[30:, 38:] = 1
    packed = tools.encode(corner)
    outlines = [
        (90, [np.ravel(box(4, 4, 8, 8)).tolist()]),
        (3, [np.ravel(box(2, 2, 20, 20)).tolist()]),
        (90, {"size": [32, 40], "counts": [0, 3, 32 * 40 - 3]}),  # down the first column
        (3, {"size": [32, 40], "counts": packed["counts"].decode()}),
    ]
    content = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 40, "height": 32}],
        "categories": [{"id": 90, "name": "car"}, {"id": 3, "name": "road"}],
        "annotations": [{"image_id": 7, "category_id": c, "segmentation": s} for c, s in outlines],
    }
    for images, file in (
        ("train2017", "annotations/instances_train2017.json"),
        ("valid", "valid/_annotations.coco.json"),
    ):
        tree.image(f"{images}/a.jpg")
        tree.text(file, content)
    found = names_at(
        tree.opened("coco", train=1, valid=1), "train", (5, 5), (12, 12), (0, 2), (2, 0), (39, 31)
    )
    assert found == ["car", "road", "car", "background", "road"]


def test_ultralytics_masks(tree):
    text = "path: /elsewhere\ntrain: images/train\nval: images/val\ntest:\n"
    text += "masks_dir: masks\nnames:\n  0: road\n  1: car\n"
    tree.text(
        "data.yaml",
        text + "label_mapping: {-1: ignore_label, 0: ignore_label, 7: 0, 26: 1, 33: 1}\n",
    )
    for split in ("train", "val"):
        tree.pair(f"images/{split}/a.jpg", f"masks/{split}/a.png", LABEL_IDS)
    assert (
        mask_of(tree.opened("ultralytics", train=1, val=1), "val") == stripes(0, 1, 1, 255)
    ).all()


def test_ultralytics_polygons(tree):
    tree.text("data.yaml", "train: ../train/images\nnames: [road, car]\n")
    tree.image("train/images/a.jpg")
    tree.image("train/images/empty.jpg")
    tree.text("train/labels/a.txt", "1 .1 .1 .3 .1 .3 .3 .1 .3\n0 0 0 .5 0 .5 1 0 1\n")
    found = names_at(tree.opened("ultralytics", train=2), "train", (8, 6), (8, 20), (35, 20))
    assert found == ["car", "road", "background"]


def test_a_labelme_split_with_only_damaged_files_is_not_dropped(tree):
    for split in ("train", "val"):
        tree.image(f"{split}/a.png")
    tree.text("train/a.json", {"shapes": [{"label": "car", "points": box(1, 1, 9, 9)}]})
    tree.text("val/a.json", '{"shapes": [')
    assert "a.json is malformed" in refusal(ulda.check, f"labelme:{tree.root}")
