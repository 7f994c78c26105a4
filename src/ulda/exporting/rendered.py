"""A split under several conditions, as a data set on disk."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml
from PIL import Image

from ulda.data.classes import IGNORE, normalised
from ulda.evaluation.domains import Condition, Domain, Frame
from ulda.io.writing import save_picture, write
from ulda.runtime.prefetch import prefetched
from ulda.runtime.progress import Progress

_KINDS = ("images", "masks")
RENDERED_FILES = ("dataset.yaml", *(f"{kind}/" for kind in _KINDS))


def _distinct(names: Sequence[str]) -> list[str]:
    """Numbered if any two would be one file, as they may be on Windows and macOS."""
    counts = Counter(normalised(name).casefold() for name in names)
    return [f"{name}-{n}" for n, name in enumerate(names)] if max(counts.values()) > 1 else [*names]


def _folder_name(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:60] or "prompt"


def _frame_names(files: Sequence[Path]) -> list[str]:
    """Their paths below the folder that holds them all, with no extension."""
    paths = [Path(os.path.normpath(file.absolute())) for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    return _distinct([path.relative_to(root).with_suffix("").as_posix() for path in paths])


class RenderedData:
    """Frames gather in the folder `work`, where an interrupted run finds them again."""

    def __init__(self, clean: Domain, conditions: Sequence[Condition], work: Path) -> None:
        self.clean, self.work = clean, work
        folders = _distinct([_folder_name(condition.name) for condition in conditions])
        names = _frame_names([sample.image for sample in clean.split.samples])
        self.frames = {
            f"{folder}/{name}.png": (domain, index)
            for folder, domain in zip(folders, map(clean.under, conditions), strict=True)
            for index, name in enumerate(names)
        }

    def write_missing(self, progress: Progress) -> None:
        def drawn(name: str) -> tuple[str, Frame]:
            domain, index = self.frames[name]
            return name, domain.frame(index)

        def save(result: tuple[str, Frame]) -> None:
            name, frame = result
            for kind, pixels in zip(_KINDS, (frame.image, frame.truth), strict=True):
                save_picture(Image.fromarray(pixels), self.work / kind / name)

        left = [name for name in self.frames if not self._has(name)]
        with progress.bar("Rendering", len(self.frames), len(self.frames) - len(left)) as advance:
            for _ in prefetched(save, map(drawn, left), ahead=2):
                advance()

    def _has(self, name: str) -> bool:
        """A power cut can leave a file that has its name and is empty."""
        paths = [self.work / kind / name for kind in _KINDS]
        return all(path.exists() and path.stat().st_size for path in paths)

    def save(self, folder: Path) -> None:
        """By links, so that the work is still there if the run is stopped at this point."""
        for name in (Path(kind, name) for name in self.frames for kind in _KINDS):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (folder / name).hardlink_to(self.work / name)
            except OSError:  # a disk that has no links
                shutil.copyfile(self.work / name, folder / name)
        classes = enumerate(self.clean.dataset.classes)
        description = {
            "rendered": True,
            "classes": [c.model_dump(mode="json") | {"values": [index]} for index, c in classes],
            "ignore": [IGNORE],
            "splits": {self.clean.name: {kind: kind for kind in _KINDS}},
        }
        text = yaml.safe_dump(
            description, sort_keys=False, allow_unicode=True, default_flow_style=None
        )
        write(folder / RENDERED_FILES[0], f"# Synthetic frames, drawn by 'ulda render'.\n{text}")
