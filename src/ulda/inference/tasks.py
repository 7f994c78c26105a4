"""The files that `predict` is given, and where each one's results go."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ulda.data.classes import normalised
from ulda.errors import UldaError, listed
from ulda.io.files import find_files
from ulda.io.images import IMAGE_EXTENSIONS
from ulda.io.marks import marked_origin
from ulda.io.video import VIDEO_EXTENSIONS, is_video
from ulda.runtime.progress import Progress

MASKS, OVERLAYS, TIMES_FILE = "masks", "overlays", "times.csv"

# With kinds of picture that may not open, so that they fail aloud.
_LOOKED_FOR = (
    IMAGE_EXTENSIONS
    | VIDEO_EXTENSIONS
    | {".apng", ".avif", ".gif", ".heic", ".heif", ".j2k", ".jp2", ".jxl", ".mpo", ".pnm", ".tga"}
)


@dataclass(frozen=True)
class Task:
    source: Path
    mask: Path
    """For a video, a folder of masks."""
    overlay: Path

    @property
    def is_video(self) -> bool:
        return is_video(self.source)

    @property
    def times(self) -> Path:
        return self.mask / TIMES_FILE

    def frame_mask(self, index: int) -> Path:
        return self.mask / f"{index:06}.png"

    def frame_masks(self) -> list[Path]:
        """Those that exist."""
        return sorted(p for p in self.mask.glob("*.png") if re.fullmatch(r"\d{6,}", p.stem))

    def results(self) -> list[Path]:
        """The files that it may replace."""
        masks = [*self.frame_masks(), self.times] if self.is_video else [self.mask]
        return [*masks, self.overlay]


def _inputs_in(folder: Path, out: Path | None, progress: Progress) -> list[Path]:
    target = out and out.resolve()

    @cache
    def holds_results(here: Path) -> bool:
        """This goes by the folder too, since a mask that was corrected by hand has no mark."""
        if here == folder:
            return False
        up = here.parent
        return (
            holds_results(up)
            or (
                here.name in (MASKS, OVERLAYS)
                and (up.resolve() == target or all((up / n).is_dir() for n in (MASKS, OVERLAYS)))
            )
            or (here.name == MASKS and (up / "images").is_dir())
        )

    inputs, results, others = list[Path](), list[Path](), Counter[str]()
    for file in find_files(folder):
        if holds_results(file.parent):
            results.append(file)
        elif file.suffix.lower() not in _LOOKED_FOR:
            others[file.suffix.lower() or "no extension"] += 1
        else:
            (results if _is_result(file) else inputs).append(file)
    notes = []
    if results:
        notes.append(f"{len(results)} mask(s) or earlier result(s), such as {results[0]}")
    if others:
        kinds = listed((f"{kind} ({count})" for kind, count in others.most_common()), 30)
        notes.append(f"files of types that are not read as images or video: {kinds}")
    if not inputs:
        only = f", only {' and '.join(notes)}" * bool(notes)
        raise UldaError(f"{folder} holds no image or video{only}. Check the path, or name files.")
    for note in notes:
        progress.warn(f"In {folder}, passed over {note}.")
    return inputs


def _is_result(file: Path) -> bool:
    try:
        return marked_origin(file) is not None
    except UldaError:  # it will be reported in its turn, and not stop the others
        return False


def find_inputs(
    inputs: Sequence[Path], progress: Progress, out: Path | None = None
) -> list[tuple[Path, Path]]:
    """Each file once, with its path inside the folder that it was found in."""
    found: dict[Path, tuple[Path, Path]] = {}
    if not inputs:
        raise UldaError("There is no input. Give images, videos or folders.")
    for given in inputs:
        if not given.exists():
            raise UldaError(f"The input {given} does not exist. Check the path.")
        folder, files = given.parent, [given]
        if given.is_dir():
            folder, files = given, _inputs_in(given, out, progress)
        for file in files:
            found.setdefault(file.absolute(), (file, file.relative_to(folder)))
    return list(found.values())


def plan(inputs: Sequence[Path], out: Path, progress: Progress) -> list[Task]:
    """Refuses, before any work, what would write two results to one name."""
    tasks: dict[str, Task] = {}
    files = find_inputs(inputs, progress, out)
    for file, inside in files:
        mask, shown = ("", ".mp4") if is_video(file) else (".png", ".jpg")
        task = Task(
            file, out / MASKS / inside.with_suffix(mask), out / OVERLAYS / inside.with_suffix(shown)
        )
        # Folded, because most Windows and macOS disks take Frame.png and frame.png as one file.
        if (other := tasks.setdefault(normalised(str(task.mask)).casefold(), task)) is not task:
            raise UldaError(
                f"{other.source} and {file} would both be saved as {task.mask}. "
                "Rename one, or pass a folder that holds both in different subfolders."
            )
    videos = {task.mask: task for task in tasks.values() if task.is_video}
    for task in tasks.values() if videos else ():
        if clash := next((videos[up] for up in task.mask.parents if up in videos), None):
            raise UldaError(
                f"{clash.source} and {task.source} would both have their masks in {clash.mask}. "
                "Rename one, or predict them separately."
            )
    return list(tasks.values())
