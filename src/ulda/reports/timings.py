"""The table that `bench` prints."""

from collections.abc import Sequence

from ulda.evaluation.timing import Timing
from ulda.reports.tables import print_table


def print_timings(timings: Sequence[Timing]) -> None:
    rows = [
        [
            one.model + " (not zero-shot)" * (not one.zero_shot),
            "x".join(map(str, one.size)),
            *(f"{value:.1f}" for value in (one.ms, one.ms_p95, one.fps)),
            str(one.peak_mb or "-"),
        ]
        for one in timings
    ]
    print_table(["Model", "Size", "ms", "95th percentile", "Frames a second", "Peak MB"], rows)
