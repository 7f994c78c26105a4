"""The remaining time of a run that has several stages."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Stage(NamedTuple):
    name: str
    seconds: float
    """An estimate, from before the run."""
    bar_title: str = ""
    """Of the progress bar that takes nearly all of its time, if one does."""
    workload: str = ""
    """Stages with the same workload have estimates that are wrong by the same factor."""


class Schedule:
    """Empty until `plan_stages`. A stage's measured pace corrects those of its workload."""

    def __init__(self) -> None:
        self._stages: list[Stage] = []
        self._current: Stage | None = None
        self._start_time, self._depth = 0.0, 0
        self._corrections: dict[str, float] = {}

    @contextmanager
    def plan_stages(self, stages: Iterable[Stage]) -> Iterator[None]:
        """A run that is itself a stage of another plans nothing, and `stages` is not evaluated."""
        if self._depth == 0:
            self._stages, self._corrections = list(stages), {}
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if self._depth == 0:
                self._stages, self._current = [], None

    def start_stage(self, name: str) -> None:
        """The stages before it are finished. An inner run changes nothing."""
        if self._depth == 1 and name in (names := [stage.name for stage in self._stages]):
            self._current, *self._stages = self._stages[names.index(name) :]
            self._start_time = time.monotonic()

    def estimate_remaining_seconds(
        self, bar_title: str, bar_seconds: float, bar_remaining_seconds: float
    ) -> float | None:
        """Given the whole and the remaining time of a running bar, at its present pace."""
        if not (current := self._current):
            return None
        remaining = bar_remaining_seconds
        if bar_title == current.bar_title and current.seconds:
            self._corrections[current.workload] = bar_seconds / current.seconds
        else:
            elapsed = time.monotonic() - self._start_time
            remaining = max(remaining, self._correct_estimate(current) - elapsed)
        return remaining + sum(map(self._correct_estimate, self._stages))

    def _correct_estimate(self, stage: Stage) -> float:
        return stage.seconds * (self._corrections.get(stage.workload, 1) if stage.workload else 1)
