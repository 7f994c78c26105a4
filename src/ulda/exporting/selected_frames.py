"""Frames with model-labelled masks, as a data set and as the files that CVAT imports."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml
from PIL import Image

from ulda.data.classes import IGNORE, Class, Color
from ulda.data.dataset import SOURCE_SPLIT
from ulda.data.footage import Still
from ulda.data.layouts.common import voc_color
from ulda.data.masks import BACKGROUND
from ulda.data.pictures import mask_picture
from ulda.evaluation.survey import SurveyedFrame
from ulda.io.images import UPRIGHT, Pixels, opened, read_header
from ulda.io.writing import picture_bytes, save_picture, write, write_json

SELECTION_FILES = ("images/", "masks/", "cvat/", "dataset.yaml", "selection.json")
_BLACK, _VOID = (0, 0, 0), voc_color(IGNORE)


def make_file_stem(rank: int, frame: SurveyedFrame) -> str:
    """Without dots, spaces or line breaks, which CVAT's list of names cannot hold safely."""
    source_stem = re.sub(r"[^\w-]", "_", frame.file.stem)[:48]
    return f"{rank:03}_{source_stem}" + ("" if frame.frame is None else f"_{frame.frame:06}")


def save_selection(
    directory: Path, classes: Sequence[Class], frames: Iterable[tuple[str, Still, Pixels]]
) -> None:
    """`frames` has each frame's file stem, image and mask."""
    classes, stems = _assign_unique_colors(classes), []
    (directory / "cvat").mkdir()
    with zipfile.ZipFile(directory / "cvat/masks.zip", "w") as archive:
        for stem, still, mask in frames:
            stems.append(stem)
            _save_image(still, directory / "images" / stem)
            save_picture(picture := mask_picture(mask, classes), directory / f"masks/{stem}.png")
            archive.writestr(f"SegmentationClass/{stem}.png", picture_bytes(picture.convert("RGB")))
        labels = _list_cvat_labels(classes)
        lines = ("{}:{},{},{}::\n".format(name, *color) for name, color in labels)
        archive.writestr("labelmap.txt", "".join(lines))
        archive.writestr("ImageSets/Segmentation/default.txt", "\n".join(sorted(stems)) + "\n")
    write_json(
        directory / "cvat/labels.json",
        [
            {"name": name, "color": f"#{bytes(color).hex()}", "type": "any", "attributes": []}
            for name, color in labels
        ],
    )
    write(directory / "dataset.yaml", _describe_dataset(classes))


def _assign_unique_colors(classes: Sequence[Class]) -> list[Class]:
    """Colours identify classes in CVAT's masks, and CVAT takes a black label for the background."""
    used_colors, result = {_BLACK, _VOID}, []
    for entry in classes:
        color = entry.color
        while color in used_colors and (entry.name, color) != (BACKGROUND, _BLACK):
            red, green, blue = ((int.from_bytes(bytes(color)) + 0x010305) % 2**24).to_bytes(3)
            color = red, green, blue
        used_colors.add(color)
        result.append(entry.model_copy(update={"color": color}))
    return result


def _list_cvat_labels(classes: Sequence[Class]) -> list[tuple[str, Color]]:
    """CVAT needs a background. Unless that is a class, it gets the colour of ignored pixels."""
    labels = [(re.sub(r"^#|:", "_", entry.name), entry.color) for entry in classes]
    background = BACKGROUND, dict(labels).get(BACKGROUND, _VOID)
    return [background, *(label for label in labels if label != background)]


def _describe_dataset(classes: Sequence[Class]) -> str:
    """Lists indices and colours, so that a corrected mask may be saved with either."""
    ignored_colors = [c for c in (_VOID, _BLACK) if all(c != entry.color for entry in classes)]
    content = {
        "classes": [
            {"name": entry.name, "values": [index, list(entry.color)], "text": entry.text}
            for index, entry in enumerate(classes)
        ],
        "ignore": [IGNORE, *map(list, ignored_colors)],
        "splits": {SOURCE_SPLIT: {"images": "images", "masks": "masks"}},
    }
    return "# The masks are model-labelled. Correct them before training.\n" + yaml.safe_dump(
        content, sort_keys=False, allow_unicode=True, default_flow_style=None
    )


def _save_image(still: Still, stem_path: Path) -> None:
    """Copies a file that every tool shows alike, so that it keeps its training fingerprint."""
    suffix = still.file.suffix.lower()
    if suffix in (".png", ".jpg", ".jpeg") and _is_plain_image(still):
        write(stem_path.with_suffix(suffix), still.file.read_bytes(), durable=False)
    else:
        save_picture(Image.fromarray(still.pixels), stem_path.with_suffix(".png"))


def _is_plain_image(still: Still) -> bool:
    """Whether it has no EXIF orientation and at most 8 bits for each channel."""
    with opened(still.file) as image:
        is_8_bit = image.mode in ("RGB", "L") and "16" not in str(image.tile[0].args)
    return is_8_bit and read_header(still.file, verify=False).orientation == UPRIGHT
