"""Known folder layouts. Each is a function from a folder to what a dataset YAML file would say."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ulda.data.layouts import benchmarks, camvid, coco, labelme, roboflow, ultralytics, voc
from ulda.errors import UldaError
from ulda.io.files import is_file, is_folder

Layout = Callable[[Path], dict[str, Any]]

# For each: its function, and patterns of which a folder in that layout matches at least one.
LAYOUTS: dict[str, tuple[Layout, list[str]]] = {
    "cityscapes": (
        benchmarks.cityscapes,
        ["leftImg8bit/*/", "imgsFine/leftImg8bit"],
    ),
    "acdc": (
        benchmarks.acdc,
        [f"rgb_anon/{condition}" for condition in benchmarks.ACDC_CONDITIONS],
    ),
    "dark-zurich": (benchmarks.dark_zurich, ["rgb_anon/val/night", "rgb_anon/test/night"]),
    "gta5": (benchmarks.gta5, ["labels/[0-9][0-9][0-9][0-9][0-9].png"]),
    "sand-fire": (benchmarks.sand_fire, ["sand/imgs", "fire/imgs"]),
    "bdd100k": (benchmarks.bdd100k, ["10k/*/", "images/10k", "seg/images"]),
    "camvid": (camvid.camvid, ["?*annot/", "701_StillsRaw_full", "class_dict.csv"]),
    "cvat": (voc.cvat, ["labelmap.txt"]),
    "voc": (voc.voc, ["SegmentationClass", "SegmentationClassPNG"]),
    "roboflow": (roboflow.roboflow, ["*/_classes.csv"]),
    "coco": (coco.coco, coco.FILES),
    "ultralytics": (ultralytics.ultralytics, ["*.yaml", "*.yml", "classes.txt"]),
    "labelme": (labelme.labelme, ["**/*.json"]),
}


def _matches(name: str, root: Path) -> bool:
    return any(any(root.glob(pattern)) for pattern in LAYOUTS[name][1])


def suggestion(root: Path) -> str:
    """A sentence on which format a folder looks like: one that reads it, or else fits its names."""
    flawed = []
    for name, (layout, patterns) in LAYOUTS.items():
        try:
            if _matches(name, root) and layout(root)["splits"]:
                return f"It looks like the {name} layout: pass {name}:{root}"
        except UldaError:
            if not any(pattern.startswith(("*.", "**")) for pattern in patterns):
                flawed.append(name)
    if flawed:
        return f"It looks like the {flawed[0]} layout: pass {flawed[0]}:{root}"
    return f"Write a dataset YAML file, or pass FORMAT:FOLDER with one of: {', '.join(LAYOUTS)}."


def describe(name: str, root: Path) -> dict[str, Any]:
    layout, patterns = LAYOUTS[name]
    if is_file(root):
        raise UldaError(f"{root} is a file. After '{name}:', give the data set's folder.")
    if not is_folder(root):
        raise UldaError(f"The folder {root} does not exist. Check the path after '{name}:'.")
    if not _matches(name, root) or not (content := layout(root))["splits"]:
        raise UldaError(
            f"{root} is not in the {name} layout, which has {' or '.join(patterns)}. "
            + suggestion(root)
        )
    return content
