"""95% intervals, by a bootstrap over runs of frames.

An interval is the score plus and minus Student's t times the bootstrap's standard error. The
bootstrap's own percentiles are too narrow when there are few runs.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ulda.evaluation.metrics import Confusion
from ulda.runtime.seeding import keyed

RESAMPLES = 2000
STUDENT_T = (
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228,
    2.201, 2.179, 2.160, 2.145, 2.131, 2.120, 2.110, 2.101, 2.093,
)  # fmt: skip
"""The 97.5th percentile, for 1 degree of freedom and up to one fewer than `runs.MOST_RUNS`."""

Tally = NDArray[np.number]
"""(runs, 3, classes): the pixels in each class's intersection, union and labels."""


@dataclass(frozen=True)
class Estimate:
    """In percent, or for a change, in points."""

    value: float
    interval: tuple[float, float]

    @property
    def clear(self) -> bool:
        """Whether the interval excludes 0."""
        return not self.interval[0] <= 0 <= self.interval[1]


def tallied(matrix: Confusion) -> NDArray[np.int64]:
    """What a frame adds to its run's row of a `Tally`."""
    hits, labelled = matrix.diagonal(), matrix.sum(1)
    return np.stack([hits, labelled + matrix.sum(0) - hits, labelled])


def _resampled(tally: Tally) -> NDArray[np.float64]:
    """(1 + resamples, classes): IoU over all runs, then in each resample. NaN if it never occurs.

    Tallies of as many runs get the same resamples, which is what pairs them. A class that a
    resample misses keeps its overall IoU, so that every mean is over the same classes.
    """
    runs = len(tally)
    drawn = np.random.default_rng(keyed("runs")).multinomial(runs, [1 / runs] * runs, RESAMPLES)
    weights = np.vstack([np.ones(runs), drawn])
    hits, unions = weights @ tally[:, 0], weights @ tally[:, 1]
    iou = np.divide(100 * hits, unions, out=np.full_like(hits, np.nan), where=unions > 0)
    return np.where(unions > 0, iou, iou[0])


def _estimate(values: NDArray[np.float64], runs: int, least: float) -> Estimate:
    """One run says nothing of the spread, so its interval is the whole range."""
    value, margin = float(values[0]), np.inf
    if runs > 1:
        margin = float(STUDENT_T[runs - 2] * values[1:].std() * (runs / (runs - 1)) ** 0.5)
    return Estimate(value, (max(least, value - margin), min(100.0, value + margin)))


def estimates(
    tally: Tally, baseline: Tally | None = None
) -> tuple[Estimate, list[Estimate | None]]:
    """The mIoU and each class's IoU, or their paired changes from a baseline on the same runs."""
    iou, least = _resampled(tally), 0.0
    miou = np.nanmean(iou, 1)
    if baseline is not None:
        before, least = _resampled(baseline), -100.0
        iou, miou = iou - before, miou - np.nanmean(before, 1)
    labelled = tally[:, 2] > 0
    return _estimate(miou, int(labelled.any(1).sum()), least), [
        None if np.isnan(values[0]) else _estimate(values, int(runs), least)
        for values, runs in zip(iou.T, labelled.sum(0), strict=True)
    ]


def mean_of(percents: NDArray[np.float64], runs: NDArray[np.intp]) -> Estimate:
    """The mean of a percentage that each frame has."""
    frames = 100 * np.bincount(runs)
    return estimates(np.stack([np.bincount(runs, percents), frames, frames], 1)[..., None])[0]
