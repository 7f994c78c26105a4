"""Checking data: quickly before training, or completely for `ulda check`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ulda.data.classes import IGNORE
from ulda.data.copies import copies
from ulda.data.dataset import SOURCE_SPLIT, Dataset, Split
from ulda.data.samples import Sample
from ulda.errors import UldaError, listed, printable
from ulda.io.images import pixel_digest
from ulda.runtime.prefetch import prefetched
from ulda.runtime.progress import Progress

MASKS_READ_BEFORE_TRAINING = 5000
IMAGES_READ_BEFORE_TRAINING = 8


def _each[T](
    work: Callable[[Sample], T],
    samples: Sequence[Sample],
    title: str,
    problems: list[str],
    progress: Progress,
) -> Iterator[tuple[Sample, T]]:
    """Results for the samples that have no problem; the problems of the rest are appended."""

    def attempt(sample: Sample) -> tuple[Sample, T | UldaError]:
        try:
            return sample, work(sample)
        except UldaError as error:
            return sample, error

    for sample, result in progress.track(prefetched(attempt, samples), title, len(samples)):
        if isinstance(result, UldaError):
            problems.append(str(result))
        else:
            yield sample, result


@dataclass(frozen=True)
class Source:
    """The training split once it has passed the cheap checks, with its median image size."""

    split: Split
    width: int
    height: int
    side: int = 0
    """Unless 0, every frame counts as if it had this shorter side."""
    stretch: float = 1
    """How much wider than their own shape the network sees frames."""
    only_crop: tuple[int, int] | None = None
    """The width and height of a network that takes no others."""

    def shorter_side(self, scale: float) -> int:
        return round(min(self.width, self.height) * scale)

    def crop_size(self, crop: int, scale: float) -> tuple[int, int]:
        """A square of side `crop`, cut down where the frames at `scale` are smaller."""
        width, height = (
            max(32, min(crop, int(side * scale)))
            for side in (self.width * self.stretch, self.height)
        )
        return self.only_crop or (width, height)


def measured_source(dataset: Dataset, progress: Progress, name: str = SOURCE_SPLIT) -> Source:
    """Check pairing and sizes for every training sample, and the content of some."""
    split, problems = dataset.split(name), list[str]()
    masks, images = (
        {split.samples[index].image for index in split.spread(count)}
        for count in (MASKS_READ_BEFORE_TRAINING, IMAGES_READ_BEFORE_TRAINING)
    )

    def inspect(sample: Sample) -> tuple[int, int]:
        header = sample.header()
        if sample.image in images:
            sample.read_image()
        if sample.image in masks:
            sample.read_mask(header, split.encoding)
        return header.size

    sizes = [
        size for _, size in _each(inspect, split.samples, "Checking the data", problems, progress)
    ]
    dataset.refuse(name, problems)
    width, height = np.median(sizes, axis=0).astype(int).tolist()
    return Source(split, width, height, min(width, height))


def checked_source(dataset: Dataset, progress: Progress, name: str = SOURCE_SPLIT) -> Source:
    source = measured_source(dataset, progress, name)
    check_split(dataset, source.split, progress)
    return source


def check_split(dataset: Dataset, split: Split, progress: Progress) -> None:
    """Say what was left out, and refuse labels of one class. Reads masks until it has seen two."""
    for note in split.notes:
        progress.warn(f"The split '{split.name}' {note}")
    totals = np.zeros(256, np.int64)
    for sample in split.samples:
        totals += Image.fromarray(sample.read_mask(sample.header(), split.encoding)).histogram()
        if not (problems := _too_few_classes(dataset, totals)):
            return
    dataset.refuse(split.name, problems)


def _too_few_classes(dataset: Dataset, totals: np.ndarray) -> list[str]:
    """Nothing can be learnt from one class, and a model that only ever says it scores 100."""
    present = [dataset.classes[index].name for index in np.flatnonzero(totals[:IGNORE])]
    if len(present) > 1:
        return []
    if not present:
        return ["Every pixel is ignored. Check 'values' and 'ignore'."]
    cause = "Check that the label files are not empty, and each class's 'values'."
    if totals[IGNORE] and IGNORE in dataset.description.ignore:
        cause = (
            "If the masks are black and white, 255 is a class: in the dataset file, move it from "
            "'ignore' to that class's 'values'."
        )
    elif totals[IGNORE]:
        cause = "The other pixels are ignored: check 'ignore' and each class's 'values'."
    return [f"Only the class '{present[0]}' has pixels, where two or more are needed. {cause}"]


def warn_of_training_frames(
    dataset: Dataset, held_out: Sequence[Split], progress: Progress
) -> None:
    """Name the held-out images that have a training image's pixels."""
    if not held_out or SOURCE_SPLIT not in dataset.description.splits:
        return
    trained = dataset.scan(SOURCE_SPLIT)[0].samples
    pairs = copies(trained, [sample for split in held_out for sample in split.samples])
    originals = {copy.image: original.image for original, copy in pairs}
    for split in held_out:
        if found := [s.image for s in split.samples if s.image in originals]:
            names = (f"{i} (as {originals[i]})" if i != originals[i] else i for i in found)
            progress.warn(
                f"The split '{split.name}' has images that are in '{SOURCE_SPLIT}' too, which "
                f"inflates its score ({len(found)} of {len(split)}): {listed(names, 5)}."
            )


@dataclass
class Counts:
    images: int
    pixels: dict[str, int]
    ignored: int


@dataclass
class CheckResult:
    """`problems` must be fixed; `notes` are worth knowing."""

    splits: dict[str, Counts] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        splits = {name: vars(counts) for name, counts in self.splits.items()}
        return {"splits": splits, "problems": self.problems, "notes": self.notes}


def check_all(dataset: Dataset, progress: Progress) -> CheckResult:
    """Decode every image and mask of every split."""

    def inspect(sample: Sample) -> tuple[str, list[int]]:
        if not sample.mask:
            return pixel_digest(sample.read_image()), [0] * 256
        image, mask = sample.read(dataset.encoding)
        return pixel_digest(image), Image.fromarray(mask).histogram()

    result, seen = CheckResult(), dict[str, dict[str, Sample]]()
    unlisted, used = set[Path](), set[Path | None]()
    for name in dataset.description.splits:
        split, problems = dataset.scan(name)
        result.notes += [f"{name}: {note}" for note in split.notes]
        unlisted |= split.unlisted
        used.update(path for sample in split.samples for path in (sample.image, sample.mask))
        totals = np.zeros(256, np.int64)
        for sample, (digest, counts) in _each(
            inspect, split.samples, f"Reading {name}", problems, progress
        ):
            totals += counts
            seen.setdefault(digest, {}).setdefault(name, sample)
        pixels = {c.name: int(totals[index]) for index, c in enumerate(dataset.classes)}
        result.splits[name] = Counts(len(split), pixels, int(totals[IGNORE]))
        absent = [name for name, count in pixels.items() if not count]
        if not dataset.is_labelled(name):
            result.notes.append(f"{name}: has no labels, so it cannot be scored.")
        elif not problems:
            problems = _too_few_classes(dataset, totals)
            if absent and not problems:
                result.notes.append(f"{name}: no pixels of {listed(absent)}.")
        result.problems += [f"{name}: {problem}" for problem in problems]

    if unused := sorted(path for path in unlisted if path not in used):
        result.notes.append(f"In no split ({len(unused)}): {listed(unused, 6)}.")
    for same in (same for same in seen.values() if len(same) > 1):
        where = " and ".join(f"{sample.image} ({name})" for name, sample in same.items())
        if SOURCE_SPLIT in same:
            result.problems.append(
                f"{where} are the same image, which inflates scores. Remove one."
            )
        else:
            result.notes.append(f"{where} are the same image.")
    result.problems, result.notes = ([*map(printable, m)] for m in (result.problems, result.notes))
    return result
