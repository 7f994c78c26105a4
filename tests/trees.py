"""Small data sets on disk."""

import json

from helpers import photo, refusal, save

import ulda
from ulda.data.dataset import open_dataset


class Tree:
    def __init__(self, root):
        self.root, self.count = root, 0

    def image(self, name):
        self.count += 1
        save(self.root / name, photo(seed=self.count))

    def pair(self, image, mask, pixels):
        self.image(image)
        save(self.root / mask, pixels)

    def text(self, name, content, **options):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(
            content if isinstance(content, str) else json.dumps(content), **options
        )

    def said(self, layout=""):
        """All that `check` finds wrong, whether it refuses at once or lists problems."""
        try:
            return "\n".join(ulda.check(f"{layout}:{self.root}" if layout else self.root).problems)
        except ulda.UldaError as error:
            return str(error)

    def notes(self, layout):
        return "\n".join(ulda.check(f"{layout}:{self.root}").notes)

    def opened(self, layout, **counts):
        """The data set, once it has passed `check`, been recognised, and survived `--describe`."""
        data, described = f"{layout}:{self.root}", self.root.parent / "described.yaml"
        result = ulda.check(data, describe=described, overwrite=True)
        assert result.problems == []
        assert {name: split.images for name, split in result.splits.items()} == counts
        assert data in refusal(open_dataset, self.root)
        assert ulda.check(described) == result
        return open_dataset(data)


def mask_of(dataset, split):
    return dataset.split(split).read(0)[1]


def names_at(dataset, split, *points):
    mask, names = mask_of(dataset, split), {n: c.name for n, c in enumerate(dataset.classes)}
    return [names.get(mask[y, x]) for x, y in points]


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def class_names(dataset):
    return [c.name for c in dataset.classes]


def pixels_of(dataset, name, split="train"):
    return int((mask_of(dataset, split) == class_names(dataset).index(name)).sum())
