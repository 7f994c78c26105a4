"""CamVid: SegNet's copy, the colour release and its repackagings, and what CVAT exports as it."""

from pathlib import Path

from ulda.data.classes import CITYSCAPES_CLASSES
from ulda.data.layouts.common import (
    IGNORE_LABEL,
    Content,
    classes_of,
    has_color_masks,
    present,
    split_name,
    visible,
)
from ulda.data.layouts.tables import label_colors, read_table, whole_number
from ulda.errors import UldaError

_DUSK, _TEST = "0001TP*", "Seq05VD*"
_USUAL = ("train", "val", "test")
_STRAY_PIXELS = {"ignore_unlisted": ["Seq05VD_f02610*"]}  # this mask has 175 outside the palette
_SEGNET_CLASSES = {
    "sky": "sky",
    "building": "building",
    "pole": "pole",
    "road": "road",
    "sidewalk": "sidewalk",
    "tree": "vegetation",
    "sign": "traffic sign",
    "fence": "fence",
    "car": "car",
    "pedestrian": "person",
    "bicyclist": "rider",
}


def _segnet_classes() -> Content:
    colors = {c.name: c.color for c in CITYSCAPES_CLASSES}
    classes: list[Content] = [
        {"name": name, "values": [index], "color": colors[like]}
        for index, (name, like) in enumerate(_SEGNET_CLASSES.items())
    ]
    classes[6]["text"] = "traffic sign"
    return {"classes": classes, "ignore": [11]}


def _color_classes(root: Path) -> Content:
    if (table := root / "class_dict.csv").is_file():
        rows = read_table(table, ["name", "r", "g", "b"])
        labels = [(name, tuple(whole_number(c, table) for c in color)) for name, *color in rows]
    elif (table := root / "label_colors.txt").is_file():
        labels = list(label_colors(table))
    else:
        raise UldaError(
            f"{root} has masks of colours but no label_colors.txt. Add CamVid's, or write one "
            "with lines of the form: red green blue name"
        )
    pairs = [(IGNORE_LABEL if n.lower() == "void" else n, [color]) for n, color in labels]
    return classes_of(pairs, [(0, 0, 0)])


def camvid(root: Path) -> Content:
    """CamVid's usual splits mix the dusk drive into the day ones; here it is a split of its own."""
    parts: dict[str, Content]
    if annotated := visible(root, "?*annot/"):
        content = _color_classes(root) if has_color_masks(*annotated) else _segnet_classes()
        if any(root.glob("*annot/Seq05VD_f02610*")):
            content |= _STRAY_PIXELS
        exported = [folder.name.removesuffix("annot") for folder in annotated]
        parts = {split_name(s): {"images": s, "masks": f"{s}annot"} for s in [*_USUAL, *exported]}
    elif (root / "701_StillsRaw_full").is_dir():
        content = _color_classes(root) | _STRAY_PIXELS
        whole = {
            "images": "701_StillsRaw_full",
            "masks": "LabeledApproved_full",
            "mask_suffix": "_L",
        }
        parts = {"train": whole | {"exclude": [_TEST]}, "test": whole | {"include": [_TEST]}}
    else:
        content = _color_classes(root) | _STRAY_PIXELS
        parts = {s: {"images": s, "masks": f"{s}_labels", "mask_suffix": "_L"} for s in _USUAL}
    splits = {
        name: [part | {"exclude": [*part.get("exclude", []), _DUSK]}]
        for name, part in parts.items()
    }
    folders = {part["images"]: part for part in parts.values()}
    splits["dusk"] = [part | {"include": [_DUSK]} for part in folders.values()]
    filled = {name: [p for p in own if _has_frames(root, p)] for name, own in splits.items()}
    return content | present(root, filled)


def _has_frames(root: Path, part: Content) -> bool:
    """Whether any of a part's drives was downloaded."""
    frames = visible(root / part["images"], *part.get("include", ["*"]))
    return any(not any(map(frame.match, part.get("exclude", []))) for frame in frames)
