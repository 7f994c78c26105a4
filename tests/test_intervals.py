from pathlib import Path

import numpy as np
import pytest
from scipy import signal, stats

from ulda.evaluation import intervals
from ulda.evaluation.intervals import STUDENT_T, estimates
from ulda.evaluation.runs import MOST_RUNS, runs_of

TRIALS = 400
SHARES = np.array([0.4, 0.3, 0.15, 0.1, 0.04, 0.01])


def names(*lengths):
    return [Path(f"drive{r}_{n}.png") for r, length in enumerate(lengths) for n in range(length)]


def drives(rng, trials, lengths, correlation, between):
    """Two models' tallies (2, trials, frames, 3, classes) on frames that resemble their neighbours.

    The classes' sizes, the frames' difficulty and each model's own luck drift as AR(1) processes.
    A share `between` of their variance belongs to the recording. The rarest classes come and go.
    """

    def drift(width):
        parts = []
        for length in lengths:
            noise = rng.normal(size=(trials, length, width))
            noise[:, 1:] *= (1 - correlation**2) ** 0.5
            within = signal.lfilter([1], [1, -correlation], noise, axis=1)
            own = rng.normal(size=(trials, 1, width))
            parts.append((1 - between) ** 0.5 * within + between**0.5 * own)
        return np.concatenate(parts, 1)

    present = drift(6) > [-9, -9, -9, -1, 0, 0.5]
    labelled, difficulty = 1e5 * SHARES * np.exp(0.5 * drift(6)) * present, drift(1)
    tallies = []
    for skill in (0, 0.3):
        logits = np.linspace(2, -0.5, 6) + skill - 0.5 * difficulty + 0.4 * drift(6)
        hits = labelled / (1 + np.exp(-logits))
        false = (labelled - hits).sum(2, keepdims=True) * SHARES
        tallies.append(np.stack([hits, labelled + false, labelled], 2))
    return np.array(tallies).astype(np.int64)


@pytest.mark.parametrize(
    ("lengths", "correlation", "between"),
    [
        ([8], 0, 0),
        ([43], 0.5, 0),
        ([400], 0.8, 0),
        ([100, 40, 20], 0.7, 0),
        ([30, 20, 25, 40, 15, 30, 20, 20], 0.8, 0.5),
    ],
)
def test_intervals_cover_the_truth(lengths, correlation, between, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 200)
    rng, runs = np.random.default_rng(0), runs_of(names(*lengths))
    population = drives(rng, 100_000, [1], 0, 0).sum((1, 2))
    before, after = (100 * population[:, 0] / population[:, 1]).mean(1)
    covered = []
    for pair in drives(rng, TRIALS, lengths, correlation, between).swapaxes(0, 1):
        first, second = np.add.reduceat(pair, np.unique(runs, return_index=True)[1], axis=1)
        found = estimates(first)[0].interval, estimates(second, first)[0].interval
        truths = zip(found, (before, after - before), strict=True)
        covered.append([low <= truth <= high for (low, high), truth in truths])
    coverage = np.mean(covered, 0)
    assert ((coverage >= 0.9) & (coverage <= 0.99)).all()


def test_runs_follow_time_and_keep_recordings_whole():
    files = sorted(names(25))  # 0, 1, 10, 11, ...
    assert runs_of(files).tolist() == [int(file.stem.split("_")[1]) // 5 for file in files]
    assert np.bincount(runs_of(names(9, 30, 20, 21, 14, 16))).tolist() == [9, 30, 20, 35, 16]
    assert np.bincount(runs_of(names(11, 14))).tolist() == [5, 6, 4, 5, 5]
    assert runs_of(names(96, 1, 1, 1, 1)).max() == 4
    assert runs_of(names(1)).tolist() == [0]


@pytest.mark.parametrize("name", ["ulm_{:06}_{:06}_leftImg8bit.png", "drive{}_{}_cam0.jpg"])
def test_a_number_that_ends_every_name_does_not_count_frames(name):
    lengths = [9, 30, 20, 21, 14, 16]
    files = [Path(name.format(r, n)) for r, length in enumerate(lengths) for n in range(length)]
    assert runs_of(files).tolist() == runs_of(names(*lengths)).tolist()


def test_a_large_split_needs_no_more_runs():
    assert np.bincount(runs_of(names(20_000))).tolist() == [1000] * MOST_RUNS
    assert pytest.approx(stats.t.ppf(0.975, range(1, MOST_RUNS)), abs=1e-3) == STUDENT_T


def test_what_one_run_cannot_tell_has_the_whole_range():
    tally = np.array([[[5, 2, 0], [10, 4, 0], [8, 3, 0]], [[6, 0, 0], [11, 1, 0], [9, 0, 0]]])
    _, (common, rare, absent) = estimates(tally)
    assert 0 < common.interval[0] < common.value < common.interval[1] < 100
    assert (rare.value, rare.interval, absent) == (40, (0, 100), None)
    assert estimates(tally[:1])[0].interval == (0, 100)
    unchanged = estimates(tally, tally)[0]
    assert unchanged.interval == (0, 0) and not unchanged.clear
