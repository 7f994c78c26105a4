"""What the layouts share: finding their files, and naming splits and classes."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from ulda.data.classes import Color
from ulda.data.masks import BACKGROUND, holds_colors
from ulda.io.files import is_clutter, is_folder

Content = dict[str, Any]
"""What a dataset YAML file would say, or a piece of it."""

USUAL_SPLITS = ("train", "val", "valid", "validation", "test")
IGNORE_LABEL = "__ignore__"
_MASKS_LOOKED_AT = 8


def visible(root: Path, *patterns: str) -> list[Path]:
    found = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return [p for p in found if not any(map(is_clutter, p.relative_to(root).parts))]


def present(root: Path, splits: dict[str, list[Content]]) -> Content:
    """The splits whose images were downloaded."""
    kept = {
        name: [part for part in parts if is_folder(root / part["images"])]
        for name, parts in splits.items()
    }
    return {"splits": {name: parts for name, parts in kept.items() if parts}}


def split_name(name: str) -> str:
    """An export that was never split is the training set."""
    name = re.sub(r"^(instances|stuff)_|20\d\d$", "", name).lower() or name
    return "train" if name in ("default", "result", "annotations", "instances") else name


def class_name(label: object) -> str:
    """One name for the background, which tools also spell _background_ or Background."""
    name = " ".join(str(label).split())
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name


def classes_of(pairs: Iterable[tuple[object, list[Any]]], ignore: Iterable[Any] = ()) -> Content:
    """Classes from (label, values) pairs. Labels of one name make one class.

    The values in `ignore` are ignored unless a class has them.
    """
    values: dict[str, list[Any]] = {}
    for label, own in pairs:
        values.setdefault(class_name(label), []).extend(own)
    if BACKGROUND in values:
        values[BACKGROUND].append(BACKGROUND)
    ignored = values.pop(IGNORE_LABEL, [])
    ignored += [value for value in ignore if all(value not in own for own in values.values())]
    classes = [{"name": name, "values": list(dict.fromkeys(own))} for name, own in values.items()]
    return {"classes": classes, "ignore": list(dict.fromkeys(ignored))}


def drawn_classes(labels: Iterable[int | str]) -> Content:
    """The background, and a class for each label of a shape."""
    return classes_of([(BACKGROUND, []), *((label, [label]) for label in labels)], [IGNORE_LABEL])


def voc_color(index: int) -> Color:
    """Pascal VOC's palette, which deals an index's bits out to the channels' top bits."""
    red, green, blue = (
        sum((index >> (3 * n + channel) & 1) << (7 - n) for n in range(3)) for channel in range(3)
    )
    return red, green, blue


def has_color_masks(*folders: Path) -> bool:
    masks = (mask for folder in folders for mask in visible(folder, "**/*.png"))
    return any(map(holds_colors, islice(masks, _MASKS_LOOKED_AT)))
