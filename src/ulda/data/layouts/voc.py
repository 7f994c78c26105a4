"""Pascal VOC's folders, as the benchmark, labelme and CVAT's mask export fill them."""

import re
from pathlib import Path
from typing import Any

from ulda.data.classes import IGNORE
from ulda.data.layouts.common import (
    IGNORE_LABEL,
    Content,
    classes_of,
    has_color_masks,
    split_name,
    visible,
    voc_color,
)
from ulda.errors import UldaError
from ulda.io.files import read_lines

_BENCHMARK_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)


def _splits(root: Path, masks: str, **keys: Any) -> Content:
    if not (root / "JPEGImages").is_dir():
        raise UldaError(
            f"{root} has no JPEGImages folder. Put the images there; in CVAT, export again with "
            "'Save images' on."
        )
    part = {"images": "JPEGImages", "masks": masks, **keys}
    lists = {file.stem: file for file in visible(root, "ImageSets/Segmentation/*.txt")}
    if {"train", "val"} <= lists.keys():
        lists.pop("trainval", None)
    splits: dict[str, list[Content]] = {}
    for name, file in lists.items():
        names = read_lines(file)
        withheld = name == "test" and not any((root / masks / f"{n}.png").exists() for n in names)
        subset = {"images": "JPEGImages"} if withheld else part
        if names:
            splits.setdefault(split_name(name), []).append(
                subset | {"list_file": file.relative_to(root).as_posix()}
            )
    if "train" not in splits and "trainval" in splits:
        splits["train"] = splits.pop("trainval")
    return {"splits": splits or {"train": part}}


def cvat(root: Path) -> Content:
    """Colours, or in one-channel masks each label's line number."""
    table, labels = root / "labelmap.txt", list[tuple[str, list[Any]]]()
    for index, line in enumerate(read_lines(table)):
        match = re.fullmatch(
            r"(.+?):\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:.*)?", line
        ) or re.fullmatch(r"([^:]+):():[^:]*:[^:]*", line)  # Datumaro may leave the colour out
        if not match:
            raise UldaError(f"{table} has the line {line!r}. Write it as name:R,G,B::")
        color = tuple(map(int, match.group(2, 3, 4))) if match[2] else voc_color(index)
        # Datumaro's name for the border, and the background of a task that `select` prepared.
        if match[1] in ("ignored", "background") and color == voc_color(IGNORE):
            labels.append((IGNORE_LABEL, [color, index]))
        else:
            labels.append((match[1], [color, index]))
    # CVAT writes no mask for a frame on which nothing was drawn.
    splits = _splits(root, "SegmentationClass", leave_out=["no-mask"])
    return classes_of(labels, [IGNORE, voc_color(IGNORE)]) | splits


def voc(root: Path) -> Content:
    """Palette indices, named by the lines of a text file. 255 is the border around objects."""
    if (root / "labelmap.txt").is_file():
        return cvat(root)
    # Older labelme keeps NumPy files in SegmentationClass.
    masks = (
        "SegmentationClassPNG" if (root / "SegmentationClassPNG").is_dir() else "SegmentationClass"
    )
    if tables := visible(root, "class_names.txt", "labels.txt"):
        names = read_lines(tables[0])
        names = names[1:] if names[:1] == [IGNORE_LABEL] else names  # labelme counts it as -1
    elif any(root.glob(f"{masks}/20[01][0-9]_*.png")) or re.fullmatch(
        r"VOC20\d\d", root.resolve().name
    ):
        names = _BENCHMARK_CLASSES.split()
    else:
        raise UldaError(
            f"{root} has no class_names.txt. Write one, with the name of mask value 0 on its "
            "first line, that of 1 on its second, and so on."
        )
    colored = has_color_masks(root / masks)

    def values(index: int) -> list[Any]:
        return [index, voc_color(index)] if colored else [index]

    labels = ((name, values(index)) for index, name in enumerate(names))
    return classes_of(labels, values(IGNORE)) | _splits(root, masks)
