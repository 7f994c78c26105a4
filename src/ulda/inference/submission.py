"""Archives for the Cityscapes and ACDC test servers."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ulda.data.classes import CITYSCAPES_CLASSES, CITYSCAPES_LABEL_IDS, Class, positions
from ulda.errors import UldaError, unknown
from ulda.inference.tasks import Task
from ulda.io.images import opened
from ulda.io.ownership import signed


class _Server(NamedTuple):
    values: Sequence[int]
    folder: str
    image_suffix: str


_SERVERS = {
    "cityscapes": _Server(CITYSCAPES_LABEL_IDS, "", "_leftImg8bit"),
    "acdc": _Server(range(19), "labelTrainIds/", "_rgb_anon"),
}


class Submission:
    def __init__(
        self, server: str, classes: Sequence[Class], model: str, tasks: Sequence[Task]
    ) -> None:
        if server not in _SERVERS:
            raise unknown("submission server", server, _SERVERS)
        values, folder, suffix = _SERVERS[server]
        if {c.name for c in classes} != {c.name for c in CITYSCAPES_CLASSES}:
            raise UldaError(
                f"A submission needs the 19 Cityscapes classes by name, and {model} has others. "
                "Train on cityscapes:FOLDER."
            )
        order = positions(classes, CITYSCAPES_CLASSES, model, server)
        self.table = bytes(values[index] for index in order).ljust(256, b"\0")
        self.entries: dict[str, Task] = {}
        for task in tasks:
            if task.is_video or not task.source.stem.endswith(suffix):
                raise UldaError(
                    f"{task.source} is not a {server} image, whose names end in {suffix}. "
                    "Pass only the test folders."
                )
            if (
                other := self.entries.setdefault(f"{folder}{task.source.stem}.png", task)
            ) is not task:
                raise UldaError(
                    f"{other.source} and {task.source} are one frame to the server. Pass only one."
                )

    def write(self, path: Path) -> None:
        with signed(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, task in self.entries.items():
                with opened(task.mask) as mask:
                    picture = Image.frombytes("L", mask.size, mask.tobytes().translate(self.table))
                picture.save(buffer := io.BytesIO(), "PNG")
                archive.writestr(name, buffer.getvalue())
