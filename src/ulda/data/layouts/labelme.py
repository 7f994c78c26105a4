"""Folders of labelme's JSON files, beside their images or apart from them."""

import glob
from pathlib import Path

from ulda.data.description import label_value
from ulda.data.layouts.common import USUAL_SPLITS, Content, drawn_classes, visible
from ulda.data.shapes.labelme import LabelmeFile
from ulda.errors import UldaError
from ulda.io.files import find_files, is_folder, read_json
from ulda.io.images import IMAGE_EXTENSIONS


def _labelme_file(path: Path) -> LabelmeFile | None:
    """None for another tool's file."""
    content = read_json(path)
    if not isinstance(content, dict) or "shapes" not in content:
        return None
    return LabelmeFile.parse(content, "labelme file", path)


def labelme(root: Path) -> Content:
    labels: set[int | str] = set()
    parts: dict[tuple[str, str, str], Content] = {}
    foreign: list[Path] = []
    damaged: dict[str, UldaError] = {}
    divided = any(folder.name.lower() in USUAL_SPLITS for folder in visible(root, "*"))
    for path in find_files(root, {".json"}):
        inside = path.relative_to(root)
        images = masks = inside.parts[0] if divided and len(inside.parts) > 1 else "."
        split = "train" if images == "." else images.lower()
        try:
            file = _labelme_file(path)
        except UldaError as error:
            damaged.setdefault(split, error)
            continue
        if file is None:
            foreign.append(path)
            continue
        labels |= {label_value(shape.label) for shape in file.shapes}
        beside = file.image.parent
        if beside.parts and is_folder(path.parent / beside):  # from labelme --output
            masks = inside.parent.as_posix()
            images = str(masks / beside)
        parts[split, images, masks] = {"images": images, "masks": masks, "mask_format": "labelme"}
    # A damaged file is reported with its sample, unless its split has no sound file at all.
    for split in damaged.keys() - {split for split, _, _ in parts}:
        if split in USUAL_SPLITS:
            raise damaged[split]
    splits: dict[str, list[Content]] = {}
    for (split, _, _), part in parts.items():
        splits.setdefault(split, []).append(part | {"exclude": _unrelated(root, part, foreign)})
    return drawn_classes(sorted(labels, key=str)) | {"splits": splits}


def _unrelated(root: Path, part: Content, foreign: list[Path]) -> list[str]:
    """Patterns for other tools' files, but for those that stand where an image's label should."""
    images, masks = root / part["images"], root / part["masks"]
    keys = [f.relative_to(masks).with_suffix("") for f in foreign if f.is_relative_to(masks)]
    photos = find_files(images, IMAGE_EXTENSIONS) if keys else []
    taken = {photo.relative_to(images).with_suffix("") for photo in photos}
    return [glob.escape(key.as_posix()) for key in keys if key not in taken]
