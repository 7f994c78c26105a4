"""The public benchmarks, as their archives unpack."""

from pathlib import Path
from typing import Any

from ulda.data.classes import CITYSCAPES_CLASSES, CITYSCAPES_LABEL_IDS, IGNORE
from ulda.data.layouts.common import Content, classes_of, present, split_name, visible
from ulda.data.layouts.tables import label_colors

ACDC_CONDITIONS = ("fog", "night", "rain", "snow")


def _cityscapes_classes(values: list[list[Any]], ignore: list[Any]) -> Content:
    pairs = zip(CITYSCAPES_CLASSES, values, strict=True)
    return {
        "classes": [{"name": c.name, "values": v, "color": c.color} for c, v in pairs],
        "ignore": ignore,
    }


def _label_ids(*also_ignored: int) -> Content:
    unused = [value for value in range(34) if value not in CITYSCAPES_LABEL_IDS]
    return _cityscapes_classes(
        [[value] for value in CITYSCAPES_LABEL_IDS], [*unused, *also_ignored]
    )


def _train_ids() -> Content:
    return _cityscapes_classes([[value] for value in range(19)], [IGNORE])


def cityscapes(root: Path) -> Content:
    """The benchmark, or CVAT's export in its form, whose label IDs are the lines of a table."""
    top = "imgsFine/leftImg8bit" if (root / "imgsFine/leftImg8bit").is_dir() else "leftImg8bit"
    table = root / "label_colors.txt"
    names = [name for name, _ in label_colors(table)] if table.is_file() else []
    own_labels = bool(names) and names[7:9] + names[26:27] != ["road", "sidewalk", "car"]

    def part(split: str) -> Content:
        # The benchmark's test masks mark only what is ignored, so it counts as unlabelled.
        masks = {"masks": f"gtFine/{split}", "mask_suffix": "_gtFine_labelIds"}
        images = {"images": f"{top}/{split}", "image_suffix": "_leftImg8bit"}
        if own_labels:
            return images | masks | {"leave_out": ["no-mask"]}
        return images if split == "test" else images | masks

    subsets = [folder.name for folder in visible(root, "gtFine/*/")]
    splits = {split_name(split): [part(split)] for split in ("train", "val", "test", *subsets)}
    labels = ((name, [index]) for index, name in enumerate(names))
    return (classes_of(labels, [IGNORE]) if own_labels else _label_ids()) | present(root, splits)


def _zurich_part(folder: str) -> Content:
    images = {"images": f"rgb_anon/{folder}", "image_suffix": "_rgb_anon"}
    masks = {"masks": f"gt/{folder}", "mask_suffix": "_gt_labelTrainIds"}
    return images if "test" in folder else images | masks


def acdc(root: Path) -> Content:
    splits = {condition: [_zurich_part(f"{condition}/val")] for condition in ACDC_CONDITIONS}
    for split in ("train", "test"):
        splits[split] = [_zurich_part(f"{condition}/{split}") for condition in ACDC_CONDITIONS]
    return _train_ids() | present(root, splits)


def dark_zurich(root: Path) -> Content:
    splits = {split: [_zurich_part(f"{split}/night")] for split in ("val", "test")}
    return _train_ids() | present(root, splits)


def gta5(root: Path) -> Content:
    # 62 of its masks differ in size from their images, and converters leave extra files.
    part = {"images": "images", "masks": "labels", "resize_masks": True, "exclude": ["*_label*"]}
    return _label_ids(34, IGNORE) | present(root, {"train": [part]})


def sand_fire(root: Path) -> Content:
    def part(split: str) -> Content:
        if any(root.glob(f"{split}/visualize/*_label.png")):
            masks = {"masks": f"{split}/visualize", "mask_suffix": "_label"}
        else:
            masks = {"masks": f"{split}/json", "mask_format": "sand-fire"}
        return {"images": f"{split}/imgs"} | masks

    values: list[list[Any]] = [[index, c.name] for index, c in enumerate(CITYSCAPES_CLASSES)]
    splits = {split: [part(split)] for split in ("sand", "fire")}
    return _cityscapes_classes(values, [IGNORE, "ignore"]) | present(root, splits)


def bdd100k(root: Path) -> Content:
    """Its releases have a few files with no partner, and a few images that are transposed."""

    def first(*folders: str) -> str:
        return next((folder for folder in folders if (root / folder).is_dir()), folders[0])

    def part(split: str) -> Content:
        images = f"{first('images/10k', '10k', 'seg/images')}/{split}"
        masks = first(
            *(f"{top}/{split}" for top in ("labels/sem_seg/masks", "seg/labels", "labels"))
        )
        if split == "test":
            return {"images": images}
        return {
            "images": images,
            "masks": masks,
            "mask_suffix": "_train_id" if any(root.glob(f"{masks}/*_train_id.png")) else "",
            "leave_out": ["no-mask", "no-image", "transposed"],
        }

    return _train_ids() | present(
        root, {split: [part(split)] for split in ("train", "val", "test")}
    )
