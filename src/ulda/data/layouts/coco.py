"""COCO's JSON files, where the benchmark, CVAT, Roboflow and Label Studio put them."""

from pathlib import Path

from ulda.data.description import label_value
from ulda.data.layouts.common import Content, drawn_classes, split_name, visible
from ulda.data.shapes.coco import CocoFile
from ulda.errors import UldaError

FILES = [
    "annotations/*.json",
    "*/_annotations.coco.json",
    "_annotations.coco.json",
    "result.json",
    "annotations.json",
]
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "image_info", "labels_")


def coco(root: Path) -> Content:
    labels: list[int | str] = []
    groups, used = set[int | str](), set[int | str | None]()
    splits: dict[str, list[Content]] = {}
    files = visible(root, *FILES)
    for path in (path for path in files if not path.name.startswith(_OTHER_TASKS)):
        file = CocoFile(path)
        labels += [file.labels[key] for key in sorted(file.labels, key=lambda k: (len(k), k))]
        used |= set(map(file.labels.get, file.used_categories()))
        groups |= {
            label_value(c.supercategory)
            for c in file.categories
            if c.supercategory and c.supercategory != c.name
        }
        subset = path.stem
        if subset.startswith("_"):
            subset = "default" if path.parent == root else path.parent.name
        short = subset.removeprefix("instances_").removeprefix("stuff_")
        places = (f"images/{short}", short, "images", "JPEGImages", ".")
        images = next(p for p in places if (root / p).is_dir() and p != "annotations")
        part = {"images": images, "masks": path.relative_to(root).as_posix(), "mask_format": "coco"}
        if path.name.startswith("stuff_") and path.with_name(f"instances_{short}.json").exists():
            raise UldaError(
                f"{path} and instances_{short}.json label the same images. "
                "Merge them into one file, or move one away."
            )
        splits.setdefault(split_name(subset), []).append(part)
    if files and not splits:
        raise UldaError(
            f"{files[0]} holds the labels of another task. Export instance segmentations."
        )
    # Roboflow adds a category that only groups the others.
    classes = drawn_classes(label for label in labels if label in used or label not in groups)
    return classes | {"splits": splits}
