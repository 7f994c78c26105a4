"""Ultralytics' YAML file, as its own examples, CVAT, Roboflow and Label Studio write it."""

import posixpath
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator

from ulda.data.classes import IGNORE, MAX_CLASSES
from ulda.data.layouts.common import USUAL_SPLITS, Content, classes_of, split_name, visible
from ulda.data.masks import BACKGROUND
from ulda.data.shapes.outlines import Record
from ulda.errors import UldaError, listed
from ulda.io.files import is_file, is_folder, read_lines, read_yaml

_NULL = ("", "~", "null", "Null", "NULL", "None")


def _numbered(names: Any) -> Any:
    return dict(enumerate(names)) if isinstance(names, list) else names


def _target(raw: Any) -> Any:
    return IGNORE if raw == "ignore_label" or raw in _NULL else raw


class _File(Record):
    names: Annotated[dict[int, str], BeforeValidator(_numbered)] = {}  # noqa: RUF012
    nc: int = 0
    path: str = "."
    masks_dir: str = ""
    label_mapping: dict[int, Annotated[int, BeforeValidator(_target)]] = {}  # noqa: RUF012
    task: str = "segment"
    kpt_shape: object = None


def _read(root: Path) -> tuple[Path, Content]:
    files = {file: read_yaml(file) for file in visible(root, "*.yaml", "*.yml")}
    found = [file for file, content in files.items() if "names" in content]
    found = found or [file for file, content in files.items() if {"nc", "train"} <= content.keys()]
    if not found and (table := root / "classes.txt").is_file():  # Label Studio
        return table, {"names": read_lines(table), "train": "images"}
    if len(found) != 1:
        raise UldaError(
            f"{root} must hold one YAML file with 'names', not: {listed(found) or 'none'}."
        )
    return found[0], {key: value for key, value in files[found[0]].items() if value not in _NULL}


def ultralytics(root: Path) -> Content:
    """Semantic masks where the YAML file names `masks_dir`, and polygon labels otherwise."""
    path, content = _read(root)
    file = _File.parse(content, "Ultralytics file", path)
    if file.kpt_shape or file.task in ("detect", "pose", "obb", "classify"):
        task = "pose" if file.kpt_shape else file.task
        raise UldaError(f"{path} is for the task '{task}'. Export segmentation labels.")
    masks = file.masks_dir or ("masks" if (root / "masks").is_dir() else "")
    splits: dict[str, list[Content]] = defaultdict(list)
    for key, value in content.items():
        # CVAT names a key after each subset.
        if split_name(key) in USUAL_SPLITS or str(value).endswith(".txt"):
            for place in value if isinstance(value, list) else [value]:
                parts = _parts(root, file, str(place), masks, split_name(key))
                # Roboflow lists all three splits, however many it exported.
                if not parts and split_name(key) != "test" and "roboflow" not in content:
                    raise UldaError(
                        f"{path} puts the {key} images in '{place}', but {root} has no such "
                        "folder, nor a list with images in it. Correct the path."
                    )
                splits[split_name(key)] += parts
    return _classes(file, masks) | {"splits": {name: p for name, p in splits.items() if p}}


def _classes(file: _File, masks: str) -> Content:
    names = file.names or {n: f"class_{n}" for n in range(min(file.nc, MAX_CLASSES + 1))}
    if masks and len(names) == 1:  # binary masks
        names = {0: BACKGROUND, 1: next(iter(names.values()))}
    mapping = {index: index for index in [*names, IGNORE]} | file.label_mapping
    labels: list[tuple[str, list[int]]] = [
        (names[index], [value for value, target in mapping.items() if target == index])
        for index in sorted(names)
    ]
    ignore = [value for value, target in mapping.items() if target not in names and value >= 0]
    return classes_of(labels if masks else [*labels, (BACKGROUND, [])], ignore)


def _locate(root: Path, written: str, *bases: str) -> str | None:
    """A path as it is found from `root`.

    It is often another machine's, or starts with folders that are now `root` or above it:
    Roboflow writes ../train or PROJECT/train, and CVAT data/images.
    """
    path = PurePosixPath(written.replace("\\", "/"))
    given = [posixpath.normpath(posixpath.join(base.replace("\\", "/"), path)) for base in bases]
    tails = ["/".join(path.parts[n:]) for n in range(1, len(path.parts))]
    if tails and not (
        path.is_absolute() or path.suffix == ".txt" or root.resolve().name in path.parts
    ):
        tails.pop()  # valid/images is not images
    places = [str(path).removeprefix("../"), *given, str(path), *tails]
    return next((p for p in places if is_folder(root / p) or is_file(root / p)), None)


def _parts(root: Path, file: _File, written: str, masks: str, split: str) -> list[Content]:
    if (place := _locate(root, written, file.path)) is None:
        return []
    if is_folder(root / place):
        return [_part(root, place, masks, split)]
    lines: dict[str, list[str]] = defaultdict(list)
    for line in read_lines(root / place):
        folder, name = posixpath.split(line.replace("\\", "/"))
        lines[folder].append(name)
    names: dict[str, list[str]] = defaultdict(list)
    beside = posixpath.dirname(place)
    for folder, own in lines.items():
        found = _locate(root, f"{folder or '.'}/{own[0]}", beside, file.path)
        found = (
            posixpath.dirname(found) or "." if found else _locate(root, folder, beside, file.path)
        )
        if found is None:
            raise UldaError(
                f"{root / place} lists {folder}/{own[0]}, but {root} has no such folder. "
                "Correct the path; in CVAT, export again with 'Save images' on."
            )
        # Start at `images`, since a folder of frames with no objects has none under `labels`.
        top, middle, below = f"/{found}/".rpartition("/images/")
        images = (top + middle)[1:-1] if middle else found
        names[images] += [(below if middle else "") + name for name in own]
    return [_part(root, images, masks, split) | {"names": own} for images, own in names.items()]


def _part(root: Path, images: str, masks: str, split: str) -> Content:
    """Labels lie where the images' path leads once its last `images` is replaced."""
    kind = masks or "labels"
    whole = f"/{kind}/".join(f"/{images}/".rsplit("/images/", 1))[1:-1]
    places = (whole, kind.join(images.rsplit("images", 1)))
    labels = next((p for p in places if p != images and is_folder(root / p)), whole)
    if split == "test" and not is_folder(root / labels):
        return {"images": images}
    return {"images": images, "masks": labels, "mask_format": "image" if masks else "yolo"}
