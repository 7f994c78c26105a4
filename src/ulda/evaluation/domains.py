"""What a model is scored on: a split as it is, or under one prompt's simulation."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ulda.data.checks import check_split, warn_of_training_frames
from ulda.data.dataset import SOURCE_SPLIT, Dataset, Split
from ulda.errors import UldaError, listed
from ulda.evaluation.runs import runs_of
from ulda.io.images import Pixels
from ulda.models.backbone import Edits
from ulda.runtime.progress import Progress


class Condition(Protocol):
    """Changes a frame's image, or says how to change a model's features of it."""

    @property
    def name(self) -> str: ...

    def __call__(
        self, image: Pixels, mask: Pixels, classes: Sequence[str], seed: int
    ) -> tuple[Pixels, Pixels, Edits | None]:
        """The image, the mask with `IGNORE` where the scene is occluded, and the edits."""


@dataclass(frozen=True)
class Frame:
    image: Pixels
    truth: Pixels
    edits: Edits | None = None


@dataclass(frozen=True)
class Domain:
    name: str
    dataset: Dataset
    split: Split
    condition: Condition | None = None
    seed: int = 0

    @property
    def synthetic(self) -> bool:
        return self.condition is not None or self.dataset.description.rendered

    def frame(self, index: int) -> Frame:
        image, truth = self.split.read(index)
        if self.condition is None:
            return Frame(image, truth)
        names = [c.name for c in self.dataset.classes]
        return Frame(*self.condition(image, truth, names, self.seed * 2**32 + index))

    def runs(self) -> NDArray[np.intp]:
        """The run of each frame. The copies that `render` made of one frame share theirs."""
        files = [sample.image for sample in self.split.samples]
        if self.dataset.description.rendered:
            below_prompt = len(self.dataset.root.parts) + 2
            files = [Path(*file.parts[below_prompt:] or file.parts) for file in files]
        distinct = list(dict.fromkeys(files))
        runs = dict(zip(distinct, runs_of(distinct), strict=True))
        return np.array([runs[file] for file in files])

    def head_among(self, heads: Collection[str]) -> str | None:
        """The head with this domain's name, or else the only one with that name as a word."""
        name = (self.condition or self).name
        if name in heads:
            return name
        word = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.IGNORECASE)
        matches = list(filter(word.search, heads))
        return matches[0] if len(matches) == 1 else None

    def require_head(self, heads: Collection[str], model: object, kind: str = "split") -> str:
        if head := next(iter(heads)) if len(heads) == 1 else self.head_among(heads):
            return head
        raise UldaError(
            f"{model} has no head for the {kind} '{self.name}', only: "
            f"{listed(map(repr, heads), 30)}. "
            f"Choose {kind}s of those names with --{kind}, or one head for all with --head."
        )

    def only(self, indices: Iterable[int]) -> "Domain":
        return replace(self, split=self.split.only(indices))

    def thinned(self, most: int | None) -> "Domain":
        return self if most is None else self.only(self.split.spread(most))

    def under(self, condition: Condition) -> "Domain":
        return replace(self, name=f"{self.name} + {condition.name}", condition=condition)


def check_frames(most: int | None) -> None:
    if most is not None and most < 1:
        raise UldaError(f"--frames is {most}. Give a whole number, 1 or more.")


def first_domain(dataset: Dataset, name: str | None, progress: Progress, seed: int) -> Domain:
    """The named split, or with no name the first labelled one but train."""
    names = _held_out(dataset)[:1] if name is None else [name]
    return replace(find_domains([dataset], names, progress)[0], seed=seed)


def _held_out(dataset: Dataset) -> list[str]:
    splits = dataset.description.splits
    return [name for name in splits if name != SOURCE_SPLIT and dataset.is_labelled(name)]


def find_domains(
    datasets: Sequence[Dataset], names: Sequence[str], progress: Progress
) -> list[Domain]:
    """The named splits wherever they occur, or with no names every labelled split but train."""
    for name in names:
        if not any(name in dataset.description.splits for dataset in datasets):
            known = dict.fromkeys(
                split for dataset in datasets for split in dataset.description.splits
            )
            raise UldaError(
                f"No split '{name}' in {listed(d.origin for d in datasets)}. Choose from: "
                f"{listed(known)}."
            )
    domains = []
    for dataset in datasets:
        splits, held_out = dataset.description.splits, _held_out(dataset)
        if not names and not held_out:
            raise UldaError(
                f"{dataset.origin} has no labelled split but '{SOURCE_SPLIT}'. "
                f"Add one, or score that with --split {SOURCE_SPLIT}."
            )
        wanted = [name for name in dict.fromkeys(names) if name in splits] if names else held_out
        found = [Domain(name, dataset, dataset.split(name)) for name in wanted]
        for domain in found:
            check_split(dataset, domain.split, progress)
        warn_of_training_frames(
            dataset, [d.split for d in found if d.name != SOURCE_SPLIT], progress
        )
        domains += found
    return domains
