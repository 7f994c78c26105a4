"""Opening DATA: a YAML file, a folder that holds one, or FORMAT:FOLDER."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ulda.data import layouts
from ulda.data.classes import Class, positions
from ulda.data.description import Description
from ulda.data.masks import BACKGROUND, Encoding
from ulda.data.pairing import Pairing
from ulda.data.samples import Sample
from ulda.errors import UldaError, listed, unknown
from ulda.io.files import PathLike, as_path, is_file, read_yaml
from ulda.io.hashing import hash_files, hash_value
from ulda.io.images import IMAGE_EXTENSIONS, Pixels

SOURCE_SPLIT = "train"


@dataclass(frozen=True)
class Split:
    name: str
    samples: list[Sample]
    encoding: Encoding
    notes: list[str] = field(default_factory=list)
    """What was left out of it."""
    unlisted: set[Path] = field(default_factory=set)
    """Files in its folders that its lists of names pass over."""

    def __len__(self) -> int:
        return len(self.samples)

    def read(self, index: int) -> tuple[Pixels, Pixels]:
        """An image and its class indices."""
        return self.samples[index].read(self.encoding)

    def spread(self, count: int) -> list[int]:
        """Up to `count` indices, evenly spaced."""
        count = min(count, len(self))
        return [(2 * n + 1) * len(self) // (2 * count) for n in range(count)]

    def only(self, indices: Iterable[int]) -> "Split":
        return Split(self.name, [self.samples[index] for index in indices], self.encoding)

    def digest(self) -> str:
        """Changes when the files or their meaning do, but not when the directory moves."""
        paths = [path for sample in self.samples for path in (sample.image, sample.mask) if path]
        readings = {
            repr((part.bit_depth, part.mask_orientation, part.mask_format, part.resize_masks))
            for part in (sample.part for sample in self.samples)
        }
        images = [str(sample.image.absolute()) for sample in self.samples]
        prefix_length = len(os.path.commonpath(images)) if images else 0
        return hash_value(
            {
                "classes": self.encoding.class_names,
                "values": sorted(map(repr, self.encoding.table.items())),
                "ignore_unlisted": self.encoding.ignore_unlisted,
                "readings": sorted(readings),
                "names": [image[prefix_length:] for image in images],
                "files": hash_files(filter(is_file, dict.fromkeys(paths))),
            }
        )


class Dataset:
    """A split's folders are not touched until it is asked for, so training sees only its own."""

    def __init__(self, origin: str, root: Path, description: Description) -> None:
        self.origin, self.root, self.description = origin, root, description
        self.classes = description.class_list()
        self.encoding = Encoding(description, origin)

    def in_order_of(self, classes: Sequence[Class], model: str) -> "Dataset":
        """The same data with its class indices matched, by name, to a model's.

        The background that annotation tools give to unlabelled pixels is ignored, unless the model
        has such a class.
        """
        entries, ignore = {e.name: e for e in self.description.classes}, self.description.ignore
        background = entries.get(BACKGROUND)
        is_unlabelled = background and BACKGROUND in background.values
        if is_unlabelled and entries.keys() - {c.name for c in classes} == {BACKGROUND}:
            ignore = [*ignore, *entries.pop(BACKGROUND).values]
        positions(classes, [c for c in self.classes if c.name in entries], model, self.origin)
        update = {"classes": [entries[c.name] for c in classes], "ignore": ignore}
        return Dataset(self.origin, self.root, self.description.model_copy(update=update))

    def is_labelled(self, name: str) -> bool:
        return all(part.masks for part in self.description.splits[name])

    def scan(self, name: str) -> tuple[Split, list[str]]:
        """The samples that could be paired, and what is wrong with the rest."""
        split, problems = Split(name, [], self.encoding), []
        for part in self.description.parts(name):
            try:
                pairing = Pairing(part, self.root)
            except UldaError as error:
                problems.append(str(error))
            else:
                split.samples.extend(pairing.samples)
                split.notes.extend(pairing.notes)
                split.unlisted.update(pairing.unlisted)
                problems += pairing.problems
        if len(self.description.splits[name]) > 1:
            problems += _labelled_twice(split.samples)
        if not split.samples and not problems:
            folders = listed(self.root / part.images for part in self.description.splits[name])
            problems.append(
                f"No labelled image is left in '{folders}': {' '.join(split.notes)}"
                if split.notes
                else f"No images found in '{folders}'. Check the split's path and suffix, and that "
                f"the files are of a type that is read: {' '.join(sorted(IMAGE_EXTENSIONS))}"
            )
        return split, problems

    def split(self, name: str) -> Split:
        """A labelled split in which every file has its partner."""
        if name not in self.description.splits:
            raise UldaError(
                f"{self.origin} has no split '{name}', only: {listed(self.description.splits)}. "
                "Use one of those, or add it under 'splits' in a dataset YAML file."
            )
        if not self.is_labelled(name):
            raise UldaError(f"The split '{name}' of {self.origin} has no labels. Use another.")
        split, problems = self.scan(name)
        self.refuse(name, problems)
        return split

    def refuse(self, name: str, problems: Sequence[str]) -> None:
        if problems:
            more = f" ({len(problems) - 1} more: 'ulda check' lists them all.)" * (
                len(problems) > 1
            )
            raise UldaError(f"In the split '{name}' of {self.origin}: {problems[0]}{more}")


def _labelled_twice(samples: Iterable[Sample]) -> Iterator[str]:
    masks: dict[Path, Path | None] = {}
    for sample in samples:
        if (first := masks.setdefault(sample.image, sample.mask)) != sample.mask:
            yield (
                f"{sample.image} is labelled by both {first} and {sample.mask}. "
                "Merge the labels, or keep one."
            )


def split_layout(data: str) -> tuple[str, str]:
    """FORMAT:FOLDER as its two parts. A plain path, even with a drive letter, has no format."""
    match = re.fullmatch(r"([\w-]{2,}):(.*)", data, re.DOTALL)
    return (match[1], match[2]) if match else ("", data)


def open_dataset(data: PathLike) -> Dataset:
    origin, path = str(data), as_path(data)
    layout, folder = split_layout(origin)
    if layout and not path.exists():
        if layout not in layouts.LAYOUTS:
            raise unknown("data format", layout, layouts.LAYOUTS)
        root = as_path(folder)
        return Dataset(origin, root, Description.parse(layouts.describe(layout, root), origin))
    if path.is_dir():
        if not (path / "dataset.yaml").is_file():
            raise UldaError(f"{path} has no dataset.yaml. {layouts.suggestion(path)}")
        path /= "dataset.yaml"
    elif not path.exists():
        raise UldaError(
            f"The data {path} does not exist. Give a dataset YAML file, its folder, "
            "or FORMAT:FOLDER."
        )
    content = read_yaml(path)
    if "names" in content and "classes" not in content:
        raise UldaError(f"{path} looks like an Ultralytics file. Pass ultralytics:{path.parent}")
    return Dataset(str(path), path.parent, Description.parse(content, str(path)))
