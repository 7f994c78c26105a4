"""Scores under a condition that gets worse, and where each class gives way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ulda.evaluation.scoring import Score, Scored
from ulda.models.stored import Prompt

GIVING_WAY = 0.25
"""The share of its clean IoU that a class has lost when it gives way."""
LEAST_IOU = 5
"""A class with less on the clean frames fails already, and can neither hold nor give way."""


@dataclass(frozen=True)
class StressScore(Score):
    """One model under one prompt at one severity."""

    prompt: str
    severity: float
    clean: Score = field(repr=False, compare=False)
    """The same model on the same frames as they are."""

    def to_json(self) -> dict[str, Any]:
        change = self.change_from(self.clean).miou
        return super().to_json() | {"change": change.value, "change_interval": change.interval}


class Collapse(NamedTuple):
    severity: float
    clear: bool
    """Whether the paired interval of the class's loss excludes 0."""


@dataclass(frozen=True)
class Curve:
    """Every model under one prompt."""

    prompt: Prompt
    clean: Scored
    steps: dict[float, Scored]
    """By rising severity."""

    def rows(self) -> list[list[StressScore]]:
        """For each severity, each model's score."""
        return [
            [
                StressScore(**vars(one), prompt=self.prompt.text, severity=severity, clean=clean)
                for one, clean in zip(step.scores, self.clean.scores, strict=True)
            ]
            for severity, step in self.steps.items()
        ]

    def by_model(self) -> list[Sequence[StressScore]]:
        return list(zip(*self.rows(), strict=True))


def collapses(rising: Sequence[StressScore]) -> dict[str, Collapse | None]:
    """The first severity at which each class gives way, for the classes found on clean frames."""
    clean = {name: iou for name, iou in rising[0].clean.iou.items() if iou and iou >= LEAST_IOU}
    found: dict[str, Collapse | None] = dict.fromkeys(clean)
    for score in rising:
        changes = score.change_from(score.clean).iou
        for name, iou in clean.items():
            change = changes[name]
            if not found[name] and change and change.value <= -GIVING_WAY * iou:
                found[name] = Collapse(score.severity, change.clear)
    return found
